//! Notified access: an operation that adds one to a counter at its target once its data has been accessed.

use std::sync::atomic::AtomicU64;
use std::time::Duration;

use osc_exchange::Closing;

use super::core::Core;
use super::deadline::Deadline;
use super::members::Need;
use super::peer::Peer;
use super::pending::{Pending, Report};
use super::remote::Remote;
use super::route::Operation;
use super::wait::Wait;
use crate::ops::copy;
use crate::ops::update::Action;
use crate::protocol::notify::Counter;
use crate::{Error, Rank, Result};

impl Core {
    /// Puts, gets or accumulates `len` bytes at `local`, then notifies. It needs no flush to arrive.
    ///
    /// # Safety
    /// As for [`Core::put`]; `action` sends or fetches, but not both.
    #[inline]
    pub unsafe fn notified(
        &self,
        rank: Rank,
        displacement: u64,
        action: Action,
        local: *mut u8,
        len: usize,
        counter: usize,
    ) -> Result<Pending> {
        self.counter(counter)?;
        let mapped_put = |peer: &Peer, target, _| {
            // SAFETY: the caller vouches for the origin, and `on_mapped` for the target.
            unsafe { copy::bytes(target, local, len) };
            if let Some(owner) = &peer.local {
                owner.control.counters()[counter].notify();
            }
            true
        };
        if matches!(action, Action::Put) && self.on_mapped(rank, displacement, len, mapped_put) {
            return Ok(Pending::DONE);
        }
        let _timer = self.time(&action, rank, len);
        let peer = self.common.members.peer(rank)?;
        let operation = Operation { notified: true, ..Operation::new(peer, &action, Report::ToWaiter) };
        // SAFETY: the caller's promise.
        let pending = unsafe { self.run_block(operation, displacement.into(), local, local, len) }?;
        if let Some(local) = peer.local.as_ref().filter(|_| peer.channel.get().is_none_or(|channel| channel.is_idle()))
        {
            local.control.counters()[counter].notify();
            return Ok(pending);
        }

        // The range has been checked, unless it is empty.
        let offset = displacement.wrapping_mul(peer.unit);
        let notification = Closing::Notify { counter: counter as u32, offset, len };
        // If this fails, the channel has let go of the buffer too.
        Remote::open(&self.common, peer)?.close(notification)?;
        Ok(pending)
    }

    /// The notifications that this rank's counter has had since it was last reset.
    pub fn notifications(&self, counter: usize) -> Result<u64> {
        let counter = self.counter(counter)?;
        self.common.make_progress();
        Ok(counter.get())
    }

    /// The same, and resets the counter in the same atomic step.
    pub fn take_notifications(&self, counter: usize) -> Result<u64> {
        let counter = self.counter(counter)?;
        self.common.make_progress();
        Ok(counter.take())
    }

    /// Waits until the counter has reached `count`, and gives its value.
    #[inline]
    pub fn wait_notifications(&self, counter: usize, count: u64) -> Result<u64> {
        let counter = self.counter(counter)?;
        // Any rank might be the one that was to notify.
        self.common.wait(
            Wait::on("a notification", &counter.bell).needing(Need::Anybody),
            || counter.get() >= count,
            || self.common.members.anybody(),
        )?;
        Ok(counter.get())
    }

    /// The same, or `None` if that takes longer than `timeout`.
    pub fn wait_notifications_within(&self, counter: usize, count: u64, timeout: Duration) -> Result<Option<u64>> {
        let counter = self.counter(counter)?;
        let mut seen = 0;
        let has_come = || {
            seen = counter.get();
            seen >= count
        };
        let wait = Wait::on("a notification", &counter.bell).needing(Need::Anybody);
        let everybody = || self.common.members.anybody();
        Ok(self.common.wait_within(wait, Deadline::after(timeout), has_come, everybody)?.then_some(seen))
    }

    #[inline]
    fn counter(&self, index: usize) -> Result<&Counter<AtomicU64>> {
        let counters = self.common.members.control().counters();
        let missing = || {
            Error::argument(format!(
                "counter {index} is not one of the window's {} notification counters",
                counters.len()
            ))
        };
        counters.get(index).map(|counter| &**counter).ok_or_else(missing)
    }
}
