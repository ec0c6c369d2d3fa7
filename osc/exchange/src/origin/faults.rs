//! What a target has refused, kept until those who should hear of it have.
//!
//! A refused fetch belongs to the call, request or scope that waits for its result, and to nobody else. An operation
//! that nobody waits for is reported by the calls that complete it: to each thread, by its next flush or by the end
//! of the epoch.

use rustc_hash::FxHashMap;

use crate::operation::{Asker, Caller, Fault, Waiter};

#[derive(Default)]
pub(super) struct Faults {
    awaited: FxHashMap<Waiter, Fault>,
    /// With the threads that have been told.
    unawaited: Option<(Fault, Vec<Caller>)>,
}

impl Faults {
    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.awaited.is_empty() && self.unawaited.is_none()
    }

    /// Of several faults that one call would report, the first is kept.
    pub(super) fn add(&mut self, waiter: Option<Waiter>, fault: Fault) {
        if let Some(waiter) = waiter {
            self.awaited.entry(waiter).or_insert(fault);
        } else if self.unawaited.as_ref().is_none_or(|(_, told)| !told.is_empty()) {
            self.unawaited = Some((fault, Vec::new()));
        }
    }

    pub(super) fn take(&mut self, asker: Asker) -> Option<Fault> {
        match asker {
            Asker::Waiter(waiter) => self.awaited.remove(&waiter),
            Asker::Flush(caller) => {
                let (fault, told) = self.unawaited.as_mut()?;
                if told.contains(&caller) {
                    return None;
                }
                told.push(caller);
                Some(*fault)
            }
            Asker::EndOfEpoch(caller) => {
                let (fault, told) = self.unawaited.take()?;
                (!told.contains(&caller)).then_some(fault)
            }
        }
    }
}
