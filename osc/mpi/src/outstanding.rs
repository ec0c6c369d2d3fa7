//! The requests whose operations were still running when their calls returned.
//!
//! The handle of one is a generalized request that stays incomplete. So the host can convert it for Fortran, cancel it
//! and test an array that holds it, but never ends it: [`crate::completion`] does, and the handle serves again.
//!
//! Telling whether a handle is one of these takes no lock, since the host's own requests are asked about too, even by
//! the host while it is polled. The pool's lock comes before a request's. No error handler runs under either.

use std::ffi::c_int;
use std::mem;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use osc::internal::{Core, Pending};
use parking_lot::{Mutex, MutexGuard};

use crate::failure::{Blame, Failure, Outcome};
use crate::ffi::*;
use crate::held::Held;
use crate::table::Table;
use crate::{freed, generalized};

/// More spare handles go back to the host, which may have a limit on its requests.
const MOST_SPARE: usize = 2048;

/// Each value is a box, which is made and freed under the pool's lock.
static REQUESTS: Table<Request> = Table::new();
/// The spare requests.
static POOL: Mutex<Vec<&'static Request>> = Mutex::new(Vec::new());
/// Written under the pool's lock.
static HELD: Held = Held::new();

/// An operation that may still be using its buffers.
pub struct Operation {
    core: Shared<*const Core>,
    win: Shared<MPI_Win>,
    rank: c_int,
    pending: Pending,
}

/// The failure of a request, and the window whose handler is to hear of it.
pub struct Fault {
    pub failure: Failure,
    pub blame: Shared<Blame>,
}

enum State {
    Spare,
    Running(Operation),
    Ended(Result<(), Fault>),
}

pub struct Request {
    handle: Shared<MPI_Request>,
    /// The key of its last window. It is outside `state`, which a thread keeps locked while it waits.
    window: AtomicUsize,
    state: Mutex<State>,
}

impl Operation {
    /// # Safety
    /// The core lasts until [`end_window`] has been called for `win`.
    #[inline(always)]
    pub unsafe fn new(core: &Core, win: MPI_Win, rank: c_int, pending: Pending) -> Self {
        Self { core: Shared(core), win: Shared(win), rank, pending }
    }

    fn core(&self) -> &Core {
        // SAFETY: `end_window` leaves no operation of a window, and the core lasts until then.
        unsafe { &*self.core.0 }
    }

    fn wait(&self) -> Result<(), Fault> {
        let blame = Shared(Blame::Win(self.win.0));
        self.core().wait_for(self.pending).map_err(|error| Fault { failure: error.into(), blame })
    }
}

/// Whether the program holds any such request.
#[inline(always)]
pub fn any() -> bool {
    HELD.any()
}

/// The request with this handle, unless the handle is the host's business.
///
/// # Safety
/// The result is not used once the request has been released, by this thread or another.
#[inline(always)]
pub unsafe fn find<'a>(handle: MPI_Request) -> Option<&'a Request> {
    if !HELD.may_include(handle) {
        return None;
    }
    // SAFETY: only releasing a request, or the end of MPI, frees it.
    unsafe { REQUESTS.get(handle.key()) }
}

/// Gives the handle of a request for the operation.
pub fn add(operation: Operation) -> Outcome<MPI_Request> {
    let mut pool = POOL.lock();
    let request = match pool.pop() {
        Some(request) => request,
        None => {
            // After a failure the program has nothing to wait for, so its buffers must be free.
            let start = || generalized::incomplete().inspect_err(|_| drop(operation.wait()));
            let handle = MutexGuard::unlocked(&mut pool, start)?;
            let request = Request { handle: Shared(handle), window: 0.into(), state: State::Spare.into() };
            let request = &*Box::leak(Box::new(request));
            REQUESTS.insert(handle.key(), request);
            request
        }
    };
    request.window.store(operation.win.0.key(), Relaxed);
    *request.state.lock() = State::Running(operation);
    HELD.add(request.handle.0);
    Ok(request.handle.0)
}

impl Request {
    /// Whether the operation has ended. It makes progress if not.
    pub fn test(&self) -> bool {
        let mut state = self.state.lock();
        if let State::Running(operation) = &*state {
            if !operation.core().test(operation.pending) {
                return false;
            }
            *state = State::Ended(operation.wait());
        }
        true
    }

    /// Waits until the operation has ended.
    pub fn wait(&self) {
        let mut state = self.state.lock();
        if let State::Running(operation) = &*state {
            *state = State::Ended(operation.wait());
        }
    }
}

/// Takes a request from the program, and gives its fault. If it is still running, a flush will report that instead.
///
/// # Safety
/// No other thread is using the handle.
pub unsafe fn release(handle: MPI_Request) -> Result<(), Fault> {
    // SAFETY: only this thread may release it, and it is not used after `remove`.
    let Some(request) = (unsafe { find(handle) }) else { return Err(released_twice()) };
    let mut state = request.state.lock();
    let outcome = match mem::replace(&mut *state, State::Spare) {
        State::Spare => return Err(released_twice()),
        State::Ended(outcome) => outcome,
        State::Running(operation) => {
            // The lock is still held, so the window cannot be freed meanwhile.
            freed::add(operation.core(), operation.win.0, operation.rank, operation.pending);
            Ok(())
        }
    };
    drop(state);
    let mut pool = POOL.lock();
    HELD.remove(handle);
    if pool.len() < MOST_SPARE {
        pool.push(request);
        return outcome;
    }
    // SAFETY: the pool is locked and does not have it, and the program has given it up.
    unsafe { remove(request) };
    drop(pool);
    // SAFETY: the handle has left the table, so the host may give it to another request.
    let discarded = unsafe { generalized::discard(handle) };
    outcome.and(discarded.map_err(|failure| Fault { failure, blame: Shared(Blame::Nobody) }))
}

#[cold]
fn released_twice() -> Fault {
    let failure = Failure::new(MPI_ERR_REQUEST, "the request has been completed or freed already");
    Fault { failure, blame: Shared(Blame::Nobody) }
}

/// Takes a request out of the table, and frees it. Gives its handle.
///
/// # Safety
/// The pool is locked, and nothing refers to the request any more.
unsafe fn remove(request: *const Request) -> MPI_Request {
    // SAFETY: it is the box that `add` has leaked.
    let handle = unsafe { Box::from_raw(request.cast_mut()) }.handle.0;
    REQUESTS.remove(handle.key(), request);
    handle
}

/// Ends the requests of a window whose operations are complete, so that they can outlast it.
///
/// Gives the failures that the window's handler must hear of while it still can. Each request keeps only the code.
pub fn end_window(win: MPI_Win) -> Vec<Failure> {
    let mut failures = Vec::new();
    let _pool = POOL.lock();
    if !any() {
        return failures;
    }
    for request in REQUESTS.values() {
        // SAFETY: the pool's lock keeps it from being freed.
        let request = unsafe { &*request };
        if request.window.load(Relaxed) != win.key() {
            continue;
        }
        request.wait();
        if let State::Ended(Err(fault)) = &mut *request.state.lock() {
            failures.push(fault.failure.take_unraised());
        }
    }
    failures
}

/// Gives every handle back to the host, which may be started again and then reuse them.
///
/// # Safety
/// MPI is ending, so no thread is using a request.
pub unsafe fn end_all() -> Outcome {
    let mut pool = POOL.lock();
    pool.clear();
    HELD.clear();
    // SAFETY: the pool is locked and empty, and the program is done with its requests.
    let handles = Vec::from_iter(REQUESTS.values().into_iter().map(|request| unsafe { remove(request) }));
    drop(pool);
    for handle in handles {
        // SAFETY: it has left the table.
        unsafe { generalized::discard(handle) }?;
    }
    Ok(())
}
