//! Making sure that nothing more lands from the lost users of this rank's lock, before somebody takes that over.
//!
//! | Could still land | Stopped by |
//! |---|---|
//! | a neighbour's messages in the mailbox | severing its channel |
//! | messages from another node | the severing that has made the rank lost |
//! | a transfer that such a rank starts later | a new key for each region whose key it has not given back |
//! | one that it has begun | restarting the endpoint |
//!
//! The request comes under a driver's lock, so the work is done by a thread of its own, which then ends.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::time::Duration;

use osc_exchange::Loss;

use super::core::Core;
use super::deadline::Deadline;
use super::kinds::Flavour;
use super::memory::Exposure;
use crate::invariant::abort_on_panic;
use crate::protocol::claim::{Claim, Claimed};
use crate::transport::network::Network;

/// How long live ranks get to stop using an old key. A transfer that is later fails, and is done again by messages.
const RECALL: Duration = Duration::from_secs(1);

impl Core {
    /// Starts cutting off the users that have been condemned, unless that is under way. A taker asks until it is done.
    pub(super) fn start_cutting_off(&self) {
        let Some(core) = self.this.upgrade() else { return };
        if self.is_cutting_off.swap(true, Acquire) {
            return;
        }
        let work = move || {
            abort_on_panic("cutting off a lost rank", || core.cut_off());
            core.is_cutting_off.store(false, Release);
        };
        if let Err(error) = shm_segment::spawn_without_signals("osc-cut-off", work) {
            log::warn!("a lock cannot be taken over yet, since no thread can be started: {error}");
            self.is_cutting_off.store(false, Release);
        }
    }

    fn cut_off(&self) {
        let members = &self.common.members;
        for user in &members.directory().node {
            let claim = user.control.claim(members.directory().seat);
            if let (Some(condemned), Some(mailbox)) = (awaiting_cut_off(claim), members.mailbox()) {
                mailbox.sever_rank(members.token(), user.rank, Loss::Rank(user.rank));
                claim.cut_off(condemned);
            }
        }
        let claim = &members.control().head().lock.lost;
        if let (Some(condemned), Some(network)) = (awaiting_cut_off(claim), members.network()) {
            self.end_transfers_of_the_severed(network);
            claim.cut_off(condemned);
        }
    }

    fn end_transfers_of_the_severed(&self, network: &Network) {
        let (driver, token) = (network.driver(), self.common.members.token());
        let renew = |start| self.with_exposure(start, |exposure| exposure.renew_key(network)) == Some(true);
        let recalls = driver.recall_keys_of_the_severed(token, renew);
        if recalls.is_empty() {
            return;
        }
        let deadline = Deadline::after(RECALL);
        for &(start, recall) in &recalls {
            while driver.sound_rank_has_key(token, recall) && !deadline.has_passed() {
                std::thread::sleep(Duration::from_millis(1));
            }
            self.with_exposure(start, Exposure::end_old_key);
        }
        // Elsewhere a restart would close the endpoint for good.
        if network.link.can_restart() {
            network.restart();
        }
    }

    /// Gives nothing if the region at `start` has been detached.
    fn with_exposure<R>(&self, start: u64, call: impl FnOnce(&Exposure) -> R) -> Option<R> {
        match self.common.members.flavour() {
            Flavour::Dynamic => self.regions.read().exposure_from(start).map(call),
            _ => self.exposure.as_ref().map(call),
        }
    }
}

/// The claim's value, if a taker waits for its user to be cut off.
pub(super) fn awaiting_cut_off(claim: &Claim<AtomicU64>) -> Option<Claimed> {
    claim.get().filter(|claimed| claimed.is_condemned() && !claimed.is_cut_off())
}
