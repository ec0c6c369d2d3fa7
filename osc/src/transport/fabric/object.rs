//! The owner of one of libfabric's objects.

use std::ptr::{self, NonNull};

use osc_libfabric_sys::{self as sys, Library};

use super::errors::check;
use crate::{Error, Result};

/// An open libfabric object, closed when dropped. `T` begins with a `fid`.
pub struct Object<T>(NonNull<T>);

impl<T> Object<T> {
    /// Takes an object that libfabric has just opened.
    pub fn new(object: NonNull<T>) -> Self {
        Self(object)
    }

    /// Takes the object that `open`, which is libfabric's function `call`, stores through its argument.
    pub fn open(library: &Library, call: &str, open: impl FnOnce(*mut *mut T) -> i32) -> Result<Self> {
        let mut object = ptr::null_mut();
        check(library, call, open(&mut object))?;
        NonNull::new(object).map(Self).ok_or_else(|| Error::fabric(format_args!("{call} returned nothing")))
    }

    pub fn get(&self) -> *mut T {
        self.0.as_ptr()
    }

    pub fn fid(&self) -> *mut sys::fid {
        self.get().cast()
    }
}

impl<T> Drop for Object<T> {
    fn drop(&mut self) {
        // SAFETY: the object is open, and is not used again.
        unsafe { sys::fi_close(self.fid()) };
    }
}
