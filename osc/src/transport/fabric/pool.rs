//! Registered bounce buffers in three sizes. They are made on demand and kept until the link closes.

use std::ffi::c_void;

use memmap2::{MmapMut, MmapRaw};
use osc_libfabric_sys as sys;

use super::domain::Domain;
use super::limits::MAX_MESSAGE;
use crate::transport::link::COPIED_WRITE;
use crate::{Error, Result};

const SIZES: [usize; 3] = [512, COPIED_WRITE + 256, MAX_MESSAGE];

/// Buffers are mapped and registered this many bytes at a time.
const SLAB: usize = 8 * MAX_MESSAGE;

/// The sole right to a piece of a slab.
pub struct Buffer {
    pub start: *mut u8,
    pub descriptor: *mut c_void,
    class: usize,
}

impl Buffer {
    pub fn capacity(&self) -> usize {
        SIZES[self.class]
    }
}

#[derive(Default)]
pub struct Pool {
    /// Stacks, so that the warmest buffer is used next.
    free: [Vec<Buffer>; SIZES.len()],
    /// Whole pages, so that pinning them affects no other data.
    slabs: Vec<MmapRaw>,
}

impl Pool {
    /// A buffer of at least `len` bytes, which is at most [`MAX_MESSAGE`].
    ///
    /// # Safety
    /// The pool is always given the same domain, and outlives its endpoint.
    pub unsafe fn take(&mut self, domain: &mut Domain, len: usize) -> Result<Buffer> {
        let class = SIZES.iter().position(|&size| len <= size).expect("callers check the length");
        if self.free[class].is_empty() {
            let slab = MmapMut::map_anon(SLAB)
                .map(MmapRaw::from)
                .map_err(|error| Error::OutOfMemory { bytes: SLAB, reason: error.to_string() })?;
            let (base, local) = (slab.as_mut_ptr(), sys::FI_SEND | sys::FI_RECV | sys::FI_READ | sys::FI_WRITE);
            // SAFETY: the slab lasts as long as the pool, and so longer than the endpoint.
            let descriptor = unsafe { domain.register(base, SLAB, local) }?.descriptor;
            self.slabs.push(slab);
            let starts = (0..SLAB / SIZES[class]).rev().map(|index| base.wrapping_add(index * SIZES[class]));
            self.free[class].extend(starts.map(|start| Buffer { start, descriptor, class }));
        }
        Ok(self.free[class].pop().expect("the list was just filled"))
    }

    pub fn give(&mut self, buffer: Buffer) {
        self.free[buffer.class].push(buffer);
    }
}
