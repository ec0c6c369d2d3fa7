//! The requests of `MPI_Rput` and its kin: generalized requests of the host's, so that they mix with any other.
//!
//! The call waits until its buffers are free. That needs nothing of the target's program, and nothing of any other
//! rank's but the release of a lock, which `MPI_Win_lock` itself might have waited for.

use std::ffi::{c_int, c_void};
use std::ptr::null_mut;

use osc::internal::{Core, Pending, Report};

use crate::failure::{Outcome, output, passed_on};
use crate::ffi::*;

unsafe extern "C-unwind" fn query(_: *mut c_void, status: *mut MPI_Status) -> c_int {
    // SAFETY: the host passes a status of its own.
    unsafe {
        ((*status).MPI_SOURCE, (*status).MPI_TAG) = (MPI_ANY_SOURCE, MPI_ANY_TAG);
        PMPI_Status_set_cancelled(status, 0);
        PMPI_Status_set_elements(status, handles().byte, 0)
    }
}

extern "C-unwind" fn free(_: *mut c_void) -> c_int {
    MPI_SUCCESS
}

extern "C-unwind" fn cancel(_: *mut c_void, _: c_int) -> c_int {
    MPI_SUCCESS
}

/// Makes a request that has nothing to report.
#[inline(always)]
pub unsafe fn start(request: *mut MPI_Request) -> c_int {
    // SAFETY: the caller gives a place for it, and the callbacks have the types that the host asks for.
    unsafe { PMPI_Grequest_start(Some(query), Some(free), Some(cancel), null_mut(), request) }
}

/// Runs an operation, and gives a request for it.
#[inline(always)]
pub unsafe fn issue(
    core: &Core,
    rank: c_int,
    request: *mut MPI_Request,
    operation: impl FnOnce(Report) -> Outcome<Pending>,
) -> Outcome {
    // SAFETY: the caller's promise.
    unsafe {
        let request = output(request, "request")?;
        *request = handles().request_null;
        core.wait_for(operation(Report::ToWaiter)?)?;
        // The program may wait for the request, and then for the target's answer.
        core.hasten(rank);
        passed_on(start(request))?;
        passed_on(PMPI_Grequest_complete(*request))
    }
}
