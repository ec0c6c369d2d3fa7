//! Nameless shared memory between Linux processes.
//!
//! Each process has one [`Heap`], backed by a single `memfd`, so that a kill leaves nothing behind. Another process
//! of the same user opens it as a [`Segment`] and turns the heap's offsets into pointers of its own.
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
mod file;
pub mod futex;
mod heap;
mod malloc;
pub mod membarrier;
mod pages;
mod probe;
mod ranges;
mod remap;
mod retained;
mod segment;
mod thread;

pub use budget::Capacity;
pub use file::FileMapping;
pub use heap::{Block, Heap, natural_alignment};
pub use malloc::NotFreed;
pub use probe::is_accessible;
pub use remap::Remapped;
pub use segment::{Handle, Place, Segment};
pub use thread::spawn_without_signals;

/// Why shared memory could not be had.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// There is not that much memory.
    #[error("cannot reserve {bytes} bytes: {reason}")]
    Shortage {
        /// How much was asked for.
        bytes: usize,
        /// What ran out.
        reason: String,
    },
    /// A system call failed.
    #[error("{action} failed: {errno}")]
    Os {
        /// What was being done.
        action: &'static str,
        /// The kernel's answer.
        errno: rustix::io::Errno,
    },
    /// An existing file is not of the size asked for.
    #[error("the file holds {found} bytes, not {wanted}")]
    FileSize {
        /// The file's size.
        found: u64,
        /// The size asked for.
        wanted: u64,
    },
}

/// The result of this crate's fallible calls.
pub type Result<T> = std::result::Result<T, Error>;

fn os(action: &'static str) -> impl FnOnce(rustix::io::Errno) -> Error {
    move |errno| Error::Os { action, errno }
}

fn io(action: &'static str) -> impl FnOnce(std::io::Error) -> Error {
    move |error| os(action)(rustix::io::Errno::from_io_error(&error).unwrap_or(rustix::io::Errno::INVAL))
}
