//! The shapes of predefined datatypes.

use std::ffi::c_int;

use osc::Layout;
use osc::internal::ops::datatype;

use crate::element::Element;
use crate::failure::{Failure, Outcome, ask};
use crate::ffi::*;

pub type Shape = datatype::Shape<Element>;
pub type Elements = datatype::Elements<Element>;

/// The decimal digits of a double, and of x87's extended format, which takes as many bytes as quadruple precision.
const DOUBLE_DIGITS: c_int = 15;
const EXTENDED_DIGITS: c_int = 18;

#[inline(always)]
pub unsafe fn size_and_extent(handle: MPI_Datatype) -> Outcome<(usize, isize)> {
    let mut lower = 0;
    // SAFETY: the caller vouches for the handle.
    unsafe {
        let extent = ask(|extent| PMPI_Type_get_extent_x(handle, &raw mut lower, extent))?;
        Ok((ask(|size| PMPI_Type_size_x(handle, size))? as usize, extent as isize))
    }
}

/// A predefined type with no holes.
pub unsafe fn scalar(name: &'static str, class: osc_class, handle: MPI_Datatype) -> Outcome<Shape> {
    // SAFETY: the caller vouches for the handle.
    let (size, extent) = unsafe { size_and_extent(handle) }?;
    Ok(Shape::scalar(size, extent, || Element::new(name, class, size)))
}

pub unsafe fn opaque(handle: MPI_Datatype) -> Outcome<Shape> {
    // SAFETY: the caller vouches for the handle.
    unsafe { scalar("this predefined datatype", OSC_OPAQUE, handle) }
}

/// A predefined pair, laid out as a C structure.
pub unsafe fn pair(name: &'static str, handle: MPI_Datatype, value: &Shape, index: &Shape) -> Outcome<Shape> {
    // SAFETY: the caller vouches for the handle.
    let (size, extent) = unsafe { size_and_extent(handle) }?;
    let (first, second) = (value.bytes.len(), index.bytes.len());
    let offset = first.next_multiple_of(second.max(1));
    let members = value.elements.one().zip(index.elements.one()).filter(|_| first + second == size);
    // SAFETY: the caller vouches for the handle.
    let Some((value, index)) = members else { return unsafe { opaque(handle) } };
    Ok(Shape {
        bytes: Layout::indexed([(0, first), (offset as isize, second)])?,
        padded: (offset != first).then(|| Layout::contiguous(offset + second).into()),
        extent,
        elements: Elements::One(Element::pair(name, value, index, offset + second)),
        is_predefined: true,
        effort: 0,
    })
}

/// A type of `MPI_Type_create_f90_real` or its kin, from its combiner and arguments.
pub unsafe fn fortran_kind(handle: MPI_Datatype, combiner: c_int, integers: &[c_int]) -> Outcome<Shape> {
    // Whether a precision and range select the x87 format.
    let is_extended = matches!(*integers, [digits, range]
        if digits <= EXTENDED_DIGITS && (digits > DOUBLE_DIGITS || range > -f64::MIN_10_EXP));
    let (name, class) = match combiner {
        MPI_COMBINER_F90_INTEGER => ("a Fortran integer kind", OSC_SIGNED),
        MPI_COMBINER_F90_REAL => ("a Fortran real kind", if is_extended { OSC_LONG_DOUBLE } else { OSC_REAL }),
        MPI_COMBINER_F90_COMPLEX => {
            ("a Fortran complex kind", if is_extended { OSC_LONG_DOUBLE_COMPLEX } else { OSC_COMPLEX })
        }
        other => return Err(Failure::new(MPI_ERR_TYPE, format_args!("a datatype has the unknown combiner {other}"))),
    };
    // SAFETY: the caller vouches for the handle.
    unsafe { scalar(name, class, handle) }
}
