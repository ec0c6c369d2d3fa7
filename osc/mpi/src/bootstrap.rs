//! A host communicator as the engine's [`Bootstrap`].

use std::ffi::c_int;
use std::mem::MaybeUninit;
use std::sync::atomic::AtomicI32;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, LazyLock};

use osc::internal::IdleHook;
use osc::{Bootstrap, Error, Rank};

use crate::failure::{Failure, Outcome, ask};
use crate::ffi::*;
use crate::host::FINALIZED;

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

/// Turns the host's progress engine. A probe takes no message; it changes its tag, since one that finds a match
/// may do nothing else.
fn probe() {
    static TURN: AtomicI32 = AtomicI32::new(0);
    // A thread of the program's waits only inside an MPI call, so it may make another at every thread level.
    // The engine's threads may not, and only they have names that this library's runtime knows.
    if std::thread::current().name().is_some_and(|name| name.starts_with("osc")) {
        return;
    }
    if let Some(_running) = FINALIZED.try_read().filter(|finalized| !**finalized) {
        let (tag, mut found, mut status) = (32767 - (TURN.fetch_add(1, Relaxed) & 7), 0, MaybeUninit::uninit());
        // SAFETY: MPI is running, and this thread may call it.
        unsafe { PMPI_Iprobe(MPI_ANY_SOURCE, tag, handles().comm_world, &raw mut found, status.as_mut_ptr()) };
    }
}
