//! Running a piece of an operation on memory that this process can address: a neighbour's, or its own for anybody.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed};

use shm_segment::Place;

use super::core::Core;
use super::directory::Local;
use super::kinds::Flavour;
use super::peer::Peer;
use super::regions::Attachments;
use crate::ops::runs::Run;
use crate::ops::update::{self, Action, Locks, Piece};
use crate::settings::Unattached;
use crate::transport::pins;
use crate::{Rank, Result};

impl Core {
    /// Calls `run` with the address of `len` bytes at `offset`, if the access is allowed and they are all mapped.
    /// In a dynamic window it looks only at the region that was last used.
    #[inline(always)]
    pub(super) fn try_mapped<R>(
        &self,
        peer: &Peer,
        offset: u64,
        len: usize,
        run: impl FnOnce(*mut u8) -> R,
    ) -> Option<R> {
        let epoch = &self.common.epoch;
        // Each way has its own copy of `run`, so that the usual one does not carry a pin.
        if let Some(target) = peer.mapped.locate(offset, len) {
            return if epoch.admit(&peer.access) { Some(run(target)) } else { None };
        }
        // SAFETY: a table entry lasts as long as its window.
        let node = unsafe { peer.hint.load(Acquire).as_ref() }?;
        let (region, _pinned) = node.enter(pins::current()?, self.regions.fences())?;
        let into = offset.wrapping_sub(region.shared_start);
        if into >= region.shared_len || len as u64 > region.shared_len - into {
            return None;
        }
        // SAFETY: only a peer on this node has a hint, and its `local` keeps its heap open.
        let heap = unsafe { &*peer.heap.load(Relaxed) };
        let target = heap.at(Place(region.shared_offset))?.wrapping_add(into as usize);
        if epoch.admit(&peer.access) { Some(run(target)) } else { None }
    }

    /// # Safety
    /// As for [`update::apply`]; `target` is memory of `owner`'s window.
    #[inline]
    pub(super) unsafe fn apply(&self, owner: &Local, action: &Action, piece: &Piece, target: *mut u8) -> Result<()> {
        // SAFETY: the caller vouches for the blocks, and these are the stripes that guard them.
        unsafe { update::apply(action, piece, target, &self.stripes_of(owner)) }
    }

    #[inline(always)]
    pub(super) fn stripes_of<'a>(&'a self, owner: &'a Local) -> Locks<'a, impl Fn(&AtomicU64, u64) -> Result<()>> {
        let wait = |word: &AtomicU64, seen| self.common.wait_for_stripe(word, seen);
        Locks { stripes: &owner.stripes, wait }
    }

    /// Runs a piece on this rank's own memory, if all of it is exposed to `origin`.
    ///
    /// # Safety
    /// Its local blocks are valid, and their length is a multiple of the action's grain.
    #[inline]
    pub(super) unsafe fn apply_to_own(&self, origin: Rank, action: &Action, piece: &Piece) -> Result<()> {
        let me = self.common.members.directory().me();
        let run = piece.target;
        let attachments = (self.common.members.flavour() == Flavour::Dynamic).then(|| self.regions.read());
        let target = match self.is_exposed(attachments.as_deref(), run) {
            true => self.own_address(run.offset),
            false => self.probe_unexposed(origin, action, run)?,
        };
        // SAFETY: the caller vouches for the local blocks. The target is exposed, and `attachments` keeps it so; or the
        // program has named those addresses, and they are mapped.
        unsafe { self.apply(me, action, piece, target) }
    }

    /// Where an exposed byte of this rank's window is.
    #[inline]
    pub(super) fn own_address(&self, offset: isize) -> *mut u8 {
        match self.common.members.flavour() {
            Flavour::Dynamic => std::ptr::with_exposed_provenance_mut(offset as usize),
            _ => self.common.members.directory().me().mapped.pointer.wrapping_offset(offset),
        }
    }

    /// Whether this rank exposes all of a run. `attachments` are those of a dynamic window.
    #[inline]
    pub(super) fn is_exposed(&self, attachments: Option<&Attachments>, run: Run) -> bool {
        let Some((low, extent)) = run.reach() else { return false };
        match attachments {
            None => self.common.members.directory().me().mapped.locate(low, extent).is_some(),
            Some(attachments) => {
                attachments.cover(low, extent)
                    || (0..run.count).all(|index| attachments.cover(run.start(index) as u64, run.len))
            }
        }
    }

    /// The address of a run that lies in no region, if the window is open to `origin` and the kernel allows the access.
    #[cold]
    pub(super) fn probe_unexposed(&self, origin: Rank, action: &Action, run: Run) -> Result<*mut u8> {
        let members = &self.common.members;
        let me = members.known_peer(members.rank());
        let address = |offset: isize| (members.directory().me().address as usize).wrapping_add_signed(offset);
        let is_in_window = members.flavour() == Flavour::Dynamic || run.span().end <= me.len;
        let is_accessible = |offset, len| shm_segment::is_accessible(address(offset), len, action.writes());
        // Short gaps cannot hide a page, so one look at the whole span serves.
        let is_valid = || match run.reach() {
            Some((low, extent)) if run.stride.unsigned_abs() <= 4096 => is_accessible(low as isize, extent),
            Some(_) => (0..run.count).all(|index| is_accessible(run.start(index), run.len)),
            None => false,
        };
        if self.is_open_to(origin) && is_in_window && is_valid() {
            return Ok(std::ptr::with_exposed_provenance_mut(address(run.offset)));
        }
        Err(self.common.not_exposed(me, run.offset as i128, run.len))
    }

    /// Whether this rank lets `origin` try addresses that it has not exposed one by one.
    fn is_open_to(&self, origin: Rank) -> bool {
        let common = &self.common;
        let is_neighbour = common.members.directory().local(origin).is_some();
        let is_near_enough = is_neighbour || common.settings.unattached == Unattached::Network;
        common.leniency.is_unbounded()
            || common.leniency.is_possible() && common.members.flavour() == Flavour::Dynamic && is_near_enough
    }
}
