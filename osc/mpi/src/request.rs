//! How `MPI_Rput` and its kin get their requests. They never wait for the operation.

use std::ffi::c_int;
use std::sync::OnceLock;

use osc::internal::{Core, Pending, Report};

use crate::failure::{Outcome, output};
use crate::ffi::*;
use crate::host::Host;
use crate::outstanding::{self, Operation};

/// Starts an operation, and gives a request for it.
#[inline(always)]
pub unsafe fn issue(
    core: &Core,
    win: MPI_Win,
    rank: c_int,
    request: *mut MPI_Request,
    operation: impl FnOnce(Report) -> Outcome<Pending>,
) -> Outcome {
    // SAFETY: the program gives a place for the request.
    let request = unsafe { output(request, "request") }?;
    *request = handles().request_null;
    let pending = operation(Report::ToWaiter)?;
    // The program may go on to compute, or to wait for the target's answer.
    core.send_soon(rank);
    if pending.is_done() {
        core.wait_for(pending)?;
        *request = finished()?;
    } else {
        // SAFETY: the core is the window's, and `MPI_Win_free` ends the window's requests before it drops the core.
        *request = outstanding::add(unsafe { Operation::new(core, win, rank, pending) })?;
    }
    Ok(())
}

/// A request for an operation that has finished in its call.
#[inline(always)]
fn finished() -> Outcome<MPI_Request> {
    /// Open MPI's is always the same, and nothing frees it. Other hosts may count its users.
    static CONSTANT: OnceLock<Shared<MPI_Request>> = OnceLock::new();
    if let Some(request) = CONSTANT.get() {
        return Ok(request.0);
    }
    let request = Host::with(Host::finished_request)?;
    if cfg!(open_mpi) {
        CONSTANT.get_or_init(|| Shared(request));
    }
    Ok(request)
}
