//! One-sided communication.

pub mod bootstrap;
mod error;
pub mod transport;

pub use bootstrap::local::{Ending, Job, Launcher, World, join, launch};
pub use error::{Error, ErrorClass, Result};

/// A process's number in a communicator or window, as in rsmpi.
pub type Rank = i32;
