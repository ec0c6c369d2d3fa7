//! Living beside a host MPI, over any bindings: its communicators, its progress, and its end.
//!
//! rsmpi and the C library differ in their handles and in the names that they call, and each implements [`Mpi`].

use std::ffi::{c_int, c_void};
use std::sync::atomic::AtomicI32;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;

use super::{Bootstrap, IdleHook, progress};
use crate::{Error, Rank, Result};

/// An attribute's copy callback, on handles of type `H`. It may be one that an error handler throws through.
pub type OnCopy<H> = unsafe extern "C-unwind" fn(H, c_int, *mut c_void, *mut c_void, *mut c_void, *mut c_int) -> c_int;

/// An attribute's delete callback.
pub type OnDelete<H> = unsafe extern "C-unwind" fn(H, c_int, *mut c_void, *mut c_void) -> c_int;

/// The communicator calls of one set of bindings. Each gives MPI's error code.
///
/// # Safety
/// Each method makes the MPI call that it is named for.
///
/// In turn, the caller of each `unsafe` method may call MPI, and passes valid handles and pointers.
#[allow(missing_docs, clippy::missing_safety_doc, reason = "the names are the standard's, and the rest stands above")]
pub unsafe trait Mpi {
    type Comm: Copy;

    fn comm_self() -> Self::Comm;
    fn comm_world() -> Self::Comm;
    /// The handle as a number. It makes no call.
    fn comm_number(comm: Self::Comm) -> u64;
    fn initialized(flag: &mut c_int) -> c_int;
    fn finalized(flag: &mut c_int) -> c_int;
    unsafe fn comm_test_inter(comm: Self::Comm, flag: &mut c_int) -> c_int;
    unsafe fn comm_rank(comm: Self::Comm, rank: &mut c_int) -> c_int;
    unsafe fn comm_size(comm: Self::Comm, size: &mut c_int) -> c_int;
    unsafe fn comm_create_keyval(copy: OnCopy<Self::Comm>, delete: OnDelete<Self::Comm>, key: &mut c_int) -> c_int;
    unsafe fn comm_set_attr(comm: Self::Comm, key: c_int, value: *mut c_void) -> c_int;
    unsafe fn comm_free_keyval(key: &mut c_int) -> c_int;
    /// Of `len` bytes from each rank.
    unsafe fn allgather(comm: Self::Comm, mine: *const c_void, all: *mut c_void, len: c_int) -> c_int;
    /// Of `len` bytes, with `MPI_BOR`.
    unsafe fn allreduce(comm: Self::Comm, mine: *const c_void, all: *mut c_void, len: c_int) -> c_int;
    /// For any source.
    unsafe fn iprobe(comm: Self::Comm, tag: c_int, flag: &mut c_int) -> c_int;
}

/// Why a communicator cannot have a window.
#[derive(Clone, Copy, Debug, thiserror::Error)]
pub enum Unfit {
    /// It is an intercommunicator.
    #[error("a window needs an intracommunicator")]
    Inter,
    /// The host has refused it with this code, and has called its error handler.
    #[error("the host MPI refuses the communicator with error code {0}")]
    Refused(c_int),
}

/// The answer of a call whose last argument is an `int *`, or its error code.
fn ask(call: impl FnOnce(&mut c_int) -> c_int) -> Result<c_int, c_int> {
    let mut answer = 0;
    match call(&mut answer) {
        0 => Ok(answer),
        code => Err(code),
    }
}

/// Whether `MPI_COMM_WORLD` and `MPI_COMM_SELF` exist.
pub fn has_world<M: Mpi>() -> bool {
    matches!((ask(M::initialized), ask(M::finalized)), (Ok(1..), Ok(0)))
}

/// An intracommunicator of the host's, as the engine's [`Bootstrap`].
pub struct Communicator<M: Mpi> {
    comm: M::Comm,
    rank: Rank,
    size: Rank,
    idle_hook: fn() -> IdleHook,
}

impl<M: Mpi> Communicator<M> {
    /// `idle_hook` makes what a new window calls while it waits. The front end knows which threads may [`probe`].
    ///
    /// # Safety
    /// The handle is valid, and this thread may call MPI, for as long as the result is used.
    pub unsafe fn new(comm: M::Comm, idle_hook: fn() -> IdleHook) -> Result<Self, Unfit> {
        // SAFETY: the caller vouches for the handle.
        unsafe {
            if ask(|inter| M::comm_test_inter(comm, inter)).map_err(Unfit::Refused)? != 0 {
                return Err(Unfit::Inter);
            }
            let rank = ask(|rank| M::comm_rank(comm, rank)).map_err(Unfit::Refused)?;
            let size = ask(|size| M::comm_size(comm, size)).map_err(Unfit::Refused)?;
            Ok(Self { comm, rank, size, idle_hook })
        }
    }

    /// The host's name for it.
    pub fn handle(&self) -> M::Comm {
        self.comm
    }
}

// SAFETY: `MPI_Allgather` and `MPI_Allreduce` are the exchanges that the trait describes.
unsafe impl<M: Mpi> Bootstrap for Communicator<M> {
    fn own_rank(&self) -> Rank {
        self.rank
    }

    fn rank_count(&self) -> Rank {
        self.size
    }

    unsafe fn allgather(&self, mine: &[u8]) -> Result<Vec<u8>> {
        let mut all = vec![0u8; mine.len() * self.size as usize];
        // SAFETY: the handle is valid while this is used, and `all` has room for every rank's bytes.
        match unsafe { M::allgather(self.comm, mine.as_ptr().cast(), all.as_mut_ptr().cast(), mine.len() as c_int) } {
            0 => Ok(all),
            code => Err(Error::system("MPI_Allgather", format!("error code {code}"))),
        }
    }

    unsafe fn or_all(&self, bytes: &mut [u8]) -> Result<()> {
        let (mine, len) = (bytes.to_vec(), bytes.len() as c_int);
        // SAFETY: the handle is valid while this is used, and both buffers have that length.
        match unsafe { M::allreduce(self.comm, mine.as_ptr().cast(), bytes.as_mut_ptr().cast(), len) } {
            0 => Ok(()),
            code => Err(Error::system("MPI_Allreduce", format!("error code {code}"))),
        }
    }

    fn label(&self) -> u64 {
        M::comm_number(self.comm)
    }

    fn idle_hook(&self) -> Option<IdleHook> {
        Some((self.idle_hook)())
    }
}

/// Turns the host's progress engine. A probe takes no message; it changes its tag, since one that finds a match
/// may do nothing else.
///
/// With fault tolerance, a probe of a world that has lost a rank or been revoked only calls the program's error handler.
/// So Open MPI is probed on `MPI_COMM_SELF`, which would not move MPICH.
///
/// # Safety
/// `MPI_COMM_WORLD` exists, and this thread may call MPI.
pub unsafe fn probe<M: Mpi>() {
    static TURN: AtomicI32 = AtomicI32::new(0);
    let comm = if progress::host_is_open_mpi() { M::comm_self() } else { M::comm_world() };
    // SAFETY: the caller may call MPI, and every MPI allows tags up to 32767.
    unsafe { M::iprobe(comm, 32767 - (TURN.fetch_add(1, Relaxed) & 7), &mut 0) };
}

/// Has `MPI_Finalize` call `callback`, which gives an error code.
///
/// `MPI_Finalize` starts by deleting the attributes of `MPI_COMM_SELF`, newest first. So libraries that set theirs
/// after this call can still use their windows in their own callbacks.
///
/// # Safety
/// `MPI_COMM_SELF` exists, and this thread may call MPI.
pub unsafe fn at_finalize<M: Mpi>(callback: fn() -> c_int) {
    unsafe extern "C-unwind" fn deleted<H>(_: H, _: c_int, value: *mut c_void, _: *mut c_void) -> c_int {
        // SAFETY: the attribute's value is the callback.
        unsafe { std::mem::transmute::<*mut c_void, fn() -> c_int>(value)() }
    }
    // SAFETY: the caller may call MPI. A key that has been freed lasts as long as its attributes.
    unsafe {
        if let Ok(mut key) = ask(|key| M::comm_create_keyval(not_copied, deleted, key)) {
            M::comm_set_attr(M::comm_self(), key, callback as *mut c_void);
            M::comm_free_keyval(&mut key);
        }
    }
}

/// The copy callback of an attribute that a duplicate does not inherit.
///
/// # Safety
/// Only MPI calls it.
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
    0
}

/// Whether the host's progress loop serves the engine's messages.
static IN_HOST_LOOP: Mutex<bool> = Mutex::new(false);

/// Call it for each new window, from a thread that may call MPI. A program with no windows then pays nothing.
pub fn start_serving() {
    if !std::mem::replace(&mut *IN_HOST_LOOP.lock(), true) {
        progress::join_host_loop();
    }
}

/// Call it as the host ends. It leaves the host's loop, and shuts the engine down.
pub fn stop_serving() {
    if std::mem::replace(&mut *IN_HOST_LOOP.lock(), false) {
        progress::leave_host_loop();
    }
    crate::shutdown();
}
