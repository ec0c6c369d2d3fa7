//! What a target has refused, kept until those who should hear of it have.
//!
//! A refused fetch belongs to the call, request or scope that waits for its result, and to nobody else. An operation
//! that nobody waits for is reported by the calls that complete it: to each thread, by its next flush or by the end
//! of the epoch.

use std::num::NonZeroU64;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::{self, ThreadId};

use hashbrown::HashMap;

use super::wire::Fault;

/// Names one call, request or scope that waits for its operations. No two in a process are equal.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Waiter(NonZeroU64);

impl Waiter {
    /// A new name.
    #[inline]
    pub fn unique() -> Self {
        static MADE: AtomicU64 = AtomicU64::new(0);
        Self(NonZeroU64::MIN.saturating_add(MADE.fetch_add(1, Relaxed)))
    }
}

/// Who asks for a fault.
#[derive(Clone, Copy, Debug)]
pub enum Asker {
    /// One who has waited for its own operations.
    Waiter(Waiter),
    /// A flush, which covers the operations of all threads.
    Flush,
    /// The call that ends the epoch.
    EndOfEpoch,
}

/// See the module.
#[derive(Default)]
pub(super) struct Faults {
    awaited: HashMap<Waiter, Fault>,
    /// With the threads that have been told.
    unawaited: Option<(Fault, Vec<ThreadId>)>,
}

impl Faults {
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
            Asker::Flush => {
                let (fault, told) = self.unawaited.as_mut()?;
                let me = thread::current().id();
                if told.contains(&me) {
                    return None;
                }
                told.push(me);
                Some(*fault)
            }
            Asker::EndOfEpoch => {
                let (fault, told) = self.unawaited.take()?;
                (!told.contains(&thread::current().id())).then_some(fault)
            }
        }
    }
}
