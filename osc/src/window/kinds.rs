//! The arguments that say what kind of window, or of epoch, is wanted.

use std::path::PathBuf;
use std::sync::Arc;

use bytemuck::CheckedBitPattern;
use shm_segment::Block;

use crate::{Error, Result};

/// The most counters that a window can have.
pub(super) const MAX_COUNTERS: u32 = 1 << 16;

/// How a window was made.
#[derive(Clone, Copy, Debug, PartialEq, Eq, CheckedBitPattern)]
#[repr(u8)]
#[non_exhaustive]
pub enum Flavour {
    /// Over new memory.
    Allocated,
    /// Over new memory that every rank maps.
    Shared,
    /// Over the user's memory.
    Created,
    /// Over the regions that are attached.
    Dynamic,
    /// Over files.
    File,
    /// Over new memory, whose updates are logged.
    Logged,
}

impl Flavour {
    /// With its article, for messages.
    pub(crate) fn name(self) -> &'static str {
        ["an allocated", "a shared", "a created", "a dynamic", "a file-backed", "a logged"][self as usize]
    }
}

/// The memory that a rank brings to a window.
#[derive(Debug)]
#[allow(missing_docs, reason = "lengths are in bytes")]
pub enum Memory {
    /// New and zeroed.
    Allocate { len: usize },
    /// The same, and mapped by all. It is contiguous if any rank asks for that.
    Shared { len: usize, contiguous: bool },
    /// New and zeroed, for a window that refuses updates until it has been given a log.
    Logged { len: usize },
    /// A block of the shared heap. The window drops its reference once nobody can write to it any more.
    Block(Arc<Block>),
    /// Any memory of the caller's.
    Raw { base: *mut u8, len: usize },
    /// A range of the caller's addresses, of which only some are mapped. Each access is checked when it is made.
    Unbounded { base: *mut u8, len: usize },
    /// A file, which is made if it is missing.
    File { path: PathBuf, len: usize },
    /// None yet.
    Dynamic,
    /// What should have been a block. Creation fails with this, on all ranks.
    Unavailable(Error),
}

impl From<Result<Arc<Block>>> for Memory {
    fn from(block: Result<Arc<Block>>) -> Self {
        block.map_or_else(Self::Unavailable, Self::Block)
    }
}

impl Memory {
    pub(super) fn flavour(&self) -> Flavour {
        match self {
            Self::Allocate { .. } => Flavour::Allocated,
            Self::Shared { .. } => Flavour::Shared,
            Self::Block(_) | Self::Raw { .. } | Self::Unbounded { .. } | Self::Unavailable(_) => Flavour::Created,
            Self::File { .. } => Flavour::File,
            Self::Logged { .. } => Flavour::Logged,
            Self::Dynamic => Flavour::Dynamic,
        }
    }

    pub(super) fn len(&self) -> usize {
        match *self {
            Self::Allocate { len }
            | Self::Shared { len, .. }
            | Self::Logged { len }
            | Self::Raw { len, .. }
            | Self::Unbounded { len, .. }
            | Self::File { len, .. } => len,
            Self::Block(ref block) => block.len(),
            Self::Dynamic | Self::Unavailable(_) => 0,
        }
    }
}

/// One rank's arguments.
#[derive(Debug)]
pub struct Spec {
    /// What it exposes.
    pub memory: Memory,
    /// The bytes in one step of a displacement at this rank; 1 for a dynamic window.
    pub unit: usize,
    /// The least alignment of new memory.
    pub align: usize,
    /// Names the element type. Equal on all ranks.
    pub element: String,
    /// The number of notification counters. Equal on all ranks.
    pub counters: u32,
    /// Whether it may tolerate each breach of MPI's rules. Never for safe code: other ranks can then reach any memory.
    pub lenient: bool,
    /// What messages call the window, unless it is empty.
    pub name: String,
    /// Anything of the front end's, which then learns whether it is the same on all ranks.
    pub tag: u64,
}

bitflags::bitflags! {
    /// Promises that let a synchronisation call do less: MPI's `MPI_MODE_*` assertions.
    ///
    /// A false promise can give wrong values or a hang. One that a call has no use for is ignored.
    #[doc(alias("MPI_MODE_NOPRECEDE", "MPI_MODE_NOSUCCEED"))]
    #[doc(alias("MPI_MODE_NOCHECK", "MPI_MODE_NOSTORE", "MPI_MODE_NOPUT"))]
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
