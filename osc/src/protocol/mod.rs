//! The synchronisation protocols: no `unsafe`, no system calls and no waiting.
//!
//! Each is generic over [`Atom`], so that shared memory and the loom models run the same code. Zero is the valid
//! first state of every word. Callers wait by testing a condition, and sleep on the protocol's [`bell::Bell`].

#![forbid(unsafe_code)]

mod atom;
pub mod barrier;
pub mod bell;
pub mod claim;
pub mod completion;
pub mod epoch;
pub mod flags;
pub mod lock;
pub mod notify;
pub mod offer;
pub mod order;
pub mod pin;
pub mod proxy;
pub mod regions;
pub mod ring;
pub mod roll;
pub mod standing;
pub mod stripes;

pub use atom::Atom;

/// Completes this thread's operations on mapped memory.
///
/// Put, flush, get on two ranks is the store-buffering pattern, which only a full fence forbids.
/// Loom model: `flush`.
#[inline(always)]
pub fn flush<A: Atom>() {
    A::fence(std::sync::atomic::Ordering::SeqCst);
}

/// Completes this thread's gets and fetches on mapped memory: what they read comes before all that it does next.
///
/// It costs nothing on x86-64. Elsewhere a later put, or a later get, could otherwise pass them. Loom models: `flush`.
#[inline(always)]
pub fn flush_local<A: Atom>() {
    A::fence(std::sync::atomic::Ordering::AcqRel);
}
