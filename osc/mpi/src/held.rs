//! A count of the outstanding requests that the program holds, which rules out the host's handles in one load.
//!
//! Whatever has handed a thread a request also orders it after the counts' rise, so relaxed loads never miss one.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use crate::ffi::*;
use crate::table::{HOMES, home};

/// Writers must exclude each other.
pub struct Held {
    total: AtomicU32,
    by_home: [AtomicU32; HOMES],
}

impl Held {
    pub const fn new() -> Self {
        Self { total: AtomicU32::new(0), by_home: [const { AtomicU32::new(0) }; _] }
    }

    #[inline(always)]
    pub fn any(&self) -> bool {
        self.total.load(Relaxed) != 0
    }

    /// False for nearly all handles that are not held, and for none that is.
    #[inline(always)]
    pub fn may_include(&self, handle: MPI_Request) -> bool {
        self.by_home[home(handle.key())].load(Relaxed) != 0
    }

    #[inline(always)]
    pub fn add(&self, handle: MPI_Request) {
        for count in [&self.total, &self.by_home[home(handle.key())]] {
            count.store(count.load(Relaxed) + 1, Relaxed);
        }
    }

    #[inline(always)]
    pub fn remove(&self, handle: MPI_Request) {
        for count in [&self.total, &self.by_home[home(handle.key())]] {
            count.store(count.load(Relaxed) - 1, Relaxed);
        }
    }

    pub fn clear(&self) {
        if self.total.swap(0, Relaxed) == 0 {
            return;
        }
        for count in &self.by_home {
            count.store(0, Relaxed);
        }
    }
}
