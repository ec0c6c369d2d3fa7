//! Living beside the host MPI: checking that it is the right one, starting and ending with it, and its empty windows.

use std::collections::BTreeSet;
use std::ffi::{CStr, c_char, c_int, c_void};
use std::ptr::null_mut;
use std::sync::{Once, OnceLock};

use osc::internal::progress;
use parking_lot::{Mutex, RwLock};

use crate::failure::{Blame, Failure, Outcome, ask, passed_on, stop};
use crate::ffi::*;
use crate::{datatype, element};

pub const NOT_RUNNING: &str = "windows need MPI_Init or MPI_Init_thread to have been called, and not MPI_Finalize";

/// How many unused handles are kept. Making one costs more than making the engine's window.
const SPARE_HANDLES: usize = 8;

/// Whether `MPI_Finalize` has begun. A probe holds it for reading, so that one cannot overlap the other.
pub static FINALIZED: RwLock<bool> = RwLock::new(false);
static HOST: OnceLock<Host> = OnceLock::new();

pub struct Host(Mutex<Shared<Private>>);

struct Private {
    /// This process alone, with errors returned.
    comm: MPI_Comm,
    spare: Vec<MPI_Win>,
}

export! {
    fn MPI_Init(argc: *mut c_int, argv: *mut *mut *mut c_char) => Blame::Nobody, {
        check_library();
        passed_on(next!(PMPI_Init(argc => *mut c_int, argv => *mut *mut *mut c_char))).map(|()| end_at_finalize())
    }

    fn MPI_Init_thread(argc: *mut c_int, argv: *mut *mut *mut c_char, required: c_int, provided: *mut c_int)
    => Blame::Nobody, {
        check_library();
        let code = next!(PMPI_Init_thread(
            argc => *mut c_int, argv => *mut *mut *mut c_char, required => c_int, provided => *mut c_int
        ));
        passed_on(code).map(|()| end_at_finalize())
    }
}

/// Stops the process if its MPI is not the one whose handles and constants were compiled in.
fn check_library() {
    let (mut text, mut version, mut ignored) = (vec![0u8; 1 << 16], 0, 0);
    // SAFETY: both may be called at any time, in every ABI, and no MPI's description is this long.
    unsafe {
        PMPI_Get_library_version(text.as_mut_ptr().cast(), &raw mut ignored);
        PMPI_Get_version(&raw mut version, &raw mut ignored);
    }
    let text = CStr::from_bytes_until_nul(&text).unwrap_or_default().to_string_lossy();
    let libraries = mpi_libraries();
    let found = if text.contains("Open MPI") != cfg!(open_mpi) || version != MPI_VERSION {
        text.split([',', '\n']).next().unwrap_or_default().split_whitespace().collect::<Vec<_>>().join(" ")
    } else if libraries.len() > 1 {
        format!("another MPI as well ({})", Vec::from_iter(libraries).join(" and "))
    } else {
        return;
    };
    let family = if cfg!(open_mpi) { "Open MPI" } else { "MPICH" };
    stop(format_args!(
        "wrong MPI: libosc_mpi.so was built for {family} (MPI {MPI_VERSION}), but this program uses {found}; \
         rebuild the library with MPICC set to the program's mpicc"
    ));
}

/// The MPI libraries that are loaded. A program that loads its own late would be bound to ours by mistake.
fn mpi_libraries() -> BTreeSet<String> {
    let maps = std::fs::read_to_string("/proc/self/maps").unwrap_or_default();
    let is_mpi = |path: &&str| {
        let file = path.rsplit('/').next().unwrap_or_default();
        ["libmpi.so", "libmpich.so", "libmpi_abi.so"].iter().any(|name| file.starts_with(name))
    };
    maps.lines().filter_map(|line| line.get(line.find('/')?..)).filter(is_mpi).map(String::from).collect()
}

pub fn is_running() -> bool {
    // SAFETY: these two may be called at any time.
    unsafe { matches!((ask(|flag| PMPI_Initialized(flag)), ask(|flag| PMPI_Finalized(flag))), (Ok(1..), Ok(0))) }
}

/// `MPI_Finalize` starts by deleting the attributes of `MPI_COMM_SELF`, newest first. This one is set as early as
/// can be, so that libraries can still use their windows in their own callbacks.
fn end_at_finalize() {
    extern "C" fn deleted(_: MPI_Comm, _: c_int, _: *mut c_void, _: *mut c_void) -> c_int {
        crate::entry::guard("MPI_Finalize", Blame::Nobody, || {
            *FINALIZED.write() = true;
            HOST.get().map_or(Ok(()), Host::end)
        })
    }
    static ONCE: Once = Once::new();
    // SAFETY: MPI is running, and the callbacks have the types that it asks for.
    ONCE.call_once(|| unsafe {
        if let Ok(mut key) = ask(|key| PMPI_Comm_create_keyval(Some(not_copied), Some(deleted), key, null_mut())) {
            PMPI_Comm_set_attr(handles().comm_self, key, null_mut());
            PMPI_Comm_free_keyval(&raw mut key);
        }
    });
}

/// The copy callback of an attribute that a duplicate does not inherit.
pub unsafe extern "C" fn not_copied<H>(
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

impl Host {
    /// Starts the library, if this is its first window.
    pub fn get() -> Outcome<&'static Self> {
        static STARTING: Mutex<()> = Mutex::new(());
        if let Some(host) = HOST.get() {
            return Ok(host);
        }
        let _alone = STARTING.lock();
        HOST.get().map_or_else(|| Self::start().map(|host| HOST.get_or_init(|| host)), Ok)
    }

    fn start() -> Outcome<Self> {
        check_library();
        if !is_running() {
            stop(format_args!("{NOT_RUNNING}"));
        }
        end_at_finalize();
        element::register();
        datatype::register()?;
        // SAFETY: MPI is running. Unlike a duplicate, a split runs none of the program's attribute callbacks.
        let comm = unsafe {
            let comm = ask(|comm| PMPI_Comm_split(handles().comm_self, 0, 0, comm))?;
            passed_on(PMPI_Comm_set_errhandler(comm, handles().errors_return))?;
            comm
        };
        progress::join_host_loop();
        Ok(Self(Mutex::new(Shared(Private { comm, spare: Vec::new() }))))
    }

    fn end(&self) -> Outcome {
        progress::leave_host_loop();
        osc::shutdown();
        let private = &mut self.0.lock().0;
        let mut comm = std::mem::replace(&mut private.comm, handles().comm_self);
        // SAFETY: these handles are ours, and nothing uses them any more.
        unsafe {
            private.spare.drain(..).try_for_each(|win| free_handle(win))?;
            passed_on(PMPI_Comm_free(&raw mut comm))
        }
    }

    /// An empty window with no attributes, no name and the default error handler.
    pub fn take_handle(&self) -> Outcome<MPI_Win> {
        let private = &mut self.0.lock().0;
        if let Some(win) = private.spare.pop() {
            return Ok(win);
        }
        let (info, comm, mut base) = (handles().info_null, private.comm, null_mut::<c_void>());
        // SAFETY: the window is empty, and the lock keeps other threads' collectives off the communicator.
        unsafe {
            // Open MPI 4 refuses to create a window of one rank, and MPICH crashes when it can allocate no more.
            let made = ask(|win| match cfg!(open_mpi) {
                true => next!(PMPI_Win_allocate(
                    0 => MPI_Aint, 1 => c_int, info => MPI_Info, comm => MPI_Comm,
                    &raw mut base => *mut *mut c_void, win => *mut MPI_Win
                )),
                false => next!(PMPI_Win_create(
                    base => *mut c_void, 0 => MPI_Aint, 1 => c_int, info => MPI_Info, comm => MPI_Comm,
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

    /// Takes back a handle that is as [`Self::take_handle`] gave it.
    pub unsafe fn return_handle(&self, win: MPI_Win) -> Outcome {
        let private = &mut self.0.lock().0;
        if private.spare.len() < SPARE_HANDLES && private.comm != handles().comm_self {
            private.spare.push(win);
            return Ok(());
        }
        // SAFETY: the caller's promise.
        unsafe { free_handle(win) }
    }

    /// Whether the host would communicate with this datatype. MPI has no call that asks if one is committed.
    pub unsafe fn accepts(&self, datatype: MPI_Datatype) -> bool {
        let (private, nothing) = (&self.0.lock().0, 0u64);
        // SAFETY: a send to nobody reads nothing.
        unsafe { PMPI_Send((&raw const nothing).cast(), 1, datatype, MPI_PROC_NULL, 0, private.comm) == MPI_SUCCESS }
    }
}

/// Frees a host window, which runs the delete callbacks of its attributes.
pub unsafe fn free_handle(mut win: MPI_Win) -> Outcome {
    // SAFETY: the caller's promise.
    passed_on(unsafe { next!(PMPI_Win_free(&raw mut win => *mut MPI_Win)) })
}
