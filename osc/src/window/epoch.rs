//! Epoch transitions that are refused, and why.

use super::route::Operation;
use super::{Core, Lapse};
use crate::protocol::epoch::{Access, Mode};
use crate::{Error, Rank, Result};

impl Core {
    /// Refuses an operation outside an access epoch.
    #[inline]
    pub(super) fn check_epoch(&self, operation: &mut Operation<'_>) -> Result<()> {
        let peer = operation.peer;
        // The mode is read first: another thread's operation may open the fence's epoch at any moment.
        if self.epoch.get() == Mode::Fenced || self.epoch.allows(&peer.access) {
            return Ok(());
        }
        if self.tolerates(Lapse::StrayOperation) {
            operation.completes = true;
            return Ok(());
        }
        Err(self.refuse("an operation", format_args!("no epoch gives access to rank {}", peer.rank)))
    }

    /// Makes the window busy for `call`, if no access epoch is open other than one of mode `closing`.
    #[inline]
    pub(super) fn claim(&self, call: &'static str, closing: Mode) -> Result<Mode> {
        self.epoch.claim(closing, || self.locked_rank().is_some()).map_err(|mode| self.in_the_way(call, mode))
    }

    /// As [`Self::claim`], for a call that opens an epoch.
    #[inline]
    pub(super) fn claim_to_open(&self, call: &'static str) -> Result<Mode> {
        match self.claim(call, Mode::Closed) {
            Err(_) if self.leave_fence()? => self.claim(call, Mode::Closed),
            outcome => outcome,
        }
    }

    /// As [`Self::claim`], for a collective call: no exposure epoch may be open either.
    #[inline]
    pub(super) fn claim_whole(&self, call: &'static str, closing: Mode) -> Result<Mode> {
        if self.groups.is_posted() {
            return Err(self.refuse(call, format_args!("a post has not been waited for")));
        }
        self.claim(call, closing)
    }

    pub(super) fn locked_rank(&self) -> Option<Rank> {
        let mut found = None;
        self.peers.any(|peer| {
            found = (peer.access.get() != Access::None).then_some(peer.rank);
            found.is_some()
        });
        found
    }

    /// Says what keeps a window of this mode from another epoch, if anything does.
    pub(super) fn open_epoch(&self, mode: Mode) -> Option<String> {
        Some(match mode {
            Mode::Closed | Mode::Fenced | Mode::Broken => return None,
            Mode::Locks => format!("the lock on rank {} is held", self.locked_rank()?),
            Mode::Started => "a start has not been completed".into(),
            Mode::Busy => "another thread is synchronising the window".into(),
            Mode::Fence => "operations since the last fence need a fence to complete them".into(),
            Mode::LockAll => "the lock on all ranks (lock_all) is held".into(),
        })
    }

    #[cold]
    pub(super) fn in_the_way(&self, call: &'static str, mode: Mode) -> Error {
        let reason = self.open_epoch(mode).unwrap_or("another thread was using the window".into());
        self.refuse(call, format_args!("{reason}"))
    }

    #[cold]
    pub(super) fn refuse(&self, call: &'static str, reason: std::fmt::Arguments<'_>) -> Error {
        match self.loss().filter(|_| self.epoch.get() == Mode::Broken) {
            Some(loss) => self.error_of(loss),
            None => Error::epoch(call, reason),
        }
    }
}
