//! Living beside the host MPI: starting and ending with it, and its empty windows.
//!
//! The library starts on every rank when MPI does, and keeps no communicator or window for later but its spares. So it
//! takes the same handles of the host's on every rank, and those that the program is given stay as equal across ranks as
//! they would be without it.

use std::ffi::{c_char, c_int, c_void};
use std::ptr::null_mut;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, LazyLock, Once};

use osc::internal::{IdleHook, host as glue};
use parking_lot::{Mutex, RwLock};

use crate::calls::Pmpi;
use crate::entry::guard;
use crate::failure::{Blame, Failure, Outcome, ask, passed_on, stop};
use crate::family::{check_library, is_open_mpi};
use crate::ffi::*;
use crate::running::{NOT_RUNNING, WORLD_IS_ABSENT, any_session, has_world};
use crate::session::Session;
use crate::{datatype, element, outstanding, presence, report};

/// There is one while the library is running. Whoever uses it holds it for reading, so that it cannot end meanwhile.
static HOST: RwLock<Option<Host>> = RwLock::new(None);

pub struct Host {
    /// This process alone, with errors returned.
    comm: Shared<MPI_Comm>,
    /// Keeps threads' collective calls on it apart.
    collective: Mutex<()>,
    /// The library's own, once the program has opened one.
    session: Option<Session>,
}

export! {
    fn MPI_Init(argc: *mut c_int, argv: *mut *mut *mut c_char) => Blame::Nobody, {
        check_library();
        passed_on(next!(PMPI_Init(argc => *mut c_int, argv => *mut *mut *mut c_char)))?;
        world_has_started()
    }

    fn MPI_Init_thread(argc: *mut c_int, argv: *mut *mut *mut c_char, required: c_int, provided: *mut c_int)
    => Blame::Nobody, {
        check_library();
        passed_on(next!(PMPI_Init_thread(
            argc => *mut c_int, argv => *mut *mut *mut c_char, required => c_int, provided => *mut c_int
        )))?;
        world_has_started()
    }
}

fn world_has_started() -> Outcome {
    WORLD_IS_ABSENT.store(false, Relaxed);
    report::begin();
    end_at_finalize();
    Host::with(|_| Ok(()))
}

/// The attribute is set as early as can be, so that libraries can still use their windows in their own callbacks.
fn end_at_finalize() {
    fn finalize() -> c_int {
        guard("MPI_Finalize", Blame::Nobody, || {
            // SAFETY: the callbacks of `MPI_Finalize` run before the world ends.
            let reported = unsafe { report::publish(idle_hook) };
            // It goes on for the program's sessions, on one of its own.
            let ended = if any_session() { Ok(()) } else { Host::end() };
            reported.and(ended)
        })
    }
    static ONCE: Once = Once::new();
    // SAFETY: the world has started, and this thread is inside an MPI call.
    ONCE.call_once(|| unsafe { glue::at_finalize::<Pmpi>(finalize) });
}

/// What every window calls while it waits.
pub fn idle_hook() -> IdleHook {
    static HOOK: LazyLock<IdleHook> = LazyLock::new(|| Arc::new(poll));
    HOOK.clone()
}

/// Turns the host's progress engine.
fn poll() {
    // A thread of the program's waits only inside an MPI call, so it may make another at every thread level.
    // The engine's threads may not, and only they have names that this library's runtime knows.
    if std::thread::current().name().is_some_and(|name| name.starts_with("osc")) {
        return;
    }
    let Some(host) = HOST.try_read_recursive() else { return };
    match host.as_ref().map(|host| &host.session) {
        None => {}
        Some(Some(session)) => session.poll(),
        // SAFETY: the guard keeps the world running, and this thread may call MPI.
        Some(None) => unsafe { glue::probe::<Pmpi>() },
    }
}

impl Host {
    /// Runs `body`, having started the library if the call that starts MPI has not.
    #[inline(always)]
    pub fn with<R>(body: impl FnOnce(&Self) -> Outcome<R>) -> Outcome<R> {
        loop {
            if let Some(host) = &*HOST.read_recursive() {
                return body(host);
            }
            Self::start_if_stopped()?;
        }
    }

    #[cold]
    fn start_if_stopped() -> Outcome {
        let mut slot = HOST.write();
        if slot.is_none() {
            *slot = Some(Self::start()?);
        }
        Ok(())
    }

    fn start() -> Outcome<Self> {
        check_library();
        let (comm, session) = if has_world() {
            end_at_finalize();
            // SAFETY: MPI is running. Unlike a duplicate, a split runs none of the program's attribute callbacks.
            (ask(|comm| unsafe { PMPI_Comm_split(handles().comm_self, 0, 0, comm) })?, None)
        } else if any_session() {
            Session::open().map(|(session, comm)| (comm, Some(session)))?
        } else {
            stop(format_args!("{NOT_RUNNING}"));
        };
        // SAFETY: MPI has just started, and the communicator is ours.
        unsafe {
            learn_error_handlers();
            passed_on(PMPI_Comm_set_errhandler(comm, errors_return()))?;
        }
        let host = Self { comm: Shared(comm), collective: Mutex::new(()), session };
        element::register();
        datatype::register(|named| host.has_datatype(named))?;
        presence::register()?;
        Ok(host)
    }

    /// The standard ABI has a handle for each optional datatype. A host that lacks one refuses it, or gives it no size.
    fn has_datatype(&self, named: &osc_named) -> bool {
        if !cfg!(standard_abi) {
            return named.type_ != handles().datatype_null;
        }
        // SAFETY: the handle is a predefined one.
        unsafe { self.accepts(named.type_) && ask(|size| PMPI_Type_size(named.type_, size)).is_ok_and(|size| size > 0) }
    }

    /// Moves the library from the world onto a session of its own, since the program's may outlast the world.
    #[cfg(sessions)]
    pub fn leave_world() -> Outcome {
        let mut slot = HOST.write();
        let Some(host) = slot.as_mut().filter(|host| host.session.is_none()) else { return Ok(()) };
        let (session, comm) = Session::open()?;
        host.session = Some(session);
        let mut old = std::mem::replace(&mut host.comm.0, comm);
        // SAFETY: both communicators are ours, and nothing uses the old one any more.
        unsafe {
            passed_on(PMPI_Comm_set_errhandler(comm, errors_return()))?;
            passed_on(PMPI_Comm_free(&raw mut old))
        }
    }

    /// Whether the library is running on a session of its own, which keeps MPI running too.
    #[cfg(sessions)]
    pub fn holds_a_session() -> bool {
        HOST.read_recursive().as_ref().is_some_and(|host| host.session.is_some())
    }

    /// Ends the library, if it is running. A later session can start it again.
    pub fn end() -> Outcome {
        let Some(host) = HOST.write().take() else { return Ok(()) };
        glue::stop_serving();
        // SAFETY: the program is ending MPI, so it is done with its requests.
        unsafe { outstanding::end_all() }?;
        let mut comm = host.comm.0;
        // SAFETY: the handle is ours, and nothing uses it any more.
        passed_on(unsafe { PMPI_Comm_free(&raw mut comm) })?;
        host.session.map_or(Ok(()), Session::close)
    }

    /// A new, empty window with the default error handler.
    pub fn make_handle(&self) -> Outcome<MPI_Win> {
        glue::start_serving();
        let _alone = self.collective.lock();
        let (info, mut base) = (handles().info_null, null_mut::<c_void>());
        // SAFETY: the window is empty, and the lock keeps other threads' collectives off the communicator.
        unsafe {
            // Open MPI 4 refuses to create a window of one rank, and MPICH crashes when it can allocate no more.
            let made = ask(|win| match is_open_mpi() {
                true => next!(PMPI_Win_allocate(
                    0 => MPI_Aint, 1 => c_int, info => MPI_Info, self.comm.0 => MPI_Comm,
                    &raw mut base => *mut *mut c_void, win => *mut MPI_Win
                )),
                false => next!(PMPI_Win_create(
                    base => *mut c_void, 0 => MPI_Aint, 1 => c_int, info => MPI_Info, self.comm.0 => MPI_Comm,
                    win => *mut MPI_Win
                )),
            });
            let win =
                made.map_err(|_| Failure::new(MPI_ERR_OTHER, "the host MPI cannot make another window handle"))?;
            // MPICH's windows would fall back on the world's handler.
            passed_on(next!(PMPI_Win_set_errhandler(win => MPI_Win, handles().errors_are_fatal => MPI_Errhandler)))?;
            Ok(win)
        }
    }

    /// The Fortran number that the host would give its next communicator.
    #[cfg(open_mpi)]
    pub fn next_communicator(&self) -> Option<c_int> {
        let _alone = self.collective.lock();
        // SAFETY: the communicator is ours and has no attributes, and the lock keeps other threads' collectives off it.
        unsafe {
            let mut next = ask(|next| PMPI_Comm_dup(self.comm.0, next)).ok()?;
            let number = PMPI_Comm_c2f(next);
            passed_on(PMPI_Comm_free(&raw mut next)).ok().map(|()| number)
        }
    }

    /// Only Open MPI's handles are kept as spares.
    #[cfg(not(open_mpi))]
    pub fn next_communicator(&self) -> Option<c_int> {
        None
    }

    /// A request that has finished and has nothing to report. Hosts keep one ready for a receive from nobody.
    #[inline(always)]
    pub fn finished_request(&self) -> Outcome<MPI_Request> {
        // SAFETY: it receives nothing, and `ask` gives a place for the request.
        ask(|request| unsafe { PMPI_Irecv(null_mut(), 0, handles().byte, MPI_PROC_NULL, 0, self.comm.0, request) })
    }

    /// Whether the host would communicate with this datatype. MPI has no call that asks if one is committed.
    pub unsafe fn accepts(&self, datatype: MPI_Datatype) -> bool {
        let nothing = 0u64;
        // SAFETY: a send to nobody reads nothing.
        unsafe { PMPI_Send((&raw const nothing).cast(), 1, datatype, MPI_PROC_NULL, 0, self.comm.0) == MPI_SUCCESS }
    }
}

/// Frees a host window, which runs the delete callbacks of its attributes.
pub unsafe fn free_handle(mut win: MPI_Win) -> Outcome {
    // SAFETY: the caller's promise.
    passed_on(unsafe { next!(PMPI_Win_free(&raw mut win => *mut MPI_Win)) })
}
