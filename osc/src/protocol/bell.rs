//! Sleep and wake, with no system call unless somebody sleeps.
//!
//! One word: bit 0 says that somebody may be asleep, and the rest counts rings. A sleeper arms it, fences, and tests
//! its condition once more. A waker makes the condition true, fences, and reads it. One of the two sees the other,
//! and since a ring changes the word, a sleep that starts late returns at once. Loom models: all that sleep.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use super::Atom;

const ARMED: u64 = 1;

/// Something to sleep on.
#[derive(Debug, Default)]
#[repr(transparent)]
pub struct Bell<A>(A);

impl<A: Atom> Bell<A> {
    /// Calls `sleep(word, value)` unless `ready()`. `sleep` must return if the word does not hold that value.
    pub fn sleep_unless(&self, ready: impl FnOnce() -> bool, sleep: impl FnOnce(&A, u64)) {
        let armed = self.0.fetch_or(ARMED, Relaxed) | ARMED;
        A::fence_after_rmw();
        if !ready() {
            sleep(&self.0, armed);
        }
    }

    /// Calls `sleep` without arming, so that only [`Self::kick`] cuts it short.
    pub fn nap(&self, sleep: impl FnOnce(&A, u64)) {
        sleep(&self.0, self.0.load(Relaxed));
    }

    /// Wakes sleepers after a store has made their condition true.
    #[inline(always)]
    pub fn ring(&self) {
        A::fence(SeqCst);
        self.wake_if_armed();
    }

    /// Wakes sleepers just after a read-modify-write has made their condition true.
    #[inline(always)]
    pub fn ring_after_rmw(&self) {
        A::fence_after_rmw();
        self.wake_if_armed();
    }

    /// Wakes sleepers and nappers.
    pub fn kick(&self) {
        self.0.fetch_add(2, Relaxed);
        self.0.wake();
    }

    #[inline(always)]
    fn wake_if_armed(&self) {
        if self.0.load(Relaxed) & ARMED != 0 {
            self.disarm();
        }
    }

    #[cold]
    fn disarm(&self) {
        let seen = self.0.load(Relaxed);
        // Whoever changes the word first does the waking.
        if seen & ARMED != 0 && self.0.replace(seen, seen.wrapping_add(1), Relaxed) {
            self.0.wake();
        }
    }
}
