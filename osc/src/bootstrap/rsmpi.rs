//! Windows over rsmpi's communicators.
//!
//! A window keeps no MPI handle, so it may outlive its communicator, and even the `Universe`.

use std::ffi::{c_int, c_void};
use std::mem::{MaybeUninit, transmute};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Once};
use std::thread;

use mpi::ffi::{self, MPI_Comm};
use mpi::topology::{CommunicatorRelation, SimpleCommunicator};
use parking_lot::RwLock;

use super::host::{self, Communicator, Mpi, OnCopy, OnDelete};
use super::{Bootstrap, IdleHook};
use crate::invariant::say;
use crate::report::ending;
use crate::{Error, Rank, Result};

/// Whether `MPI_Finalize` has begun. A probe holds it for reading, so that one cannot overlap the other.
static FINALIZED: RwLock<bool> = RwLock::new(false);

/// Whether every rank of the job is known to come to [`finalize`], which only its first window arranges.
static ALL_HAVE_A_WINDOW: AtomicBool = AtomicBool::new(false);

/// The MPI that rsmpi is bound to.
pub(crate) struct Rsmpi;

pub(crate) fn check_running() -> Result<()> {
    match host::has_world::<Rsmpi>() {
        true => Ok(()),
        false => Err(Error::argument("MPI is not initialised, or has been finalised")),
    }
}

fn communicator(given: &impl mpi::traits::Communicator) -> Result<Communicator<Rsmpi>> {
    check_running()?;
    // SAFETY: MPI is running, rsmpi's handles are valid, and each caller drops the result before it returns.
    unsafe { Communicator::new(given.as_raw(), idle_hook) }.map_err(Error::argument)
}

// SAFETY: the exchange is that of `Communicator`. One that is unfit fails in it, whatever rank and size it has told.
unsafe impl<C: mpi::traits::Communicator> Bootstrap for C {
    fn own_rank(&self) -> Rank {
        communicator(self).map_or(0, |communicator| communicator.own_rank())
    }

    fn rank_count(&self) -> Rank {
        communicator(self).map_or(1, |communicator| communicator.rank_count())
    }

    unsafe fn allgather(&self, mine: &[u8]) -> Result<Vec<u8>> {
        // SAFETY: the caller vouches for the bytes.
        unsafe { communicator(self)?.allgather(mine) }
    }

    unsafe fn or_all(&self, bytes: &mut [u8]) -> Result<()> {
        // SAFETY: the caller vouches for the bytes.
        unsafe { communicator(self)?.or_all(bytes) }
    }

    fn label(&self) -> u64 {
        Rsmpi::comm_number(self.as_raw())
    }

    fn idle_hook(&self) -> Option<IdleHook> {
        communicator(self).ok()?.idle_hook()
    }

    fn has_made_a_window(&self) {
        if ending::is_wanted() && self.compare(&SimpleCommunicator::world()) != CommunicatorRelation::Unequal {
            ALL_HAVE_A_WINDOW.store(true, Relaxed);
        }
    }
}

fn idle_hook() -> IdleHook {
    static FIRST_WINDOW: Once = Once::new();
    let mut level = 0;
    // SAFETY: this thread has just made MPI calls, to create the window.
    let any_thread = unsafe {
        FIRST_WINDOW.call_once(|| {
            host::at_finalize::<Rsmpi>(finalize);
            host::start_serving();
        });
        ffi::MPI_Query_thread(&raw mut level);
        level == ffi::RSMPI_THREAD_MULTIPLE
    };
    // Below that level, this thread is the only one known to be allowed to.
    let creator = thread::current().id();
    Arc::new(move || {
        if (any_thread || thread::current().id() == creator)
            && let Some(_running) = FINALIZED.try_read().filter(|finalized| !**finalized)
        {
            // SAFETY: the guard keeps MPI running, and this thread may call it.
            unsafe { host::probe::<Rsmpi>() };
        }
    })
}

fn finalize() -> c_int {
    crate::last_error::report_failed_creation();
    if ALL_HAVE_A_WINDOW.load(Relaxed) {
        ending::publish(&SimpleCommunicator::world());
    } else if ending::is_wanted() && mpi::traits::Communicator::rank(&SimpleCommunicator::world()) == 0 {
        say(format_args!(
            "there is no report, since no window was made over the whole job; call osc::report::gather instead"
        ));
    }
    *FINALIZED.write() = true;
    host::stop_serving();
    0
}

// SAFETY: each method makes the call of its name.
unsafe impl Mpi for Rsmpi {
    type Comm = MPI_Comm;

    fn comm_self() -> MPI_Comm {
        // SAFETY: it is a constant.
        unsafe { ffi::RSMPI_COMM_SELF }
    }

    fn comm_world() -> MPI_Comm {
        // SAFETY: it is a constant.
        unsafe { ffi::RSMPI_COMM_WORLD }
    }

    fn comm_number(comm: MPI_Comm) -> u64 {
        comm.0 as u64
    }

    fn initialized(flag: &mut c_int) -> c_int {
        // SAFETY: it may be called at any time.
        unsafe { ffi::MPI_Initialized(flag) }
    }

    fn finalized(flag: &mut c_int) -> c_int {
        // SAFETY: it may be called at any time.
        unsafe { ffi::MPI_Finalized(flag) }
    }

    unsafe fn comm_test_inter(comm: MPI_Comm, flag: &mut c_int) -> c_int {
        // SAFETY: the caller vouches for the handle.
        unsafe { ffi::MPI_Comm_test_inter(comm, flag) }
    }

    unsafe fn comm_rank(comm: MPI_Comm, rank: &mut c_int) -> c_int {
        // SAFETY: the caller vouches for the handle.
        unsafe { ffi::MPI_Comm_rank(comm, rank) }
    }

    unsafe fn comm_size(comm: MPI_Comm, size: &mut c_int) -> c_int {
        // SAFETY: the caller vouches for the handle.
        unsafe { ffi::MPI_Comm_size(comm, size) }
    }

    #[allow(clippy::missing_transmute_annotations, reason = "rsmpi's names for the types differ by MPI")]
    unsafe fn comm_create_keyval(copy: OnCopy<MPI_Comm>, delete: OnDelete<MPI_Comm>, key: &mut c_int) -> c_int {
        // SAFETY: rsmpi's callbacks differ only in not unwinding, which is nothing to the C that calls them.
        unsafe { ffi::MPI_Comm_create_keyval(transmute(copy), transmute(delete), key, std::ptr::null_mut()) }
    }

    unsafe fn comm_set_attr(comm: MPI_Comm, key: c_int, value: *mut c_void) -> c_int {
        // SAFETY: the caller vouches for the handle and the key.
        unsafe { ffi::MPI_Comm_set_attr(comm, key, value) }
    }

    unsafe fn comm_free_keyval(key: &mut c_int) -> c_int {
        // SAFETY: the caller vouches for the key.
        unsafe { ffi::MPI_Comm_free_keyval(key) }
    }

    unsafe fn allgather(comm: MPI_Comm, mine: *const c_void, all: *mut c_void, len: c_int) -> c_int {
        // SAFETY: the caller vouches for the handle and both buffers.
        unsafe { ffi::MPI_Allgather(mine, len, ffi::RSMPI_UINT8_T, all, len, ffi::RSMPI_UINT8_T, comm) }
    }

    unsafe fn allreduce(comm: MPI_Comm, mine: *const c_void, all: *mut c_void, len: c_int) -> c_int {
        // SAFETY: the caller vouches for the handle and both buffers.
        unsafe { ffi::MPI_Allreduce(mine, all, len, ffi::RSMPI_UINT8_T, ffi::RSMPI_BOR, comm) }
    }

    unsafe fn iprobe(comm: MPI_Comm, tag: c_int, flag: &mut c_int) -> c_int {
        let mut status = MaybeUninit::uninit();
        // SAFETY: the caller vouches for the handle, and the status is only written.
        unsafe { ffi::MPI_Iprobe(ffi::RSMPI_ANY_SOURCE, tag, comm, flag, status.as_mut_ptr()) }
    }
}
