//! How processes are numbered.

/// A process's number in a communicator or window, as in rsmpi.
pub type Rank = i32;
