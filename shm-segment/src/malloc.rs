//! `malloc` and `free` on the heap, for callers that keep only an address.
//!
//! Sizes are rounded up to classes, four to each doubling. That costs only address space, since pages come at first
//! touch. A private table has a byte for each grain of the heap, which holds the class of the block that starts there.
//! So a free needs no lock and no header, and knows an address that was never handed out. Each thread keeps the small
//! blocks that it frees, up to [`CACHE_BYTES`].

use std::cell::RefCell;
use std::sync::OnceLock;
use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::Relaxed;

use crate::error::os;
use crate::heap::natural_alignment;
use crate::heap_file::GRAIN;
use crate::segment::LAST_CHUNK;
use crate::{Error, Heap, Result, pages};

const CACHE_BYTES: usize = 2 << 20;
const CACHED_SIZE: usize = 128 << 10;
const CACHED_CLASSES: usize = Class::of(CACHED_SIZE).0 as usize + 1;

/// Smaller blocks are cut this many bytes at a time, so that each thread's lie in lines of the table of their own.
const RUN: usize = 4096;

/// A size of block. 0 in the table is none.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Class(u8);

impl Class {
    /// The smallest that holds `len` bytes, which are at most 2^63.
    #[inline]
    const fn of(len: usize) -> Self {
        let last_grain = len.saturating_sub(1) / GRAIN;
        let shift = (last_grain | 4).ilog2() - 2;
        Self((4 * shift as usize + (last_grain >> shift) + 1) as u8)
    }

    #[inline]
    fn size(self) -> usize {
        let shift = (usize::from(self.0 - 1) / 4).saturating_sub(1);
        ((usize::from(self.0) - 4 * shift) << shift) * GRAIN
    }
}

/// Why [`Heap::free`] did nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NotFreed {
    /// The address is outside the heap.
    Foreign,
    /// It is in the heap, but no live block from [`Heap::malloc`] starts there.
    NotAllocated,
}

/// For each chunk, its part of the table.
static TABLE: [OnceLock<&'static [AtomicU8]>; LAST_CHUNK as usize + 1] = [const { OnceLock::new() }; _];

#[inline]
fn entry(offset: u64) -> Option<&'static AtomicU8> {
    let chunk = offset.ilog2();
    TABLE[chunk as usize].get()?.get((offset ^ 1 << chunk) as usize / GRAIN)
}

#[cold]
fn first_entry(offset: u64) -> Result<&'static AtomicU8> {
    let (chunk, len) = (offset.ilog2(), (1 << offset.ilog2()) / GRAIN);
    let part = pages::map_private(len).map_err(os("mapping the allocator's table"))?;
    // SAFETY: the mapping is new, zeroed and that long. It is unmapped only if it is never published.
    unsafe {
        if TABLE[chunk as usize].set(std::slice::from_raw_parts(part.cast(), len)).is_err() {
            pages::unmap(part, len);
        }
    }
    Ok(entry(offset).expect("the part has been made"))
}

/// The offsets of one thread's free blocks, by class.
struct Cache {
    bins: [Vec<u64>; CACHED_CLASSES],
    bytes: usize,
}

thread_local! {
    static CACHE: RefCell<Cache> = const { RefCell::new(Cache { bins: [const { Vec::new() }; _], bytes: 0 }) };
}

impl Cache {
    #[inline]
    fn take(&mut self, class: Class, heap: &'static Heap) -> Result<u64> {
        match self.bins[usize::from(class.0)].pop() {
            Some(offset) => {
                self.bytes -= class.size();
                Ok(offset)
            }
            None => self.refill(class, heap),
        }
    }

    #[cold]
    fn refill(&mut self, class: Class, heap: &'static Heap) -> Result<u64> {
        let (size, count) = (class.size(), (RUN / class.size()).max(1));
        let first = heap.take_as_is(count * size, RUN)?;
        self.bins[usize::from(class.0)].extend((1..count).rev().map(|index| first + (index * size) as u64));
        self.bytes += (count - 1) * size;
        Ok(first)
    }

    #[inline]
    fn give(&mut self, class: Class, offset: u64, heap: &'static Heap) {
        if self.bytes + class.size() > CACHE_BYTES {
            self.empty(heap);
        }
        self.bins[usize::from(class.0)].push(offset);
        self.bytes += class.size();
    }

    #[cold]
    fn empty(&mut self, heap: &'static Heap) {
        for (class, bin) in (0..).map(Class).zip(&mut self.bins) {
            for offset in bin.drain(..) {
                heap.give(offset..offset + class.size() as u64);
            }
        }
        self.bytes = 0;
    }
}

impl Drop for Cache {
    fn drop(&mut self) {
        // In a forked child, another thread may have held one of the heap's locks.
        if self.bytes != 0
            && let Some(heap) = Heap::global().ok().filter(|heap| !heap.is_inherited())
        {
            self.empty(heap);
        }
    }
}

impl Heap {
    /// At least `len` bytes with whatever they hold, at a multiple of `align` (a power of two, up to 1 GiB) and of 64.
    #[inline]
    pub fn malloc(&'static self, len: usize, align: usize) -> Result<*mut u8> {
        if len > isize::MAX as usize {
            return Err(Error::Shortage { bytes: len, reason: "the size overflows".into() });
        }
        let class = Class::of(len);
        let natural = natural_alignment(class.size()).max(GRAIN);
        // A thread that is ending has no cache.
        let cached = (len <= CACHED_SIZE && align <= natural)
            .then(|| CACHE.try_with(|cache| cache.borrow_mut().take(class, self)).ok())
            .flatten();
        let offset = cached.unwrap_or_else(|| self.take_as_is(class.size(), align.max(natural)))?;
        let entry = match entry(offset) {
            Some(entry) => entry,
            None => first_entry(offset).inspect_err(|_| self.give(offset..offset + class.size() as u64))?,
        };
        entry.store(class.0, Relaxed);
        Ok(self.pointer(offset))
    }

    /// Frees what [`Self::malloc`] gave.
    ///
    /// # Safety
    /// If a block starts at `address`, nothing uses it again, and no other thread is freeing it.
    #[inline]
    pub unsafe fn free(&'static self, address: *mut u8) -> std::result::Result<(), NotFreed> {
        let offset = self.segment().offset_of(address.addr()).ok_or(NotFreed::Foreign)?;
        let entry = entry(offset).filter(|_| offset.is_multiple_of(GRAIN as u64)).ok_or(NotFreed::NotAllocated)?;
        let class = match entry.load(Relaxed) {
            0 => return Err(NotFreed::NotAllocated),
            class => Class(class),
        };
        entry.store(0, Relaxed);
        let is_small = usize::from(class.0) < CACHED_CLASSES;
        if !(is_small && CACHE.try_with(|cache| cache.borrow_mut().give(class, offset, self)).is_ok()) {
            self.give(offset..offset + class.size() as u64);
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_class_is_the_smallest_that_fits_and_wastes_under_a_quarter() {
        let lens = (0..5000)
            .chain((12..62).flat_map(|log| [-1, 0, 1, 1 << (log - 2)].map(|by: isize| ((1 << log) + by) as usize)));
        for len in lens {
            let class = Class::of(len);
            assert!(class.size() >= len && class.size() <= (len + len / 4).max(len + GRAIN), "{len}");
            assert!(class.0 == 1 || Class(class.0 - 1).size() < len, "{len}");
        }
    }
}
