//! Operations whose requests the program has freed while they were running.
//!
//! The engine keeps the fault of a request's fetch for whoever waits for it. Nobody will, so the calls that complete
//! the operation ask in the request's place, and report it as they would that of a plain call.

use std::collections::{BTreeMap, VecDeque};
use std::ffi::c_int;
use std::ops::RangeInclusive;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use osc::internal::{Core, Pending};
use osc::{Error, ErrorClass};
use parking_lot::Mutex;

use crate::failure::Outcome;
use crate::ffi::*;

/// By the key of the window, and the target.
static QUEUES: Mutex<BTreeMap<(usize, c_int), Queue>> = Mutex::new(BTreeMap::new());
/// Whether there is a queue. It is written under their lock.
static ANY: AtomicBool = AtomicBool::new(false);

/// Whose operations a call completes.
#[derive(Clone, Copy)]
pub enum Targets {
    One(c_int),
    All,
}

impl Targets {
    fn keys(self, win: MPI_Win) -> RangeInclusive<(usize, c_int)> {
        match self {
            Self::One(rank) => (win.key(), rank)..=(win.key(), rank),
            Self::All => (win.key(), 0)..=(win.key(), c_int::MAX),
        }
    }
}

#[derive(Default)]
struct Queue {
    running: VecDeque<Pending>,
    /// The first that has yet to be reported.
    fault: Option<Error>,
}

impl Queue {
    /// Ends the operation if it is ready. Says whether it did.
    fn try_end(core: &Core, pending: Pending, fault: &mut Option<Error>) -> bool {
        if !core.test(pending) {
            return false;
        }
        if let Err(error) = core.wait_for(pending) {
            fault.get_or_insert(error);
        }
        true
    }
}

pub fn add(core: &Core, win: MPI_Win, rank: c_int, pending: Pending) {
    /// A test sends what has gathered, so a short run is left alone.
    const UNTESTED: usize = 1024;
    let mut queues = QUEUES.lock();
    ANY.store(true, Relaxed);
    let queue = queues.entry((win.key(), rank)).or_default();
    queue.running.push_back(pending);
    // A program that never flushes must not make it grow for good.
    while queue.running.len() > UNTESTED && Queue::try_end(core, queue.running[0], &mut queue.fault) {
        queue.running.pop_front();
    }
}

/// The outcome of a call that has completed the operations on these targets, with the faults of freed requests.
#[inline(always)]
pub fn report(core: &Core, win: MPI_Win, targets: Targets, completed: osc::Result<()>) -> Outcome {
    // Passing `completed` on as it is would keep it in memory on the usual path too.
    match completed {
        Ok(()) if !ANY.load(Relaxed) => Ok(()),
        Ok(()) => end_completed(core, win, targets, Ok(())),
        Err(error) => end_completed(core, win, targets, Err(error)),
    }
}

#[cold]
#[inline(never)]
fn end_completed(core: &Core, win: MPI_Win, targets: Targets, completed: osc::Result<()>) -> Outcome {
    // One refused access stands for all. After any other error the faults stay for a later call.
    if completed.as_ref().is_err_and(|error| error.class() != ErrorClass::RmaRange) {
        return Ok(completed?);
    }
    let mut first = completed.err();
    let mut queues = QUEUES.lock();
    for (_, queue) in queues.range_mut(targets.keys(win)) {
        queue.running.retain(|&pending| !Queue::try_end(core, pending, &mut queue.fault));
        first = first.or(queue.fault.take());
    }
    queues.retain(|_, queue| !queue.running.is_empty() || queue.fault.is_some());
    ANY.store(!queues.is_empty(), Relaxed);
    first.map_or(Ok(()), |error| Err(error.into()))
}
