//! libfabric's error codes as this crate's errors.

use osc_libfabric_sys::Library;

use crate::transport::link::{Failure, Suspect};
use crate::{Error, Result};

/// Turns the negative result of `call` into an error.
pub fn check(library: &Library, call: &str, code: i32) -> Result<()> {
    if code < 0 { Err(failure(library, call, code)) } else { Ok(()) }
}

#[cold]
pub fn failure(library: &Library, call: &str, code: i32) -> Error {
    Error::fabric(format_args!("{call} failed: {}", library.describe(code)))
}

/// `error`, which has this code of either sign, with where its fault seems to lie.
#[cold]
pub fn with_suspect(error: Error, code: i32) -> Failure {
    // What the providers answer for a peer that has been killed. `sockets` gives ENOENT.
    const CONNECTION: [i32; 12] = [
        libc::ECANCELED,
        libc::ECONNABORTED,
        libc::ECONNREFUSED,
        libc::ECONNRESET,
        libc::EHOSTDOWN,
        libc::EHOSTUNREACH,
        libc::ENOENT,
        libc::ENOTCONN,
        libc::EPIPE,
        libc::EREMOTEIO,
        libc::ESHUTDOWN,
        libc::ETIMEDOUT,
    ];
    let suspect = if CONNECTION.contains(&code.saturating_abs()) { Suspect::Connection } else { Suspect::ThisEnd };
    Failure { error, suspect }
}
