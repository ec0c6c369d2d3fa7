//! Stopping the process in a state that cannot happen.
//!
//! A panic would not do. It would unwind past buffers that the network is still using, and in an agent it would leave
//! a rank that looks alive but serves nobody. Bad arguments and bad messages are not such states: they are refused.

use std::fmt;
use std::io::Write;
use std::panic::Location;

/// In a debug build, stops the process unless the condition holds.
macro_rules! invariant {
    ($condition:expr, $($what:tt)+) => {
        if cfg!(debug_assertions) && !$condition {
            $crate::invariant::impossible(format_args!($($what)+))
        }
    };
}
pub(crate) use invariant;

/// Stops the process, in any build.
#[cold]
#[track_caller]
pub(crate) fn impossible(what: impl fmt::Display) -> ! {
    say(format_args!("internal error at {}: {what}", Location::caller()));
    std::process::abort()
}

/// Runs `body`, and stops the process if it panics. `doing` completes "a panic while".
#[inline(always)]
pub(crate) fn abort_on_panic<R>(doing: &'static str, body: impl FnOnce() -> R) -> R {
    /// Dropped only by unwinding. Unlike `catch_unwind`, it lets `body` be inlined.
    struct Unwinding(&'static str);
    impl Drop for Unwinding {
        fn drop(&mut self) {
            impossible(format_args!("a panic while {}", self.0));
        }
    }
    let unwinding = Unwinding(doing);
    let value = body();
    std::mem::forget(unwinding);
    value
}

/// Prints one line, in one write so that ranks do not interleave.
pub(crate) fn say(text: fmt::Arguments<'_>) {
    // There is nowhere else to report a failure to.
    let _ = std::io::stderr().write_all(format!("osc: {text}\n").as_bytes());
}
