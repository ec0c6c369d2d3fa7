//! A rank's part of a window that has a lock and a barrier, and no memory.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use osc_exchange::{Action, Buffer, Fault, Key, LockMode, Loss, LostUser, ProcessId, Rank, Run, Signal, Window};

use crate::lock::TicketLock;

/// What the test and the exchange share of one rank.
#[derive(Default)]
pub struct Shared {
    pub lock: RefCell<TicketLock>,
    pub is_dead: Cell<bool>,
    /// A bit for each round of the barrier that has been heard of.
    pub rounds: Cell<u32>,
    /// Whether it has been told that its `lock_all` is decided.
    pub was_rung: Cell<bool>,
}

pub struct Part {
    pub rank: Rank,
    pub node_size: Rank,
    pub all: Rc<[Shared]>,
}

pub fn process(rank: Rank) -> ProcessId {
    ProcessId(rank as u64 + 1)
}

impl Part {
    fn own(&self) -> &Shared {
        &self.all[self.rank as usize]
    }

    fn is_neighbour(&self, rank: Rank) -> bool {
        rank / self.node_size == self.rank / self.node_size
    }
}

impl Window for Part {
    type Route = Rank;
    type Ticket = usize;

    fn process_of(&self, rank: Rank) -> Option<ProcessId> {
        (!self.is_neighbour(rank)).then(|| process(rank))
    }

    fn ranks(&self) -> Rank {
        self.all.len() as Rank
    }

    fn process_of_neighbour(&self, rank: Rank) -> Option<ProcessId> {
        (self.is_neighbour(rank) && rank != self.rank).then(|| process(rank))
    }

    fn neighbour_is_gone(&self, rank: Rank) -> bool {
        self.all[rank as usize].is_dead.get()
    }

    fn route_to(&self, rank: Rank) -> Result<Rank, String> {
        Ok(rank)
    }

    fn signal(&self, _: Rank, signal: Signal) {
        match signal {
            Signal::Barrier { round, .. } => self.own().rounds.set(self.own().rounds.get() | 1 << round),
            Signal::AllDecided => self.own().was_rung.set(true),
            Signal::Post | Signal::Complete | Signal::Offer(_) => unreachable!("nobody sends that"),
        }
    }

    fn request_lock(&self, mode: LockMode) -> usize {
        self.own().lock.borrow_mut().request(mode)
    }

    fn lock_has_room(&self) -> bool {
        self.own().lock.borrow().has_room()
    }

    fn is_granted(&self, ticket: usize) -> bool {
        self.own().lock.borrow().is_granted(ticket)
    }

    fn withdraw(&self, ticket: usize) {
        self.own().lock.borrow_mut().withdraw(ticket);
    }

    fn release_lock(&self, mode: LockMode) {
        self.own().lock.borrow_mut().release(mode);
    }

    fn lock_is_contended(&self) -> bool {
        self.own().lock.borrow().is_contended()
    }

    fn lost_lock_holder(&self) -> Option<Loss> {
        self.own().lock.borrow().lost.first().map(|user| Loss::Rank(user.rank))
    }

    fn lock_is_lost(&self, mode: LockMode, users: &[LostUser], _: &Loss) {
        assert!(users.iter().all(|user| self.all[user.rank as usize].is_dead.get()), "a live rank is blamed");
        self.own().lock.borrow_mut().lose(mode, users);
    }

    fn cut_off_if_asked(&self) -> bool {
        false
    }

    fn cannot_reach(&self, loss: &Loss) {
        panic!("a stream has broken: {loss:?}");
    }

    fn access(&self, _: Rank, _: Action, _: Run, _: &[u8], _: &mut Vec<u8>) -> Result<(), Fault> {
        unreachable!("it has no memory")
    }

    fn access_list(&self, _: Rank, _: Action, _: usize, _: &[u8], _: &[u8], _: &mut Vec<u8>) -> Result<(), Fault> {
        unreachable!("it has no memory")
    }

    fn access_logged(&self, _: Rank, _: u64, _: Action, _: Run, _: &[u8], _: &mut Vec<u8>) -> Result<[u8; 8], Fault> {
        unreachable!("it has no memory")
    }

    fn take_over(&self, _: usize) -> Option<Vec<LostUser>> {
        unreachable!("nobody bids")
    }

    fn exposes(&self, _: Run) -> bool {
        false
    }

    fn key_at(&self, _: u64) -> Option<Key> {
        None
    }

    fn publish(&self) {}
    fn notify(&self, _: u32) {}
    fn keep_cut_off(&self) {}
    fn cut_off_lost_users(&self) {}
}

#[derive(Clone, Copy)]
pub enum NoBuffer {}

impl Buffer for NoBuffer {
    fn skip_blocks(self, _: usize) -> Self {
        self
    }

    fn skip_bytes(self, _: usize) -> Self {
        self
    }

    fn read(self, _: usize, _: usize, _: &mut Vec<u8>) {}
    fn write(self, _: usize, _: usize, _: &[u8]) {}
}
