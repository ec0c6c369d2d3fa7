//! What kind of memory some pages are.
//!
//! Only /proc/self/maps tells everything, and reading it costs many times a move. So the usual cases are settled by
//! asking the kernel about just those pages.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::ops::Range;
use std::sync::LazyLock;

use crate::is_accessible;

/// An inaccessible mapping up to this size, just below another, is taken for a thread stack's guard.
const GUARD: usize = 1 << 20;

/// Asking costs a call for each page, so longer ranges are looked up in the map.
const MOST_ASKED: usize = 256 << 10;

/// A line of /proc/self/maps.
struct Mapping {
    range: Range<usize>,
    access: String,
    inode: u64,
    name: String,
}

impl Mapping {
    fn parse(line: &str) -> Option<Self> {
        let mut fields = line.split_whitespace();
        let (start, end) = fields.next()?.split_once('-')?;
        let range = usize::from_str_radix(start, 16).ok()?..usize::from_str_radix(end, 16).ok()?;
        let (access, inode) = (fields.next()?.into(), fields.nth(2)?.parse().ok()?);
        Some(Self { range, access, inode, name: fields.next().unwrap_or_default().into() })
    }
}

fn read_map() -> Option<impl Iterator<Item = Mapping>> {
    let maps = File::open("/proc/self/maps").ok()?;
    Some(BufReader::new(maps).lines().map_while(|line| Mapping::parse(&line.ok()?)))
}

/// The addresses at which one of this process's mappings ends and the next begins, if they can be read.
pub fn mapping_borders() -> Option<BTreeSet<usize>> {
    let ranges = Vec::from_iter(read_map()?.map(|mapping| mapping.range));
    Some(ranges.windows(2).filter(|pair| pair[0].end == pair[1].start).map(|pair| pair[0].end).collect())
}

/// Whether every page lies in a mapping that passes `test`, which is also shown the mapping before it.
fn covered(pages: &Range<usize>, test: impl Fn(&Mapping, Option<&Mapping>) -> bool) -> bool {
    let Some(mappings) = read_map() else { return false };
    let (mut next, mut below) = (pages.start, None);
    for mapping in mappings {
        if mapping.range.end > next {
            if mapping.range.start > next || !test(&mapping, below.as_ref()) {
                return false;
            }
            next = mapping.range.end;
            if next >= pages.end {
                return true;
            }
        }
        below = Some(mapping);
    }
    false
}

/// Whether they are private, anonymous, writable, not locked, and no stack.
pub(crate) fn is_movable(pages: &Range<usize>) -> bool {
    let is_plain = pages.len() <= MOST_ASKED && is_below_the_break(pages) && is_private_and_writable(pages)
        || is_plain_by_the_map(pages);
    let start = std::ptr::without_provenance_mut(pages.start);
    // SAFETY: on anonymous memory this changes nothing; it fails if a page is locked.
    is_plain && unsafe { libc::msync(start, pages.len(), libc::MS_INVALIDATE | libc::MS_ASYNC) } == 0
}

/// Whether they are in the heap that `brk` grows, where the system puts no stack.
fn is_below_the_break(pages: &Range<usize>) -> bool {
    static START: LazyLock<Option<usize>> = LazyLock::new(|| {
        // It is the 47th field. The second is the program's name, which may hold anything.
        let stat = fs::read_to_string("/proc/self/stat").ok()?;
        stat.rsplit_once(')')?.1.split_whitespace().nth(44)?.parse().ok().filter(|&start| start != 0)
    });
    // SAFETY: an increment of 0 only asks.
    let end = unsafe { libc::sbrk(0) }.addr();
    START.is_some_and(|start| start <= pages.start) && pages.end <= end && end != usize::MAX
}

fn is_private_and_writable(pages: &Range<usize>) -> bool {
    let start = std::ptr::without_provenance_mut(pages.start);
    // SAFETY: the kernel takes the first advice only for private anonymous memory, and the second undoes it.
    let is_private = unsafe {
        let is_taken = libc::madvise(start, pages.len(), libc::MADV_WIPEONFORK) == 0;
        libc::madvise(start, pages.len(), libc::MADV_KEEPONFORK);
        is_taken
    };
    is_private && is_accessible(pages.start, pages.len(), true)
}

fn is_plain_by_the_map(pages: &Range<usize>) -> bool {
    let on_this_stack = (&raw const pages).addr();
    covered(pages, |mapping, below| {
        let guarded = below.is_some_and(|below| {
            below.range.end == mapping.range.start && below.access == "---p" && below.range.len() <= GUARD
        });
        let anonymous = matches!(&*mapping.name, "" | "[heap]") || mapping.name.starts_with("[anon:");
        mapping.access == "rw-p" && anonymous && !guarded && !mapping.range.contains(&on_this_stack)
    })
}

/// Whether they show the shared heap with this inode.
pub(crate) fn is_of_heap(pages: &Range<usize>, inode: u64) -> bool {
    // There is such a link if just these pages are one mapping of a file.
    let file = fs::read_link(format!("/proc/self/map_files/{:x}-{:x}", pages.start, pages.end));
    file.is_ok_and(|file| file.to_string_lossy().starts_with("/memfd:osc"))
        || covered(pages, |mapping, _| mapping.inode == inode)
}
