//! Spacing out the looks for lost ranks, which cost system calls and messages.

use std::sync::LazyLock;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

/// How often a wait looks.
pub(super) const CHECK_EVERY: Duration = Duration::from_millis(100);

/// When a test, or a wait that timed out, last looked for lost ranks. Each peer has one, so it is a single word.
pub(super) struct LastCheck(AtomicU64);

/// Since it was first asked.
fn milliseconds() -> u64 {
    static START: LazyLock<Instant> = LazyLock::new(Instant::now);
    START.elapsed().as_millis() as u64
}

impl LastCheck {
    pub(super) fn now() -> Self {
        Self(milliseconds().into())
    }

    /// Whether it is the turn of this one.
    pub(super) fn is_due(&self) -> bool {
        let (checked, now) = (self.0.load(Relaxed), milliseconds());
        now >= checked + CHECK_EVERY.as_millis() as u64
            && self.0.compare_exchange(checked, now, Relaxed, Relaxed).is_ok()
    }
}
