//! Keeping a freed window's handle for the next, since Open MPI takes longer over an empty window than over a real one.
//!
//! Programs broadcast a handle's Fortran number, so what the host gives out must stay as equal across the ranks as it
//! would without this library. A spare holds two numbers: its own, and that of the communicator inside it. So it is kept
//! by all ranks of the job or by none, and only if each has the same two. It must also have had no attribute, since
//! only a real free deletes those.

use std::collections::BTreeMap;
use std::ffi::{c_char, c_int};
use std::sync::Once;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use osc::Rank;
use osc::internal::host::at_finalize;
use parking_lot::Mutex;

use crate::calls::Pmpi;
use crate::failure::{Outcome, ask, passed_on};
use crate::ffi::*;
use crate::host::{self, Host};
use crate::running::has_world;

/// The most handles that are numbered at a time, whether spare or in use. Finding the numbers out is slow too.
const MOST: usize = 4;

/// By their numbers, since threads may free windows in another order on each rank.
static SPARES: Mutex<Shared<BTreeMap<u64, MPI_Win>>> = Mutex::new(Shared(BTreeMap::new()));
static NUMBERED: AtomicUsize = AtomicUsize::new(0);
static AT_FINALIZE: Once = Once::new();
static HAS_ENDED: AtomicBool = AtomicBool::new(false);

/// The empty window that stands for one of the engine's.
pub struct Stand {
    pub handle: MPI_Win,
    /// Its two numbers, if it may become a spare.
    pub numbers: Option<u64>,
    was_spare: bool,
}

impl Stand {
    /// For a window of that many ranks.
    pub fn new(ranks: Rank) -> Outcome<Self> {
        // SAFETY: the world exists.
        let is_the_job =
            || ask(|size| unsafe { PMPI_Comm_size(handles().comm_world, size) }).is_ok_and(|size| size == ranks);
        if !(cfg!(open_mpi) && has_world() && is_the_job()) {
            return Ok(Self { handle: Host::with(Host::make_handle)?, numbers: None, was_spare: false });
        }
        if let Some((numbers, handle)) = SPARES.lock().0.pop_first() {
            return Ok(Self { handle, numbers: Some(numbers), was_spare: true });
        }
        // SAFETY: the world exists, and this thread is inside an MPI call.
        AT_FINALIZE.call_once(|| unsafe { at_finalize::<Pmpi>(free_all) });
        Host::with(|host| {
            let inner = if NUMBERED.load(Relaxed) < MOST { host.next_communicator() } else { None };
            let handle = host.make_handle()?;
            // SAFETY: the handle is valid. The call that this library exports would take it for the program's.
            let own = || unsafe { next!(PMPI_Win_c2f(handle => MPI_Win)) };
            let numbers = inner.map(|inner| u64::from(inner as u32) << 32 | u64::from(own() as u32));
            NUMBERED.fetch_add(numbers.is_some().into(), Relaxed);
            Ok(Self { handle, numbers, was_spare: false })
        })
    }

    /// For one that the program has never had. A rank that has failed before taking a spare still has that.
    pub fn give_back(self) {
        // SAFETY: nobody else knows of it. The constructor has a failure of its own to report, or goes to the host.
        let _ = unsafe { self.end(self.was_spare) };
    }

    /// That of a window which the program has had.
    pub fn of(handle: MPI_Win, numbers: Option<u64>) -> Self {
        Self { handle, numbers, was_spare: false }
    }

    /// Frees it, or if all ranks have agreed on that, makes it a spare.
    ///
    /// # Safety
    /// Nothing uses it any more.
    pub unsafe fn end(&self, may_be_kept: bool) -> Outcome {
        let handle = self.handle;
        // SAFETY: the handle is valid, and ours again.
        unsafe {
            let Some(numbers) = self.numbers.filter(|_| may_be_kept && has_world() && !HAS_ENDED.load(Relaxed)) else {
                host::free_handle(handle)?;
                NUMBERED.fetch_sub(self.numbers.is_some().into(), Relaxed);
                return Ok(());
            };
            let fatal = handles().errors_are_fatal;
            passed_on(next!(PMPI_Win_set_name(handle => MPI_Win, c"".as_ptr() => *const c_char)))?;
            passed_on(next!(PMPI_Win_set_errhandler(handle => MPI_Win, fatal => MPI_Errhandler)))?;
            SPARES.lock().0.insert(numbers, handle);
        }
        Ok(())
    }
}

/// Runs as the world ends, before the library does.
fn free_all() -> c_int {
    HAS_ENDED.store(true, Relaxed);
    let spares = std::mem::take(&mut SPARES.lock().0);
    // SAFETY: a spare is in nobody's use.
    let freed = spares.into_values().try_for_each(|handle| unsafe { host::free_handle(handle) });
    freed.map_or_else(|failure| failure.code(), |()| MPI_SUCCESS)
}
