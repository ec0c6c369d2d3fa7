//! Passive-target synchronisation: locks, flushes and sync.
//!
//! On the node an origin takes the target's lock itself, and holds it when `lock` returns. Off the node the request
//! rides with the first data, as MPI allows, but a thread has it before it asks for another, in any window. `lock_all`
//! takes every lock in rank order, since fair locks that are taken in any order can deadlock.

use std::cell::Cell;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Weak};
use std::time::Instant;

use super::peer::Peer;
use super::wait::{CHECK_EVERY, Wait};
use super::{Assert, Core, Lapse};
use crate::protocol::epoch::{Access, Mode};
use crate::protocol::lock::{Lock, LockKind, Ticket};
use crate::protocol::{self};
use crate::transport::channel::Channel;
use crate::transport::faults::Asker;
use crate::transport::wire::flag;
use crate::{Error, Rank, Result};

/// The most yields after a contended unlock on a crowded node.
const MAKE_WAY: usize = 4;

/// Even on a crowded node a lock's holder is usually running, so a waiter spins this often before it yields.
const LOCK_SPINS: usize = 32;

thread_local! {
    /// This thread's last lock, if that was left to travel with its data.
    static REQUESTED: Cell<Option<Requested>> = const { Cell::new(None) };
}

/// Whether any thread has had one, which spares a process with no network the thread-local.
static ANY_REQUESTED: AtomicBool = AtomicBool::new(false);

struct Requested {
    /// The window's.
    token: u64,
    rank: Rank,
    channel: Weak<Channel>,
    /// Of the request that carries it.
    number: u64,
}

impl Core {
    /// Opens an access epoch on one target.
    #[inline(always)]
    pub fn lock(&self, kind: LockKind, rank: Rank, assert: Assert) -> Result<()> {
        let peer = self.peer(rank)?;
        if let Err(mode) = self.epoch.claim_target(&peer.access) {
            return self.lock_in_the_way(mode, kind, rank, assert);
        }
        if assert.contains(Assert::NO_CHECK) {
            peer.access.set(Access::Unchecked);
            return Ok(());
        }
        self.acquire(peer, kind).inspect_err(|_| peer.access.set(Access::None))?;
        peer.access.set(if kind == LockKind::Shared { Access::Shared } else { Access::Exclusive });
        Ok(())
    }

    #[cold]
    #[inline(never)]
    fn lock_in_the_way(&self, mode: Mode, kind: LockKind, rank: Rank, assert: Assert) -> Result<()> {
        let excludes = kind == LockKind::Exclusive && !assert.contains(Assert::NO_CHECK);
        match mode {
            Mode::Locks => Err(Error::epoch("lock", format!("the lock on rank {rank} is held"))),
            Mode::LockAll if !excludes && self.tolerates(Lapse::LockInLockAll) => Ok(()),
            Mode::Fence if self.leave_fence()? => self.lock(kind, rank, assert),
            _ => Err(self.in_the_way("lock", mode)),
        }
    }

    #[inline(always)]
    fn acquire(&self, peer: &Peer, kind: LockKind) -> Result<()> {
        if ANY_REQUESTED.load(Relaxed) {
            self.settle_lock()?;
        }
        let Some(local) = &peer.local else { return self.request_lock(peer, kind) };
        let lock = &local.control.head().lock;
        let ticket = lock.request(kind);
        if lock.is_granted(ticket) { Ok(()) } else { self.wait_for_lock(peer.rank, lock, ticket) }
    }

    #[inline(never)]
    fn wait_for_lock(&self, rank: Rank, lock: &Lock<AtomicU64>, ticket: Ticket) -> Result<()> {
        (0..LOCK_SPINS).take_while(|_| !lock.is_granted(ticket)).for_each(|_| std::hint::spin_loop());
        // A ticket lock does not know its holders. The target watches those of other nodes.
        let awaited = || self.directory.node.iter().map(|local| local.rank).collect();
        let own_loss = || self.loss().filter(|_| rank == self.rank);
        self.wait(
            Wait::on("a lock", &lock.bell).at(rank),
            || lock.is_granted(ticket) || own_loss().is_some(),
            awaited,
        )?;
        own_loss().filter(|_| !lock.is_granted(ticket)).map_or(Ok(()), |loss| Err(self.error_of(loss)))
    }

    #[inline(never)]
    fn request_lock(&self, peer: &Peer, kind: LockKind) -> Result<()> {
        let flags = if kind == LockKind::Shared { flag::SHARED } else { flag::EXCLUSIVE };
        let number = self.with_room(peer, |channel| channel.mark(flags))?;
        peer.lock_request.store(number, Relaxed);
        let channel = Arc::downgrade(self.channel(peer)?);
        let requested = Requested { token: self.header.token, rank: peer.rank, channel, number };
        ANY_REQUESTED.store(true, Relaxed);
        // A thread that is ending has no thread-local, and waits at once.
        if REQUESTED.try_with(|last| last.set(Some(requested))).is_err() {
            self.reach(peer, self.channel(peer)?, number)?;
        }
        Ok(())
    }

    /// Waits for this thread's last lock if that was only requested, so that it takes locks in its program's order.
    /// Other threads' requests are not its concern.
    #[inline(never)]
    fn settle_lock(&self) -> Result<()> {
        let Ok(Some(requested)) = REQUESTED.try_with(Cell::take) else { return Ok(()) };
        let Some(channel) = requested.channel.upgrade() else { return Ok(()) };
        if requested.token != self.header.token {
            return self.await_other_window(&requested, &channel);
        }
        let peer = self.known_peer(requested.rank);
        let is_released = peer.lock_request.load(Relaxed) != requested.number;
        if is_released { Ok(()) } else { self.reach(peer, &channel, requested.number) }
    }

    /// Waits for a lock of another window, which another thread may end meanwhile. A failure is that window's to report.
    fn await_other_window(
        &self,
        &Requested { token, rank, number, .. }: &Requested,
        channel: &Arc<Channel>,
    ) -> Result<()> {
        let has_ended = || channel.done.completed() >= number || channel.is_cancelled();
        if has_ended() {
            return Ok(());
        }
        channel.send_up_to(number);
        let (mut checked, mut is_lost) = (Instant::now(), false);
        let ready = || {
            if checked.elapsed() > CHECK_EVERY {
                checked = Instant::now();
                is_lost = self.port.has_lost(token, rank);
            }
            is_lost || has_ended()
        };
        self.wait(Wait::polling("a lock of another window").at(rank), ready, Vec::new)
    }

    /// Forgets the request for a lock that has been released.
    fn forget_request(&self, peer: &Peer) {
        if peer.local.is_none() {
            peer.lock_request.store(0, Relaxed);
        }
    }

    /// Completes the epoch's operations and ends it. It ends even if they cannot be completed.
    #[inline(always)]
    pub fn unlock(&self, rank: Rank) -> Result<()> {
        let peer = self.peer(rank)?;
        let kind = match peer.access.get() {
            Access::Exclusive => Some(LockKind::Exclusive),
            Access::Shared => Some(LockKind::Shared),
            Access::Unchecked => None,
            _ => return self.close_stray(self.not_locked("unlock", rank)),
        };
        if peer.channel.get().is_some() {
            return self.unlock_with_channel(peer, kind);
        }
        release_local(peer, kind);
        peer.access.set(Access::None);
        if self.waiting.is_crowded() && kind == Some(LockKind::Exclusive) {
            make_way(peer);
        }
        self.count_poll();
        Ok(())
    }

    #[inline(never)]
    fn unlock_with_channel(&self, peer: &Peer, kind: Option<LockKind>) -> Result<()> {
        let outcome =
            self.request_unlock(peer, kind).and_then(|()| self.flush_channel(peer, issued, Asker::EndOfEpoch));
        release_local(peer, kind);
        self.forget_request(peer);
        peer.access.set(Access::None);
        outcome
    }

    fn request_unlock(&self, peer: &Peer, kind: Option<LockKind>) -> Result<()> {
        if peer.local.is_none() && kind.is_some() { self.close_with(peer, flag::UNLOCK) } else { Ok(()) }
    }

    /// Ends the requests to a target on another node with `flags`, once the direct transfers have landed.
    pub(super) fn close_with(&self, peer: &Peer, flags: u8) -> Result<()> {
        self.channel_in_order(peer)?;
        self.with_room(peer, |channel| channel.close(flags)).map(drop)
    }

    /// Opens an access epoch on every rank, with shared locks.
    pub fn lock_all(&self, assert: Assert) -> Result<()> {
        let before = self.claim_to_open("lock_all")?;
        let checked = if assert.contains(Assert::NO_CHECK) { 0 } else { self.size };
        let mut held = 0;
        let taken =
            (0..checked).try_for_each(|rank| self.acquire(self.peer(rank)?, LockKind::Shared).map(|()| held += 1));
        self.locked_ranks.store(held, Relaxed);
        if let Err(error) = taken.and_then(|()| self.settle_lock()) {
            let _ = self.release_all();
            self.epoch.set(before);
            return Err(error);
        }
        self.epoch.set(Mode::LockAll);
        Ok(())
    }

    /// Completes the operations of a [`Self::lock_all`] epoch and ends it, even if they cannot be completed.
    pub fn unlock_all(&self) -> Result<()> {
        if self.epoch.claim_from(Mode::LockAll).is_err() {
            return self.close_stray(self.refuse("unlock_all", format_args!("lock_all is not held")));
        }
        let outcome = self.release_all();
        self.epoch.set(Mode::Closed);
        self.count_poll();
        outcome
    }

    fn release_all(&self) -> Result<()> {
        let held = (0..self.locked_ranks.load(Relaxed)).map(|rank| self.known_peer(rank));
        let requested =
            held.clone().map(|peer| self.request_unlock(peer, Some(LockKind::Shared))).fold(Ok(()), Result::and);
        let completed = self.complete_all();
        for peer in held {
            release_local(peer, Some(LockKind::Shared));
            self.forget_request(peer);
        }
        requested.and(completed)
    }

    /// Completes this process's operations on one target, at both ends.
    #[inline(always)]
    pub fn flush(&self, rank: Rank) -> Result<()> {
        let peer = self.passive_peer("flush", rank)?;
        protocol::flush::<AtomicU64>();
        self.flush_peer(peer, issued)
    }

    /// Completes them at this end, so that their buffers are free.
    #[inline(always)]
    pub fn flush_local(&self, rank: Rank) -> Result<()> {
        let peer = self.passive_peer("flush_local", rank)?;
        protocol::flush_local::<AtomicU64>();
        self.flush_peer(peer, Channel::borrowed)
    }

    /// [`Self::flush`] for every target.
    #[inline]
    pub fn flush_all(&self) -> Result<()> {
        self.check_passive("flush_all")?;
        self.count_poll();
        self.flush_everything()
    }

    /// [`Self::flush_all`], in any epoch or none.
    #[inline]
    pub(super) fn flush_everything(&self) -> Result<()> {
        protocol::flush::<AtomicU64>();
        if self.has_channels() { self.flush_channels() } else { Ok(()) }
    }

    /// It waits for this thread's lock, but not for one that another thread has only asked for.
    #[inline(never)]
    fn flush_channels(&self) -> Result<()> {
        let flushed = self.confirm_all(Channel::last_operation, Asker::Flush, None);
        flushed.and(self.settle_lock())
    }

    /// [`Self::flush_local`] for every target.
    #[inline]
    pub fn flush_local_all(&self) -> Result<()> {
        self.check_passive("flush_local_all")?;
        self.count_poll();
        protocol::flush_local::<AtomicU64>();
        if self.has_channels() { self.confirm_all(Channel::borrowed, Asker::Flush, None) } else { Ok(()) }
    }

    /// Orders this thread's own loads and stores of the window with other ranks' operations.
    pub fn sync(&self) {
        protocol::flush::<AtomicU64>();
        if self.has_channels() {
            self.send_gathered();
        }
        self.breathe();
    }

    /// A rank that syncs or flushes itself may be polling for the answer to an operation that it never flushed, as
    /// mpi4py's mutex does.
    #[inline(never)]
    fn send_gathered(&self) {
        self.send_all(None);
    }

    #[inline(always)]
    fn flush_peer(&self, peer: &Peer, last: fn(&Channel) -> u64) -> Result<()> {
        self.count_poll();
        if peer.channel.get().is_some() {
            return self.flush_channel(peer, last, Asker::Flush);
        }
        if peer.rank == self.rank && self.has_channels() {
            self.send_gathered();
        }
        Ok(())
    }

    /// [`Self::flush`], in any epoch or none.
    #[cold]
    pub(super) fn complete_target(&self, peer: &Peer) -> Result<()> {
        protocol::flush::<AtomicU64>();
        self.flush_peer(peer, issued)
    }

    /// Whether any rank is locked, so that a flush of all is allowed.
    #[inline]
    pub fn is_passive(&self) -> bool {
        match self.epoch.get() {
            Mode::LockAll => true,
            mode => mode == Mode::Locks && self.locked_rank().is_some(),
        }
    }

    /// Completes all operations, at the end of an epoch.
    #[inline]
    pub(super) fn complete_all(&self) -> Result<()> {
        protocol::flush::<AtomicU64>();
        if self.has_channels() { self.confirm_all(issued, Asker::EndOfEpoch, None) } else { Ok(()) }
    }

    /// Sends what has gathered, and waits up to the number that `last` picks.
    #[inline(never)]
    fn flush_channel(&self, peer: &Peer, last: fn(&Channel) -> u64, asker: Asker) -> Result<()> {
        let Some(channel) = peer.channel.get().filter(|channel| !channel.is_idle()) else { return Ok(()) };
        let number = last(channel);
        channel.send_up_to(u64::MAX);
        self.confirm(peer, channel, number, asker)
    }

    #[inline(always)]
    fn passive_peer(&self, call: &'static str, rank: Rank) -> Result<&Peer> {
        let peer = self.peer(rank)?;
        if self.epoch.is_passive(&peer.access) || self.tolerates(Lapse::StrayFlush) {
            Ok(peer)
        } else {
            Err(self.not_locked(call, rank))
        }
    }

    #[inline]
    fn check_passive(&self, call: &'static str) -> Result<()> {
        if self.is_passive() || self.tolerates(Lapse::StrayFlush) {
            return Ok(());
        }
        Err(self.refuse(call, format_args!("no rank is locked")))
    }

    #[cold]
    fn not_locked(&self, call: &'static str, rank: Rank) -> Error {
        match self.epoch.get() {
            Mode::LockAll => self.in_the_way(call, Mode::LockAll),
            _ => self.refuse(call, format_args!("rank {rank} is not locked")),
        }
    }
}

/// With more ranks than cores, a rank that queues again at once is descheduled with a ticket, and from then on every
/// hand-over of a fair lock waits for the scheduler. Yielding while it has none lets the queue drain.
#[cold]
fn make_way(peer: &Peer) {
    let wanted = || peer.local.as_ref().is_some_and(|local| local.control.head().lock.is_wanted());
    (0..MAKE_WAY).take_while(|_| wanted()).for_each(|_| std::thread::yield_now());
}

pub(super) fn issued(channel: &Channel) -> u64 {
    channel.done.issued()
}

/// Completes the operations on mapped memory, and leaves the lock if one was taken on this node.
#[inline(always)]
fn release_local(peer: &Peer, kind: Option<LockKind>) {
    match (&peer.local, kind) {
        (Some(local), Some(kind)) => local.control.head().lock.release(kind),
        _ => protocol::flush::<AtomicU64>(),
    }
}
