//! Asking the host how a datatype was made.

use std::ffi::c_int;

use osc::Layout;
use osc::internal::ops::datatype::{Combiner, Dialect, Recipe};

use crate::datatype::Datatype;
use crate::element::Element;
use crate::failure::{Failure, Outcome, ask, passed_on};
use crate::ffi::*;

const DIALECT: Dialect = Dialect {
    order_c: MPI_ORDER_C as i64,
    block: MPI_DISTRIBUTE_BLOCK as i64,
    cyclic: MPI_DISTRIBUTE_CYCLIC as i64,
    default_argument: MPI_DISTRIBUTE_DFLT_DARG as i64,
};

/// The decimal digits of a double, and of x87's extended format, which takes as many bytes as quadruple precision.
const DOUBLE_DIGITS: c_int = 15;
const EXTENDED_DIGITS: c_int = 18;

/// The predefined types that a datatype is made of.
#[derive(Clone, Copy)]
pub enum Elements {
    None,
    One(Element),
    Mixed,
}

impl Elements {
    pub fn one(self) -> Option<Element> {
        if let Self::One(element) = self { Some(element) } else { None }
    }

    pub fn and(self, other: Self) -> Self {
        match (self, other) {
            (Self::None, both) | (both, Self::None) => both,
            (Self::One(first), Self::One(second)) if first.kind == second.kind => self,
            _ => Self::Mixed,
        }
    }
}

/// One item of a datatype.
#[derive(Clone)]
pub struct Shape {
    pub bytes: Layout,
    /// With the holes inside its elements, if they have any.
    padded: Option<Layout>,
    pub extent: isize,
    pub elements: Elements,
    pub is_predefined: bool,
}

impl Shape {
    /// The layout in whole elements, which reductions need.
    pub fn whole(&self) -> &Layout {
        self.padded.as_ref().unwrap_or(&self.bytes)
    }
}

/// The size and extent.
unsafe fn measure(handle: MPI_Datatype) -> Outcome<(usize, isize)> {
    let mut lower = 0;
    // SAFETY: the caller's promise.
    unsafe {
        let extent = ask(|extent| PMPI_Type_get_extent_x(handle, &raw mut lower, extent))?;
        Ok((ask(|size| PMPI_Type_size_x(handle, size))? as usize, extent as isize))
    }
}

/// A predefined type with no holes.
pub unsafe fn scalar(handle: MPI_Datatype, element: impl FnOnce(usize) -> Element) -> Outcome<Shape> {
    // SAFETY: the caller's promise.
    let (size, extent) = unsafe { measure(handle) }?;
    let elements = if size == 0 { Elements::None } else { Elements::One(element(size)) };
    Ok(Shape { bytes: Layout::contiguous(size), padded: None, extent, elements, is_predefined: true })
}

/// A predefined pair, laid out as a C structure.
pub unsafe fn pair(
    name: &'static str,
    handle: MPI_Datatype,
    value: MPI_Datatype,
    index: MPI_Datatype,
) -> Outcome<Shape> {
    // SAFETY: the caller's promise.
    let (value, index, (size, extent)) = unsafe { (shape(value)?, shape(index)?, measure(handle)?) };
    let (first, second) = (value.bytes.len(), index.bytes.len());
    let offset = first.next_multiple_of(second.max(1));
    let members = value.elements.one().zip(index.elements.one()).filter(|_| first + second == size);
    // SAFETY: the caller's promise.
    let Some((value, index)) = members else { return unsafe { opaque(handle) } };
    Ok(Shape {
        bytes: Layout::indexed([(0, first), (offset as isize, second)])?,
        padded: (offset != first).then(|| Layout::contiguous(offset + second)),
        extent,
        elements: Elements::One(Element::pair(name, value, index, offset + second)),
        is_predefined: true,
    })
}

unsafe fn opaque(handle: MPI_Datatype) -> Outcome<Shape> {
    // SAFETY: the caller's promise.
    unsafe { scalar(handle, |size| Element::new("this predefined datatype", OSC_OPAQUE, size)) }
}

/// Decodes any datatype.
pub unsafe fn shape(handle: MPI_Datatype) -> Outcome<Shape> {
    // SAFETY: the caller's promise, and the contents keep their datatypes alive.
    unsafe {
        if let Some(known) = Datatype::known(handle) {
            return Ok(known.shape.clone());
        }
        let contents = Contents::of(handle)?;
        let fortran = |name, class| scalar(handle, |size| Element::new(name, class, size));
        let combiner = match contents.combiner {
            MPI_COMBINER_NAMED => return opaque(handle),
            MPI_COMBINER_F90_INTEGER => return fortran("a Fortran integer kind", OSC_SIGNED),
            MPI_COMBINER_F90_REAL if contents.is_extended() => return fortran("a Fortran real kind", OSC_LONG_DOUBLE),
            MPI_COMBINER_F90_REAL => return fortran("a Fortran real kind", OSC_REAL),
            MPI_COMBINER_F90_COMPLEX => {
                let class = if contents.is_extended() { OSC_LONG_DOUBLE_COMPLEX } else { OSC_COMPLEX };
                return fortran("a Fortran complex kind", class);
            }
            MPI_COMBINER_VALUE_INDEX => return pair("this pair", handle, contents.types[0], contents.types[1]),
            MPI_COMBINER_DUP => Combiner::Dup,
            MPI_COMBINER_CONTIGUOUS => Combiner::Contiguous,
            MPI_COMBINER_VECTOR => Combiner::Vector,
            MPI_COMBINER_HVECTOR => Combiner::Hvector,
            MPI_COMBINER_INDEXED => Combiner::Indexed,
            MPI_COMBINER_HINDEXED => Combiner::Hindexed,
            MPI_COMBINER_INDEXED_BLOCK => Combiner::IndexedBlock,
            MPI_COMBINER_HINDEXED_BLOCK => Combiner::HindexedBlock,
            MPI_COMBINER_STRUCT => Combiner::Struct,
            MPI_COMBINER_SUBARRAY => Combiner::Subarray,
            MPI_COMBINER_DARRAY => Combiner::Darray,
            MPI_COMBINER_RESIZED => Combiner::Resized,
            other => {
                return Err(Failure::new(MPI_ERR_TYPE, format_args!("a datatype has the unknown combiner {other}")));
            }
        };
        derived(handle, combiner, &contents)
    }
}

unsafe fn derived(handle: MPI_Datatype, combiner: Combiner, contents: &Contents) -> Outcome<Shape> {
    // SAFETY: the caller's promise.
    let (size, extent) = unsafe { measure(handle) }?;
    let empty =
        Shape { bytes: Layout::contiguous(0), padded: None, extent, elements: Elements::None, is_predefined: false };
    if size == 0 {
        return Ok(empty);
    }
    // SAFETY: the contents keep their datatypes alive.
    let children = contents.types.iter().map(|&child| unsafe { shape(child) }).collect::<Outcome<Vec<_>>>()?;
    let recipe = Recipe::new(combiner, &contents.integers, &contents.addresses, &contents.counts, DIALECT);
    let layout = |pick: fn(&Shape) -> &Layout| {
        recipe.layout(&Vec::from_iter(children.iter().map(|child| (pick(child), child.extent))))
    };
    let bytes = layout(|child| &child.bytes)?;
    if bytes.len() != size {
        let cause = format!("the host describes {} bytes of a datatype whose size is {size}", bytes.len());
        return Err(Failure::new(MPI_ERR_TYPE, cause));
    }
    let used = children.iter().enumerate().filter(|(index, _)| recipe.uses(*index));
    Ok(Shape {
        bytes,
        padded: children.iter().any(|child| child.padded.is_some()).then(|| layout(Shape::whole)).transpose()?,
        elements: used.fold(Elements::None, |all, (_, child)| all.and(child.elements)),
        ..empty
    })
}

/// A constructor's arguments. Dropping them releases the datatypes among them.
struct Contents {
    combiner: c_int,
    integers: Vec<c_int>,
    addresses: Vec<MPI_Aint>,
    counts: Vec<MPI_Count>,
    types: Vec<MPI_Datatype>,
}

/// The combiner, and the numbers of integers, addresses, large counts and datatypes.
unsafe fn envelope(handle: MPI_Datatype) -> Outcome<(c_int, [usize; 4])> {
    let mut lens = [0; 4];
    let [integers, addresses, _counts, types] = &mut lens;
    // SAFETY: the caller's promise.
    let combiner = ask(|combiner| unsafe {
        #[cfg(large_counts)]
        return PMPI_Type_get_envelope_c(handle, integers, addresses, _counts, types, combiner);
        #[cfg(not(large_counts))]
        return PMPI_Type_get_envelope(handle, integers, addresses, types, combiner);
    })?;
    Ok((combiner, lens.map(|len| len as usize)))
}

impl Contents {
    unsafe fn of(handle: MPI_Datatype) -> Outcome<Self> {
        // SAFETY: the caller's promise.
        let (combiner, lens) = unsafe { envelope(handle) }?;
        let (mut integers, mut addresses) = (vec![0; lens[0]], vec![0; lens[1]]);
        let (mut counts, mut types) = (vec![0; lens[2]], vec![handles().datatype_null; lens[3]]);
        if combiner != MPI_COMBINER_NAMED {
            let [ni, na, _nc, nt] = lens.map(|len| len as _);
            let (i, a, _c, t) =
                (integers.as_mut_ptr(), addresses.as_mut_ptr(), counts.as_mut_ptr(), types.as_mut_ptr());
            #[cfg(large_counts)]
            // SAFETY: the arrays have the lengths that the envelope gave.
            passed_on(unsafe { PMPI_Type_get_contents_c(handle, ni, na, _nc, nt, i, a, _c, t) })?;
            #[cfg(not(large_counts))]
            // SAFETY: the arrays have the lengths that the envelope gave.
            passed_on(unsafe { PMPI_Type_get_contents(handle, ni, na, nt, i, a, t) })?;
        }
        Ok(Self { combiner, integers, addresses, counts, types })
    }

    /// Whether a Fortran precision and range select the x87 format.
    fn is_extended(&self) -> bool {
        let &[digits, range] = &self.integers[..] else { return false };
        digits <= EXTENDED_DIGITS && (digits > DOUBLE_DIGITS || range > -f64::MIN_10_EXP)
    }
}

impl Drop for Contents {
    fn drop(&mut self) {
        const PREDEFINED: [c_int; 5] = [
            MPI_COMBINER_NAMED,
            MPI_COMBINER_F90_INTEGER,
            MPI_COMBINER_F90_REAL,
            MPI_COMBINER_F90_COMPLEX,
            MPI_COMBINER_VALUE_INDEX,
        ];
        for child in &mut self.types {
            // SAFETY: the host gave us a reference to each derived datatype.
            unsafe {
                if envelope(*child).is_ok_and(|(combiner, _)| !PREDEFINED.contains(&combiner)) {
                    PMPI_Type_free(child);
                }
            }
        }
    }
}
