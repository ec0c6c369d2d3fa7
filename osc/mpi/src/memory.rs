//! `MPI_Alloc_mem` on the shared heap, so that neighbours can map windows over it.

use std::alloc::{self, Layout};
use std::collections::BTreeMap;
use std::ffi::c_void;

use osc::internal::natural_alignment;
use parking_lot::Mutex;
use shm_segment::{Block, Heap};

use crate::create::checked_size;
use crate::failure::{Blame, Failure, Outcome, output, passed_on};
use crate::ffi::*;
use crate::hints::Hints;

/// As good as `malloc`'s.
const LEAST_ALIGNMENT: usize = 16;

enum Allocation {
    Shared {
        _block: Block,
    },
    /// Where the shared heap has no room. Windows over it work, by slower paths.
    Private(Layout),
}

static LIVE: Mutex<BTreeMap<usize, Allocation>> = Mutex::new(BTreeMap::new());

fn allocate(len: usize, align: usize) -> Outcome<*mut u8> {
    let align = align.max(natural_alignment(len)).max(LEAST_ALIGNMENT);
    let (pointer, allocation) = match Heap::global().and_then(|heap| heap.allocate(len, align)) {
        Ok(block) => (block.as_ptr(), Allocation::Shared { _block: block }),
        Err(error) => {
            let layout = Layout::from_size_align(len.max(1), align).ok();
            // SAFETY: the size is not 0.
            let private = layout.map(|layout| (unsafe { alloc::alloc(layout) }, Allocation::Private(layout)));
            private.filter(|private| !private.0.is_null()).ok_or_else(|| Failure::new(MPI_ERR_NO_MEM, error))?
        }
    };
    LIVE.lock().insert(pointer.addr(), allocation);
    Ok(pointer)
}

unsafe fn free(base: *mut c_void) -> Outcome {
    let allocation = LIVE.lock().remove(&base.addr());
    // SAFETY: private memory is freed as it was allocated, and any other is the host's by the caller's promise.
    unsafe {
        match allocation {
            Some(Allocation::Shared { .. }) => {}
            Some(Allocation::Private(layout)) => alloc::dealloc(base.cast(), layout),
            None if Heap::global().is_ok_and(|heap| heap.segment().offset_of(base.addr()).is_some()) => {
                let cause = format!("{base:p} is not from MPI_Alloc_mem, or has been freed already");
                return Err(Failure::new(MPI_ERR_BASE, cause));
            }
            None => passed_on(next!(PMPI_Free_mem(base => *mut c_void)))?,
        }
    }
    Ok(())
}

export! {
    fn MPI_Alloc_mem(size: MPI_Aint, info: MPI_Info, base: *mut c_void) => Blame::Nobody, {
        let (len, place) = (checked_size(size)?, output(base.cast(), "baseptr")?);
        *place = allocate(len, Hints::at_creation(info, MPI_WIN_FLAVOR_ALLOCATE)?.alignment())?;
        Ok(())
    }

    fn MPI_Free_mem(base: *mut c_void) => Blame::Nobody, {
        free(base)
    }
}
