//! Active-target epochs between groups: post, start, complete and wait.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use osc_exchange::Closing;
use parking_lot::Mutex;
use smallvec::SmallVec;

use super::common::Common;
use super::control::Part;
use super::kinds::{Assert, Flavour};
use super::members::Members;
use super::peer::Peer;
use super::remote::Remote;
use super::signals::Toggle;
use super::wait::Wait;
use super::{flush, lenient};
use crate::protocol::epoch::{Access, Mode};
use crate::protocol::flags::Flags;
use crate::transport::channel::Channel;
use crate::{Error, Rank, Result};

type Group = SmallVec<[Rank; 8]>;

/// The groups of the open epochs.
#[derive(Default)]
pub(super) struct Pscw {
    started: Mutex<Group>,
    posted: Mutex<Group>,
    /// Written under `posted`'s lock, which a thread in `wait` may hold for long.
    is_posted: AtomicBool,
}

impl Pscw {
    #[inline]
    pub(super) fn is_posted(&self) -> bool {
        self.is_posted.load(Relaxed)
    }

    /// For a window that is being freed.
    pub(super) fn forget_post(&self) {
        self.is_posted.store(false, Relaxed);
    }

    pub(super) fn post(&self, common: &Common, origins: &[Rank], assert: Assert) -> Result<()> {
        let mode = common.epoch.get();
        if matches!(mode, Mode::Fence | Mode::Broken) && !lenient::leave_fence(common)? {
            return Err(common.in_the_way("post", mode));
        }
        let still_posted = || Error::epoch("post", "a post has not been waited for");
        if self.is_posted() {
            return Err(still_posted());
        }
        let mut posted = self.posted.lock();
        if self.is_posted() {
            return Err(still_posted());
        }
        check_distinct(&common.members, origins)?;
        assign(&mut posted, origins);
        self.is_posted.store(true, Relaxed);
        if assert.contains(Assert::NO_CHECK) {
            return Ok(());
        }
        // The other origins must hear of it even if one is lost.
        let mut outcome = Ok(());
        for peer in peers_of(&common.members, origins) {
            match &peer.local {
                Some(local) => local.control.flags(Part::Epochs).toggle(post_bit(common.members.directory().seat)),
                None => outcome = outcome.and(Remote::open(common, peer).and_then(|to| to.with_room(Channel::post))),
            }
        }
        outcome
    }

    pub(super) fn start(&self, common: &Common, targets: &[Rank], assert: Assert) -> Result<()> {
        let before = lenient::claim_to_open(common, "start")?;
        let mut started = self.started.lock();
        let mut outcome = mark_started(&common.members, targets);
        if outcome.is_ok() && !assert.contains(Assert::NO_CHECK) {
            outcome = consume(common, Toggle::Post, targets);
            if outcome.is_err() {
                unmark_started(&common.members, targets);
            }
        }
        if outcome.is_err() {
            common.epoch.set(before);
            return outcome;
        }
        assign(&mut started, targets);
        common.epoch.set(Mode::Started);
        Ok(())
    }

    pub(super) fn complete(&self, common: &Common) -> Result<()> {
        if common.epoch.claim_from(Mode::Started).is_err() {
            return lenient::close_stray(common, common.refuse("complete", format_args!("no start is open")));
        }
        let (members, started) = (&common.members, self.started.lock());
        let has_messages = members.network().is_some() || members.has_channels();
        let outcome = if has_messages { complete_by_messages(common, &started) } else { Ok(()) };
        for peer in peers_of(members, &started) {
            if let Some(local) = &peer.local {
                members.control().flags(Part::Epochs).toggle(complete_bit(local.seat));
            }
            peer.access.set(Access::None);
        }
        common.epoch.set(Mode::Closed);
        outcome
    }

    pub(super) fn wait(&self, common: &Common) -> Result<()> {
        let origins = self.posted.lock();
        if !self.is_posted() {
            return lenient::close_stray(common, common.refuse("wait", format_args!("no post is open")));
        }
        let outcome = consume(common, Toggle::Complete, &origins);
        self.is_posted.store(false, Relaxed);
        outcome
    }

    pub(super) fn test(&self, common: &Common) -> Result<bool> {
        let (members, origins) = (&common.members, self.posted.lock());
        if !self.is_posted() {
            return lenient::close_stray(common, common.refuse("test", format_args!("no post is open"))).map(|()| true);
        }
        let missing = || missing(members, Toggle::Complete, &origins);
        let all_have_completed = || missing().next().is_none();
        let mut outcome = Ok(());
        if !all_have_completed() {
            outcome = common
                .waiting
                .test_failed(members, Wait::polling("a test"), all_have_completed, || missing().collect());
            if outcome.is_ok() && !all_have_completed() {
                return Ok(false);
            }
        }
        self.is_posted.store(false, Relaxed);
        outcome?;
        consume(common, Toggle::Complete, &origins).map(|()| true)
    }
}

/// Takes a post or a complete from a rank on another node.
pub(super) fn receive(members: &Members, from: Rank, toggle: Toggle) {
    let (flags, bit) = place_of(members, toggle, members.known_peer(from));
    flags.toggle(bit);
}

/// Where in an origin's [`Part::Epochs`] the post of the target at `seat` is, and the origin's own complete to it.
#[inline]
fn post_bit(seat: usize) -> usize {
    2 * seat
}

#[inline]
fn complete_bit(seat: usize) -> usize {
    2 * seat + 1
}

/// Tells the targets on other nodes, and completes what is in the group's channels.
///
/// MPI asks only that the origin's buffers be free. The wait for the rest is for the sake of errors. So it is left out
/// where any error ends the job, unless a target could refuse an operation. That saves a third of the messages.
fn complete_by_messages(common: &Common, targets: &[Rank]) -> Result<()> {
    let remotes = || peers_of(&common.members, targets).filter_map(|peer| Remote::of(common, peer));
    let may_be_refused = |remote: Remote<'_>| match common.members.flavour() {
        Flavour::Dynamic => !remote.channel().stays_in_known_regions(),
        _ => common.leniency.any_is_unbounded(),
    };
    let is_quiet = common.leniency.is_on() && !remotes().any(may_be_refused);
    let closing = if is_quiet { Closing::CompleteQuietly } else { Closing::Complete };
    let mut outcome = Ok(());
    for peer in peers_of(&common.members, targets).filter(|peer| peer.local.is_none()) {
        let told = Remote::open(common, peer).and_then(|remote| remote.close(closing));
        outcome = outcome.and(told.map(drop));
    }
    let needs_no_reply = |remote: &Remote<'_>| is_quiet && remote.peer().local.is_none();
    outcome = outcome.and(flush::complete_each(remotes().filter(|remote| !needs_no_reply(remote))));
    outcome.and(flush::complete_locally(remotes().filter(needs_no_reply)))
}

/// Groups are short, and `extend_from_slice` makes two calls for the shortest.
#[inline]
fn assign(group: &mut Group, ranks: &[Rank]) {
    group.clear();
    for &rank in ranks {
        group.push(rank);
    }
}

#[inline]
fn check_distinct(members: &Members, group: &[Rank]) -> Result<()> {
    let mut outcome = Ok(());
    let mut listed = 0;
    for &rank in group {
        match members.peer(rank) {
            Ok(peer) if peer.signals.is_listed() => outcome = Err(repeated(rank)),
            Ok(peer) => peer.signals.set_listed(true),
            Err(error) => outcome = Err(error),
        }
        if outcome.is_err() {
            break;
        }
        listed += 1;
    }
    for peer in peers_of(members, &group[..listed]) {
        peer.signals.set_listed(false);
    }
    outcome
}

/// Gives access to each of a group, or to none.
#[inline]
fn mark_started(members: &Members, group: &[Rank]) -> Result<()> {
    for (marked, &rank) in group.iter().enumerate() {
        let error = match members.peer(rank) {
            Ok(peer) if peer.access.start() => continue,
            Ok(peer) if peer.access.get() == Access::Started => repeated(rank),
            Ok(_) => Error::epoch("start", format!("another thread is locking rank {rank}")),
            Err(error) => error,
        };
        unmark_started(members, &group[..marked]);
        return Err(error);
    }
    Ok(())
}

fn unmark_started(members: &Members, group: &[Rank]) {
    for peer in peers_of(members, group) {
        peer.access.set(Access::None);
    }
}

/// The peers of a group that has been checked.
#[inline]
fn peers_of<'a>(members: &'a Members, group: &[Rank]) -> impl Iterator<Item = &'a Peer> {
    group.iter().map(|&rank| members.known_peer(rank))
}

/// The bitmap and the bit at which a peer's toggle for this rank arrives.
#[inline]
fn place_of<'a>(members: &'a Members, toggle: Toggle, peer: &'a Peer) -> (Flags<'a, AtomicU64>, usize) {
    let own = members.control().flags(Part::Epochs);
    match (toggle, &peer.local) {
        (Toggle::Post, Some(local)) => (own, post_bit(local.seat)),
        (Toggle::Complete, Some(local)) => (local.control.flags(Part::Epochs), complete_bit(members.directory().seat)),
        (_, None) => (Flags { words: std::slice::from_ref(&peer.signals.toggles), bell: own.bell }, toggle as usize),
    }
}

#[inline]
fn has_toggled(members: &Members, toggle: Toggle, peer: &Peer) -> bool {
    let (flags, bit) = place_of(members, toggle, peer);
    peer.signals.is_new(toggle, flags.get(bit))
}

fn missing(members: &Members, toggle: Toggle, group: &[Rank]) -> impl Iterator<Item = Rank> {
    peers_of(members, group).filter(move |peer| !has_toggled(members, toggle, peer)).map(|peer| peer.rank)
}

/// Waits for a toggle from each of a group.
#[inline]
fn consume(common: &Common, toggle: Toggle, group: &[Rank]) -> Result<()> {
    let members = &common.members;
    let what = if toggle == Toggle::Post { "a post" } else { "a complete" };
    for (done, peer) in peers_of(members, group).enumerate() {
        let (flags, _) = place_of(members, toggle, peer);
        let awaited = || missing(members, toggle, &group[done..]).collect();
        common.wait(Wait::on(what, flags.bell), || has_toggled(members, toggle, peer), awaited)?;
        peer.signals.consume(toggle);
    }
    Ok(())
}

#[cold]
fn repeated(rank: Rank) -> Error {
    Error::argument(format!("rank {rank} is in the group twice"))
}
