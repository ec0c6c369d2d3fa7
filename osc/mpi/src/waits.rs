//! The waits and tests, and `MPI_Request_free`. A call with no outstanding request of ours goes on to the host.
//!
//! `MPI_Cancel` needs no wrapper: the host passes it to the generalized request, which declines.

use std::ffi::c_int;

use crate::completion::{Ready, Requests, Statuses};
use crate::entry::guard;
use crate::failure::{Blame, Outcome, output, passed_on};
use crate::ffi::*;
use crate::outstanding;

/// Exports each function under its `MPI_` and `PMPI_` names. After the arrow come the count and the array of its
/// requests, and their name in the body. The body runs only if one of them is ours; else the function of the same name
/// that follows this library does, which may be a profiler's.
macro_rules! wrap {
    ($(fn $name:ident $arguments:tt => $count:expr, $array:expr, |$requests:ident| $body:block)*) => {$(
        wrap!(@as stringify!($name), $name $arguments $count, $array, $requests $body);
        wrap!(@as concat!("P", stringify!($name)), $name $arguments $count, $array, $requests $body);
    )*};
    (
        @as $symbol:expr, $name:ident($($argument:ident: $type:ty),* $(,)?) $count:expr, $array:expr,
        $requests:ident $body:block
    ) => {
        const _: () = {
            #[unsafe(export_name = $symbol)]
            unsafe extern "C-unwind" fn exported($($argument: $type),*) -> c_int {
                // SAFETY: the arguments are the program's, for a function of this type.
                unsafe { if outstanding::any() { look($($argument),*) } else { forward($($argument),*) } }
            }

            #[inline(always)]
            unsafe fn forward($($argument: $type),*) -> c_int {
                // SAFETY: the arguments are the program's, and the hidden function has the type of this one.
                unsafe { next!(@named $symbol, $($argument => $type),*) }
            }

            #[inline(never)]
            unsafe extern "C-unwind" fn look($($argument: $type),*) -> c_int {
                // SAFETY: MPI has the program give valid places, and use a request in one call at a time.
                unsafe {
                    match Requests::with_ours(stringify!($name), $count, $array) {
                        Some($requests) => guard(stringify!($name), Blame::Nobody, || $body),
                        None => forward($($argument),*),
                    }
                }
            }
        };
    };
}

/// A test of one request.
unsafe fn test_one(request: Requests, ready: Ready, flag: *mut c_int, status: *mut MPI_Status) -> Outcome {
    // SAFETY: the program gives places for the flag and the status.
    unsafe {
        let flag = output(flag, "flag")?;
        *flag = request.ours_are_ready().into();
        if *flag != 0 { request.finish_one(0, ready, Statuses(status)) } else { Ok(()) }
    }
}

/// A test of all requests. `host` is the host's, on the same array.
unsafe fn test_all(
    requests: Requests,
    ready: Ready,
    flag: *mut c_int,
    statuses: *mut MPI_Status,
    host: impl FnOnce() -> c_int,
) -> Outcome {
    if !requests.ours_are_ready() {
        // It says no, and moves its own.
        return passed_on(host());
    }
    let with_flag = || {
        let code = host();
        // SAFETY: the host has accepted the pointer, and written to it.
        (code, code == MPI_SUCCESS && unsafe { *flag } != 0)
    };
    // SAFETY: the program has a status for each request.
    unsafe { requests.all(ready, Statuses(statuses), with_flag) }
}

unsafe fn host_testany(
    count: c_int,
    array: *mut MPI_Request,
    index: *mut c_int,
    flag: *mut c_int,
    status: *mut MPI_Status,
) -> c_int {
    // SAFETY: the arguments are the program's.
    unsafe {
        next!(PMPI_Testany(
            count => c_int, array => *mut MPI_Request, index => *mut c_int, flag => *mut c_int, status => *mut MPI_Status
        ))
    }
}

unsafe fn host_testsome(
    count: c_int,
    array: *mut MPI_Request,
    done: *mut c_int,
    indices: *mut c_int,
    statuses: *mut MPI_Status,
) -> c_int {
    // SAFETY: the arguments are the program's.
    unsafe {
        next!(PMPI_Testsome(
            count => c_int, array => *mut MPI_Request, done => *mut c_int, indices => *mut c_int,
            statuses => *mut MPI_Status
        ))
    }
}

wrap! {
    fn MPI_Wait(handle: *mut MPI_Request, status: *mut MPI_Status) => 1, handle, |request| {
        request.wait_for_ours();
        request.finish_one(0, Ready::Complete, Statuses(status))
    }

    fn MPI_Test(handle: *mut MPI_Request, flag: *mut c_int, status: *mut MPI_Status) => 1, handle, |request| {
        test_one(request, Ready::Complete, flag, status)
    }

    fn MPI_Request_get_status(handle: MPI_Request, flag: *mut c_int, status: *mut MPI_Status)
    => 1, &raw const handle, |request| {
        test_one(request, Ready::Keep, flag, status)
    }

    fn MPI_Request_free(handle: *mut MPI_Request) => 1, handle, |request| {
        request.finish_one(0, Ready::Complete, Statuses(handles().status_ignore))
    }

    fn MPI_Waitall(count: c_int, array: *mut MPI_Request, statuses: *mut MPI_Status) => count, array, |requests| {
        requests.wait_for_ours();
        let host = || next!(PMPI_Waitall(count => c_int, array => *mut MPI_Request, statuses => *mut MPI_Status));
        requests.all(Ready::Complete, Statuses(statuses), || (host(), true))
    }

    fn MPI_Testall(count: c_int, array: *mut MPI_Request, flag: *mut c_int, statuses: *mut MPI_Status)
    => count, array, |requests| {
        test_all(requests, Ready::Complete, flag, statuses, || {
            next!(PMPI_Testall(count => c_int, array => *mut MPI_Request, flag => *mut c_int, statuses => *mut MPI_Status))
        })
    }

    // The next two waits poll both sides in turn, since either may have the first request that is ready.
    fn MPI_Waitany(count: c_int, array: *mut MPI_Request, index: *mut c_int, status: *mut MPI_Status)
    => count, array, |requests| {
        let mut flag = 0;
        while flag == 0 {
            let code = host_testany(count, array, index, &raw mut flag, status);
            requests.any(Ready::Complete, code, index, &raw mut flag, Statuses(status))?;
        }
        Ok(())
    }

    fn MPI_Waitsome(
        count: c_int, array: *mut MPI_Request, done: *mut c_int, indices: *mut c_int, statuses: *mut MPI_Status,
    ) => count, array, |requests| {
        loop {
            let code = host_testsome(count, array, done, indices, statuses);
            requests.some(Ready::Complete, code, done, indices, Statuses(statuses))?;
            if *done != 0 {
                return Ok(());
            }
        }
    }

    fn MPI_Testany(count: c_int, array: *mut MPI_Request, index: *mut c_int, flag: *mut c_int, status: *mut MPI_Status)
    => count, array, |requests| {
        let code = host_testany(count, array, index, flag, status);
        requests.any(Ready::Complete, code, index, flag, Statuses(status))
    }

    fn MPI_Testsome(
        count: c_int, array: *mut MPI_Request, done: *mut c_int, indices: *mut c_int, statuses: *mut MPI_Status,
    ) => count, array, |requests| {
        let code = host_testsome(count, array, done, indices, statuses);
        requests.some(Ready::Complete, code, done, indices, Statuses(statuses))
    }
}

#[cfg(array_statuses)]
wrap! {
    fn MPI_Request_get_status_all(count: c_int, array: *const MPI_Request, flag: *mut c_int, statuses: *mut MPI_Status)
    => count, array, |requests| {
        requests.copied(|requests, array| {
            test_all(requests, Ready::Keep, flag, statuses, || {
                next!(PMPI_Request_get_status_all(
                    count => c_int, array => *const MPI_Request, flag => *mut c_int, statuses => *mut MPI_Status
                ))
            })
        })
    }

    fn MPI_Request_get_status_any(
        count: c_int, array: *const MPI_Request, index: *mut c_int, flag: *mut c_int, status: *mut MPI_Status,
    ) => count, array, |requests| {
        let code = next!(PMPI_Request_get_status_any(
            count => c_int, array => *const MPI_Request, index => *mut c_int, flag => *mut c_int,
            status => *mut MPI_Status
        ));
        requests.any(Ready::Keep, code, index, flag, Statuses(status))
    }

    fn MPI_Request_get_status_some(
        count: c_int, array: *const MPI_Request, done: *mut c_int, indices: *mut c_int, statuses: *mut MPI_Status,
    ) => count, array, |requests| {
        let code = next!(PMPI_Request_get_status_some(
            count => c_int, array => *const MPI_Request, done => *mut c_int, indices => *mut c_int,
            statuses => *mut MPI_Status
        ));
        requests.some(Ready::Keep, code, done, indices, Statuses(statuses))
    }
}
