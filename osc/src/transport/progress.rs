//! How far a channel has come, for threads that wait without the driver's lock. All writes are made under that lock.

use std::collections::BTreeMap;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use osc_exchange::{Loss, Number, Status};
use parking_lot::Mutex;

use crate::protocol::completion::Completion;

/// The last number with some property.
#[derive(Default)]
pub(super) struct Mark(AtomicU64);

impl Mark {
    #[inline(always)]
    pub(super) fn get(&self) -> Option<Number> {
        Number::new(self.0.load(Relaxed))
    }

    /// An operation may join a batch whose number is below that of a later transfer.
    #[inline(always)]
    pub(super) fn raise(&self, number: Number) {
        self.0.store(self.0.load(Relaxed).max(number.count()), Relaxed);
    }
}

/// What is to be done when a number completes, before anybody sees that.
pub(super) struct Sequel {
    pub(super) number: Number,
    /// The memory that it holds until then.
    pub(super) bytes: usize,
    pub(super) run: Box<dyn FnOnce() + Send>,
}

/// Things to do, each for a number. They are done in the order of those, and then of their coming.
#[derive(Default)]
struct Agenda {
    /// Most channels never have any.
    jobs: Mutex<Option<Box<Jobs>>>,
    has_jobs: AtomicBool,
}

#[derive(Default)]
struct Jobs {
    by_number: BTreeMap<(u64, u64), Sequel>,
    added: u64,
    bytes: usize,
}

impl Agenda {
    /// Gives the memory that the others hold.
    fn add(&self, job: Sequel) -> usize {
        let mut jobs = self.jobs.lock();
        let jobs = jobs.get_or_insert_default();
        let (held, place) = (jobs.bytes, (job.number.count(), jobs.added));
        jobs.added += 1;
        jobs.bytes += job.bytes;
        jobs.by_number.insert(place, job);
        self.has_jobs.store(true, Relaxed);
        held
    }

    #[inline]
    fn run_up_to(&self, count: u64) {
        if self.has_jobs.load(Relaxed) {
            self.run_jobs(count);
        }
    }

    #[cold]
    fn run_jobs(&self, count: u64) {
        let mut jobs = self.jobs.lock();
        let Some(jobs) = jobs.as_mut() else { return };
        while let Some(first) = jobs.by_number.first_entry().filter(|first| first.key().0 <= count) {
            let job = first.remove();
            jobs.bytes -= job.bytes;
            (job.run)();
        }
        self.has_jobs.store(!jobs.by_number.is_empty(), Relaxed);
    }
}

#[derive(Default)]
pub(super) struct Progress {
    pub(super) done: Completion<AtomicU64>,
    has_faults: AtomicBool,
    severed: OnceLock<Loss>,
    /// For just before a number is seen to be complete, and just after.
    sequels: Agenda,
    alarms: Agenda,
}

impl Progress {
    #[inline]
    pub(super) fn publish(&self, status: Status) {
        self.sequels.run_up_to(status.completed);
        // Whoever sees the number complete must see its fault.
        self.has_faults.store(status.has_faults, Relaxed);
        self.done.complete(status.completed);
        self.alarms.run_up_to(status.completed);
    }

    /// Runs it now if its number is complete. Gives the memory that the others hold.
    pub(super) fn add_sequel(&self, sequel: Sequel) -> usize {
        let held = self.sequels.add(sequel);
        self.sequels.run_up_to(self.done.completed());
        held
    }

    /// Runs `ring` once the number is complete or never will be.
    pub(super) fn add_alarm(&self, number: Number, ring: Box<dyn FnOnce() + Send>) {
        self.alarms.add(Sequel { number, bytes: 0, run: ring });
        self.alarms.run_up_to(if self.severance().is_some() { u64::MAX } else { self.done.completed() });
    }

    /// Keeps the memory of the sequels for good, since a transfer is still using some.
    pub(super) fn leak_sequels(&self) {
        std::mem::forget(self.sequels.jobs.lock().take());
    }

    /// Says that no number will complete any more. Only the medium's transfers may still use a buffer.
    pub(super) fn sever(&self, loss: Loss) {
        self.severed.get_or_init(|| loss);
        self.done.bell.ring();
        self.alarms.run_up_to(u64::MAX);
    }

    #[inline]
    pub(super) fn has_faults(&self) -> bool {
        self.has_faults.load(Relaxed)
    }

    #[inline]
    pub(super) fn severance(&self) -> Option<&Loss> {
        self.severed.get()
    }
}
