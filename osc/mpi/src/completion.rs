//! Waiting for and testing arrays of requests, of which some are [`outstanding`] and the others the host's.
//!
//! The host takes an outstanding request for one that is not ready, and a null one for one that is. So its own test
//! deals with its requests, with null and inactive ones and with bad arguments, and ours are added to its answer.
//! It always goes first, and error handlers run last: whichever throws, each handle tells the truth.

use std::ffi::c_int;
use std::slice;

use crate::entry::raise;
use crate::failure::{Outcome, ask, passed_on};
use crate::ffi::*;
use crate::generalized;
use crate::outstanding::{self, Fault, Request};

/// What a call does with a request that is ready.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Ready {
    /// It nulls the handle, and reports the fault.
    Complete,
    /// It leaves both for a later call.
    Keep,
}

/// A call's statuses, which the program may be ignoring.
#[derive(Clone, Copy)]
pub struct Statuses(pub *mut MPI_Status);

impl Statuses {
    fn at(self, index: usize) -> Option<*mut MPI_Status> {
        let is_ignored = self.0.is_null() || self.0 == handles().status_ignore || self.0 == handles().statuses_ignore;
        (!is_ignored).then(|| self.0.wrapping_add(index))
    }

    unsafe fn describe(self, index: usize) {
        if let Some(status) = self.at(index) {
            // SAFETY: the program has room for a status for each request.
            unsafe { generalized::describe(status) };
        }
    }

    unsafe fn set_error(self, index: usize, code: c_int) {
        if let Some(status) = self.at(index) {
            // SAFETY: the program has room for a status for each request.
            unsafe { (*status).MPI_ERROR = code };
        }
    }
}

/// The requests of one call. The host writes to them too, so no reference to them is kept.
#[derive(Clone, Copy)]
pub struct Requests {
    call: &'static str,
    handles: *mut MPI_Request,
    count: usize,
}

impl Requests {
    /// None if all of them are the host's business, as a bad count or pointer is.
    ///
    /// # Safety
    /// While the result is used, the handles stay where they are, and no other thread completes or frees them.
    #[inline(always)]
    pub unsafe fn with_ours(call: &'static str, count: c_int, handles: *const MPI_Request) -> Option<Self> {
        let count = usize::try_from(count).ok().filter(|_| !handles.is_null())?;
        let requests = Self { call, handles: handles.cast_mut(), count };
        requests.ours().next().map(|_| requests)
    }

    #[inline(always)]
    fn get(self, index: usize) -> MPI_Request {
        assert!(index < self.count);
        // SAFETY: the array has `count` handles.
        unsafe { self.handles.add(index).read() }
    }

    fn set(self, index: usize, handle: MPI_Request) {
        assert!(index < self.count);
        // SAFETY: the array has `count` handles. The calls that take a constant one only write to a copy.
        unsafe { self.handles.add(index).write(handle) }
    }

    /// The outstanding ones, with their indices. Each is good until it is completed.
    #[inline(always)]
    fn ours<'a>(self) -> impl DoubleEndedIterator<Item = (usize, &'a Request)> {
        // SAFETY: only this call may release them.
        (0..self.count).filter_map(move |index| Some((index, unsafe { outstanding::find(self.get(index)) }?)))
    }

    /// Waits for the outstanding ones. The engine keeps the host moving meanwhile.
    pub fn wait_for_ours(self) {
        // The last is usually the newest, and waiting for it sends all the others at once.
        for (_, request) in self.ours().rev() {
            request.wait();
        }
    }

    pub fn ours_are_ready(self) -> bool {
        self.ours().all(|(_, request)| request.test())
    }

    fn finish(self, index: usize, ready: Ready) -> Result<(), Fault> {
        if ready == Ready::Keep {
            return Ok(());
        }
        let handle = self.get(index);
        self.set(index, handles().request_null);
        // SAFETY: only this call may release it.
        unsafe { outstanding::release(handle) }
    }

    /// Finishes the one request that a call answers with.
    pub unsafe fn finish_one(self, index: usize, ready: Ready, status: Statuses) -> Outcome {
        // SAFETY: the program gives one status.
        unsafe { status.describe(0) };
        match self.finish(index, ready) {
            Ok(()) => Ok(()),
            Err(fault) => passed_on(raise(fault.failure, self.call, fault.blame.0)),
        }
    }

    /// Finishes requests, each given by its index and that of its status. The call answers with `answers` statuses.
    unsafe fn finish_several(
        self,
        places: impl Iterator<Item = (usize, usize)>,
        ready: Ready,
        statuses: Statuses,
        answers: usize,
        host: HostVerdict,
    ) -> Outcome {
        let mut faults = Vec::new();
        for (index, place) in places {
            // SAFETY: the place is below `answers`, and the program has room for that many statuses.
            unsafe {
                statuses.describe(place);
                statuses.set_error(place, MPI_SUCCESS);
            }
            if let Err(fault) = self.finish(index, ready) {
                faults.push((place, fault));
            }
        }
        if faults.is_empty() {
            return host.into_outcome();
        }
        if host == HostVerdict::Success {
            // The host sets these fields only when it has an error of its own.
            for place in 0..answers {
                // SAFETY: the program has room for `answers` statuses.
                unsafe { statuses.set_error(place, MPI_SUCCESS) };
            }
        }
        for (place, fault) in &faults {
            // SAFETY: the place is below `answers`.
            unsafe { statuses.set_error(*place, fault.failure.code()) };
        }
        for (_, fault) in faults {
            raise(fault.failure, self.call, fault.blame.0);
        }
        passed_on(MPI_ERR_IN_STATUS)
    }

    /// Completes all or none, once ours are ready. `host` is the host's call, and gives its code and its flag.
    pub unsafe fn all(self, ready: Ready, statuses: Statuses, host: impl FnOnce() -> (c_int, bool)) -> Outcome {
        let hidden = Hidden::new(self);
        let (code, is_complete) = host();
        let ours = hidden.restore();
        let verdict = HostVerdict::of(code)?;
        // With an error in a status, the host has completed all that were ready.
        if !is_complete && verdict == HostVerdict::Success {
            return Ok(());
        }
        let places = ours.into_iter().map(|(index, _)| (index, index));
        // SAFETY: the program has a status for each request.
        unsafe { self.finish_several(places, ready, statuses, self.count, verdict) }
    }

    /// A copy of the handles, for a call that must not write to the program's.
    #[cfg(array_statuses)]
    pub fn copied<R>(self, body: impl FnOnce(Self, *mut MPI_Request) -> R) -> R {
        let mut copy = Vec::from_iter((0..self.count).map(|index| self.get(index)));
        let handles = copy.as_mut_ptr();
        body(Self { handles, ..self }, handles)
    }

    /// Adds ours to the answer of the host's `MPI_Testany`, which has given `code`.
    pub unsafe fn any(
        self,
        ready: Ready,
        code: c_int,
        index: *mut c_int,
        flag: *mut c_int,
        status: Statuses,
    ) -> Outcome {
        passed_on(code)?;
        // SAFETY: the host has accepted the pointers, and written to them.
        unsafe {
            if *flag != 0 {
                return Ok(());
            }
            let Some((found, _)) = self.ours().find(|(_, request)| request.test()) else { return Ok(()) };
            *index = found as c_int;
            *flag = 1;
            self.finish_one(found, ready, status)
        }
    }

    /// Adds ours to the answer of the host's `MPI_Testsome`, which has given `code`.
    pub unsafe fn some(
        self,
        ready: Ready,
        code: c_int,
        count: *mut c_int,
        indices: *mut c_int,
        statuses: Statuses,
    ) -> Outcome {
        let verdict = HostVerdict::of(code)?;
        // SAFETY: the host has accepted the pointers, and the program has room for an index for each request.
        let (count, indices) = unsafe { (&mut *count, slice::from_raw_parts_mut(indices, self.count)) };
        // It is not `MPI_UNDEFINED`, since the host takes ours for active.
        let first = *count as usize;
        let mut answers = first;
        for (index, _) in self.ours().filter(|(_, request)| request.test()) {
            indices[answers] = index as c_int;
            answers += 1;
        }
        *count = answers as c_int;
        let places = (first..answers).map(|place| (indices[place] as usize, place));
        // SAFETY: the program has a status for each request, and none is counted twice.
        unsafe { self.finish_several(places, ready, statuses, answers, verdict) }
    }
}

/// How a call of the host's on several requests has ended, if it has given an answer.
#[derive(Clone, Copy, PartialEq, Eq)]
enum HostVerdict {
    Success,
    /// With the code, whose class is `MPI_ERR_IN_STATUS`.
    InStatus(c_int),
}

impl HostVerdict {
    fn of(code: c_int) -> Outcome<Self> {
        // SAFETY: the code is the host's, and `ask` gives a place for its class.
        if code != MPI_SUCCESS && ask(|class| unsafe { PMPI_Error_class(code, class) })? == MPI_ERR_IN_STATUS {
            return Ok(Self::InStatus(code));
        }
        passed_on(code).map(|()| Self::Success)
    }

    fn into_outcome(self) -> Outcome {
        match self {
            Self::Success => Ok(()),
            Self::InStatus(code) => passed_on(code),
        }
    }
}

/// Our handles, while null ones stand in for them. They come back even if the host's error handler throws.
struct Hidden {
    requests: Requests,
    ours: Vec<(usize, MPI_Request)>,
}

impl Hidden {
    fn new(requests: Requests) -> Self {
        let mut ours = Vec::with_capacity(requests.count);
        for (index, _) in requests.ours() {
            ours.push((index, requests.get(index)));
            requests.set(index, handles().request_null);
        }
        Self { requests, ours }
    }

    fn put_back(&self) {
        for &(index, handle) in &self.ours {
            self.requests.set(index, handle);
        }
    }

    fn restore(mut self) -> Vec<(usize, MPI_Request)> {
        self.put_back();
        std::mem::take(&mut self.ours)
    }
}

impl Drop for Hidden {
    fn drop(&mut self) {
        self.put_back();
    }
}
