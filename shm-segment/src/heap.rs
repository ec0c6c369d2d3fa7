//! This process's shared heap.
//!
//! Its bookkeeping is private memory, out of reach of other processes. Every whole page of a free range is a hole
//! in the file: it uses no memory and reads as zeros.

use std::collections::VecDeque;
use std::sync::OnceLock;

use parking_lot::Mutex;
use rustix::fs::{self, FlockOperation, MemfdFlags, SealFlags};
use rustix::io::Errno;
use rustix::param::page_size;
use rustix::process::{self, Resource};

use crate::ranges::Ranges;
use crate::segment::{Handle, MAX_ALIGN, Segment};
use crate::{Error, Result, os, pages};

/// Blocks never share a cache line.
const GRAIN: usize = 64;
const FIRST_CHUNK: u32 = 22;
const LAST_CHUNK: u32 = 46;

/// The last few small blocks to be freed keep their pages, which spares a create/free loop its system calls.
const KEPT_BLOCKS: usize = 16;
const KEPT_SIZE: usize = 128 << 10;

/// The allocator of this process's shareable memory.
#[derive(Debug)]
pub struct Heap {
    segment: Segment,
    state: Mutex<State>,
}

#[derive(Debug, Default)]
struct State {
    free: Ranges,
    /// Bit `k` is set once chunk `k` is in use.
    opened: u64,
    kept: VecDeque<(u64, usize)>,
}

/// Memory from the [`Heap`], which returns to the system when dropped.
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

impl Heap {
    /// The heap, made at the first call.
    pub fn global() -> Result<&'static Self> {
        static HEAP: OnceLock<Heap> = OnceLock::new();
        if let Some(heap) = HEAP.get() {
            return Ok(heap);
        }
        let action = "creating shared memory";
        let fd = fs::memfd_create("osc", MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING).map_err(os(action))?;
        fs::fcntl_add_seals(&fd, SealFlags::SHRINK | SealFlags::SEAL).map_err(os(action))?;
        fs::fcntl_lock(&fd, FlockOperation::NonBlockingLockExclusive).map_err(os(action))?;
        let handle = Handle::of(&fd)?;
        Ok(HEAP.get_or_init(|| Self { segment: Segment::new(fd, handle), state: Mutex::default() }))
    }

    /// This process's own view.
    pub fn segment(&self) -> &Segment {
        &self.segment
    }

    /// `len` zeroed bytes with their pages reserved, at a multiple of `align` (a power of two, up to 1 GiB).
    pub fn allocate(&'static self, len: usize, align: usize) -> Result<Block> {
        self.take(len, align, true)
    }

    /// As [`Self::allocate`], but the caller shares out the [`Segment::reserve`] calls.
    pub fn allocate_unreserved(&'static self, len: usize, align: usize) -> Result<Block> {
        self.take(len, align, false)
    }

    fn take(&'static self, len: usize, align: usize, reserve: bool) -> Result<Block> {
        if !align.is_power_of_two() || align > MAX_ALIGN {
            return Err(os("aligning shared memory")(Errno::INVAL));
        }
        if len >= 1 << (LAST_CHUNK - 1) {
            return Err(Error::Shortage { bytes: len, reason: "a block holds less than 32 TiB".into() });
        }
        let (size, align) = (rounded(len), align.max(GRAIN) as u64);
        let mut state = self.state.lock();
        let kept = state.kept.iter().rposition(|&(offset, kept)| kept == size && offset % align == 0);
        let reused = kept.and_then(|index| state.kept.remove(index));
        let offset = match reused {
            Some((offset, _)) => offset,
            None => self.carve(&mut state, size, align)?,
        };
        drop(state);

        let pointer = self.segment.pointer(offset, size)?;
        let (mut head, mut tail) = (size, 0);
        if reused.is_none() {
            if reserve && let Err(error) = self.segment.reserve(offset, size) {
                self.release(&mut self.state.lock(), offset, size);
                return Err(error);
            }
            // Whole pages were holes, so only the partial ones at the ends can hold old data.
            head = (pointer.addr().next_multiple_of(page_size()) - pointer.addr()).min(size);
            tail = ((pointer.addr() + size) % page_size()).min(size - head);
        }
        // SAFETY: both ranges lie in the block, which is mapped and which nobody else has yet.
        unsafe {
            pointer.write_bytes(0, head);
            pointer.add(size - tail).write_bytes(0, tail);
        }
        Ok(Block { heap: self, pointer, offset, len })
    }

    fn carve(&self, state: &mut State, size: usize, align: u64) -> Result<u64> {
        loop {
            if let Some(offset) = state.free.take(size as u64, align) {
                return Ok(offset);
            }
            let shortage = |reason: &str| Error::Shortage { bytes: size, reason: reason.into() };
            let fits = |chunk: &u32| state.opened & 1 << chunk == 0 && 1 << chunk >= (size + GRAIN) as u64 + align;
            let chunk = (FIRST_CHUNK..=LAST_CHUNK).find(fits).ok_or_else(|| shortage("out of address space"))?;
            let (start, end) = (1 << chunk, 2 << chunk);
            if state.opened >> chunk == 0 {
                // Past this limit the kernel would send SIGXFSZ.
                if process::getrlimit(Resource::Fsize).current.is_some_and(|limit| limit < end) {
                    return Err(shortage("the file size limit (ulimit -f) is too low"));
                }
                fs::ftruncate(&self.segment.fd, end).map_err(os("growing shared memory"))?;
            }
            self.segment.pointer(start, 0).map_err(|error| shortage(&error.to_string()))?;
            state.opened |= 1 << chunk;
            // The gap at the end keeps ranges of two chunks from merging, by offset or by address.
            state.free.give(start..end - GRAIN as u64);
        }
    }

    fn release(&self, state: &mut State, offset: u64, size: usize) {
        let (end, page) = (offset + size as u64, page_size() as u64);
        let free = state.free.give(offset..end);
        let first = (offset / page * page).max(free.start.next_multiple_of(page));
        let last = end.next_multiple_of(page).min(free.end / page * page);
        if first < last {
            let start = self.segment.mapped(first).expect("a chunk is mapped before it is used");
            let len = (last - first) as usize;
            // SAFETY: the pages are mapped and free, and the lock keeps them so. Locked pages cannot be discarded.
            unsafe {
                if pages::discard(start, len).is_err() {
                    start.write_bytes(0, len);
                }
            }
        }
    }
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
        let mut state = self.heap.state.lock();
        let mut freed = Some((self.offset, rounded(self.len)));
        if self.len <= KEPT_SIZE {
            state.kept.extend(freed.take());
            if state.kept.len() > KEPT_BLOCKS {
                freed = state.kept.pop_front();
            }
        }
        if let Some((offset, size)) = freed {
            self.heap.release(&mut state, offset, size);
        }
    }
}
