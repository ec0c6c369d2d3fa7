//! The host's generalized requests, which are the handles of this library's unfinished ones.

use std::ffi::{c_int, c_void};
use std::ptr::null_mut;

use crate::failure::{Outcome, ask, passed_on};
use crate::ffi::*;

/// Describes a request that has received nothing. It leaves `MPI_ERROR` alone, as a wait for one request must.
pub unsafe fn describe(status: *mut MPI_Status) -> c_int {
    // SAFETY: the caller gives a place for a status.
    unsafe {
        ((*status).MPI_SOURCE, (*status).MPI_TAG) = (MPI_ANY_SOURCE, MPI_ANY_TAG);
        PMPI_Status_set_cancelled(status, 0);
        PMPI_Status_set_elements(status, handles().byte, 0)
    }
}

unsafe extern "C-unwind" fn query(_: *mut c_void, status: *mut MPI_Status) -> c_int {
    // SAFETY: the host passes a status of its own.
    unsafe { describe(status) }
}

extern "C-unwind" fn free(_: *mut c_void) -> c_int {
    MPI_SUCCESS
}

extern "C-unwind" fn cancel(_: *mut c_void, _: c_int) -> c_int {
    MPI_SUCCESS
}

/// A request that the host takes for active and unfinished.
#[inline(always)]
pub fn incomplete() -> Outcome<MPI_Request> {
    // SAFETY: `ask` gives a place for it, and the callbacks have the types that the host asks for.
    ask(|request| unsafe { PMPI_Grequest_start(Some(query), Some(free), Some(cancel), null_mut(), request) })
}

/// Gives a request back to the host.
///
/// # Safety
/// It is from [`incomplete`], and nothing uses it any more.
pub unsafe fn discard(mut request: MPI_Request) -> Outcome {
    // SAFETY: the request is a generalized one that only this call completes and frees.
    unsafe {
        passed_on(PMPI_Grequest_complete(request))?;
        passed_on(next!(PMPI_Request_free(&raw mut request => *mut MPI_Request)))
    }
}
