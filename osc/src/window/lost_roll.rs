//! Where the [`Roll`] of a lock's lost holders is kept. It has room for every rank, so it is made only at the first loss.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;
use shm_segment::{Block, Heap};

use super::directory::Local;
use super::members::Members;
use crate::protocol::roll::Roll;

/// The owner's hold on it.
#[derive(Default)]
pub(super) struct RollBlock(Mutex<Option<Block>>);

impl RollBlock {
    /// Makes this rank's, unless that has been done. With no memory for it, a taker hears only of the first loss.
    pub(super) fn make(&self, members: &Members) {
        let mut block = self.0.lock();
        if block.is_none() {
            *block = Heap::global().and_then(|heap| heap.allocate(8 * words(members), 8)).ok();
            // The claims order this as they do the roll's own words.
            members.control().head().roll.store(block.as_ref().map_or(0, Block::offset), Relaxed);
        }
    }

    /// It must be kept for as long as the control block.
    pub(super) fn take(&mut self) -> Option<Block> {
        self.0.get_mut().take()
    }
}

fn words(members: &Members) -> usize {
    (members.size() as usize).div_ceil(32)
}

/// That of a rank of this node, if it has been made and can be mapped.
pub(super) fn of<'a>(members: &Members, owner: &'a Local) -> Option<Roll<'a, AtomicU64>> {
    let offset = owner.control.head().roll.load(Relaxed);
    let pointer = owner.process.segment().pointer(offset, 8 * words(members)).ok()?;
    // SAFETY: the offset is not 0, so the owner has made a block of these words there. It lasts as the control block does.
    Some(Roll(unsafe { std::slice::from_raw_parts(pointer.cast(), words(members)) }))
}
