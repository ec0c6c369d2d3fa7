//! Publishing how far the operations to one target have come, for threads that wait without a lock.
//!
//! Work is numbered from 1. `issued` is the last number given out, and `completed` the last of an unbroken run of
//! finished ones, so a flush that waits for the number it read is not satisfied by later work, nor held up by any. Both
//! are written under the lock that guards the protocol's ledger. Loom models: `completion`.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::Atom;
use super::bell::Bell;

/// The counts.
#[derive(Debug, Default)]
pub struct Completion<A> {
    issued: A,
    completed: A,
    /// Rung when `completed` is written.
    pub bell: Bell<A>,
}

impl<A: Atom> Completion<A> {
    /// Notes that work has this number. It may share an earlier one than the last.
    #[inline(always)]
    pub fn issue(&self, number: u64) {
        self.issued.store(self.issued().max(number), Relaxed);
    }

    /// Says that all work up to this number has finished, after its results have been written.
    #[inline]
    pub fn complete(&self, number: u64) {
        self.completed.store(number, Release);
        self.bell.ring();
    }

    /// The number of the last work that happened before this call.
    #[inline(always)]
    pub fn issued(&self) -> u64 {
        self.issued.load(Relaxed)
    }

    /// All work up to this number has finished.
    #[inline]
    pub fn completed(&self) -> u64 {
        // Acquires `complete`, and with it the results.
        self.completed.load(Acquire)
    }
}
