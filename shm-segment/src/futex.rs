//! Sleeping on a word of shared memory.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

/// The kernel compares 32 bits: the less significant half of the word.
fn low_half(word: &AtomicU64) -> *mut u32 {
    word.as_ptr().cast::<u32>().wrapping_add(cfg!(target_endian = "big").into())
}

/// Sleeps while the low half of `word` equals that of `expected`, until woken or timed out. May return early.
pub fn wait(word: &AtomicU64, expected: u64, timeout: Duration) {
    let timeout = libc::timespec { tv_sec: timeout.as_secs() as _, tv_nsec: timeout.subsec_nanos().into() };
    if word.load(Ordering::Relaxed) == expected {
        // SAFETY: the kernel only reads the word and the timeout, and both outlive the call.
        unsafe {
            libc::syscall(libc::SYS_futex, low_half(word), libc::FUTEX_WAIT, expected as u32, &raw const timeout)
        };
    }
}

/// Wakes all who sleep on `word`, in any process.
pub fn wake_all(word: &AtomicU64) {
    // SAFETY: the kernel uses the address only as a key.
    unsafe { libc::syscall(libc::SYS_futex, low_half(word), libc::FUTEX_WAKE, i32::MAX) };
}
