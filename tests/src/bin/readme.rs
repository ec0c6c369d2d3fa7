//! The README's first Rust block.

include!(concat!(env!("OUT_DIR"), "/readme.rs"));
