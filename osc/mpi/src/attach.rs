//! `MPI_Win_attach` and `MPI_Win_detach`, with the memory that programs attach twice.
//!
//! The engine's regions never overlap. A second attachment adds regions for the bytes that are new, and holds on to
//! those that it overlaps. A region is detached when the last attachment that holds it is.

use std::collections::BTreeMap;
use std::ffi::c_void;

use osc::Error;
use osc::internal::{Core, Lapse};

use crate::create::checked_size;
use crate::failure::{Blame, Outcome};
use crate::ffi::*;
use crate::window::{core, state};

/// The attachments of one window that overlap others. It is empty in a correct program.
#[derive(Default)]
pub struct Overlaps {
    /// By address, for each of them: the starts of the regions that it holds.
    attachments: BTreeMap<u64, Vec<Vec<u64>>>,
    /// By start, for each of those regions.
    holders: BTreeMap<u64, Holders>,
}

struct Holders {
    overlapping: usize,
    /// Whether the attachment that made it, whole, is still there.
    first: bool,
}

impl Overlaps {
    /// # Safety
    /// As for [`Core::attach`].
    unsafe fn attach(&mut self, core: &Core, base: *mut u8, len: usize) -> Outcome {
        let (address, end) = (base.addr() as u64, (base.addr() as u64).saturating_add(len as u64));
        let (mut held, mut next) = (Vec::new(), address);
        for (start, size) in core.regions_within(address, len).into_iter().chain([(end, 0)]) {
            if next < start {
                // SAFETY: the gap is part of the caller's memory.
                unsafe { core.attach(base.with_addr(next as usize), (start - next) as usize) }?;
                self.holders.insert(next, Holders { overlapping: 1, first: false });
                held.push(next);
            }
            if size != 0 {
                self.holders.entry(start).or_insert(Holders { overlapping: 0, first: true }).overlapping += 1;
                held.push(start);
            }
            next = start + size;
        }
        self.attachments.entry(address).or_default().push(held);
        Ok(())
    }

    /// Ends the last attachment at `address`, if that is one of these or is held by one. Says whether it was.
    fn detach(&mut self, core: &Core, address: u64) -> Outcome<bool> {
        let Some(mut at_address) = self.attachments.remove(&address) else {
            let holders = self.holders.get_mut(&address);
            return Ok(holders.is_some_and(|holders| std::mem::replace(&mut holders.first, false)));
        };
        let held = at_address.pop().unwrap_or_default();
        if !at_address.is_empty() {
            self.attachments.insert(address, at_address);
        }
        for start in held {
            let mut holders = self.holders.remove(&start).expect("a held region has its holders");
            holders.overlapping -= 1;
            if holders.overlapping != 0 {
                self.holders.insert(start, holders);
            } else if !holders.first {
                core.detach(start)?;
            }
        }
        Ok(true)
    }
}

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
        let is_held = overlaps.holders.contains_key(&address);
        drop(overlaps);
        match if is_held { Err(Error::UnknownRegion { address }) } else { core.detach(address) } {
            Err(Error::UnknownRegion { .. }) if core.tolerates(Lapse::UnknownDetach) => Ok(()),
            outcome => Ok(outcome?),
        }
    }
}
