//! What windows hold, and which elements have arithmetic.

use std::any::{TypeId, type_name};

use bytemuck::{Pod, Zeroable};
use num_complex::Complex;

use super::Address;
use crate::ops::reduce::Kind;

pub mod sealed {
    pub trait Element {
        const KIND: super::Kind;
    }
    pub trait Contents {}
}

/// What a [`Window`](super::Window) holds: elements of any [`Pod`] type, or [`Dynamic`](super::Dynamic) regions.
pub trait Contents: sealed::Contents {
    /// A place in a target: an element's index, or in a dynamic window an [`Address`].
    type Offset: Copy;

    #[doc(hidden)]
    fn displacement(offset: Self::Offset) -> u64;
}

/// Says that a window of these contents can move elements of type `E`: its own, or any if it is dynamic.
#[diagnostic::on_unimplemented(message = "a window of `{Self}` does not hold elements of type `{E}`")]
pub trait Holds<E>: Contents {}

impl<T: Pod> sealed::Contents for T {}
impl<T: Pod> Holds<T> for T {}
impl<T: Pod> Contents for T {
    type Offset = usize;

    #[inline(always)]
    fn displacement(offset: usize) -> u64 {
        offset as u64
    }
}

/// A type that can be accumulated. [`Op`](crate::Op) says which operators apply to which.
#[diagnostic::on_unimplemented(note = "only integers, floats, `Complex`, `Pair` and `Address` can be accumulated")]
pub trait Element: Pod + sealed::Element {}

/// A value and where it came from, for [`Op::MinLoc`](crate::Op::MinLoc) and [`Op::MaxLoc`](crate::Op::MaxLoc).
///
/// The two are of one size, so that there is no padding: `i32` or `f32` with an `i32`, `i64` or `f64` with an `i64`,
/// or two floats of one type.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[repr(C)]
pub struct Pair<V, I> {
    /// What is compared.
    pub value: V,
    /// What breaks a tie: the smaller wins.
    pub index: I,
}

macro_rules! elements {
    ($($type:ty => $kind:ident),*) => {$(
        impl Element for $type {}
        impl sealed::Element for $type {
            const KIND: Kind = Kind::$kind;
        }
    )*};
}

macro_rules! pairs {
    ($($value:ty, $index:ty => $kind:ident);*) => {$(
        // SAFETY: two plain numbers of one size and alignment, so there is no padding.
        unsafe impl Zeroable for Pair<$value, $index> {}
        // SAFETY: as above.
        unsafe impl Pod for Pair<$value, $index> {}
        elements!(Pair<$value, $index> => $kind);
    )*};
}

elements!(i8 => I8, u8 => U8, i16 => I16, u16 => U16, i32 => I32, u32 => U32, i64 => I64, u64 => U64);
elements!(i128 => I128, u128 => U128, isize => I64, usize => U64, Address => U64, f32 => F32, f64 => F64);
elements!(Complex<f32> => COMPLEX_F32, Complex<f64> => COMPLEX_F64);
pairs!(i32, i32 => I32_I32; i64, i64 => I64_I64; f32, i32 => F32_I32; f64, i64 => F64_I64);
pairs!(f32, f32 => F32_F32; f64, f64 => F64_F64);

/// A type's name, without the paths that differ between programs.
///
/// Checkpoints store it, so the names of the built-in elements are spelled out here and must never change. For other
/// types there is only the compiler's.
pub(crate) fn name<T: 'static>() -> String {
    let fixed = [
        (TypeId::of::<i8>(), "i8"),
        (TypeId::of::<u8>(), "u8"),
        (TypeId::of::<i16>(), "i16"),
        (TypeId::of::<u16>(), "u16"),
        (TypeId::of::<i32>(), "i32"),
        (TypeId::of::<u32>(), "u32"),
        (TypeId::of::<i64>(), "i64"),
        (TypeId::of::<u64>(), "u64"),
        (TypeId::of::<i128>(), "i128"),
        (TypeId::of::<u128>(), "u128"),
        (TypeId::of::<isize>(), "isize"),
        (TypeId::of::<usize>(), "usize"),
        (TypeId::of::<f32>(), "f32"),
        (TypeId::of::<f64>(), "f64"),
        (TypeId::of::<Address>(), "Address"),
        (TypeId::of::<Complex<f32>>(), "Complex<f32>"),
        (TypeId::of::<Complex<f64>>(), "Complex<f64>"),
        (TypeId::of::<Pair<i32, i32>>(), "Pair<i32, i32>"),
        (TypeId::of::<Pair<i64, i64>>(), "Pair<i64, i64>"),
        (TypeId::of::<Pair<f32, i32>>(), "Pair<f32, i32>"),
        (TypeId::of::<Pair<f64, i64>>(), "Pair<f64, i64>"),
        (TypeId::of::<Pair<f32, f32>>(), "Pair<f32, f32>"),
        (TypeId::of::<Pair<f64, f64>>(), "Pair<f64, f64>"),
    ];
    if let Some((_, name)) = fixed.into_iter().find(|&(id, _)| id == TypeId::of::<T>()) {
        return name.to_owned();
    }
    let tokens = type_name::<T>().split_inclusive(|c: char| !c.is_alphanumeric() && !"_:".contains(c));
    String::from_iter(tokens.filter_map(|token| token.rsplit("::").next()))
}

/// A type's name and size.
pub(crate) fn describe<T: 'static>() -> String {
    format!("{} ({} bytes)", name::<T>(), size_of::<T>())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_have_no_paths() {
        assert_eq!(describe::<f64>(), "f64 (8 bytes)");
        assert_eq!(describe::<[Pair<Complex<f32>, Address>; 2]>(), "[Pair<Complex<f32>, Address>; 2] (32 bytes)");
    }
}
