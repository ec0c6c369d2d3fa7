//! Breaches of MPI's rules that real programs commit, and that their MPI lets pass.
//!
//! Only a window of the drop-in library tolerates them, and only while its error handler is fatal: then the choice is
//! between ending the job and giving the call its one safe meaning. Each kind prints one warning. The calls ask here
//! only where they would otherwise fail, so correct programs pay nothing.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32};

use super::collective::Call;
use super::create::{Memory, Spec};
use super::peer::Peer;
use super::{Core, Flavour};
use crate::invariant::say;
use crate::protocol::epoch::Mode;
use crate::settings::{Settings, Unattached};
use crate::{Error, ErrorClass, Result};

/// A kind of breach.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "see `describe`")]
pub enum Lapse {
    StrayOperation,
    StrayFlush,
    StrayClose,
    FenceInEpoch,
    EpochInFence,
    LockInLockAll,
    FreeInEpoch,
    Assertion,
    Operator,
    MixedTypes,
    AtomicType,
    ZeroUnit,
    PastThePart,
    WholeAddressSpace,
    AttachedTwice,
    UnknownDetach,
    NeverAttached,
}

impl Lapse {
    /// What the program did, and what is done about it.
    fn describe(self) -> &'static str {
        match self {
            Self::StrayOperation => "an operation is outside any epoch on its target; it is completed at once",
            Self::StrayFlush => "a flush is outside a lock; it completes the operations all the same",
            Self::StrayClose => "an epoch that is not open is closed; the call completes the operations",
            Self::FenceInEpoch => "a fence is inside another epoch; it acts as a flush and a barrier",
            Self::EpochInFence => "an epoch begins while operations await a fence; they are completed first",
            Self::LockInLockAll => "a shared lock is taken inside lock_all, which holds it already",
            Self::FreeInEpoch => "a window is freed with an epoch open; the epoch is closed first",
            Self::Assertion => "a call has an assertion that is not for it; that is ignored",
            Self::Operator => "an operator is not defined on bytes or logicals; they count as unsigned integers",
            Self::MixedTypes => "an accumulate mixes datatypes; they count as bytes, or as the target's integers",
            Self::AtomicType => "an atomic call has a datatype that MPI does not allow in it; it is taken as it is",
            Self::ZeroUnit => "a window's displacement unit is 0; every displacement means its start",
            Self::PastThePart => "an access runs past its target's part of a shared window, into the next",
            Self::WholeAddressSpace => "a window covers the address space; each access is checked at its target",
            Self::AttachedTwice => "memory is attached twice; it stays attached until both are detached",
            Self::UnknownDetach => "an address that is not attached is detached; that is ignored",
            Self::NeverAttached => "memory that is not attached is accessed; each access is checked at its target",
        }
    }

    /// Warns, if this is the process's first of the kind.
    #[cold]
    pub fn warn(self) {
        static WARNED: AtomicU32 = AtomicU32::new(0);
        let bit = 1 << self as u32;
        if WARNED.load(Relaxed) & bit == 0 && WARNED.fetch_or(bit, Relaxed) & bit == 0 {
            say(format_args!("warning: {}. OSC_STRICT=1 makes this an error.", self.describe()));
        }
    }
}

/// What one window tolerates.
pub(super) struct Leniency {
    /// Fixed at creation.
    possible: bool,
    /// Whether the window's error handler is fatal.
    wanted: AtomicBool,
    /// Whether this rank's memory is a range of addresses, of which only some are mapped.
    pub(super) unbounded: bool,
}

impl Leniency {
    pub(super) fn of(spec: &Spec) -> Self {
        Self { possible: spec.lenient, wanted: true.into(), unbounded: matches!(spec.memory, Memory::Unbounded { .. }) }
    }

    fn is_on(&self) -> bool {
        self.possible && self.wanted.load(Relaxed)
    }
}

impl Core {
    /// Says whether the window's error handler is fatal. A program that handles errors itself gets them.
    pub fn set_fatal(&self, fatal: bool) {
        self.leniency.wanted.store(fatal, Relaxed);
    }

    /// Whether the window lets this pass. If so, it warns.
    #[cold]
    pub fn tolerates(&self, lapse: Lapse) -> bool {
        let tolerated = self.leniency.is_on() && self.epoch.get() != Mode::Broken;
        if tolerated {
            lapse.warn();
        }
        tolerated
    }

    /// A call that closes an epoch which is not open.
    #[cold]
    pub(super) fn close_stray(&self, refusal: Error) -> Result<()> {
        if self.epoch.get() != Mode::Busy && self.tolerates(Lapse::StrayClose) {
            self.flush_everything()
        } else {
            Err(refusal)
        }
    }

    /// A fence that another epoch is in the way of.
    #[cold]
    pub(super) fn fence_in_epoch(&self, refusal: Error) -> Result<()> {
        let mode = self.epoch.get();
        if mode == Mode::Busy || !self.tolerates(Lapse::FenceInEpoch) {
            return Err(refusal);
        }
        let completed = self.complete_all();
        self.meet(Call::Fence, &completed, mode).and(completed)
    }

    /// Ends a fence's epoch that is in the way of another. Says whether it did.
    #[cold]
    pub(super) fn leave_fence(&self) -> Result<bool> {
        if self.epoch.get() != Mode::Fence || !self.tolerates(Lapse::EpochInFence) {
            return Ok(false);
        }
        let completed = self.complete_all();
        // Another thread may have done the same.
        if self.epoch.claim_from(Mode::Fence).is_ok() {
            self.epoch.set(Mode::Closed);
        }
        completed.map(|()| true)
    }

    /// Closes whatever is open, for a free. Gives the claim as [`Core::claim_whole`] does.
    #[cold]
    pub(super) fn close_for_free(&self, refusal: Error) -> Result<Mode> {
        if self.epoch.get() == Mode::Busy || !self.tolerates(Lapse::FreeInEpoch) {
            return Err(refusal);
        }
        match self.epoch.get() {
            Mode::LockAll => self.unlock_all()?,
            Mode::Started => self.complete()?,
            _ => {}
        }
        while let Some(rank) = self.locked_rank() {
            self.unlock(rank)?;
        }
        // The barrier of the free ends the origins' accesses as well.
        self.groups.forget_post();
        self.claim_whole("free", Mode::Fence)
    }

    /// Lets an access that `refusal` has found not attached go to its target all the same, if that is allowed.
    #[cold]
    pub(super) fn try_unattached(&self, peer: &Peer, refusal: Error) -> Result<()> {
        if !matches!(refusal, Error::NotAttached { .. }) || !self.leniency.is_on() {
            return Err(refusal);
        }
        if peer.local.is_none() && self.waiting.settings.unattached == Unattached::Node {
            let cause = format!("{refusal}; OSC_UNATTACHED=network lets other nodes reach all of a process's memory");
            return Err(Error::OnRank { rank: peer.rank, class: ErrorClass::RmaRange, cause });
        }
        if self.tolerates(Lapse::NeverAttached) { Ok(()) } else { Err(refusal) }
    }

    /// Whether this rank lets `origin` try addresses that it has not exposed one by one.
    pub(super) fn is_open_to(&self, origin: &Peer) -> bool {
        let Settings { unattached, .. } = self.waiting.settings;
        let near_enough = origin.local.is_some() || *unattached == Unattached::Network;
        self.leniency.unbounded || self.leniency.possible && self.flavour == Flavour::Dynamic && near_enough
    }
}
