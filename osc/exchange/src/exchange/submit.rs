//! What this process's own calls ask of an [`Exchange`].

use super::state::Exchange;
use crate::host::{Buffer, Half, LockMode, Window};
use crate::ids::{ChannelId, Lookup, Number, Rank, Revocation, Token};
use crate::operation::{List, Logged, Operation, Rejected, Submitted};
use crate::origin::{Closing, Origin, Reclaim, Stock, Urgency};
use crate::wire::Message;

impl<B: Buffer, W: Window> Exchange<B, W> {
    /// Takes an operation, of any length. Neither its `len` nor its `count` is 0.
    ///
    /// One channel's operations on the same bytes take effect in the order of submission.
    #[inline(always)]
    pub fn submit(&mut self, channel: ChannelId, operation: &Operation<B>) -> Result<Submitted, Rejected> {
        self.with_origin(
            channel,
            #[inline(always)]
            |origin, stock| origin.submit(operation, stock),
        )
    }

    /// As [`Self::submit`], if the operation only has to join a batch. Then the driver has nothing to attend to.
    #[inline(always)]
    pub fn join(&mut self, channel: ChannelId, operation: &Operation<B>) -> Option<Submitted> {
        // A severed channel has no batch.
        self.channels.get_mut(channel)?.origin.join(operation, &self.stock)
    }

    /// Takes a list, in order with the channel's operations. It has finished with the offsets and the origin on return.
    ///
    /// # Panics
    /// Unless it has from 1 to [`Config::longest_list`](crate::Config::longest_list) offsets.
    pub fn submit_list(&mut self, channel: ChannelId, list: &List<'_, B>) -> Result<Submitted, Rejected> {
        let longest = self.stock.config.longest_list(list.action, list.len);
        assert!((1..=longest).contains(&list.offsets.len()), "a list is empty, or does not fit a record");
        self.with_origin(channel, |origin, stock| origin.submit_list(list, stock))
    }

    /// Takes a logged update, in order with the channel's operations. It has finished with the origin on return.
    ///
    /// # Panics
    /// Unless it sends one block that fits a record.
    #[inline]
    pub fn submit_logged(&mut self, channel: ChannelId, logged: &Logged<B>) -> Result<Submitted, Rejected> {
        let Operation { action, target, .. } = logged.operation;
        let fits = (1..=self.stock.config.longest_logged()).contains(&(target.len * action.sends()));
        assert!(fits && target.count == 1, "a logged update is not one block that fits a record");
        self.with_origin(channel, |origin, stock| origin.submit_logged(logged, stock))
    }

    /// Asks for the target's lock. What is submitted next runs under it, and the number completes once it is granted.
    pub fn lock(&mut self, channel: ChannelId, mode: LockMode) -> Result<Number, Rejected> {
        self.with_origin(channel, |origin, stock| Ok(origin.lock(mode, stock)))
    }

    /// Sends something that takes effect after all operations so far.
    pub fn close(&mut self, channel: ChannelId, closing: Closing) -> Result<Number, Rejected> {
        self.with_origin(channel, |origin, stock| origin.close(closing, stock))
    }

    /// Asks for the key of the region at `offset`. That waits for no lock and no credit.
    pub fn look_up(&mut self, channel: ChannelId, offset: u64) -> Result<Lookup, Rejected> {
        self.with_origin(channel, |origin, _| Ok(origin.look_up(offset)))
    }

    /// Whether that has been answered, so that [`Self::key_at`] has the key if there is one. It counts as progress.
    pub fn is_answered(&self, channel: ChannelId, lookup: Lookup) -> bool {
        self.channels.get(channel).is_some_and(|channel| channel.origin.is_answered(lookup))
    }

    /// Lets gathered operations leave. A number is sure to complete only once it has been urged for.
    #[inline]
    pub fn urge(&mut self, channel: ChannelId, urgency: Urgency) {
        // A severed channel has nothing to send.
        let _ = self.with_origin(
            channel,
            #[inline(always)]
            |origin, stock| {
                origin.urge(urgency, stock);
                Ok(())
            },
        );
    }

    /// Lets the gathered operations of all channels leave.
    pub fn send_gathered(&mut self) {
        while let Some(channel) = self.gathering.pop() {
            self.urge(channel, Urgency::Now);
        }
    }

    /// Whether [`Self::send_gathered`] may have anything to do.
    #[inline(always)]
    pub fn is_gathering(&self) -> bool {
        !self.gathering.is_empty()
    }

    /// Copies what the operations up to `last` still need of the origins that they would send in messages, as far as
    /// `how` allows. Gives how many bytes it has had to leave, so at 0 those buffers are free.
    pub fn reclaim(&mut self, id: ChannelId, last: Number, how: Reclaim) -> usize {
        let Some(channel) = self.channels.get_mut(id) else { return 0 };
        let lent = channel.origin.reclaim(last, how, &mut self.stock);
        if lent != 0 {
            return lent;
        }
        for message in self.peers.get(channel.peer).stream.unacknowledged() {
            if let Some(tail) = message.tail.take_if(|tail| tail.channel == id && tail.number <= last) {
                tail.buffer.read(tail.len, 1, &mut message.bytes);
            }
        }
        0
    }

    /// Tells the rank that this one has posted to it. It does not wait behind the channel's requests.
    pub fn post(&mut self, channel: ChannelId) -> Result<(), Rejected> {
        self.signal(channel, &Message::Post)
    }

    /// Brings a stamp to a round of a barrier, likewise.
    pub fn arrive(&mut self, channel: ChannelId, round: u8, stamp: u64) -> Result<(), Rejected> {
        self.signal(channel, &Message::Barrier(round, stamp))
    }

    /// Offers the rank a share in a copy, likewise.
    pub fn offer(&mut self, channel: ChannelId, half: Half) -> Result<(), Rejected> {
        self.signal(channel, &Message::Offer(half))
    }

    /// Asks for the key of the region at `start` back. The window must give it out no more.
    pub fn revoke(&mut self, token: Token, start: u64) -> Revocation {
        let loans = &mut self.windows.get_mut(&token).expect("a window is open while it detaches").loans;
        let revocation = loans.revoke(start);
        for holder in Vec::from_iter(loans.awaited(revocation)) {
            self.tell(holder, &Message::Revoke(revocation, start));
        }
        revocation
    }

    /// The ranks that may still use a revoked key. No event says that one has answered: ask again when messages arrive.
    pub fn key_holders(&self, token: Token, revocation: Revocation) -> impl Iterator<Item = Rank> {
        let holders = self.windows.get(&token).into_iter().flat_map(move |hosted| hosted.loans.awaited(revocation));
        holders.map(|holder| self.channels[holder].rank)
    }

    fn signal(&mut self, id: ChannelId, message: &Message<'_>) -> Result<(), Rejected> {
        if self.channels.get(id).is_none_or(|channel| channel.severed.is_some()) {
            return Err(Rejected::Severed);
        }
        self.tell(id, message);
        Ok(())
    }

    #[inline(always)]
    fn with_origin<T>(
        &mut self,
        id: ChannelId,
        call: impl FnOnce(&mut Origin<B>, &mut Stock<B>) -> Result<T, Rejected>,
    ) -> Result<T, Rejected> {
        let channel = self.channels.get_mut(id).filter(|channel| channel.severed.is_none()).ok_or(Rejected::Severed)?;
        let origin = &mut **channel.origin;
        let was_gathering = origin.is_gathering();
        let outcome = call(origin, &mut self.stock);
        if origin.take_stirred() {
            self.ready.add(id);
        }
        if !was_gathering && origin.is_gathering() {
            self.gathering.add(id);
            self.schedule.need_tick(self.stock.config.gather_delay);
        }
        outcome
    }
}
