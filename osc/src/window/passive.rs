//! Passive-target synchronisation: locks, flushes and sync.
//!
//! On the node an origin takes the target's lock itself, and holds it when `lock` returns. Off the node the request
//! rides with the first data, as MPI allows, but a thread has it before it asks for another. `lock_all` takes every
//! lock in rank order, since fair locks that are taken in any order can deadlock.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicI32, AtomicU64};
use std::thread::{self, ThreadId};

use parking_lot::Mutex;

use super::peer::Peer;
use super::wait::Wait;
use super::{Assert, Core};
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

/// The window's locks at other ranks.
#[derive(Default)]
pub(super) struct Locks {
    /// For each thread, its last lock if that was left to travel with its data.
    requested: Mutex<Vec<Requested>>,
    /// How many ranks the present `lock_all` has locked.
    locked_ranks: AtomicI32,
}

struct Requested {
    thread: ThreadId,
    rank: Rank,
    /// Of the request that carries it.
    number: u64,
}

impl Core {
    /// Opens an access epoch on one target.
    #[inline(always)]
    pub fn lock(&self, kind: LockKind, rank: Rank, assert: Assert) -> Result<()> {
        let peer = self.peer(rank)?;
        self.epoch.claim_target(&peer.access).map_err(|mode| self.cannot_lock(rank, mode))?;
        if assert.contains(Assert::NO_CHECK) {
            peer.access.set(Access::Unchecked);
            return Ok(());
        }
        self.acquire(peer, kind).inspect_err(|_| peer.access.set(Access::None))?;
        peer.access.set(if kind == LockKind::Shared { Access::Shared } else { Access::Exclusive });
        Ok(())
    }

    #[cold]
    fn cannot_lock(&self, rank: Rank, mode: Mode) -> Error {
        match mode {
            Mode::Locks => Error::epoch("lock", format!("the lock on rank {rank} is held")),
            _ => self.in_the_way("lock", mode),
        }
    }

    #[inline(always)]
    fn acquire(&self, peer: &Peer, kind: LockKind) -> Result<()> {
        if self.network.is_some() {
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
        self.locks.requested.lock().push(Requested { thread: thread::current().id(), rank: peer.rank, number });
        Ok(())
    }

    /// Waits for this thread's last lock if that was only requested, so that it takes locks in its program's order.
    /// Other threads' requests are not its concern.
    #[inline(never)]
    fn settle_lock(&self) -> Result<()> {
        let mut requested = self.locks.requested.lock();
        let Some(place) = requested.iter().position(|lock| lock.thread == thread::current().id()) else {
            return Ok(());
        };
        let Requested { rank, number, .. } = requested.swap_remove(place);
        drop(requested);
        let peer = self.known_peer(rank);
        self.reach(peer, self.channel(peer)?, number)
    }

    /// Forgets the request for a lock that has been released.
    fn forget_request(&self, peer: &Peer) {
        if peer.local.is_none() {
            peer.lock_request.store(0, Relaxed);
            self.locks.requested.lock().retain(|lock| lock.rank != peer.rank);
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
            _ => return Err(self.not_locked("unlock", rank)),
        };
        if peer.channel.get().is_some() {
            return self.unlock_with_channel(peer, kind);
        }
        release_local(peer, kind);
        peer.access.set(Access::None);
        if self.waiting.is_crowded() && kind == Some(LockKind::Exclusive) {
            make_way(peer);
        }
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
        let before = self.claim("lock_all", Mode::Closed)?;
        let checked = if assert.contains(Assert::NO_CHECK) { 0 } else { self.size };
        let mut held = 0;
        let taken =
            (0..checked).try_for_each(|rank| self.acquire(self.peer(rank)?, LockKind::Shared).map(|()| held += 1));
        self.locks.locked_ranks.store(held, Relaxed);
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
        let not_held = |_| self.refuse("unlock_all", format_args!("lock_all is not held"));
        self.epoch.claim_from(Mode::LockAll).map_err(not_held)?;
        let outcome = self.release_all();
        self.epoch.set(Mode::Closed);
        outcome
    }

    fn release_all(&self) -> Result<()> {
        let held = (0..self.locks.locked_ranks.load(Relaxed)).map(|rank| self.known_peer(rank));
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
        if peer.channel.get().is_some() {
            return self.flush_channel(peer, last, Asker::Flush);
        }
        if peer.rank == self.rank && self.has_channels() {
            self.send_gathered();
        }
        Ok(())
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
        if self.epoch.is_passive(&peer.access) { Ok(peer) } else { Err(self.not_locked(call, rank)) }
    }

    #[inline]
    fn check_passive(&self, call: &'static str) -> Result<()> {
        match self.epoch.get() {
            Mode::LockAll => Ok(()),
            Mode::Locks if self.locked_rank().is_some() => Ok(()),
            _ => Err(self.refuse(call, format_args!("no rank is locked"))),
        }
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
