//! Keeping things moving for a program that polls through window calls.
//!
//! A loop of fetch and flush on mapped memory never waits, so it would never call the host MPI, and its agent would
//! have to fight it for the core. So every call that can end a turn of such a loop counts down, and at zero serves this
//! process's messages. The count is short after a message has come, and grows while none does.

use std::sync::atomic::AtomicI32;
use std::sync::atomic::Ordering::Relaxed;

use crossbeam_utils::CachePadded;

use super::members::Members;
use super::wait::Waiting;

/// In calls. The longest is also how often the host is called.
const SHORTEST: i32 = 4;
const AFTER_A_REPLY: i32 = 8;
const LONGEST: i32 = 512;

/// What a call that has waited for a message counts as.
const ROUND_TRIP: i32 = 8;

/// Threads that share one only make each other's counts inexact.
struct Countdown {
    left: AtomicI32,
    interval: AtomicI32,
    since_host: AtomicI32,
}

/// This thread's, picked by the address of its stack: in a shared library, a thread-local costs a call.
#[inline(always)]
fn countdown() -> &'static Countdown {
    static ALL: [CachePadded<Countdown>; 64] = [const {
        CachePadded::new(Countdown {
            left: AtomicI32::new(0),
            interval: AtomicI32::new(LONGEST),
            since_host: AtomicI32::new(0),
        })
    }; _];
    let on_the_stack = std::mem::MaybeUninit::<u8>::uninit();
    &ALL[(on_the_stack.as_ptr().addr() >> 21) % ALL.len()]
}

/// Counts a call that may be a turn of a polling loop.
#[inline(always)]
pub(super) fn count_call(members: &Members, waiting: &Waiting) {
    let countdown = countdown();
    let left = countdown.left.load(Relaxed) - 1;
    countdown.left.store(left, Relaxed);
    if left <= 0 {
        serve_a_poller(members, waiting, countdown);
    }
}

/// The same, unless that would serve anything. Says whether it has.
#[inline(always)]
pub(super) fn count_call_unless_due() -> bool {
    let countdown = countdown();
    let left = countdown.left.load(Relaxed);
    if left > 1 {
        countdown.left.store(left - 1, Relaxed);
    }
    left > 1
}

#[cold]
#[inline(never)]
fn serve_a_poller(members: &Members, waiting: &Waiting, countdown: &Countdown) {
    let last = countdown.interval.load(Relaxed);
    // The agents are not told to stand back, since this thread may not come again soon.
    let next = if members.port().glance() { SHORTEST } else { (last + last / 4).min(LONGEST) };
    countdown.restart(waiting, next, 0);
}

/// Counts a call that has waited for a reply. The peer often follows that with a request of its own.
#[inline]
pub(super) fn count_round_trip(waiting: &Waiting) {
    countdown().restart(waiting, AFTER_A_REPLY, ROUND_TRIP);
}

impl Countdown {
    /// Starts a new count, and calls the host if the counts so far, with `more`, have made that due.
    #[inline]
    fn restart(&self, waiting: &Waiting, interval: i32, more: i32) {
        let counted = self.interval.load(Relaxed) - self.left.load(Relaxed) + more;
        let since_host = self.since_host.load(Relaxed) + counted.max(0);
        self.interval.store(interval, Relaxed);
        self.left.store(interval, Relaxed);
        self.since_host.store(if since_host < LONGEST { since_host } else { 0 }, Relaxed);
        if since_host >= LONGEST {
            waiting.poll_host();
        }
    }
}
