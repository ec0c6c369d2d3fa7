//! The general path of an operation: check all of it, then cut it into pieces and send each the best way.
//!
//! One origin's operations on the same bytes take effect in the order of issue. Mapped memory is reached at once, and
//! a channel keeps its own order. A cross-process copy is used only where it can overtake nothing in the channel.

use std::ptr::null_mut;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Release;

use osc_exchange::{COMBINE, Submitted, Waiter};
use shm_segment::Place;

use super::across::Destination;
use super::core::Core;
use super::directory::Local;
use super::flush;
use super::kinds::Flavour;
use super::leniency::Lapse;
use super::peer::{Displacement, Peer};
use super::pending::{Pending, Report};
use super::regions::Found;
use super::remote::Remote;
use crate::ops::update::{Action, Piece};
use crate::path::Path;
use crate::protocol::epoch::{Access, Mode};
use crate::protocol::pin::Pinned;
use crate::protocol::regions::Region;
use crate::report::meter::{self, Timer};
use crate::settings::{NodePath, Unattached};
use crate::transport::buffers::Lent;
use crate::transport::channel::Loan;
use crate::{Error, Rank, Result};

/// How some bytes of a target are reached.
pub(super) enum Way<'a> {
    /// At this address of ours.
    Mapped(&'a Local, *mut u8),
    /// At this address of a neighbour's.
    Private(u64),
    Network,
}

/// A [`Way`], the number of bytes that it is good for, and what keeps them attached.
pub(super) struct Stretch<'a> {
    pub(super) way: Way<'a>,
    pub(super) len: u64,
    _pinned: Option<Pinned<'static, AtomicU64>>,
}

/// An operation under way.
pub(super) struct Operation<'a> {
    pub(super) peer: &'a Peer,
    pub(super) action: &'a Action,
    /// Whether a notification follows, which messages can carry but direct transfers cannot.
    pub(super) notified: bool,
    /// Until when the channel uses the local buffers.
    pub(super) loan: Loan,
    pub(super) report: Report,
    pub(super) waiter: Option<Waiter>,
    /// Whether it is complete at its target when its call returns, as what is only tolerated must be.
    pub(super) completes: bool,
    /// Whether it goes to the addresses that it names although they are not attached.
    pub(super) unattached: bool,
}

impl<'a> Operation<'a> {
    #[inline]
    pub(super) fn new(peer: &'a Peer, action: &'a Action, report: Report) -> Self {
        Self {
            peer,
            action,
            notified: false,
            loan: Loan::NONE,
            report,
            waiter: report.waiter(action),
            completes: false,
            unattached: false,
        }
    }
}

impl Core {
    /// Counts an operation of `len` bytes for the report, and the time until the result is dropped.
    #[inline(always)]
    pub(super) fn time(&self, action: &Action, rank: Rank, len: usize) -> Timer {
        self.time_several(1, action, rank, len)
    }

    /// The same for `calls` operations, of `len` bytes in all.
    #[inline(always)]
    pub(super) fn time_several(&self, calls: usize, action: &Action, rank: Rank, len: usize) -> Timer {
        if meter::is_off() {
            return Timer::OFF;
        }
        let is_neighbour = self.common.members.directory().local(rank).is_some();
        Timer::of_operation(action, if is_neighbour { Path::Mapped } else { Path::Fabric }, calls, len)
    }

    /// Puts are the operations that come in floods, so they have a short way into an open batch.
    ///
    /// # Safety
    /// As for the calls of [`super::access`].
    #[inline(never)]
    pub(super) unsafe fn route_put(
        &self,
        rank: Rank,
        displacement: u64,
        origin: *const u8,
        len: usize,
        report: Report,
    ) -> Result<Pending> {
        let _timer = self.time(&Action::Put, rank, len);
        if let Some(journal) = &self.journal {
            let sides = (origin, null_mut());
            // SAFETY: the caller vouches for the origin.
            return unsafe { self.route_logged(journal, rank, displacement.into(), &Action::Put, sides, len, report) };
        }
        if let Some(peer) = self.common.members.cached_peer(rank)
            && let Some(channel) = peer.channel.get().filter(|channel| channel.may_have_a_batch())
            && let Some(offset) = displacement.checked_mul(peer.unit)
            && self.is_known_to_be_exposed(peer, offset, len)
            && self.admits_to_batch(peer, offset, len)
        {
            let piece = Piece::block(offset, len, origin, null_mut());
            // SAFETY: the origin is valid for this call, and a batch takes a copy of it.
            let put = unsafe { lend(Action::Put, &piece, report.waiter(&Action::Put)) };
            if channel.join(&put).is_some() {
                return Ok(Pending::DONE);
            }
        }
        // SAFETY: the caller's promise.
        unsafe { self.route_block(rank, displacement.into(), &Action::Put, origin, null_mut(), len, report) }
    }

    /// # Safety
    /// As for the calls of [`super::access`].
    #[inline(never)]
    #[allow(clippy::too_many_arguments, reason = "as MPI_Get_accumulate")]
    pub(super) unsafe fn route_block(
        &self,
        rank: Rank,
        displacement: Displacement,
        action: &Action,
        origin: *const u8,
        result: *mut u8,
        len: usize,
        report: Report,
    ) -> Result<Pending> {
        let _timer = self.time(action, rank, len);
        if let Some(journal) = &self.journal {
            // SAFETY: the caller vouches for the local sides.
            return unsafe { self.route_logged(journal, rank, displacement, action, (origin, result), len, report) };
        }
        let peer = self.common.members.peer(rank)?;
        // SAFETY: the caller's promise, and `try_mapped` vouches for the target.
        unsafe {
            if let Some(offset) = peer.offset_of(displacement).filter(|_| peer.channel.get().is_some())
                && self.is_known_to_be_exposed(peer, offset, len)
            {
                let piece = Piece::block(offset, len, origin, result);
                let waiter = report.waiter(action);
                if let Some(submitted) = self.submit_block(peer, *action, &piece, waiter) {
                    let mut loan = Loan::NONE;
                    loan.include(submitted);
                    return Ok(pending_of(peer, loan, report, waiter));
                }
            }
            if let Some((local, offset)) = peer.local.as_ref().zip(peer.offset_of(displacement)).filter(|_| len != 0)
                && let Some(outcome) = self.try_mapped(peer, offset, len, |target| {
                    self.apply(local, action, &Piece::block(offset, len, origin, result), target)
                })
            {
                return outcome.map(|()| Pending::DONE);
            }
            self.run_block(Operation::new(peer, action, report), displacement, origin, result, len)
        }
    }

    /// # Safety
    /// As for the calls of [`super::access`].
    #[inline(never)]
    pub(super) unsafe fn run_block(
        &self,
        mut operation: Operation<'_>,
        displacement: Displacement,
        origin: *const u8,
        result: *mut u8,
        len: usize,
    ) -> Result<Pending> {
        let peer = operation.peer;
        self.check_epoch(&mut operation)?;
        let offset = self.check_range(peer, peer.wide_offset_of(displacement), len)?;
        if let Err(refusal) = self.check_attached(peer, offset, len) {
            self.go_unattached(&mut operation, refusal)?;
        }
        let _reservation = self.reserve_log(operation.action, len, 1, 1)?;
        self.common.epoch.admit(&peer.access);
        let piece = Piece::block(offset, len, origin, result);
        // SAFETY: the caller's promise, and the target range has been checked.
        let outcome = if len == 0 { Ok(()) } else { unsafe { self.deliver(&mut operation, piece) } };
        self.conclude(operation, outcome)
    }

    /// Sends an operation whose bytes are not all attached straight to their owner, if the window tolerates that.
    #[cold]
    pub(super) fn go_unattached(&self, operation: &mut Operation<'_>, refusal: Error) -> Result<()> {
        if !matches!(refusal, Error::NotAttached { .. }) || !self.common.tolerates(Lapse::NeverAttached) {
            return Err(refusal);
        }
        operation.unattached = true;
        // A later operation may reach the attached ones through a mapping, where it would not wait its turn.
        operation.completes = true;
        Ok(())
    }

    /// An operation that fails half way must first get its buffers back.
    #[inline]
    pub(super) fn conclude(&self, operation: Operation<'_>, outcome: Result<()>) -> Result<Pending> {
        let Operation { peer, loan, report, waiter, .. } = operation;
        let mut outcome = outcome;
        if outcome.is_ok() && operation.completes {
            outcome = flush::flush(&self.common, peer);
        }
        if let Err(error) = outcome {
            // The first error is the one to report.
            let _ = self.wait_for(Pending { rank: peer.rank, loan, waiter });
            return Err(error);
        }
        Ok(pending_of(peer, loan, report, waiter))
    }

    /// Refuses an operation outside an access epoch.
    #[inline]
    pub(super) fn check_epoch(&self, operation: &mut Operation<'_>) -> Result<()> {
        let peer = operation.peer;
        if self.common.epoch.would_admit(&peer.access) {
            return Ok(());
        }
        if self.common.tolerates(Lapse::StrayOperation) {
            operation.completes = true;
            return Ok(());
        }
        Err(self.common.refuse(Error::AN_OPERATION, format_args!("no epoch gives access to rank {}", peer.rank)))
    }

    #[inline]
    pub(super) fn check_range(&self, peer: &Peer, offset: i128, len: usize) -> Result<u64> {
        let size = if self.common.members.flavour() == Flavour::Dynamic { isize::MAX as u64 } else { peer.len };
        match u64::try_from(offset) {
            _ if len == 0 => Ok(0),
            Ok(offset) if offset <= size && len as u64 <= size - offset => Ok(offset),
            Ok(offset) if self.may_run_on(peer, offset, len) => Ok(offset),
            _ => Err(self.common.not_exposed(peer, offset, len)),
        }
    }

    /// Whether an access that leaves its target's part stays in the contiguous window, and that is tolerated.
    #[cold]
    fn may_run_on(&self, peer: &Peer, offset: u64, len: usize) -> bool {
        let ahead = || {
            self.common.members.directory().node[peer.rank as usize..].iter().map(|local| local.mapped.len).sum::<u64>()
        };
        self.common.members.directory().contiguous
            && offset.saturating_add(len as u64) <= ahead()
            && self.common.tolerates(Lapse::PastThePart)
    }

    /// The stretch of the later rank in whose part of a contiguous window `peer`'s `offset` lies.
    #[cold]
    fn later_part(&self, peer: &Peer, mut offset: u64) -> Option<Stretch<'_>> {
        for local in &self.common.members.directory().node[peer.rank as usize..] {
            if offset < local.mapped.len {
                let way = Way::Mapped(local, local.mapped.pointer.wrapping_add(offset as usize));
                return Some(Stretch { way, len: local.mapped.len - offset, _pinned: None });
            }
            offset -= local.mapped.len;
        }
        None
    }

    /// Refuses bytes of a dynamic window that are not attached, unless that is left to their owner on another node.
    #[inline]
    pub(super) fn check_attached(&self, peer: &Peer, offset: u64, len: usize) -> Result<()> {
        if self.common.members.flavour() != Flavour::Dynamic || peer.local.is_none() && !self.asks_before_sending() {
            return Ok(());
        }
        let mut done = 0;
        while done < len as u64 {
            let at = offset + done;
            let attached = match peer.local {
                Some(_) => self.stretch(peer, at)?.map(|stretch| stretch.len),
                None => Remote::open(&self.common, peer)?.look_up(at)?.map(|key| key.start + key.len - at),
            };
            done += attached.ok_or_else(|| self.common.not_exposed(peer, offset.into(), len))?;
        }
        Ok(())
    }

    /// Whether the first access to a region on another node waits a round trip to learn that there is such a region.
    ///
    /// A program that handles errors is promised that a refused call changes nothing. Where any error ends the job, the
    /// target's refusal serves as well, unless that is open to the network and so refuses nothing.
    #[inline(always)]
    fn asks_before_sending(&self) -> bool {
        !self.common.leniency.is_on() || self.common.settings.unattached == Unattached::Network
    }

    /// Whether [`Self::check_attached`] would let these bytes of another node pass without asking it.
    #[inline(always)]
    fn is_known_to_be_exposed(&self, peer: &Peer, offset: u64, len: usize) -> bool {
        if self.common.members.flavour() != Flavour::Dynamic || peer.local.is_some() || !self.asks_before_sending() {
            return true;
        }
        peer.channel.get().and_then(|channel| channel.key_at(offset)).is_some_and(|key| key.covers(offset, len))
    }

    /// How this rank reaches the byte at `address` of a dynamic window.
    pub fn path_at(&self, rank: Rank, address: u64) -> Result<Path> {
        let peer = self.common.members.peer(rank)?;
        let is_dynamic = self.common.members.flavour() == Flavour::Dynamic;
        let is_attached =
            is_dynamic && (peer.local.is_some() || Remote::open(&self.common, peer)?.look_up(address)?.is_some());
        let stretch = if is_attached { self.stretch(peer, address)? } else { None };
        Ok(match stretch.ok_or(Error::NotAttached { rank, address, len: 1 })?.way {
            Way::Mapped(..) => Path::Mapped,
            Way::Private(_) => self.private_path(peer),
            Way::Network => Path::Fabric,
        })
    }

    /// How the target's bytes from `offset` on are reached. In a static window, `offset` has been checked.
    #[inline]
    pub(super) fn stretch<'a>(&'a self, peer: &'a Peer, offset: u64) -> Result<Option<Stretch<'a>>> {
        let Some(local) = &peer.local else {
            return Ok(Some(Stretch { way: Way::Network, len: u64::MAX - offset, _pinned: None }));
        };
        if self.common.members.directory().contiguous && offset >= peer.len {
            return Ok(self.later_part(peer, offset));
        }
        let mapped = peer.mapped;
        let (region, pinned) = match self.common.members.flavour() {
            Flavour::Dynamic => {
                let Some(Found { node, region, pinned }) = self.regions.find(&self.common, local, offset)? else {
                    return Ok(None);
                };
                peer.hint.store(std::ptr::from_ref(node).cast_mut(), Release);
                (region, Some(pinned))
            }
            _ => (
                Region { len: peer.len, shared_start: mapped.start, shared_len: mapped.len, ..Region::default() },
                None,
            ),
        };
        let into = offset.wrapping_sub(region.shared_start);
        let (way, end) = if into < region.shared_len {
            let pointer = match pinned {
                Some(_) => local.process.segment().pointer(Place(region.shared_offset).offset() + into, 0)?,
                None => mapped.pointer.wrapping_add(into as usize),
            };
            (Way::Mapped(local, pointer), region.shared_start + region.shared_len)
        } else {
            let end = if offset < region.shared_start { region.shared_start } else { region.start + region.len };
            (Way::Private(local.address.wrapping_add(offset)), end)
        };
        Ok(Some(Stretch { way, len: end - offset, _pinned: pinned }))
    }

    /// # Safety
    /// The piece's local blocks are valid, and its target blocks have been checked.
    pub(super) unsafe fn deliver(&self, operation: &mut Operation<'_>, mut piece: Piece) -> Result<()> {
        if let Some(journal) = &self.journal {
            // SAFETY: the caller vouches for the piece.
            return unsafe { self.deliver_logged(journal, operation, piece) };
        }
        let peer = operation.peer;
        if operation.unattached {
            let address = piece.target.offset as u64;
            // SAFETY: the caller vouches for the local blocks. The kernel, or the owner, checks the target's.
            return unsafe {
                let is_done = self.copy_across(peer, *operation.action, &piece, Destination::Unattached(address));
                if is_done { Ok(()) } else { self.ask_owner(operation, &piece) }
            };
        }
        loop {
            let run = piece.target;
            let (low, extent) =
                run.reach().ok_or_else(|| self.common.not_exposed(peer, run.offset as i128, run.len))?;
            // Only a detach that races can have taken it away.
            let stretch = self.stretch(peer, low)?.ok_or_else(|| self.common.not_exposed(peer, low.into(), run.len))?;
            // SAFETY: each part of the piece is as valid as the whole.
            unsafe {
                if extent as u64 <= stretch.len {
                    return self.deliver_by(operation, &piece, stretch, run.offset as u64 - low);
                }
                if run.count > 1 {
                    drop(stretch);
                    self.deliver(operation, piece.blocks(0, run.count / 2))?;
                    piece = piece.blocks(run.count / 2, run.count - run.count / 2);
                    continue;
                }
                let grain = operation.action.grain(run.len);
                let cut = stretch.len as usize / grain * grain;
                // In a contiguous window, the rest of an element follows in the same mapping.
                if cut != 0 || self.common.members.directory().contiguous {
                    self.deliver_by(operation, &piece.bytes(0, cut.max(grain)), stretch, 0)?;
                } else {
                    // Only its owner can reach both halves of this element.
                    drop(stretch);
                    self.ask_owner(operation, &piece.bytes(0, grain))?;
                    // The next operation may reach one half through a mapping, where it would not wait its turn.
                    if let Some(remote) = Remote::of(&self.common, peer)
                        && let Some(last) = remote.channel().issued()
                    {
                        remote.wait_until_complete(last)?;
                    }
                }
                match cut.max(grain) {
                    done if done == run.len => return Ok(()),
                    done => piece = piece.bytes(done, run.len - done),
                }
            }
        }
    }

    /// # Safety
    /// As for `deliver`. The piece lies in the stretch, with its first block `first` bytes in.
    #[inline]
    unsafe fn deliver_by(
        &self,
        operation: &mut Operation<'_>,
        piece: &Piece,
        stretch: Stretch<'_>,
        first: u64,
    ) -> Result<()> {
        // SAFETY: the caller's promise. The stretch keeps the target attached for as long as it is used.
        unsafe {
            match stretch.way {
                Way::Mapped(local, pointer) => {
                    let (target, mut piece) = (pointer.add(first as usize), *piece);
                    if local.rank != operation.peer.rank {
                        // Stripes go by the offset in their owner's part.
                        piece.target.offset = target.offset_from(local.mapped.pointer);
                    }
                    return self.apply(local, operation.action, &piece, target);
                }
                Way::Private(address) => {
                    let to = Destination::Exposed(address.wrapping_add(first));
                    if self.copy_across(operation.peer, *operation.action, piece, to) {
                        return Ok(());
                    }
                    drop(stretch);
                }
                Way::Network => {}
            }
            self.ask_owner(operation, piece)
        }
    }

    /// # Safety
    /// As for `deliver`.
    #[inline]
    unsafe fn ask_owner(&self, operation: &mut Operation<'_>, piece: &Piece) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe {
            if operation.peer.rank == self.common.members.rank() {
                self.apply_to_own(operation.peer.rank, operation.action, piece)
            } else {
                self.submit(operation, piece)
            }
        }
    }

    /// Gives a piece to its target's channel.
    ///
    /// # Safety
    /// As for `deliver`.
    pub(super) unsafe fn submit(&self, operation: &mut Operation<'_>, piece: &Piece) -> Result<()> {
        let action = *operation.action;
        let remote = Remote::open(&self.common, operation.peer)?;
        // SAFETY: the operation's call keeps the blocks valid until the loan that is recorded below has ended.
        let lent = osc_exchange::Operation {
            precedes_a_signal: operation.notified
                || piece.target.len > COMBINE && self.may_share_a_signal(&remote, action),
            ..unsafe { lend(action, piece, operation.waiter) }
        };
        let submitted = remote.with_room(|channel| channel.submit(&lent))?;
        remote.keep_up();
        operation.loan.include(submitted);
        if action.fetches() && action.sends() != 0 && piece.target.len * piece.target.count > COMBINE {
            operation.loan.until_reclaimed = operation.loan.until_reclaimed.max(Some(submitted.number));
        }
        Ok(())
    }

    /// Whether an operation is best sent with the signal that ends its epoch, which would have to wait for a transfer.
    /// That holds for the first of an epoch, which is often all of it, where a transfer takes the target's processor too.
    fn may_share_a_signal(&self, remote: &Remote<'_>, action: Action) -> bool {
        let is_signalled = match self.common.epoch.get() {
            Mode::Fence => !action.fetches(),
            _ => remote.peer().access.get() == Access::Started,
        };
        is_signalled
            && !remote.channel().has_unfinished_work()
            && self.common.members.network().is_some_and(|network| network.link.is_software())
    }

    /// The short way for a small block that must go in a message, if its target has a channel with room.
    /// Bytes of another node's dynamic window are taken to be attached.
    ///
    /// # Safety
    /// As for the calls of [`super::access`]. The caller waits as the result says.
    #[inline(always)]
    pub(super) unsafe fn submit_block(
        &self,
        peer: &Peer,
        action: Action,
        piece: &Piece,
        waiter: Option<Waiter>,
    ) -> Option<Submitted> {
        let channel = peer.channel.get()?;
        if !self.admits_to_batch(peer, piece.target.offset as u64, piece.target.len) {
            return None;
        }
        // SAFETY: the caller keeps the blocks valid for as long as the result says.
        channel.submit(&unsafe { lend(action, piece, waiter) }).ok()
    }

    /// Whether a block is small, in range, allowed by the epoch, and reached only by messages.
    #[inline(always)]
    fn admits_to_batch(&self, peer: &Peer, offset: u64, len: usize) -> bool {
        let size = match &peer.local {
            None if self.common.members.flavour() == Flavour::Dynamic => isize::MAX as u64,
            _ if !is_reached_by_messages(peer) => return false,
            _ => peer.len,
        };
        let is_in_range = offset < size && len as u64 <= size - offset;
        is_in_range && (1..=COMBINE).contains(&len) && self.common.epoch.admit(&peer.access)
    }
}

/// Whether no short block of a peer's is mapped or copied across. Of a neighbour's dynamic window it says nothing.
#[inline(always)]
pub(super) fn is_reached_by_messages(peer: &Peer) -> bool {
    peer.local.as_ref().is_none_or(|local| local.path != NodePath::Copy && peer.mapped.len == 0)
}

/// # Safety
/// As for [`Lent::new`], for both sides of the piece.
#[inline(always)]
pub(super) unsafe fn lend(action: Action, piece: &Piece, waiter: Option<Waiter>) -> osc_exchange::Operation<Lent> {
    meter::went_by(Path::Mailbox);
    // SAFETY: the caller submits the result once, and keeps the blocks valid.
    let (origin, result) = unsafe { (Lent::new(piece.origin), Lent::new(piece.result)) };
    osc_exchange::Operation {
        action: action.to_wire(),
        target: piece.target,
        origin,
        result,
        waiter,
        precedes_a_signal: false,
    }
}

/// What an operation's call gives back. A scope drops that, so its channel remembers the loan.
#[inline(always)]
pub(super) fn pending_of(peer: &Peer, loan: Loan, report: Report, waiter: Option<Waiter>) -> Pending {
    if let Report::ToScope(scope) = report
        && let Some(channel) = peer.channel.get().filter(|_| loan != Loan::NONE)
    {
        channel.lend_for_scope(scope, loan);
    }
    Pending { rank: peer.rank, loan, waiter }
}
