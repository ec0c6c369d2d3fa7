//! Moving private pages onto the heap at the same address, and back.

use std::mem::ManuallyDrop;
use std::ops::Range;
use std::os::fd::AsFd;

use rustix::param::page_size;

use crate::error::os;
use crate::{Block, Heap, Result, mappings, pages};

/// Pages move this much at a time, which bounds the memory that they use twice.
const STEP: usize = 32 << 20;

/// Pages that live in the heap until this is dropped, when they become private again.
#[derive(Debug)]
pub struct Remapped {
    pages: Range<usize>,
    block: ManuallyDrop<Block>,
}

impl Remapped {
    /// Moves the whole pages of `range`. Gives `None` if there are none, or if any is not private anonymous memory,
    /// is locked, or belongs to a stack.
    ///
    /// # Safety
    /// The caller owns the range until the result is dropped. Nothing writes to it during this call or that drop.
    pub unsafe fn new(range: Range<usize>) -> Result<Option<Self>> {
        let pages = Self::whole_pages(range);
        if pages.is_empty() || !mappings::is_movable(&pages) {
            return Ok(None);
        }
        let heap = Heap::global()?;
        let block = ManuallyDrop::new(heap.allocate_unreserved(pages.len(), page_size())?);
        // `moved` covers what has been done so far, so that a failure moves just that back.
        let mut moved = Self { pages: pages.start..pages.start, block };
        for (start, len) in steps(&pages) {
            let (user, into) = (std::ptr::with_exposed_provenance_mut::<u8>(start), start - pages.start);
            let offset = moved.block.offset() + into as u64;
            heap.segment().reserve(offset, len)?;
            // SAFETY: the caller owns these pages and nothing writes to them; what replaces them has their contents.
            unsafe {
                moved.block.as_ptr().add(into).copy_from_nonoverlapping(user, len);
                pages::map_file_over(user, len, heap.segment().fd.as_fd(), heap.segment().position(offset))
                    .map_err(os("moving pages onto shared memory"))?;
            }
            moved.pages.end += len;
        }
        Ok(Some(moved))
    }

    /// The part of a range that could move. It may be empty.
    pub fn whole_pages(range: Range<usize>) -> Range<usize> {
        range.start.next_multiple_of(page_size())..range.end / page_size() * page_size()
    }

    /// The addresses that were moved.
    pub fn pages(&self) -> Range<usize> {
        self.pages.clone()
    }

    /// Where the first page lies in the heap.
    pub fn offset(&self) -> u64 {
        self.block.offset()
    }

    /// Whether the pages are still ours: a program may have unmapped them, against the contract.
    fn in_place(&self) -> bool {
        let Ok(heap) = Heap::global() else { return false };
        mappings::is_of_heap(&self.pages, heap.segment().handle().inode)
    }

    fn move_back(&self) -> rustix::io::Result<()> {
        for (start, len) in steps(&self.pages) {
            let user = std::ptr::with_exposed_provenance_mut::<u8>(start);
            // SAFETY: by the contract of `new` nothing writes to the pages; readers see the same contents
            // throughout, since the copy takes their place in one step.
            unsafe {
                let copy = pages::map_populated(len)?;
                // The heap's own view has had its page faults already.
                copy.copy_from_nonoverlapping(self.block.as_ptr().add(start - self.pages.start), len);
                pages::move_over_shared(copy, user, len).inspect_err(|_| pages::unmap(copy, len))?;
            }
        }
        Ok(())
    }
}

impl Drop for Remapped {
    fn drop(&mut self) {
        // Pages that cannot move back stay shared for good, which keeps their contents.
        if self.pages.is_empty() || self.in_place() && self.move_back().is_ok() {
            // SAFETY: this is the only drop, and the user's addresses no longer show the block.
            unsafe { ManuallyDrop::drop(&mut self.block) };
        }
    }
}

fn steps(pages: &Range<usize>) -> impl Iterator<Item = (usize, usize)> + use<> {
    let end = pages.end;
    pages.clone().step_by(STEP).map(move |start| (start, STEP.min(end - start)))
}
