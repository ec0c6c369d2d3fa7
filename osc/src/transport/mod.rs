//! Transports.
#[cfg(feature = "fabric")]
pub mod fabric;
pub mod link;
