//! The datatypes whose shapes are kept: the predefined ones, and those that the program has used.
//!
//! A derived one is set as an attribute, whose delete callback takes it out of the table before the host can reuse the
//! handle.

use std::ffi::{CStr, c_int, c_void};
use std::ptr::null_mut;
use std::sync::atomic::AtomicI32;
use std::sync::atomic::Ordering::Relaxed;

use osc::Op;
use osc::internal::host::not_copied;
use osc::internal::ops::atomic::Simple;
use osc::internal::ops::datatype::Rows;
use osc::internal::ops::reduce::{Kind, Reduction};
use parking_lot::Mutex;

use crate::element::OPS;
use crate::failure::{Outcome, ask, passed_on};
use crate::ffi::*;
use crate::shapes::{self, Elements, Shape};
use crate::table::Table;

static TYPES: Table<Datatype> = Table::new();
static KEYVAL: AtomicI32 = AtomicI32::new(MPI_KEYVAL_INVALID);

pub struct Datatype {
    /// Its size, if any number of it is one block at offset 0. Else 0.
    pub dense: usize,
    /// For a predefined type that compare-and-swap applies to.
    pub comparable: Option<Kind>,
    /// By operator, for a predefined type that is one element.
    reductions: [Option<Reduction>; OPS.len()],
    /// Those of them that need no kernel.
    simple: [Option<Simple>; OPS.len()],
    /// By operator, for a type whose elements are all alike.
    of_elements: [Option<Reduction>; OPS.len()],
    /// One item, if it is rows of elements that have no holes.
    pub rows: Option<Rows>,
    pub shape: Shape,
    key: usize,
}

impl Datatype {
    fn new(handle: MPI_Datatype, shape: Shape) -> Box<Self> {
        let dense = shape.dense_size().unwrap_or(0);
        let element = shape.elements.one().filter(|_| shape.is_predefined);
        let of_elements = OPS.map(|(op, _)| shape.elements.one()?.allows(op));
        let whole = |reduction: &Reduction| shape.is_predefined && reduction.size() == dense;
        Box::new(Self {
            dense,
            comparable: element.filter(|element| element.is_comparable()).map(|element| element.kind),
            reductions: of_elements.map(|reduction| reduction.filter(whole)),
            simple: of_elements.map(|reduction| reduction.filter(whole).and_then(Simple::of)),
            of_elements,
            rows: Rows::of(&shape.bytes).filter(|_| shape.padded.is_none()),
            shape,
            key: handle.key(),
        })
    }

    /// The reduction, if items of this type are its packed elements.
    #[inline(always)]
    pub fn packed(&self, op: Op) -> Option<Reduction> {
        *self.reductions.get(op as usize)?
    }

    #[inline(always)]
    pub fn simple(&self, op: Op) -> Option<Simple> {
        *self.simple.get(op as usize)?
    }

    /// The reduction of its elements, if they are all alike and MPI defines it.
    #[inline(always)]
    pub fn reduction(&self, op: Op) -> Option<Reduction> {
        *self.of_elements.get(op as usize)?
    }

    /// Whether the elements of both are all alike.
    #[inline(always)]
    pub fn has_elements_of(&self, other: &Self) -> bool {
        matches!((&self.shape.elements, &other.shape.elements), (Elements::One(own), Elements::One(its)) if own == its)
    }

    /// The datatype, if it has been seen before.
    #[inline(always)]
    pub unsafe fn known<'a>(handle: MPI_Datatype) -> Option<&'a Self> {
        // SAFETY: an entry lasts as long as its handle.
        unsafe { TYPES.get(handle.key()) }
    }

    /// The same, but it may miss one.
    #[inline(always)]
    pub unsafe fn at_home<'a>(handle: MPI_Datatype) -> Option<&'a Self> {
        // SAFETY: an entry lasts as long as its handle.
        unsafe { TYPES.at_home(handle.key()) }
    }

    #[cold]
    pub unsafe fn keep(handle: MPI_Datatype, shape: &Shape) -> Outcome {
        // A second attribute would delete the first while it is in use.
        static KEEPING: Mutex<()> = Mutex::new(());
        let _alone = KEEPING.lock();
        // SAFETY: the caller vouches for the handle. The attribute owns the box.
        unsafe {
            if Self::known(handle).is_some() {
                return Ok(());
            }
            let datatype = Box::into_raw(Self::new(handle, shape.clone()));
            if !(*datatype).shape.is_predefined {
                let set = passed_on(PMPI_Type_set_attr(handle, KEYVAL.load(Relaxed), datatype.cast()));
                set.inspect_err(|_| drop(Box::from_raw(datatype)))?;
            }
            TYPES.insert(handle.key(), datatype);
            Ok(())
        }
    }
}

unsafe extern "C-unwind" fn forget(_: MPI_Datatype, _: c_int, value: *mut c_void, _: *mut c_void) -> c_int {
    // SAFETY: `keep` set the attribute to a box, and the datatype is no longer in use.
    let datatype = unsafe { Box::from_raw(value.cast::<Datatype>()) };
    TYPES.remove(datatype.key, &raw const *datatype);
    MPI_SUCCESS
}

/// Makes the predefined datatypes known.
pub fn register(host_has: impl Fn(&osc_named) -> bool) -> Outcome {
    // SAFETY: MPI is running, the callbacks have the types that it asks for, and the list is a constant.
    unsafe {
        let keyval = ask(|key| PMPI_Type_create_keyval(Some(not_copied), Some(forget), key, null_mut()))?;
        KEYVAL.store(keyval, Relaxed);
        let mut count = 0;
        let list = osc_named_types(&raw mut count);
        for named in std::slice::from_raw_parts(list, count) {
            // A host may lack an optional type, or give two names one handle.
            if !host_has(named) || Datatype::known(named.type_).is_some() {
                continue;
            }
            let name = CStr::from_ptr(named.name).to_str().unwrap_or_default();
            let shape = match named.class_ {
                OSC_PAIR => match (Datatype::known(named.value), Datatype::known(named.index)) {
                    (Some(value), Some(index)) => shapes::pair(name, named.type_, &value.shape, &index.shape)?,
                    _ => shapes::opaque(named.type_)?,
                },
                class => shapes::scalar(name, class, named.type_)?,
            };
            if !matches!(shape.elements, Elements::None) {
                TYPES.insert(named.type_.key(), Box::into_raw(Datatype::new(named.type_, shape)));
            }
        }
    }
    Ok(())
}
