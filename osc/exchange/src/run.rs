//! Ranges of a target's bytes.

use std::ops::Range;

/// `count` blocks of `len` bytes, `stride` apart. Neither `count` nor `len` is 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "see above")]
pub struct Run {
    pub offset: isize,
    pub len: usize,
    pub count: usize,
    pub stride: isize,
}

impl Run {
    /// One block.
    #[inline]
    pub fn block(offset: isize, len: usize) -> Self {
        Self { offset, len, count: 1, stride: 0 }
    }

    /// The offset of block number `index`.
    #[inline]
    pub fn start(&self, index: usize) -> isize {
        self.offset.wrapping_add(self.stride.wrapping_mul(index as isize))
    }

    /// The lowest offset that it covers, and the distance from there to just past the highest.
    /// `None` if that overflows, or starts below 0.
    #[inline]
    pub fn reach(&self) -> Option<(u64, usize)> {
        let last = self.stride.checked_mul(isize::try_from(self.count - 1).ok()?)?;
        let low = u64::try_from(self.offset.checked_add(last.min(0))?).ok()?;
        Some((low, last.unsigned_abs().checked_add(self.len)?))
    }

    /// From its lowest offset to just past its highest; everything, if it has no [`Self::reach`].
    #[inline(always)]
    pub fn span(&self) -> Range<u64> {
        let reach = if self.count == 1 { Some((self.offset as u64, self.len)) } else { self.reach() };
        reach.map_or(0..u64::MAX, |(low, len)| low..low.saturating_add(len as u64))
    }

    /// Whether one of its blocks shares a byte with the `len` bytes at `start`.
    #[inline]
    pub fn overlaps(&self, start: u64, len: usize) -> bool {
        let (span, end) = (self.span(), start.saturating_add(len as u64));
        if end <= span.start || span.end <= start {
            return false;
        }
        let step = self.stride.unsigned_abs() as u64;
        if self.count == 1 || step <= self.len as u64 || self.reach().is_none() {
            return true;
        }
        // Counting from the lowest, the first block that ends after `start`. The span says that there is one.
        let first = start.saturating_sub(span.start).saturating_add(step - self.len as u64) / step;
        span.start.saturating_add(first.saturating_mul(step)) < end
    }
}

/// Some bytes of the target, and what an operation does to them.
#[derive(Clone, Copy, Debug)]
pub struct Touch {
    /// The bytes.
    pub run: Run,
    /// Whether it may change them.
    pub writes: bool,
}

impl Touch {
    /// Whether it matters which of the two comes first. `block` is a single block. Two reads do not conflict.
    #[inline]
    pub fn conflicts_with(&self, block: &Touch) -> bool {
        (self.writes || block.writes) && self.run.overlaps(block.run.offset as u64, block.run.len)
    }

    /// Its block number `index`.
    #[inline]
    pub(crate) fn block(&self, index: usize) -> Self {
        Self { run: Run::block(self.run.start(index), self.run.len), writes: self.writes }
    }
}
