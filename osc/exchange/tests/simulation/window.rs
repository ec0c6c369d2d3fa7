//! A part of a window, as its exchange sees it. Every call is checked against the model.

use std::cell::RefMut;

use osc_exchange::{Action, Fault, Key, LockMode, Loss, LostUser, Operator, ProcessId, Rank, Run, Signal, Window};

use crate::memory::{Place, apply};
use crate::model::{KeyState, Part, Sequel, Shared, Stage};
use crate::tally::Seen;

/// The rank of every lock holder outside the exchange.
pub const OUTSIDE_RANK: Rank = 99;

/// The round of barrier signals whose sender waits to see them arrive.
pub const WITNESSED_ROUND: u8 = 200;

/// What an accumulate to [`Place::Marks`] says. Its data is the index of its operation.
///
/// A window is not told who takes or releases its lock, so the origin puts marks in the requests that do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mark {
    EnterShared,
    EnterExclusive,
    Exit,
    /// Its origin waits to see it arrive.
    Flag,
}

impl Mark {
    const ALL: [Self; 4] = [Self::EnterShared, Self::EnterExclusive, Self::Exit, Self::Flag];

    pub fn action(self) -> Action {
        Action::Accumulate(Operator { code: [self as u8, 0], element: 8, sends: true })
    }
}

pub struct Served<'a> {
    pub shared: &'a Shared<'a>,
    pub part: usize,
}

impl Served<'_> {
    fn part(&self) -> RefMut<'_, Part> {
        RefMut::map(self.shared.model.borrow_mut(), |model| &mut model.parts[self.part])
    }

    fn process_index(&self, rank: usize) -> Option<usize> {
        let model = self.shared.model.borrow();
        let part = &model.parts[self.part];
        (rank < part.ranks() && rank != part.rank).then(|| model.parts[part.first + rank].process)
    }

    fn wake(&self, rank: usize) {
        let process = self.process_index(rank).unwrap();
        self.shared.model.borrow_mut().to_wake.push(process);
    }

    fn take_mark(&self, origin: usize, mark: Mark, operation: usize) {
        match mark {
            Mark::EnterShared | Mark::EnterExclusive => {
                let mode = if mark == Mark::EnterShared { LockMode::Shared } else { LockMode::Exclusive };
                let mut part = self.part();
                part.inside.push((origin, mode));
                part.check_exclusion();
                part.check_nothing_untold(mode);
                self.shared.tally.note_if(part.inside.len() > 1, Seen::LockShared);
            }
            Mark::Exit => {
                let turn = self.shared.model.borrow().operations[operation].turn;
                self.part().check_effects(origin, turn, "an unlock overtakes data");
                self.shared.model.borrow_mut().end_epoch(self.part, origin, self.shared);
            }
            Mark::Flag => {
                self.part().inbound[origin].flags.push(operation);
                self.wake(origin);
            }
        }
    }

    /// Says whether the origin has sent this behind its operations, and if so checks that they have come first.
    fn take_sequel(&self, origin: usize, sequel: Sequel) -> bool {
        let mut part = self.part();
        let sequels = &mut part.inbound[origin].sequels;
        if sequels.front().is_none_or(|next| next.0 != sequel) {
            return false;
        }
        let (_, turn) = sequels.pop_front().unwrap();
        part.check_effects(origin, turn, "a notification or signal overtakes data");
        true
    }
}

impl Window for Served<'_> {
    /// The index of a process.
    type Route = usize;
    type Ticket = usize;

    fn process_of(&self, rank: Rank) -> Option<ProcessId> {
        let process = self.process_index(rank as usize)?;
        self.part().inbound[rank as usize].is_known = true;
        Some(self.shared.model.borrow().process_ids[process])
    }

    fn ranks(&self) -> Rank {
        self.part().ranks() as Rank
    }

    fn process_of_neighbour(&self, _: Rank) -> Option<ProcessId> {
        None
    }

    fn neighbour_is_gone(&self, _: Rank) -> bool {
        unreachable!("it has no neighbours")
    }

    fn route_to(&self, rank: Rank) -> Result<usize, String> {
        self.process_index(rank as usize).ok_or_else(|| "no such rank".into())
    }

    fn access(&self, origin: Rank, action: Action, run: Run, data: &[u8], reply: &mut Vec<u8>) -> Result<(), Fault> {
        assert_eq!(self.part().stage, Stage::Open, "a window is served after its rank has left");
        let place = Place::of(run.offset as usize);
        if let (Place::Marks, Action::Accumulate(operator)) = (place, action) {
            let operation = u64::from_le_bytes(data.try_into().unwrap()) as usize;
            self.take_mark(origin as usize, Mark::ALL[usize::from(operator.code[0])], operation);
            return Ok(());
        }
        if place == Place::Lost {
            return Err(Fault::Lost(OUTSIDE_RANK));
        }
        if !self.exposes(run) {
            assert!(matches!(place, Place::Hole | Place::Transient), "a record spans two regions: {run:?}");
            self.shared.tally.note_if(place == Place::Transient, Seen::RefusedAfterDetach);
            return Err(Fault::NotExposed { offset: run.offset as u64, len: run.len });
        }
        let mut part = self.part();
        part.check_access(origin as usize, place, action.sends() != 0);
        let memory = &mut part.area(place).actual;
        apply(memory, action, run, data, reply);
        let has_swapped = action == Action::CompareSwap && reply.ends_with(&data[run.len..]);
        self.shared.tally.note_if(has_swapped, Seen::Swapped);
        Ok(())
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
        let blocks = osc_exchange::wire::list_offsets(offsets).map(|offset| Run::block(offset as isize, len));
        if let Some(block) = blocks.clone().find(|&block| !self.exposes(block)) {
            return self.access(origin, action, block, data, reply);
        }
        let sent = len * action.sends();
        assert_eq!(data.len(), sent * blocks.len(), "a list has data of another length");
        for (index, block) in blocks.enumerate() {
            self.access(origin, action, block, &data[index * sent..][..sent], reply)?;
        }
        Ok(())
    }

    /// The entry is the index of its operation.
    fn access_logged(
        &self,
        origin: Rank,
        entry: u64,
        action: Action,
        block: Run,
        data: &[u8],
        reply: &mut Vec<u8>,
    ) -> Result<[u8; 8], Fault> {
        self.access(origin, action, block, data, reply)?;
        let model = &mut *self.shared.model.borrow_mut();
        model.stamps += 1;
        let operation = &mut model.operations[entry as usize];
        assert!(operation.is_logged && operation.run.span() == block.span(), "a logged update names another entry");
        assert_eq!(operation.stamp.replace(model.stamps), None, "a logged update has run twice");
        Ok(model.stamps.to_le_bytes())
    }

    fn publish(&self) {}

    fn exposes(&self, run: Run) -> bool {
        let Some((low, len)) = run.reach() else { return false };
        let low = low as usize;
        self.part().region_at(low).is_some_and(|(start, size)| low + len <= start + size)
    }

    /// The counter holds the origin's rank in its lowest byte.
    fn notify(&self, counter: u32) {
        let is_next = self.take_sequel(counter as usize & 0xff, Sequel::Notification(counter));
        assert!(is_next, "a notification is repeated, out of order, or vouches for a refused access");
        self.shared.tally.note(Seen::Notified);
    }

    fn key_at(&self, offset: u64) -> Option<Key> {
        let mut part = self.part();
        let (start, len) = part.region_at(offset as usize)?;
        let (start, len) = (start as u64, len as u64);
        if let Some((key, _)) = part.keys.iter().find(|(key, state)| key.start == start && *state == KeyState::Given) {
            return Some(*key);
        }
        let index = part.keys.len() as u64;
        // The base says whose key it is, since a transfer does not name its window.
        let base = (self.part as u64) << 32 | start;
        let key = Key { start, len, key: index, base, registered: part.is_registered.into() };
        part.keys.push((key, KeyState::Given));
        Some(key)
    }

    fn signal(&self, from: Rank, signal: Signal) {
        let from = from as usize;
        if self.take_sequel(from, Sequel::Signal(signal)) {
            self.shared.tally.note(if signal == Signal::Complete { Seen::Completed } else { Seen::ArrivedBehindData });
        } else {
            let next = self.part().inbound[from].signals.pop_front();
            assert_eq!(next, Some(signal), "a signal from rank {from} is repeated or out of order");
            self.shared.tally.note_if(signal == Signal::Post, Seen::Posted);
        }
        self.part().inbound[from].arrived.push(signal);
        if matches!(signal, Signal::Barrier { round: WITNESSED_ROUND, .. }) {
            self.wake(from);
        }
    }

    fn request_lock(&self, mode: LockMode) -> usize {
        let lock = &mut self.part().lock;
        let ticket = lock.request(mode);
        self.shared.tally.note_if(!lock.is_granted(ticket), Seen::LockWaited);
        ticket
    }

    fn is_granted(&self, ticket: usize) -> bool {
        self.part().lock.is_granted(ticket)
    }

    fn release_lock(&self, mode: LockMode) {
        let mut part = self.part();
        part.lock.release(mode);
        part.check_exclusion();
    }

    fn lock_is_contended(&self) -> bool {
        self.part().lock.is_contended()
    }

    fn lock_has_room(&self) -> bool {
        self.part().lock.has_room()
    }

    fn take_over(&self, ticket: usize) -> Option<Vec<LostUser>> {
        self.part().take_over(ticket)
    }

    fn withdraw(&self, ticket: usize) {
        let mut part = self.part();
        part.lock.withdraw(ticket);
        part.check_exclusion();
    }

    fn lost_lock_holder(&self) -> Option<Loss> {
        self.part().lock.lost.first().map(|user| Loss::Rank(user.rank))
    }

    fn lock_is_lost(&self, mode: LockMode, users: &[LostUser], _: &Loss) {
        let mut part = self.part();
        if users == part.untold {
            part.lock.lose(mode, users);
            part.lock.is_put_back = true;
            part.lock_is_lost = true;
            return self.shared.tally.note(Seen::TakeOverWithdrawn);
        }
        let &[user] = users else { panic!("{users:?} are lost with one hold") };
        assert_eq!(user.held, Some(mode));
        part.inbound[user.rank as usize].has_lost_the_lock = true;
        part.lose_holder(mode, user);
        self.shared.tally.note(Seen::LockLost);
    }

    fn keep_cut_off(&self) {
        let lock = &mut self.part().lock;
        lock.is_cut_off = std::mem::take(&mut lock.is_put_back);
    }

    fn cut_off_lost_users(&self) {
        assert!(!self.part().lock.is_put_back, "those who were taken over from have to be cut off again");
        self.shared.model.borrow_mut().start_cutting_off(self.part);
    }

    fn cut_off_if_asked(&self) -> bool {
        if self.part().taker_waits_outside {
            self.cut_off_lost_users();
        }
        let lock = &self.part().lock;
        lock.is_lost() && !lock.is_cut_off
    }

    fn cannot_reach(&self, loss: &Loss) {
        assert!(matches!(loss, Loss::Transport { .. }), "a rank that cannot be reached is called lost");
        self.shared.tally.note(Seen::StreamBroken);
    }
}
