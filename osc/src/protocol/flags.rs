//! Bits that each have one writer and one reader.
//!
//! Post and complete each toggle a bit, and the other side remembers the parity that it has consumed. A second
//! post cannot come before the complete of the first, nor the reverse, so no toggle is missed, nothing is ever
//! reset, and a signal from outside a group never stands in for one from inside it.
//!
//! Bits that are only raised say who has left a window and who reads its region table.
//! Loom models: `pscw`, `free`, `regions`.

use std::sync::atomic::Ordering::{Acquire, Release};

use super::Atom;
use super::bell::Bell;

/// A bitmap.
#[derive(Debug)]
pub struct Flags<'a, A> {
    /// 64 ranks to a word.
    pub words: &'a [A],
    /// Rung at each toggle.
    pub bell: &'a Bell<A>,
}

impl<A: Atom> Flags<'_, A> {
    /// Flips a bit. It is also a full fence.
    #[inline]
    pub fn toggle(&self, index: usize) {
        self.words[index / 64].fetch_xor(1 << (index % 64), Release);
        self.bell.ring_after_rmw();
    }

    /// Sets a bit for good. Nothing is touched afterwards, so the owner may reuse the memory as soon as it sees it.
    pub fn raise(&self, index: usize) {
        self.words[index / 64].fetch_or(1 << (index % 64), Release);
    }

    /// Reads a bit.
    #[inline]
    pub fn get(&self, index: usize) -> bool {
        // Acquires `toggle` and `raise`.
        self.words[index / 64].load(Acquire) >> (index % 64) & 1 != 0
    }
}
