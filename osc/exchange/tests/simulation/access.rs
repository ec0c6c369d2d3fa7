//! The steps that issue operations, and wait for them.

use std::num::NonZeroU64;

use osc_exchange::{
    Asker, ChannelId, Closing, Exchange, Fault, Lending, List, Logged, Lookup, Number, Operation, Reclaim, Rejected,
    Run, Touch, Urgency, Waiter,
};

use crate::buffers::{Handle, Side};
use crate::channel::Doubt;
use crate::memory::Place;
use crate::model::{Issued, Sequel};
use crate::operations::{Maker, Style};
use crate::script::Step;
use crate::tally::Seen;
use crate::threads::{Halt, Outcome};
use crate::window::{Mark, OUTSIDE_RANK, Served};
use crate::world::World;

fn waiter_of(operation: usize) -> Waiter {
    Waiter(NonZeroU64::MIN.saturating_add(operation as u64))
}

impl<'a> World<'a> {
    /// Makes a call on a channel that the exchange may reject.
    pub fn call<T>(
        &mut self,
        part: usize,
        rank: usize,
        call: impl Fn(&mut Exchange<Handle<'a>, Served<'a>>, ChannelId) -> Result<T, Rejected>,
    ) -> Result<T, Halt> {
        let id = self.channel(part, rank).id;
        let process = self.members[part].process;
        let mut outcome = call(&mut self.processes[process].exchange, id);
        if matches!(outcome, Err(Rejected::Full)) {
            // What fills the queue may leave at once, and ask for no reply.
            self.attend(process);
            outcome = call(&mut self.processes[process].exchange, id);
        }
        outcome.map_err(|rejected| match rejected {
            Rejected::Full => {
                self.shared.tally.note(Seen::QueueFull);
                Halt::UntilEvent(rank)
            }
            Rejected::Severed => {
                let loss = self.processes[process].exchange.severance(id);
                Halt::Failed(loss.expect("a sound channel rejects work as severed").clone())
            }
        })
    }

    fn urge(&mut self, part: usize, rank: usize, urgency: Urgency) {
        let id = self.channel(part, rank).id;
        self.processes[self.members[part].process].exchange.urge(id, urgency);
    }

    pub fn issue(&mut self, thread: usize, rank: usize, place: Place, style: Style) {
        let thread = &mut self.threads[thread];
        let target = self.members[thread.part].first + rank;
        let mut maker = Maker { plan: self.plan, shared: self.shared, random: &mut self.random };
        let operation = maker.operation(target, place, style, &mut thread.cursor);
        thread.then(&[Step::Submit(rank, operation)]);
    }

    pub fn submit_mark(&mut self, part: usize, rank: usize, mark: Mark) -> Result<usize, Halt> {
        let operation = Maker { plan: self.plan, shared: self.shared, random: &mut self.random }.mark(mark);
        self.submit(part, rank, operation)?;
        Ok(operation)
    }

    /// Submits an operation, and tells the model.
    fn submit(&mut self, part: usize, rank: usize, index: usize) -> Result<Number, Halt> {
        let buffers = &self.shared.buffers;
        let Issued { action, run, has_waiter, notified, is_logged, .. } = self.shared.model.borrow().operations[index];
        let operation = Operation {
            action,
            target: run,
            origin: buffers.handle(index, Side::Origin),
            result: buffers.handle(index, Side::Result),
            waiter: has_waiter.then(|| waiter_of(index)),
            precedes_a_signal: notified,
        };
        let offsets = self.shared.model.borrow().operations[index].offsets.clone();
        let submitted = if is_logged {
            let logged = Logged { operation, entry: index as u64, stamp: buffers.handle(index, Side::Stamp) };
            let submitted = self.call(part, rank, |exchange, id| exchange.submit_logged(id, &logged))?;
            buffers.free(index, Side::Origin);
            submitted
        } else if offsets.is_empty() {
            self.call(part, rank, |exchange, id| {
                exchange.join(id, &operation).map_or_else(|| exchange.submit(id, &operation), Ok)
            })?
        } else {
            let Operation { origin, result, waiter, .. } = operation;
            let list = List { action, len: run.len, offsets: &offsets, origin, result, waiter };
            let submitted = self.call(part, rank, |exchange, id| exchange.submit_list(id, &list))?;
            buffers.free(index, Side::Origin);
            submitted
        };
        if self.prints {
            println!("{:>10} operation {index}: {action:?} {run:?} {offsets:?} {submitted:?}", "");
        }
        match submitted.lending {
            Lending::Nothing => buffers.free_both(index),
            Lending::Origin => buffers.free(index, Side::Result),
            Lending::UntilComplete => {}
        }

        let number = submitted.number.count();
        let place = Place::of(run.offset as usize);
        let first = self.members[part].first;
        let channel = self.channel(part, rank);
        assert!(number > channel.completed, "an operation joins a number that is complete");
        channel.unfinished.push((index, number));
        if matches!(place, Place::Hole | Place::Lost | Place::Transient) && !(has_waiter && action.fetches()) {
            channel.doubts.push(Doubt { number, is_certain: place != Place::Transient });
        }
        let model = &mut self.shared.model.borrow_mut();
        model.note_submission(first + rank, part - first, index, buffers);
        model.operations[index].origin_is_reclaimable = submitted.lending == Lending::Origin || action.fetches();
        Ok(submitted.number)
    }

    /// Submits an operation, and chooses what its thread does about it.
    pub fn submit_and_follow(&mut self, thread: usize, rank: usize, index: usize) -> Outcome {
        let part = self.threads[thread].part;
        let is_timed = self.can_time_a_round_trip(part, rank, index);
        let number = self.submit(part, rank, index)?;
        let Issued { has_waiter, notified, is_plain, .. } = self.shared.model.borrow().operations[index];
        if has_waiter {
            self.threads[thread].waiters.push((rank, index));
        }
        if is_plain {
            return Ok(());
        }
        self.check_overtaking(part, rank);
        let thread = &mut self.threads[thread];
        match self.random.below(24) {
            _ if notified => thread.then(&[Step::Notify(rank, Some(index))]),
            0..=3 if is_timed => {
                thread.then(&[Step::AwaitNumber(rank, number.count())]);
                self.urge(part, rank, Urgency::For(number));
                self.start_timing(part, rank, number.count());
            }
            0 => thread.then(&[Step::AwaitWaiters]),
            1 | 2 => thread.then(&[Step::Reclaim(rank, index)]),
            3 => thread.then(&[Step::Pause(self.random.time_up_to(3 * self.plan.latency))]),
            4 | 5 => self.urge(part, rank, Urgency::Soon),
            6 | 7 => self.urge(part, rank, Urgency::Now),
            8 => self.urge(part, rank, Urgency::For(number)),
            _ => {}
        }
        Ok(())
    }

    /// Checks that bytes of the lane which the exchange says are safe to read by another way are up to date.
    fn check_overtaking(&mut self, part: usize, rank: usize) {
        let first = self.members[part].first;
        let lane = Place::Lane(part - first);
        let run = Run::block((lane.start() + self.random.below(400)) as isize, 16);
        let id = self.channel(part, rank).id;
        if !self.processes[self.members[part].process].exchange.would_overtake(id, Touch { run, writes: false }) {
            let stale = self.shared.model.borrow_mut().parts[first + rank].area(lane).first_stale(run, usize::MAX);
            assert_eq!(stale, None, "a read by another way would overtake a write");
            self.shared.tally.note(Seen::OvertakingRuledOut);
        }
    }

    pub fn await_operation(&mut self, thread: usize, rank: usize, index: usize) -> Outcome {
        let part = self.threads[thread].part;
        let channel = self.channel(part, rank);
        if channel.severed.is_some() {
            return self.wait_for(part, rank);
        }
        let id = channel.id;
        let unfinished =
            channel.unfinished.iter().find(|entry| entry.0 == index).and_then(|entry| Number::new(entry.1));
        let exchange = &mut self.processes[self.members[part].process].exchange;
        if let Some(number) = unfinished {
            exchange.urge(id, Urgency::For(number));
            self.threads[thread].then(&[Step::AwaitNumber(rank, number.count()), Step::AwaitOperation(rank, index)]);
            return Ok(());
        }

        self.shared.buffers.free_both(index);
        let fault = exchange.take_fault(id, Asker::Waiter(waiter_of(index)));
        let model = &mut self.shared.model.borrow_mut();
        let operation = &mut model.operations[index];
        let is_right = match (operation.place(), fault) {
            _ if !operation.action.fetches() => fault.is_none(),
            (Place::Hole | Place::Transient, Some(fault)) if operation.is_list() => fault == operation.hull(),
            (Place::Hole, Some(Fault::NotExposed { offset, .. })) => offset == operation.run.offset as u64,
            (Place::Transient, Some(Fault::NotExposed { offset, len })) => operation.run.overlaps(offset, len),
            (Place::Lost, _) => fault == Some(Fault::Lost(OUTSIDE_RANK)),
            (place, _) => place != Place::Hole && fault.is_none(),
        };
        assert!(is_right, "the waiter of operation {index}, on {:?}, hears of {fault:?}", operation.place());
        self.shared.tally.note_if(fault.is_some(), Seen::FaultForWaiter);
        self.shared.tally.note_if(fault.is_some() && operation.is_list(), Seen::ListRefused);
        operation.has_result = true;
        model.check_result(index, self.shared);
        Ok(())
    }

    pub fn reclaim(&mut self, part: usize, rank: usize, index: usize) -> Outcome {
        let how = self.random.pick(&[Reclaim::Sent, Reclaim::UpToTheBound]);
        let member = &self.members[part];
        let channel = member.channels[rank].as_ref().unwrap();
        let Some(&(_, last)) = channel.unfinished.iter().find(|entry| entry.0 == index) else { return Ok(()) };
        if self.processes[member.process].exchange.reclaim(channel.id, Number::new(last).unwrap(), how) != 0 {
            self.shared.tally.note(Seen::ReclaimWaited);
            return Err(Halt::UntilEvent(rank));
        }
        for &(operation, number) in &channel.unfinished {
            if number <= last && self.shared.model.borrow().operations[operation].origin_is_reclaimable {
                self.shared.buffers.free(operation, Side::Origin);
                self.shared.tally.note(Seen::Reclaimed);
            }
        }
        Ok(())
    }

    pub fn notify(&mut self, part: usize, rank: usize, operation: Option<usize>) -> Outcome {
        let first = self.members[part].first;
        let counter = (self.steps_taken << 8 | (part - first)) as u32;
        let run = operation.map(|index| self.shared.model.borrow().operations[index].run);
        let (offset, len) = run.map_or((0, 0), |run| (run.offset as u64, run.len));
        let closing = Closing::Notify { counter, offset, len };
        let number = self.call(part, rank, |exchange, id| exchange.close(id, closing))?.count();
        if matches!(Place::of(offset as usize), Place::Hole | Place::Lost) {
            self.channel(part, rank).doubts.push(Doubt { number, is_certain: false });
        } else {
            self.shared.model.borrow_mut().note_sequel(first + rank, part - first, Sequel::Notification(counter));
        }
        Ok(())
    }

    pub fn look_up(&mut self, thread: usize, rank: usize, place: Place) -> Outcome {
        let part = self.threads[thread].part;
        let lookup = self.call(part, rank, |exchange, id| exchange.look_up(id, place.start() as u64))?;
        if self.random.percent(70) {
            self.threads[thread].then(&[Step::AwaitKey(rank, place, lookup)]);
        }
        Ok(())
    }

    pub fn await_key(&mut self, part: usize, rank: usize, place: Place, lookup: Lookup) -> Outcome {
        let member = &self.members[part];
        let channel = member.channels[rank].as_ref().unwrap();
        let exchange = &self.processes[member.process].exchange;
        if !exchange.is_answered(channel.id, lookup) {
            return self.wait_for(part, rank);
        }
        if channel.severed.is_none() && place != Place::Transient {
            let key = exchange.key_at(channel.id, place.start() as u64);
            assert_eq!(key.map(|key| key.start), Some(place.start() as u64), "a look-up has not brought its key");
            self.shared.tally.note(Seen::KeyLookedUp);
        }
        Ok(())
    }

    pub fn flush(&mut self, thread: usize, rank: usize) {
        let part = self.threads[thread].part;
        let member = &self.members[part];
        let Some(channel) = &member.channels[rank] else { return };
        let exchange = &mut self.processes[member.process].exchange;
        let issued = exchange.status(channel.id).unwrap().issued;
        let is_for_all = self.random.percent(50);
        exchange.urge(channel.id, Number::new(issued).filter(|_| !is_for_all).map_or(Urgency::ForAll, Urgency::For));
        self.threads[thread].then(&[Step::AwaitNumber(rank, issued), Step::TakeFault(rank)]);
    }

    pub fn await_number(&mut self, part: usize, rank: usize, number: u64) -> Outcome {
        if self.channel(part, rank).completed < number {
            return self.wait_for(part, rank);
        }
        self.check_timing(part, rank);
        self.shared.tally.note_if(self.has_lasting_outage() && self.members[part].gave_up, Seen::WaitOutlivedLoss);
        Ok(())
    }

    pub fn flag(&mut self, thread: usize, rank: usize) -> Outcome {
        let part = self.threads[thread].part;
        let operation = self.submit_mark(part, rank, Mark::Flag)?;
        if self.random.percent(30) {
            self.urge(part, rank, Urgency::Soon);
        }
        self.threads[thread].then(&[Step::AwaitFlag(rank, operation)]);
        Ok(())
    }

    pub fn await_flag(&mut self, part: usize, rank: usize, operation: usize) -> Outcome {
        let first = self.members[part].first;
        if !self.shared.model.borrow().parts[first + rank].inbound[part - first].flags.contains(&operation) {
            return self.wait_for(part, rank);
        }
        self.shared.tally.note(Seen::LeftByItself);
        Ok(())
    }
}
