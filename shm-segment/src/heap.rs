//! This process's shared heap.
//!
//! Its bookkeeping is private memory, out of reach of other processes. A range of the file is in one of three states:
//! in a [`Block`]; retained, which is freed but with its pages; or unused. Every whole page of an unused range is a hole
//! in the file, which uses no memory and reads as zeros. Pages come at first touch.

use std::ops::Range;
use std::sync::OnceLock;

use parking_lot::Mutex;
use rustix::fs::{self, FlockOperation, MemfdFlags, SealFlags};
use rustix::io::Errno;
use rustix::param::page_size;
use rustix::process::{self, Resource};

use crate::budget::Capacity;
use crate::ranges::Ranges;
use crate::retained::Retained;
use crate::segment::{FIRST_CHUNK, Handle, LAST_CHUNK, MAX_ALIGN, Segment};
use crate::{Error, Result, os, pages};

/// Blocks never share a cache line.
pub(crate) const GRAIN: usize = 64;

/// Up to this size, a retained block is zeroed by writing. A larger one gets new pages, of which only the touched cost.
const ZEROED_IN_PLACE: usize = 2 << 20;

/// The allocator of this process's shareable memory.
#[derive(Debug)]
pub struct Heap {
    segment: Segment,
    unused: Mutex<Unused>,
    retained: Retained,
}

#[derive(Debug, Default)]
struct Unused {
    ranges: Ranges,
    /// Bit `k` is set once chunk `k` is in use.
    opened: u64,
}

/// Memory from the [`Heap`], which gets it back when this is dropped.
#[derive(Debug)]
pub struct Block {
    heap: &'static Heap,
    pointer: *mut u8,
    offset: u64,
    len: usize,
}

// SAFETY: a block is an address and a size, with no access of its own and no tie to a thread.
unsafe impl Send for Block {}
// SAFETY: as above.
unsafe impl Sync for Block {}

/// Where a range has come from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Source {
    Retained,
    Unused,
}

/// Copies run fastest between whole pages, and large blocks can have huge ones.
pub fn natural_alignment(len: usize) -> usize {
    [2 << 20, 4096].into_iter().find(|&page| len >= page).unwrap_or(1)
}

impl Heap {
    /// The heap, made at the first call.
    #[inline]
    pub fn global() -> Result<&'static Self> {
        static HEAP: OnceLock<Heap> = OnceLock::new();
        match HEAP.get() {
            Some(heap) => Ok(heap),
            None => Self::new().map(|heap| HEAP.get_or_init(|| heap)),
        }
    }

    #[cold]
    fn new() -> Result<Self> {
        let action = "creating shared memory";
        let fd = fs::memfd_create("osc", MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING).map_err(os(action))?;
        fs::fcntl_add_seals(&fd, SealFlags::SHRINK | SealFlags::SEAL).map_err(os(action))?;
        fs::fcntl_lock(&fd, FlockOperation::NonBlockingLockExclusive).map_err(os(action))?;
        let handle = Handle::of(&fd)?;
        Ok(Self { segment: Segment::new(fd, handle), unused: Mutex::default(), retained: Retained::default() })
    }

    /// This process's own view.
    #[inline]
    pub fn segment(&self) -> &Segment {
        &self.segment
    }

    /// `len` zeroed bytes, at a multiple of `align` (a power of two, up to 1 GiB).
    pub fn allocate(&'static self, len: usize, align: usize) -> Result<Block> {
        let block = self.allocate_unreserved(len, align)?;
        self.segment.reserve(block.offset, rounded(len))?;
        Ok(block)
    }

    /// As [`Self::allocate`], but the caller shares out the [`Segment::reserve`] calls.
    pub fn allocate_unreserved(&'static self, len: usize, align: usize) -> Result<Block> {
        let (offset, source) = self.take(len, align)?;
        let block = Block { heap: self, pointer: self.pointer(offset), offset, len };
        let whole = offset..offset + rounded(len) as u64;
        let holes = match source {
            Source::Retained if len <= ZEROED_IN_PLACE => whole.end..whole.end,
            Source::Retained => self.discard(whole_pages(&whole)),
            Source::Unused => whole_pages(&whole),
        };
        for rest in [whole.start..holes.start, holes.end..whole.end] {
            let len = (rest.end - rest.start) as usize;
            self.segment.reserve(rest.start, len)?;
            // SAFETY: the range lies in the block, which is mapped and which nobody else has yet.
            unsafe { block.pointer.add((rest.start - offset) as usize).write_bytes(0, len) };
        }
        Ok(block)
    }

    /// The offset of `len` bytes, a multiple of the grain, with whatever they hold. They go back by [`Self::give`].
    pub(crate) fn take_as_is(&'static self, len: usize, align: usize) -> Result<u64> {
        let (offset, _) = self.take(len, align)?;
        self.segment.reserve(offset, len).inspect_err(|_| self.release(offset..offset + len as u64))?;
        Ok(offset)
    }

    #[inline]
    fn take(&self, len: usize, align: usize) -> Result<(u64, Source)> {
        if !align.is_power_of_two() || align > MAX_ALIGN {
            return Err(os("aligning shared memory")(Errno::INVAL));
        }
        if len >= 1 << (LAST_CHUNK - 1) {
            return Err(Error::Shortage { bytes: len, reason: "a block holds less than 32 TiB".into() });
        }
        let (size, align) = (rounded(len), align.max(GRAIN) as u64);
        if let Some(offset) = self.retained.take(size as u64, align) {
            return Ok((offset, Source::Retained));
        }
        Capacity::get().check(len)?;
        Ok((self.carve(size, align)?, Source::Unused))
    }

    fn carve(&self, size: usize, align: u64) -> Result<u64> {
        let mut unused = self.unused.lock();
        loop {
            if let Some(offset) = unused.ranges.take(size as u64, align) {
                return Ok(offset);
            }
            let shortage = |reason: &str| Error::Shortage { bytes: size, reason: reason.into() };
            let fits = |chunk: &u32| unused.opened & 1 << chunk == 0 && 1 << chunk >= (size + GRAIN) as u64 + align;
            let chunk = (FIRST_CHUNK..=LAST_CHUNK).find(fits).ok_or_else(|| shortage("out of address space"))?;
            let (start, end) = (1 << chunk, 2 << chunk);
            if unused.opened >> chunk == 0 {
                // Past this limit the kernel would send SIGXFSZ.
                if process::getrlimit(Resource::Fsize).current.is_some_and(|limit| limit < end) {
                    return Err(shortage("the file size limit (ulimit -f) is too low"));
                }
                fs::ftruncate(&self.segment.fd, end).map_err(os("growing shared memory"))?;
            }
            self.segment.pointer(start, 0).map_err(|error| shortage(&error.to_string()))?;
            unused.opened |= 1 << chunk;
            // The gap at the end keeps ranges of two chunks from merging, by offset or by address.
            unused.ranges.give(start..end - GRAIN as u64);
        }
    }

    /// The address of an offset that has been handed out.
    #[inline]
    pub(crate) fn pointer(&self, offset: u64) -> *mut u8 {
        self.segment.mapped(offset).expect("a chunk is mapped before it is used")
    }

    /// Takes back a range that nobody uses any more.
    #[inline]
    pub(crate) fn give(&'static self, range: Range<u64>) {
        self.retained.keep(range, self);
    }

    /// Gives the pages of all freed blocks back to the system now.
    pub fn trim(&self) {
        self.retained.release_all(self);
    }

    /// Whether this is a child of the heap's owner, made by `fork`. What is free here may be in use there.
    pub(crate) fn is_inherited(&self) -> bool {
        self.segment.handle().pid != std::process::id()
    }

    /// Makes a free range unused.
    pub(crate) fn release(&self, range: Range<u64>) {
        if self.is_inherited() {
            return;
        }
        // The bulk of the work needs no lock, since nobody can take the range yet.
        let inner = self.discard(whole_pages(&range));
        let mut unused = self.unused.lock();
        let merged = whole_pages(&unused.ranges.give(range.clone()));
        // The pages at its ends may be whole now, with their neighbours.
        let page = page_size() as u64;
        let first = (range.start / page * page).max(merged.start);
        let last = range.end.next_multiple_of(page).min(merged.end);
        if inner.is_empty() {
            self.discard(first..last);
        } else {
            self.discard(first..inner.start);
            self.discard(inner.end..last);
        }
    }

    /// Makes holes of whole pages that nobody uses, and gives the range back.
    fn discard(&self, range: Range<u64>) -> Range<u64> {
        if !range.is_empty() {
            let (start, len) = (self.pointer(range.start), (range.end - range.start) as usize);
            // SAFETY: the pages are mapped, and the callers own them. Locked pages cannot be discarded.
            unsafe {
                if pages::discard(start, len).is_err() {
                    start.write_bytes(0, len);
                }
            }
        }
        range
    }

    /// Ages what is retained, for the thread that does so in time. Says whether there is reason to come back.
    pub(crate) fn age(&self) -> bool {
        self.retained.age(self)
    }
}

/// The whole pages of a range. If there are none, the empty range at its end.
fn whole_pages(range: &Range<u64>) -> Range<u64> {
    let page = page_size() as u64;
    let pages = range.start.next_multiple_of(page)..range.end / page * page;
    if pages.is_empty() { range.end..range.end } else { pages }
}

fn rounded(len: usize) -> usize {
    len.max(1).next_multiple_of(GRAIN)
}

impl Block {
    /// The first byte, in this process.
    pub fn as_ptr(&self) -> *mut u8 {
        self.pointer
    }

    /// Where the block lies in the heap. Never 0.
    pub fn offset(&self) -> u64 {
        self.offset
    }

    /// The size that was asked for.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether that size is 0.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        self.heap.give(self.offset..self.offset + rounded(self.len) as u64);
    }
}
