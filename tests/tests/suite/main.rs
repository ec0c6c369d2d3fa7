//! The engine through its public API, on several processes: one binary, since each costs a link.

mod soundness;
mod transfers;
