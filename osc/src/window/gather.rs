//! The exchange that makes each step of creation succeed on every rank or fail on every rank.

use std::sync::Arc;

use bytemuck::{Pod, Zeroable};
use osc_exchange::ProcessId;

use crate::bootstrap::{Bootstrap, IdleHook, Supervisor};
use crate::transport::port::Port;
use crate::{Error, Rank, Result};

/// As much of an error as travels to the other ranks.
const MESSAGE: usize = 512;

/// A group whose records each carry the token of the window that is being made.
///
/// MPI pairs the exchanges of one communicator in the order of their calls. If two threads make windows on it at
/// once, or a rank is in a gather of its own, the sizes of one window could otherwise meet the addresses of another.
pub(super) struct Stamped<'a>(pub(super) &'a dyn Bootstrap, pub(super) u64);

// SAFETY: it gives the inner group's bytes, less the stamps that it has added.
unsafe impl Bootstrap for Stamped<'_> {
    fn own_rank(&self) -> Rank {
        self.0.own_rank()
    }

    fn rank_count(&self) -> Rank {
        self.0.rank_count()
    }

    unsafe fn allgather(&self, mine: &[u8]) -> Result<Vec<u8>> {
        let stamp = self.1.to_ne_bytes();
        // SAFETY: the caller's promise.
        let all = unsafe { self.0.allgather(&[mine, &stamp].concat()) }?;
        let records = (0..).zip(all.chunks(mine.len() + stamp.len())).map(|(rank, record)| {
            let detail = || format!("rank {rank} is in another call on the communicator");
            record
                .strip_suffix(&stamp)
                .ok_or_else(|| Error::Disagreement { what: "the window to make", detail: detail() })
        });
        Ok(records.collect::<Result<Vec<_>>>()?.concat())
    }

    fn idle_hook(&self) -> Option<IdleHook> {
        self.0.idle_hook()
    }

    fn supervisor(&self) -> Option<Arc<dyn Supervisor>> {
        self.0.supervisor()
    }

    fn introduce(&self, name: ProcessId) {
        self.0.introduce(name);
    }

    fn port(&self) -> Option<Arc<Port>> {
        self.0.port()
    }
}

/// Every rank's `len` bytes, if every rank has them. A rank that failed gets its own error, and the others that of
/// the lowest such rank.
pub(super) fn gather_bytes(group: &dyn Bootstrap, mine: Result<&[u8], &Error>, len: usize) -> Result<Vec<u8>> {
    let mut record = mine.unwrap_or_default().to_vec();
    record.resize(len, 0);
    record.push(mine.is_err().into());
    // SAFETY: all ranks come here from the same step of creation, with records that the engine has made.
    let all = unsafe { group.allgather(&record) }?;
    let Some(failed) = all.chunks(len + 1).position(|record| record[len] != 0) else {
        return Ok(Vec::from_iter(all.chunks(len + 1).map(|record| &record[..len])).concat());
    };
    let mut message = mine.err().map(Error::to_bytes).unwrap_or_default();
    message.resize(MESSAGE, 0);
    // SAFETY: as above; all have seen the same failure.
    let messages = unsafe { group.allgather(&message) }?;
    mine.map_err(Error::clone)?;
    Err(Error::from_bytes(failed as Rank, &messages[failed * MESSAGE..][..MESSAGE]))
}

/// A value with its complement. After a bitwise or of all ranks', it was equal everywhere if the two share no bit.
#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Equal([u64; 2]);

impl Equal {
    pub(super) fn to(value: u64) -> Self {
        Self([value, !value])
    }

    pub(super) fn holds(self) -> bool {
        self.0[0] == !self.0[1]
    }
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Consent {
    token: Equal,
    has_failed: u64,
}

/// As [`gather_bytes`] with no bytes, but unless a rank has failed it takes only a reduction.
pub(super) fn agree(group: &Stamped<'_>, mine: Result<(), &Error>) -> Result<()> {
    let Stamped(ranks, token) = *group;
    let mut consent = Consent { token: Equal::to(token), has_failed: mine.is_err().into() };
    // SAFETY: all ranks come here from the same step of creation, with records that the engine has made.
    unsafe { ranks.or_all(bytemuck::bytes_of_mut(&mut consent)) }?;
    if !consent.token.holds() {
        let detail = "a rank is in another call on the communicator".into();
        return Err(Error::Disagreement { what: "the window to make", detail });
    }
    if consent.has_failed == 0 { Ok(()) } else { gather_bytes(group, mine.map(|()| &[][..]), 0).map(drop) }
}

/// Every rank's record of a step, and what the step made here, if it succeeded on every rank.
pub(super) fn gather<T: Pod, M>(group: &dyn Bootstrap, step: Result<(T, M)>) -> Result<(Vec<T>, M)> {
    let all = gather_bytes(group, step.as_ref().map(|step| bytemuck::bytes_of(&step.0)), size_of::<T>())?;
    Ok((all.chunks(size_of::<T>()).map(bytemuck::pod_read_unaligned).collect(), step?.1))
}
