//! What is known of each datatype that the program has used.
//!
//! A derived datatype is decoded at its first use. The result is set as an attribute, whose delete callback takes it
//! out of the table before the host can reuse the handle.

use std::ffi::{CStr, c_int, c_void};
use std::ptr::null_mut;
use std::sync::OnceLock;

use osc::internal::ops::reduce::{Kind, Reduction};
use osc::{Layout, Op};
use parking_lot::Mutex;

use crate::decode::{self, Elements, Shape};
use crate::element::{Element, OPS};
use crate::failure::{Failure, Outcome, ask, passed_on};
use crate::ffi::*;
use crate::host::{Host, not_copied};
use crate::table::Table;

static TYPES: Table<Datatype> = Table::new();
static KEYVAL: OnceLock<c_int> = OnceLock::new();

pub struct Datatype {
    /// Its size, if any number of it is one block at offset 0. Else 0.
    pub dense: usize,
    /// For a predefined type that compare-and-swap applies to.
    pub comparable: Option<Kind>,
    /// By operator, for a predefined type that is one element.
    reductions: [Option<Reduction>; OPS.len()],
    pub shape: Shape,
    key: usize,
}

impl Datatype {
    fn new(handle: MPI_Datatype, shape: Shape) -> Box<Self> {
        let size = shape.bytes.len();
        let is_dense = shape.extent == size as isize && shape.bytes.blocks().eq(std::iter::once(0..shape.extent));
        let element = shape.elements.one().filter(|_| shape.is_predefined);
        let whole = |reduction: &Reduction| is_dense && reduction.size() == size;
        Box::new(Self {
            dense: if is_dense { size } else { 0 },
            comparable: element.filter(|element| element.is_comparable()).map(|element| element.kind),
            reductions: OPS.map(|(op, _)| element?.allows(op).filter(whole)),
            shape,
            key: handle.key(),
        })
    }

    /// The reduction, if items of this type are its packed elements.
    #[inline(always)]
    pub fn packed(&self, op: Op) -> Option<Reduction> {
        *self.reductions.get(op as usize)?
    }

    /// The datatype, if it has been seen before.
    #[inline(always)]
    pub unsafe fn known<'a>(handle: MPI_Datatype) -> Option<&'a Self> {
        // SAFETY: an entry lasts as long as its handle.
        unsafe { TYPES.get(handle.key()) }
    }

    #[inline]
    pub unsafe fn get<'a>(handle: MPI_Datatype) -> Outcome<&'a Self> {
        // SAFETY: the caller's promise.
        unsafe { Self::known(handle).map_or_else(|| Self::learn(handle), Ok) }
    }

    #[cold]
    unsafe fn learn<'a>(handle: MPI_Datatype) -> Outcome<&'a Self> {
        // A second attribute would delete the first while it is in use.
        static LEARNING: Mutex<()> = Mutex::new(());
        if handle == handles().datatype_null || handle.key() == 0 {
            return Err(Failure::new(MPI_ERR_TYPE, "a datatype is MPI_DATATYPE_NULL"));
        }
        let (host, _alone) = (Host::get()?, LEARNING.lock());
        // SAFETY: the caller's promise. The attribute owns the box.
        unsafe {
            if let Some(known) = Self::known(handle) {
                return Ok(known);
            }
            if !host.accepts(handle) {
                return Err(Failure::new(MPI_ERR_TYPE, "a datatype is not valid, or has not been committed"));
            }
            let datatype = Box::into_raw(Self::new(handle, decode::shape(handle)?));
            if !(*datatype).shape.is_predefined {
                let set = passed_on(PMPI_Type_set_attr(handle, *KEYVAL.wait(), datatype.cast()));
                set.inspect_err(|_| drop(Box::from_raw(datatype)))?;
            }
            TYPES.insert(handle.key(), datatype);
            Ok(&*datatype)
        }
    }

    /// The bytes of `count` items. With `whole`, elements include the holes inside them.
    pub fn layout(&self, count: usize, whole: bool) -> Outcome<Layout> {
        let item = if whole { self.shape.whole() } else { &self.shape.bytes };
        Ok(item.clone().repeat(count, self.shape.extent)?)
    }
}

unsafe extern "C" fn forget(_: MPI_Datatype, _: c_int, value: *mut c_void, _: *mut c_void) -> c_int {
    // SAFETY: `learn` set the attribute to a box, and the datatype is no longer in use.
    let datatype = unsafe { Box::from_raw(value.cast::<Datatype>()) };
    TYPES.remove(datatype.key, &raw const *datatype);
    MPI_SUCCESS
}

/// Makes the predefined datatypes known.
pub fn register() -> Outcome {
    // SAFETY: MPI is running, the callbacks have the types that it asks for, and the list is a constant.
    unsafe {
        let keyval = ask(|key| PMPI_Type_create_keyval(Some(not_copied), Some(forget), key, null_mut()))?;
        KEYVAL.get_or_init(|| keyval);
        let mut count = 0;
        let list = osc_named_types(&raw mut count);
        for named in std::slice::from_raw_parts(list, count) {
            // A host may lack an optional type, or give two names one handle.
            if named.type_ == handles().datatype_null || Datatype::known(named.type_).is_some() {
                continue;
            }
            let name = CStr::from_ptr(named.name).to_str().unwrap_or_default();
            let shape = match named.class_ {
                OSC_PAIR => decode::pair(name, named.type_, named.value, named.index)?,
                class => decode::scalar(named.type_, |size| Element::new(name, class, size))?,
            };
            if !matches!(shape.elements, Elements::None) {
                TYPES.insert(named.type_.key(), Box::into_raw(Datatype::new(named.type_, shape)));
            }
        }
    }
    Ok(())
}
