//! What a rank tells its neighbours of its own fate, so that they blame it only for what it owes them.
//!
//! Only the rank writes its words. One that has given up takes part in no more collective calls, but does everything
//! else. One that has left does nothing more. A ticket lock does not know its holders, so each rank also keeps a
//! [`Claim`] for each neighbour's lock: once the rank has left or died, that says whether the lock will ever be free.
//! Loom model: `standing`.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::Atom;

/// A rank's fate in one window.
#[derive(Debug, Default)]
#[repr(C)]
pub struct Standing<A> {
    /// 0, or the first cause for which it has given up.
    cause: A,
    left: A,
}

impl<A: Atom> Standing<A> {
    /// Records a cause, which is not 0. Says whether it is the first.
    pub fn give_up(&self, cause: u64) -> bool {
        self.cause.replace(0, cause, Relaxed)
    }

    /// That cause, or 0.
    #[inline]
    pub fn cause(&self) -> u64 {
        self.cause.load(Relaxed)
    }

    /// Says that it will do nothing more.
    pub fn leave(&self) {
        self.left.store(1, Release);
    }

    /// Whether it has. If so, its cause and its claims are final.
    pub fn has_left(&self) -> bool {
        // Acquires `leave`.
        self.left.load(Acquire) != 0
    }
}

/// Whether a rank holds one lock or has a ticket for it. It is set before the request, and cleared after the release.
#[derive(Debug, Default)]
#[repr(transparent)]
pub struct Claim<A>(A);

impl<A: Atom> Claim<A> {
    /// Changes it.
    #[inline(always)]
    pub fn set(&self, is_claimed: bool) {
        self.0.store(is_claimed.into(), Relaxed);
    }

    /// Reads it, for a rank that has left or died.
    pub fn is_set(&self) -> bool {
        self.0.load(Relaxed) != 0
    }
}
