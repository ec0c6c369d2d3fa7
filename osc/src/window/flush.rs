//! Completing operations. Those on mapped memory need only a fence; those in a channel are waited for.

use std::sync::atomic::AtomicU64;

use osc_exchange::{Asker, Number, Urgency};
use smallvec::SmallVec;

use super::common::Common;
use super::lock_order;
use super::peer::Peer;
use super::remote::Remote;
use crate::protocol;
use crate::transport::channel::{Channel, this_caller};
use crate::{Rank, Result};

/// Which call is completing the operations, and so hears of their faults.
#[derive(Clone, Copy)]
pub(super) enum Occasion {
    Flush,
    EndOfEpoch,
}

impl Occasion {
    fn asker(self) -> Asker {
        match self {
            Self::Flush => Asker::Flush(this_caller()),
            Self::EndOfEpoch => Asker::EndOfEpoch(this_caller()),
        }
    }
}

/// Completes the operations on one target, at both ends.
#[inline(always)]
pub(super) fn flush(common: &Common, peer: &Peer) -> Result<()> {
    protocol::flush::<AtomicU64>();
    common.count_poll();
    match Remote::of(common, peer) {
        Some(remote) => complete(remote, Occasion::Flush),
        None => {
            send_if_polling_oneself(common, peer);
            Ok(())
        }
    }
}

/// Completes them at this end, so that their buffers are free.
#[inline(always)]
pub(super) fn flush_local(common: &Common, peer: &Peer) -> Result<()> {
    protocol::flush_local::<AtomicU64>();
    common.count_poll();
    match Remote::of(common, peer) {
        Some(remote) => complete_locally([remote].into_iter()),
        None => {
            send_if_polling_oneself(common, peer);
            Ok(())
        }
    }
}

/// [`flush`] for every target. It waits for this thread's lock, but not for one that another has only asked for.
#[inline]
pub(super) fn flush_all(common: &Common) -> Result<()> {
    #[inline(never)]
    fn flush_channels(common: &Common) -> Result<()> {
        let busy = urge_all(Remote::all(common), Channel::last_operation);
        lock_order::await_last_request(common);
        wait_for_all(busy, Occasion::Flush)
    }
    protocol::flush::<AtomicU64>();
    if common.members.has_channels() { flush_channels(common) } else { Ok(()) }
}

/// [`flush_local`] for every target.
#[inline]
pub(super) fn flush_local_all(common: &Common) -> Result<()> {
    protocol::flush_local::<AtomicU64>();
    if common.members.has_channels() { complete_locally(Remote::all(common)) } else { Ok(()) }
}

/// Completes all operations, at the end of an epoch.
#[inline]
pub(super) fn complete_all(common: &Common) -> Result<()> {
    protocol::flush::<AtomicU64>();
    if common.members.has_channels() { complete_all_but(common, None) } else { Ok(()) }
}

/// Completes the operations in every channel but one, at the end of an epoch.
#[inline(never)]
pub(super) fn complete_all_but(common: &Common, except: Option<Rank>) -> Result<()> {
    complete_each(Remote::all(common).filter(|remote| Some(remote.peer().rank) != except))
}

/// Completes the operations in these channels, at the end of an epoch.
pub(super) fn complete_each<'a>(remotes: impl Iterator<Item = Remote<'a>>) -> Result<()> {
    wait_for_all(urge_all(remotes, Channel::issued), Occasion::EndOfEpoch)
}

/// Completes the operations in one channel.
#[inline(never)]
pub(super) fn complete(remote: Remote<'_>, occasion: Occasion) -> Result<()> {
    let channel = remote.channel();
    let Some(last) = channel.issued().filter(|_| !channel.is_idle()) else { return Ok(()) };
    remote.wait_until_complete(last)?;
    remote.report_fault(|| occasion.asker())
}

/// Sends what has gathered for every target.
#[inline(never)]
pub(super) fn send_gathered(common: &Common) {
    for remote in Remote::all(common).filter(|remote| !remote.channel().is_idle()) {
        remote.channel().urge(Urgency::Now);
    }
}

/// A rank that flushes itself may be polling for the answer to an operation that it never flushed, as mpi4py's mutex
/// does.
#[inline(always)]
fn send_if_polling_oneself(common: &Common, peer: &Peer) {
    if common.members.has_channels() && peer.rank == common.members.rank() {
        send_gathered(common);
    }
}

/// The channels that are not idle, each with the number to wait for.
type Busy<'a> = SmallVec<[(Remote<'a>, Option<Number>); 8]>;

fn urge_all<'a>(remotes: impl Iterator<Item = Remote<'a>>, last: fn(&Channel) -> Option<Number>) -> Busy<'a> {
    let mut busy = Busy::new();
    for remote in remotes.filter(|remote| !remote.channel().is_idle()) {
        busy.push((remote, last(remote.channel())));
        remote.channel().urge(Urgency::ForAll);
    }
    busy
}

/// Each is waited for even after an error, since each may hold buffers.
fn wait_for_all(busy: Busy<'_>, occasion: Occasion) -> Result<()> {
    let mut outcome = Ok(());
    for (remote, last) in busy {
        let completed = last.map_or(Ok(()), |last| remote.wait_for_urged(last));
        let reported = completed.and_then(|()| remote.report_fault(|| occasion.asker()));
        if reported.is_err() && matches!(occasion, Occasion::EndOfEpoch) {
            remote.channel().write_off_if_severed();
        }
        outcome = outcome.and(reported);
    }
    outcome
}

/// Frees the buffers of the operations in these channels.
#[inline(never)]
pub(super) fn complete_locally<'a>(remotes: impl Iterator<Item = Remote<'a>>) -> Result<()> {
    let mut loans = SmallVec::<[_; 8]>::new();
    for remote in remotes.filter(|remote| !remote.channel().is_idle()) {
        loans.push((remote, remote.channel().loan()));
        remote.channel().urge(Urgency::Now);
    }
    let mut outcome = Ok(());
    for (remote, loan) in loans {
        let ended = remote.end_loan(loan);
        let reported = ended.and_then(|()| remote.report_fault(|| Occasion::Flush.asker()));
        outcome = outcome.and(reported);
    }
    outcome
}
