//! What an operation does to memory: layouts, copies and reductions. Nothing here knows of windows or ranks.

pub mod atomic;
mod bulk;
pub mod copy;
pub mod datatype;
mod join;
pub mod kernels;
mod kind;
pub mod layout;
pub(crate) mod listed;
pub mod reduce;
pub mod runs;
pub(crate) mod scattered;
pub mod update;
