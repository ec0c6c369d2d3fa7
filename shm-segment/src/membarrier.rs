//! A memory fence run on other processes' behalf, so that their side of a handshake needs none.

use std::sync::OnceLock;

use rustix::thread::{MembarrierCommand, membarrier};

/// Makes this process subject to [`fence_all`], and says whether the kernel offers it.
pub fn register() -> bool {
    static REGISTERED: OnceLock<bool> = OnceLock::new();
    *REGISTERED.get_or_init(|| membarrier(MembarrierCommand::RegisterGlobalExpedited).is_ok() && fence_all())
}

/// Runs a full fence on every thread of every registered process, and says whether it could.
pub fn fence_all() -> bool {
    membarrier(MembarrierCommand::GlobalExpedited).is_ok()
}
