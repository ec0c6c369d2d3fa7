//! The messages of the mailbox and the network. Nothing here does I/O, and nothing that arrives is trusted.
//!
//! A message is a [`Header`] and a body. The body of a request is a series of records, each followed by its data;
//! the body of its reply is what those records fetched, in order. Numbers are in the sender's byte order: all ranks
//! of a window share one.

#![forbid(unsafe_code)]

use bytemuck::{CheckedBitPattern, NoUninit, Pod, Zeroable};

use crate::Rank;
use crate::ops::reduce::{Kind, MAX_ELEMENT, Reduction};
use crate::ops::runs::Run;
use crate::ops::update::Action;

/// What a message is for, and what its `number` means.
#[derive(Clone, Copy, Debug, PartialEq, Eq, NoUninit, CheckedBitPattern)]
#[repr(u8)]
pub enum Purpose {
    /// Records to run, in the order of `sequence`. The number is for the reply to quote.
    Request,
    /// The quoted request has run, and so have all before it.
    Reply,
    /// The sender has posted to the receiver.
    Post,
    /// A stamp for round `sequence` of a barrier.
    Barrier,
    /// Asks for a `Status`.
    Ping,
    /// 0 if all is well, else one more than the rank that the sender has lost.
    Status,
    /// The region whose start is the body is being detached, which makes the table's version the number.
    Revoke,
    /// The sender will not use the key of that version's region again.
    Revoked,
}

/// The bits of [`Header::flags`].
pub mod flag {
    /// Take the shared lock before the records.
    pub const SHARED: u8 = 1;
    /// Take the exclusive lock before the records.
    pub const EXCLUSIVE: u8 = 2;
    /// Release the lock after them.
    pub const UNLOCK: u8 = 4;
    /// End the origin's access epoch after them.
    pub const COMPLETE: u8 = 8;
    /// Send no reply: a later one will cover this request.
    pub const QUIET: u8 = 16;
    /// A reply that ends with a [`super::Fault`].
    pub const FAULT: u8 = 32;
}

/// The start of every message.
#[derive(Clone, Copy, Debug, PartialEq, Eq, NoUninit, CheckedBitPattern)]
#[repr(C)]
pub struct Header {
    /// The window's random number, which only its ranks know.
    pub token: u64,
    /// See [`Purpose`].
    pub number: u64,
    /// The sender.
    pub source: Rank,
    /// See [`Purpose`].
    pub sequence: u16,
    /// What the message is for.
    pub purpose: Purpose,
    /// See [`flag`].
    pub flags: u8,
}

/// The size of a [`Header`].
pub const HEADER: usize = size_of::<Header>();

/// The most that a record takes, apart from its data.
pub const RECORD: usize = size_of::<Fixed>() + size_of::<[i64; 2]>();

impl Header {
    /// A message's header and body.
    #[inline]
    pub fn split(message: &[u8]) -> Option<(Self, &[u8])> {
        let (header, body) = message.split_at_checked(HEADER)?;
        Some((bytemuck::checked::try_pod_read_unaligned(header).ok()?, body))
    }

    /// This window's header for another message.
    #[inline]
    pub fn with(self, purpose: Purpose, number: u64) -> Self {
        Self { purpose, number, ..self }
    }
}

/// Why the target could not run a record.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Fault {
    /// One more than a rank that was lost, or 0 if the range below is not exposed.
    pub lost: u64,
    /// The range's start.
    pub offset: u64,
    /// Its length.
    pub len: u64,
}

/// The answer to [`Record::Lookup`]: how to reach a region with the network's own reads and writes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Key {
    /// The region's first offset or address.
    pub start: u64,
    /// Its length; 0 if there is no such region.
    pub len: u64,
    /// See [`super::link::Registration`].
    pub key: u64,
    /// See [`super::link::Registration`].
    pub base: u64,
    /// How many regions had been detached.
    pub version: u64,
}

/// A step of a request.
#[derive(Clone, Copy, Debug)]
pub enum Record {
    /// An operation on these target bytes.
    Access(Action, Run),
    /// Adds one to this counter.
    Notify(u32),
    /// Fetches the [`Key`] of the region at this offset.
    Lookup(u64),
    /// A stamp for the first round of a barrier, which thus comes after the sender's operations.
    Arrive(u64),
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Fixed {
    code: u8,
    /// Whether a count and a stride follow.
    strided: u8,
    op: u8,
    kind: u8,
    len: u32,
    offset: u64,
}

impl Record {
    /// The length and number of its local blocks.
    #[inline(always)]
    pub fn blocks(&self) -> (usize, usize) {
        if let Self::Access(_, run) = self { (run.len, run.count) } else { (self.fetched(), 1) }
    }

    /// The bytes of data that follow it.
    #[inline]
    pub fn sent(&self) -> usize {
        match self {
            Self::Access(action, run) => run.len * run.count * action.sends(),
            _ => 0,
        }
    }

    /// The bytes that it adds to the reply.
    #[inline]
    pub fn fetched(&self) -> usize {
        match self {
            Self::Access(action, run) if action.fetches() => run.len * run.count,
            Self::Lookup(_) => size_of::<Key>(),
            _ => 0,
        }
    }

    /// Appends the record, without its data.
    #[inline(always)]
    pub fn encode(&self, out: &mut Vec<u8>) {
        let (code, reduction, run) = match *self {
            Self::Access(Action::Put, run) => (0, None, run),
            Self::Access(Action::Get, run) => (1, None, run),
            Self::Access(Action::Accumulate(reduction), run) => (2, Some(reduction), run),
            Self::Access(Action::Fetch(reduction), run) => (3, Some(reduction), run),
            Self::Access(Action::CompareSwap, run) => (4, None, run),
            Self::Notify(counter) => (5, None, Run::block(0, counter as usize)),
            Self::Arrive(stamp) => (7, None, Run::block(stamp as isize, 0)),
            Self::Lookup(offset) => (6, None, Run::block(offset as isize, 0)),
        };
        let (op, kind) = reduction.map_or((0, 0), |reduction| (reduction.op as u8, reduction.kind.0));
        let strided = (run.count != 1).into();
        let fixed = Fixed { code, strided, op, kind, len: run.len as u32, offset: run.offset as u64 };
        out.extend_from_slice(bytemuck::bytes_of(&fixed));
        if run.count != 1 {
            out.extend_from_slice(bytemuck::bytes_of(&[run.count as i64, run.stride as i64]));
        }
    }

    /// Makes the contiguous put that starts `record` longer by `more` bytes.
    #[inline]
    pub fn lengthen(record: &mut [u8], more: usize) {
        let len = &mut record[std::mem::offset_of!(Fixed, len)..][..size_of::<u32>()];
        let longer = bytemuck::pod_read_unaligned::<u32>(len) + more as u32;
        len.copy_from_slice(&longer.to_ne_bytes());
    }

    /// Takes a record and its data off the front of `body`. `None` if it is malformed.
    #[inline(always)]
    pub fn decode<'a>(body: &mut &'a [u8]) -> Option<(Self, &'a [u8])> {
        let Fixed { code, strided, op, kind, len, offset } = take(body)?;
        let [count, stride] = if strided == 0 { [1, 0] } else { take::<[i64; 2]>(body)? };
        let count = u16::try_from(count).ok().filter(|&count| count != 0)?.into();
        let run = Run { offset: offset as isize, len: len as usize, count, stride: stride as isize };
        let reduction = || Reduction::new(Kind(kind), bytemuck::checked::try_cast(op).ok()?).ok();
        let action = match code {
            0 => Action::Put,
            1 => Action::Get,
            2 => Action::Accumulate(reduction()?),
            3 => Action::Fetch(reduction()?),
            4 if count == 1 && run.len <= MAX_ELEMENT => Action::CompareSwap,
            5 => return Some((Self::Notify(len), &[])),
            6 => return Some((Self::Lookup(offset), &[])),
            7 => return Some((Self::Arrive(offset), &[])),
            _ => return None,
        };
        if run.len == 0 || !run.len.is_multiple_of(action.grain(run.len)) {
            return None;
        }
        let record = Self::Access(action, run);
        Some((record, body.split_off(..record.sent())?))
    }
}

/// The size of a request's reply, if all its records are well formed and that size is at most `limit`.
#[inline]
pub fn check_request(mut body: &[u8], limit: usize) -> Option<usize> {
    let mut fetched = 0;
    while !body.is_empty() && fetched <= limit {
        fetched += Record::decode(&mut body)?.0.fetched();
    }
    (fetched <= limit).then_some(fetched)
}

/// Takes a value off the front of `bytes`.
#[inline]
pub fn take<T: Pod>(bytes: &mut &[u8]) -> Option<T> {
    bytes.split_off(..size_of::<T>()).map(bytemuck::pod_read_unaligned)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Op;

    fn encoded(record: Record) -> Vec<u8> {
        let mut body = Vec::new();
        record.encode(&mut body);
        body.resize(body.len() + record.sent(), 7);
        body
    }

    #[test]
    fn records_survive_the_trip_and_no_truncation_does() {
        let sum = Reduction::new(Kind::F64, Op::Sum).unwrap();
        for record in [
            Record::Access(Action::Put, Run::block(5, 3)),
            Record::Access(Action::Fetch(sum), Run { offset: 800, len: 16, count: 9, stride: -24 }),
            Record::Access(Action::CompareSwap, Run::block(8, 8)),
            Record::Notify(3),
            Record::Lookup(1 << 40),
            Record::Arrive(u64::MAX),
        ] {
            let body = encoded(record);
            let (decoded, data) = Record::decode(&mut &body[..]).unwrap();
            assert_eq!((format!("{decoded:?}"), data.len()), (format!("{record:?}"), record.sent()));
            assert_eq!(check_request(&body, 1000), Some(record.fetched()));
            assert!((1..body.len()).all(|len| check_request(&body[..len], 1000).is_none()));
        }
    }

    #[test]
    fn partial_elements_and_oversized_replies_are_refused() {
        let sum = Reduction::new(Kind::F64, Op::Sum).unwrap();
        for (action, len) in
            [(Action::Accumulate(sum), 12), (Action::Get, 1001), (Action::Put, 0), (Action::CompareSwap, 65)]
        {
            assert_eq!(check_request(&encoded(Record::Access(action, Run::block(0, len))), 1000), None);
        }
    }
}
