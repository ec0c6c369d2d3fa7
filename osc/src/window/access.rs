//! The communication calls. One block of mapped memory takes the inlined path: check the epoch and the bounds, then
//! copy. Everything else, errors included, goes through [`super::route`]. A `try` call is the inlined path
//! alone, and says whether it has done the operation.
//!
//! # Safety of every call here
//! Each local pointer is valid for the bytes that the call describes, and not under a Rust reference that another
//! thread is using, until the returned [`Pending`] has been waited for or its target flushed. After an error, no
//! buffer is touched again.

#![allow(clippy::missing_safety_doc, reason = "it is the same for all, and stands above")]

use std::ptr::{null, null_mut};

use super::core::Core;
use super::layouts::{Layouts, Side};
use super::peer::{Displacement, Peer};
use super::pending::{Pending, Report};
use crate::ops::layout::Layout;
use crate::ops::reduce::{Kind, MAX_ELEMENT, Reduction};
use crate::ops::update::{Action, MOST_WORDS, goes_by_words, lane, reduce_row};
use crate::ops::{atomic, copy};
use crate::report::meter;
use crate::{Error, Rank, Result};

impl Core {
    /// Calls `run` with the target's address and byte offset, if the access is allowed, in bounds and mapped.
    /// Says whether it did and `run` agreed. It declines while a report is being counted, which the general path does.
    #[inline(always)]
    pub(super) fn on_mapped(
        &self,
        rank: Rank,
        displacement: impl Into<Displacement>,
        len: usize,
        run: impl FnOnce(&Peer, *mut u8, u64) -> bool,
    ) -> bool {
        if !meter::is_off() {
            return false;
        }
        let Some(peer) = self.common.members.cached_peer(rank) else { return false };
        let Some(offset) = peer.offset_of(displacement.into()) else { return false };
        self.try_mapped(
            peer,
            offset,
            len,
            #[inline(always)]
            |target| run(peer, target, offset),
        ) == Some(true)
    }

    /// Copies `len` bytes to the target, if they are mapped.
    #[inline(always)]
    pub unsafe fn try_put(&self, rank: Rank, displacement: u64, origin: *const u8, len: usize) -> bool {
        self.on_mapped(
            rank,
            displacement,
            len,
            #[inline(always)]
            |_, target, _| {
                // SAFETY: the caller vouches for the origin, and `on_mapped` for the target.
                unsafe { copy::bytes(target, origin, len) };
                true
            },
        )
    }

    /// Copies `len` bytes to the target.
    #[inline(always)]
    pub unsafe fn put(
        &self,
        rank: Rank,
        displacement: u64,
        origin: *const u8,
        len: usize,
        report: Report,
    ) -> Result<Pending> {
        // SAFETY: the caller vouches for the origin.
        unsafe {
            if self.try_put(rank, displacement, origin, len) {
                return Ok(Pending::DONE);
            }
            self.route_put(rank, displacement, origin, len, report)
        }
    }

    /// Copies `len` bytes from the target, if they are mapped.
    #[inline(always)]
    pub unsafe fn try_get(&self, rank: Rank, displacement: u64, result: *mut u8, len: usize) -> bool {
        self.on_mapped(
            rank,
            displacement,
            len,
            #[inline(always)]
            |_, target, _| {
                // SAFETY: the caller vouches for the result, and `on_mapped` for the target.
                unsafe { copy::bytes(result, target, len) };
                true
            },
        )
    }

    /// Copies `len` bytes from the target.
    #[inline(always)]
    pub unsafe fn get(
        &self,
        rank: Rank,
        displacement: u64,
        result: *mut u8,
        len: usize,
        report: Report,
    ) -> Result<Pending> {
        // SAFETY: the caller vouches for the result.
        unsafe {
            if self.try_get(rank, displacement, result, len) {
                return Ok(Pending::DONE);
            }
            self.route_block(rank, displacement.into(), &Action::Get, null(), result, len, report)
        }
    }

    /// [`Self::accumulate`], if the elements are a few mapped words and nothing is in the way.
    #[inline(always)]
    pub unsafe fn try_accumulate(
        &self,
        rank: Rank,
        displacement: Displacement,
        reduction: Reduction,
        origin: *const u8,
        result: *mut u8,
        count: usize,
    ) -> bool {
        let size = reduction.size();
        count <= MOST_WORDS
            && self.on_words(
                rank,
                displacement,
                count * size,
                size,
                #[inline(always)]
                |target| {
                    // SAFETY: the caller vouches for the local buffers, and `on_words` for the target.
                    unsafe { atomic::reduce(reduction, target, origin, result, count) };
                },
            )
    }

    /// The same for a sum of one integer of `len` bytes, for which no kernel has to be looked up.
    #[inline(always)]
    pub unsafe fn try_add(&self, rank: Rank, at: Displacement, origin: *const u8, result: *mut u8, len: usize) -> bool {
        self.on_words(
            rank,
            at,
            len,
            len,
            #[inline(always)]
            |target| {
                // SAFETY: the caller vouches for the local buffers, and `on_words` for the target.
                unsafe { atomic::add(target, origin, result, len) };
            },
        )
    }

    /// Combines `count` packed elements into the target, and fetches the old ones unless `result` is null.
    /// Their size must not overflow, and `origin` and `result` must not overlap.
    #[inline(always)]
    #[allow(clippy::too_many_arguments, reason = "as MPI_Get_accumulate")]
    pub unsafe fn accumulate(
        &self,
        rank: Rank,
        displacement: impl Into<Displacement>,
        reduction: Reduction,
        origin: *const u8,
        result: *mut u8,
        count: usize,
        report: Report,
    ) -> Result<Pending> {
        let displacement = displacement.into();
        // SAFETY: the caller vouches for the local buffers.
        unsafe {
            if self.try_accumulate(rank, displacement, reduction, origin, result, count) {
                return Ok(Pending::DONE);
            }
            self.accumulate_more(rank, displacement, reduction, origin, result, count, report)
        }
    }

    /// A row of mapped memory may cost little more than its lock, so it is spared the general path.
    #[inline(never)]
    #[allow(clippy::too_many_arguments, reason = "as MPI_Get_accumulate")]
    unsafe fn accumulate_more(
        &self,
        rank: Rank,
        displacement: Displacement,
        reduction: Reduction,
        origin: *const u8,
        result: *mut u8,
        count: usize,
        report: Report,
    ) -> Result<Pending> {
        let len = count * reduction.size();
        if count > MOST_WORDS
            && let Some(peer) = self.quick_peer(rank)
            && let Some((owner, offset)) = peer.local.as_ref().zip(peer.offset_of(displacement))
            && let Some(outcome) = self.try_mapped(
                peer,
                offset,
                len,
                // SAFETY: the caller vouches for the local buffers, and `try_mapped` for the target.
                #[inline(always)]
                |target| unsafe {
                    reduce_row(reduction, offset, len, target, (origin, result), &self.stripes_of(owner))
                },
            )
        {
            return outcome.map(|()| Pending::DONE);
        }
        let action = if result.is_null() { Action::Accumulate(reduction) } else { Action::Fetch(reduction) };
        // SAFETY: the caller vouches for the local buffers.
        unsafe { self.route_block(rank, displacement, &action, origin, result, len, report) }
    }

    /// [`Self::compare_swap`] of an integer of `len` bytes, if that is a mapped word and nothing is in the way.
    #[inline(always)]
    pub unsafe fn try_compare_swap(
        &self,
        rank: Rank,
        displacement: Displacement,
        [new, compare]: [*const u8; 2],
        result: *mut u8,
        len: usize,
    ) -> bool {
        self.on_words(
            rank,
            displacement,
            len,
            len,
            #[inline(always)]
            |target| {
                // SAFETY: the caller vouches for the local buffers, and `on_words` for the target.
                unsafe { atomic::compare_swap(target, new, compare, result, len) };
            },
        )
    }

    /// Stores `new` in one element of the target if it equals `compare`, and fetches the old one.
    #[inline(always)]
    pub unsafe fn compare_swap(
        &self,
        rank: Rank,
        displacement: impl Into<Displacement>,
        kind: Kind,
        [new, compare]: [*const u8; 2],
        result: *mut u8,
        report: Report,
    ) -> Result<Pending> {
        let len = kind.comparable_size()?;
        let displacement = displacement.into();
        // SAFETY: the caller vouches for the local buffers. `both` holds two elements, and an origin is read before the
        // call returns.
        unsafe {
            if self.try_compare_swap(rank, displacement, [new, compare], result, len) {
                return Ok(Pending::DONE);
            }
            let mut both = [0u8; 2 * MAX_ELEMENT];
            copy::bytes(both.as_mut_ptr(), new, len);
            copy::bytes(both.as_mut_ptr().add(len), compare, len);
            self.route_block(rank, displacement, &Action::CompareSwap, both.as_ptr(), result, len, report)
        }
    }

    /// As [`Self::on_mapped`], under a pass, if the elements of `size` bytes are a few words and nothing is in the way.
    #[inline(always)]
    fn on_words(
        &self,
        rank: Rank,
        displacement: Displacement,
        len: usize,
        size: usize,
        update: impl FnOnce(*mut u8),
    ) -> bool {
        self.on_mapped(
            rank,
            displacement,
            len,
            #[inline(always)]
            |peer, target, offset| {
                if !goes_by_words(offset, len, target, size) {
                    return false;
                }
                let Some(owner) = &peer.local else { return false };
                let Some(_pass) = owner.stripes.try_pass(offset, lane()) else { return false };
                update(target);
                true
            },
        )
    }

    /// Any operation but compare-and-swap, through layouts whose elements are `scale` bytes. A side that the action
    /// does not use is ignored. For a reduction, every block of every layout is a whole number of its elements.
    #[allow(clippy::too_many_arguments, reason = "as MPI_Get_accumulate")]
    pub unsafe fn access(
        &self,
        rank: Rank,
        displacement: u64,
        target: &Layout,
        action: Action,
        origin: Side<'_>,
        result: Side<'_>,
        scale: usize,
        report: Report,
    ) -> Result<Pending> {
        let origin = if action.sends() != 0 { origin } else { (null_mut(), target) };
        let result = if action.fetches() { result } else { (null_mut(), target) };
        target.check_matches(origin.1, scale)?;
        target.check_matches(result.1, scale)?;
        // A layout may repeat its elements, so its span does not bound its length.
        if target.len().saturating_mul(scale) > isize::MAX as usize {
            return Err(Error::layout("its size in bytes overflows"));
        }
        let _timer = self.time(&action, rank, target.len() * scale);
        // SAFETY: the caller's promise, and the sides are of one size.
        unsafe { self.route_layouts(rank, displacement, &action, Layouts { target, origin, result, scale }, report) }
    }
}
