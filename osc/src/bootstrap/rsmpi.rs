//! Windows over rsmpi's communicators.
//!
//! A window keeps no MPI handle, so it may outlive its communicator, and even the `Universe`.

use std::ffi::{c_int, c_void};
use std::mem::MaybeUninit;
use std::sync::atomic::AtomicI32;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Once};
use std::thread;

use mpi::ffi;
use mpi::traits::Communicator;
use parking_lot::RwLock;

use super::{Bootstrap, IdleHook, progress};
use crate::{Error, Rank, Result};

/// Whether `MPI_Finalize` has begun. A probe holds it for reading, so that one cannot overlap the other.
static FINALIZED: RwLock<bool> = RwLock::new(false);

/// The answer of an MPI call whose last argument is an `int *`.
fn ask(call: impl FnOnce(*mut c_int) -> c_int) -> c_int {
    let mut answer = 0;
    call(&raw mut answer);
    answer
}

// SAFETY: `MPI_Allgather` is the exchange that the trait describes.
unsafe impl<C: Communicator> Bootstrap for C {
    fn own_rank(&self) -> Rank {
        // SAFETY: rsmpi's handles are valid.
        if is_running() { ask(|rank| unsafe { ffi::MPI_Comm_rank(self.as_raw(), rank) }) } else { 0 }
    }

    fn rank_count(&self) -> Rank {
        // SAFETY: rsmpi's handles are valid.
        if is_running() { ask(|size| unsafe { ffi::MPI_Comm_size(self.as_raw(), size) }) } else { 1 }
    }

    unsafe fn allgather(&self, mine: &[u8]) -> Result<Vec<u8>> {
        if !is_running() {
            return Err(Error::argument("MPI is not initialised, or has been finalised"));
        }
        // SAFETY: rsmpi's handles are valid.
        if ask(|inter| unsafe { ffi::MPI_Comm_test_inter(self.as_raw(), inter) }) != 0 {
            return Err(Error::argument("a window needs an intracommunicator"));
        }
        let (mut all, len) = (vec![0; mine.len() * self.rank_count() as usize], mine.len() as c_int);
        // SAFETY: `all` has room for every rank's bytes.
        let code = unsafe {
            let byte = ffi::RSMPI_UINT8_T;
            ffi::MPI_Allgather(mine.as_ptr().cast(), len, byte, all.as_mut_ptr().cast(), len, byte, self.as_raw())
        };
        if code == 0 { Ok(all) } else { Err(Error::system("MPI_Allgather", format!("error code {code}"))) }
    }

    fn idle_hook(&self) -> Option<IdleHook> {
        static HOOKS: Once = Once::new();
        HOOKS.call_once(|| {
            shut_down_at_finalize();
            progress::join_host_loop();
        });
        // SAFETY: MPI is running, since the window's creation has got this far.
        let any_thread = unsafe { ask(|level| ffi::MPI_Query_thread(level)) == ffi::RSMPI_THREAD_MULTIPLE };
        // Below that level, the thread that has just made MPI calls is the only one known to be allowed to.
        let creator = thread::current().id();
        Some(Arc::new(move || {
            if any_thread || thread::current().id() == creator {
                probe();
            }
        }))
    }
}

pub(crate) fn is_running() -> bool {
    // SAFETY: these two may be called at any time.
    unsafe { ask(|flag| ffi::MPI_Initialized(flag)) != 0 && ask(|flag| ffi::MPI_Finalized(flag)) == 0 }
}

/// Turns the host's progress engine. A probe takes no message; it changes its tag, since one that finds a match
/// may do nothing else.
fn probe() {
    static TURN: AtomicI32 = AtomicI32::new(0);
    if let Some(_running) = FINALIZED.try_read().filter(|finalized| !**finalized) {
        let (tag, mut status) = (32767 - (TURN.fetch_add(1, Relaxed) & 7), MaybeUninit::uninit());
        // SAFETY: MPI is running, and this thread may call it.
        ask(|flag| unsafe {
            ffi::MPI_Iprobe(ffi::RSMPI_ANY_SOURCE, tag, ffi::RSMPI_COMM_WORLD, flag, status.as_mut_ptr())
        });
    }
}

/// `MPI_Finalize` starts by deleting the attributes of `MPI_COMM_SELF`.
fn shut_down_at_finalize() {
    extern "C" fn deleted(_: ffi::MPI_Comm, _: c_int, _: *mut c_void, _: *mut c_void) -> c_int {
        *FINALIZED.write() = true;
        progress::leave_host_loop();
        crate::shutdown();
        0
    }
    extern "C" fn not_copied(
        _: ffi::MPI_Comm,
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
    // SAFETY: MPI is running, and the callbacks have the types that it asks for.
    unsafe {
        let key = ask(|key| ffi::MPI_Comm_create_keyval(Some(not_copied), Some(deleted), key, std::ptr::null_mut()));
        ffi::MPI_Comm_set_attr(ffi::RSMPI_COMM_SELF, key, std::ptr::null_mut());
    }
}
