//! Waiting until an element of this rank's own window meets a condition.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use super::core::Core;
use super::deadline::Deadline;
use super::members::Need;
use super::peer::Displacement;
use super::wait::Wait;
use crate::ops::reduce::Reduction;
use crate::ops::update::{Action, Piece};
use crate::{Pod, Result, protocol};

impl Core {
    /// Reads the element with `read`, a `NoOp` of its kind, until `is_met` holds for it. Gives that value.
    pub fn wait_until<E: Pod>(
        &self,
        displacement: Displacement,
        read: Reduction,
        is_met: impl FnMut(E) -> bool,
    ) -> Result<E> {
        Ok(self.watch(displacement, read, Deadline::NEVER, is_met)?.expect("it has no deadline"))
    }

    /// The same, or `None` if that takes longer than `timeout`.
    pub fn wait_until_within<E: Pod>(
        &self,
        displacement: Displacement,
        read: Reduction,
        timeout: Duration,
        is_met: impl FnMut(E) -> bool,
    ) -> Result<Option<E>> {
        self.watch(displacement, read, Deadline::after(timeout), is_met)
    }

    fn watch<E: Pod>(
        &self,
        displacement: Displacement,
        read: Reduction,
        deadline: Deadline,
        mut is_met: impl FnMut(E) -> bool,
    ) -> Result<Option<E>> {
        assert!(!Action::Fetch(read).writes() && size_of::<E>().is_multiple_of(read.size()));
        let members = &self.common.members;
        let me = members.known_peer(members.rank());
        let offset = self.check_range(me, me.wide_offset_of(displacement), size_of::<E>())?;
        let mut look = || {
            let mut value = E::zeroed();
            let piece = Piece::block(offset, size_of::<E>(), std::ptr::null(), (&raw mut value).cast());
            if size_of::<E>() != 0 {
                // SAFETY: the result is a value of whole elements, for which any bytes will do, and nothing is sent.
                unsafe { self.apply_to_own(members.rank(), &Action::Fetch(read), &piece) }?;
            }
            Ok(is_met(value).then_some(value))
        };
        // The rank may be waiting for the answer to an operation that it never flushed.
        self.sync();
        let mut ending = None;
        let has_ended = || {
            // A panic must not unwind through the wait.
            ending = match catch_unwind(AssertUnwindSafe(&mut look)) {
                Ok(looked) => Result::transpose(looked).map(Ok),
                Err(panic) => Some(Err(panic)),
            };
            ending.is_some()
        };
        // Any rank might be the one that was to change it.
        let wait = Wait::polling("an element to change").needing(Need::Anybody);
        self.common.wait_within(wait, deadline, has_ended, || members.anybody())?;
        protocol::flush::<AtomicU64>();
        ending.map(|ending| ending.unwrap_or_else(|panic| resume_unwind(panic))).transpose()
    }
}
