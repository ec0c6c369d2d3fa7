//! An origin's offer to its target of one half of a long copy between their private memories.
//!
//! One word, with a serial number and a stage. The origin opens an offer, tells the target, and copies its own half. The
//! target may take the offer, copy, and say that it has finished. The origin withdraws one that has not been taken, so it
//! never waits for a target that is not at work, and nobody touches its buffer once it has closed the offer.
//! Loom model: `offer`.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::Atom;

const CLOSED: u64 = 0;
const OPEN: u64 = 1;
const TAKEN: u64 = 2;
const DONE: u64 = 3;

/// The step from one serial number to the next.
const STAGES: u64 = 4;

/// See the module.
#[derive(Debug, Default)]
#[repr(transparent)]
pub struct Offer<A>(A);

/// Who has to copy the offered half.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// Nobody: the target has.
    Done,
    /// The origin.
    Withdrawn,
}

impl<A: Atom> Offer<A> {
    /// Gives the new offer's number, unless another thread has one open.
    pub fn open(&self) -> Option<u64> {
        let seen = self.0.load(Relaxed);
        let serial = seen.wrapping_add(STAGES);
        (seen % STAGES == CLOSED && self.0.replace(seen, serial + OPEN, Release)).then_some(serial)
    }

    /// Says whether the target has it. It must then [`Self::finish`] or [`Self::give_back`].
    pub fn take(&self, serial: u64) -> bool {
        // Acquires `open`, and so what the origin has done with its buffer before.
        serial % STAGES == CLOSED && self.0.replace(serial + OPEN, serial + TAKEN, Acquire)
    }

    /// Says that the half has been copied.
    pub fn finish(&self, serial: u64) {
        self.0.store(serial + DONE, Release);
    }

    /// Says that any part of it may have been.
    pub fn give_back(&self, serial: u64) {
        self.0.store(serial + OPEN, Release);
    }

    /// Ends the offer, unless the target is copying.
    pub fn try_close(&self, serial: u64) -> Option<Outcome> {
        // These acquire `finish` and `give_back`.
        match self.0.load(Relaxed) % STAGES {
            DONE => self.0.replace(serial + DONE, serial, Acquire).then_some(Outcome::Done),
            OPEN => self.0.replace(serial + OPEN, serial, Acquire).then_some(Outcome::Withdrawn),
            _ => None,
        }
    }
}
