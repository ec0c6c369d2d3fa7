//! Callers' memory, as the protocol knows it. This is the only place that lends any.

use osc_exchange::Buffer;

use crate::invariant::invariant;
use crate::ops::copy::{self, Strided};

/// Equally spaced blocks of a caller's.
///
/// Whoever makes one promises that the blocks of its operation stay valid for as long as the protocol says that it uses
/// them. The protocol in turn stays within those blocks and that time, which its simulator checks.
#[derive(Clone, Copy, Debug)]
pub struct Lent(Strided);

// SAFETY: the promise holds for whichever thread runs the protocol, and `copy` tolerates races.
unsafe impl Send for Lent {}

impl Lent {
    /// # Safety
    /// It is used for one submission, whose blocks are valid as [`copy::bytes`] asks until the protocol's
    /// [`Lending`](osc_exchange::Lending) has ended. A side that the action does not use may point anywhere.
    #[inline(always)]
    pub unsafe fn new(blocks: Strided) -> Self {
        Self(blocks)
    }

    /// Its first byte, for a medium that copies or transfers one block by itself.
    #[inline(always)]
    pub(super) fn start(self) -> *mut u8 {
        self.0.at
    }
}

impl Buffer for Lent {
    #[inline(always)]
    fn skip_blocks(self, blocks: usize) -> Self {
        Self(Strided { at: self.0.block(blocks), ..self.0 })
    }

    #[inline(always)]
    fn skip_bytes(self, bytes: usize) -> Self {
        Self(Strided { at: self.0.at.wrapping_add(bytes), ..self.0 })
    }

    #[inline(always)]
    fn read(self, len: usize, count: usize, out: &mut Vec<u8>) {
        let end = out.len();
        out.reserve(len * count);
        // SAFETY: the blocks are lent, and `out` has just been given room for them, which the copy fills.
        unsafe {
            copy::strided(Strided::packed(out.as_mut_ptr().add(end), len), self.0, len, count);
            out.set_len(end + len * count);
        }
    }

    #[inline(always)]
    fn write(self, len: usize, count: usize, data: &[u8]) {
        invariant!(data.len() == len * count, "a result has the wrong length");
        // SAFETY: the blocks are lent, and the slice has been cut to their size.
        unsafe { copy::strided(self.0, Strided::packed(data[..len * count].as_ptr(), len), len, count) };
    }
}
