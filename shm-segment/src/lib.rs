//! Nameless shared memory between Linux processes.
//!
//! Each process has one [`Heap`], backed by a single `memfd`, so that a kill leaves nothing behind. Another process
//! of the same user opens it as a [`Segment`], through /proc or from a [`Lender`], and turns the heap's offsets into
//! pointers of its own.
//!
//! ```
//! let block = shm_segment::Heap::global()?.allocate(100, 64)?;
//! let seen = shm_segment::Heap::global()?.segment().pointer(block.offset(), block.len())?;
//! assert_eq!(seen, block.as_ptr());
//! # Ok::<(), shm_segment::Error>(())
//! ```
//!
//! The crate hands out raw pointers only: who may touch which bytes, and when, is for its user to decide.

#[cfg(not(all(target_os = "linux", target_pointer_width = "64")))]
compile_error!("shm-segment needs 64-bit Linux");

mod budget;
pub mod copy;
mod error;
mod file;
pub mod futex;
mod handle;
mod heap;
mod heap_file;
mod lender;
pub mod limits;
mod malloc;
mod mappings;
pub mod membarrier;
mod pages;
mod probe;
mod ranges;
mod remap;
mod retained;
mod segment;
mod thread;

pub use budget::Capacity;
pub use error::{Error, Result};
pub use file::FileMapping;
pub use handle::{Handle, ProcView};
pub use heap::{Block, Heap, natural_alignment};
pub use lender::{Invitation, Lender};
pub use malloc::NotFreed;
pub use mappings::mapping_borders;
pub use probe::is_accessible;
pub use remap::Remapped;
pub use segment::{Place, Segment};
pub use thread::spawn_without_signals;
