//! The passive-target lock: a reader-writer ticket lock that serves requests in the order of their arrival.
//!
//! `requests` and `releases` each count writers in their low half and readers in their high half. One fetch-add
//! takes a ticket and one releases. A writer waits for all earlier tickets, a reader for the earlier writers.
//! Both words carry between halves at the same count, so wrapping is harmless.
//!
//! A ticket that is withdrawn, or whose user is lost, is **void**: it is never released, so the counts stop short of
//! those behind it. These read every user's [`Claim`] instead, as in Lamport's bakery, and have their turn when none that
//! conflicts is ahead. Whoever gets the lock that way knows that all conflicting tickets before its own have ended, and
//! mends `releases` to say so. It need not know which were void, so a user may die at any instruction.
//!
//! Loom models: `lock`, `withdrawal`, `take_over`.

use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};

use super::Atom;
use super::bell::Bell;
use super::claim::Claim;
pub use super::claim::LockKind;

/// The most tickets of one kind that may be unreleased. Places are compared in 31 bits.
const MOST_UNRELEASED: u32 = 1 << 28;

/// Marks a value of [`Lock::voids_end`].
const HAS_VOIDS: u64 = 1 << 32;

/// A place in the queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ticket {
    before: u64,
    mask: u64,
}

impl Ticket {
    /// What it was asked for.
    #[inline]
    pub fn kind(self) -> LockKind {
        if self.mask == u64::MAX { LockKind::Exclusive } else { LockKind::Shared }
    }

    /// How many writers have asked before it.
    #[inline]
    pub fn place(self) -> u32 {
        self.before as u32
    }
}

/// The words share a cache line, so that a lock that changes hands moves one line.
#[derive(Debug, Default)]
#[repr(C)]
pub struct Lock<A> {
    requests: A,
    releases: A,
    /// Rung at each release and withdrawal. That is before the claim is cleared, so who reads claims must poll.
    pub bell: Bell<A>,
    /// 0, or the place from which a writer is behind every void ticket.
    voids_end: A,
    /// The claims of the ranks of other nodes, as writers and as readers; see [`super::proxy`].
    pub(super) proxies: [Claim<A>; 2],
    /// The claim of those of them that have been lost with the lock.
    pub lost: Claim<A>,
}

impl<A: Atom> Lock<A> {
    /// Joins the queue, after the user's claim has been set. The ticket must be released or withdrawn.
    #[inline(always)]
    pub fn request(&self, kind: LockKind) -> Ticket {
        let mask = if kind == LockKind::Shared { u32::MAX.into() } else { u64::MAX };
        // Shows this user's claim to all later ones, and those of all earlier ones to it.
        Ticket { before: self.requests.fetch_add(kind as u64, AcqRel), mask }
    }

    /// Whether the counts say that the ticket holds the lock. Behind a void one, only [`Self::has_turn`] can tell.
    #[inline(always)]
    pub fn is_granted(&self, ticket: Ticket) -> bool {
        (self.released() ^ ticket.before) & ticket.mask == 0
    }

    #[inline(always)]
    fn released(&self) -> u64 {
        // Acquires the `release` of every earlier holder, since those form one release sequence.
        self.releases.load(Acquire)
    }

    /// Whether there may be void tickets that the counts have not been mended for.
    #[inline]
    pub fn has_voids(&self) -> bool {
        self.voids_end.load(Relaxed) != 0
    }

    /// Whether the ticket holds the lock, which it then goes on doing. Its own claim says where it waits.
    /// `claims` are those of all the node's ranks.
    #[inline]
    pub fn has_turn<'a>(&'a self, ticket: Ticket, claims: impl Iterator<Item = &'a Claim<A>>) -> bool {
        self.enter_if(ticket, || self.has_voids() && self.is_first(ticket, claims, false))
    }

    /// The same for a writer that passes the claims that have been cut off. It must then [`Self::forget`] those.
    pub fn has_turn_to_take_over<'a>(&'a self, ticket: Ticket, claims: impl Iterator<Item = &'a Claim<A>>) -> bool {
        debug_assert_eq!(ticket.kind(), LockKind::Exclusive);
        self.enter_if(ticket, || self.is_first(ticket, claims, true))
    }

    #[inline]
    fn enter_if(&self, ticket: Ticket, is_first: impl FnOnce() -> bool) -> bool {
        if self.mended(self.released(), ticket).is_some() {
            if !is_first() {
                return false;
            }
            self.mend(ticket);
        }
        if ticket.kind() == LockKind::Exclusive {
            let end = self.voids_end.load(Relaxed);
            if end != 0 && !is_within(ticket.place(), end as u32, 4 * MOST_UNRELEASED) {
                self.voids_end.replace(end, 0, Relaxed);
            }
        }
        true
    }

    fn is_first<'a>(&'a self, ticket: Ticket, claims: impl Iterator<Item = &'a Claim<A>>, takes_over: bool) -> bool {
        // A lost holder moves from a proxy's claim to `lost`, so that is read last.
        let all = claims.chain(&self.proxies).chain([&self.lost]);
        let mut in_force = all.filter_map(Claim::get).filter(|claimed| !(takes_over && claimed.is_cut_off()));
        !in_force.any(|claimed| claimed.is_ahead_of(ticket.kind(), ticket.place()))
    }

    /// What `releases` must become for the ticket to be granted, unless it is.
    #[inline]
    fn mended(&self, releases: u64, ticket: Ticket) -> Option<u64> {
        if ticket.kind() == LockKind::Exclusive {
            return (releases != ticket.before).then_some(ticket.before);
        }
        // A later reader may have mended the count past this one.
        let missing = ticket.place().wrapping_sub(releases as u32);
        (missing as i32 > 0).then(|| releases.wrapping_add(missing.into()))
    }

    fn mend(&self, ticket: Ticket) {
        loop {
            let releases = self.releases.load(Relaxed);
            if self.mended(releases, ticket).is_none_or(|mended| self.releases.replace(releases, mended, Relaxed)) {
                return;
            }
        }
    }

    /// Leaves the queue with a ticket that has not been used, whether or not its turn has come.
    pub fn withdraw(&self, ticket: Ticket, clear_claim: impl FnOnce()) {
        self.note_voids(ticket.before.wrapping_add(ticket.kind() as u64) as u32);
        clear_claim();
        self.bell.ring();
    }

    /// Clears a lost user's claim, for a taker that holds the lock. That user's ticket may be anywhere in the queue.
    pub fn forget(&self, claim: &Claim<A>) {
        self.note_voids(self.requests.load(Relaxed) as u32);
        claim.clear();
        self.bell.ring();
    }

    fn note_voids(&self, end: u32) {
        loop {
            let known = self.voids_end.load(Relaxed);
            // A value can be stale by any distance, since only a writer that has had to wait clears it.
            let is_covered = known != 0 && is_within(end, known as u32, 2 * MOST_UNRELEASED);
            if is_covered || self.voids_end.replace(known, HAS_VOIDS | u64::from(end), Relaxed) {
                return;
            }
        }
    }

    /// Whether a request that may be withdrawn can be made. Void tickets pile up for as long as one hold lasts.
    pub fn has_room<'a>(&'a self, claims: impl Iterator<Item = &'a Claim<A>>) -> bool {
        let unreleased = self.unreleased();
        // With nobody to wait for, the request mends the counts.
        (unreleased as u32).max((unreleased >> 32) as u32) < MOST_UNRELEASED
            || claims.chain(&self.proxies).chain([&self.lost]).filter_map(Claim::get).all(|claim| claim.is_cut_off())
    }

    fn unreleased(&self) -> u64 {
        let releases = self.released();
        self.requests.load(Relaxed).wrapping_sub(releases)
    }

    /// Whether somebody seems to be waiting, or to have given that up. For diagnosis only.
    pub fn is_contended(&self) -> bool {
        let queued = self.unreleased();
        queued as u32 != 0 && queued != LockKind::Exclusive as u64
    }

    /// A value that each request changes. For diagnosis only.
    pub(super) fn request_count(&self) -> u64 {
        self.requests.load(Relaxed)
    }

    /// Whether a reader that the owner stands for seems to be ahead of a ticket that has been taken. For scheduling only.
    pub fn has_proxy_readers(&self) -> bool {
        self.proxies[1].get().is_some()
    }

    /// Whether anybody seems to hold or want the lock. For scheduling only.
    pub fn is_wanted(&self) -> bool {
        self.requests.load(Relaxed) != self.releases.load(Relaxed)
    }

    /// Leaves the lock, before the user's claim is cleared. It is also a full fence, which completes its operations.
    #[inline(always)]
    pub fn release(&self, kind: LockKind) {
        self.releases.fetch_add(kind as u64, Release);
        self.bell.ring_after_rmw();
    }
}

/// Whether `later` is after `place`, by no more than `distance`.
fn is_within(place: u32, later: u32, distance: u32) -> bool {
    (1..=distance).contains(&later.wrapping_sub(place))
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::AtomicU64;

    use super::LockKind::{Exclusive, Shared};
    use super::*;

    const STARTS: [u64; 6] = [0, (1 << 31) - 2, u32::MAX as u64 - 1, u32::MAX as u64, u64::MAX - 1, u64::MAX << 32];

    fn lock_at(start: u64) -> Lock<AtomicU64> {
        Lock { requests: start.into(), releases: start.into(), ..Lock::default() }
    }

    fn join(lock: &Lock<AtomicU64>, claim: &Claim<AtomicU64>, kind: LockKind) -> Ticket {
        let ticket = lock.request(kind);
        claim.wait(kind, ticket.place());
        ticket
    }

    #[test]
    fn arrival_order_holds_when_the_counts_wrap() {
        for start in STARTS {
            let lock = lock_at(start);
            let kinds = [Shared, Shared, Exclusive, Shared, Exclusive, Exclusive];
            let tickets = kinds.map(|kind| lock.request(kind));
            for (first, holders) in [2, 1, 1, 1, 1, 1].into_iter().enumerate() {
                let granted = Vec::from_iter((first..6).filter(|&i| lock.is_granted(tickets[i])));
                assert_eq!(granted, Vec::from_iter(first..first + holders));
                lock.release(kinds[first]);
            }
        }
    }

    #[test]
    fn any_withdrawals_leave_the_order_of_the_rest_and_counts_that_can_be_mended() {
        const USERS: usize = 6;
        for (start, choice) in STARTS.into_iter().flat_map(|start| (0..1 << (2 * USERS)).map(move |n| (start, n))) {
            let (lock, claims) = (lock_at(start), <[Claim<AtomicU64>; USERS]>::default());
            let kind = |user: usize| [Shared, Exclusive][choice >> user & 1];
            let tickets = Vec::from_iter((0..USERS).map(|user| join(&lock, &claims[user], kind(user))));
            let (gone, mut left): (Vec<_>, Vec<_>) = (0..USERS).partition(|user| choice >> (USERS + user) & 1 != 0);
            for user in gone {
                lock.withdraw(tickets[user], || claims[user].clear());
            }
            while !left.is_empty() {
                let holders = left.iter().take_while(|&&user| kind(user) == Shared).count().max(1);
                for (index, &user) in left.iter().enumerate().rev() {
                    assert_eq!(lock.has_turn(tickets[user], claims.iter()), index < holders, "{start} {choice:b}");
                }
                let user = left.remove(holders - 1);
                lock.release(kind(user));
                claims[user].clear();
            }
            assert!(lock.has_turn(join(&lock, &claims[0], Exclusive), claims.iter()));
            lock.release(Exclusive);
            assert!(!lock.has_voids() && !lock.is_wanted(), "{start} {choice:b}");
        }
    }

    #[test]
    fn a_full_queue_takes_a_request_only_once_that_can_mend_it() {
        for kind in [Shared, Exclusive] {
            let (lock, claims) = (lock_at(0), <[Claim<AtomicU64>; 2]>::default());
            claims[0].hold(Exclusive);
            lock.request(Exclusive);
            assert!(lock.has_room(claims.iter()));
            lock.requests.fetch_add(kind as u64 * u64::from(MOST_UNRELEASED), Relaxed);
            lock.withdraw(join(&lock, &claims[1], kind), || claims[1].clear());
            assert!(!lock.has_room(claims.iter()));
            lock.release(Exclusive);
            claims[0].clear();
            assert!(lock.has_room(claims.iter()));
            assert!(lock.has_turn(join(&lock, &claims[1], Exclusive), claims.iter()));
            assert!(lock.has_room(claims.iter()));
        }
    }
}
