//! The lost users of a lock on this node, as a taker deals with them: it condemns their claims, waits until they have
//! been cut off, and forgets them once it holds the lock. Nothing here calls a driver.
//!
//! A neighbour that has died, retired or departed does nothing more, but its messages may still be in the owner's
//! mailbox. A rank of another node may be alive. The owner cuts those off; see [`super::cut_off`].

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use super::control::Part;
use super::directory::Local;
use super::lost_roll;
use super::members::Members;
use crate::Rank;
use crate::protocol::claim::{Claim, Claimed, LockKind};

/// A rank that was lost while it held a lock or waited for it. See [`Window::lock_or_take_over`].
///
/// [`Window::lock_or_take_over`]: crate::Window::lock_or_take_over
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct LostHolder {
    /// Which.
    pub rank: Rank,
    /// How it held the lock, in which case its updates may have taken effect in part. `lock_all` holds a shared one.
    ///
    /// It is `None` for a rank that was only waiting. One that died within a call of lock or unlock may count as a holder.
    pub held: Option<LockKind>,
}

/// What the lock's owner has yet to do for a taker.
#[derive(Clone, Copy, Default)]
pub(super) struct Outstanding {
    pub(super) neighbours: bool,
    pub(super) other_nodes: bool,
}

impl Outstanding {
    pub(super) fn any(self) -> bool {
        self.neighbours || self.other_nodes
    }
}

/// Condemns the claim of every lost user, and cuts off those for which that takes nothing.
pub(super) fn condemn(members: &Members, owner: &Local) -> Outstanding {
    let mut outstanding = Outstanding::default();
    for user in &members.directory().node {
        let claim = user.control.claim(owner.seat);
        // The lock of a lost owner is lost with it.
        if claim.get().is_none() || user.rank == owner.rank || !is_gone(owner, user) {
            continue;
        }
        // Its claim is final only now that it is known to be gone.
        let Some(condemned) = condemn_claim(claim) else { continue };
        if condemned.held().is_some() && owner.control.flags(Part::Senders).get(user.seat) {
            outstanding.neighbours = true;
        } else {
            claim.cut_off(condemned);
        }
    }
    outstanding.other_nodes = condemn_claim(&owner.control.head().lock.lost).is_some();
    outstanding
}

/// A rank that has only left may still have a thread at work, and release the lock.
fn is_gone(owner: &Local, user: &Local) -> bool {
    owner.control.flags(Part::Departed).get(user.seat)
        || user.control.head().standing.has_retired()
        || !user.process.is_alive()
}

/// Marks a claim of whose users nothing can land.
pub(super) fn cut_off_at_once(claim: &Claim<AtomicU64>) {
    if let Some(condemned) = condemn_claim(claim) {
        claim.cut_off(condemned);
    }
}

/// Gives its value, unless there is nothing left to cut off.
fn condemn_claim(claim: &Claim<AtomicU64>) -> Option<Claimed> {
    loop {
        let seen = claim.get().filter(|seen| !seen.is_cut_off())?;
        if let Some(condemned) = claim.condemn(seen) {
            return Some(condemned);
        }
    }
}

/// Clears the lost users' claims, for a taker that holds the lock, and gives those in the order of their ranks.
pub(super) fn take_over(members: &Members, owner: &Local) -> Vec<LostHolder> {
    // Some may not have been in its way. Those held nothing, so there is nothing to cut off.
    condemn(members, owner);
    let head = owner.control.head();
    let mut lost = Vec::new();
    for user in &members.directory().node {
        let claim = user.control.claim(owner.seat);
        if let Some(claimed) = claim.get().filter(|claimed| claimed.is_condemned()) {
            lost.push(LostHolder { rank: user.rank, held: claimed.held() });
            owner.stripes.free_all_of(user.rank as u32);
            head.lock.forget(claim);
        }
    }
    if head.lock.lost.get().is_some() {
        match lost_roll::of(members, owner) {
            Some(roll) => {
                lost.extend(roll.take().into_iter().map(|(rank, held)| LostHolder { rank: rank as Rank, held }))
            }
            None => lost.extend(
                members.first_lost_holder(owner).map(|rank| LostHolder { rank, held: Some(LockKind::Exclusive) }),
            ),
        }
        head.lost_holder.store(0, Relaxed);
        head.lock.forget(&head.lock.lost);
    }
    lost.sort_by_key(|holder| holder.rank);
    // A neighbour that was in the tree's `lock_all` has a claim, and is on the roll too.
    lost.dedup_by_key(|holder| holder.rank);
    lost
}
