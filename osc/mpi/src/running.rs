//! Whether the program has started MPI, and not yet ended it.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use crate::calls::Pmpi;

pub const NOT_RUNNING: &str = "windows need MPI to have been started, by MPI_Init or a session, and not finalized";

/// How many sessions the program has open. A host of MPI 3 has none.
pub static SESSIONS: AtomicUsize = AtomicUsize::new(0);

pub fn any_session() -> bool {
    SESSIONS.load(Relaxed) != 0
}

/// Whether `MPI_COMM_WORLD` and `MPI_COMM_SELF` exist.
pub fn has_world() -> bool {
    osc::internal::host::has_world::<Pmpi>()
}

pub fn is_running() -> bool {
    has_world() || any_session()
}
