//! The path of an operation that has layouts.
//!
//! Regular layouts are walked in step, as runs of equally spaced blocks. A list of many short blocks is walked alone,
//! in a plain loop, so the other side is packed first where it has to be.

use super::Core;
use super::access::{Pending, Report, Side};
use super::directory::Local;
use super::route::Operation;
use crate::ops::copy::Strided;
use crate::ops::layout::Layout;
use crate::ops::listed::{self, Scattered};
use crate::ops::runs::{Run, for_each_in_step};
use crate::ops::update::{Action, Piece};
use crate::{Rank, Result};

/// From this many blocks, and up to this many bytes in the average one, a list is worth a copy of the other side.
const MANY_BLOCKS: usize = 32;
const SHORT_BLOCK: usize = 256;

/// An operation whose layouts are of one length. A side that the action does not use has the target's layout.
#[derive(Clone, Copy)]
pub(super) struct Layouts<'a> {
    pub(super) target: &'a Layout,
    pub(super) origin: Side<'a>,
    pub(super) result: Side<'a>,
    /// The size of their element.
    pub(super) scale: usize,
}

impl Layouts<'_> {
    fn is_long_list(&self, layout: &Layout) -> bool {
        let blocks = layout.block_count();
        !layout.is_regular() && blocks >= MANY_BLOCKS && layout.len() / blocks * self.scale <= SHORT_BLOCK
    }

    fn should_pack(&self, side: Side<'_>) -> bool {
        // One that repeats its elements could ask for a copy far larger than its buffer.
        let fits_its_span = side.1.len() <= side.1.span().len();
        side.1.as_block().is_none() && fits_its_span && (self.is_long_list(side.1) || self.is_long_list(self.target))
    }

    /// The origin and the result, if the target is a list and each side that is used is one block.
    fn packed_sides(&self, action: &Action) -> Option<(*const u8, *mut u8)> {
        let start = |(base, layout): Side<'_>, used: bool| match used {
            true => Some(base.wrapping_offset(layout.as_block()?.wrapping_mul(self.scale as isize))),
            false => Some(base),
        };
        if self.target.is_regular() {
            return None;
        }
        Some((start(self.origin, action.sends() != 0)?.cast_const(), start(self.result, action.fetches())?))
    }

    /// Calls `each` for every piece, with the target's offsets counted from `base`.
    #[inline]
    fn for_each_piece(&self, base: isize, mut each: impl FnMut(Piece) -> Result<()>) -> Result<()> {
        let Self { target, origin, result, scale } = *self;
        for_each_in_step([target, origin.1, result.1], scale, |[target, from, to]| {
            let origin = Strided { at: origin.0.wrapping_offset(from.offset), stride: from.stride };
            let result = Strided { at: result.0.wrapping_offset(to.offset), stride: to.stride };
            each(Piece { target: Run { offset: target.offset.wrapping_add(base), ..target }, origin, result })
        })
    }
}

impl Core {
    /// # Safety
    /// As for [`Core::access`].
    pub(super) unsafe fn route_layouts(
        &self,
        rank: Rank,
        displacement: u64,
        action: &Action,
        layouts: Layouts<'_>,
        report: Report,
    ) -> Result<Pending> {
        let packs_origin = action.sends() != 0 && layouts.should_pack(layouts.origin);
        let packs_result = action.fetches() && layouts.should_pack(layouts.result);
        if !(packs_origin || packs_result) {
            // SAFETY: the caller vouches for the local sides.
            return unsafe { self.run_layouts(rank, displacement, action, layouts, report) };
        }
        let (packed, bytes) = (Layout::contiguous(layouts.target.len()), layouts.target.len() * layouts.scale);
        let room = |wanted| Vec::<u8>::with_capacity(if wanted { bytes } else { 0 });
        let (mut origin, mut result, mut staged) = (room(packs_origin), room(packs_result), layouts);
        // SAFETY: the caller vouches for the local sides. Each copy has room for its side, and outlasts the wait.
        unsafe {
            if packs_origin {
                listed::pack(layouts.origin.0, layouts.origin.1, layouts.scale, origin.as_mut_ptr());
                staged.origin = (origin.as_mut_ptr(), &packed);
            }
            if packs_result {
                staged.result = (result.as_mut_ptr(), &packed);
            }
            self.wait_for(self.run_layouts(rank, displacement, action, staged, Report::ToWaiter)?)?;
            if packs_result {
                listed::unpack(layouts.result.0, layouts.result.1, layouts.scale, result.as_ptr());
            }
        }
        Ok(Pending::DONE)
    }

    /// # Safety
    /// As for [`Core::access`].
    unsafe fn run_layouts(
        &self,
        rank: Rank,
        displacement: u64,
        action: &Action,
        layouts: Layouts<'_>,
        report: Report,
    ) -> Result<Pending> {
        let (peer, Layouts { target, scale, .. }) = (self.peer(rank)?, layouts);
        let mut operation = Operation::new(peer, action, report);
        self.check_epoch(&mut operation)?;
        let (base, span) = (i128::from(displacement).saturating_mul(peer.unit.into()), target.span());
        let reach = span.end.abs_diff(span.start).saturating_mul(scale);
        let low = self.check_range(peer, base.saturating_add(span.start as i128 * scale as i128), reach)?;
        // Offsets are checked as a whole, so the sums below may wrap on their way to the right value.
        let base = base as isize;
        if let Some(local) = &peer.local {
            let whole = |lowest: *mut u8| {
                let at_base = lowest.wrapping_add((base as u64).wrapping_sub(low) as usize);
                // SAFETY: the caller vouches for the local sides, and every block lies in the mapped span.
                unsafe { self.apply_layouts(local, action, layouts, base, at_base) }
            };
            if let Some(outcome) = self.try_mapped(peer, low, reach, whole) {
                return outcome.map(|()| Pending::DONE);
            }
        }
        if self.check_attached(peer, low, reach).is_err() {
            // The gaps between blocks need not be attached.
            let each = |start: isize, len, _| self.check_attached(peer, start.wrapping_add(base) as u64, len);
            if let Err(refusal) = listed::for_each_block(target, scale, each) {
                self.go_unattached(&mut operation, refusal)?;
            }
        }
        self.epoch.admit(&peer.access);

        // SAFETY: the caller vouches for the local sides, and the target's blocks have been checked.
        let outcome = unsafe {
            match layouts.packed_sides(action) {
                Some(sides) => self.deliver_list(&mut operation, target, scale, base, sides),
                None => layouts.for_each_piece(base, |piece| self.deliver(&mut operation, piece)),
            }
        };
        self.conclude(operation, outcome)
    }

    /// # Safety
    /// The local sides are valid, and so are the target's blocks from `at_base`, whose offset is `base`.
    #[inline]
    unsafe fn apply_layouts(
        &self,
        owner: &Local,
        action: &Action,
        layouts: Layouts<'_>,
        base: isize,
        at_base: *mut u8,
    ) -> Result<()> {
        let target = Scattered { base: at_base, offset: base, layout: layouts.target, scale: layouts.scale };
        // SAFETY: the caller vouches for every block.
        unsafe {
            match layouts.packed_sides(action) {
                Some(sides) => listed::apply(action, target, sides, &self.locks_of(owner)),
                None => layouts.for_each_piece(base, |piece| {
                    self.apply(owner, action, &piece, at_base.wrapping_offset(piece.target.offset.wrapping_sub(base)))
                }),
            }
        }
    }

    /// # Safety
    /// As for [`Core::deliver`], for each block.
    unsafe fn deliver_list(
        &self,
        operation: &mut Operation<'_>,
        target: &Layout,
        scale: usize,
        base: isize,
        (origin, result): (*const u8, *mut u8),
    ) -> Result<()> {
        listed::for_each_block(target, scale, |start, len, done| {
            let piece = Piece::block(
                start.wrapping_add(base) as u64,
                len,
                origin.wrapping_add(done),
                result.wrapping_add(done),
            );
            // SAFETY: the caller vouches for each block.
            unsafe {
                match self.join(operation.peer, *operation.action, &piece, operation.waiter) {
                    Some(number) => operation.borrowed = operation.borrowed.max(number),
                    None => self.deliver(operation, piece)?,
                }
            }
            Ok(())
        })
    }
}
