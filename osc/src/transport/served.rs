//! A window, as a driver knows it.

use std::sync::Arc;

use osc_exchange::wire::STAMP;
use osc_exchange::{Action, Fault, Key, LockMode, Loss, LostUser, ProcessId, Rank, Run, Signal, Window};

use super::medium::Route;
use crate::protocol::lock::Ticket;

/// Which medium a rank is reached by.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "the names say it")]
pub enum Distance {
    SameNode,
    OtherNode,
}

/// What a driver needs of a window. Every call is made under the driver's lock, so none may call a driver.
pub trait Served: Window<Route = Route, Ticket = Ticket> + Send + Sync {
    /// What messages call it.
    fn label(&self) -> String;

    /// Where a rank is.
    fn distance_of(&self, rank: Rank) -> Distance;

    /// The way to any rank over the network. [`Window::route_to`] gives a neighbour's mailbox.
    fn route_over_network(&self, rank: Rank) -> Result<Route, String>;

    /// Hears that its messages to a neighbour cannot be sent, which no message can then tell that neighbour.
    fn mailbox_has_failed(&self, loss: &Loss);

    /// The process is ending, and the window has not been freed. This call alone is made without the lock.
    fn outlived(&self);
}

/// A window with only the ranks that one medium reaches. Neighbours may do more than other nodes, so none of those may
/// pass for one.
pub(super) struct ServedAt {
    pub(super) window: Arc<dyn Served>,
    pub(super) distance: Distance,
}

impl Window for ServedAt {
    type Route = Route;
    type Ticket = Ticket;

    fn process_of(&self, rank: Rank) -> Option<ProcessId> {
        self.window.process_of(rank).filter(|_| self.window.distance_of(rank) == self.distance)
    }

    fn cannot_reach(&self, loss: &Loss) {
        match self.distance {
            Distance::SameNode => self.window.mailbox_has_failed(loss),
            Distance::OtherNode => self.window.cannot_reach(loss),
        }
    }

    fn route_to(&self, rank: Rank) -> Result<Route, String> {
        match self.distance {
            Distance::SameNode => self.window.route_to(rank),
            Distance::OtherNode => self.window.route_over_network(rank),
        }
    }

    fn ranks(&self) -> Rank {
        self.window.ranks()
    }

    fn process_of_neighbour(&self, rank: Rank) -> Option<ProcessId> {
        self.window.process_of_neighbour(rank).filter(|_| self.distance == Distance::OtherNode)
    }

    fn neighbour_is_gone(&self, rank: Rank) -> bool {
        self.window.neighbour_is_gone(rank)
    }

    #[inline(always)]
    fn access(&self, origin: Rank, action: Action, run: Run, data: &[u8], reply: &mut Vec<u8>) -> Result<(), Fault> {
        self.window.access(origin, action, run, data, reply)
    }

    fn access_list(
        &self,
        origin: Rank,
        action: Action,
        len: usize,
        offsets: &[u8],
        data: &[u8],
        reply: &mut Vec<u8>,
    ) -> Result<(), Fault> {
        self.window.access_list(origin, action, len, offsets, data, reply)
    }

    #[inline]
    fn access_logged(
        &self,
        origin: Rank,
        entry: u64,
        action: Action,
        block: Run,
        data: &[u8],
        reply: &mut Vec<u8>,
    ) -> Result<[u8; STAMP], Fault> {
        self.window.access_logged(origin, entry, action, block, data, reply)
    }

    #[inline(always)]
    fn publish(&self) {
        self.window.publish();
    }

    fn exposes(&self, run: Run) -> bool {
        self.window.exposes(run)
    }

    fn notify(&self, counter: u32) {
        self.window.notify(counter);
    }

    fn key_at(&self, offset: u64) -> Option<Key> {
        self.window.key_at(offset)
    }

    fn signal(&self, from: Rank, signal: Signal) {
        self.window.signal(from, signal);
    }

    fn request_lock(&self, mode: LockMode) -> Ticket {
        self.window.request_lock(mode)
    }

    fn is_granted(&self, ticket: Ticket) -> bool {
        self.window.is_granted(ticket)
    }

    fn lock_has_room(&self) -> bool {
        self.window.lock_has_room()
    }

    fn take_over(&self, ticket: Ticket) -> Option<Vec<LostUser>> {
        self.window.take_over(ticket)
    }

    fn withdraw(&self, ticket: Ticket) {
        self.window.withdraw(ticket);
    }

    fn release_lock(&self, mode: LockMode) {
        self.window.release_lock(mode);
    }

    fn lock_is_contended(&self) -> bool {
        self.window.lock_is_contended()
    }

    fn lost_lock_holder(&self) -> Option<Loss> {
        self.window.lost_lock_holder()
    }

    fn lock_is_lost(&self, mode: LockMode, users: &[LostUser], loss: &Loss) {
        self.window.lock_is_lost(mode, users, loss);
    }

    fn keep_cut_off(&self) {
        self.window.keep_cut_off();
    }

    fn cut_off_lost_users(&self) {
        self.window.cut_off_lost_users();
    }

    fn cut_off_if_asked(&self) -> bool {
        self.window.cut_off_if_asked()
    }
}

#[cfg(test)]
mod tests;
