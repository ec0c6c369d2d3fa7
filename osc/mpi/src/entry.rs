//! How functions are exported, and how their failures reach the right error handler.
//!
//! An error handler of a C++ program may throw, from our call of it or from within the host. So every function here
//! and of the host's is `C-unwind`, and nothing catches.

use std::ffi::c_int;

use osc::internal::settings::Settings;

use crate::failure::{Blame, Failure, Outcome, comm_is_fatal, is_fatal, say, stop};
use crate::ffi::*;
use crate::running::{NOT_RUNNING, has_world, is_running};
use crate::window;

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

/// As `export!`, for a call on one window. After the arrow come its handle, and the name of its core in the body. The
/// body runs only for a window of the engine's; a call on one of the host's is passed on as it is.
///
/// The choice is made at the look-up that the body needs anyway, while the arguments are still in their places.
///
/// After `quickly` may come a test that does the whole call or nothing. It runs first, in a function that needs no stack
/// frame, and so saves the registers of the rest.
macro_rules! on_window {
    ($(fn $name:ident $arguments:tt => $win:ident, |$core:ident| $(quickly($quick:expr))? $body:block)*) => {$(
        on_window!(@as stringify!($name), $name $arguments $win, $core $(quickly($quick))? $body);
        on_window!(@as concat!("P", stringify!($name)), $name $arguments $win, $core $(quickly($quick))? $body);
    )*};
    (@as $symbol:expr, $name:ident $arguments:tt $win:ident, $core:ident $body:block) => {
        const _: () = {
            on_window!(@general unsafe(export_name = $symbol), $name $arguments $win, $core $body);
        };
    };
    (@as $symbol:expr, $name:ident($($argument:ident: $type:ty),* $(,)?) $win:ident, $core:ident quickly($quick:expr) $body:block) => {
        const _: () = {
            #[unsafe(export_name = $symbol)]
            unsafe extern "C-unwind" fn exported($($argument: $type),*) -> std::ffi::c_int {
                // SAFETY: the caller keeps to the MPI standard.
                unsafe {
                    match $crate::window::core_at_home($win) {
                        Some($core) if $quick => $crate::ffi::MPI_SUCCESS,
                        _ => general($($argument),*),
                    }
                }
            }

            on_window!(@general inline(never), $name($($argument: $type),*) $win, $core $body);
        };
    };
    (@general $attribute:meta, $name:ident($($argument:ident: $type:ty),* $(,)?) $win:ident, $core:ident $body:block) => {
        use $crate::failure::Blame;
        use $crate::window::{find_core, is_hosted, not_the_engines};

        #[$attribute]
        unsafe extern "C-unwind" fn general($($argument: $type),*) -> std::ffi::c_int {
            // SAFETY: the caller keeps to the MPI standard.
            unsafe {
                match find_core($win) {
                    Some($core) => {
                        $crate::entry::guard(stringify!($name), Blame::Win($win), #[inline(always)] || $body)
                    }
                    None => without_core($($argument),*),
                }
            }
        }

        #[cold]
        #[inline(never)]
        unsafe extern "C-unwind" fn without_core($($argument: $type),*) -> std::ffi::c_int {
            // SAFETY: the arguments are the program's, and the hidden function has the type of this one.
            unsafe {
                if is_hosted($win) {
                    next!(@named concat!("P", stringify!($name)), $($argument => $type),*)
                } else {
                    $crate::entry::raise(not_the_engines($win), stringify!($name), Blame::Win($win))
                }
            }
        }
    };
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
        Err(failure) => raise(failure, call, blame),
    }
}

/// Calls the error handler, and gives the code to return.
#[cold]
#[inline(never)]
pub fn raise(failure: Failure, call: &str, blame: Blame) -> c_int {
    let (code, cause) = failure.into_parts();
    let Some(cause) = cause else { return code };
    if !is_running() && !matches!(blame, Blame::Comm(_)) {
        stop(format_args!("{call}: {}", NOT_RUNNING));
    }
    let known = handles();
    // SAFETY: each handle has been checked, or is predefined.
    unsafe {
        let explain = |fatal: bool| {
            if fatal || Settings::get().is_ok_and(|settings| settings.log) {
                say(format_args!("{call}: {cause}"));
            }
        };
        let comm = match blame {
            Blame::Win(win) if window::entry(win).is_some() => {
                explain(is_fatal(|handler| PMPI_Win_get_errhandler(win, handler)));
                PMPI_Win_call_errhandler(win, code);
                return code;
            }
            Blame::Comm(comm) if comm != known.comm_null => comm,
            // With only sessions it would go to the initial handler, which is fatal.
            _ if !has_world() => stop(format_args!("{call}: {cause}")),
            // MPI 4 names MPI_COMM_SELF and MPI 3 the world, so a program may have prepared either.
            _ if !comm_is_fatal(known.comm_self) => known.comm_self,
            _ => known.comm_world,
        };
        explain(!is_running() || comm_is_fatal(comm));
        PMPI_Comm_call_errhandler(comm, code);
    }
    code
}
