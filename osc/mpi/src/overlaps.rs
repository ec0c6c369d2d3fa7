//! The memory that programs attach twice.
//!
//! The engine's regions never overlap. A second attachment adds regions for the bytes that are new, and holds on to
//! those that it overlaps. A region is detached when the last attachment that holds it is.

use std::collections::BTreeMap;

use osc::internal::Core;

use crate::failure::Outcome;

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
    pub unsafe fn attach(&mut self, core: &Core, base: *mut u8, len: usize) -> Outcome {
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

    /// Whether one of them holds the region that starts at `address`.
    pub fn holds(&self, address: u64) -> bool {
        self.holders.contains_key(&address)
    }

    /// Ends the last attachment at `address`, if that is one of these or is held by one. Says whether it was.
    pub fn detach(&mut self, core: &Core, address: u64) -> Outcome<bool> {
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
