//! The arguments with which a derived datatype was made.

use std::ffi::c_int;

use smallvec::{SmallVec, smallvec};

use crate::failure::{Outcome, ask, passed_on};
use crate::ffi::*;

/// A constructor's arguments. The datatypes among them are valid for as long as this is, and the datatype itself.
pub struct Contents {
    pub handle: MPI_Datatype,
    pub combiner: c_int,
    pub integers: SmallVec<[c_int; 16]>,
    pub addresses: SmallVec<[MPI_Aint; 2]>,
    pub counts: SmallVec<[MPI_Count; 2]>,
    pub types: SmallVec<[MPI_Datatype; 2]>,
    /// Whether it has a reference to each derived one, which it must give up.
    owns_types: bool,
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
    #[inline(always)]
    pub unsafe fn of(handle: MPI_Datatype) -> Outcome<Self> {
        // SAFETY: the caller vouches for the handle.
        let (combiner, [integers, addresses, counts, types]) = unsafe { envelope(handle) }?;
        let mut contents = Self {
            handle,
            combiner,
            integers: smallvec![0; integers],
            addresses: smallvec![0; addresses],
            counts: smallvec![0; counts],
            types: smallvec![handles().datatype_null; types],
            owns_types: false,
        };
        if combiner != MPI_COMBINER_NAMED {
            // SAFETY: the arrays have the lengths that the envelope gave.
            unsafe { contents.fill() }?;
        }
        Ok(contents)
    }

    unsafe fn fill(&mut self) -> Outcome {
        let [ni, na, _nc, nt] =
            [self.integers.len(), self.addresses.len(), self.counts.len(), self.types.len()].map(|len| len as _);
        let (i, a, t) = (self.integers.as_mut_ptr(), self.addresses.as_mut_ptr(), self.types.as_mut_ptr());
        // SAFETY: the caller has made room for all that these write.
        unsafe {
            #[cfg(all(open_mpi, not(large_counts)))]
            if let Some(get_arguments) = open_mpi::get_arguments() {
                let (mut ni, mut na, mut nt) = (ni, na, nt);
                return passed_on(get_arguments(
                    self.handle,
                    1,
                    &mut ni,
                    i,
                    &mut na,
                    a,
                    &mut nt,
                    t,
                    std::ptr::null_mut(),
                ));
            }
            #[cfg(large_counts)]
            passed_on(PMPI_Type_get_contents_c(self.handle, ni, na, _nc, nt, i, a, self.counts.as_mut_ptr(), t))?;
            #[cfg(not(large_counts))]
            passed_on(PMPI_Type_get_contents(self.handle, ni, na, nt, i, a, t))?;
        }
        self.owns_types = true;
        Ok(())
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
        if !self.owns_types {
            return;
        }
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

/// Open MPI's `MPI_Type_get_contents` duplicates each datatype that it lists, at a kilobyte and microseconds apiece.
/// The function under it, which the library exports, lists the datatypes themselves. Its form is that of versions 4
/// and 5, which have no large counts.
#[cfg(all(open_mpi, not(large_counts)))]
mod open_mpi {
    use std::sync::OnceLock;

    use super::*;

    type GetArguments = unsafe extern "C" fn(
        datatype: MPI_Datatype,
        which: c_int,
        &mut c_int,
        *mut c_int,
        &mut c_int,
        *mut MPI_Aint,
        &mut c_int,
        *mut MPI_Datatype,
        combiner: *mut c_int,
    ) -> c_int;

    pub fn get_arguments() -> Option<GetArguments> {
        static FOUND: OnceLock<Option<GetArguments>> = OnceLock::new();
        // SAFETY: the name is a C string, and the symbol is null or a function of that type.
        *FOUND.get_or_init(|| unsafe {
            std::mem::transmute(libc::dlsym(libc::RTLD_NEXT, c"ompi_datatype_get_args".as_ptr()))
        })
    }
}
