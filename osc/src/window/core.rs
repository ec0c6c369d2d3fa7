//! A window's state, which the threads that serve it share with it.

use std::sync::atomic::AtomicBool;
use std::sync::{Arc, OnceLock, Weak};

use parking_lot::Mutex;
use shm_segment::Block;

use super::common::Common;
use super::fence::Fence;
use super::journal::Journal;
use super::locks::Locks;
use super::lost_roll::RollBlock;
use super::memory::Exposure;
use super::pscw::Pscw;
use super::regions::Regions;
use super::retired::Ending;
use crate::last_error::LastError;
use crate::protocol::proxy::Proxy;

/// A window's state. Each part keeps its own to itself, and this only joins them.
pub struct Core {
    pub(super) common: Common,
    pub(super) locks: Locks,
    /// This rank's lock as it uses that for other nodes, and whether it is cutting lost users off.
    pub(super) proxy: Mutex<Proxy>,
    pub(super) is_cutting_off: AtomicBool,
    pub(super) roll_block: RollBlock,
    pub(super) fence: Fence,
    pub(super) pscw: Pscw,
    pub(super) regions: Regions,
    /// If it is logged. It is dropped after the channels in `common`, which write stamps to its log.
    pub(super) journal: Option<Box<Journal>>,
    /// This rank's memory and control block. The drop takes them, since it may have to keep them for a while.
    pub(super) exposure: Option<Exposure>,
    pub(super) control_block: Option<Block>,
    /// Whether the program has been given the address of memory in a neighbour's heap.
    pub(super) has_lent_views: AtomicBool,
    /// Whether a drop without a free would be news to the program: it has had the window, and not abandoned it.
    pub(super) is_in_use: AtomicBool,
    /// See [`Spec::tag`](super::Spec::tag).
    pub(super) tags_are_equal: bool,
    pub(super) last_error: LastError,
    /// How it has ended, once it has.
    pub(super) ending: OnceLock<Ending>,
    /// The waking thread's way here. It holds the lock while it is an owner, so it is never left as the last one.
    pub(super) for_waking: OnceLock<Arc<Mutex<Weak<Core>>>>,
    pub(super) this: Weak<Core>,
}
