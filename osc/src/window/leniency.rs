//! Breaches of MPI's rules that real programs commit, and that their MPI lets pass.
//!
//! Only a window of the drop-in library tolerates them, and only while its error handler is fatal: then the choice is
//! between ending the job and giving the call its one safe meaning. Each kind prints one warning. The calls ask only
//! where they would otherwise fail, so correct programs pay nothing.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32};

use super::kinds::{Memory, Spec};
use crate::invariant::say;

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

    /// Warns, if this is the process's first of the kind. `name` gives the window's, if it has one.
    #[cold]
    pub fn warn(self, name: impl FnOnce() -> Option<Arc<str>>) {
        static WARNED: AtomicU32 = AtomicU32::new(0);
        let bit = 1 << self as u32;
        if WARNED.load(Relaxed) & bit == 0 && WARNED.fetch_or(bit, Relaxed) & bit == 0 {
            let place = name().map(|name| format!("in window {name:?}, ")).unwrap_or_default();
            say(format_args!("warning: {place}{}. OSC_STRICT=1 makes this an error.", self.describe()));
        }
    }
}

/// What one window tolerates.
pub(super) struct Leniency {
    /// Fixed at creation.
    is_possible: bool,
    /// Whether the window's error handler is fatal.
    is_wanted: AtomicBool,
    is_unbounded: bool,
    any_is_unbounded: bool,
}

impl Leniency {
    pub(super) fn of(spec: &Spec, any_is_unbounded: bool) -> Self {
        let is_unbounded = matches!(spec.memory, Memory::Unbounded { .. });
        Self { is_possible: spec.lenient, is_wanted: true.into(), is_unbounded, any_is_unbounded }
    }

    pub(super) fn is_possible(&self) -> bool {
        self.is_possible
    }

    pub(super) fn is_on(&self) -> bool {
        self.is_possible && self.is_wanted.load(Relaxed)
    }

    pub(super) fn set_wanted(&self, is_wanted: bool) {
        self.is_wanted.store(is_wanted, Relaxed);
    }

    /// Whether this rank's memory is a range of addresses, of which only some are mapped.
    pub(super) fn is_unbounded(&self) -> bool {
        self.is_unbounded
    }

    /// Whether any rank's is.
    pub(super) fn any_is_unbounded(&self) -> bool {
        self.any_is_unbounded
    }
}
