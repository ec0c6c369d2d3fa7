//! How the host's own functions are reached, behind those that this library exports.

use std::ffi::{CStr, c_void};

use crate::failure;

/// Calls the function of this name that this library hides. The types are those of its arguments.
macro_rules! next {
    ($name:ident($($argument:expr => $type:ty),*)) => {
        next!(@named stringify!($name), $($argument => $type),*)
    };
    (@named $symbol:expr, $($argument:expr => $type:ty),*) => {{
        static FOUND: std::sync::OnceLock<unsafe extern "C-unwind" fn($($type),*) -> std::ffi::c_int> =
            std::sync::OnceLock::new();
        FOUND.get_or_init(|| $crate::next::hidden(concat!($symbol, "\0")))($($argument),*)
    }};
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
