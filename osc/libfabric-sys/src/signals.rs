//! Undoes what libfabric's providers do to signal handlers.

use std::sync::{Mutex, PoisonError};
use std::{mem, ptr};

/// The signals that providers take over. Others are left alone, since another thread may be setting them.
const TAKEN: [libc::c_int; 7] =
    [libc::SIGINT, libc::SIGILL, libc::SIGABRT, libc::SIGBUS, libc::SIGFPE, libc::SIGSEGV, libc::SIGTERM];

/// Runs `action`, then puts back the handlers of fatal signals that it replaced. Calls must not nest.
///
/// The PSM libraries install handlers when loaded, and the shm provider when an endpoint opens. They turn an abort
/// into exit code 1 and hide Rust's stack overflow message. The variables that stop this cannot be set safely once a
/// process has threads.
pub fn keeping_signal_handlers<T>(action: impl FnOnce() -> T) -> T {
    // Otherwise one thread could save, and later restore, a handler that another is about to remove.
    static TURN: Mutex<()> = Mutex::new(());
    let _turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
    let saved = TAKEN.map(handler);
    let result = action();
    for (signal, before) in TAKEN.into_iter().zip(saved) {
        if handler(signal).sa_sigaction != before.sa_sigaction {
            // SAFETY: the action is one that the process had installed for this signal.
            unsafe { libc::sigaction(signal, &before, ptr::null_mut()) };
        }
    }
    result
}

fn handler(signal: libc::c_int) -> libc::sigaction {
    // SAFETY: zeros are a valid `sigaction`, and with no new action the call only reads.
    unsafe {
        let mut action = mem::zeroed();
        libc::sigaction(signal, ptr::null(), &mut action);
        action
    }
}
