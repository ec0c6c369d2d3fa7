//! The steps that lock, signal, detach and close.

use osc_exchange::{Closing, Ending, LockMode, Revocation, Signal};

use crate::memory::Place;
use crate::model::{KeyState, Sequel, Stage};
use crate::script::Step;
use crate::tally::Seen;
use crate::threads::{Halt, Outcome};
use crate::window::{Mark, WITNESSED_ROUND};
use crate::world::World;

impl World<'_> {
    pub fn lock(&mut self, part: usize, rank: usize, mode: LockMode, has_marks: bool) -> Outcome {
        self.call(part, rank, |exchange, id| exchange.lock(id, mode))?;
        self.channel(part, rank).locked_until = u64::MAX;
        if has_marks {
            let first = self.members[part].first;
            self.shared.model.borrow_mut().parts[first + rank].inbound[part - first].epochs.push_back(Vec::new());
            let mark = if mode == LockMode::Shared { Mark::EnterShared } else { Mark::EnterExclusive };
            self.submit_mark(part, rank, mark).expect("the lock's own request has room");
        }
        Ok(())
    }

    pub fn unlock(&mut self, part: usize, rank: usize, has_marks: bool) -> Outcome {
        if has_marks {
            self.submit_mark(part, rank, Mark::Exit)?;
        }
        let number = self.call(part, rank, |exchange, id| exchange.close(id, Closing::Unlock))?;
        self.channel(part, rank).locked_until = number.count();
        Ok(())
    }

    pub fn unpin(&mut self, part: usize, rank: usize) {
        let target = &mut self.shared.model.borrow_mut().parts[self.members[part].first + rank];
        if let Some(outsider) = target.outsider.as_mut().filter(|outsider| outsider.pinned_by == Some(part)) {
            outsider.pinned_by = None;
            self.shared.tally.note_if(target.lock.is_contended(), Seen::PassedWaitingLock);
        }
    }

    pub fn witness(&mut self, thread: usize, rank: usize) -> Outcome {
        let signal = Signal::Barrier { round: WITNESSED_ROUND, stamp: self.random.word() };
        self.signal(self.threads[thread].part, rank, signal)?;
        self.threads[thread].then(&[Step::AwaitWitness(rank, signal)]);
        Ok(())
    }

    pub fn await_witness(&mut self, part: usize, rank: usize, signal: Signal) -> Outcome {
        let first = self.members[part].first;
        if self.take_signal(first + rank, part - first, signal) { Ok(()) } else { self.wait_for(part, rank) }
    }

    pub fn signal(&mut self, part: usize, rank: usize, signal: Signal) -> Outcome {
        self.call(part, rank, |exchange, id| match signal {
            Signal::Barrier { round, stamp } => exchange.arrive(id, round, stamp),
            Signal::Offer(half) => exchange.offer(id, half),
            _ => exchange.post(id),
        })?;
        let first = self.members[part].first;
        self.shared.model.borrow_mut().parts[first + rank].inbound[part - first].signals.push_back(signal);
        Ok(())
    }

    pub fn signal_behind_data(&mut self, part: usize, rank: usize, signal: Signal) -> Outcome {
        let closing = match signal {
            Signal::Barrier { stamp, .. } => Closing::Arrive(stamp),
            _ => self.random.pick(&[Closing::Complete, Closing::CompleteQuietly]),
        };
        self.call(part, rank, |exchange, id| exchange.close(id, closing))?;
        let first = self.members[part].first;
        self.shared.model.borrow_mut().note_sequel(first + rank, part - first, Sequel::Signal(signal));
        Ok(())
    }

    pub fn await_signal(&mut self, part: usize, rank: usize, signal: Signal) -> Outcome {
        if self.take_signal(part, rank, signal) { Ok(()) } else { self.wait_for(part, rank) }
    }

    fn take_signal(&mut self, part: usize, from: usize, signal: Signal) -> bool {
        let arrived = &mut self.shared.model.borrow_mut().parts[part].inbound[from].arrived;
        let Some(index) = arrived.iter().position(|&other| other == signal) else { return false };
        arrived.remove(index);
        true
    }

    pub fn detach(&mut self, thread: usize) {
        let index = self.threads[thread].part;
        let member = &self.members[index];
        let part = &mut self.shared.model.borrow_mut().parts[index];
        part.is_attached = false;
        // A key whose revocation has failed stays registered for good.
        part.set_keys(KeyState::Revoking, KeyState::Leaked, None);
        part.set_keys(KeyState::Given, KeyState::Revoking, Some(Place::Transient));
        let revocation = self.processes[member.process].exchange.revoke(member.token, Place::Transient.start() as u64);
        self.threads[thread].then(&[Step::AwaitKeys(revocation)]);
    }

    pub fn await_keys(&mut self, part: usize, revocation: Revocation) -> Outcome {
        let member = &self.members[part];
        let holder = self.processes[member.process].exchange.key_holders(member.token, revocation).next();
        if let Some(holder) = holder {
            self.shared.tally.note(Seen::RevocationWaited);
            return self.wait_for(part, holder as usize);
        }
        self.shared.model.borrow_mut().parts[part].set_keys(KeyState::Revoking, KeyState::Returned, None);
        Ok(())
    }

    pub fn leave(&mut self, part: usize) {
        self.shared.model.borrow_mut().parts[part].stage = Stage::Left;
        let member = &self.members[part];
        self.processes[member.process].exchange.leave(member.token);
    }

    pub fn free(&mut self, index: usize) {
        let member = &self.members[index];
        let exchange = &mut self.processes[member.process].exchange;
        assert_eq!(exchange.unserved(member.token), None, "requests are left after the last barrier");
        assert!(exchange.close_window(member.token, Ending::Freed).is_some());
        let part = &mut self.shared.model.borrow_mut().parts[index];
        part.stage = Stage::Freed;
        part.return_all_keys();
        for origin in 0..part.ranks() {
            part.check_effects(origin, usize::MAX, "a window is freed");
            let inbound = &part.inbound[origin];
            let is_settled = inbound.sequels.is_empty() && inbound.signals.is_empty() && inbound.epochs.is_empty();
            assert!(is_settled, "something from rank {origin} has not arrived when its window is freed");
        }
        self.shared.tally.note(Seen::Freed);
    }

    pub fn abandon(&mut self, thread: usize) {
        if let Some(helper) = self.helper_of(thread) {
            helper.steps.clear();
            helper.halt = None;
        }
        let part = self.threads[thread].part;
        self.shared.model.borrow_mut().parts[part].stage = Stage::Abandoned;
        let member = &self.members[part];
        assert!(self.processes[member.process].exchange.close_window(member.token, Ending::Abandoned).is_some());
        self.threads[thread].then(&[Step::AwaitRelease]);
    }

    /// Waits for the window's memory, and for all buffers.
    pub fn await_release(&mut self, part: usize) -> Outcome {
        let has_buffers = self.members[part].channels.iter().flatten().all(|channel| channel.unfinished.is_empty());
        if has_buffers && self.stage(part) == Stage::Released { Ok(()) } else { Err(Halt::Local) }
    }
}
