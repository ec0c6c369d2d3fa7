//! Living beside the host MPI: starting and ending with it, and its empty windows.
//!
//! The library starts on every rank when MPI does, and keeps no handle for later. So it takes the same handles of the
//! host's on every rank, and those that the program is given stay as equal across ranks as they would be without it.

use std::ffi::{c_char, c_int, c_void};
use std::mem::MaybeUninit;
use std::ptr::null_mut;
use std::sync::atomic::AtomicI32;
use std::sync::atomic::Ordering::Relaxed;

use osc::internal::progress;
use parking_lot::{Mutex, RwLock};

use crate::failure::{Blame, Failure, Outcome, ask, passed_on, stop};
use crate::family::check_library;
use crate::ffi::*;
use crate::sessions::{self, Session};
use crate::{datatype, element};

pub const NOT_RUNNING: &str = "windows need MPI to have been started, by MPI_Init or a session, and not finalized";

/// There is one while the library is running. Whoever uses it holds it for reading, so that it cannot end meanwhile.
static HOST: RwLock<Option<Host>> = RwLock::new(None);

pub struct Host {
    /// This process alone, with errors returned. The lock keeps threads' collective calls on it apart.
    comm: Mutex<Shared<MPI_Comm>>,
    /// The library's own, once the program has opened one.
    session: Option<Session>,
    /// Whether the host's progress loop serves the engine's messages.
    in_host_loop: Mutex<bool>,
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
    end_at_finalize();
    Host::with(|_| Ok(()))
}

/// Whether `MPI_COMM_WORLD` and `MPI_COMM_SELF` exist.
pub fn has_world() -> bool {
    // SAFETY: these two may be called at any time.
    unsafe { matches!((ask(|flag| PMPI_Initialized(flag)), ask(|flag| PMPI_Finalized(flag))), (Ok(1..), Ok(0))) }
}

pub fn is_running() -> bool {
    has_world() || sessions::any_open()
}

/// `MPI_Finalize` starts by deleting the attributes of `MPI_COMM_SELF`, newest first. This one is set as early as
/// can be, so that libraries can still use their windows in their own callbacks.
fn end_at_finalize() {
    extern "C-unwind" fn deleted(_: MPI_Comm, _: c_int, _: *mut c_void, _: *mut c_void) -> c_int {
        crate::entry::guard("MPI_Finalize", Blame::Nobody, || {
            // It goes on for the program's sessions, on one of its own.
            if sessions::any_open() { Ok(()) } else { Host::end() }
        })
    }
    static ONCE: std::sync::Once = std::sync::Once::new();
    // SAFETY: MPI is running, and the callbacks have the types that it asks for.
    ONCE.call_once(|| unsafe {
        if let Ok(mut key) = ask(|key| PMPI_Comm_create_keyval(Some(not_copied), Some(deleted), key, null_mut())) {
            PMPI_Comm_set_attr(handles().comm_self, key, null_mut());
            PMPI_Comm_free_keyval(&raw mut key);
        }
    });
}

/// The copy callback of an attribute that a duplicate does not inherit.
pub unsafe extern "C-unwind" fn not_copied<H>(
    _: H,
    _: c_int,
    _: *mut c_void,
    _: *mut c_void,
    _: *mut c_void,
    flag: *mut c_int,
) -> c_int {
    // SAFETY: MPI passes a place for the answer.
    unsafe { flag.write(0) };
    MPI_SUCCESS
}

/// Turns the host's progress engine, for a thread that is inside a call of the program's.
pub fn poll() {
    static TURN: AtomicI32 = AtomicI32::new(0);
    let Some(host) = HOST.try_read_recursive() else { return };
    match host.as_ref().map(|host| &host.session) {
        None => {}
        Some(Some(session)) => session.poll(),
        Some(None) => {
            // A probe takes no message. It changes its tag, since one that finds a match may do nothing else.
            let (tag, mut found, mut status) = (32767 - (TURN.fetch_add(1, Relaxed) & 7), 0, MaybeUninit::uninit());
            // SAFETY: MPI is running, and this thread may call it.
            unsafe { PMPI_Iprobe(MPI_ANY_SOURCE, tag, handles().comm_world, &raw mut found, status.as_mut_ptr()) };
        }
    }
}

impl Host {
    /// Runs `body`, having started the library if the call that starts MPI has not.
    pub fn with<R>(body: impl FnOnce(&Self) -> Outcome<R>) -> Outcome<R> {
        if let Some(host) = &*HOST.read_recursive() {
            return body(host);
        }
        let mut slot = HOST.write();
        if slot.is_none() {
            *slot = Some(Self::start()?);
        }
        drop(slot);
        Self::with(body)
    }

    fn start() -> Outcome<Self> {
        check_library();
        let (comm, session) = if has_world() {
            end_at_finalize();
            // SAFETY: MPI is running. Unlike a duplicate, a split runs none of the program's attribute callbacks.
            (ask(|comm| unsafe { PMPI_Comm_split(handles().comm_self, 0, 0, comm) })?, None)
        } else if sessions::any_open() {
            Session::open().map(|(session, comm)| (comm, Some(session)))?
        } else {
            stop(format_args!("{NOT_RUNNING}"));
        };
        // SAFETY: the communicator is ours.
        passed_on(unsafe { PMPI_Comm_set_errhandler(comm, handles().errors_return) })?;
        element::register();
        datatype::register()?;
        crate::bootstrap::register()?;
        Ok(Self { comm: Mutex::new(Shared(comm)), session, in_host_loop: Mutex::new(false) })
    }

    /// Moves the library from the world onto a session of its own, since the program's may outlast the world.
    #[cfg(sessions)]
    pub fn leave_world() -> Outcome {
        let mut slot = HOST.write();
        let Some(host) = slot.as_mut().filter(|host| host.session.is_none()) else { return Ok(()) };
        let (session, comm) = Session::open()?;
        host.session = Some(session);
        let mut old = std::mem::replace(&mut host.comm.get_mut().0, comm);
        // SAFETY: both communicators are ours, and nothing uses the old one any more.
        unsafe {
            passed_on(PMPI_Comm_set_errhandler(comm, handles().errors_return))?;
            passed_on(PMPI_Comm_free(&raw mut old))
        }
    }

    /// Ends the library, if it is running. A later session can start it again.
    pub fn end() -> Outcome {
        let Some(host) = HOST.write().take() else { return Ok(()) };
        if host.in_host_loop.into_inner() {
            progress::leave_host_loop();
        }
        osc::shutdown();
        let mut comm = host.comm.into_inner().0;
        // SAFETY: the handle is ours, and nothing uses it any more.
        passed_on(unsafe { PMPI_Comm_free(&raw mut comm) })?;
        host.session.map_or(Ok(()), Session::close)
    }

    /// A new, empty window with the default error handler.
    pub fn make_handle(&self) -> Outcome<MPI_Win> {
        // A program with no windows pays nothing for the hook.
        if !std::mem::replace(&mut *self.in_host_loop.lock(), true) {
            progress::join_host_loop();
        }
        let comm = self.comm.lock();
        let (info, mut base) = (handles().info_null, null_mut::<c_void>());
        // SAFETY: the window is empty, and the lock keeps other threads' collectives off the communicator.
        unsafe {
            // Open MPI 4 refuses to create a window of one rank, and MPICH crashes when it can allocate no more.
            let made = ask(|win| match cfg!(open_mpi) {
                true => next!(PMPI_Win_allocate(
                    0 => MPI_Aint, 1 => c_int, info => MPI_Info, comm.0 => MPI_Comm,
                    &raw mut base => *mut *mut c_void, win => *mut MPI_Win
                )),
                false => next!(PMPI_Win_create(
                    base => *mut c_void, 0 => MPI_Aint, 1 => c_int, info => MPI_Info, comm.0 => MPI_Comm,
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

    /// Whether the host would communicate with this datatype. MPI has no call that asks if one is committed.
    pub unsafe fn accepts(&self, datatype: MPI_Datatype) -> bool {
        let (comm, nothing) = (self.comm.lock().0, 0u64);
        // SAFETY: a send to nobody reads nothing.
        unsafe { PMPI_Send((&raw const nothing).cast(), 1, datatype, MPI_PROC_NULL, 0, comm) == MPI_SUCCESS }
    }
}

/// Frees a host window, which runs the delete callbacks of its attributes.
pub unsafe fn free_handle(mut win: MPI_Win) -> Outcome {
    // SAFETY: the caller's promise.
    passed_on(unsafe { next!(PMPI_Win_free(&raw mut win => *mut MPI_Win)) })
}
