//! The general path of an operation: check all of it, then cut it into pieces and send each the best way.
//!
//! One origin's operations on the same bytes take effect in the order of issue. Mapped memory is reached at once, and
//! messages run in order. A cross-process copy or a direct transfer is used only where it can overtake nothing.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Release;

use shm_segment::Place;

use super::access::{Pending, Report};
use super::directory::Local;
use super::peer::Peer;
use super::{Core, Flavour, Lapse};
use crate::ops::update::{self, Action, Locks, Piece};
use crate::protocol::pin::Pinned;
use crate::protocol::regions::Region;
use crate::settings::NodePath;
use crate::transport::faults::Waiter;
use crate::transport::footprint::Touch;
use crate::{Error, Rank, Result};

/// From this size, cross-process copy beats the mailbox.
const COPY_FROM: usize = 32 << 10;

/// How some bytes of a target are reached.
pub(super) enum Way<'a> {
    /// At this address of ours.
    Mapped(&'a Local, *mut u8),
    /// At this address of a neighbour's.
    Private(&'a Local, u64),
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
    /// The last number of the channel that uses the local buffers.
    pub(super) borrowed: u64,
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
            borrowed: 0,
            waiter: report.waiter(action),
            completes: false,
            unattached: false,
        }
    }
}

impl Core {
    /// # Safety
    /// As for the calls of [`super::access`].
    #[inline(never)]
    #[allow(clippy::too_many_arguments, reason = "as MPI_Get_accumulate")]
    pub(super) unsafe fn route_block(
        &self,
        rank: Rank,
        displacement: u64,
        action: &Action,
        origin: *const u8,
        result: *mut u8,
        len: usize,
        report: Report,
    ) -> Result<Pending> {
        let peer = self.peer(rank)?;
        // SAFETY: the caller's promise, and `try_mapped` vouches for the target.
        unsafe {
            if let Some(offset) = displacement.checked_mul(peer.unit).filter(|_| peer.channel.get().is_some()) {
                let (piece, waiter) = (Piece::block(offset, len, origin, result), report.waiter(action));
                // Puts are the ones that come in floods, so they get a copy of the code to themselves.
                let joined = match *action {
                    Action::Put => self.join(peer, Action::Put, &piece, waiter),
                    action => self.join(peer, action, &piece, waiter),
                };
                if let Some(number) = joined {
                    return Ok(Pending { rank, number, waiter });
                }
            }
            if let Some((local, offset)) =
                peer.local.as_ref().zip(displacement.checked_mul(peer.unit)).filter(|_| len != 0)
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
        displacement: u64,
        origin: *const u8,
        result: *mut u8,
        len: usize,
    ) -> Result<Pending> {
        let peer = operation.peer;
        self.check_epoch(&mut operation)?;
        let offset = self.check_range(peer, i128::from(displacement).saturating_mul(peer.unit.into()), len)?;
        if let Err(refusal) = self.check_attached(peer, offset, len) {
            self.go_unattached(&mut operation, refusal)?;
        }
        self.epoch.admit(&peer.access);
        let piece = Piece::block(offset, len, origin, result);
        // SAFETY: the caller's promise, and the target range has been checked.
        let outcome = if len == 0 { Ok(()) } else { unsafe { self.deliver(&mut operation, piece) } };
        self.conclude(operation, outcome)
    }

    /// Sends an operation whose bytes are not all attached straight to their owner, if the window tolerates that.
    #[cold]
    pub(super) fn go_unattached(&self, operation: &mut Operation<'_>, refusal: Error) -> Result<()> {
        self.try_unattached(operation.peer, refusal)?;
        operation.unattached = true;
        // A later operation may reach the attached ones through a mapping, where it would not wait its turn.
        operation.completes = true;
        Ok(())
    }

    /// An operation that fails half way must first get its buffers back.
    #[inline]
    pub(super) fn conclude(&self, operation: Operation<'_>, outcome: Result<()>) -> Result<Pending> {
        let pending = Pending { rank: operation.peer.rank, number: operation.borrowed, waiter: operation.waiter };
        outcome.inspect_err(|_| drop(self.wait_for(pending)))?;
        if operation.completes {
            self.complete_target(operation.peer)?;
        }
        Ok(pending)
    }

    #[inline]
    pub(super) fn check_range(&self, peer: &Peer, offset: i128, len: usize) -> Result<u64> {
        let size = if self.flavour == Flavour::Dynamic { isize::MAX as u64 } else { peer.len };
        match u64::try_from(offset) {
            _ if len == 0 => Ok(0),
            Ok(offset) if offset <= size && len as u64 <= size - offset => Ok(offset),
            Ok(offset) if self.may_run_on(peer, offset, len) => Ok(offset),
            _ => Err(self.not_exposed(peer, offset, len)),
        }
    }

    /// Whether an access that leaves its target's part stays in the contiguous window, and that is tolerated.
    #[cold]
    fn may_run_on(&self, peer: &Peer, offset: u64, len: usize) -> bool {
        let ahead = || self.directory.node[peer.rank as usize..].iter().map(|local| local.mapped.len).sum::<u64>();
        self.directory.contiguous && offset.saturating_add(len as u64) <= ahead() && self.tolerates(Lapse::PastThePart)
    }

    /// The stretch of the later rank in whose part of a contiguous window `peer`'s `offset` lies.
    #[cold]
    fn later_part(&self, peer: &Peer, mut offset: u64) -> Option<Stretch<'_>> {
        for local in &self.directory.node[peer.rank as usize..] {
            if offset < local.mapped.len {
                let way = Way::Mapped(local, local.mapped.pointer.wrapping_add(offset as usize));
                return Some(Stretch { way, len: local.mapped.len - offset, _pinned: None });
            }
            offset -= local.mapped.len;
        }
        None
    }

    #[cold]
    pub(super) fn not_exposed(&self, peer: &Peer, offset: i128, len: usize) -> Error {
        match self.flavour {
            Flavour::Dynamic => Error::NotAttached { rank: peer.rank, address: offset as u64, len },
            _ => Error::OutOfBounds { rank: peer.rank, offset, len, size: peer.len as usize },
        }
    }

    #[inline]
    pub(super) fn check_attached(&self, peer: &Peer, offset: u64, len: usize) -> Result<()> {
        let mut done = 0;
        while self.flavour == Flavour::Dynamic && done < len as u64 {
            done += self.stretch(peer, offset + done)?.ok_or_else(|| self.not_exposed(peer, offset.into(), len))?.len;
        }
        Ok(())
    }

    /// How the target's bytes from `offset` on are reached. In a static window, `offset` has been checked.
    #[inline]
    pub(super) fn stretch<'a>(&'a self, peer: &'a Peer, offset: u64) -> Result<Option<Stretch<'a>>> {
        let Some(local) = &peer.local else {
            let end = match self.flavour {
                Flavour::Dynamic => self.grant(peer, offset)?.map(|grant| grant.key.start + grant.key.len),
                _ => Some(peer.len),
            };
            return Ok(end.map(|end| Stretch { way: Way::Network, len: end - offset, _pinned: None }));
        };
        if self.directory.contiguous && offset >= peer.len {
            return Ok(self.later_part(peer, offset));
        }
        let mapped = peer.mapped;
        let (region, pinned) = match self.flavour {
            Flavour::Dynamic => {
                let Some((node, region, pinned)) = self.find_region(local, offset)? else { return Ok(None) };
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
            (Way::Private(local, local.address.wrapping_add(offset)), end)
        };
        Ok(Some(Stretch { way, len: end - offset, _pinned: pinned }))
    }

    /// # Safety
    /// The piece's local blocks are valid, and its target blocks have been checked.
    pub(super) unsafe fn deliver(&self, operation: &mut Operation<'_>, mut piece: Piece) -> Result<()> {
        let peer = operation.peer;
        if operation.unattached {
            let address = piece.target.offset as u64;
            // SAFETY: the caller vouches for the local blocks. The kernel, or the owner, checks the target's.
            return unsafe {
                match &peer.local {
                    Some(local) if local.rank != self.rank && copy_across(local, operation, &piece, address) => Ok(()),
                    _ => self.ask_owner(operation, &piece),
                }
            };
        }
        loop {
            let run = piece.target;
            let (low, reach) = run.reach().ok_or_else(|| self.not_exposed(peer, run.offset as i128, run.len))?;
            // Only a detach that races can have taken it away.
            let stretch = self.stretch(peer, low)?.ok_or_else(|| self.not_exposed(peer, low.into(), run.len))?;
            // SAFETY: each part of the piece is as valid as the whole.
            unsafe {
                if reach as u64 <= stretch.len {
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
                if cut != 0 || self.directory.contiguous {
                    self.deliver_by(operation, &piece.bytes(0, cut.max(grain)), stretch, 0)?;
                } else {
                    // Only its owner can reach both halves of this element.
                    drop(stretch);
                    self.ask_owner(operation, &piece.bytes(0, grain))?;
                    // The next operation may reach one half through a mapping, where it would not wait its turn.
                    if let (Some(_), Some(channel)) = (&peer.local, peer.channel.get()) {
                        self.reach(peer, channel, channel.done.issued())?;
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
                Way::Private(local, address)
                    if local.rank != self.rank && copy_across(local, operation, piece, address.wrapping_add(first)) =>
                {
                    return Ok(());
                }
                Way::Private(..) => drop(stretch),
                Way::Network => return self.over_network(operation, piece),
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
            if operation.peer.rank == self.rank {
                self.serve_piece(operation.peer, operation.action, piece)
            } else {
                self.send(operation, piece)
            }
        }
    }

    /// # Safety
    /// As for [`update::apply`]; `target` is memory of `owner`'s window.
    #[inline]
    pub(super) unsafe fn apply(&self, owner: &Local, action: &Action, piece: &Piece, target: *mut u8) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { update::apply(action, piece, target, &self.locks_of(owner)) }
    }

    #[inline(always)]
    pub(super) fn locks_of<'a>(&'a self, owner: &'a Local) -> Locks<'a, impl Fn(&AtomicU64) -> Result<()>> {
        let wait = |word: &AtomicU64| self.wait_for_stripe(word);
        Locks { stripes: &owner.control.head().stripes, holder: self.holder(), wait }
    }
}

/// Moves a put or get by cross-process copy, where that is best and works.
///
/// # Safety
/// The local blocks are valid, and the first target block is exposed at `address` of the neighbour.
#[inline]
unsafe fn copy_across(local: &Local, operation: &Operation<'_>, piece: &Piece, address: u64) -> bool {
    let (action, run, pid) = (operation.action, piece.target, local.process.handle().pid);
    let touch = Touch { run, writes: action.writes() };
    let ahead = match action {
        Action::Put => (address as usize).wrapping_sub(piece.origin.at.addr()),
        _ => piece.result.at.addr().wrapping_sub(address as usize),
    };
    // The kernel's copy is four times slower when its destination is just ahead of its source within a page.
    let fast = run.len >= COPY_FROM && !(1..32).contains(&(ahead % 4096));
    let wanted = local.path == NodePath::Copy
        || local.path == NodePath::Auto && (fast || operation.unattached && run.count == 1);
    wanted
        && matches!(action, Action::Put | Action::Get)
        && !operation.peer.channel.get().is_some_and(|channel| channel.would_overtake(touch))
        && local.process.allows_copy()
        // A dead neighbour's pid may be another process's by now.
        && local.process.is_alive()
        && (0..run.count).all(|index| {
            let remote = (address as usize).wrapping_add_signed(run.stride * index as isize);
            // SAFETY: the caller's promise. If the system refuses half way, the mailbox does it all again.
            unsafe {
                match action {
                    Action::Put => shm_segment::copy::write(pid, remote, piece.origin.block(index), run.len).is_ok(),
                    _ => shm_segment::copy::read(pid, remote, piece.result.block(index), run.len).is_ok(),
                }
            }
        })
}
