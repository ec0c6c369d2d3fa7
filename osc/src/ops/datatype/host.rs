//! What decoding asks of an MPI's bindings.

use std::ffi::c_int;

use super::arguments::Arguments;
use super::recipe::{Combiner, Dialect};
use super::shape::Shape;
use crate::Error;

/// The answers of `MPI_Type_get_envelope`: the combiner, and how many arguments there are of each sort.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs, reason = "see above")]
pub struct Envelope {
    pub combiner: c_int,
    pub integers: usize,
    pub addresses: usize,
    pub counts: usize,
    pub types: usize,
}

/// Room for as many arguments of each sort as an [`Envelope`] says.
#[derive(Debug)]
#[allow(missing_docs, reason = "see above")]
pub struct Room<Handle> {
    pub integers: *mut c_int,
    pub addresses: *mut isize,
    pub counts: *mut i64,
    pub types: *mut Handle,
}

/// The datatype calls of one set of bindings.
///
/// # Safety
/// Each method that names an MPI call makes it, and `Handle` is `MPI_Datatype`.
///
/// In turn, the caller of each `unsafe` method may call MPI, and passes a valid handle.
#[allow(clippy::missing_safety_doc, reason = "it is the same for all, and stands above")]
pub unsafe trait Datatypes {
    /// `MPI_Datatype`.
    type Handle: Copy;
    /// What the front end needs to know of a predefined datatype's contents.
    type Element: Copy + PartialEq + 'static;
    /// How the front end reports a failure.
    type Error: From<Error>;

    /// The host's constants.
    const DIALECT: Dialect;

    /// A number that no other live handle has.
    fn key(handle: Self::Handle) -> usize;

    /// `MPI_Type_get_envelope`, in its large-count form if there is one.
    unsafe fn envelope(handle: Self::Handle) -> Result<Envelope, Self::Error>;

    /// `MPI_Type_get_contents`, in the same form.
    unsafe fn contents(handle: Self::Handle, envelope: Envelope, room: Room<Self::Handle>) -> Result<(), Self::Error>;

    /// `MPI_Type_size_x` and the extent of `MPI_Type_get_extent_x`.
    unsafe fn size_and_extent(handle: Self::Handle) -> Result<(usize, isize), Self::Error>;

    /// `MPI_Type_free`.
    unsafe fn free(handle: Self::Handle);

    /// The constructor that has this combiner. Predefined datatypes have none.
    unsafe fn constructor(combiner: c_int) -> Option<Combiner>;

    /// The shape of a datatype that has no constructor.
    unsafe fn predefined(
        handle: Self::Handle,
        combiner: c_int,
        arguments: Arguments<'_>,
        types: &[Self::Handle],
    ) -> Result<Shape<Self::Element>, Self::Error>;

    /// Its shape, if the front end has kept that. It lasts as long as the handle.
    unsafe fn known<'a>(_handle: Self::Handle) -> Option<&'a Shape<Self::Element>> {
        None
    }
}
