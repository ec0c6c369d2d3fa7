//! The messages of the mailbox and the network. Nothing here does I/O, and nothing that arrives is trusted.
//!
//! A message is a [`Header`] and a body. The body of a request is a series of records, each followed by its data;
//! the body of its reply is what those records fetched, in order, and then the [`Refusals`] if there are any. Numbers
//! are in the sender's byte order: all ranks of a window share one.

#![forbid(unsafe_code)]

use bytemuck::{CheckedBitPattern, NoUninit, Pod, Zeroable};

use super::footprint::Touch;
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
    /// Asks for a `Status` with the same `sequence`.
    Ping,
    /// 0 if all is well, else what has made the sender give up. The body may have the cause in words.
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
    /// A reply that ends with a [`super::Refusals`].
    pub const REFUSED: u8 = 32;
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

    /// The header and body of this window's [`Purpose::Status`], in answer to the ping `serial`.
    pub fn status(self, serial: u16, loss: Option<Loss>, cause: &str) -> (Self, &[u8]) {
        let header = Self { sequence: serial, flags: 0, ..self.with(Purpose::Status, loss.map_or(0, Loss::to_word)) };
        (header, &cause.as_bytes()[..cause.len().min(CAUSE_BYTES)])
    }
}

/// As much of a cause as travels in a [`Purpose::Status`].
const CAUSE_BYTES: usize = 400;

/// Why a rank has given up on a window.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Loss {
    /// This rank has died, stopped answering or dropped the window.
    Rank(Rank),
    /// This rank could not send to one that is not known to be lost.
    Transport(Rank),
}

impl Loss {
    const TRANSPORT: u64 = 1 << 32;

    /// The form in a control block or a message, where 0 is no loss.
    pub fn to_word(self) -> u64 {
        match self {
            Self::Rank(rank) => rank as u64 + 1,
            Self::Transport(rank) => (rank as u64 + 1) | Self::TRANSPORT,
        }
    }

    /// Reads that form, for a window of `size` ranks.
    pub fn from_word(word: u64, size: Rank) -> Option<Self> {
        let rank = (word & !Self::TRANSPORT).checked_sub(1).filter(|&rank| rank < size as u64)? as Rank;
        Some(if word & Self::TRANSPORT == 0 { Self::Rank(rank) } else { Self::Transport(rank) })
    }
}

/// Why the target could not run a record.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "the fields are those of the record's first block")]
pub enum Fault {
    /// Its bytes are not all exposed.
    NotExposed { offset: u64, len: usize },
    /// It needs a stripe that this lost rank holds.
    Lost(Rank),
}

/// What became of one record, as a byte.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, NoUninit, CheckedBitPattern)]
#[repr(u8)]
enum Verdict {
    #[default]
    Done,
    NotExposed,
    Lost,
}

#[derive(Clone, Copy, Debug, Default, NoUninit, CheckedBitPattern)]
#[repr(C)]
struct Summary {
    /// Of the first refused record that fetches nothing, as is `verdict`.
    offset: u64,
    len: u32,
    /// The rank that every [`Verdict::Lost`] means.
    lost: Rank,
    verdict: Verdict,
    padding: [u8; 7],
}

/// What a target has refused since its last reply: any record that fetches, and the first of the others.
///
/// It travels as a summary, and then a byte for each record that fetches.
#[derive(Debug, Default)]
pub struct Refusals {
    summary: Summary,
    /// Up to the last that was refused.
    fetches: Vec<Verdict>,
}

impl Refusals {
    /// The size of the summary.
    pub const FIXED: usize = size_of::<Summary>();

    /// Notes the fault of the request's fetch number `index`. Fetches are noted in order.
    pub fn add_fetch(&mut self, index: usize, fault: Fault) {
        let verdict = self.verdict(fault);
        self.fetches.resize(index, Verdict::Done);
        self.fetches.push(verdict);
    }

    /// Notes the fault of a record that fetches nothing.
    pub fn add_other(&mut self, fault: Fault) {
        if self.summary.verdict == Verdict::Done {
            self.summary.verdict = self.verdict(fault);
            if let Fault::NotExposed { offset, len } = fault {
                self.summary.offset = offset;
                self.summary.len = u32::try_from(len).unwrap_or(u32::MAX);
            }
        }
    }

    fn verdict(&mut self, fault: Fault) -> Verdict {
        match fault {
            Fault::NotExposed { .. } => Verdict::NotExposed,
            Fault::Lost(rank) => {
                self.summary.lost = rank;
                Verdict::Lost
            }
        }
    }

    /// The fault of fetch number `index`, whose first block is `len` bytes at `offset`.
    pub fn of_fetch(&self, index: usize, offset: u64, len: usize) -> Option<Fault> {
        self.fault(*self.fetches.get(index)?, offset, len)
    }

    /// The first fault of a record that fetches nothing.
    pub fn of_others(&self) -> Option<Fault> {
        self.fault(self.summary.verdict, self.summary.offset, self.summary.len as usize)
    }

    fn fault(&self, verdict: Verdict, offset: u64, len: usize) -> Option<Fault> {
        match verdict {
            Verdict::Done => None,
            Verdict::NotExposed => Some(Fault::NotExposed { offset, len }),
            Verdict::Lost => Some(Fault::Lost(self.summary.lost)),
        }
    }

    /// Appends it to the reply to a request with that many `fetches`.
    pub fn encode(mut self, fetches: usize, reply: &mut Vec<u8>) {
        self.fetches.resize(fetches, Verdict::Done);
        reply.extend_from_slice(bytemuck::bytes_of(&self.summary));
        reply.extend_from_slice(bytemuck::cast_slice(&self.fetches));
    }

    /// Reads the end of the reply to a request with that many `fetches`. `None` if it is malformed.
    #[cold]
    pub fn decode(tail: &[u8], fetches: usize) -> Option<Self> {
        let (summary, verdicts) = tail.split_at_checked(Self::FIXED).filter(|parts| parts.1.len() == fetches)?;
        let summary = bytemuck::checked::try_pod_read_unaligned(summary).ok()?;
        Some(Self { summary, fetches: bytemuck::checked::try_cast_slice(verdicts).ok()?.to_vec() })
    }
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
    /// 0 if the region is not registered, so that only messages reach it.
    pub registered: u64,
}

impl Key {
    /// The key and the base, if the region is registered.
    pub fn registration(&self) -> Option<(u64, u64)> {
        (self.registered != 0).then_some((self.key, self.base))
    }
}

/// A step of a request.
#[derive(Clone, Copy, Debug)]
pub enum Record {
    /// An operation on these target bytes.
    Access(Action, Run),
    /// Adds one to a counter, unless the access that it vouches for has been refused.
    Notify {
        /// Which.
        counter: u32,
        /// Where that access starts.
        offset: u64,
        /// Its length, which may be 0.
        len: usize,
    },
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

    /// The most that it adds to the reply: what it fetches, and its byte of the [`Refusals`].
    #[inline]
    pub fn reply_size(&self) -> usize {
        let fetched = self.fetched();
        fetched + usize::from(fetched != 0)
    }

    /// The target's bytes that it accesses, if any.
    #[inline(always)]
    pub fn touch(&self) -> Option<Touch> {
        match *self {
            Self::Access(action, run) => Some(Touch { run, writes: action.writes() }),
            _ => None,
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
            Self::Notify { counter, offset, len } => {
                // The length travels as a stride, and any count but 1 makes room for that.
                (5, None, Run { offset: offset as isize, len: counter as usize, count: 2, stride: len as isize })
            }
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
            5 => return Some((Self::Notify { counter: len, offset, len: stride as usize }, &[])),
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

/// The most that a request adds to its reply, if all its records are well formed and that size is at most `limit`.
#[inline]
pub fn check_request(mut body: &[u8], limit: usize) -> Option<usize> {
    let mut size = 0;
    while !body.is_empty() && size <= limit {
        size += Record::decode(&mut body)?.0.reply_size();
    }
    (size <= limit).then_some(size)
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
            Record::Notify { counter: 3, offset: 1 << 40, len: 1 << 33 },
            Record::Lookup(1 << 40),
            Record::Arrive(u64::MAX),
        ] {
            let body = encoded(record);
            let (decoded, data) = Record::decode(&mut &body[..]).unwrap();
            assert_eq!((format!("{decoded:?}"), data.len()), (format!("{record:?}"), record.sent()));
            assert_eq!(check_request(&body, 1000), Some(record.reply_size()));
            assert!((1..body.len()).all(|len| check_request(&body[..len], 1000).is_none()));
        }
    }

    #[test]
    fn each_refused_fetch_keeps_its_own_fault() {
        let (mut refusals, mut tail) = (Refusals::default(), Vec::new());
        let first_put = Fault::NotExposed { offset: 9, len: 2 };
        refusals.add_other(first_put);
        refusals.add_fetch(1, Fault::NotExposed { offset: 16, len: 8 });
        refusals.add_other(Fault::NotExposed { offset: 70, len: 1 });
        refusals.add_fetch(2, Fault::Lost(5));
        refusals.encode(4, &mut tail);

        let read = Refusals::decode(&tail, 4).unwrap();
        let expected = [None, Some(Fault::NotExposed { offset: 16, len: 8 }), Some(Fault::Lost(5)), None];
        assert_eq!([0, 1, 2, 3].map(|index| read.of_fetch(index, 16, 8)), expected);
        assert_eq!(read.of_others(), Some(first_put));
        assert!(Refusals::decode(&tail, 3).is_none() && Refusals::decode(&tail[..20], 4).is_none());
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
