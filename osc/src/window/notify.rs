//! Notified access: an operation that adds one to a counter at its target once its data has been accessed.

use std::sync::atomic::AtomicU64;

use super::Core;
use super::access::{Pending, Report};
use super::route::Operation;
use super::wait::Wait;
use crate::ops::copy;
use crate::ops::update::Action;
use crate::protocol::notify::Counter;
use crate::transport::wire::Record;
use crate::{Error, Rank, Result};

/// The most counters that a window can have.
pub(super) const MAX_COUNTERS: u32 = 1 << 16;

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
        let mapped_put = |peer: &super::peer::Peer, target, _| {
            // SAFETY: the caller vouches for the origin, and `on_mapped` for the target.
            unsafe { copy::bytes(target, local, len) };
            peer.local.as_ref().inspect(|local| local.control.counters()[counter].notify());
            true
        };
        if matches!(action, Action::Put) && self.on_mapped(rank, displacement, len, mapped_put) {
            return Ok(Pending::DONE);
        }
        let peer = self.peer(rank)?;
        let operation = Operation { notified: true, ..Operation::new(peer, &action, Report::ToWaiter) };
        // SAFETY: the caller's promise.
        let pending = unsafe { self.run_block(operation, displacement, local, local, len) }?;
        if let Some(local) = peer.local.as_ref().filter(|_| peer.channel.get().is_none_or(|channel| channel.is_idle()))
        {
            local.control.counters()[counter].notify();
            return Ok(pending);
        }

        // The range has been checked, unless it is empty.
        let record = Record::Notify { counter: counter as u32, offset: displacement.wrapping_mul(peer.unit), len };
        if let Err(error) = self.follow(peer, record) {
            // The buffer must not stay in the channel's hands. The first error is the one to report.
            let _ = self.wait_for(pending);
            return Err(error);
        }
        self.channel(peer)?.send_quietly();
        Ok(pending)
    }

    /// The notifications that this rank's counter has had since it was last reset.
    pub fn notifications(&self, counter: usize) -> Result<u64> {
        let counter = self.counter(counter)?;
        self.breathe();
        Ok(counter.get())
    }

    /// The same, and resets the counter in the same atomic step.
    pub fn take_notifications(&self, counter: usize) -> Result<u64> {
        let counter = self.counter(counter)?;
        self.breathe();
        Ok(counter.take())
    }

    /// Waits until the counter has reached `count`, and gives its value.
    #[inline]
    pub fn wait_notifications(&self, counter: usize, count: u64) -> Result<u64> {
        let counter = self.counter(counter)?;
        // Any rank might be the one that was to notify.
        self.wait(Wait::on("a notification", &counter.bell), || counter.get() >= count, || (0..self.size).collect())?;
        Ok(counter.get())
    }

    #[inline]
    fn counter(&self, index: usize) -> Result<&Counter<AtomicU64>> {
        let counters = self.control.counters();
        let missing = || {
            Error::argument(format!(
                "counter {index} is not one of the window's {} notification counters",
                counters.len()
            ))
        };
        counters.get(index).map(|counter| &counter.0).ok_or_else(missing)
    }
}
