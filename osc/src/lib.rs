//! One-sided communication with MPI's semantics: a process exposes memory in a [`Window`], and others put, get and
//! accumulate into it without its help.
//!
//! ```
//! use osc::{Op, Window};
//!
//! fn main() -> osc::Result<()> {
//! # unsafe { libc::alarm(60) }; // The deadline.
//!     osc::launch(4, |world| -> osc::Result<()> {
//!         let window = Window::<u64>::allocate(world, 1)?;
//!         let epoch = window.fence()?;
//!         epoch.accumulate(&[1], 0, 0, Op::Sum)?;
//!         epoch.close()?;
//!         if world.rank() == 0 {
//!             assert_eq!(window.local().load(0)?, 4);
//!         }
//!         Ok(window.free()?)
//!     })
//! }
//! ```
//!
//! - The [`guide`] goes through it all. A search for an MPI name, such as `MPI_Put`, finds its counterpart.
//! - [`launch`] starts processes on this machine with no MPI installed. With the feature `mpi`, any rsmpi
//!   communicator serves instead, and with the feature `fabric` windows span machines through libfabric.
//! - [`Window`] has the constructors and the synchronisation calls. Those return guards, which dereference to an
//!   [`Epoch`], which has the operations.
//! - An erroneous program in safe Rust may get an [`Error`], a wrong value or a hang, but never undefined behaviour.

mod api;
mod bootstrap;
mod checkpoint;
mod error;
mod inject;
mod invariant;
mod journal;
mod last_error;
mod ops;
mod path;
mod protocol;
mod rank;
mod repeats;
pub mod report;
mod settings;
mod shutdown;
mod transport;
mod window;
mod wording;

pub use api::{
    Address, Attached, Buffer, Checkpoint, Contents, Dynamic, DynamicWindow, Element, Epoch, Fence, Field, Fields,
    Holds, Lock, LockAll, Options, Pair, Part, Places, Refused, Request, Scope, Started, Storage, ValueRequest, View,
    Window, wait_all,
};
pub use api::{CheckpointEntry, State};
pub use api::{LockedWindow, Scalable, Sources, ViewIter, Waited, Windows, with_locals};
pub use bootstrap::Bootstrap;
pub use bootstrap::local::{Ending, Job, Launcher, World, join, launch};
pub use bytemuck::{self, Pod};
pub use error::{Error, ErrorClass, Result};
pub use num_complex::Complex;
pub use ops::layout::Layout;
pub use ops::reduce::Op;
pub use path::Path;
pub use protocol::lock::LockKind;
pub use rank::Rank;
pub use shutdown::shutdown;
pub use window::{Assert, Flavour, LostHolder};

#[doc = include_str!("guide.md")]
pub mod guide {}

/// The engine's insides, for the C library, the benchmark, the tests and the loom models.
/// Nothing here is stable: it may change in any release.
#[doc(hidden)]
#[allow(missing_docs, reason = "it mirrors the modules")]
pub mod internal {
    pub use crate::bootstrap::{IdleHook, host};
    pub use osc_exchange as exchange;
    pub use shm_segment::{Capacity, Heap};

    pub use crate::repeats::Repeats;
    pub use crate::window::{
        Call, Collective, Core, Lapse, Mapping, Memory, Peers, Pending, Report, Side, Spec, TrustedAtom, Window,
    };
    pub use crate::window::{machine, reap};

    pub mod checkpoint {
        pub use crate::checkpoint::{ElementType, Fault, Id, Manifest, Part, read};
        pub use crate::checkpoint::{Item, Placement, Saved, State, entry, format2};
    }
    pub mod inject {
        pub use crate::inject::*;
    }
    pub mod journal {
        pub use crate::journal::{append, chunk, format, history};
    }
    pub mod ops {
        pub use crate::ops::*;
    }
    pub mod protocol {
        pub use crate::protocol::*;
    }
    pub mod report {
        pub use crate::report::ending::{is_wanted, publish};
        pub use crate::report::meter::Timer;
    }
    pub mod settings {
        pub use crate::settings::*;
    }
    pub mod transport {
        #[cfg(feature = "fabric")]
        pub use crate::transport::fabric;
        pub use crate::transport::{link, port};
    }
}
