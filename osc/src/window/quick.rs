//! The commonest calls on mapped memory, in forms that call nothing, for a front end that cannot inline the rest.
//!
//! Each does the whole call or nothing, and says which. So its caller needs no stack frame, and can pass its arguments
//! on to the general call as they are.

use std::sync::atomic::AtomicU64;

use super::core::Core;
use super::peer::Peer;
use super::polling;
use crate::ops::atomic::{self, Simple};
use crate::ops::copy;
use crate::ops::update::lane;
use crate::report::meter;
use crate::{Rank, protocol};

/// A mapped target that this rank may access now.
pub struct Mapping<'a>(&'a Peer);

impl Core {
    /// The peer, if it is at hand and no report is being counted.
    #[inline(always)]
    pub(super) fn quick_peer(&self, rank: Rank) -> Option<&Peer> {
        self.common.members.cached_peer(rank).filter(|_| meter::is_off())
    }

    /// It comes first, so that a window which is not mapped loses little.
    #[inline(always)]
    pub fn mapping(&self, rank: Rank) -> Option<Mapping<'_>> {
        let peer = self.quick_peer(rank)?;
        (peer.mapped.len != 0 && self.common.epoch.allows(&peer.access)).then_some(Mapping(peer))
    }

    /// [`Self::flush`], if that takes only a fence.
    #[inline(always)]
    pub fn flush_quickly(&self, rank: Rank) -> bool {
        let has_nothing_else_to_do = self.counts_a_plain_flush(rank);
        if has_nothing_else_to_do {
            protocol::flush::<AtomicU64>();
        }
        has_nothing_else_to_do
    }

    /// The same for [`Self::flush_local`].
    #[inline(always)]
    pub fn flush_local_quickly(&self, rank: Rank) -> bool {
        protocol::flush_local::<AtomicU64>();
        self.counts_a_plain_flush(rank)
    }

    #[inline(always)]
    fn counts_a_plain_flush(&self, rank: Rank) -> bool {
        let members = &self.common.members;
        let Some(peer) = self.quick_peer(rank) else { return false };
        let has_messages = members.has_channels() && (peer.channel.get().is_some() || rank == members.rank());
        !has_messages && self.common.epoch.is_passive(&peer.access) && polling::count_call_unless_due()
    }
}

impl Mapping<'_> {
    /// The address and the byte offset of `len` bytes, which are not 0.
    #[inline(always)]
    fn locate(&self, displacement: u64, len: usize) -> Option<(*mut u8, u64)> {
        // A signed product needs no particular registers. One that is negative is out of range.
        let offset = (displacement as i64).checked_mul(self.0.unit as i64)? as u64;
        Some((self.0.mapped.locate(offset, len)?, offset))
    }

    /// # Safety
    /// As for [`Core::put`].
    #[inline(always)]
    pub unsafe fn put(&self, displacement: u64, origin: *const u8, len: usize) -> bool {
        let Some((target, _)) = self.locate(displacement, len) else { return false };
        // SAFETY: the caller vouches for the origin, and the target is mapped.
        unsafe { copy::word_or_more(target, origin, len) };
        true
    }

    /// # Safety
    /// As for [`Core::get`].
    #[inline(always)]
    pub unsafe fn get(&self, displacement: u64, result: *mut u8, len: usize) -> bool {
        let Some((target, _)) = self.locate(displacement, len) else { return false };
        // SAFETY: the caller vouches for the result, and the target is mapped.
        unsafe { copy::word_or_more(result, target, len) };
        true
    }

    /// Updates one element. The old one goes to `result`, unless that is null.
    ///
    /// # Safety
    /// As for [`Core::accumulate`].
    #[inline(always)]
    pub unsafe fn update(&self, displacement: u64, how: Simple, origin: *const u8, result: *mut u8) -> bool {
        self.on_word(
            displacement,
            how.size(),
            // SAFETY: the caller vouches for the local buffers, and `on_word` for the target.
            #[inline(always)]
            |target| unsafe { how.apply(target, origin, result) },
        )
    }

    /// # Safety
    /// As for [`Core::compare_swap`], on an integer of 4 or 8 bytes.
    #[inline(always)]
    pub unsafe fn compare_swap(&self, at: u64, [new, compare]: [*const u8; 2], result: *mut u8, len: usize) -> bool {
        self.on_word(
            at,
            len,
            // SAFETY: the caller vouches for the local buffers, and `on_word` for the target.
            #[inline(always)]
            |target| unsafe { atomic::compare_swap(target, new, compare, result, len) },
        )
    }

    /// Runs `update` under a pass, if the element is an aligned word. `len` is a power of two.
    #[inline(always)]
    fn on_word(&self, displacement: u64, len: usize, update: impl FnOnce(*mut u8)) -> bool {
        let Some((target, offset)) = self.locate(displacement, len) else { return false };
        let Some(owner) = self.0.local.as_ref().filter(|_| target.addr() & (len - 1) == 0) else { return false };
        let Some(_pass) = owner.stripes.try_pass(offset, lane()) else { return false };
        update(target);
        true
    }
}
