//! The meaning of an epoch call that breaks MPI's rules, in a window that tolerates that.

use super::common::Common;
use super::flush;
use super::leniency::Lapse;
use crate::protocol::epoch::Mode;
use crate::{Error, Result};

/// A call that closes an epoch which is not open.
#[cold]
pub(super) fn close_stray(common: &Common, refusal: Error) -> Result<()> {
    if common.epoch.get() != Mode::Busy && common.tolerates(Lapse::StrayClose) {
        flush::flush_all(common)
    } else {
        Err(refusal)
    }
}

/// Ends a fence's epoch that is in the way of another. Says whether it did.
#[cold]
pub(super) fn leave_fence(common: &Common) -> Result<bool> {
    if common.epoch.get() != Mode::Fence || !common.tolerates(Lapse::EpochInFence) {
        return Ok(false);
    }
    let completed = flush::complete_all(common);
    // Another thread may have done the same.
    if common.epoch.claim_from(Mode::Fence).is_ok() {
        common.epoch.set(Mode::Closed);
    }
    completed.map(|()| true)
}

/// Makes the window busy for a call that opens an epoch. Gives the mode that it had.
#[inline]
pub(super) fn claim_to_open(common: &Common, call: &'static str) -> Result<Mode> {
    match common.claim(call, Mode::Closed) {
        Err(_) if leave_fence(common)? => common.claim(call, Mode::Closed),
        outcome => outcome,
    }
}
