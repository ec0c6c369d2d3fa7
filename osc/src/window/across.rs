//! Puts and gets by cross-process copy, for a neighbour's private memory.
//!
//! It needs no help from the target, but uses one core. So a target that is polling is offered half of a long block;
//! see [`crate::protocol::offer`].

use osc_exchange::{Half, Run, Touch};

use super::core::Core;
use super::directory::Local;
use super::kinds::Flavour;
use super::peer::Peer;
use super::wait::Wait;
use crate::Rank;
use crate::ops::update::{Action, Piece};
use crate::path::Path;
use crate::protocol::offer::Outcome;
use crate::report::meter;
use crate::settings::NodePath;

/// From this size, cross-process copy beats waking the target's agent.
const COPY_FROM: usize = 16 << 10;

/// From this size, two cores gain more by copying a half each than by passing all of it through the mailbox.
const SHARED_FROM: usize = 64 << 10;

/// The most that is shared at a time. The target serves nobody else while it copies.
const ROUND: usize = 2 << 20;

/// The address of a piece's first block, in its target's process.
#[derive(Clone, Copy)]
pub(super) enum Destination {
    Exposed(u64),
    /// The kernel is to check it.
    Unattached(u64),
}

/// One block, as the process that copies it sees it.
#[derive(Clone, Copy)]
struct Crossing {
    /// Of the other process.
    pid: u32,
    here: *mut u8,
    there: usize,
    len: usize,
    /// Whether it goes from here to there.
    is_outward: bool,
}

impl Crossing {
    fn part(self, skip: usize, len: usize) -> Self {
        Self { here: self.here.wrapping_add(skip), there: self.there + skip, len, ..self }
    }

    /// Says whether the system has copied all of it.
    ///
    /// # Safety
    /// The block here is valid, and the other process expects the access.
    unsafe fn copy(self) -> bool {
        let Self { pid, here, there, len, is_outward } = self;
        // SAFETY: the caller's promise.
        let outcome = unsafe {
            match is_outward {
                true => shm_segment::copy::write(pid, there, here, len),
                false => shm_segment::copy::read(pid, there, here, len),
            }
        };
        outcome.is_ok()
    }
}

impl Core {
    /// Moves a put or get by cross-process copy, where that is best and works.
    ///
    /// # Safety
    /// The local blocks are valid, and so are the target's if they are exposed.
    #[inline]
    pub(super) unsafe fn copy_across(&self, peer: &Peer, action: Action, piece: &Piece, to: Destination) -> bool {
        let Some(local) = peer.local.as_ref().filter(|local| local.rank != self.common.members.rank()) else {
            return false;
        };
        let (side, is_outward) = match action {
            Action::Put => (piece.origin, true),
            Action::Get => (piece.result, false),
            _ => return false,
        };
        let (Destination::Exposed(address) | Destination::Unattached(address)) = to;
        let (address, run) = (address as usize, piece.target);
        let ahead =
            if is_outward { address.wrapping_sub(side.at.addr()) } else { side.at.addr().wrapping_sub(address) };
        // The kernel's copy is four times slower when its destination is just ahead of its source within a page.
        let is_aliased = (1..32).contains(&(ahead % 4096));
        let beats_the_mailbox = run.len >= SHARED_FROM || run.len >= COPY_FROM && !local.process.has_polled();
        let saves_a_probe = matches!(to, Destination::Unattached(_)) && run.count == 1;
        let is_wanted = local.path == NodePath::Copy
            || local.path == NodePath::Auto && (beats_the_mailbox && !is_aliased || saves_a_probe);
        let touch = Touch { run, writes: is_outward };
        if !is_wanted || peer.channel.get().is_some_and(|channel| channel.would_overtake(touch)) {
            return false;
        }
        let Some(pid) = local.process.pid_for_copies() else { return false };
        // A dead neighbour's pid may be another process's by now.
        let is_done = local.process.was_alive_just_now()
            && (0..run.count).all(|index| {
                let there = address.wrapping_add_signed(run.stride * index as isize);
                let block = Crossing { pid, here: side.block(index), there, len: run.len, is_outward };
                // SAFETY: the caller's promise. If the system refuses half way, the mailbox does it all again.
                unsafe { self.copy_with_help(peer, local, run.start(index) as u64, block) }
            });
        if is_done {
            meter::went_by(Path::Copy);
        }
        is_done
    }

    /// As [`Crossing::copy`], for a block that is exposed at `offset` of a neighbour's window.
    ///
    /// # Safety
    /// As for that.
    unsafe fn copy_with_help(&self, peer: &Peer, owner: &Local, offset: u64, block: Crossing) -> bool {
        // On a crowded node the target could lose its core half way.
        let is_worthwhile = block.len >= SHARED_FROM && !self.common.waiting.is_crowded();
        // SAFETY: each part is as valid as the whole.
        unsafe {
            if !is_worthwhile {
                return block.copy();
            }
            (0..block.len).step_by(ROUND).all(|skip| {
                self.share(peer, owner, offset + skip as u64, block.part(skip, ROUND.min(block.len - skip)))
            })
        }
    }

    /// # Safety
    /// As for [`Crossing::copy`].
    unsafe fn share(&self, peer: &Peer, owner: &Local, offset: u64, block: Crossing) -> bool {
        let members = &self.common.members;
        let offer = &members.control().head().offer;
        let channel = owner.process.has_polled().then(|| members.channel(peer).ok()).flatten();
        let Some((channel, serial)) = channel.and_then(|channel| Some((channel, offer.open()?))) else {
            // SAFETY: the caller's promise.
            return unsafe { block.copy() };
        };
        // The target starts later.
        let kept = (block.len / 2).next_multiple_of(4096).min(block.len);
        let (own, offered) = (block.part(0, kept), block.part(kept, block.len - kept));
        let half = Half {
            serial,
            offset: offset + kept as u64,
            len: offered.len as u64,
            address: offered.here.expose_provenance() as u64,
            is_put: block.is_outward.into(),
        };
        // If the channel has been severed, nobody takes the offer.
        let _ = channel.offer(half);
        // SAFETY: the caller's promise.
        let has_own = unsafe { own.copy() };
        match self.close_offer(peer, owner, serial) {
            Some(Outcome::Done) => has_own,
            // SAFETY: the caller's promise.
            Some(Outcome::Withdrawn) => has_own && unsafe { offered.copy() },
            None => false,
        }
    }

    /// Gives `None` if the target has died in its half. It may be using the buffer, so nothing else ends the wait early.
    fn close_offer(&self, peer: &Peer, owner: &Local, serial: u64) -> Option<Outcome> {
        let offer = &self.common.members.control().head().offer;
        let mut outcome = None;
        loop {
            let is_closed = || {
                outcome = offer.try_close(serial);
                outcome.is_some()
            };
            if self.common.wait(Wait::quiet("half of a copy"), is_closed, || vec![peer.rank]).is_ok() {
                return outcome;
            }
            if !owner.process.was_alive_just_now() {
                // The other targets may have offers again.
                offer.give_back(serial);
                offer.try_close(serial);
                return None;
            }
        }
    }

    /// Copies the half that `origin` has offered, if that is exposed and still to be had.
    pub(super) fn take_half(&self, origin: Rank, half: Half) {
        let members = &self.common.members;
        let Some(local) = members.directory().local(origin).filter(|_| self.journal.is_none()) else { return };
        let Some(pid) = local.process.pid_for_copies().filter(|_| local.process.was_alive_just_now()) else { return };
        let attachments = (members.flavour() == Flavour::Dynamic).then(|| self.regions.read());
        let run = Run::block(half.offset as isize, half.len as usize);
        let offer = &local.control.head().offer;
        if half.len == 0 || !self.is_exposed(attachments.as_deref(), run) || !offer.take(half.serial) {
            return;
        }
        let here = self.own_address(run.offset);
        let block = Crossing { pid, here, there: half.address as usize, len: run.len, is_outward: half.is_put == 0 };
        // SAFETY: the bytes are exposed, and `attachments` keeps them so. The origin waits while the offer is taken.
        if unsafe { block.copy() } { offer.finish(half.serial) } else { offer.give_back(half.serial) }
    }
}
