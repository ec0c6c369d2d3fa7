//! How far a channel has come, for threads that wait without the driver's lock. All writes are made under that lock.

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

#[derive(Default)]
pub(super) struct Progress {
    pub(super) done: Completion<AtomicU64>,
    has_faults: AtomicBool,
    severed: OnceLock<Loss>,
    sequels: Mutex<Vec<Sequel>>,
    has_sequels: AtomicBool,
}

impl Progress {
    #[inline]
    pub(super) fn publish(&self, status: Status) {
        if self.has_sequels.load(Relaxed) {
            self.run_sequels(status.completed);
        }
        // Whoever sees the number complete must see its fault.
        self.has_faults.store(status.has_faults, Relaxed);
        self.done.complete(status.completed);
    }

    /// Runs it now if its number is complete. Gives the memory that the others hold.
    pub(super) fn add_sequel(&self, sequel: Sequel) -> usize {
        let mut sequels = self.sequels.lock();
        let held = sequels.iter().map(|earlier| earlier.bytes).sum();
        sequels.push(sequel);
        drop(sequels);
        self.run_sequels(self.done.completed());
        held
    }

    #[cold]
    fn run_sequels(&self, completed: u64) {
        let mut sequels = self.sequels.lock();
        for sequel in sequels.extract_if(.., |sequel| sequel.number.count() <= completed) {
            (sequel.run)();
        }
        self.has_sequels.store(!sequels.is_empty(), Relaxed);
    }

    /// Keeps the memory of the sequels for good, since a transfer is still using some.
    pub(super) fn leak_sequels(&self) {
        std::mem::forget(std::mem::take(&mut *self.sequels.lock()));
    }

    /// Says that no number will complete any more. Only the medium's transfers may still use a buffer.
    pub(super) fn sever(&self, loss: Loss) {
        self.severed.get_or_init(|| loss);
        self.done.bell.ring();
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
