//! Transports.
pub mod link;
