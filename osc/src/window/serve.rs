//! This rank's part of a window, as the protocol serves it to other ranks.
//!
//! Every call here runs under a driver's lock. None waits for the window's lock, or calls a driver.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use osc_exchange::wire::STAMP;
use osc_exchange::{Fault, Key, LockMode, Loss, LostUser, ProcessId, Run, Signal};

use super::bids::{kind_of, mode_of};
use super::core::Core;
use super::cut_off::awaiting_cut_off;
use super::kinds::Flavour;
use super::members::{Members, Need};
use super::signals::Toggle;
use super::{lost_roll, lost_users, pscw};
use crate::ops::copy::Strided;
use crate::ops::scattered::List;
use crate::ops::update::{Action, Piece};
use crate::protocol;
use crate::protocol::claim::Claim;
use crate::protocol::lock::{Lock, LockKind, Ticket};
use crate::transport::mailbox::Outbox;
use crate::transport::medium::Route;
use crate::transport::served::{Distance, Served};
use crate::{Error, Rank};

pub(super) struct Server(pub(super) Arc<Core>);

impl Server {
    #[inline(always)]
    fn members(&self) -> &Members {
        &self.0.common.members
    }

    /// The action, unless it is unknown or would change a logged window behind its log.
    #[inline(always)]
    fn unlogged(&self, action: osc_exchange::Action) -> Option<Action> {
        Action::from_wire(action).filter(|action| self.0.journal.is_none() || !action.writes())
    }

    fn lock(&self) -> &Lock<AtomicU64> {
        &self.members().control().head().lock
    }

    fn claims(&self) -> impl Iterator<Item = &Claim<AtomicU64>> {
        let directory = self.members().directory();
        directory.claims_on(directory.me())
    }
}

impl osc_exchange::Window for Server {
    type Route = Route;
    type Ticket = Ticket;

    fn process_of(&self, rank: Rank) -> Option<ProcessId> {
        let members = self.members();
        if members.check_rank(rank).is_err() || rank == members.rank() {
            return None;
        }
        Some(match members.directory().local(rank) {
            Some(local) => ProcessId(local.process.id()),
            None => members.directory().endpoint(rank).0,
        })
    }

    fn ranks(&self) -> Rank {
        self.members().size()
    }

    fn process_of_neighbour(&self, rank: Rank) -> Option<ProcessId> {
        let members = self.members();
        let is_in_the_tree = members.tree().is_some() && rank != members.rank();
        members.directory().local(rank).filter(|_| is_in_the_tree).map(|_| members.directory().endpoint(rank).0)
    }

    fn neighbour_is_gone(&self, rank: Rank) -> bool {
        self.members().first_loss(&[rank], Need::Presence).is_some()
    }

    fn route_to(&self, rank: Rank) -> Result<Route, String> {
        match self.members().directory().local(rank) {
            Some(local) => Ok(Route::Mailbox(Box::new(Outbox::new(local.process.clone())))),
            None => self.route_over_network(rank),
        }
    }

    #[inline]
    fn access(
        &self,
        origin: Rank,
        action: osc_exchange::Action,
        target: Run,
        data: &[u8],
        reply: &mut Vec<u8>,
    ) -> Result<(), Fault> {
        let refusal = Fault::NotExposed { offset: target.offset as u64, len: target.len };
        let Some(action) = self.unlogged(action) else { return Err(refusal) };
        let bytes = target.len * target.count;
        assert!(data.len() == bytes * action.sends(), "a record's data has the wrong length");
        let fetched = if action.fetches() { bytes } else { 0 };
        let start = reply.len();
        reply.reserve(fetched);
        let result = Strided::packed(reply.as_mut_ptr().wrapping_add(start), target.len);
        let piece = Piece { target, origin: Strided::packed(data.as_ptr(), target.len), result };
        // SAFETY: the data has just been measured, and the reply given room. Decoding has checked that the blocks are
        // whole elements of the size that `from_wire` has confirmed.
        match unsafe { self.0.apply_to_own(origin, &action, &piece) } {
            Ok(()) => {}
            Err(Error::PeerLost { rank }) => return Err(Fault::Lost(rank)),
            Err(_) => return Err(refusal),
        }
        // SAFETY: the piece has filled those bytes.
        unsafe { reply.set_len(start + fetched) };
        Ok(())
    }

    fn access_list(
        &self,
        origin: Rank,
        action: osc_exchange::Action,
        len: usize,
        offsets: &[u8],
        data: &[u8],
        reply: &mut Vec<u8>,
    ) -> Result<(), Fault> {
        let (offsets, _) = offsets.as_chunks();
        let first = Fault::NotExposed { offset: u64::from_ne_bytes(offsets[0]), len };
        let action = self.unlogged(action).ok_or(first)?;
        let bytes = len * offsets.len();
        assert!(data.len() == bytes * action.sends(), "a list's data has the wrong length");
        let fetched = if action.fetches() { bytes } else { 0 };
        let start = reply.len();
        reply.reserve(fetched);
        let list = List { len, offsets, origin: data.as_ptr(), result: reply.as_mut_ptr().wrapping_add(start) };
        // SAFETY: as in `access`.
        match unsafe { self.0.apply_list_to_own(origin, action, list) } {
            Ok(()) => {}
            Err(Error::PeerLost { rank }) => return Err(Fault::Lost(rank)),
            Err(Error::NotAttached { address, .. }) => return Err(Fault::NotExposed { offset: address, len }),
            Err(Error::OutOfBounds { offset, .. }) => return Err(Fault::NotExposed { offset: offset as u64, len }),
            Err(_) => return Err(first),
        }
        // SAFETY: the list has filled those bytes.
        unsafe { reply.set_len(start + fetched) };
        Ok(())
    }

    fn access_logged(
        &self,
        origin: Rank,
        entry: u64,
        action: osc_exchange::Action,
        block: Run,
        data: &[u8],
        reply: &mut Vec<u8>,
    ) -> Result<[u8; STAMP], Fault> {
        let (offset, len) = (block.offset as u64, block.len);
        let action = Action::from_wire(action).ok_or(Fault::NotExposed { offset, len })?;
        assert!(data.len() == len * action.sends(), "a record's data has the wrong length");
        let fetched = if action.fetches() { len } else { 0 };
        let start = reply.len();
        reply.reserve(fetched);
        // SAFETY: as in `access`. An update that succeeds has filled those bytes.
        unsafe {
            let result = reply.as_mut_ptr().add(start);
            let stamp = self.0.serve_logged((origin, entry), &action, (offset, len), data, result)?;
            reply.set_len(start + fetched);
            Ok(stamp)
        }
    }

    #[inline]
    fn publish(&self) {
        protocol::flush::<AtomicU64>();
    }

    fn exposes(&self, run: Run) -> bool {
        let attachments = (self.members().flavour() == Flavour::Dynamic).then(|| self.0.regions.read());
        // A notification must not vouch for an update that the log has refused.
        self.0.is_exposed(attachments.as_deref(), run) && self.0.refusal_of_updates().is_none()
    }

    fn notify(&self, counter: u32) {
        if let Some(counter) = self.members().control().counters().get(counter as usize) {
            counter.notify();
        }
    }

    fn key_at(&self, offset: u64) -> Option<Key> {
        if self.members().flavour() == Flavour::Dynamic {
            return self.0.regions.read().key_at(offset);
        }
        self.0.exposure.as_ref().map(|exposure| exposure.key(0)).filter(|key| key.covers(offset, 1))
    }

    fn signal(&self, from: Rank, signal: Signal) {
        match signal {
            Signal::Post => pscw::receive(self.members(), from, Toggle::Post),
            Signal::Complete => pscw::receive(self.members(), from, Toggle::Complete),
            Signal::Barrier { round, stamp } => self.0.fence.receive(from, round.into(), stamp),
            Signal::Offer(half) => self.0.take_half(from, half),
            Signal::AllDecided => self.0.locks.all_decided.ring(),
        }
    }

    fn request_lock(&self, mode: LockMode) -> Ticket {
        self.0.proxy.lock().request(self.lock(), kind_of(mode))
    }

    fn lock_has_room(&self) -> bool {
        self.lock().has_room(self.claims())
    }

    fn is_granted(&self, ticket: Ticket) -> bool {
        let has_turn = self.lock().has_turn(ticket, self.claims());
        if has_turn {
            self.0.proxy.lock().enter(self.lock(), ticket);
        }
        has_turn
    }

    fn take_over(&self, ticket: Ticket) -> Option<Vec<LostUser>> {
        if !self.lock().has_turn_to_take_over(ticket, self.claims()) {
            return None;
        }
        self.0.proxy.lock().enter(self.lock(), ticket);
        let lost = lost_users::take_over(self.members(), self.members().directory().me());
        Some(lost.into_iter().map(|lost| LostUser { rank: lost.rank, held: lost.held.map(mode_of) }).collect())
    }

    fn withdraw(&self, ticket: Ticket) {
        self.0.proxy.lock().withdraw(self.lock(), ticket);
    }

    fn release_lock(&self, mode: LockMode) {
        self.0.proxy.lock().release(self.lock(), kind_of(mode));
    }

    /// A request that has been withdrawn counts only once, since nobody is waiting after that.
    fn lock_is_contended(&self) -> bool {
        let mut proxy = self.0.proxy.lock();
        let asked = proxy.requests_since(self.lock());
        let has_waiter = || self.claims().filter_map(Claim::get).any(|claimed| claimed.held().is_none());
        // The next reader mends the counts for a writer that has withdrawn, so those do not show it.
        let has_kept_a_writer_out = asked == Some(LockKind::Exclusive) && proxy.has_readers();
        has_kept_a_writer_out || self.lock().is_contended() && (asked.is_some() || has_waiter())
    }

    fn lost_lock_holder(&self) -> Option<Loss> {
        self.members().lock_loss(self.members().directory().me())
    }

    fn lock_is_lost(&self, mode: LockMode, users: &[LostUser], loss: &Loss) {
        // A rank that has been taken over from comes back here if the taker withdraws.
        self.0.roll_block.make(self.members());
        if let Some(roll) = lost_roll::of(self.members(), self.members().directory().me()) {
            for user in users {
                roll.add(user.rank as usize, user.held.map(kind_of));
            }
        }
        self.members().lose_lock_holder(loss);
        self.0.proxy.lock().lose(self.lock(), kind_of(mode));
    }

    fn keep_cut_off(&self) {
        lost_users::cut_off_at_once(&self.lock().lost);
    }

    fn cut_off_lost_users(&self) {
        if lost_users::condemn(self.members(), self.members().directory().me()).any() {
            self.0.start_cutting_off();
        }
    }

    fn cut_off_if_asked(&self) -> bool {
        if awaiting_cut_off(&self.lock().lost).is_some() {
            self.0.start_cutting_off();
        }
        self.lock().lost.get().is_some_and(|claimed| !claimed.is_cut_off())
    }

    fn cannot_reach(&self, loss: &Loss) {
        log::warn!("rank {} of {} has severed a channel: {loss:?}", self.members().rank(), self.members().label());
    }
}

impl Served for Server {
    fn label(&self) -> String {
        self.members().label()
    }

    fn distance_of(&self, rank: Rank) -> Distance {
        if self.members().directory().local(rank).is_some() { Distance::SameNode } else { Distance::OtherNode }
    }

    fn route_over_network(&self, rank: Rank) -> Result<Route, String> {
        let network = self.members().network().ok_or("the window has no network")?;
        let (_, address) = self.members().directory().endpoint(rank);
        network.link.resolve(address).map(Route::Network).map_err(|error| error.fabric_reason())
    }

    fn mailbox_has_failed(&self, loss: &Loss) {
        self.members().leave_the_node(loss);
    }

    fn outlived(&self) {
        self.0.report_open_lock("the end of the program");
    }
}
