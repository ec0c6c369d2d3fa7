//! Stopping the process in a state that cannot happen.
//!
//! A panic would not do. It would unwind past buffers that the network is still using, and in an agent it would leave
//! a rank that looks alive but serves nobody. Bad arguments and bad messages are not such states: they are refused.

use std::fmt;
use std::io::Write;
use std::panic::{AssertUnwindSafe, Location, catch_unwind};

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
#[inline]
#[track_caller]
pub(crate) fn abort_on_panic<R>(doing: &str, body: impl FnOnce() -> R) -> R {
    match catch_unwind(AssertUnwindSafe(body)) {
        Ok(value) => value,
        Err(_panic) => impossible(format_args!("a panic while {doing}")),
    }
}

/// Prints one line, in one write so that ranks do not interleave.
pub(crate) fn say(text: fmt::Arguments<'_>) {
    // There is nowhere else to report a failure to.
    let _ = std::io::stderr().write_all(format!("osc: {text}\n").as_bytes());
}
