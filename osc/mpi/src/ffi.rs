//! The host's types, constants and functions.
//!
//! A `PMPI_` function that this library exports too must be called through `next!`, or it would call itself.

use std::ffi::c_int;

pub use self::bindings::*;

#[allow(warnings, clippy::all, clippy::undocumented_unsafe_blocks, reason = "generated")]
mod bindings {
    include!(concat!(env!("OUT_DIR"), "/bindings.rs"));
}

/// The predefined handles.
#[inline(always)]
pub fn handles() -> &'static osc_handles {
    // SAFETY: it is a constant.
    unsafe { &osc_handles }
}

/// An integer or a pointer, as the host likes.
pub trait Handle: Copy {
    fn key(self) -> usize;
}

impl Handle for c_int {
    #[inline(always)]
    fn key(self) -> usize {
        self as u32 as usize
    }
}

impl<T> Handle for *mut T {
    #[inline(always)]
    fn key(self) -> usize {
        self.addr()
    }
}

/// Lets a value that holds handles be shared.
pub struct Shared<T>(pub T);

// SAFETY: a handle is a name that only the host looks behind, and the thread level is the program's to keep.
unsafe impl<T> Send for Shared<T> {}
// SAFETY: as above.
unsafe impl<T> Sync for Shared<T> {}
