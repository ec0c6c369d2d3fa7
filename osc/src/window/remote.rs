//! The origin's work for targets that it cannot address: filling their channels, and waiting on them.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::{Duration, Instant};

use bytemuck::Zeroable;
use parking_lot::Mutex;
use smallvec::SmallVec;

use super::access::Pending;
use super::peer::Peer;
use super::route::Operation;
use super::wait::Wait;
use super::{Core, Flavour};
use crate::invariant::impossible;
use crate::ops::copy::Strided;
use crate::ops::update::{Action, Piece};
use crate::protocol;
use crate::settings::NodePath;
use crate::transport::channel::{Buffers, Channel, Direct, Hint, Merge, Refusal, Started};
use crate::transport::faults::{Asker, Waiter};
use crate::transport::footprint::Touch;
use crate::transport::grants::Grant;
use crate::transport::link::{Failure, Message};
use crate::transport::port::Route;
use crate::transport::wire::{Fault, Header, Key, Record};
use crate::{Error, Rank, Result};

/// Puts and gets up to this size are gathered into messages. Longer ones are direct transfers.
const COMBINE: usize = 2048;

/// How long transfers to a lost rank get to fail on their own, before the network is given up to end them.
const GRACE: Duration = Duration::from_millis(500);

#[derive(Default)]
pub(super) struct Remote {
    /// The ranks that have a channel.
    ranks: Mutex<Vec<Rank>>,
    any: AtomicBool,
}

impl Core {
    #[inline]
    pub(super) fn channel<'a>(&self, peer: &'a Peer) -> Result<&'a Arc<Channel>> {
        peer.channel.get().map_or_else(|| self.open_channel(peer), Ok)
    }

    #[cold]
    fn open_channel<'a>(&self, peer: &'a Peer) -> Result<&'a Arc<Channel>> {
        let route = match (&peer.local, &self.network) {
            (Some(local), _) => self.port.open_mailbox().map(|()| Route::Mailbox(local.process.clone()))?,
            (None, Some(network)) => {
                Route::Network(network.link.clone(), network.link.resolve(self.directory.address(peer.rank))?)
            }
            (None, None) => impossible("a window with ranks on other nodes has no network"),
        };
        Ok(peer.channel.get_or_init(|| {
            self.remote.ranks.lock().push(peer.rank);
            self.remote.any.store(true, Relaxed);
            Arc::new(Channel::new(self.port.clone(), route, self.header))
        }))
    }

    /// Sends a message that is outside the order of requests. Not for handlers: if it fails, it waits to learn why.
    pub(super) fn signal(&self, rank: Rank, header: Header, body: &[u8]) -> Result<()> {
        let peer = self.peer(rank)?;
        let channel = self.channel(peer)?;
        self.try_signal(peer, header, body).map_err(|failure| {
            channel.fail(failure.error);
            self.give_up_on(peer, channel)
        })
    }

    /// As [`Self::signal`], but a failure is left to the caller.
    pub(super) fn try_signal(&self, peer: &Peer, header: Header, body: &[u8]) -> Result<(), Failure> {
        let message = SmallVec::<[u8; 32]>::from_iter(bytemuck::bytes_of(&header).iter().chain(body).copied());
        self.port.send(&self.channel(peer)?.route, Message::new(&message))
    }

    /// Every peer that has a channel.
    #[inline]
    pub(super) fn channels(&self) -> impl Iterator<Item = (&Peer, &Arc<Channel>)> + Clone {
        let ranks = self.has_channels().then(|| SmallVec::<[Rank; 8]>::from_slice(&self.remote.ranks.lock()));
        let peers = ranks.unwrap_or_default().into_iter().map(|rank| self.known_peer(rank));
        // Another thread may have listed a rank, and be about to give it its channel.
        peers.filter_map(|peer| Some((peer, peer.channel.get()?)))
    }

    #[inline(always)]
    pub(super) fn has_channels(&self) -> bool {
        self.remote.any.load(Relaxed)
    }

    /// Repeats a call of the channel until it is not refused.
    #[inline]
    pub(super) fn with_room<T>(&self, peer: &Peer, call: impl Fn(&Arc<Channel>) -> Result<T, Refusal>) -> Result<T> {
        let channel = self.channel(peer)?;
        let mut outcome = call(channel);
        loop {
            match outcome {
                Ok(value) => return Ok(value),
                Err(Refusal::Broken) => return Err(self.give_up_on(peer, channel)),
                Err(Refusal::Until(number)) => {
                    self.reach(peer, channel, number)?;
                    outcome = call(channel);
                }
                Err(Refusal::Busy) => {
                    let settled = || {
                        if matches!(outcome, Err(Refusal::Busy)) {
                            outcome = call(channel);
                        }
                        !matches!(outcome, Err(Refusal::Busy))
                    };
                    let waited = self.wait(Wait::polling("room in the network"), settled, || vec![peer.rank]);
                    waited.inspect_err(|_| self.take_buffers_back(channel))?;
                }
            }
        }
    }

    /// The short way for a small block that must go in a message: add it to the batch, if nothing is in the way.
    /// Gives the number until which its buffers are in use, or 0.
    ///
    /// # Safety
    /// As for the calls of [`super::access`].
    #[inline(always)]
    pub(super) unsafe fn join(
        &self,
        peer: &Peer,
        action: Action,
        piece: &Piece,
        waiter: Option<Waiter>,
    ) -> Option<u64> {
        let (channel, offset, len) = (peer.channel.get()?, piece.target.offset as u64, piece.target.len);
        let region_start = match &peer.local {
            None if self.flavour == Flavour::Dynamic => channel.grants.region_of(offset, len)?,
            Some(local) if local.path == NodePath::Copy || peer.mapped.len != 0 => return None,
            _ if offset < peer.len && len as u64 <= peer.len - offset => 0,
            _ => return None,
        };
        if !((1..=COMBINE).contains(&len) && self.epoch.admit(&peer.access)) {
            return None;
        }
        let merge = if offset == region_start { Merge::Forbidden } else { Merge::Allowed };
        // SAFETY: the caller vouches for the buffers, and any channel's capacity is above this length.
        let number = unsafe { channel.join(action, piece, waiter, merge) }?;
        Some(if action.fetches() { number } else { 0 })
    }

    /// Sends a piece in messages.
    ///
    /// # Safety
    /// Its local blocks are valid as [`Channel::push`] asks.
    pub(super) unsafe fn send(&self, operation: &mut Operation<'_>, piece: &Piece) -> Result<()> {
        let (peer, action, run) = (operation.peer, *operation.action, piece.target);
        let channel = self.channel(peer)?;
        let capacity = channel.capacity();
        let plain = matches!(action, Action::Put | Action::Get) && run.count == 1 && !operation.notified;
        let grant = if plain && peer.local.is_none() && self.holds_lock(peer) {
            self.grant(peer, run.offset as u64)?
        } else {
            None
        };
        let grant = grant.filter(|grant| grant.covers(run.offset as u64, run.len)).map(|grant| Arc::downgrade(&grant));
        let hint = grant.as_ref().map_or(Hint::None, Hint::Plain);
        let merge = if self.flavour == Flavour::Dynamic { Merge::Forbidden } else { Merge::Allowed };
        let mut push = |part: Piece, hint| {
            let (record, buffers) = (Record::Access(action, part.target), Buffers::of(&part, operation.waiter));
            // SAFETY: the caller's promise, and the part is within the capacity.
            let number = self.with_room(peer, |channel| unsafe { channel.push(record, buffers, hint, merge) })?;
            operation.borrowed = operation.borrowed.max(if action.fetches() { number } else { 0 });
            Ok(())
        };
        if run.count == 1 && run.len <= capacity {
            return push(*piece, hint);
        }
        if run.len <= capacity {
            let step = (capacity / run.len).min(u16::MAX.into());
            return (0..run.count)
                .step_by(step)
                .try_for_each(|first| push(piece.blocks(first, step.min(run.count - first)), hint));
        }
        let step = capacity - capacity % action.grain(run.len);
        (0..run.count).map(|index| piece.blocks(index, 1)).try_for_each(|block| {
            (0..run.len).step_by(step).try_for_each(|skip| {
                push(
                    block.bytes(skip, step.min(run.len - skip)),
                    if skip + step < run.len { Hint::Part } else { Hint::None },
                )
            })
        })
    }

    /// Sends a piece to another node: with the network's own reads or writes where that is best, else in messages.
    ///
    /// # Safety
    /// Its local blocks are valid until the operation's number is complete.
    pub(super) unsafe fn over_network(&self, operation: &mut Operation<'_>, piece: &Piece) -> Result<()> {
        let (peer, run) = (operation.peer, piece.target);
        let channel = self.channel(peer)?;
        let is_long_copy = matches!(operation.action, Action::Put | Action::Get) && run.len > COMBINE;
        // A message can carry many blocks, a lock or a notification, and so save a round trip.
        let suits_a_message =
            run.len <= channel.capacity() && (run.count > 1 || operation.notified || !self.holds_lock(peer));
        if !is_long_copy || suits_a_message {
            // SAFETY: the caller vouches for the local blocks.
            return unsafe { self.send(operation, piece) };
        }
        let Route::Network(link, _) = &channel.route else { impossible("a rank on another node has a mailbox") };
        self.reach(peer, channel, peer.lock_request.load(Relaxed))?;
        for index in 0..run.count {
            for skip in (0..run.len).step_by(link.max_transfer()) {
                let part = piece.blocks(index, 1).bytes(skip, link.max_transfer().min(run.len - skip));
                // SAFETY: each part is as valid as the whole.
                unsafe { self.transfer(operation, &part) }?;
            }
        }
        Ok(())
    }

    /// # Safety
    /// As for [`Self::over_network`]. The part is one block of a put or get, and no longer than the link allows.
    unsafe fn transfer(&self, operation: &mut Operation<'_>, part: &Piece) -> Result<()> {
        let (peer, offset, len) = (operation.peer, part.target.offset as u64, part.target.len);
        let grant = self.grant(peer, offset)?.filter(|grant| grant.covers(offset, len));
        let grant = grant.ok_or_else(|| self.not_exposed(peer, offset.into(), len))?;
        let writes = operation.action.writes();
        let local = if writes { part.origin.at } else { part.result.at };
        let direct = Direct { touch: Touch { run: part.target, writes }, local, waiter: operation.waiter };
        // SAFETY: the caller vouches for the local block, and the grant covers the range.
        let started = self.with_room(peer, |channel| unsafe { channel.transfer(grant.clone(), direct) })?;
        drop(grant);
        match started {
            Started::Directly(number) if direct.borrows() => operation.borrowed = operation.borrowed.max(number),
            Started::Directly(_) => {}
            // SAFETY: the caller vouches for the local block.
            Started::Declined => unsafe { self.send(operation, part) }?,
        }
        Ok(())
    }

    /// The channel to `peer`, once what is added to it would run after all operations so far.
    pub(super) fn channel_in_order<'a>(&self, peer: &'a Peer) -> Result<&'a Arc<Channel>> {
        // Requests run in order, but direct transfers must have landed first.
        let channel = self.channel(peer)?;
        self.reach(peer, channel, channel.keep_in_order())?;
        Ok(channel)
    }

    /// Adds a record that has no data, to run after all operations so far. Gives its number.
    pub(super) fn follow(&self, peer: &Peer, record: Record) -> Result<u64> {
        self.channel_in_order(peer)?;
        // SAFETY: the record has no buffers.
        self.with_room(peer, |channel| unsafe { channel.push(record, Buffers::NONE, Hint::None, Merge::Forbidden) })
    }

    /// Whether no lock is still on its way to the target.
    #[inline]
    fn holds_lock(&self, peer: &Peer) -> bool {
        peer.channel.get().is_none_or(|channel| channel.done.completed() >= peer.lock_request.load(Relaxed))
    }

    /// The key of the target's region at `offset`, if there is one.
    pub(super) fn grant(&self, peer: &Peer, offset: u64) -> Result<Option<Arc<Grant>>> {
        let channel = self.channel(peer)?;
        loop {
            if let Some(grant) = channel.grants.find(offset) {
                return Ok(Some(grant));
            }
            let mut key = Key::zeroed();
            let into = Buffers { result: Strided::packed((&raw mut key).cast(), size_of::<Key>()), ..Buffers::NONE };
            // SAFETY: `reach` returns only once the reply has come or the channel has been cancelled.
            let number = self.with_room(peer, |channel| unsafe {
                channel.push(Record::Lookup(offset), into, Hint::None, Merge::Forbidden)
            })?;
            self.reach(peer, channel, number)?;
            if offset.wrapping_sub(key.start) >= key.len || key.start.checked_add(key.len).is_none() {
                return Ok(None);
            }
            channel.grants.insert(key);
        }
    }

    /// Waits until `number` is complete. If it fails, no buffer is in the channel's hands any more.
    #[inline]
    pub(super) fn reach(&self, peer: &Peer, channel: &Arc<Channel>, number: u64) -> Result<()> {
        if channel.done.completed() < number {
            channel.send_up_to(number);
            let neighbour = peer.local.as_ref().map(|local| &*local.process);
            let what = if self.holds_lock(peer) { "operations to complete" } else { "a lock" };
            let wait = Wait { kick: neighbour, ..Wait::on(what, &channel.done.bell) };
            let ended = || channel.done.completed() >= number || channel.is_cancelled();
            self.wait(wait, ended, || vec![peer.rank]).inspect_err(|_| self.take_buffers_back(channel))?;
        }
        if channel.is_cancelled() { Err(self.give_up_on(peer, channel)) } else { Ok(()) }
    }

    /// As [`Self::reach`], and reports what the target has refused of the operations that concern `asker`.
    #[inline]
    pub(super) fn confirm(&self, peer: &Peer, channel: &Arc<Channel>, number: u64, asker: Asker) -> Result<()> {
        let waits = channel.done.completed() < number;
        self.reach(peer, channel, number)?;
        if waits {
            self.count_round_trip();
        }
        self.report_fault(peer, channel, asker)
    }

    #[inline]
    fn report_fault(&self, peer: &Peer, channel: &Channel, asker: Asker) -> Result<()> {
        match channel.take_fault(asker) {
            None => Ok(()),
            Some(Fault::Lost(rank)) => Err(Error::PeerLost { rank }),
            Some(Fault::NotExposed { offset, len }) => Err(self.not_exposed(peer, offset.into(), len)),
        }
    }

    /// Gives up on a channel that is broken, and says why it is.
    #[cold]
    fn give_up_on(&self, peer: &Peer, channel: &Channel) -> Error {
        // Taking the buffers back may close the endpoint, and then nobody could be asked.
        let error = self.explain(peer, channel);
        self.take_buffers_back(channel);
        error
    }

    /// Cancels a channel, and returns once the network has none of its buffers.
    #[cold]
    fn take_buffers_back(&self, channel: &Channel) {
        let deadline = Instant::now() + GRACE;
        while channel.cancel()
            && let Some(network) = self.network.as_ref().filter(|network| !network.is_aborted())
        {
            self.port.poll();
            std::thread::yield_now();
            if Instant::now() > deadline {
                network.abort();
            }
        }
    }

    /// Waits until an operation has finished with its local buffers. So it has, even if this fails.
    #[inline(always)]
    pub fn wait_for(&self, pending: Pending) -> Result<()> {
        protocol::flush_local::<AtomicU64>();
        let outcome = self.wait_for_origin(pending);
        self.count_poll();
        outcome
    }

    /// As [`Self::wait_for`], for an operation that fetches nothing and so needs no fence.
    #[inline(always)]
    pub fn wait_for_origin(&self, pending: Pending) -> Result<()> {
        if pending.is_done() { Ok(()) } else { self.wait_for_number(pending) }
    }

    fn wait_for_number(&self, Pending { rank, number, waiter }: Pending) -> Result<()> {
        let peer = self.peer(rank)?;
        let channel = self.channel(peer)?;
        self.reach(peer, channel, number)?;
        self.count_round_trip();
        waiter.map_or(Ok(()), |waiter| self.report_fault(peer, channel, Asker::Waiter(waiter)))
    }

    /// As [`Self::wait_for`], for all operations that were started with [`super::Report::ToScope`] of `scope`.
    ///
    /// It waits for no other operation, since another thread's may be held up by a lock.
    pub fn wait_for_scope(&self, scope: Waiter) -> Result<()> {
        protocol::flush_local::<AtomicU64>();
        let busy = self.send_all(None);
        let mut outcome = Ok(());
        // Each is waited for even after an error, since each may hold buffers.
        for (peer, channel, _) in busy {
            let reached = channel.last_awaited_by(scope).map_or(Ok(()), |number| self.reach(peer, channel, number));
            outcome = outcome.and(reached).and(self.report_fault(peer, channel, Asker::Waiter(scope)));
        }
        self.count_poll();
        outcome
    }

    /// Sets going the operations that have been gathered for `rank`, for a request that must finish on its own.
    #[inline]
    pub fn hasten(&self, rank: Rank) {
        if self.has_channels() {
            self.peer(rank).ok().and_then(|peer| peer.channel.get()).inspect(|channel| channel.send_soon());
        }
    }

    /// Whether [`Self::wait_for`] would return at once.
    pub fn test(&self, pending: Pending) -> bool {
        protocol::flush_local::<AtomicU64>();
        if pending.is_done() {
            return true;
        }
        let Some((peer, channel)) = self.peer(pending.rank).ok().and_then(|peer| Some((peer, peer.channel.get()?)))
        else {
            return true;
        };
        let ready = || channel.done.completed() >= pending.number || channel.is_cancelled();
        if !ready() {
            channel.send_up_to(pending.number);
            if self.tested(ready, || vec![peer.rank]).is_err() {
                channel.cancel();
            }
        }
        ready()
    }

    /// Completes the operations to every target but `except`, up to the number that `last` picks in each channel.
    pub(super) fn confirm_all(&self, last: fn(&Channel) -> u64, asker: Asker, except: Option<Rank>) -> Result<()> {
        let mut outcome = Ok(());
        // Each is waited for even after an error, since each may hold buffers.
        for (peer, channel, sent) in self.send_all(except) {
            outcome = outcome.and(self.confirm(peer, channel, last(channel).min(sent), asker));
        }
        outcome
    }

    /// Sends what has gathered for every target but `except`. Gives the channels that are not idle, each with the last
    /// number that it had issued.
    pub(super) fn send_all(&self, except: Option<Rank>) -> SmallVec<[(&Peer, &Arc<Channel>, u64); 8]> {
        let mut busy = SmallVec::new();
        for (peer, channel) in self.channels() {
            if !channel.is_idle() && Some(peer.rank) != except {
                busy.push((peer, channel, channel.done.issued()));
                channel.send_up_to(u64::MAX);
            }
        }
        busy
    }
}
