//! Asking the host how a datatype was made.

use std::ffi::c_int;

use osc::Layout;
use osc::internal::ops::datatype::{Combiner, Dialect, Recipe};
use osc::internal::ops::nesting::{self, Decoder, Opened};

use crate::contents::Contents;
use crate::datatype::Datatype;
use crate::element::Element;
use crate::failure::{Failure, Outcome, ask};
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
    padded: Option<Box<Layout>>,
    pub extent: isize,
    pub elements: Elements,
    pub is_predefined: bool,
    /// How many numbers and datatypes had to be read to decode it.
    pub effort: usize,
}

impl Shape {
    /// The bytes of `count` items. With `whole`, elements include the holes inside them.
    #[inline]
    pub fn layout(&self, count: usize, whole: bool) -> Outcome<Layout> {
        let item = if whole { self.whole() } else { &self.bytes };
        Ok(item.clone().repeat(count, self.extent)?)
    }

    /// Its size, if any number of it is one block at offset 0.
    pub fn dense_size(&self) -> Option<usize> {
        let size = self.bytes.len();
        (self.extent == size as isize && self.bytes.blocks().eq(std::iter::once(0..self.extent))).then_some(size)
    }

    /// The layout in whole elements, which reductions need.
    pub fn whole(&self) -> &Layout {
        self.padded.as_deref().unwrap_or(&self.bytes)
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
    Ok(Shape { bytes: Layout::contiguous(size), padded: None, extent, elements, is_predefined: true, effort: 0 })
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
        padded: (offset != first).then(|| Layout::contiguous(offset + second).into()),
        extent,
        elements: Elements::One(Element::pair(name, value, index, offset + second)),
        is_predefined: true,
        effort: 0,
    })
}

unsafe fn opaque(handle: MPI_Datatype) -> Outcome<Shape> {
    // SAFETY: the caller's promise.
    unsafe { scalar(handle, |size| Element::new("this predefined datatype", OSC_OPAQUE, size)) }
}

/// Decodes any datatype.
pub unsafe fn shape(handle: MPI_Datatype) -> Outcome<Shape> {
    // SAFETY: the caller vouches for the handle.
    unsafe { nesting::decode::<ThisHost>(handle) }
}

struct ThisHost;

impl Decoder for ThisHost {
    type Handle = MPI_Datatype;
    type Contents = (Combiner, Contents);
    type Shape = Shape;
    type Error = Failure;

    fn key(handle: MPI_Datatype) -> usize {
        handle.key()
    }

    #[inline]
    unsafe fn open(handle: MPI_Datatype) -> Outcome<Opened<Shape, Self::Contents>> {
        // SAFETY: the caller vouches for the handle, and the contents keep their datatypes alive.
        unsafe {
            if let Some(known) = Datatype::known(handle) {
                return Ok(Opened::Known(known.shape.clone()));
            }
            let contents = Contents::of(handle)?;
            let Some(combiner) = constructor(contents.combiner) else {
                return predefined(&contents).map(Opened::Known);
            };
            // Most datatypes that are made for one call are made of one that is known.
            if let [only] = *contents.types
                && let Some(known) = Datatype::known(only)
            {
                return derived(handle, combiner, &contents, &[&known.shape]).map(Opened::Known);
            }
            Ok(Opened::Derived((combiner, contents)))
        }
    }

    fn children((_, contents): &Self::Contents) -> &[MPI_Datatype] {
        &contents.types
    }

    fn close((combiner, contents): &Self::Contents, children: &[&Shape]) -> Outcome<Shape> {
        // SAFETY: the datatype is being decoded, so it is valid.
        unsafe { derived(contents.handle, *combiner, contents, children) }
    }
}

fn constructor(combiner: c_int) -> Option<Combiner> {
    Some(match combiner {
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
        _ => return None,
    })
}

/// A predefined datatype that is not in the library's list.
unsafe fn predefined(contents: &Contents) -> Outcome<Shape> {
    let handle = contents.handle;
    // Whether a Fortran precision and range select the x87 format.
    let is_extended = matches!(*contents.integers, [digits, range]
        if digits <= EXTENDED_DIGITS && (digits > DOUBLE_DIGITS || range > -f64::MIN_10_EXP));
    // SAFETY: the caller vouches for the datatype, and the contents keep theirs alive.
    unsafe {
        let fortran = |name, class| scalar(handle, |size| Element::new(name, class, size));
        match contents.combiner {
            MPI_COMBINER_NAMED => opaque(handle),
            MPI_COMBINER_F90_INTEGER => fortran("a Fortran integer kind", OSC_SIGNED),
            MPI_COMBINER_F90_REAL => {
                fortran("a Fortran real kind", if is_extended { OSC_LONG_DOUBLE } else { OSC_REAL })
            }
            MPI_COMBINER_F90_COMPLEX => {
                fortran("a Fortran complex kind", if is_extended { OSC_LONG_DOUBLE_COMPLEX } else { OSC_COMPLEX })
            }
            MPI_COMBINER_VALUE_INDEX => pair("this pair", handle, contents.types[0], contents.types[1]),
            other => Err(Failure::new(MPI_ERR_TYPE, format_args!("a datatype has the unknown combiner {other}"))),
        }
    }
}

unsafe fn derived(
    handle: MPI_Datatype,
    combiner: Combiner,
    contents: &Contents,
    children: &[&Shape],
) -> Outcome<Shape> {
    // SAFETY: the caller's promise.
    let (size, extent) = unsafe { measure(handle) }?;
    let own_effort = contents.integers.len() + contents.addresses.len() + contents.counts.len() + children.len();
    let effort = children.iter().fold(own_effort, |effort, child| effort.saturating_add(child.effort));
    let empty = Shape {
        bytes: Layout::contiguous(0),
        padded: None,
        extent,
        elements: Elements::None,
        is_predefined: false,
        effort,
    };
    if size == 0 {
        return Ok(empty);
    }
    let recipe = Recipe::new(combiner, &contents.integers, &contents.addresses, &contents.counts, DIALECT);
    let layout = |pick: fn(&Shape) -> &Layout| match children {
        [only] => recipe.layout(&[(pick(only), only.extent)]),
        _ => recipe.layout(&Vec::from_iter(children.iter().map(|child| (pick(child), child.extent)))),
    };
    let bytes = layout(|child| &child.bytes)?;
    if bytes.len() != size {
        let cause = format!("the host describes {} bytes of a datatype whose size is {size}", bytes.len());
        return Err(Failure::new(MPI_ERR_TYPE, cause));
    }
    let used = children.iter().enumerate().filter(|(index, _)| recipe.uses(*index));
    Ok(Shape {
        bytes,
        padded: children
            .iter()
            .any(|child| child.padded.is_some())
            .then(|| layout(Shape::whole).map(Box::new))
            .transpose()?,
        elements: used.fold(Elements::None, |all, (_, child)| all.and(child.elements)),
        ..empty
    })
}
