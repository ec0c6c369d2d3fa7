//! How the ranks of a new window find each other: a host MPI's communicator, or the built-in launcher's.

pub mod host;
pub(crate) mod local;
mod pace;
mod progress;
#[cfg(feature = "mpi")]
pub(crate) mod rsmpi;

use std::sync::Arc;

use osc_exchange::ProcessId;

use crate::transport::port::Port;
use crate::{Rank, Result};

/// Called now and then during a long wait, from any thread, to keep the host MPI moving.
pub type IdleHook = Arc<dyn Fn() + Send + Sync>;

/// A launcher that watches a window's processes, and so knows more of them than the window does.
pub trait Supervisor: Send + Sync {
    /// Takes in its latest news, and tells the network of the processes that have ended. It calls a driver.
    fn catch_up(&self);

    /// The rank that waits fail with, if the window's communicator has been revoked.
    fn revocation(&self) -> Option<Rank>;
}

/// A group of processes that can create a window: the launcher's [`World`](crate::World), and with the feature `mpi`
/// any `mpi::traits::Communicator`. Its methods are not for use or implementation outside this project.
///
/// # Safety
/// The engine trusts what it gathers: every rank must see each rank's bytes unchanged and in rank order.
pub unsafe trait Bootstrap {
    /// This process's rank.
    #[doc(hidden)]
    fn own_rank(&self) -> Rank;

    /// The number of ranks.
    #[doc(hidden)]
    fn rank_count(&self) -> Rank;

    /// Every rank's `mine`, joined in rank order. All ranks pass the same length.
    ///
    /// # Safety
    /// If another rank may be creating a window, `mine` comes from the engine.
    #[doc(hidden)]
    unsafe fn allgather(&self, mine: &[u8]) -> Result<Vec<u8>>;

    /// Replaces `bytes` by the bitwise or of every rank's. All ranks pass the same length, which is not 0.
    ///
    /// # Safety
    /// As for [`Self::allgather`].
    #[doc(hidden)]
    unsafe fn or_all(&self, bytes: &mut [u8]) -> Result<()> {
        // SAFETY: the caller's promise.
        for record in unsafe { self.allgather(bytes) }?.chunks(bytes.len()) {
            bytes.iter_mut().zip(record).for_each(|(byte, other)| *byte |= other);
        }
        Ok(())
    }

    /// What tells it from this process's other groups. It is only a hint.
    #[doc(hidden)]
    fn label(&self) -> u64 {
        0
    }

    /// What a window calls while it waits. It outlives the communicator.
    #[doc(hidden)]
    fn idle_hook(&self) -> Option<IdleHook> {
        None
    }

    /// Hears that all ranks have made a window.
    #[doc(hidden)]
    fn has_made_a_window(&self) {}

    /// What a window asks about its ranks in a long wait. It outlives the communicator.
    #[doc(hidden)]
    fn supervisor(&self) -> Option<Arc<dyn Supervisor>> {
        None
    }

    /// Hears what the network calls this process, before any other rank does.
    #[doc(hidden)]
    fn introduce(&self, _name: ProcessId) {}

    /// A port of its own, for a simulated rank that is alone on its node.
    #[doc(hidden)]
    fn port(&self) -> Option<Arc<Port>> {
        None
    }
}
