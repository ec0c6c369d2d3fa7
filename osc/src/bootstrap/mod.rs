//! How the ranks of a new window find each other: an rsmpi communicator, or the built-in launcher's.

pub(crate) mod local;

use std::sync::Arc;

use crate::{Rank, Result};

/// Called now and then during a long wait, from any thread, to keep the host MPI moving.
pub type IdleHook = Arc<dyn Fn() + Send + Sync>;

/// The little that window creation needs from a group of processes.
///
/// # Safety
/// The engine trusts what it gathers: every rank must see each rank's bytes unchanged and in rank order.
pub unsafe trait Bootstrap {
    /// This process's rank.
    fn own_rank(&self) -> Rank;

    /// The number of ranks.
    fn rank_count(&self) -> Rank;

    /// Every rank's `mine`, joined in rank order. All ranks pass the same length.
    fn allgather(&self, mine: &[u8]) -> Result<Vec<u8>>;

    /// What a window calls while it waits. It outlives the communicator.
    fn idle_hook(&self) -> Option<IdleHook> {
        None
    }
}
