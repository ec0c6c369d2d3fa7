//! How functions are exported, and how the host's own are reached behind them.
//!
//! An error handler of a C++ program may throw, from our call of it or from within the host. So every function here
//! and of the host's is `C-unwind`, and nothing catches.

use std::ffi::{CStr, c_int, c_void};

use crate::failure::{self, Blame, Outcome};
use crate::ffi::MPI_SUCCESS;

/// Exports each function under its `MPI_` and `PMPI_` names, since Fortran bindings call either. The body gives an
/// [`Outcome`], and a failure goes to the error handler of the [`Blame`] that follows the arrow.
macro_rules! export {
    ($(fn $name:ident($($argument:ident: $type:ty),* $(,)?) => $blame:expr, $body:block)*) => {$(
        export!(@as stringify!($name), $name($($argument: $type),*) $blame, $body);
        export!(@as concat!("P", stringify!($name)), $name($($argument: $type),*) $blame, $body);
    )*};
    (@as $symbol:expr, $name:ident($($argument:ident: $type:ty),*) $blame:expr, $body:block) => {
        const _: () = {
            #[unsafe(export_name = $symbol)]
            #[allow(unused_unsafe, reason = "not every body needs it")]
            unsafe extern "C-unwind" fn exported($($argument: $type),*) -> std::ffi::c_int {
                // SAFETY: the caller keeps to the MPI standard.
                unsafe { $crate::entry::guard(stringify!($name), $blame, #[inline(always)] || $body) }
            }
        };
    };
}

/// Calls the function of this name that this library hides. The types are those of its arguments.
macro_rules! next {
    ($name:ident($($argument:expr => $type:ty),*)) => {{
        static FOUND: std::sync::OnceLock<unsafe extern "C-unwind" fn($($type),*) -> std::ffi::c_int> =
            std::sync::OnceLock::new();
        FOUND.get_or_init(|| $crate::entry::hidden(concat!(stringify!($name), "\0")))($($argument),*)
    }};
}

/// Runs the body of an exported function, and turns its failure into an MPI error.
#[inline(always)]
pub fn guard(call: &'static str, blame: Blame, body: impl FnOnce() -> Outcome) -> c_int {
    /// Dropped only by unwinding. A panic must not reach the program, which could catch it as if it were its own.
    struct StopOnPanic;
    impl Drop for StopOnPanic {
        fn drop(&mut self) {
            if std::thread::panicking() {
                std::process::abort();
            }
        }
    }
    let on_unwinding = StopOnPanic;
    let outcome = body();
    std::mem::forget(on_unwinding);
    match outcome {
        Ok(()) => MPI_SUCCESS,
        Err(failure) => failure.raise(call, blame),
    }
}

/// The host's function with this name, which ends in a zero byte.
///
/// # Safety
/// `F` is its type.
pub unsafe fn hidden<F>(name: &str) -> F {
    let symbol = CStr::from_bytes_until_nul(name.as_bytes()).unwrap_or_default();
    // SAFETY: the name is a C string, and `F` a function pointer.
    unsafe {
        let found = libc::dlsym(libc::RTLD_NEXT, symbol.as_ptr());
        if found.is_null() {
            failure::stop(format_args!("no {symbol:?} follows libosc_mpi.so; it must come before the MPI library"));
        }
        std::mem::transmute_copy::<*mut c_void, F>(&found)
    }
}
