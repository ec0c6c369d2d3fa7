//! The window engine, in bytes and raw pointers. The Rust API and the C library are thin layers over it.
//!
//! Offsets into a dynamic window are its target's addresses. Every call checks its rank, range and epoch.

mod access;
mod active;
mod collective;
mod control;
mod create;
mod directory;
mod dynamic;
mod epoch;
mod free;
mod gather;
mod layouts;
mod lenient;
mod liveness;
mod memory;
mod notify;
mod passive;
mod peer;
mod peers;
mod polling;
mod query;
mod remap;
mod remote;
mod route;
mod serve;
mod survey;
mod wait;

use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicU64};

use parking_lot::{Mutex, RwLock};
use shm_segment::Block;

pub use self::access::{Pending, Report, Side};
pub use self::collective::{Call, Collective};
pub use self::create::{Memory, Spec};
pub use self::free::reap;
pub use self::lenient::Lapse;
pub use self::peers::{Peers, TrustedAtom};
pub use self::query::{Flavour, Path};
use crate::Rank;
use crate::protocol::epoch::Epoch;
use crate::protocol::pin::Fences;
use crate::transport::network::Network;
use crate::transport::port::Port;
use crate::transport::wire::Header;

bitflags::bitflags! {
    /// Promises that let a synchronisation call do less: MPI's `MPI_MODE_*` assertions.
    ///
    /// A false promise can give wrong values or a hang. One that a call has no use for is ignored.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct Assert: u32 {
        /// For a lock: nobody holds or will ask for one that conflicts. For start: the matching posts have
        /// returned, and gave it too. For post: the matching starts have not begun, and will give it too.
        const NO_CHECK = 1;
        /// This rank has not written its own window since the last synchronisation.
        const NO_STORE = 2;
        /// Nobody will put or accumulate into this rank until the next synchronisation.
        const NO_PUT = 4;
        /// This fence completes no operation.
        const NO_PRECEDE = 8;
        /// This fence opens no epoch.
        const NO_SUCCEED = 16;
    }
}

/// A window. Dropping it without [`Window::free`] never waits, and tells the other ranks that this one is lost.
pub struct Window(Arc<Core>);

/// A window's state, which its handlers share with it.
pub struct Core {
    peers: Peers<peer::Peer>,
    epoch: Epoch<AtomicU64>,
    rank: Rank,
    size: Rank,
    flavour: Flavour,
    fences: Fences,
    /// This rank's own.
    control: control::Control,
    directory: directory::Directory,
    waiting: wait::Waiting,
    leniency: lenient::Leniency,
    rounds: collective::Rounds,
    groups: active::Groups,
    /// How many ranks the present `lock_all` has locked.
    locked_ranks: AtomicI32,
    remote: remote::Remote,
    inbound: Mutex<serve::Inbound>,
    regions: RwLock<dynamic::Regions>,
    /// The start of every message from here.
    header: Header,
    freed: AtomicBool,
    /// Whether the program has been given the address of memory in a neighbour's heap.
    views_lent: AtomicBool,
    /// Creation has failed, and all ranks know.
    stillborn: AtomicBool,
    /// Taken by the drop, which may have to keep them for a while.
    exposure: Option<memory::Exposure>,
    control_block: Option<Block>,
    network: Option<Arc<Network>>,
    port: Arc<Port>,
}

impl Deref for Window {
    type Target = Core;

    #[inline(always)]
    fn deref(&self) -> &Core {
        &self.0
    }
}
