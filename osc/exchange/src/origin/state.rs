//! An origin's state, and how its work ends. `intake` adds work, and `dispatch` sends it.

use std::ops::Range;

use super::batch::Batch;
use super::faults::Faults;
use super::flights::Flights;
use super::keys::{Keys, Return};
use super::ledger::Ledger;
use super::queue::{Queue, Work};
use super::request::{Malformed, Reason, Request};
use super::stock::Stock;
use super::transfers::{Retry, Transfers};
use crate::host::{Buffer, Key, Transfer};
use crate::ids::{ChannelId, Lookup, Number, Revocation, TransferId};
use crate::limits::Regions;
use crate::operation::{Asker, Fault};
use crate::run::{Run, Touch};

/// How much a reclaim may copy.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reclaim {
    /// Only what has been cut into messages, once all has.
    Sent,
    /// Also what has not, if the queue has room for it.
    UpToTheBound,
}

/// One window's operations on one target.
pub(crate) struct Origin<B> {
    pub(super) regions: Regions,
    pub(super) ledger: Ledger,
    pub(super) batch: Batch<B>,
    pub(super) queue: Queue<B>,
    pub(super) flights: Flights<B>,
    pub(super) transfers: Transfers<B>,
    pub(super) keys: Keys,
    faults: Faults,
    /// The number that carries the last lock.
    pub(super) lock: Option<Number>,
    /// The batch is to leave when something finishes.
    pub(super) is_eager: bool,
    /// Somebody is waiting, so the queue must not end with a quiet request.
    pub(super) wants_reply: bool,
    /// The next step may have changed since [`Self::take_stirred`].
    pub(super) stirred: bool,
}

impl<B: Buffer> Origin<B> {
    pub(crate) fn new(regions: Regions) -> Self {
        Self {
            regions,
            ledger: Ledger::default(),
            batch: Batch::Empty,
            queue: Queue::new(),
            flights: Flights::new(),
            transfers: Transfers::new(),
            keys: Keys::default(),
            faults: Faults::default(),
            lock: None,
            is_eager: false,
            wants_reply: false,
            stirred: false,
        }
    }

    pub(crate) fn ledger(&self) -> &Ledger {
        &self.ledger
    }

    #[inline(always)]
    pub(crate) fn take_stirred(&mut self) -> bool {
        std::mem::take(&mut self.stirred)
    }

    #[inline(always)]
    pub(crate) fn is_gathering(&self) -> bool {
        self.batch.request().is_some()
    }

    /// Whether the last lock that has been asked for has been granted.
    #[inline]
    pub(super) fn holds_lock(&self) -> bool {
        self.lock.is_none_or(|number| number.count() <= self.ledger.completed())
    }

    #[inline]
    pub(super) fn seal(&mut self, reason: Reason, stock: &mut Stock<B>) {
        let reason = if self.is_eager && reason == Reason::Full { Reason::Wanted } else { reason };
        self.is_eager = false;
        if let Some(work) = self.batch.seal(reason) {
            self.queue.push_back(work, stock);
            self.stirred = true;
        }
    }

    /// Takes a reply. `stream_finished` keeps one that is ahead of its acknowledgement from freeing a lent tail.
    #[inline]
    pub(crate) fn take_reply(
        &mut self,
        body: &[u8],
        refused: bool,
        stream_finished: u64,
        stock: &mut Stock<B>,
    ) -> Result<(), Malformed> {
        let answered = self.flights.next_to_be_answered(stream_finished).ok_or(Malformed)?;
        answered.take_reply(body, refused, &mut self.faults)?;
        loop {
            let request = self.flights.pop();
            let was_quiet = request.steps.quiet;
            self.ledger.finish(request.number);
            stock.give_request(request);
            if !was_quiet {
                break;
            }
        }
        self.note_finish(stock);
        Ok(())
    }

    #[inline]
    fn note_finish(&mut self, stock: &mut Stock<B>) {
        if self.is_eager {
            self.seal(Reason::Wanted, stock);
        }
        self.stirred |= !self.queue.is_empty() || self.keys.owes_returns();
    }

    pub(crate) fn newest_transfer(&self, channel: ChannelId) -> Transfer<'_, B> {
        self.transfers.newest(channel)
    }

    /// Ends a transfer that has succeeded, and gives its length.
    pub(crate) fn finish_transfer(&mut self, serial: u64, stock: &mut Stock<B>) -> Option<usize> {
        let transfer = self.transfers.remove(serial)?;
        self.ledger.finish(transfer.work.number());
        if let Work::Lone(request) = transfer.work {
            stock.give_request(request);
        }
        self.note_finish(stock);
        Some(transfer.touch.run.len)
    }

    /// Puts a transfer's work back, ahead of all that has waited for it, and gives its length.
    pub(crate) fn undo_transfer(&mut self, serial: u64, retry: Retry, stock: &mut Stock<B>) -> Option<usize> {
        let transfer = self.transfers.remove(serial)?;
        let len = transfer.touch.run.len;
        self.queue.push_front(transfer.undo(retry), stock);
        self.stirred = true;
        Some(len)
    }

    /// Forgets a transfer of a severed channel, and gives its length.
    pub(crate) fn drop_transfer(&mut self, serial: u64) -> Option<usize> {
        self.stirred = true;
        Some(self.transfers.remove(serial)?.touch.run.len)
    }

    pub(crate) fn transfer_ids(&self, channel: ChannelId) -> impl Iterator<Item = TransferId> {
        self.transfers.ids(channel)
    }

    /// Drops all work but the transfers, which the medium has. No number completes from now on.
    pub(crate) fn abandon(&mut self, stock: &mut Stock<B>) {
        self.batch = Batch::Empty;
        while self.queue.pop_front(stock).is_some() {}
        self.flights = Flights::new();
        self.return_all_keys(stock);
    }

    pub(crate) fn return_all_keys(&mut self, stock: &Stock<B>) {
        if stock.config.transfers.is_some() {
            self.keys.revoke_all(self.transfers.next_serial());
            self.stirred = true;
        }
    }

    pub(crate) fn revoke(&mut self, revocation: Revocation, start: u64) {
        self.keys.revoke(revocation, start, self.transfers.next_serial());
        self.stirred = true;
    }

    pub(crate) fn replace_key(&mut self, revocation: Revocation, key: Key) {
        self.revoke(revocation, key.start);
        self.keys.insert(key);
    }

    /// Keys that no transfer uses any more, and that the target has asked for.
    #[inline]
    pub(crate) fn take_return(&mut self) -> Option<Return> {
        self.keys.take_return(self.transfers.oldest_serial())
    }

    /// Whether the target is owed nothing for its keys.
    pub(crate) fn is_settled(&self) -> bool {
        self.transfers.is_empty() && !self.keys.owes_returns()
    }

    /// Asks for the key of the region at `offset`.
    pub(crate) fn look_up(&mut self, offset: u64) -> Lookup {
        self.stirred = true;
        self.keys.ask(offset)
    }

    /// Does so unless it is known or another is on its way. Nothing waits for a key: work goes in messages until then.
    #[inline]
    pub(super) fn look_up_in_passing(&mut self, offset: u64) {
        if self.keys.should_ask(offset) {
            self.look_up(offset);
        }
    }

    #[inline]
    pub(crate) fn take_question(&mut self) -> Option<u64> {
        self.keys.take_question()
    }

    pub(crate) fn take_key(&mut self, key: Option<Key>) {
        self.keys.take_answer(key);
    }

    pub(crate) fn is_answered(&self, lookup: Lookup) -> bool {
        self.keys.is_answered(lookup)
    }

    pub(crate) fn key_at(&self, offset: u64) -> Option<Key> {
        self.keys.find(offset).copied()
    }

    /// Lets go of the origins of queued messages up to `last`, if `how` allows. Gives how many bytes are still lent.
    pub(crate) fn reclaim(&mut self, last: Number, how: Reclaim, stock: &mut Stock<B>) -> usize {
        let lent = self.queue.lent_bytes(last);
        if lent == 0 || how == Reclaim::Sent || !self.queue.has_room(lent, stock) {
            return lent;
        }
        self.queue.copy_origins(last, stock);
        0
    }

    pub(crate) fn transfers_hold_a_buffer(&self) -> bool {
        self.transfers.hold_a_buffer()
    }

    /// Whether an access that does not go through the channel could overtake something that it conflicts with.
    pub(crate) fn would_be_overtaken_by(&self, touch: Touch) -> bool {
        (0..touch.run.count).any(|index| {
            let block = touch.block(index);
            self.requests().any(|request| request.conflicts_with(&block))
                || self.works().any(|work| work.conflicts_with(&block))
        })
    }

    /// Whether all unfinished work lies in regions whose keys are known. With many of those it does not look.
    pub(crate) fn stays_in_known_regions(&self) -> bool {
        const MOST_KEYS: usize = 16;
        let is_touched = |gap: Range<u64>| {
            let run = Run::block(gap.start as isize, (gap.end - gap.start) as usize);
            self.would_be_overtaken_by(Touch { run, writes: true })
        };
        self.keys.len() <= MOST_KEYS && !self.keys.gaps().filter(|gap| !gap.is_empty()).any(is_touched)
    }

    fn requests(&self) -> impl Iterator<Item = &Request<B>> {
        self.flights.iter().chain(self.batch.request())
    }

    fn works(&self) -> impl Iterator<Item = &Work<B>> {
        self.queue.iter().chain(self.transfers.works())
    }

    #[inline]
    pub(crate) fn has_faults(&self) -> bool {
        !self.faults.is_empty()
    }

    pub(crate) fn take_fault(&mut self, asker: Asker) -> Option<Fault> {
        self.faults.take(asker)
    }
}
