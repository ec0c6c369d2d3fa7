//! What this rank has consumed of one peer's posts and completes, and for one on another node what has come.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

/// A toggle that a peer sends.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Toggle {
    Post,
    Complete,
}

/// Each flag is used under the lock of its group, so none needs an atomic swap.
#[derive(Default)]
pub(super) struct Signals {
    /// For a peer on another node: a bit for each [`Toggle`].
    pub(super) toggles: AtomicU64,
    post: AtomicBool,
    complete: AtomicBool,
    /// Marks the peer while the group of a post is checked for repeats.
    listed: AtomicBool,
}

impl Signals {
    /// Whether a toggle whose bit now has this value is new.
    #[inline]
    pub(super) fn is_new(&self, toggle: Toggle, bit: bool) -> bool {
        bit != self.parity(toggle).load(Relaxed)
    }

    #[inline]
    pub(super) fn consume(&self, toggle: Toggle) {
        let parity = self.parity(toggle);
        parity.store(!parity.load(Relaxed), Relaxed);
    }

    #[inline]
    pub(super) fn is_listed(&self) -> bool {
        self.listed.load(Relaxed)
    }

    #[inline]
    pub(super) fn set_listed(&self, is_listed: bool) {
        self.listed.store(is_listed, Relaxed);
    }

    #[inline]
    fn parity(&self, toggle: Toggle) -> &AtomicBool {
        if toggle == Toggle::Post { &self.post } else { &self.complete }
    }
}
