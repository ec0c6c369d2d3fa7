//! The window's own barrier, and the collective calls that are built on it.
//!
//! The ranks of a node meet in its first rank's control block. Those first ranks then run a dissemination barrier
//! among themselves, in a logarithmic number of messages, and each releases its node.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU8, AtomicU64};

use osc_exchange::{Closing, Loss};

use super::common::Common;
use super::flush;
use super::kinds::Assert;
use super::lists::AgreedLists;
use super::members::{Members, Need, error_of};
use super::remote::Remote;
use super::wait::Wait;
use crate::protocol::barrier::{Barrier, Tally, Vote};
use crate::protocol::bell::Bell;
use crate::protocol::epoch::Mode;
use crate::transport::roster::Partners;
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
    WithLocals,
}

const _: () = assert!(1 << Call::WithLocals as u8 == Vote::UNANIMOUS);

const NAMES: [&str; 8] = [
    "fence",
    "free",
    "with_local",
    "checkpoint",
    "restore",
    "a step of a collective call",
    "the end of a collective call",
    "with_locals",
];

impl Call {
    pub(super) fn name(self) -> &'static str {
        NAMES[self as usize]
    }
}

/// This rank's part in the barrier.
pub(super) struct Fence {
    generation: AtomicU8,
    /// Empty unless it is the first of its node.
    rounds: Vec<Partners>,
    seats: Vec<[AtomicU64; 2]>,
    bell: Bell<AtomicU64>,
    /// Those that begin with this window.
    pub(super) lists: AgreedLists,
}

impl Fence {
    pub(super) fn new(rounds: Vec<Partners>) -> Self {
        let seats = rounds.iter().map(|_| Default::default()).collect();
        Self { generation: 0.into(), rounds, seats, bell: Bell::default(), lists: AgreedLists::default() }
    }

    /// Takes a stamp from another node.
    pub(super) fn receive(&self, from: Rank, round: usize, stamp: u64) {
        if self.rounds.get(round).is_some_and(|partners| partners.hears == from) {
            self.between_nodes().arrive(round, stamp);
        }
    }

    /// Makes sure that those on other nodes who wait for this rank hear what has become of it.
    #[cold]
    pub(super) fn inform_listeners(&self, members: &Members) {
        for partners in &self.rounds {
            // One that cannot be reached finds out by its silence.
            let _ = members.channel(members.known_peer(partners.tells));
        }
    }

    /// The fence itself, for a thread that has claimed the window from the mode `before`.
    #[inline]
    pub(super) fn fence(&self, common: &Common, before: Mode, assert: Assert) -> Result<()> {
        let after = if assert.contains(Assert::NO_SUCCEED) { Mode::Closed } else { Mode::Fenced };
        if !common.members.has_channels() {
            // The barrier's own fence completes the operations on mapped memory.
            self.meet(common, Call::Fence, &Ok(()), before)?;
            common.epoch.set(after);
            return Ok(());
        }
        // The barrier also completes those to its first partner, but does not say what that has refused.
        let completed = flush::complete_all_but(common, self.rounds.first().map(|partners| partners.tells));
        let met = self.meet(common, Call::Fence, &completed, before);
        let confirmed = flush::complete_all(common);
        met?;
        common.epoch.set(after);
        completed.and(confirmed)
    }

    /// The barrier at the start of a collective call, for a thread that has claimed the window and tried to complete
    /// its operations. If it fails, the claim has been given up.
    #[inline]
    pub(super) fn meet(&self, common: &Common, call: Call, completed: &Result<()>, before: Mode) -> Result<()> {
        self.meet_and_vote(common, call, 0, completed, before).map(drop)
    }

    /// The same, and gives the highest `value` of any rank.
    #[inline]
    pub(super) fn meet_and_vote(
        &self,
        common: &Common,
        call: Call,
        value: u64,
        completed: &Result<()>,
        before: Mode,
    ) -> Result<u64> {
        let error = match vouch(common, completed) {
            Ok(()) => match self.barrier(common, call, value, Need::Participation) {
                Ok(highest) => return Ok(highest),
                Err(error) => error,
            },
            Err(error) => error,
        };
        if matches!(error, Error::Disagreement { .. }) {
            common.epoch.set(before);
        } else {
            self.give_up(common, &error);
        }
        Err(error)
    }

    /// Breaks the window, whose barrier has failed or cannot be entered.
    #[cold]
    pub(super) fn give_up(&self, common: &Common, error: &Error) {
        // A failed wait has given up already, but not a channel that could not be opened.
        if common.members.loss().is_none() {
            let cause = format!("another rank: {}", error.fabric_reason()).into();
            common.members.give_up(Loss::Transport { rank: common.members.rank(), cause });
        }
        self.inform_listeners(&common.members);
        common.epoch.set(Mode::Broken);
    }

    /// Runs `body` between two barriers, for a thread that has claimed the window from the mode `before`.
    pub(super) fn exclusively<R>(
        &self,
        common: &Common,
        call: Call,
        before: Mode,
        body: impl FnOnce(&Collective<'_>) -> R,
    ) -> Result<R> {
        let completed = flush::complete_all(common);
        self.meet(common, call, &completed, before)?;
        let unfinished = Unfinished(common);
        let value = body(&self.collective(common));
        if let Some(loss) = common.members.loss() {
            return Err(error_of(&loss));
        }
        self.barrier(common, Call::End, 0, Need::Participation)?;
        unfinished.finish();
        completed.map(|()| value)
    }

    /// The steps of a call that is between its opening and its closing barrier.
    pub(super) fn collective<'a>(&'a self, common: &'a Common) -> Collective<'a> {
        Collective { fence: self, common }
    }

    /// Every rank's `value`, merged as in a [`Vote`], once all are in `call`.
    #[inline]
    pub(super) fn barrier(&self, common: &Common, call: Call, value: u64, need: Need<'_>) -> Result<u64> {
        let generation = self.generation.load(Relaxed).wrapping_add(1);
        self.generation.store(generation, Relaxed);
        let directory = common.members.directory();
        let node = &directory.node;
        let has_other_nodes = common.members.network().is_some();
        let mine = Vote { calls: 1 << call as u8, value };

        let on_node = node[0].control.barrier();
        let mut tally = on_node.enter(directory.seat, node.len(), has_other_nodes, generation, mine);
        let awaits_release = has_other_nodes && directory.seat != 0;
        let is_missing = |&seat: &usize| awaits_release && seat == 0 || on_node.vote(seat, generation).is_none();
        let missing = || (0..node.len()).filter(is_missing).map(|seat| node[seat].rank).collect();
        let wait = Wait::on(call.name(), on_node.bell).needing(need);
        common.wait(wait, || on_node.count(&mut tally), missing)?;

        let mut vote = tally.vote;
        if !self.rounds.is_empty() {
            vote = self.disseminate(common, call, generation, vote, need)?;
            on_node.arrive(node.len(), vote.stamp(generation));
        }
        if vote.calls == mine.calls { Ok(vote.value) } else { Err(mismatch(vote.calls)) }
    }

    fn disseminate(&self, common: &Common, call: Call, generation: u8, mut vote: Vote, need: Need<'_>) -> Result<Vote> {
        let barrier = self.between_nodes();
        for (round, &Partners { tells, hears }) in self.rounds.iter().enumerate() {
            let listener = Remote::open(common, common.members.peer(tells)?)?;
            let stamp = vote.stamp(generation);
            if round != 0 || !arrive_behind_operations(listener, stamp)? {
                listener.with_room(|channel| channel.arrive(round as u8, stamp))?;
            }
            let mut tally = Tally::new(round..round + 1, generation, vote);
            let wait = Wait::on(call.name(), barrier.bell).needing(need);
            common.wait(wait, || barrier.count(&mut tally), || vec![hears])?;
            vote = tally.vote;
        }
        Ok(vote)
    }

    /// The first rank of the node before this one, if this is the first of its own and there are several.
    pub(super) fn previous_node(&self) -> Option<Rank> {
        self.rounds.first().map(|partners| partners.hears)
    }

    /// The ranks that this one can see to have come to the barrier that it is in.
    pub(super) fn arrivals_at_present(&self, common: &Common) -> Vec<Rank> {
        self.arrivals(common, self.generation.load(Relaxed))
    }

    /// The same for the barrier that it would enter next.
    pub(super) fn arrivals_at_next(&self, common: &Common) -> Vec<Rank> {
        self.arrivals(common, self.generation.load(Relaxed).wrapping_add(1))
    }

    fn arrivals(&self, common: &Common, generation: u8) -> Vec<Rank> {
        let node = &common.members.directory().node;
        let (on_node, between_nodes) = (node[0].control.barrier(), self.between_nodes());
        let neighbours = node.iter().filter(|local| on_node.vote(local.seat, generation).is_some());
        let rounds = (0..self.rounds.len()).filter(|&round| between_nodes.vote(round, generation).is_some());
        neighbours.map(|local| local.rank).chain(rounds.map(|round| self.rounds[round].hears)).collect()
    }

    fn between_nodes(&self) -> Barrier<'_, AtomicU64> {
        Barrier { seats: &self.seats, bell: &self.bell }
    }
}

/// Fails if this rank has given up on another. It may then have operations in the air, and cannot vouch for them.
#[inline]
pub(super) fn vouch(common: &Common, completed: &Result<()>) -> Result<()> {
    match (common.members.loss(), completed) {
        (Some(loss), _) => Err(error_of(&loss)),
        (None, &Err(Error::PeerLost { rank })) => Err(common.members.give_up(Loss::Rank(rank))),
        _ => Ok(()),
    }
}

/// An exclusion whose closing barrier has not been passed. Another rank may still be relying on it, so its drop
/// breaks the window.
pub(super) struct Unfinished<'a>(pub(super) &'a Common);

impl Unfinished<'_> {
    pub(super) fn finish(self) {
        self.0.epoch.set(Mode::Closed);
        std::mem::forget(self);
    }
}

impl Drop for Unfinished<'_> {
    fn drop(&mut self) {
        self.0.members.leave();
        self.0.epoch.set(Mode::Broken);
    }
}

/// Sends the first round's stamp behind the unfinished operations to its listener, if there are any, and completes
/// them. Nobody hears of this rank's arrival before they have landed, and it saves a round trip.
fn arrive_behind_operations(listener: Remote<'_>, stamp: u64) -> Result<bool> {
    let channel = listener.channel();
    // A fetch may land in this rank's own window, which the listener is free to use once it has the stamp.
    if let Some(number) = channel.loan().until_complete {
        listener.wait_until_complete(number)?;
    }
    if channel.is_idle() {
        return Ok(false);
    }
    listener.wait_until_complete(listener.close(Closing::Arrive(stamp))?)?;
    Ok(true)
}

#[cold]
fn mismatch(calls: u8) -> Error {
    let names = Vec::from_iter((0..NAMES.len()).filter(|bit| calls >> bit & 1 != 0).map(|bit| NAMES[bit]));
    Error::Disagreement { what: "the collective call", detail: format!("some are in {}", names.join(", others in ")) }
}

/// Lets the ranks inside an exclusive collective call agree. All make the same calls in the same order.
pub struct Collective<'a> {
    fence: &'a Fence,
    common: &'a Common,
}

impl Collective<'_> {
    /// The highest of every rank's `value`, which is below 2^48.
    pub fn max(&self, value: u64) -> Result<u64> {
        let members = &self.common.members;
        if let Some(loss) = members.loss() {
            return Err(error_of(&loss));
        }
        let outcome = self.fence.barrier(self.common, Call::Step, value & Vote::MAX, Need::Participation);
        if outcome.is_err() {
            // Ranks that are out of step cannot tell when the exclusion ends.
            members.leave();
        }
        outcome
    }

    /// `root`'s bytes, on every rank. It takes a barrier for every six, so it suits a few.
    pub fn broadcast(&self, root: Rank, bytes: &[u8]) -> Result<Vec<u8>> {
        let mine = if self.common.members.rank() == root { bytes } else { &[] };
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
        let worst = self.max(if outcome.is_ok() { 0 } else { Vote::MAX - self.common.members.rank() as u64 })?;
        if worst == 0 {
            return outcome;
        }
        let failed = (Vote::MAX - worst) as Rank;
        let message = self.broadcast(failed, &outcome.as_ref().err().map(Error::to_bytes).unwrap_or_default())?;
        outcome.and(Err(Error::from_bytes(failed, &message)))
    }
}
