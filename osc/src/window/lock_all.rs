//! `lock_all` in a large window that spans nodes, where the protocol's tree holds the locks for all callers.
//!
//! While it is inside, a rank also sets its claim on each neighbour's lock, with no ticket. That is true, and if the rank
//! dies a taker then cuts it off as any other holder. Loom model: `withdrawal`.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use super::common::Common;
use super::members::{Members, Need};
use super::wait::Wait;
use crate::Result;
use crate::protocol::bell::Bell;
use crate::protocol::claim::LockKind;
use crate::transport::channel::Channel;
use crate::transport::driver::Driver;

/// `bell` is rung at the outcome.
pub(super) fn acquire(common: &Common, tree: &Driver, bell: &Bell<AtomicU64>) -> Result<()> {
    let (members, mut outcome) = (&common.members, None);
    tree.lock_all(members.token());
    let is_decided = || {
        outcome = tree.lock_all_outcome(members.token());
        outcome.is_some()
    };
    let wait = Wait::on("a lock on all ranks", bell).needing(Need::Anybody);
    if let Err(error) = common.wait(wait, is_decided, || members.anybody()) {
        tree.unlock_all(members.token());
        return Err(error);
    }
    outcome.expect("the wait has ended well").map_err(|loss| members.give_up(loss))?;
    set_claims(members, Some(LockKind::Shared));
    Ok(())
}

/// For an epoch whose operations are complete, or never will be.
pub(super) fn release(members: &Members, tree: &Driver) {
    set_claims(members, None);
    let mut channels = members.peers_with_channels().filter_map(|peer| peer.channel.get());
    let has_lost_work = |channel: &&Arc<Channel>| channel.severance().is_some() && channel.has_unfinished_work();
    match channels.find(has_lost_work).and_then(|channel| channel.severance()) {
        Some(loss) => tree.fail_lock_all(members.token(), loss.clone()),
        None => tree.unlock_all(members.token()),
    }
}

fn set_claims(members: &Members, kind: Option<LockKind>) {
    for local in &members.directory().node {
        members.known_peer(local.rank).set_claim(kind);
    }
}
