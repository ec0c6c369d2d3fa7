//! The origin's work for targets that it cannot address: filling their channels, and waiting on them.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicI32};
use std::time::{Duration, Instant};

use bytemuck::Zeroable;
use parking_lot::Mutex;
use smallvec::SmallVec;

use super::access::Pending;
use super::peer::Peer;
use super::route::Operation;
use super::wait::Wait;
use super::{Core, Flavour};
use crate::ops::copy::Strided;
use crate::ops::update::{Action, Piece};
use crate::settings::NodePath;
use crate::transport::channel::{Channel, Hint, Refusal};
use crate::transport::grants::Grant;
use crate::transport::link::{COPIED_WRITE, Direction, Message};
use crate::transport::port::Route;
use crate::transport::wire::{Header, Key, Record};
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
    /// The target of the last lock that was left to travel with its data.
    pub(super) lazy_lock: AtomicI32,
    /// How many ranks the present `lock_all` has locked.
    pub(super) locked_ranks: AtomicI32,
}

/// For a record that has no such side.
const NOWHERE: Strided = Strided { at: std::ptr::null_mut(), stride: 0 };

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
            (None, None) => unreachable!("a window with ranks on other nodes has a network"),
        };
        Ok(peer.channel.get_or_init(|| {
            self.remote.ranks.lock().push(peer.rank);
            self.remote.any.store(true, Relaxed);
            Arc::new(Channel::new(self.port.clone(), route, self.header))
        }))
    }

    /// Sends a message that is outside the order of requests.
    pub(super) fn signal(&self, rank: Rank, header: Header, body: &[u8]) -> Result<()> {
        let message = SmallVec::<[u8; 32]>::from_iter(bytemuck::bytes_of(&header).iter().chain(body).copied());
        self.port.send(&self.channel(self.peer(rank)?)?.route, Message::new(&message))
    }

    /// Every peer that has a channel.
    #[inline]
    pub(super) fn channels(&self) -> impl Iterator<Item = (&Peer, &Arc<Channel>)> + Clone {
        let ranks = self.has_channels().then(|| SmallVec::<[Rank; 8]>::from_slice(&self.remote.ranks.lock()));
        let peers = ranks.unwrap_or_default().into_iter().filter_map(|rank| self.peer(rank).ok());
        peers.filter_map(|peer| Some((peer, peer.channel.get()?)))
    }

    #[inline(always)]
    pub(super) fn has_channels(&self) -> bool {
        self.remote.any.load(Relaxed)
    }

    /// Repeats a call of the channel until it has room.
    #[inline]
    pub(super) fn with_room(&self, peer: &Peer, call: impl Fn(&Arc<Channel>) -> Result<u64, Refusal>) -> Result<u64> {
        let channel = self.channel(peer)?;
        loop {
            match call(channel) {
                Ok(number) => return Ok(number),
                Err(Refusal::Full(number)) => self.reach(peer, channel, number)?,
                Err(Refusal::Broken) => return Err(self.give_up_on(channel, peer.rank)),
                Err(Refusal::Busy) => {
                    let mut outcome = Err(Refusal::Busy);
                    let settled = || {
                        if matches!(outcome, Err(Refusal::Busy)) {
                            outcome = call(channel);
                        }
                        !matches!(outcome, Err(Refusal::Busy))
                    };
                    let waited = self.wait(Wait::polling("room in the network"), settled, || vec![peer.rank]);
                    waited.inspect_err(|_| drop(self.give_up_on(channel, peer.rank)))?;
                    if let Ok(number) = outcome {
                        return Ok(number);
                    }
                }
            }
        }
    }

    /// The short way for a small block that must go in a message: add it to the batch, if nothing is in the way.
    ///
    /// # Safety
    /// As for the calls of [`super::access`].
    #[inline(always)]
    pub(super) unsafe fn join(
        &self,
        peer: &Peer,
        displacement: u64,
        action: Action,
        origin: *const u8,
        result: *mut u8,
        len: usize,
    ) -> Option<Pending> {
        let (channel, offset) = (peer.channel.get()?, displacement.checked_mul(peer.unit)?);
        let by_message = match &peer.local {
            None if self.flavour == Flavour::Dynamic => channel.grants.covers(offset, len),
            Some(local) if local.path == NodePath::Copy || peer.mapped.len != 0 => false,
            _ => offset < peer.len && len as u64 <= peer.len - offset,
        };
        if !(by_message && (1..=COMBINE).contains(&len) && self.epoch.admit(&peer.access)) {
            return None;
        }
        // SAFETY: the caller's promise, and any channel's capacity is above this length.
        let number = unsafe { channel.join(action, &Piece::block(offset, len, origin, result)) }?;
        Some(Pending { rank: peer.rank, number: if action.fetches() { number } else { 0 } })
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
        let mut push = |part: Piece, hint| {
            let record = Record::Access(action, part.target);
            // SAFETY: the caller's promise, and the part is within the capacity.
            let number =
                self.with_room(peer, |channel| unsafe { channel.push(record, part.origin, part.result, hint) })?;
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

    /// Moves a piece with the network's own reads or writes, if that is best. Says whether it did.
    ///
    /// # Safety
    /// Its local blocks are valid until the operation's number is complete.
    pub(super) unsafe fn transfer(&self, operation: &mut Operation<'_>, piece: &Piece) -> Result<bool> {
        let (peer, run) = (operation.peer, piece.target);
        let (direction, local) = match operation.action {
            Action::Put if run.len > COMBINE => (Direction::Write, piece.origin),
            Action::Get if run.len > COMBINE => (Direction::Read, piece.result),
            _ => return Ok(false),
        };
        // A message can carry a lock or a notification, and so save a round trip.
        let channel = self.channel(peer)?;
        if run.len <= channel.capacity() && (run.count > 1 || operation.notified || !self.holds_lock(peer)) {
            return Ok(false);
        }
        let Route::Network(link, _) = &channel.route else { return Ok(false) };
        self.reach(peer, channel, peer.lock_request.load(Relaxed))?;
        for (index, skip) in
            (0..run.count).flat_map(|index| (0..run.len).step_by(link.max_transfer()).map(move |skip| (index, skip)))
        {
            let (offset, len) = (run.start(index) as u64 + skip as u64, link.max_transfer().min(run.len - skip));
            let grant = self.grant(peer, offset)?.filter(|grant| grant.covers(offset, len));
            let grant = grant.ok_or_else(|| self.not_exposed(peer, offset.into(), len))?;
            let local = local.block(index).wrapping_add(skip);
            // SAFETY: the caller's promise, and the grant covers the range.
            let number = self
                .with_room(peer, |channel| unsafe { channel.transfer(grant.clone(), direction, offset, local, len) })?;
            if direction == Direction::Read || len > COPIED_WRITE {
                operation.borrowed = number;
            }
        }
        Ok(true)
    }

    /// Adds a record that has no data, to run after all operations so far. Gives its number.
    pub(super) fn follow(&self, peer: &Peer, record: Record) -> Result<u64> {
        // Requests run in order, but direct transfers must have landed first.
        let channel = self.channel(peer)?;
        self.reach(peer, channel, channel.keep_in_order())?;
        // SAFETY: the record has no buffers.
        self.with_room(peer, |channel| unsafe { channel.push(record, NOWHERE, NOWHERE, Hint::None) })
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
            let into = Strided::packed((&raw mut key).cast(), size_of::<Key>());
            // SAFETY: `reach` returns only once the reply has come or the channel has been cancelled.
            let number = self.with_room(peer, |channel| unsafe {
                channel.push(Record::Lookup(offset), NOWHERE, into, Hint::None)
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
        let mut outcome = Ok(());
        if channel.done.completed() < number {
            channel.send_up_to(number);
            let neighbour = peer.local.as_ref().map(|local| &*local.process);
            let what = if self.holds_lock(peer) { "operations to complete" } else { "a lock" };
            let wait = Wait { kick: neighbour, ..Wait::on(what, &channel.done.bell) };
            outcome =
                self.wait(wait, || channel.done.completed() >= number || channel.is_cancelled(), || vec![peer.rank]);
        }
        if outcome.is_ok() && !channel.is_cancelled() {
            return Ok(());
        }
        let lost = self.give_up_on(channel, peer.rank);
        outcome.and(Err(lost))
    }

    /// As [`Self::reach`], and reports what the target has refused.
    #[inline]
    pub(super) fn confirm(&self, peer: &Peer, channel: &Arc<Channel>, number: u64) -> Result<()> {
        self.reach(peer, channel, number)?;
        channel.take_fault().map_or(Ok(()), |fault| match fault.lost.checked_sub(1) {
            Some(rank) => Err(Error::PeerLost { rank: rank as Rank }),
            None => Err(self.not_exposed(peer, fault.offset.into(), fault.len as usize)),
        })
    }

    /// Cancels a channel, and takes its buffers back from the network.
    #[cold]
    fn give_up_on(&self, channel: &Channel, rank: Rank) -> Error {
        let deadline = Instant::now() + GRACE;
        while let Some(network) = self.network.as_ref().filter(|network| channel.cancel() && !network.is_aborted()) {
            self.port.poll();
            std::thread::yield_now();
            if Instant::now() > deadline {
                network.abort();
            }
        }
        channel.cancel();
        self.lose(self.blame(rank))
    }

    /// Waits until an operation has finished with its local buffers. So it has, even if this fails.
    #[inline(always)]
    pub fn wait_for(&self, pending: Pending) -> Result<()> {
        if pending.is_done() { Ok(()) } else { self.wait_for_number(pending) }
    }

    fn wait_for_number(&self, Pending { rank, number }: Pending) -> Result<()> {
        let peer = self.peer(rank)?;
        self.confirm(peer, self.channel(peer)?, number)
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
    pub(super) fn confirm_all(&self, last: impl Fn(&Channel) -> u64, except: Option<Rank>) -> Result<()> {
        let busy = SmallVec::<[_; 8]>::from_iter(
            self.channels().filter(|(peer, channel)| !channel.is_idle() && Some(peer.rank) != except).map(
                |(peer, channel)| {
                    let number = last(channel);
                    channel.send_up_to(u64::MAX);
                    (peer, channel, number)
                },
            ),
        );
        // Each is waited for even after an error, since each may hold buffers.
        busy.into_iter().map(|(peer, channel, number)| self.confirm(peer, channel, number)).fold(Ok(()), Result::and)
    }
}
