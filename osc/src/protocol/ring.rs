//! The mailbox: a queue of fixed slots from one process to another.
//!
//! The sender fills a slot, then stamps it with the message's number and length. The receiver polls the next stamp,
//! which shares a cache line with the start of the message, and publishes in `consumed` how many it is done with.
//! The sender reads that only when the queue looks full. Loom models: `mailbox`.

use std::sync::atomic::Ordering::{Acquire, Release};

use super::Atom;

/// The sending end of a queue of `SLOTS` slots.
#[derive(Debug, Default)]
pub struct Sender<const SLOTS: usize> {
    sent: u64,
    consumed: u64,
}

impl<const SLOTS: usize> Sender<SLOTS> {
    /// The slot to fill next, if it is free.
    #[inline]
    pub fn claim(&mut self, consumed: &impl Atom) -> Option<usize> {
        if self.sent - self.consumed == SLOTS as u64 {
            // Acquires `Receiver::finish`: the slot has been read.
            self.consumed = consumed.load(Acquire);
        }
        (self.sent - self.consumed < SLOTS as u64).then_some(self.sent as usize % SLOTS)
    }

    /// Hands over the claimed slot, whose stamp this is.
    #[inline]
    pub fn publish(&mut self, stamp: &impl Atom, len: u32) {
        self.sent += 1;
        stamp.store(self.sent << 32 | u64::from(len), Release);
    }
}

/// The receiving end.
#[derive(Debug, Default)]
pub struct Receiver<const SLOTS: usize> {
    taken: u64,
}

impl<const SLOTS: usize> Receiver<SLOTS> {
    /// The slot that the next message will use.
    #[inline]
    pub fn slot(&self) -> usize {
        self.taken as usize % SLOTS
    }

    /// The length of the message in that slot, whose stamp this is, once it is there.
    #[inline]
    pub fn peek(&self, stamp: &impl Atom) -> Option<u32> {
        // Acquires `Sender::publish`.
        let stamp = stamp.load(Acquire);
        ((stamp >> 32) as u32 == (self.taken + 1) as u32).then_some(stamp as u32)
    }

    /// Gives the slot back.
    #[inline]
    pub fn finish(&mut self, consumed: &impl Atom) {
        self.taken += 1;
        consumed.store(self.taken, Release);
    }
}
