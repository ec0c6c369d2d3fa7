//! A window's handle on its operations to one target, over the mailbox or the network. Nothing here waits.

use std::num::NonZeroU64;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use osc_exchange::{
    Action, Asker, Bid, BidEnd, BidStage, Caller, ChannelId, Closing, Fault, Half, Health, Key, Lending, List,
    LockMode, Logged, Lookup, Loss, Number, Operation, Reclaim, Rejected, Submitted, Token, Touch, Urgency, Waiter,
};
use parking_lot::Mutex;

use super::buffers::Lent;
use super::driver::{Driver, Protocol};
use super::progress::{Mark, Progress, Sequel};
use crate::protocol::bell::Bell;
use crate::{Rank, Result};

/// A name for a call, request or scope that waits for its operations. No two in a process are equal.
#[inline]
pub fn unique_waiter() -> Waiter {
    static MADE: AtomicU64 = AtomicU64::new(0);
    Waiter(NonZeroU64::MIN.saturating_add(MADE.fetch_add(1, Relaxed)))
}

/// The name of this thread.
pub fn this_caller() -> Caller {
    thread_local!(static NAME: Caller = Caller(unique_waiter().0.get()));
    NAME.with(|name| *name)
}

/// Until when some operations use their caller's buffers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Loan {
    /// Until this is complete.
    pub until_complete: Option<Number>,
    /// Origins, until this is complete or they have been reclaimed.
    pub until_reclaimed: Option<Number>,
}

impl Loan {
    /// Of operations that have finished with their buffers.
    pub const NONE: Self = Self { until_complete: None, until_reclaimed: None };

    /// Adds an operation.
    #[inline(always)]
    pub fn include(&mut self, Submitted { number, lending }: Submitted) {
        match lending {
            Lending::Nothing => {}
            Lending::Origin => self.until_reclaimed = self.until_reclaimed.max(Some(number)),
            Lending::UntilComplete => self.until_complete = self.until_complete.max(Some(number)),
        }
    }

    /// Adds the operations of another.
    pub fn extend(&mut self, other: Self) {
        self.until_complete = self.until_complete.max(other.until_complete);
        self.until_reclaimed = self.until_reclaimed.max(other.until_reclaimed);
    }

    /// The last number that it depends on.
    #[inline(always)]
    pub fn last(&self) -> Option<Number> {
        self.until_complete.max(self.until_reclaimed)
    }
}

/// See the module.
pub struct Channel {
    driver: Arc<Driver>,
    id: ChannelId,
    progress: Arc<Progress>,
    /// The last numbers of an operation, as opposed to only a lock, and of the two kinds of [`Loan`].
    last_operation: Mark,
    until_complete: Mark,
    until_reclaimed: Mark,
    last_lock: Mark,
    /// The loan of each open scope that has one, and whether any has.
    scopes: Mutex<Vec<(Waiter, Loan)>>,
    has_scopes: AtomicBool,
    /// It is severed, and the end of an epoch has said so.
    is_written_off: AtomicBool,
}

impl Channel {
    /// Opens the channel to a rank of an open window, which has none yet.
    pub fn open(driver: Arc<Driver>, token: Token, rank: Rank) -> Result<Self> {
        let (id, progress) = driver.open_channel(token, rank)?;
        Ok(Self {
            driver,
            id,
            progress,
            last_operation: Mark::default(),
            until_complete: Mark::default(),
            until_reclaimed: Mark::default(),
            last_lock: Mark::default(),
            scopes: Mutex::default(),
            has_scopes: false.into(),
            is_written_off: false.into(),
        })
    }

    /// Adds an operation of any length.
    #[inline(always)]
    pub fn submit(&self, operation: &Operation<Lent>) -> Result<Submitted, Rejected> {
        self.driver.call(
            #[inline(always)]
            |protocol| {
                let submitted = protocol.submit(self.id, operation)?;
                self.progress.done.issue(submitted.number.count());
                Ok(self.note(submitted))
            },
        )
    }

    /// Adds a list of from 1 to [`Self::longest_list`] blocks.
    pub fn submit_list(&self, list: &List<'_, Lent>) -> Result<Submitted, Rejected> {
        self.driver.call(|protocol| {
            let submitted = protocol.submit_list(self.id, list)?;
            self.progress.done.issue(submitted.number.count());
            Ok(self.note(submitted))
        })
    }

    /// Adds a logged update that sends up to [`Self::longest_logged`] bytes.
    #[inline]
    pub fn submit_logged(&self, logged: &Logged<Lent>) -> Result<Submitted, Rejected> {
        self.driver.call(|protocol| {
            let submitted = protocol.submit_logged(self.id, logged)?;
            self.progress.done.issue(submitted.number.count());
            Ok(self.note(submitted))
        })
    }

    /// A multiple of every built-in element's size.
    #[inline]
    pub fn longest_logged(&self) -> usize {
        self.driver.config().longest_logged()
    }

    /// The most blocks of `len` bytes that a list takes, which may be 0.
    #[inline]
    pub fn longest_list(&self, action: Action, len: usize) -> usize {
        self.driver.config().longest_list(action, len)
    }

    /// Whether [`Self::join`] is worth a try.
    #[inline(always)]
    pub fn may_have_a_batch(&self) -> bool {
        self.has_unfinished_work()
    }

    /// Whether any number is not complete.
    #[inline(always)]
    pub fn has_unfinished_work(&self) -> bool {
        self.progress.done.completed() < self.progress.done.issued()
    }

    /// As [`Self::submit`], if the operation only has to join a batch.
    #[inline(always)]
    pub fn join(&self, operation: &Operation<Lent>) -> Option<Submitted> {
        self.driver.call_quietly(
            #[inline(always)]
            |protocol| Some(self.note(protocol.join(self.id, operation)?)),
        )
    }

    /// Moves the marks, under the driver's lock.
    #[inline(always)]
    fn note(&self, submitted: Submitted) -> Submitted {
        self.last_operation.raise(submitted.number);
        match submitted.lending {
            Lending::Nothing => {}
            Lending::Origin => self.until_reclaimed.raise(submitted.number),
            Lending::UntilComplete => self.until_complete.raise(submitted.number),
        }
        submitted
    }

    /// Asks for the target's lock, with whatever is submitted next. The number completes once it is granted.
    pub fn lock(&self, mode: LockMode) -> Result<Number, Rejected> {
        self.issue(|protocol| {
            let number = protocol.lock(self.id, mode)?;
            self.last_lock.raise(number);
            Ok(number)
        })
    }

    /// Bids for the target's lock. The bell rings at each answer.
    pub fn bid(&self, bid: Bid) -> Result<(), Rejected> {
        self.driver.call(|protocol| protocol.bid(self.id, bid))
    }

    /// How far that has come.
    pub fn bid_stage(&self) -> Option<BidStage> {
        self.driver.call(|protocol| protocol.bid_stage(self.id))
    }

    /// Takes the lock if it has been granted, and else withdraws the bid.
    pub fn end_bid(&self) -> BidEnd {
        self.driver.call(|protocol| protocol.end_bid(self.id))
    }

    /// Releases a lock that has been bid for, and not used.
    pub fn give_lock_back(&self) {
        self.driver.call(|protocol| protocol.give_lock_back(self.id));
    }

    /// Asks a neighbour to cut its lock's lost users off.
    pub fn ask_for_cut_off(&self) {
        self.driver.call(|protocol| protocol.ask_for_cut_off(self.id));
    }

    /// The number of the last lock, if that has yet to be granted.
    #[inline]
    pub fn awaited_lock(&self) -> Option<Number> {
        self.last_lock.get().filter(|&number| !self.is_complete(number))
    }

    /// Sends something that takes effect after all operations so far.
    pub fn close(&self, closing: Closing) -> Result<Number, Rejected> {
        self.issue(|protocol| {
            let number = protocol.close(self.id, closing)?;
            if matches!(closing, Closing::Notify { .. }) {
                self.last_operation.raise(number);
            }
            Ok(number)
        })
    }

    /// Asks for the key of the region at `offset`.
    pub fn look_up(&self, offset: u64) -> Result<Lookup, Rejected> {
        self.driver.call(|protocol| protocol.look_up(self.id, offset))
    }

    /// Whether that has been answered, so that [`Self::key_at`] has the key if there is one.
    pub fn is_answered(&self, lookup: Lookup) -> bool {
        self.driver.call(|protocol| protocol.is_answered(self.id, lookup))
    }

    #[inline]
    fn issue(&self, call: impl FnOnce(&mut Protocol) -> Result<Number, Rejected>) -> Result<Number, Rejected> {
        self.driver.call(|protocol| {
            let number = call(protocol)?;
            self.progress.done.issue(number.count());
            Ok(number)
        })
    }

    /// Lets gathered operations leave.
    pub fn urge(&self, urgency: Urgency) {
        self.driver.call(|protocol| protocol.urge(self.id, urgency));
    }

    /// Tells the target that this rank has posted to it.
    pub fn post(&self) -> Result<(), Rejected> {
        self.driver.call(|protocol| protocol.post(self.id))
    }

    /// Offers the target a share in a copy.
    pub fn offer(&self, half: Half) -> Result<(), Rejected> {
        self.driver.call(|protocol| protocol.offer(self.id, half))
    }

    /// Brings a stamp to a round of a barrier.
    pub fn arrive(&self, round: u8, stamp: u64) -> Result<(), Rejected> {
        self.driver.call(|protocol| protocol.arrive(self.id, round, stamp))
    }

    /// Copies what messages up to `last` still need of their origins, if `how` allows. Gives the bytes that it has left.
    pub fn reclaim(&self, last: Number, how: Reclaim) -> usize {
        self.driver.call(|protocol| protocol.reclaim(self.id, last, how))
    }

    /// The key of the target's region at `offset`, if it is known.
    #[inline]
    pub fn key_at(&self, offset: u64) -> Option<Key> {
        self.driver.call(|protocol| protocol.key_at(self.id, offset))
    }

    /// Whether an access that does not go through the channel could overtake an operation that it conflicts with.
    pub fn would_overtake(&self, touch: Touch) -> bool {
        !self.is_idle() && self.driver.call(|protocol| protocol.would_overtake(self.id, touch))
    }

    /// Whether the target has said that it exposes all that the unfinished operations touch.
    pub fn stays_in_known_regions(&self) -> bool {
        self.driver.call_quietly(|protocol| protocol.stays_in_known_regions(self.id))
    }

    /// The last number.
    #[inline]
    pub fn issued(&self) -> Option<Number> {
        Number::new(self.progress.done.issued())
    }

    /// How many numbers it has given out, and how many of those are complete.
    pub fn counts(&self) -> (u64, u64) {
        (self.progress.done.issued(), self.progress.done.completed())
    }

    /// The last number that carries an operation, as opposed to only a lock.
    pub fn last_operation(&self) -> Option<Number> {
        self.last_operation.get()
    }

    /// The loan of all operations so far.
    #[inline]
    pub fn loan(&self) -> Loan {
        Loan { until_complete: self.until_complete.get(), until_reclaimed: self.until_reclaimed.get() }
    }

    /// Whether this number, and all before it, have taken effect or been refused.
    #[inline]
    pub fn is_complete(&self, number: Number) -> bool {
        self.progress.done.completed() >= number.count()
    }

    /// Whether everything is complete, with nothing to report.
    #[inline]
    pub fn is_idle(&self) -> bool {
        !self.has_unfinished_work() && !self.progress.has_faults() || self.is_written_off.load(Relaxed)
    }

    /// For the call that has ended an epoch with this channel's failure, which later epochs then need not share.
    #[cold]
    pub fn write_off_if_severed(&self) {
        self.is_written_off.store(self.severance().is_some() && !self.transfers_hold_a_buffer(), Relaxed);
    }

    /// Rung when a number completes, a look-up is answered, or the channel is severed.
    #[inline]
    pub fn bell(&self) -> &Bell<AtomicU64> {
        &self.progress.done.bell
    }

    /// What the target has refused of the complete operations that concern the asker.
    #[inline]
    pub fn take_fault(&self, asker: impl FnOnce() -> Asker) -> Option<Fault> {
        if !self.progress.has_faults() {
            return None;
        }
        let asker = asker();
        self.driver.call(|protocol| {
            let fault = protocol.take_fault(self.id, asker);
            self.progress.publish(protocol.status(self.id)?);
            fault
        })
    }

    /// Runs `run` once the number is complete, before anybody can see that it is; or never, if the channel is severed
    /// first. It holds `bytes` of memory until then, and must not call a driver. Gives what earlier ones hold.
    pub fn when_complete(&self, number: Number, bytes: usize, run: Box<dyn FnOnce() + Send>) -> usize {
        self.driver.call(|_| self.progress.add_sequel(Sequel { number, bytes, run }))
    }

    /// Adds to what a scope has to wait for.
    pub fn lend_for_scope(&self, scope: Waiter, loan: Loan) {
        let mut scopes = self.scopes.lock();
        match scopes.iter_mut().find(|(name, _)| *name == scope) {
            Some((_, all)) => all.extend(loan),
            None => scopes.push((scope, loan)),
        }
        self.has_scopes.store(true, Relaxed);
    }

    /// What a scope that is ending has to wait for.
    pub fn take_loan_of_scope(&self, scope: Waiter) -> Option<Loan> {
        if !self.has_scopes.load(Relaxed) {
            return None;
        }
        let mut scopes = self.scopes.lock();
        let index = scopes.iter().position(|(name, _)| *name == scope)?;
        let (_, loan) = scopes.swap_remove(index);
        self.has_scopes.store(!scopes.is_empty(), Relaxed);
        Some(loan)
    }

    /// Says that somebody is waiting for the target, which is on another node. `None` if the window has gone.
    pub fn watch(&self) -> Option<Health> {
        self.driver.watch(self.id)
    }

    /// Drops all its work for good.
    pub fn sever(&self, loss: Loss) {
        self.driver.call(|protocol| protocol.sever(self.id, loss));
    }

    /// Why no number will complete any more, if that is so.
    #[inline]
    pub fn severance(&self) -> Option<&Loss> {
        self.progress.severance()
    }

    /// Whether the network has a caller's buffer. Nothing else has one once the channel is severed.
    pub fn transfers_hold_a_buffer(&self) -> bool {
        self.driver.call(|protocol| protocol.transfers_hold_a_buffer(self.id))
    }

    /// Runs `ring` once the number is seen to be complete, or the channel to be severed. It must not call a driver.
    pub fn when_ended(&self, number: Number, ring: Box<dyn FnOnce() + Send>) {
        self.driver.call(|_| self.progress.add_alarm(number, ring));
    }
}

impl Drop for Channel {
    fn drop(&mut self) {
        if self.transfers_hold_a_buffer() {
            self.progress.leak_sequels();
        }
        self.driver.forget_channel(self.id);
    }
}
