//! Polling the mailbox and the network.
//!
//! One thread polls at a time: one that waits in the engine, the host MPI's progress loop, or an agent.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;

use super::driver::Driver;
use super::mailbox::Inboxes;
use super::node::Neighbour;
use crate::invariant::abort_on_panic;

#[derive(Default)]
struct Media {
    mailbox: Option<(Inboxes, Arc<Driver>)>,
    network: Option<Arc<Driver>>,
}

/// See the module.
#[derive(Default)]
pub(super) struct Service {
    /// Whether there is anything to poll.
    is_active: AtomicBool,
    /// Moves while a user thread polls, which tells the agents to stand back.
    polls: AtomicU32,
    media: Mutex<Media>,
    /// Copies of what `media` has, which spare most calls of [`Self::send_gathered`] its lock.
    mailbox: OnceLock<Arc<Driver>>,
    has_network: AtomicBool,
    /// This process, once it has a mailbox. Its neighbours see the count of polls too.
    me: OnceLock<&'static Neighbour>,
}

impl Service {
    pub(super) fn add_mailbox(&self, me: &'static Neighbour, driver: Arc<Driver>) {
        self.me.get_or_init(|| me);
        self.mailbox.get_or_init(|| driver.clone());
        self.media.lock().mailbox = Some((Inboxes::new(me), driver));
        self.is_active.store(true, Relaxed);
    }

    pub(super) fn set_network(&self, driver: Option<Arc<Driver>>) {
        self.has_network.store(driver.is_some(), Relaxed);
        self.media.lock().network = driver;
        self.is_active.store(true, Relaxed);
    }

    /// Serves what has arrived, unless another thread is doing so, and tells the agents to stand back.
    /// Says whether there was anything.
    #[inline]
    pub(super) fn poll(&self) -> bool {
        if !self.is_active.load(Relaxed) {
            return false;
        }
        let polls = self.polls.load(Relaxed).wrapping_add(1);
        self.polls.store(polls, Relaxed);
        if let Some(me) = self.me.get() {
            me.root().polls.store(polls.into(), Relaxed);
        }
        self.glance()
    }

    /// As [`Self::poll`], for a thread that will not be back soon.
    #[inline(never)]
    pub(super) fn glance(&self) -> bool {
        self.is_active.load(Relaxed) && self.media.try_lock().is_some_and(|mut media| media.poll())
    }

    /// As [`Self::glance`], for an agent, which must not sleep until it has looked for itself.
    pub(super) fn serve(&self) -> bool {
        self.media.lock().poll()
    }

    pub(super) fn polls(&self) -> u32 {
        self.polls.load(Relaxed)
    }

    /// Sends the batches of all windows, but not the network's if another thread is polling. Its agent sees to them then.
    #[inline]
    pub(super) fn send_gathered(&self) {
        if let Some(driver) = self.mailbox.get() {
            driver.send_gathered();
        }
        if self.has_network.load(Relaxed)
            && let Some(media) = self.media.try_lock()
            && let Some(driver) = &media.network
        {
            driver.send_gathered();
        }
    }
}

impl Media {
    #[inline(always)]
    fn poll(&mut self) -> bool {
        abort_on_panic(
            "serving messages",
            #[inline(always)]
            || {
                let mut worked = false;
                if let Some((inboxes, driver)) = &mut self.mailbox {
                    worked |= inboxes.poll(|sender, process, message| driver.receive_from(sender, process, message));
                    worked |= driver.retry();
                }
                if let Some(driver) = &self.network {
                    worked |= driver.poll_network();
                    worked |= driver.retry();
                }
                worked
            },
        )
    }
}
