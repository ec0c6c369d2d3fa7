//! Active-target synchronisation: fence, and post, start, complete and wait.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use parking_lot::Mutex;
use smallvec::SmallVec;

use super::collective::Call;
use super::control::Part;
use super::passive::issued;
use super::peer::Peer;
use super::wait::Wait;
use super::{Assert, Core};
use crate::protocol::epoch::{Access, Mode};
use crate::protocol::flags::Flags;
use crate::transport::faults::Asker;
use crate::transport::wire::{Purpose, flag};
use crate::{Error, Rank, Result};

type Group = SmallVec<[Rank; 8]>;

/// The groups of the open epochs.
#[derive(Default)]
pub(super) struct Groups {
    started: Mutex<Group>,
    posted: Mutex<Group>,
    /// Written under `posted`'s lock.
    is_posted: AtomicBool,
}

impl Groups {
    #[inline]
    pub(super) fn is_posted(&self) -> bool {
        self.is_posted.load(Relaxed)
    }

    /// For a window that is being freed.
    pub(super) fn forget_post(&self) {
        self.is_posted.store(false, Relaxed);
    }
}

/// What this rank has consumed of one peer's toggles. Each is used under the lock of its group.
#[derive(Default)]
pub(super) struct Signals {
    post: AtomicBool,
    complete: AtomicBool,
    /// Marks it in `posted` while that is checked for repeats.
    listed: AtomicBool,
}

#[derive(Clone, Copy)]
enum Signal {
    Post,
    Complete,
}

impl Peer {
    fn consumed(&self, signal: Signal) -> &AtomicBool {
        if matches!(signal, Signal::Post) { &self.signals.post } else { &self.signals.complete }
    }
}

impl Core {
    /// Completes every rank's operations since the last fence, and lets new ones follow. Collective.
    #[inline]
    pub fn fence(&self, assert: Assert) -> Result<()> {
        let before = match self.claim_whole("fence", Mode::Fence) {
            Ok(before) => before,
            Err(refusal) => return self.fence_in_epoch(refusal),
        };
        let after = if assert.contains(Assert::NO_SUCCEED) { Mode::Closed } else { Mode::Fenced };
        if !self.has_channels() {
            // The barrier's own fence completes the operations on mapped memory.
            return self.meet(Call::Fence, &Ok(()), before).map(|()| self.epoch.set(after));
        }
        // The barrier also completes those to its first partner, but does not say what that has refused.
        let completed = self.confirm_all(issued, Asker::EndOfEpoch, self.rounds.listeners().next());
        let met = self.meet(Call::Fence, &completed, before);
        let confirmed = self.complete_all();
        met.map(|()| self.epoch.set(after)).and(completed).and(confirmed)
    }

    /// Opens an exposure epoch for these origins.
    pub fn post(&self, origins: &[Rank], assert: Assert) -> Result<()> {
        let mode = self.epoch.get();
        if matches!(mode, Mode::Fence | Mode::Broken) && !self.leave_fence()? {
            return Err(self.in_the_way("post", mode));
        }
        // Another thread may be in `wait`, holding the lock.
        let posted = (!self.groups.is_posted()).then(|| self.groups.posted.lock()).filter(|_| !self.groups.is_posted());
        let mut posted = posted.ok_or_else(|| Error::epoch("post", "a post has not been waited for"))?;
        let mark = |peer: &Peer| if replace(&peer.signals.listed, true) { Err(repeated(peer)) } else { Ok(()) };
        let unmark = |peer: &Peer| peer.signals.listed.store(false, Relaxed);
        self.enlist(origins, mark, unmark)?;
        self.peers_of(origins).for_each(unmark);
        posted.clear();
        posted.extend_from_slice(origins);
        self.groups.is_posted.store(true, Relaxed);
        if assert.contains(Assert::NO_CHECK) {
            return Ok(());
        }
        self.peers_of(origins).try_for_each(|peer| match &peer.local {
            Some(local) => {
                local.control.flags(Part::Epochs).toggle(2 * self.rank as usize);
                Ok(())
            }
            None => self.signal(peer.rank, self.header.with(Purpose::Post, 0), &[]),
        })
    }

    /// Opens an access epoch on these targets, once each has posted.
    pub fn start(&self, targets: &[Rank], assert: Assert) -> Result<()> {
        let before = self.claim_to_open("start")?;
        let mut started = self.groups.started.lock();
        let mark = |peer: &Peer| match peer.access.start() {
            true => Ok(()),
            false if peer.access.get() == Access::Started => Err(repeated(peer)),
            false => Err(Error::epoch("start", format!("another thread is locking rank {}", peer.rank))),
        };
        let unmark = |peer: &Peer| peer.access.set(Access::None);
        self.enlist(targets, mark, unmark).inspect_err(|_| self.epoch.set(before))?;
        if !assert.contains(Assert::NO_CHECK)
            && let Err(error) = self.consume(Signal::Post, "a post", targets)
        {
            self.peers_of(targets).for_each(unmark);
            self.epoch.set(before);
            return Err(error);
        }
        started.clear();
        started.extend_from_slice(targets);
        self.epoch.set(Mode::Started);
        Ok(())
    }

    /// Completes the operations of a [`Self::start`] epoch and ends it, even if they cannot be completed.
    pub fn complete(&self) -> Result<()> {
        if self.epoch.claim_from(Mode::Started).is_err() {
            return self.close_stray(self.refuse("complete", format_args!("no start is open")));
        }
        let started = self.groups.started.lock();
        let mut outcome = Ok(());
        if self.network.is_some() || self.has_channels() {
            let remote = self.peers_of(&started).filter(|peer| peer.local.is_none());
            outcome = remote
                .map(|peer| self.close_with(peer, flag::COMPLETE))
                .fold(Ok(()), Result::and)
                .and(self.complete_all());
        }
        for peer in self.peers_of(&started) {
            peer.local.as_ref().inspect(|local| self.control.flags(Part::Epochs).toggle(2 * local.rank as usize + 1));
            peer.access.set(Access::None);
        }
        self.epoch.set(Mode::Closed);
        outcome
    }

    /// Ends the exposure epoch, once each of its origins has completed or one is lost.
    pub fn wait_exposure(&self) -> Result<()> {
        self.end_exposure("wait", |_| Ok(true)).map(drop)
    }

    /// Ends the exposure epoch if each of its origins has completed, and says whether it did.
    pub fn test_exposure(&self) -> Result<bool> {
        self.end_exposure("test", |origins| {
            let ready = || self.missing(Signal::Complete, origins).next().is_none();
            if !ready() {
                self.tested(ready, || self.missing(Signal::Complete, origins).collect())?;
            }
            Ok(ready())
        })
    }

    #[inline]
    fn end_exposure(&self, call: &'static str, now: impl FnOnce(&[Rank]) -> Result<bool>) -> Result<bool> {
        let origins = self.groups.posted.lock();
        if !self.groups.is_posted() {
            return self.close_stray(self.refuse(call, format_args!("no post is open"))).map(|()| true);
        }
        let ended = now(&origins).and_then(|now| {
            if now { self.consume(Signal::Complete, "a complete", &origins).map(|()| true) } else { Ok(false) }
        });
        self.groups.is_posted.store(matches!(ended, Ok(false)), Relaxed);
        ended
    }

    /// Checks a group and marks its peers, or leaves none marked.
    #[inline]
    fn enlist(&self, group: &[Rank], mark: impl Fn(&Peer) -> Result<()>, unmark: impl Fn(&Peer)) -> Result<()> {
        group.iter().enumerate().try_for_each(|(done, &rank)| {
            self.peer(rank).and_then(&mark).inspect_err(|_| self.peers_of(&group[..done]).for_each(&unmark))
        })
    }

    /// The peers of a group that has been checked.
    #[inline]
    fn peers_of(&self, group: &[Rank]) -> impl Iterator<Item = &Peer> {
        group.iter().map(|&rank| self.known_peer(rank))
    }

    /// The bitmap and the bit at which a peer's signal to this rank arrives.
    #[inline]
    fn bit<'a>(&'a self, signal: Signal, peer: &'a Peer) -> (Flags<'a, AtomicU64>, usize) {
        match (signal, &peer.local) {
            (Signal::Post, _) => (self.control.flags(Part::Epochs), 2 * peer.rank as usize),
            (Signal::Complete, Some(local)) => (local.control.flags(Part::Epochs), 2 * self.rank as usize + 1),
            (Signal::Complete, None) => (self.control.flags(Part::Completes), peer.rank as usize),
        }
    }

    #[inline]
    fn has_toggled(&self, signal: Signal, peer: &Peer) -> bool {
        let (flags, bit) = self.bit(signal, peer);
        flags.get(bit) != peer.consumed(signal).load(Relaxed)
    }

    fn missing(&self, signal: Signal, group: &[Rank]) -> impl Iterator<Item = Rank> {
        self.peers_of(group).filter(move |peer| !self.has_toggled(signal, peer)).map(|peer| peer.rank)
    }

    /// Waits for a toggle from each of a group.
    #[inline]
    fn consume(&self, signal: Signal, what: &'static str, group: &[Rank]) -> Result<()> {
        for (done, peer) in self.peers_of(group).enumerate() {
            let wait = Wait::on(what, self.bit(signal, peer).0.bell);
            self.wait(wait, || self.has_toggled(signal, peer), || self.missing(signal, &group[done..]).collect())?;
            replace(peer.consumed(signal), !peer.consumed(signal).load(Relaxed));
        }
        Ok(())
    }
}

#[cold]
fn repeated(peer: &Peer) -> Error {
    Error::argument(format!("rank {} is in the group twice", peer.rank))
}

/// A swap that need not be atomic, since a lock guards the flag.
#[inline]
fn replace(flag: &AtomicBool, value: bool) -> bool {
    let before = flag.load(Relaxed);
    flag.store(value, Relaxed);
    before
}
