//! The window's own barrier, and the collective calls that are built on it.
//!
//! The ranks of a node meet in its first rank's control block. Those first ranks then run a dissemination barrier
//! among themselves, in a logarithmic number of messages, and each releases its node.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU8, AtomicU64};

use super::Core;
use super::wait::Wait;
use crate::protocol::barrier::{Barrier, Tally, Vote, dissemination};
use crate::protocol::bell::Bell;
use crate::protocol::epoch::Mode;
use crate::transport::wire::{Header, Loss, Purpose, Record};
use crate::{Error, Rank, Result};

/// Which collective call a barrier belongs to. Ranks that are in different ones find out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "see `name`")]
pub enum Call {
    Fence,
    Free,
    WithLocal,
    Checkpoint,
    Restore,
    Step,
    End,
}

const NAMES: [&str; 7] = [
    "fence",
    "free",
    "with_local",
    "checkpoint",
    "restore",
    "a step of a collective call",
    "the end of a collective call",
];

impl Call {
    fn name(self) -> &'static str {
        NAMES[self as usize]
    }
}

/// This rank's part in the barrier between nodes.
pub(super) struct Rounds {
    generation: AtomicU8,
    /// Whom it tells and whom it hears from in each round. None unless it is the first of its node.
    partners: Vec<(Rank, Rank)>,
    seats: Vec<[AtomicU64; 2]>,
    bell: Bell<AtomicU64>,
}

impl Rounds {
    pub(super) fn new(leaders: &[Rank], rank: Rank) -> Self {
        let rounds = leaders.binary_search(&rank).into_iter().flat_map(|node| dissemination(node, leaders.len()));
        let partners = Vec::from_iter(rounds.map(|(to, from)| (leaders[to], leaders[from])));
        let seats = partners.iter().map(|_| Default::default()).collect();
        Self { generation: 0.into(), partners, seats, bell: Bell::default() }
    }

    /// The ranks on other nodes that wait for this one in a barrier.
    pub(super) fn listeners(&self) -> impl Iterator<Item = Rank> {
        self.partners.iter().map(|partners| partners.0)
    }

    /// Takes a stamp from another node.
    pub(super) fn receive(&self, source: Rank, round: usize, stamp: u64) {
        if self.partners.get(round).is_some_and(|partners| partners.1 == source) {
            self.barrier().arrive(round, stamp);
        }
    }

    fn barrier(&self) -> Barrier<'_, AtomicU64> {
        Barrier { seats: &self.seats, bell: &self.bell }
    }
}

impl Core {
    /// The highest of every rank's `value`, once all are in `call`.
    #[inline]
    fn barrier(&self, call: Call, value: u64) -> Result<u64> {
        let generation = self.rounds.generation.load(Relaxed).wrapping_add(1);
        self.rounds.generation.store(generation, Relaxed);
        let (node, mine) = (&self.directory.node, Vote { calls: 1 << call as u8, value });
        let flat = node[0].control.barrier();
        let mut tally = flat.enter(self.directory.seat, node.len(), self.network.is_some(), generation, mine);
        let all_here = || flat.count(&mut tally);
        let released = self.network.is_some() && self.directory.seat != 0;
        let missing = |&seat: &usize| released && seat == 0 || flat.vote(seat, generation).is_none();
        self.wait(Wait::on(call.name(), flat.bell), all_here, || {
            (0..node.len()).filter(missing).map(|seat| node[seat].rank).collect()
        })?;
        let mut vote = tally.vote;
        if !self.rounds.partners.is_empty() {
            vote = self.disseminate(call, generation, vote)?;
            flat.arrive(node.len(), vote.stamp(generation));
        }
        if vote.calls == mine.calls { Ok(vote.value) } else { Err(mismatch(vote.calls)) }
    }

    fn disseminate(&self, call: Call, generation: u8, mut vote: Vote) -> Result<Vote> {
        let rounds = self.rounds.barrier();
        for (round, &(to, from)) in self.rounds.partners.iter().enumerate() {
            let stamp = vote.stamp(generation);
            if round != 0 || !self.arrive_with_data(to, stamp)? {
                let header = Header { sequence: round as u16, ..self.header.with(Purpose::Barrier, stamp) };
                self.signal(to, header, &[])?;
            }
            let mut tally = Tally::new(round..round + 1, generation, vote);
            self.wait(Wait::on(call.name(), rounds.bell), || rounds.count(&mut tally), || vec![from])?;
            vote = tally.vote;
        }
        Ok(vote)
    }

    /// Sends the first round's stamp behind the unfinished operations to `to`, if there are any, and completes them.
    /// Nobody hears of this rank's arrival before they have landed, and it saves a round trip.
    fn arrive_with_data(&self, to: Rank, stamp: u64) -> Result<bool> {
        let peer = self.peer(to)?;
        let Some(channel) = peer.channel.get().filter(|channel| !channel.is_idle()) else { return Ok(false) };
        // A fetch may land in this rank's own window, which `to` is free to use once it has the stamp.
        self.reach(peer, channel, channel.borrowed())?;
        if channel.is_idle() {
            return Ok(false);
        }
        self.reach(peer, channel, self.follow(peer, Record::Arrive(stamp))?).map(|()| true)
    }

    /// The barrier at the start of a collective call, for a thread that has claimed the window and tried to complete
    /// its operations. If it fails, the claim has been given up.
    #[inline]
    pub(super) fn meet(&self, call: Call, completed: &Result<()>, before: Mode) -> Result<()> {
        // A rank that has given up on another may have operations in the air, so it cannot vouch for them.
        let outcome = match (self.loss(), completed) {
            (Some(loss), _) => Err(self.error_of(loss)),
            (None, &Err(Error::PeerLost { rank })) => Err(self.lose(Loss::Rank(rank))),
            _ => self.barrier(call, 0).map(drop),
        };
        outcome.inspect_err(|error| {
            self.epoch.set(if matches!(error, Error::Disagreement { .. }) { before } else { Mode::Broken })
        })
    }

    /// Runs `body` on every rank, while no rank has an epoch open or an operation under way. Collective.
    ///
    /// It completes a fence's operations first, and leaves no epoch open. A panic loses this rank to the others.
    pub fn exclusively<R>(&self, call: Call, body: impl FnOnce(&Collective<'_>) -> R) -> Result<R> {
        /// Until the closing barrier has been passed, another rank may still be relying on the exclusion.
        struct Unfinished<'a>(&'a Core);
        impl Drop for Unfinished<'_> {
            fn drop(&mut self) {
                self.0.leave();
                self.0.epoch.set(Mode::Broken);
            }
        }

        let before = self.claim_whole(call.name(), Mode::Fence)?;
        let completed = self.complete_all();
        self.meet(call, &completed, before)?;
        let unfinished = Unfinished(self);
        let value = body(&Collective(self));
        self.loss().map_or_else(|| self.barrier(Call::End, 0), |loss| Err(self.error_of(loss)))?;
        std::mem::forget(unfinished);
        self.epoch.set(Mode::Closed);
        completed.map(|()| value)
    }
}

#[cold]
fn mismatch(calls: u8) -> Error {
    let names = Vec::from_iter((0..NAMES.len()).filter(|bit| calls >> bit & 1 != 0).map(|bit| NAMES[bit]));
    Error::Disagreement { what: "the collective call", detail: format!("some are in {}", names.join(", others in ")) }
}

/// Lets the ranks inside [`Core::exclusively`] agree. All make the same calls in the same order.
pub struct Collective<'a>(&'a Core);

impl Collective<'_> {
    /// The highest of every rank's `value`, which is below 2^48.
    pub fn max(&self, value: u64) -> Result<u64> {
        let Self(core) = self;
        if let Some(loss) = core.loss() {
            return Err(core.error_of(loss));
        }
        // Ranks that are out of step cannot tell when the exclusion ends.
        core.barrier(Call::Step, value & Vote::MAX).inspect_err(|_| core.leave())
    }

    /// `root`'s bytes, on every rank. It takes a barrier for every six, so it suits a few.
    pub fn broadcast(&self, root: Rank, bytes: &[u8]) -> Result<Vec<u8>> {
        let mine = if self.0.rank == root { bytes } else { &[] };
        let (len, mut chunks) = (self.max(mine.len() as u64)? as usize, mine.chunks(6));
        let mut all = Vec::new();
        while all.len() < len {
            let word =
                chunks.next().unwrap_or_default().iter().rev().fold(0, |word, &byte| word << 8 | u64::from(byte));
            all.extend_from_slice(&self.max(word)?.to_le_bytes()[..6]);
        }
        all.truncate(len);
        Ok(all)
    }

    /// `outcome` if every rank's is `Ok`. Else a rank that failed keeps its error, and the others get the lowest's.
    pub fn agree<T>(&self, outcome: Result<T>) -> Result<T> {
        let worst = self.max(if outcome.is_ok() { 0 } else { Vote::MAX - self.0.rank as u64 })?;
        if worst == 0 {
            return outcome;
        }
        let failed = (Vote::MAX - worst) as Rank;
        let message = self.broadcast(failed, &outcome.as_ref().err().map(Error::to_bytes).unwrap_or_default())?;
        outcome.and(Err(Error::from_bytes(failed, &message)))
    }
}
