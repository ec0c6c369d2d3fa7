//! A host communicator as the engine's [`Bootstrap`].

use std::ffi::{c_int, c_void};
use std::mem::MaybeUninit;
use std::ptr::null_mut;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicI32};
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use osc::internal::IdleHook;
use osc::{Bootstrap, Error, Rank};

use crate::failure::{Failure, Outcome, ask, passed_on, say};
use crate::ffi::*;
use crate::host::{self, not_copied};

/// How long a first window waits for the other ranks before it says what may be wrong.
const PATIENCE: Duration = Duration::from_secs(10);

const LACKS: &str = "lacks libosc_mpi.so, which every rank must load";

/// The attribute of a communicator whose ranks are all known to have the library.
static ALL_PRESENT: AtomicI32 = AtomicI32::new(MPI_KEYVAL_INVALID);

/// Whether that is known of the job's own ranks, so that a late one is only late.
static WORLD_PRESENT: AtomicBool = AtomicBool::new(false);

/// Makes that attribute.
pub fn register() -> Outcome {
    extern "C-unwind" fn deleted(_: MPI_Comm, _: c_int, _: *mut c_void, _: *mut c_void) -> c_int {
        MPI_SUCCESS
    }
    // SAFETY: MPI is running, and the callbacks have the types that it asks for.
    let key = ask(|key| unsafe { PMPI_Comm_create_keyval(Some(not_copied), Some(deleted), key, null_mut()) })?;
    ALL_PRESENT.store(key, Relaxed);
    Ok(())
}

pub struct Communicator {
    comm: MPI_Comm,
    rank: Rank,
    size: Rank,
}

impl Communicator {
    pub unsafe fn new(comm: MPI_Comm) -> Outcome<Self> {
        if comm == handles().comm_null {
            return Err(Failure::new(MPI_ERR_COMM, "the communicator is MPI_COMM_NULL"));
        }
        // SAFETY: the caller's promise.
        unsafe {
            if ask(|inter| PMPI_Comm_test_inter(comm, inter))? != 0 {
                return Err(Failure::new(MPI_ERR_COMM, "a window needs an intracommunicator"));
            }
            Ok(Self { comm, rank: ask(|rank| PMPI_Comm_rank(comm, rank))?, size: ask(|n| PMPI_Comm_size(comm, n))? })
        }
    }

    /// Returns once every rank has come into this library. Collective, the first time on a communicator.
    ///
    /// A rank that lacks the library is in the host's constructor instead, and the two would wait for each other in
    /// silence. Nothing tells it from a rank that is late, so this only says what it may be.
    pub unsafe fn await_everybody(&self) -> Outcome {
        let (key, mut value) = (ALL_PRESENT.load(Relaxed), null_mut::<c_void>());
        // SAFETY: the communicator is valid, and the reference to its handler is ours to free.
        unsafe {
            if ask(|found| PMPI_Comm_get_attr(self.comm, key, (&raw mut value).cast(), found))? != 0 {
                return Ok(());
            }
            // The barrier may meet a message of the host's constructor, and the host's words for that would mislead.
            let mut handler = ask(|handler| PMPI_Comm_get_errhandler(self.comm, handler))?;
            PMPI_Comm_set_errhandler(self.comm, handles().errors_return);
            let met = self.patient_barrier();
            PMPI_Comm_set_errhandler(self.comm, handler);
            PMPI_Errhandler_free(&raw mut handler);
            let cause = format_args!("another rank is in another collective call; it may be that it {LACKS}");
            met.map_err(|_| Failure::new(MPI_ERR_OTHER, cause))?;
            if host::has_world() && self.size == ask(|size| PMPI_Comm_size(handles().comm_world, size))? {
                WORLD_PRESENT.store(true, Relaxed);
            }
            passed_on(PMPI_Comm_set_attr(self.comm, key, null_mut()))
        }
    }

    unsafe fn patient_barrier(&self) -> Outcome {
        // SAFETY: the communicator is valid, and the request is tested until it is complete.
        unsafe {
            let (mut request, mut since) = (ask(|request| PMPI_Ibarrier(self.comm, request))?, Some(Instant::now()));
            while ask(|done| PMPI_Test(&raw mut request, done, MaybeUninit::uninit().as_mut_ptr()))? == 0 {
                if since.take_if(|since| since.elapsed() > PATIENCE).is_some() && !self.is_known_to_be_present()? {
                    say(format_args!(
                        "rank {} has waited {} s for the others to make a window. If they are not just late, one {LACKS}.",
                        self.rank,
                        PATIENCE.as_secs()
                    ));
                }
                std::thread::yield_now();
            }
        }
        Ok(())
    }

    /// Whether all its ranks are of this job, and have all made a window before.
    unsafe fn is_known_to_be_present(&self) -> Outcome<bool> {
        if !(WORLD_PRESENT.load(Relaxed) && host::has_world()) {
            return Ok(false);
        }
        // SAFETY: both communicators are valid, and the groups are ours to free.
        unsafe {
            let own = ask(|group| PMPI_Comm_group(self.comm, group))?;
            let world = ask(|group| PMPI_Comm_group(handles().comm_world, group))?;
            let common = ask(|group| PMPI_Group_intersection(own, world, group))?;
            let size = ask(|size| PMPI_Group_size(common, size))?;
            for mut group in [common, world, own] {
                PMPI_Group_free(&raw mut group);
            }
            Ok(size == self.size)
        }
    }
}

// SAFETY: `MPI_Allgather` is the exchange that the trait describes.
unsafe impl Bootstrap for Communicator {
    fn own_rank(&self) -> Rank {
        self.rank
    }

    fn rank_count(&self) -> Rank {
        self.size
    }

    unsafe fn allgather(&self, mine: &[u8]) -> osc::Result<Vec<u8>> {
        let (mut all, len, byte) = (vec![0u8; mine.len() * self.size as usize], mine.len() as c_int, handles().byte);
        // SAFETY: `all` has room for every rank's bytes.
        match unsafe { PMPI_Allgather(mine.as_ptr().cast(), len, byte, all.as_mut_ptr().cast(), len, byte, self.comm) }
        {
            MPI_SUCCESS => Ok(all),
            code => Err(Error::System { action: "MPI_Allgather", reason: format!("error code {code}") }),
        }
    }

    fn idle_hook(&self) -> Option<IdleHook> {
        static HOOK: LazyLock<IdleHook> = LazyLock::new(|| Arc::new(probe));
        Some(HOOK.clone())
    }
}

fn probe() {
    // A thread of the program's waits only inside an MPI call, so it may make another at every thread level.
    // The engine's threads may not, and only they have names that this library's runtime knows.
    if !std::thread::current().name().is_some_and(|name| name.starts_with("osc")) {
        host::poll();
    }
}
