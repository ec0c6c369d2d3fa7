//! The data that cases move.

use std::fmt::Debug;
use std::ops::{Deref, DerefMut};

use anyhow::{Result, bail};

pub const PAGE: usize = 4096;

/// An element type that cases use.
pub trait Cell: osc::Element + PartialEq + Debug + Send + Sync {
    fn of(number: u64) -> Self;

    #[cfg(feature = "mpi")]
    fn datatype() -> mpi::ffi::MPI_Datatype;
}

macro_rules! cells {
    ($($type:ty => $datatype:ident),*) => {$(
        impl Cell for $type {
            #[inline(always)]
            fn of(number: u64) -> Self {
                number as Self
            }

            #[cfg(feature = "mpi")]
            #[inline(always)]
            fn datatype() -> mpi::ffi::MPI_Datatype {
                // SAFETY: a constant.
                unsafe { mpi::ffi::$datatype }
            }
        }
    )*};
}

cells!(u8 => RSMPI_UINT8_T, u64 => RSMPI_UINT64_T, f64 => RSMPI_DOUBLE);

/// What origins send as element `index`. It is never 0, and its prime period shows data that has slipped.
pub fn pattern(index: usize) -> u64 {
    1 + index as u64 % 251
}

/// Fails at the first element that is not as `expected` says.
pub fn check<E: Cell>(what: &str, found: &[E], expected: impl Fn(usize) -> u64) -> Result<()> {
    match (0..found.len()).find(|&index| found[index] != E::of(expected(index))) {
        Some(index) => bail!("wrong data: element {index} of {what} is {:?}, not {}", found[index], expected(index)),
        None => Ok(()),
    }
}

/// Ordinary heap memory that starts on a page, so that results do not depend on the allocator's luck.
pub struct Aligned<E> {
    storage: Vec<E>,
    start: usize,
}

impl<E: Cell> Aligned<E> {
    pub fn new(len: usize, value: impl Fn(usize) -> u64) -> Self {
        let mut storage = Vec::<E>::with_capacity(len + PAGE / size_of::<E>());
        let start = storage.as_ptr().addr().wrapping_neg() % PAGE / size_of::<E>();
        storage.resize(start, E::zeroed());
        storage.extend((0..len).map(|index| E::of(value(index))));
        Self { storage, start }
    }
}

impl<E> Deref for Aligned<E> {
    type Target = [E];

    fn deref(&self) -> &[E] {
        &self.storage[self.start..]
    }
}

impl<E> DerefMut for Aligned<E> {
    fn deref_mut(&mut self) -> &mut [E] {
        &mut self.storage[self.start..]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wrong_element_is_named() {
        let mut data = Aligned::<f64>::new(300, pattern);
        assert!(data.as_ptr().addr().is_multiple_of(PAGE));
        check("the data", &data, pattern).unwrap();
        data[299] = 0.5;
        let error = check("the data", &data, pattern).unwrap_err();
        assert_eq!(error.to_string(), "wrong data: element 299 of the data is 0.5, not 49");
    }
}
