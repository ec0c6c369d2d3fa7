//! Reading a constructor's numeric arguments where the host has put them, since a list may have millions.

use crate::{Error, Result};

/// The arrays of `MPI_Type_get_contents`, or what has not been read of them yet.
#[derive(Clone, Copy, Debug)]
pub struct Arguments<'a> {
    /// Those of type `int`.
    pub integers: &'a [i32],
    addresses: &'a [isize],
    /// Only a large-count constructor has these. They stand for its counts and its addresses.
    counts: Option<&'a [i64]>,
}

/// An argument that is an array.
#[derive(Clone, Copy)]
pub(super) enum Numbers<'a> {
    Integers(&'a [i32]),
    Addresses(&'a [isize]),
    Counts(&'a [i64]),
}

impl Numbers<'_> {
    #[inline(always)]
    pub(super) fn get(self, index: usize) -> i64 {
        match self {
            Self::Integers(integers) => integers[index].into(),
            Self::Addresses(addresses) => addresses[index] as i64,
            Self::Counts(counts) => counts[index],
        }
    }
}

impl<'a> Arguments<'a> {
    #[inline(always)]
    pub(super) fn new(integers: &'a [i32], addresses: &'a [isize], counts: &'a [i64]) -> Self {
        Self { integers, addresses, counts: (!counts.is_empty()).then_some(counts) }
    }

    /// The next `len` arguments that are `int` in both forms of a constructor.
    #[inline(always)]
    pub(super) fn integers(&mut self, len: usize) -> Result<Numbers<'a>> {
        take(&mut self.integers, len).map(Numbers::Integers)
    }

    /// The next `len` that are `int`, or `MPI_Count` in the large form.
    #[inline(always)]
    pub(super) fn counts(&mut self, len: usize) -> Result<Numbers<'a>> {
        match &mut self.counts {
            Some(counts) => take(counts, len).map(Numbers::Counts),
            None => self.integers(len),
        }
    }

    /// The next `len` that are `MPI_Aint`, or `MPI_Count` in the large form.
    #[inline(always)]
    pub(super) fn addresses(&mut self, len: usize) -> Result<Numbers<'a>> {
        match &mut self.counts {
            Some(counts) => take(counts, len).map(Numbers::Counts),
            None => take(&mut self.addresses, len).map(Numbers::Addresses),
        }
    }

    #[inline(always)]
    pub(super) fn integer(&mut self) -> Result<i64> {
        Ok(self.integers(1)?.get(0))
    }

    #[inline(always)]
    pub(super) fn count(&mut self) -> Result<usize> {
        unsigned(self.counts(1)?.get(0))
    }
}

#[inline(always)]
fn take<'a, T>(numbers: &mut &'a [T], len: usize) -> Result<&'a [T]> {
    numbers.split_off(..len).ok_or_else(malformed)
}

#[inline(always)]
pub(super) fn unsigned(count: i64) -> Result<usize> {
    count.try_into().map_err(|_| malformed())
}

#[inline]
pub(super) fn malformed() -> Error {
    Error::layout("the datatype's contents do not fit its combiner")
}
