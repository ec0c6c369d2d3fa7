//! Operations, as the driver submits them, and what can become of one.

use std::num::NonZeroU64;

use crate::ids::{Number, Rank};
use crate::run::{Run, Touch};

/// The largest element, in bytes.
const LARGEST_ELEMENT: usize = 64;

/// How an accumulate combines elements. Only the window knows what `code` means.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
// This makes an `Action` one aligned word. Five bytes are copied in overlapping parts, which stalls the next load.
#[repr(align(4))]
pub struct Operator {
    /// The operator and the element type.
    pub code: [u8; 2],
    /// The size of an element, from 1 to 64 bytes. No element is split between records.
    pub element: u8,
    /// Whether it takes data from the origin. One that does not leaves the target as it is.
    pub sends: bool,
}

/// What an operation does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    /// Origin to target.
    Put,
    /// Target to result.
    Get,
    /// Origin into target, atomically by element.
    Accumulate(Operator),
    /// The same, with the old elements going to the result.
    Fetch(Operator),
    /// One element of up to 64 bytes. The origin holds the new value, then the one to compare with.
    CompareSwap,
}

impl Action {
    /// The bytes that must stay together when a block of `len` bytes is split.
    #[inline(always)]
    pub fn grain(&self, len: usize) -> usize {
        match self {
            Self::Put | Self::Get => 1,
            Self::Accumulate(operator) | Self::Fetch(operator) => operator.element.into(),
            Self::CompareSwap => len,
        }
    }

    /// Whether a block of `len` bytes is one or more whole elements.
    #[inline(always)]
    pub(crate) fn takes_blocks_of(&self, len: usize) -> bool {
        let grain = self.grain(len);
        len != 0 && (grain == 1 || grain <= LARGEST_ELEMENT && len.is_multiple_of(grain))
    }

    /// How many bytes it reads from the origin for each byte of the target.
    #[inline(always)]
    pub fn sends(&self) -> usize {
        match self {
            Self::Get => 0,
            Self::Accumulate(operator) | Self::Fetch(operator) => operator.sends.into(),
            Self::Put => 1,
            Self::CompareSwap => 2,
        }
    }

    /// Whether it writes a result.
    #[inline(always)]
    pub fn fetches(&self) -> bool {
        !matches!(self, Self::Put | Self::Accumulate(_))
    }

    /// Whether a direct transfer could do it.
    #[inline(always)]
    pub(crate) fn is_copy(&self) -> bool {
        matches!(self, Self::Put | Self::Get)
    }

    /// What it does to these bytes.
    #[inline(always)]
    pub fn touch(&self, run: Run) -> Touch {
        Touch { run, writes: self.sends() != 0 }
    }
}

/// Names one call, request or scope that waits for its operations.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Waiter(pub NonZeroU64);

/// Names a thread.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Caller(pub u64);

/// Equally spaced blocks at a target, with the local blocks that match them.
#[derive(Clone, Copy, Debug)]
pub struct Operation<B> {
    /// What it does.
    pub action: Action,
    /// Where.
    pub target: Run,
    /// What it sends. Unused if the action sends nothing.
    pub origin: B,
    /// Where what it fetches goes. Unused if the action fetches nothing.
    pub result: B,
    /// Who waits for its buffers, and alone hears of it if the target refuses its fetch.
    pub waiter: Option<Waiter>,
    /// Whether a notification or an epoch's signal follows, which a message can carry but a direct transfer cannot.
    pub precedes_a_signal: bool,
}

/// Blocks of one length at any offsets of a target, with one action for all. It is one record, run or refused whole.
#[derive(Clone, Copy, Debug)]
pub struct List<'a, B> {
    /// What it does to each block.
    pub action: Action,
    /// The length of each.
    pub len: usize,
    /// Where they start, in the order in which they take effect. They may overlap.
    pub offsets: &'a [u64],
    /// One block, with what each sends in turn. Unused if the action sends nothing.
    pub origin: B,
    /// One block, for what each fetches in turn. Unused if the action fetches nothing.
    pub result: B,
    /// As for an [`Operation`].
    pub waiter: Option<Waiter>,
}

/// An update of one block that its origin has logged. It always goes in a message, as one record.
///
/// The target gives it a stamp, which says where it came in the target's order.
#[derive(Clone, Copy, Debug)]
pub struct Logged<B> {
    /// It sends something, and has one block of at most [`Config::longest_logged`](crate::Config::longest_logged) bytes.
    pub operation: Operation<B>,
    /// Names it in the origin's log.
    pub entry: u64,
    /// One block for the stamp, which is written before the operation is complete, unless the target refuses it.
    /// It is lent until then, whatever the [`Lending`] says.
    pub stamp: B,
}

/// For how long an operation uses its caller's buffers. The later variants ask more of the caller.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Lending {
    /// It has finished with them.
    Nothing,
    /// Until its number is complete, or its origin has been reclaimed.
    Origin,
    /// Until its number is complete. Reclaiming frees the origin of a fetch, but not that of a put.
    UntilComplete,
}

/// An operation that has been accepted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Submitted {
    /// It has taken effect at the target, or been refused there, once this is complete.
    pub number: Number,
    /// For how long it uses its buffers. On a severed channel, that is until no transfer holds one.
    pub lending: Lending,
}

/// Why a submission did nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rejected {
    /// The queue is at its bound. It drains by itself: try again after the next `transmit`, which may empty it with no
    /// event, and then whenever the channel makes progress or is severed.
    Full,
    /// The channel has been severed, or its window closed.
    Severed,
}

/// Why the target could not run a record.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(
    missing_docs,
    reason = "the fields are those of the record's first block, or for a list some span of its blocks"
)]
pub enum Fault {
    /// Its bytes are not all exposed.
    NotExposed { offset: u64, len: usize },
    /// It needs something that this lost rank holds.
    Lost(Rank),
    /// It could not write to its own log.
    Unlogged,
}

/// Who asks for a fault.
#[derive(Clone, Copy, Debug)]
pub enum Asker {
    /// One who has waited for its own operations.
    Waiter(Waiter),
    /// A flush, which covers the operations of all threads.
    Flush(Caller),
    /// The call that ends the epoch.
    EndOfEpoch(Caller),
}
