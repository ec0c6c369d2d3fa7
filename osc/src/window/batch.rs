//! Batches: one action on an element at each place of a list, at any mix of ranks.
//!
//! The whole list is checked first. Then, a segment at a time so that memory does not grow with it, its places are sorted
//! into a bin for each rank, which keeps their order. Each bin is emptied onto mapped memory, or into messages. Staying
//! with one rank for long keeps its pages in the TLB.

use std::ptr::null_mut;

use hashbrown::HashMap;
use osc_exchange::Waiter;

use super::core::Core;
use super::extents::Extents;
use super::kinds::Flavour;
use super::listing::SHORTEST_LIST;
use super::peer::{Displacement, Peer};
use super::pending::{Pending, Pendings, Report};
use super::remote::Remote;
use super::route::{Operation, pending_of};
use crate::ops::copy::{self, Strided};
use crate::ops::reduce::MAX_ELEMENT;
use crate::ops::scattered::{self, List};
use crate::ops::update::{Action, Piece};
use crate::transport::channel::Loan;
use crate::{Error, Rank, Result};

/// Ranks that are this far apart share a bin, and take turns in it.
const MOST_BINS: usize = 1 << 14;

/// The most places that are sorted at a time: for each bin, and in all.
const PLACES_IN_A_BIN: usize = 1 << 15;
const PLACES_IN_ALL: usize = 1 << 20;

/// A bin is emptied in parts of this many bytes of elements, whose packed copies stay in the cache.
const PART_BYTES: usize = 16 << 10;

/// What a batch does at each of its places, which are numbered by their position in the list.
#[derive(Clone, Copy, Debug)]
pub struct Batch {
    /// It is not a put or get, which would not be atomic.
    pub action: Action,
    /// How many bytes after each place its element starts.
    pub skip: u64,
    /// The bytes of an element: a multiple of the action's grain, and not 0.
    pub len: usize,
    /// What is sent to each place. With a stride of 0, all get the same.
    pub origin: Strided,
    /// What a compare-and-swap compares with, likewise.
    pub compare: Strided,
    /// Where the results go, packed.
    pub result: *mut u8,
}

impl Batch {
    /// Makes it the batch of the places after the first `count`.
    fn skip_places(&mut self, count: usize) {
        self.origin.at = self.origin.block(count);
        self.compare.at = self.compare.block(count);
        self.result = self.result.wrapping_add(count * self.len);
    }
}

/// The places of one rank that have yet to be visited.
struct Bin {
    rank: Rank,
    /// In the segment.
    positions: Vec<u32>,
}

/// A batch under way.
struct Running<'a> {
    core: &'a Core,
    batch: Batch,
    waiter: Option<Waiter>,
    /// For each rank that is still using the caller's buffers.
    loans: HashMap<Rank, Loan>,
    /// Room for what a bin sends, and for what it fetches from mapped memory.
    sent: Vec<u8>,
    fetched: Vec<u8>,
}

impl Core {
    /// Runs a batch on `places`. Those of one rank take effect in their order. A refusal names the first bad position,
    /// and nothing has changed.
    ///
    /// # Safety
    /// The batch's sides are valid for every position, as for the calls of [`super::access`], except that what it sends
    /// is free when this returns. `displacement_of` always gives the same for a place.
    #[inline]
    pub unsafe fn batch<O: Copy>(
        &self,
        batch: Batch,
        places: &[(Rank, O)],
        displacement_of: impl Fn(O) -> u64,
        report: Report,
    ) -> Result<Pendings> {
        let (size, limit) = (self.size() as u32, self.limit_of_all(&batch));
        for (position, &(rank, place)) in places.iter().enumerate() {
            let units = displacement_of(place);
            if rank as u32 >= size || units >= limit {
                let displacement = Displacement { units, bytes: batch.skip };
                self.check_place(rank, displacement, batch.len).map_err(|error| error.in_list(position))?;
            }
        }
        let (bytes, targets) = (places.len().saturating_mul(batch.len), places.len().min(size as usize));
        let _reservation = self.reserve_log(&batch.action, bytes, places.len(), targets)?;
        let mut running = Running {
            core: self,
            batch,
            waiter: report.waiter(&batch.action),
            loans: HashMap::new(),
            sent: Vec::new(),
            fetched: Vec::new(),
        };
        // SAFETY: the caller vouches for the sides, and every place has been checked.
        let outcome = unsafe { running.sort_and_run(places, displacement_of) };
        running.conclude(outcome, report)
    }

    /// A displacement below which a place at any rank needs no closer look.
    fn limit_of_all(&self, batch: &Batch) -> u64 {
        match self.common.members.directory().extents {
            Extents::Equal((len, unit @ 1..)) if self.common.epoch.would_admit_all() => {
                len.checked_sub(batch.skip + batch.len as u64).map_or(0, |last| last / unit + 1)
            }
            _ => 0,
        }
    }

    /// Refuses an access to `len` bytes that its call would refuse. It changes nothing.
    #[inline(always)]
    pub fn check_place(&self, rank: Rank, displacement: Displacement, len: usize) -> Result<()> {
        if let Some(peer) = self.common.members.cached_peer(rank)
            && let Some(offset) = peer.offset_of(displacement)
            && offset < peer.len
            && len as u64 <= peer.len - offset
            && self.common.epoch.would_admit(&peer.access)
        {
            return Ok(());
        }
        self.check_place_in_full(rank, displacement, len)
    }

    #[inline(never)]
    fn check_place_in_full(&self, rank: Rank, displacement: Displacement, len: usize) -> Result<()> {
        let peer = self.common.members.peer(rank)?;
        self.check_epoch(&mut Operation::new(peer, &Action::Get, Report::AtFlush))?;
        let offset = self.check_range(peer, peer.wide_offset_of(displacement), len)?;
        self.check_attached(peer, offset, len)
    }
}

impl Running<'_> {
    /// # Safety
    /// As for [`Core::batch`], and the places have been checked.
    #[inline]
    unsafe fn sort_and_run<O: Copy>(&mut self, places: &[(Rank, O)], displacement_of: impl Fn(O) -> u64) -> Result<()> {
        let core = self.core;
        let members = &core.common.members;
        let count = (members.size() as usize).min(places.len()).min(MOST_BINS).next_power_of_two();
        let segment_len = (count * PLACES_IN_A_BIN).min(PLACES_IN_ALL);
        let expected = places.len().min(segment_len) / count * 9 / 8;
        let mut bins = Vec::from_iter((0..count).map(|_| Bin { rank: 0, positions: Vec::with_capacity(expected) }));
        let mut offsets = Vec::new();
        for segment in places.chunks(segment_len) {
            let mut empty = |bin: &mut Bin| {
                let (unit, skip) = (members.directory().extent(bin.rank).1, self.batch.skip);
                for positions in bin.positions.chunks(PART_BYTES.div_ceil(self.batch.len)) {
                    offsets.clear();
                    offsets.extend(positions.iter().map(|&at| displacement_of(segment[at as usize].1) * unit + skip));
                    // SAFETY: these are checked places, and their positions from where the batch now starts.
                    unsafe { self.visit(bin.rank, &offsets, positions) }?;
                }
                bin.positions.clear();
                // Each bin in turn might take a whole segment.
                bin.positions.shrink_to(2 * expected);
                Ok::<_, Error>(())
            };
            for (position, &(rank, _)) in segment.iter().enumerate() {
                let bin = &mut bins[rank as usize & (count - 1)];
                if bin.rank != rank {
                    empty(bin)?;
                    bin.rank = rank;
                }
                bin.positions.push(position as u32);
            }
            // Messages first, so that they travel while mapped memory is worked on. Each rank starts at another.
            for is_neighbour in [false, true] {
                for turn in 0..count {
                    let bin = &mut bins[(members.rank() as usize + turn) & (count - 1)];
                    if members.directory().local(bin.rank).is_some() == is_neighbour {
                        empty(bin)?;
                    }
                }
            }
            self.batch.skip_places(segment.len());
        }
        Ok(())
    }

    /// # Safety
    /// The places have been checked, and the batch's sides are valid at their positions. So for the calls below.
    #[inline(never)]
    unsafe fn visit(&mut self, rank: Rank, offsets: &[u64], positions: &[u32]) -> Result<()> {
        let (core, action) = (self.core, self.batch.action);
        let _timer = core.time_several(offsets.len(), &action, rank, offsets.len() * self.batch.len);
        let peer = core.common.members.known_peer(rank);
        let mut operation = Operation { waiter: self.waiter, ..Operation::new(peer, &action, Report::AtFlush) };
        core.check_epoch(&mut operation)?;
        core.common.epoch.admit(&peer.access);
        // SAFETY: the caller vouches for the places.
        let outcome = unsafe { self.run(&mut operation, offsets, positions) };
        if operation.loan != Loan::NONE {
            self.loans.entry(rank).or_default().extend(operation.loan);
        }
        outcome
    }

    unsafe fn run(&mut self, operation: &mut Operation<'_>, offsets: &[u64], positions: &[u32]) -> Result<()> {
        let (core, peer) = (self.core, operation.peer);
        let is_all_mapped = core.flavour() != Flavour::Dynamic && peer.local.is_some() && peer.mapped.len == peer.len;
        // SAFETY: the caller vouches for the places and positions, and each part has its share of both.
        unsafe {
            if offsets.len() < SHORTEST_LIST {
                return self.run_one_by_one(operation, offsets, positions);
            }
            if is_all_mapped {
                return self.run_on_mapped(peer, offsets, positions);
            }
            let longest = core.longest_list(peer, operation.action, self.batch.len)?;
            if longest == 0 {
                return self.run_one_by_one(operation, offsets, positions);
            }
            for (offsets, positions) in offsets.chunks(longest).zip(positions.chunks(longest)) {
                self.send(operation, offsets, positions)?;
            }
        }
        Ok(())
    }

    unsafe fn run_on_mapped(&mut self, peer: &Peer, offsets: &[u64], positions: &[u32]) -> Result<()> {
        let Batch { action, len, result, .. } = self.batch;
        let owner = peer.local.as_ref().expect("mapped memory is on this node");
        self.fetched.resize(if action.fetches() { offsets.len() * len } else { 0 }, 0);
        // SAFETY: the caller vouches for the places, all of which are mapped, and the packed sides have room for each.
        unsafe {
            self.pack(positions);
            let offsets = bytemuck::cast_slice(offsets);
            let list = List { len, offsets, origin: self.sent.as_ptr(), result: self.fetched.as_mut_ptr() };
            scattered::apply(action, list, peer.mapped.pointer, &self.core.stripes_of(owner))?;
            if action.fetches() {
                unpack(&self.fetched, result, positions, len);
            }
        }
        Ok(())
    }

    unsafe fn send(&mut self, operation: &mut Operation<'_>, offsets: &[u64], positions: &[u32]) -> Result<()> {
        let Batch { action, len, result, .. } = self.batch;
        // What the target refuses is unpacked too, so it must be a value.
        let fetched = vec![0; if action.fetches() { offsets.len() * len } else { 0 }];
        let mut staged = Staged { fetched, positions: Vec::new(), result, len };
        // SAFETY: the caller vouches for the places. The staged results stay put until the list is complete.
        unsafe {
            self.pack(positions);
            self.core.send_list(operation, len, offsets, (self.sent.as_ptr(), staged.fetched.as_mut_ptr()))?;
        }
        let Some(number) = operation.loan.until_complete.filter(|_| action.fetches()) else { return Ok(()) };
        staged.positions = positions.to_vec();
        let bytes = staged.fetched.len() + size_of_val(positions);
        // SAFETY: the channel runs this before it lets anybody see the number complete, which ends the result's loan.
        let finish = Box::new(move || unsafe { staged.finish() });
        Remote::open(&self.core.common, operation.peer)?.finish_when_complete(number, bytes, finish)
    }

    unsafe fn run_one_by_one(&self, operation: &mut Operation<'_>, offsets: &[u64], positions: &[u32]) -> Result<()> {
        let Batch { action, len, origin, compare, result, .. } = self.batch;
        let mut both = [0u8; 2 * MAX_ELEMENT];
        for (&offset, &position) in offsets.iter().zip(positions) {
            let position = position as usize;
            let result = if action.fetches() { result.wrapping_add(position * len) } else { null_mut() };
            let mut piece = Piece::block(offset, len, origin.block(position), result);
            // SAFETY: the caller vouches for the place and its sides. `both` holds two integers, and an origin that
            // short is read before the call returns.
            unsafe {
                if matches!(action, Action::CompareSwap) {
                    copy::bytes(both.as_mut_ptr(), origin.block(position), len);
                    copy::bytes(both.as_mut_ptr().add(len), compare.block(position), len);
                    piece.origin = Strided::packed(both.as_ptr(), len);
                }
                self.core.deliver(operation, piece)?;
            }
        }
        Ok(())
    }

    /// Makes `sent` start with the data of these positions.
    unsafe fn pack(&mut self, positions: &[u32]) {
        let Batch { action, len, origin, compare, .. } = self.batch;
        let each = len * action.sends();
        if origin.stride == 0 && compare.stride == 0 && self.sent.len() >= positions.len() * each {
            return;
        }
        self.sent.resize(positions.len() * each, 0);
        for (side, from) in [origin, compare].into_iter().enumerate().take(action.sends()) {
            let to = Strided::packed(self.sent.as_mut_ptr().wrapping_add(side * len), each);
            // SAFETY: the caller vouches for the positions, and `sent` has a place for each.
            unsafe { copy_each(len, positions, |index, position| (to.block(index), from.block(position))) };
        }
    }

    /// An operation that fails half way must first get its buffers back.
    fn conclude(self, outcome: Result<()>, report: Report) -> Result<Pendings> {
        let Self { core, loans, waiter, .. } = self;
        let members = &core.common.members;
        let pendings = Pendings::from_iter(loans.into_iter().map(|(rank, loan)| Pending { rank, loan, waiter }));
        let release = || pendings.iter().try_for_each(|&pending| core.release_origin(pending).map(drop));
        if let Err(error) = outcome.and_then(|()| release()) {
            // The first error is the one to report.
            let _ = core.wait_for_each(&pendings);
            return Err(error);
        }
        Ok(pendings.iter().map(|each| pending_of(members.known_peer(each.rank), each.loan, report, waiter)).collect())
    }
}

/// The results of one list, until they have arrived.
struct Staged {
    fetched: Vec<u8>,
    positions: Vec<u32>,
    result: *mut u8,
    len: usize,
}

// SAFETY: the pointer is to a result, which its batch has lent to whichever thread completes the list.
unsafe impl Send for Staged {}

impl Staged {
    /// # Safety
    /// The list is complete, and the batch's result is still lent.
    unsafe fn finish(self) {
        // SAFETY: the caller vouches for the result, and there is an element for each position.
        unsafe { unpack(&self.fetched, self.result, &self.positions, self.len) };
    }
}

/// # Safety
/// `fetched` has an element for each of the positions, at which `result` is valid.
unsafe fn unpack(fetched: &[u8], result: *mut u8, positions: &[u32], len: usize) {
    let (to, from) = (Strided::packed(result, len), Strided::packed(fetched.as_ptr(), len));
    // SAFETY: the caller vouches for both.
    unsafe { copy_each(len, positions, |index, position| (to.block(position), from.block(index))) };
}

/// Copies an element for each position. `ends` gives its destination and source, from its index and that position.
///
/// # Safety
/// Both are valid as for [`copy::bytes`].
#[inline(always)]
unsafe fn copy_each(len: usize, positions: &[u32], ends: impl Fn(usize, usize) -> (*mut u8, *mut u8)) {
    let all = {
        #[inline(always)]
        |len| {
            for (index, &position) in positions.iter().enumerate() {
                let (to, from) = ends(index, position as usize);
                // SAFETY: the caller vouches for both ends.
                unsafe { copy::bytes(to, from, len) };
            }
        }
    };
    // A constant length makes each copy one move.
    match len {
        8 => all(8),
        4 => all(4),
        _ => all(len),
    }
}
