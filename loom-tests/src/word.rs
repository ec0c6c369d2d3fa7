//! The protocols' [`Atom`], over loom's atomics, with a futex and `membarrier` to match.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::atomic::Ordering::{self, AcqRel, Relaxed, SeqCst};
use std::thread::panicking;

use loom::sync::atomic::{AtomicU64, fence};
use loom::thread::{self, Thread};
use osc::internal::TrustedAtom;
use osc::internal::protocol::Atom;

use crate::sites::is_weakened;

/// A word of shared memory.
#[derive(Debug, Default)]
pub struct Word {
    value: AtomicU64,
    /// The kernel's queue. Loom's threads take turns on one real thread, so it needs no lock.
    sleepers: RefCell<Vec<Thread>>,
}

thread_local! {
    /// Light and heavy fences each update this, which orders them against each other but not against plain fences.
    static MEMBARRIER: RefCell<Option<Rc<AtomicU64>>> = const { RefCell::new(None) };
}

/// Starts an execution.
pub(crate) fn reset() {
    MEMBARRIER.set(Some(Rc::default()));
}

#[track_caller]
fn membarrier() {
    if !is_weakened() {
        MEMBARRIER.with_borrow(Option::clone).expect("this is inside a model").fetch_add(1, AcqRel);
    }
}

#[track_caller]
fn in_force(order: Ordering) -> Ordering {
    if order != Relaxed && is_weakened() { Relaxed } else { order }
}

impl Word {
    /// `FUTEX_WAIT` with no time-out: sleeps until woken, unless the word has changed.
    pub fn sleep(&self, expected: u64) {
        // The kernel sees the newest value, as does an exchange. No bell gets as far as this one's.
        if self.value.compare_exchange(u64::MAX, u64::MAX, Relaxed, Relaxed) == Err(expected) {
            self.sleepers.borrow_mut().push(thread::current());
            thread::park();
        }
    }
}

#[allow(unsafe_code, reason = "the peer cache keeps pointers in these words")]
// SAFETY: a word starts at 0, and loads only what has been stored. Loom's threads take turns on one real thread.
unsafe impl TrustedAtom for Word {}

macro_rules! forward {
    ($($name:ident),*) => {$(
        #[track_caller]
        fn $name(&self, value: u64, order: Ordering) -> u64 {
            self.value.$name(value, in_force(order))
        }
    )*};
}

// Destructors load and store. If they called loom while a failure unwinds, an abort would hide its message.
impl Atom for Word {
    forward!(swap, fetch_add, fetch_or, fetch_xor);

    #[track_caller]
    fn load(&self, order: Ordering) -> u64 {
        if panicking() { 0 } else { self.value.load(in_force(order)) }
    }

    #[track_caller]
    fn store(&self, value: u64, order: Ordering) {
        if !panicking() {
            self.value.store(value, in_force(order));
        }
    }

    #[track_caller]
    fn replace(&self, current: u64, new: u64, order: Ordering) -> bool {
        self.value.compare_exchange(current, new, in_force(order), Relaxed).is_ok()
    }

    /// A full fence is weakened by just one step, so that a model must need its whole strength.
    #[track_caller]
    fn fence(order: Ordering) {
        match (is_weakened(), order) {
            (false, _) => fence(order),
            (true, SeqCst) => fence(AcqRel),
            (true, _) => {}
        }
    }

    #[track_caller]
    fn fence_after_rmw() {
        Self::fence(SeqCst);
    }

    #[track_caller]
    fn light_fence() {
        membarrier();
    }

    #[track_caller]
    fn heavy_fence() -> bool {
        membarrier();
        true
    }

    #[track_caller]
    fn wake(&self) {
        if !is_weakened() {
            self.sleepers.take().iter().for_each(Thread::unpark);
        }
    }
}
