//! One piece of an operation, and its effect on memory that this process can address.
//!
//! Origins run this on mapped windows, and a target's agent runs it for everybody else.

use std::ptr::null_mut;
use std::sync::atomic::AtomicU64;

use super::atomic;
use super::copy::{self, Strided};
use super::reduce::{MAX_ELEMENT, Op, Reduction};
use super::runs::Run;
use crate::Result;
use crate::protocol::stripes::{BLOCK, Held, STRIP, Stripes};

/// Up to this size, a contiguous accumulate locks strips and not blocks.
const BY_STRIP: u64 = 2 * STRIP;

/// Up to this many words are each updated by an atomic. More are quicker under a lock.
pub const MOST_WORDS: usize = 4;

/// Whether a block at `offset` of the window, and at `target`, is updated word by word. Its elements are `size` bytes.
#[inline(always)]
pub fn goes_by_words(offset: u64, len: usize, target: *const u8, size: usize) -> bool {
    let is_short = len == size || len <= MOST_WORDS * size && offset % STRIP + len as u64 <= STRIP;
    is_short && atomic::are_words(target, size)
}

/// Tells threads apart, most of the time, by the address of their stacks: in a shared library, a thread-local costs a
/// call.
#[inline(always)]
pub fn lane() -> usize {
    let on_the_stack = std::mem::MaybeUninit::<u8>::uninit();
    let stack = on_the_stack.as_ptr().addr() >> 21;
    // Stacks of 2 MiB and of 8 MiB both take lanes in turn.
    stack + (stack >> 4)
}

/// What an operation does.
#[derive(Clone, Copy, Debug)]
// A plain tag is quicker to test than one that is hidden in the reduction.
#[repr(u8)]
pub enum Action {
    /// Origin to target.
    Put,
    /// Target to result.
    Get,
    /// Origin into target, atomically by element.
    Accumulate(Reduction),
    /// The same, with the old elements going to the result.
    Fetch(Reduction),
    /// One element. The origin holds the new value, then the one to compare with.
    CompareSwap,
}

impl Action {
    /// The bytes that must stay together when a piece of `len` bytes is split.
    #[inline]
    pub fn grain(&self, len: usize) -> usize {
        match self {
            Self::Put | Self::Get => 1,
            Self::Accumulate(reduction) | Self::Fetch(reduction) => reduction.size(),
            Self::CompareSwap => len,
        }
    }

    /// How many bytes it reads from the origin for each byte of the target.
    #[inline]
    pub fn sends(&self) -> usize {
        match self {
            Self::Get => 0,
            Self::Accumulate(reduction) | Self::Fetch(reduction) => (reduction.op != Op::NoOp).into(),
            Self::Put => 1,
            Self::CompareSwap => 2,
        }
    }

    /// Whether it may change the target.
    #[inline]
    pub fn writes(&self) -> bool {
        self.sends() != 0
    }

    /// Whether it writes a result.
    #[inline]
    pub fn fetches(&self) -> bool {
        !matches!(self, Self::Put | Self::Accumulate(_))
    }

    /// The form in which it travels.
    #[inline(always)]
    pub fn to_wire(self) -> osc_exchange::Action {
        match self {
            Self::Put => osc_exchange::Action::Put,
            Self::Get => osc_exchange::Action::Get,
            Self::Accumulate(reduction) => osc_exchange::Action::Accumulate(reduction.to_wire()),
            Self::Fetch(reduction) => osc_exchange::Action::Fetch(reduction.to_wire()),
            Self::CompareSwap => osc_exchange::Action::CompareSwap,
        }
    }

    /// Reads that form. `None` if it names no reduction that this process has.
    #[inline(always)]
    pub fn from_wire(action: osc_exchange::Action) -> Option<Self> {
        Some(match action {
            osc_exchange::Action::Put => Self::Put,
            osc_exchange::Action::Get => Self::Get,
            osc_exchange::Action::Accumulate(operator) => Self::Accumulate(Reduction::from_wire(operator)?),
            osc_exchange::Action::Fetch(operator) => Self::Fetch(Reduction::from_wire(operator)?),
            osc_exchange::Action::CompareSwap => Self::CompareSwap,
        })
    }
}

/// Equally spaced blocks at the target, with the local blocks that match them. A side that the action does not use
/// may point anywhere.
#[derive(Clone, Copy, Debug)]
pub struct Piece {
    /// Offsets in the target's window, or addresses if it is dynamic.
    pub target: Run,
    /// What is sent.
    pub origin: Strided,
    /// What is fetched.
    pub result: Strided,
}

impl Piece {
    /// One block.
    #[inline(always)]
    pub fn block(offset: u64, len: usize, origin: *const u8, result: *mut u8) -> Self {
        let (origin, result) = (Strided::packed(origin, len), Strided::packed(result, len));
        Self { target: Run::block(offset as isize, len), origin, result }
    }

    /// `count` of its blocks, from number `first`.
    #[inline]
    pub fn blocks(&self, first: usize, count: usize) -> Self {
        let skip = |side: Strided| Strided { at: side.block(first), ..side };
        let target = Run { offset: self.target.start(first), count, ..self.target };
        Self { target, origin: skip(self.origin), result: skip(self.result) }
    }

    /// `len` bytes of its first block, from byte `skip`.
    #[inline]
    pub fn bytes(&self, skip: usize, len: usize) -> Self {
        let offset = (self.target.offset as u64).wrapping_add(skip as u64);
        Self::block(offset, len, self.origin.at.wrapping_add(skip), self.result.at.wrapping_add(skip))
    }
}

/// The locks of the target's accumulates, and how to take them.
#[derive(Debug)]
pub struct Locks<'a, W> {
    /// The target's stripes.
    pub stripes: &'a Stripes<'a, AtomicU64>,
    /// Returns once the word no longer has the given value, or if that names no holder.
    pub wait: W,
}

/// Runs a piece whose first target block is at `target`. It fails only if a wait for a stripe does.
///
/// # Safety
/// Every block that the action uses is valid as for [`copy::bytes`], and `len` is a multiple of the grain.
#[inline]
pub unsafe fn apply<W>(action: &Action, piece: &Piece, target: *mut u8, locks: &Locks<'_, W>) -> Result<()>
where
    W: Fn(&AtomicU64, u64) -> Result<()>,
{
    let Run { offset, len, count, stride } = piece.target;
    let target = Strided { at: target, stride };
    // SAFETY: the caller's promise, block by block.
    unsafe {
        match action {
            Action::Put => copy::strided(target, piece.origin, len, count),
            Action::Get => copy::strided(piece.result, target, len, count),
            Action::Accumulate(reduction) | Action::Fetch(reduction) => {
                let result = if action.fetches() { Some(piece.result) } else { None };
                let (first, size) = (offset as u64, reduction.size());
                let first_result = result.map_or(null_mut(), |result| result.at);
                if count != 1 {
                    return reduce(reduction, piece.target, target, piece.origin, result, locks);
                }
                if !goes_by_words(first, len, target.at, size) {
                    return reduce_row(*reduction, first, len, target.at, (piece.origin.at, first_result), locks);
                }
                let _pass = locks.stripes.pass(first, lane(), &locks.wait)?;
                atomic::reduce(*reduction, target.at, piece.origin.at, first_result, reduction.elements(len));
            }
            Action::CompareSwap if atomic::are_words(target.at, len) => {
                let _pass = locks.stripes.pass(offset as u64, lane(), &locks.wait)?;
                atomic::compare_swap(target.at, piece.origin.at, piece.origin.at.add(len), piece.result.at, len);
            }
            Action::CompareSwap => {
                let _held = locks.stripes.strip(offset as u64, &locks.wait)?;
                compare_swap(target.at, piece.origin.at, piece.origin.at.add(len), piece.result.at, len);
            }
        }
    }
    Ok(())
}

/// Combines the `len` bytes at `offset` of the window, which are at `target`, a lock at a time. `result` may be null.
///
/// # Safety
/// As for [`apply`].
#[inline(always)]
pub unsafe fn reduce_row<W: Fn(&AtomicU64, u64) -> Result<()>>(
    reduction: Reduction,
    offset: u64,
    len: usize,
    target: *mut u8,
    (origin, result): (*const u8, *mut u8),
    locks: &Locks<'_, W>,
) -> Result<()> {
    let Locks { stripes, wait } = locks;
    let mut done = 0;
    while done < len {
        let at = offset.wrapping_add(done as u64);
        let (_held, room) = match len as u64 <= BY_STRIP {
            true => (stripes.strip(at, wait)?, STRIP - at % STRIP),
            false => (stripes.block(at, wait)?, BLOCK - at % BLOCK),
        };
        let count = reduction.elements((len - done).min(room as usize));
        let result = if result.is_null() { result } else { result.wrapping_add(done) };
        // SAFETY: these elements lie in the caller's block, and begin under the held lock.
        unsafe { reduction.apply(target.add(done), origin.wrapping_add(done), result, count) };
        done += count * reduction.size();
    }
    Ok(())
}

/// An accumulate of several blocks.
#[inline(never)]
unsafe fn reduce<W: Fn(&AtomicU64, u64) -> Result<()>>(
    reduction: &Reduction,
    run: Run,
    target: Strided,
    origin: Strided,
    result: Option<Strided>,
    locks: &Locks<'_, W>,
) -> Result<()> {
    let (reduction, mut lock) = (*reduction, MovingLock::by_block(locks));
    for block in 0..run.count {
        let result = result.map_or(null_mut(), |result| result.block(block));
        // SAFETY: it is one of the caller's blocks.
        unsafe {
            lock.update(reduction, run.start(block) as u64, run.len, target.block(block), origin.block(block), result)
        }?;
    }
    Ok(())
}

/// A lock that is kept from one block to the next, so that a scattered update does not pay one for each.
pub(super) struct MovingLock<'a, W> {
    locks: &'a Locks<'a, W>,
    held: Option<Held<'a, AtomicU64>>,
    /// The first offset under that lock, and how many are; none, while none is held.
    first: u64,
    covered: u64,
}

impl<'a, W: Fn(&AtomicU64, u64) -> Result<()>> MovingLock<'a, W> {
    pub(super) fn by_block(locks: &'a Locks<'a, W>) -> Self {
        Self { locks, held: None, first: 0, covered: 0 }
    }

    /// Combines the `len` bytes at `offset` of the window, which are at `target`. `result` may be null.
    ///
    /// # Safety
    /// As for [`apply`].
    #[inline(always)]
    pub(super) unsafe fn update(
        &mut self,
        reduction: Reduction,
        offset: u64,
        len: usize,
        target: *mut u8,
        origin: *const u8,
        result: *mut u8,
    ) -> Result<()> {
        // SAFETY: the caller vouches for the block, and the held lock covers it or `update_across` takes those that do.
        unsafe {
            if len as u64 > self.room(offset) {
                return self.update_across(reduction, offset, len, target, origin, result);
            }
            let count = if len == reduction.size() { 1 } else { reduction.elements(len) };
            reduction.apply(target, origin, result, count);
        }
        Ok(())
    }

    /// How many bytes from `offset` on are under the held lock.
    #[inline(always)]
    pub(super) fn room(&self, offset: u64) -> u64 {
        self.covered.saturating_sub(offset.wrapping_sub(self.first))
    }

    /// [`Self::update`] for a block that needs other locks.
    #[inline(never)]
    unsafe fn update_across(
        &mut self,
        reduction: Reduction,
        offset: u64,
        len: usize,
        target: *mut u8,
        origin: *const u8,
        result: *mut u8,
    ) -> Result<()> {
        let mut done = 0;
        while done < len {
            let at = offset.wrapping_add(done as u64);
            self.cover(at)?;
            let count = reduction.elements((len - done).min(self.room(at) as usize));
            let result = if result.is_null() { result } else { result.wrapping_add(done) };
            // SAFETY: these elements lie in the caller's block.
            unsafe { reduction.apply(target.add(done), origin.wrapping_add(done), result, count) };
            done += count * reduction.size();
        }
        Ok(())
    }

    pub(super) fn release(&mut self) {
        self.held = None;
        self.covered = 0;
    }

    /// Moves to the lock of `offset`, unless it is there.
    #[inline(always)]
    pub(super) fn cover(&mut self, offset: u64) -> Result<()> {
        if self.room(offset) != 0 {
            return Ok(());
        }
        let Locks { stripes, wait } = self.locks;
        self.release();
        self.held = Some(stripes.block(offset, wait)?);
        self.first = offset & !(BLOCK - 1);
        self.covered = BLOCK;
        Ok(())
    }
}

/// Stores `new` if the target equals `compare`, and gives the old value. The caller holds the stripe.
///
/// # Safety
/// Each pointer is valid for `len` bytes, at most [`MAX_ELEMENT`]. Any of them may be the same.
pub(super) unsafe fn compare_swap(target: *mut u8, new: *const u8, compare: *const u8, result: *mut u8, len: usize) {
    let mut old = [0u8; MAX_ELEMENT];
    let mut expected = [0u8; MAX_ELEMENT];
    // SAFETY: the caller vouches for its pointers, and the arrays hold `len` bytes.
    unsafe {
        copy::bytes(old.as_mut_ptr(), target, len);
        copy::bytes(expected.as_mut_ptr(), compare, len);
        if old == expected {
            copy::bytes(target, new, len);
        }
        copy::bytes(result, old.as_ptr(), len);
    }
}
