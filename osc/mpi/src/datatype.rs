//! What is known of each datatype that the program has used.
//!
//! A decoded datatype is set as an attribute, whose delete callback takes it out of the table before the host can reuse
//! the handle. That costs more than decoding a small one, and many are made for a single call. So a small one is kept
//! only now and then: one that is used again and again is soon kept, and the others pay a fraction.

use std::borrow::Cow;
use std::ffi::{CStr, c_int, c_void};
use std::ptr::null_mut;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicI32, AtomicU32};

use osc::Op;
use osc::internal::ops::reduce::{Kind, Reduction};
use parking_lot::Mutex;

use crate::decode::{self, Elements, Shape};
use crate::element::{Element, OPS};
use crate::failure::{Failure, Outcome, ask, passed_on};
use crate::ffi::*;
use crate::host::{Host, not_copied};
use crate::table::Table;

static TYPES: Table<Datatype> = Table::new();
static KEYVAL: AtomicI32 = AtomicI32::new(MPI_KEYVAL_INVALID);

/// A datatype is small up to this [`Shape::effort`].
const SMALL: usize = 48;

/// One in this many small ones is kept. It is prime, so that no cycle of calls keeps missing a datatype.
const KEEP_ONE_IN: u32 = 31;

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
        let dense = shape.dense_size().unwrap_or(0);
        let element = shape.elements.one().filter(|_| shape.is_predefined);
        let whole = |reduction: &Reduction| reduction.size() == dense;
        Box::new(Self {
            dense,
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

    /// The shape of any datatype.
    #[inline]
    pub unsafe fn shape_of<'a>(handle: MPI_Datatype) -> Outcome<Cow<'a, Shape>> {
        // SAFETY: the caller vouches for the handle.
        unsafe { Self::known(handle).map_or_else(|| Self::learn(handle), |known| Ok(Cow::Borrowed(&known.shape))) }
    }

    unsafe fn learn<'a>(handle: MPI_Datatype) -> Outcome<Cow<'a, Shape>> {
        static DECODED: AtomicU32 = AtomicU32::new(0);
        if handle == handles().datatype_null || handle.key() == 0 {
            return Err(Failure::new(MPI_ERR_TYPE, "a datatype is MPI_DATATYPE_NULL"));
        }
        // SAFETY: the caller vouches for the handle.
        unsafe {
            if !Host::with(|host| Ok(host.accepts(handle)))? {
                return Err(Failure::new(MPI_ERR_TYPE, "a datatype is not valid, or has not been committed"));
            }
            let shape = decode::shape(handle)?;
            // Threads may lose each other's counts, which does no harm.
            let decoded = DECODED.load(Relaxed) + 1;
            DECODED.store(decoded % KEEP_ONE_IN, Relaxed);
            if shape.is_predefined || shape.effort > SMALL || decoded == KEEP_ONE_IN {
                return Self::keep(handle, shape).map(|kept| Cow::Borrowed(&kept.shape));
            }
            Ok(Cow::Owned(shape))
        }
    }

    #[cold]
    unsafe fn keep<'a>(handle: MPI_Datatype, shape: Shape) -> Outcome<&'a Self> {
        // A second attribute would delete the first while it is in use.
        static KEEPING: Mutex<()> = Mutex::new(());
        let _alone = KEEPING.lock();
        // SAFETY: the caller vouches for the handle. The attribute owns the box.
        unsafe {
            if let Some(known) = Self::known(handle) {
                return Ok(known);
            }
            let datatype = Box::into_raw(Self::new(handle, shape));
            if !(*datatype).shape.is_predefined {
                let set = passed_on(PMPI_Type_set_attr(handle, KEYVAL.load(Relaxed), datatype.cast()));
                set.inspect_err(|_| drop(Box::from_raw(datatype)))?;
            }
            TYPES.insert(handle.key(), datatype);
            Ok(&*datatype)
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
pub fn register() -> Outcome {
    // SAFETY: MPI is running, the callbacks have the types that it asks for, and the list is a constant.
    unsafe {
        let keyval = ask(|key| PMPI_Type_create_keyval(Some(not_copied), Some(forget), key, null_mut()))?;
        KEYVAL.store(keyval, Relaxed);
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
