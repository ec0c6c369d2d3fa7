//! The bound on how long operations wait in a batch.
//!
//! MPI lets an operation wait for the next flush, but programs signal with one and then block elsewhere, or compute.
//! A channel lists itself here when it opens a batch, and an agent sends the listed batches a moment later. The agent
//! is woken for that only after a pause: while batches keep coming, it keeps coming back by itself.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

/// How long a batch may wait. An agent that stands back adds up to one nap.
pub const DELAY: Duration = Duration::from_millis(1);

/// Something that gathers operations.
pub(super) trait Gatherer: Send + Sync {
    /// Sends what has gathered. It is no longer listed.
    fn send_gathered(self: Arc<Self>);
}

/// The batches that one agent watches.
pub(super) struct Gathering {
    delay: Duration,
    state: Mutex<State>,
    /// Whether any is listed, to spare the lock.
    any: AtomicBool,
}

#[derive(Default)]
struct State {
    listed: Vec<Weak<dyn Gatherer>>,
    /// When the agent will come by, if it will.
    due: Option<Instant>,
    /// Whether anything has been listed since it last came.
    busy: bool,
}

impl Default for Gathering {
    fn default() -> Self {
        Self::new(DELAY)
    }
}

impl Gathering {
    pub(super) fn new(delay: Duration) -> Self {
        Self { delay, state: Mutex::default(), any: false.into() }
    }

    /// Lists a gatherer. Says whether the agent must be woken to hear of it.
    pub(super) fn list(&self, gatherer: Weak<dyn Gatherer>) -> bool {
        let mut state = self.state.lock();
        state.listed.push(gatherer);
        state.busy = true;
        self.any.store(true, Relaxed);
        let unattended = state.due.is_none();
        if unattended {
            state.due = Some(Instant::now() + self.delay);
        }
        unattended
    }

    /// Sends all listed batches now.
    #[inline]
    pub(super) fn send_all(&self) {
        if self.any.load(Relaxed) {
            self.send_listed();
        }
    }

    #[inline(never)]
    fn send_listed(&self) {
        loop {
            let mut state = self.state.lock();
            let next = state.listed.pop();
            let is_last = state.listed.is_empty();
            self.any.store(!is_last, Relaxed);
            // A gatherer lists itself under its own lock.
            drop(state);
            if let Some(gatherer) = next.as_ref().and_then(Weak::upgrade) {
                gatherer.send_gathered();
            }
            if is_last {
                return;
            }
        }
    }

    /// For the agent: sends the batches if it is time, and says how soon to call again.
    pub(super) fn tick(&self) -> Option<Duration> {
        let mut state = self.state.lock();
        let (due, now) = (state.due?, Instant::now());
        if now < due {
            return Some(due - now);
        }
        let again = std::mem::take(&mut state.busy).then_some(self.delay);
        state.due = again.map(|delay| now + delay);
        drop(state);
        self.send_all();
        again
    }
}
