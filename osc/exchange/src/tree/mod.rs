//! What concerns all ranks of a large window, done over a tree so that no rank talks to more than five others.
//!
//! | Module | Job |
//! |---|---|
//! | `shape` | who is whose parent |
//! | `note` | what they tell each other |
//! | `lock_all` | a shared lock on every rank, held for all who want one |
//! | `lookout` | having every rank watched while one waits for anybody |
//! | `inquiry` | freeing a rank's lock when the tree has broken |

mod inquiry;
mod lock_all;
mod lookout;
#[cfg(test)]
mod model;
mod note;
mod shape;

pub(crate) use inquiry::Inquiry;
pub(crate) use lock_all::{Caller, LockAll, Surroundings};
pub(crate) use lookout::Lookout;
pub use note::Note;
pub use shape::FAN_OUT;
pub(crate) use shape::{Edge, Shape};
