//! `MPI_Win_attach` and `MPI_Win_detach`.

use std::ffi::c_void;

use osc::Error;
use osc::internal::Lapse;

use crate::create::checked_size;
use crate::failure::Blame;
use crate::ffi::*;
use crate::window::{core, state};

export! {
    fn MPI_Win_attach(win: MPI_Win, base: *mut c_void, size: MPI_Aint) => Blame::Win(win), {
        let (core, len) = (core(win)?, checked_size(size)?);
        match core.attach(base.cast(), len) {
            Err(Error::Overlap { .. }) if core.tolerates(Lapse::AttachedTwice) => {
                state(win)?.overlaps.lock().attach(core, base.cast(), len)
            }
            outcome => Ok(outcome?),
        }
    }

    fn MPI_Win_detach(win: MPI_Win, base: *const c_void) => Blame::Win(win), {
        let (core, address) = (core(win)?, base.addr() as u64);
        let mut overlaps = state(win)?.overlaps.lock();
        if overlaps.detach(core, address)? {
            return Ok(());
        }
        let is_held = overlaps.holds(address);
        drop(overlaps);
        match if is_held { Err(Error::UnknownRegion { address }) } else { core.detach(address) } {
            Err(Error::UnknownRegion { .. }) if core.tolerates(Lapse::UnknownDetach) => Ok(()),
            outcome => Ok(outcome?),
        }
    }
}
