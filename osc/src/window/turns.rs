//! Taking the lock of a rank of this node, and waiting for a turn at it. A wait that ends without the lock withdraws.

use std::sync::atomic::AtomicU64;

use crossbeam_utils::Backoff;

use super::common::Common;
use super::deadline::Deadline;
use super::directory::Local;
use super::members::Need;
use super::peer::Peer;
use super::wait::Wait;
use crate::protocol;
use crate::protocol::lock::{Lock, LockKind, Ticket};
use crate::transport::driver::Driver;
use crate::{Rank, Result};

/// Even on a crowded node a lock's holder is usually running, so a waiter backs off this often before it yields.
const LOCK_BACKOFFS: usize = 5;

#[inline(always)]
pub(super) fn acquire(common: &Common, peer: &Peer, owner: &Local, kind: LockKind) -> Result<()> {
    peer.set_claim(Some(kind));
    let lock = &owner.control.head().lock;
    let ticket = lock.request(kind);
    if lock.is_granted(ticket) { Ok(()) } else { wait_for_lock(common, owner, ticket) }
}

#[inline(never)]
fn wait_for_lock(common: &Common, owner: &Local, ticket: Ticket) -> Result<()> {
    Queued::new(common, owner, ticket).wait(Deadline::NEVER).map(drop)
}

/// Says whether it has got the lock in time.
pub(super) fn acquire_within(common: &Common, owner: &Local, kind: LockKind, deadline: Deadline) -> Result<bool> {
    let has_room = || owner.control.head().lock.has_room(common.members.directory().claims_on(owner));
    let wait = Wait::polling("a lock").at(owner.rank).needing(Need::Lock(owner));
    if !common.wait_within(wait, deadline, has_room, || claimants(common, owner))? {
        return Ok(false);
    }
    Queued::join(common, owner, kind).wait(deadline)
}

/// Completes the operations on mapped memory, and leaves the lock if one was taken on this node.
#[inline(always)]
pub(super) fn release(peer: &Peer, kind: Option<LockKind>) {
    let (Some(owner), Some(kind)) = (&peer.local, kind) else { return protocol::flush::<AtomicU64>() };
    owner.control.head().lock.release(kind);
    peer.set_claim(None);
}

/// The ranks of this node that hold the lock or wait for it.
pub(super) fn claimants(common: &Common, owner: &Local) -> Vec<Rank> {
    let node = common.members.directory().node.iter();
    node.filter(|local| local.control.claim(owner.seat).get().is_some()).map(|local| local.rank).collect()
}

/// This rank's ticket, while its claim says that it waits.
#[must_use = "it must be ended"]
pub(super) struct Queued<'a> {
    common: &'a Common,
    owner: &'a Local,
    ticket: Ticket,
    /// The window's tree, if that may be what keeps this writer waiting, and its number for the wait.
    tree: Option<(&'a Driver, u64)>,
}

impl<'a> Queued<'a> {
    pub(super) fn join(common: &'a Common, owner: &'a Local, kind: LockKind) -> Self {
        common.members.known_peer(owner.rank).set_claim(Some(kind));
        Self::new(common, owner, owner.control.head().lock.request(kind))
    }

    fn new(common: &'a Common, owner: &'a Local, ticket: Ticket) -> Self {
        common.members.control().claim(owner.seat).wait(ticket.kind(), ticket.place());
        let is_behind_readers =
            || ticket.kind() == LockKind::Exclusive && owner.control.head().lock.has_proxy_readers();
        let tree = common.members.tree().filter(|_| is_behind_readers());
        let tree = tree.map(|tree| (tree, tree.add_writer(common.members.token())));
        Self { common, owner, ticket, tree }
    }

    fn lock(&self) -> &'a Lock<AtomicU64> {
        &self.owner.control.head().lock
    }

    fn has_turn(&self) -> bool {
        self.lock().has_turn(self.ticket, self.common.members.directory().claims_on(self.owner))
    }

    pub(super) fn has_turn_to_take_over(&self) -> bool {
        self.lock().has_turn_to_take_over(self.ticket, self.common.members.directory().claims_on(self.owner))
    }

    fn wait(self, deadline: Deadline) -> Result<bool> {
        let outcome = self.await_turn(deadline);
        self.end(outcome)
    }

    fn await_turn(&self, deadline: Deadline) -> Result<bool> {
        let backoff = Backoff::new();
        for _ in 0..LOCK_BACKOFFS {
            if self.has_turn() {
                return Ok(true);
            }
            backoff.spin();
        }
        let (common, owner, lock) = (self.common, self.owner, self.lock());
        let asleep = Wait::on("a lock", &lock.bell).at(owner.rank).needing(Need::Lock(owner));
        let must_look = || lock.is_granted(self.ticket) || lock.has_voids();
        if !common.wait_within(asleep, deadline, must_look, || claimants(common, owner))? {
            return Ok(false);
        }
        let polling = Wait::polling("a lock").at(owner.rank).needing(Need::Lock(owner));
        common.wait_within(polling, deadline, || self.has_turn(), || claimants(common, owner))
    }

    /// Holds the lock if the wait has said that its turn has come, and else withdraws.
    pub(super) fn end(self, outcome: Result<bool>) -> Result<bool> {
        let peer = self.common.members.known_peer(self.owner.rank);
        match outcome {
            Ok(true) => peer.set_claim(Some(self.ticket.kind())),
            _ => self.lock().withdraw(self.ticket, || peer.set_claim(None)),
        }
        if let Some((tree, number)) = self.tree {
            tree.remove_writer(self.common.members.token(), number);
        }
        outcome
    }
}
