//! Passive-target epochs: locks on one rank, and on all.
//!
//! On the node an origin takes the target's lock itself, and holds it when `lock` returns. Off the node it is only
//! requested; see [`super::lock_order`]. `lock_all` takes every lock in rank order, since fair locks that are taken in
//! any order can deadlock; in a large window the tree does that for it, see [`super::lock_all`].

use std::sync::atomic::AtomicU64;

use osc_exchange::{Closing, Number};
use parking_lot::Mutex;

use super::common::Common;
use super::flush::{self, Occasion};
use super::kinds::Assert;
use super::leniency::Lapse;
use super::peer::Peer;
use super::remote::Remote;
use super::{bids, lenient, lock_all, lock_order, turns};
use crate::protocol::bell::Bell;
use crate::protocol::epoch::{Access, Mode};
use crate::protocol::lock::LockKind;
use crate::{Rank, Result};

/// The most yields after a contended unlock on a crowded node.
const MAKE_WAY: usize = 4;

/// See the module. What is held of each single target is in its [`Peer::access`].
#[derive(Default)]
pub(super) struct Locks {
    held_by_all: Mutex<HeldByAll>,
    /// Rung when the tree has decided a `lock_all`.
    pub(super) all_decided: Bell<AtomicU64>,
}

/// What the present `lock_all` has to release.
#[derive(Default)]
enum HeldByAll {
    #[default]
    Nothing,
    /// The locks of this many ranks, from rank 0 on.
    Ranks(Rank),
    /// A pass of the tree's.
    Pass,
}

impl Locks {
    #[inline(always)]
    pub(super) fn lock(&self, common: &Common, kind: LockKind, rank: Rank, assert: Assert) -> Result<()> {
        let peer = common.members.peer(rank)?;
        if let Err(mode) = common.epoch.claim_target(&peer.access) {
            return self.lock_in_another_epoch(common, mode, kind, rank, assert);
        }
        if assert.contains(Assert::NO_CHECK) {
            peer.access.set(Access::Unchecked);
            return Ok(());
        }
        lock_order::await_last_request(common);
        let acquired = match &peer.local {
            Some(local) => turns::acquire(common, peer, local, kind),
            None => acquire_lazily(common, peer, kind),
        };
        if let Err(error) = acquired {
            peer.access.set(Access::None);
            return Err(error);
        }
        peer.access.set(if kind == LockKind::Shared { Access::Shared } else { Access::Exclusive });
        Ok(())
    }

    #[cold]
    #[inline(never)]
    fn lock_in_another_epoch(
        &self,
        common: &Common,
        mode: Mode,
        kind: LockKind,
        rank: Rank,
        assert: Assert,
    ) -> Result<()> {
        let excludes = kind == LockKind::Exclusive && !assert.contains(Assert::NO_CHECK);
        match mode {
            Mode::LockAll if !excludes && common.tolerates(Lapse::LockInLockAll) => Ok(()),
            Mode::Fence if lenient::leave_fence(common)? => self.lock(common, kind, rank, assert),
            _ => Err(common.cannot_lock(mode, rank)),
        }
    }

    #[inline(always)]
    pub(super) fn unlock(&self, common: &Common, rank: Rank) -> Result<()> {
        let peer = common.members.peer(rank)?;
        let kind = match peer.access.get() {
            Access::Exclusive => Some(LockKind::Exclusive),
            Access::Shared => Some(LockKind::Shared),
            Access::Unchecked => None,
            _ => return lenient::close_stray(common, common.not_locked("unlock", rank)),
        };
        if let Some(remote) = Remote::of(common, peer) {
            return unlock_with_channel(remote, kind);
        }
        turns::release(peer, kind);
        peer.access.set(Access::None);
        if common.waiting.is_crowded() && kind == Some(LockKind::Exclusive) {
            make_way(peer);
        }
        common.count_poll();
        Ok(())
    }

    pub(super) fn lock_all(&self, common: &Common, assert: Assert) -> Result<()> {
        let before = lenient::claim_to_open(common, "lock_all")?;
        if !assert.contains(Assert::NO_CHECK)
            && let Err(error) = self.acquire_all(common)
        {
            // The first error is the one to report.
            let _ = self.release_all(common);
            common.epoch.set(before);
            return Err(error);
        }
        common.epoch.set(Mode::LockAll);
        Ok(())
    }

    fn acquire_all(&self, common: &Common) -> Result<()> {
        lock_order::await_last_request(common);
        let mut held = self.held_by_all.lock();
        if let Some(tree) = common.members.tree() {
            lock_all::acquire(common, tree, &self.all_decided)?;
            *held = HeldByAll::Pass;
            return Ok(());
        }
        for rank in 0..common.members.size() {
            let peer = common.members.peer(rank)?;
            if let Some(local) = &peer.local {
                turns::acquire(common, peer, local, LockKind::Shared)?;
            } else {
                let (remote, number) = request(common, peer, LockKind::Shared)?;
                remote.wait_until_complete(number)?;
            }
            *held = HeldByAll::Ranks(rank + 1);
        }
        Ok(())
    }

    /// For a `lock_all` that has taken every lock by other means.
    pub(super) fn note_all_locked(&self, common: &Common) {
        *self.held_by_all.lock() = HeldByAll::Ranks(common.members.size());
    }

    pub(super) fn unlock_all(&self, common: &Common) -> Result<()> {
        if common.epoch.claim_from(Mode::LockAll).is_err() {
            return lenient::close_stray(common, common.refuse("unlock_all", format_args!("lock_all is not held")));
        }
        let outcome = self.release_all(common);
        common.epoch.set(Mode::Closed);
        common.count_poll();
        outcome
    }

    fn release_all(&self, common: &Common) -> Result<()> {
        let count = match (std::mem::take(&mut *self.held_by_all.lock()), common.members.tree()) {
            (HeldByAll::Ranks(count), _) => count,
            (HeldByAll::Pass, Some(tree)) => {
                let outcome = flush::complete_all(common);
                lock_all::release(&common.members, tree);
                return outcome;
            }
            _ => 0,
        };
        let held = (0..count).map(|rank| common.members.known_peer(rank));
        let mut outcome = Ok(());
        for remote in held.clone().filter_map(|peer| Remote::of(common, peer)) {
            outcome = outcome.and(request_unlock(remote));
        }
        outcome = outcome.and(flush::complete_all(common));
        for peer in held {
            turns::release(peer, Some(LockKind::Shared));
        }
        outcome
    }

    /// Whether any rank is locked, so that a flush of all is allowed.
    #[inline]
    pub(super) fn any_is_held(&self, common: &Common) -> bool {
        match common.epoch.get() {
            Mode::LockAll => true,
            mode => mode == Mode::Locks && common.locked_rank().is_some(),
        }
    }
}

#[inline(never)]
fn acquire_lazily(common: &Common, peer: &Peer, kind: LockKind) -> Result<()> {
    let (remote, number) = request(common, peer, kind)?;
    lock_order::note_request(remote, number)
}

/// Gives the number that completes when the lock is granted.
fn request<'a>(common: &'a Common, peer: &'a Peer, kind: LockKind) -> Result<(Remote<'a>, Number)> {
    let remote = Remote::open(common, peer)?;
    Ok((remote, remote.with_room(|channel| channel.lock(bids::mode_of(kind)))?))
}

#[inline(never)]
fn unlock_with_channel(remote: Remote<'_>, kind: Option<LockKind>) -> Result<()> {
    let requested = if kind.is_some() { request_unlock(remote) } else { Ok(()) };
    let outcome = requested.and_then(|()| flush::complete(remote, Occasion::EndOfEpoch));
    if outcome.is_err() {
        remote.channel().write_off_if_severed();
    }
    turns::release(remote.peer(), kind);
    remote.peer().access.set(Access::None);
    outcome
}

/// A neighbour's lock is released from here, even if its memory is reached by messages.
fn request_unlock(remote: Remote<'_>) -> Result<()> {
    if remote.peer().local.is_none() {
        remote.close(Closing::Unlock)?;
    }
    Ok(())
}

/// With more ranks than cores, a rank that queues again at once is descheduled with a ticket, and from then on every
/// hand-over of a fair lock waits for the scheduler. Yielding while it has none lets the queue drain.
#[cold]
fn make_way(peer: &Peer) {
    let Some(owner) = &peer.local else { return };
    for _ in 0..MAKE_WAY {
        if !owner.control.head().lock.is_wanted() {
            return;
        }
        std::thread::yield_now();
    }
}
