//! A target that is reached by a channel: all waiting for one is here.
//!
//! When a call here fails, the channel has been severed and has no buffer of the caller's any more.

use std::sync::Arc;
use std::time::{Duration, Instant};

use crossbeam_utils::Backoff;
use osc_exchange::{Asker, Closing, Fault, Key, Loss, Number, Reclaim, Rejected, Urgency};

use super::common::Common;
use super::deadline::Deadline;
use super::peer::Peer;
use super::polling;
use super::wait::Wait;
use crate::invariant::abort_on_panic;
use crate::transport::channel::{Channel, Loan};
use crate::{Error, ErrorClass, Result};

/// How long transfers to a lost rank get to fail on their own, before the endpoint is restarted to end them.
const GRACE: Duration = Duration::from_millis(500);

/// Sending from an origin saves copying it, so a wait for one copies only after the target has paused for this long.
pub(super) const PATIENCE: Duration = Duration::from_micros(500);

/// How long a target on another node has to say whether its lock is free, however short the time-out.
pub(super) const ROUND_TRIP: Duration = Duration::from_millis(100);

/// How many unfinished numbers make a look for replies worth its while.
const BACKLOG: u64 = 4;

/// Enough to take every reply that can be outstanding.
const MOST_GLANCES: usize = 16;

/// How many bytes of packed copies a channel may have before the call that adds another waits.
const MOST_STAGED: usize = 4 << 20;

/// See the module.
#[derive(Clone, Copy)]
pub(super) struct Remote<'a> {
    common: &'a Common,
    peer: &'a Peer,
    channel: &'a Arc<Channel>,
}

impl<'a> Remote<'a> {
    /// Makes the channel if need be.
    #[inline]
    pub(super) fn open(common: &'a Common, peer: &'a Peer) -> Result<Self> {
        Ok(Self { common, peer, channel: common.members.channel(peer)? })
    }

    /// If the peer has a channel.
    #[inline(always)]
    pub(super) fn of(common: &'a Common, peer: &'a Peer) -> Option<Self> {
        Some(Self { common, peer, channel: peer.channel.get()? })
    }

    /// Every peer that has one.
    #[inline]
    pub(super) fn all(common: &'a Common) -> impl Iterator<Item = Self> {
        common.members.peers_with_channels().filter_map(move |peer| Self::of(common, peer))
    }

    #[inline(always)]
    pub(super) fn peer(&self) -> &'a Peer {
        self.peer
    }

    #[inline(always)]
    pub(super) fn channel(&self) -> &'a Arc<Channel> {
        self.channel
    }

    /// Makes a call of the channel. It waits only while the queue is at its bound.
    #[inline]
    pub(super) fn with_room<T>(&self, call: impl Fn(&Channel) -> Result<T, Rejected>) -> Result<T> {
        match call(self.channel) {
            Ok(value) => Ok(value),
            Err(_) => self.wait_for_room(call),
        }
    }

    #[cold]
    fn wait_for_room<T>(&self, call: impl Fn(&Channel) -> Result<T, Rejected>) -> Result<T> {
        let mut value = None;
        self.wait_until(Wait::polling("room for more operations"), || {
            if value.is_none() {
                value = call(self.channel).ok();
            }
            value.is_some()
        })?;
        Ok(value.expect("the wait has ended well"))
    }

    /// Takes the replies to a stream of long operations, which would otherwise stop for want of credit until its flush.
    #[inline]
    pub(super) fn keep_up(&self) {
        let (issued, completed) = self.channel.counts();
        if issued.saturating_sub(completed) > BACKLOG && self.peer.local.is_some() {
            // Other ranks' messages could keep a loop going while this target is stopped.
            for _ in 0..MOST_GLANCES {
                if !self.common.members.port().glance() || self.channel.counts().1 + BACKLOG >= issued {
                    break;
                }
            }
        }
    }

    /// Sends something that takes effect after all operations so far.
    pub(super) fn close(&self, closing: Closing) -> Result<Number> {
        self.with_room(|channel| channel.close(closing))
    }

    /// The key of the target's region at `offset`, if there is such a region. It waits to be told if need be.
    #[inline]
    pub(super) fn look_up(&self, offset: u64) -> Result<Option<Key>> {
        if let Some(key) = self.channel.key_at(offset) {
            return Ok(Some(key));
        }
        let awaited_lock = self.channel.awaited_lock();
        match (self.ask_for_key(offset)?, awaited_lock) {
            // The question has passed the lock, whose holder may yet attach the region.
            (None, Some(lock)) => {
                self.wait_until_complete(lock)?;
                self.ask_for_key(offset)
            }
            (key, _) => Ok(key),
        }
    }

    fn ask_for_key(&self, offset: u64) -> Result<Option<Key>> {
        let lookup = self.with_room(|channel| channel.look_up(offset))?;
        self.wait_until(Wait::on("a region's key", self.channel.bell()), || self.channel.is_answered(lookup))?;
        Ok(self.channel.key_at(offset))
    }

    #[inline]
    pub(super) fn wait_until_complete(&self, number: Number) -> Result<()> {
        if self.channel.is_complete(number) {
            return Ok(());
        }
        self.channel.urge(Urgency::For(number));
        self.wait_for_urged(number)
    }

    /// As [`Self::wait_until_complete`], once the number has been urged.
    #[inline]
    pub(super) fn wait_for_urged(&self, number: Number) -> Result<()> {
        if self.channel.is_complete(number) {
            return Ok(());
        }
        let what = if self.channel.awaited_lock().is_some() { "a lock" } else { "operations to complete" };
        self.wait_until(Wait::on(what, self.channel.bell()), || self.channel.is_complete(number))?;
        polling::count_round_trip(&self.common.waiting);
        Ok(())
    }

    /// Runs `finish`, which holds `bytes` of packed copies, as [`Channel::when_complete`] does.
    pub(super) fn finish_when_complete(
        &self,
        number: Number,
        bytes: usize,
        finish: Box<dyn FnOnce() + Send>,
    ) -> Result<()> {
        if self.channel.when_complete(number, bytes, finish) > MOST_STAGED {
            self.wait_until_complete(number)?;
        }
        Ok(())
    }

    /// Waits until the buffers of a loan are free.
    #[inline]
    pub(super) fn end_loan(&self, loan: Loan) -> Result<()> {
        if let Some(number) = loan.until_complete {
            self.wait_until_complete(number)?;
        }
        match loan.until_reclaimed {
            Some(number) => self.reclaim(number, PATIENCE),
            None => Ok(()),
        }
    }

    /// Waits until the origins up to `last` have been sent. After a pause of `patience` it copies them, if they fit.
    pub(super) fn reclaim(&self, last: Number, patience: Duration) -> Result<()> {
        self.wait_until(Wait::polling("a buffer to be sent"), self.reclaimer(last, patience))
    }

    /// Gives the test of whether that is done.
    fn reclaimer(&self, last: Number, patience: Duration) -> impl FnMut() -> bool {
        let mut lent = usize::MAX;
        let mut moved = Instant::now();
        move || {
            if self.channel.is_complete(last) {
                return true;
            }
            let how = if moved.elapsed() >= patience { Reclaim::UpToTheBound } else { Reclaim::Sent };
            let left = self.channel.reclaim(last, how);
            if left < lent {
                lent = left;
                moved = Instant::now();
            }
            // Severing frees the buffers too, by dropping the operations.
            left == 0 && self.channel.severance().is_none()
        }
    }

    /// Waits until [`Self::end_loan`] would return at once, and says whether that has come in time.
    pub(super) fn await_loan(&self, loan: Loan, deadline: Deadline) -> bool {
        let is_complete = || loan.until_complete.is_none_or(|number| self.channel.is_complete(number));
        let mut outcome =
            self.wait_within(Wait::on("operations to complete", self.channel.bell()), deadline, is_complete);
        if let (Ok(true), Some(last)) = (&outcome, loan.until_reclaimed) {
            outcome = self.wait_within(Wait::polling("a buffer to be sent"), deadline, self.reclaimer(last, PATIENCE));
        }
        // A failure has severed the channel, so `end_loan` reports it too.
        outcome.unwrap_or(true)
    }

    /// Whether [`Self::end_loan`] would return at once. It makes progress if not.
    pub(super) fn test_loan(&self, loan: Loan) -> bool {
        let is_sent = |number| self.channel.is_complete(number) || self.channel.reclaim(number, Reclaim::Sent) == 0;
        let has_ended = || {
            let is_complete = loan.until_complete.is_none_or(|number| self.channel.is_complete(number));
            is_complete && loan.until_reclaimed.is_none_or(is_sent) || self.channel.severance().is_some()
        };
        if has_ended() {
            return true;
        }
        if let Some(number) = loan.until_complete {
            self.channel.urge(Urgency::For(number));
        }
        let wait = Wait::polling("a test").checked_by(&self.peer.last_check);
        let test = || self.common.waiting.test_failed(&self.common.members, wait, has_ended, || vec![self.peer.rank]);
        if let Err(error) = abort_on_panic("testing", test) {
            self.channel.sever(self.loss_behind(Some(&error)));
        }
        has_ended()
    }

    /// Reports what the target has refused of the complete operations that concern the asker.
    #[inline]
    pub(super) fn report_fault(&self, asker: impl FnOnce() -> Asker) -> Result<()> {
        match self.channel.take_fault(asker) {
            None => Ok(()),
            Some(Fault::Lost(rank)) => Err(Error::PeerLost { rank }),
            Some(Fault::Unlogged) => Err(Error::OnRank {
                rank: self.peer.rank,
                class: ErrorClass::Io,
                cause: "it cannot extend its log, and takes no update by message until the next checkpoint".into(),
            }),
            Some(Fault::NotExposed { offset, len }) => Err(self.common.not_exposed(self.peer, offset.into(), len)),
        }
    }

    #[inline]
    fn wait_until(&self, wait: Wait<'_>, mut is_done: impl FnMut() -> bool) -> Result<()> {
        let wait = wait.served_by(self.peer.local.as_ref().map(|local| &*local.process));
        let mut was_done = false;
        let has_ended = || {
            // The order matters: all that completes does so before the channel is severed.
            let is_severed = self.channel.severance().is_some();
            was_done = was_done || is_done();
            was_done || is_severed
        };
        let outcome = self.common.wait(wait, has_ended, || vec![self.peer.rank]);
        if was_done {
            return Ok(());
        }
        // It logs, and a logger that panics would free buffers that the network still has.
        Err(abort_on_panic("giving up on a channel", || self.fail(outcome.err())))
    }

    /// The same until a deadline. Says whether it is done.
    pub(super) fn wait_within(
        &self,
        wait: Wait<'_>,
        deadline: Deadline,
        mut is_done: impl FnMut() -> bool,
    ) -> Result<bool> {
        let wait = wait.served_by(self.peer.local.as_ref().map(|local| &*local.process));
        let wait = wait.checked_by(&self.peer.last_check);
        let mut was_done = false;
        let has_ended = || {
            let is_severed = self.channel.severance().is_some();
            was_done = is_done();
            was_done || is_severed
        };
        match self.common.wait_within(wait, deadline, has_ended, || vec![self.peer.rank]) {
            _ if was_done => Ok(true),
            Ok(false) => Ok(false),
            outcome => Err(abort_on_panic("giving up on a channel", || self.fail(outcome.err()))),
        }
    }

    /// Whom to blame for a failed wait. After a revocation, that is not the target.
    fn loss_behind(&self, error: Option<&Error>) -> Loss {
        match error {
            Some(&Error::PeerLost { rank }) => Loss::Rank(rank),
            _ => Loss::Rank(self.peer.rank),
        }
    }

    /// Severs the channel, unless that has been done, and returns once the network has none of its buffers.
    #[cold]
    fn fail(&self, error: Option<Error>) -> Error {
        let if_not_severed = self.loss_behind(error.as_ref());
        self.channel.sever(if_not_severed.clone());
        let loss = self.channel.severance().cloned().unwrap_or(if_not_severed);
        let error = error.unwrap_or_else(|| self.common.members.give_up(loss));

        let members = &self.common.members;
        let backoff = Backoff::new();
        let mut deadline = Instant::now() + GRACE;
        while let Some(network) = members.network().filter(|_| self.channel.transfers_hold_a_buffer()) {
            members.port().poll();
            backoff.snooze();
            if Instant::now() > deadline {
                network.restart();
                deadline = Instant::now() + GRACE;
            }
        }
        error
    }
}
