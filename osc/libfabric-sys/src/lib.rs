//! Bindings to the part of libfabric that osc uses, generated from the system's headers.
//!
//! A program does not link to libfabric. [`Library::load`] opens it at first need and finds its few exported
//! functions. The free functions here are the headers' inline ones, which call through an object's own table.

mod library;
mod signals;

#[allow(missing_docs, nonstandard_style, unsafe_op_in_unsafe_fn, reason = "generated")]
#[allow(clippy::all, clippy::undocumented_unsafe_blocks, reason = "generated")]
mod bindings {
    include!(concat!(env!("OUT_DIR"), "/bindings.rs"));
}

pub use bindings::*;
pub use library::Library;
pub use signals::keeping_signal_handlers;

/// Any address, or none: `FI_ADDR_UNSPEC` and `FI_ADDR_NOTAVAIL`, whose casts bindgen cannot evaluate.
pub const NO_ADDRESS: fi_addr_t = u64::MAX;

/// `FI_KEY_NOTAVAIL`.
pub const NO_KEY: u64 = u64::MAX;

/// `FI_MR_BASIC`, which 2.x still honours but hides behind a deprecation pragma.
pub const MR_BASIC: i32 = 1;

/// Makes `fi_getinfo` list the providers that `FI_PROVIDER` has hidden. The headers leave it out, but providers that are
/// built apart from the library use it to reach each other.
pub const GETINFO_HIDDEN: u64 = 1 << 60;

/// `FI_VERSION`.
pub const fn version(major: u32, minor: u32) -> u32 {
    major << 16 | minor
}
