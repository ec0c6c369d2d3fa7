//! A notification counter. Origins add to it after their access; the owner reads and resets it.
//! Loom model: `notify`.

use std::sync::atomic::Ordering::{Acquire, Release};

use super::Atom;
use super::bell::Bell;

/// One counter.
#[derive(Debug, Default)]
#[repr(C)]
pub struct Counter<A> {
    count: A,
    /// Rung at each notification.
    pub bell: Bell<A>,
}

impl<A: Atom> Counter<A> {
    /// Adds one, after the data has been accessed.
    #[inline]
    pub fn notify(&self) {
        self.count.fetch_add(1, Release);
        self.bell.ring_after_rmw();
    }

    /// The count so far.
    #[inline]
    pub fn get(&self) -> u64 {
        // Acquires each `notify` that it counts.
        self.count.load(Acquire)
    }

    /// The count so far, which becomes 0.
    #[inline]
    pub fn take(&self) -> u64 {
        // Acquires each `notify` that it counts.
        self.count.swap(0, Acquire)
    }
}
