//! A process's driver. It does what the exchange's documentation asks and no more, so a missing wake-up is a hang.

use std::time::Duration;

use osc_exchange::{ChannelId, Event, Exchange, Loss, Rank, Suspect, Token};

use crate::agenda::{Datagram, Happening, Input};
use crate::buffers::Handle;
use crate::channel::Channel;
use crate::model::Stage;
use crate::network::{Endpoint, failure};
use crate::plan::{MILLISECOND, Time, Trouble};
use crate::tally::Seen;
use crate::window::Served;
use crate::world::World;

pub enum Life {
    Running,
    /// With what it has missed.
    Stopped(Vec<Input>),
    Dead {
        successor: Option<usize>,
    },
}

pub struct Process<'a> {
    pub exchange: Exchange<Handle<'a>, Served<'a>>,
    pub life: Life,
    pub parts: Vec<usize>,
    pub threads: Vec<usize>,
    pub is_watching: bool,
    pub last_watch: Option<Time>,
    /// The processes that it has been told have ended.
    pub ended: Vec<usize>,
    /// Those of them whose keys it has reclaimed.
    pub forgotten: Vec<usize>,
    /// How many of its transfers have been refused or have failed, and so gone back to a queue.
    pub failed_transfers: usize,
    next_tick: Option<Time>,
    ticks_in_a_row: u32,
}

impl<'a> Process<'a> {
    pub fn new(exchange: Exchange<Handle<'a>, Served<'a>>) -> Self {
        Self {
            exchange,
            life: Life::Running,
            parts: Vec::new(),
            threads: Vec::new(),
            is_watching: false,
            last_watch: None,
            ended: Vec::new(),
            forgotten: Vec::new(),
            failed_transfers: 0,
            next_tick: None,
            ticks_in_a_row: 0,
        }
    }
}

/// What the driver keeps about one of its windows.
pub struct Member {
    pub token: Token,
    pub process: usize,
    /// The part of rank 0.
    pub first: usize,
    /// By the other rank.
    pub channels: Vec<Option<Channel>>,
    pub gave_up: bool,
}

impl Member {
    pub fn new(token: Token, process: usize, first: usize, ranks: usize) -> Self {
        Self { token, process, first, channels: Vec::from_iter((0..ranks).map(|_| None)), gave_up: false }
    }
}

impl World<'_> {
    pub fn clock(&self) -> Duration {
        Duration::from_micros(self.now())
    }

    /// Gives a process an input, and lets it do all that follows from that.
    pub fn give(&mut self, process: usize, input: Input) {
        match &mut self.processes[process].life {
            Life::Running => {}
            Life::Stopped(missed) => return missed.push(input),
            &mut Life::Dead { successor } => {
                if let (Some(successor), Input::Packet(_), true) = (successor, &input, self.plan.is_lossy()) {
                    self.shared.tally.note(Seen::PacketForPredecessor);
                    self.give(successor, input);
                }
                return;
            }
        }
        match input {
            Input::Packet(datagram) => self.receive(process, &datagram),
            Input::SendFailed { to, suspect } => {
                let to = self.shared.model.borrow().process_ids[to];
                self.processes[process].exchange.send_failed(to, &failure(suspect));
            }
            Input::TransferEnded { .. } if self.network.suffers(process, process, &[Trouble::EndpointClosed]) => {}
            Input::TransferEnded { transfer, is_ok } => {
                let id = self.network.end(transfer, is_ok);
                let outcome = if is_ok { Ok(()) } else { Err(failure(Suspect::Connection)) };
                self.processes[process].failed_transfers += usize::from(!is_ok);
                self.processes[process].exchange.transfer_ended(id, outcome);
            }
            Input::ProcessEnded(ended) => {
                let id = self.shared.model.borrow().process_ids[ended];
                self.processes[process].ended.push(ended);
                self.processes[process].exchange.process_ended(id);
                if self.plan.is_lossy() {
                    let longest = self.random.pick(&[self.plan.latency, self.plan.timeout()]);
                    let delay = self.random.time_up_to(longest);
                    self.network.agenda.add(delay, Happening::At(process, Input::ProcessForgotten(ended)));
                }
            }
            Input::ProcessForgotten(ended) => {
                let id = self.shared.model.borrow().process_ids[ended];
                self.network.land_all(ended, process);
                self.processes[process].forgotten.push(ended);
                self.processes[process].exchange.reclaim_keys(id);
                self.shared.tally.note(Seen::KeysReclaimed);
            }
            Input::Tick(due) if self.processes[process].next_tick == Some(due) => {
                let now = self.clock();
                let driver = &mut self.processes[process];
                driver.next_tick = None;
                driver.ticks_in_a_row += 1;
                driver.exchange.tick(now);
            }
            Input::Tick(_) => return,
            Input::Watch => self.watch(process),
            Input::Wake => {}
        }
        if self.plan.polls && self.processes[process].exchange.wants_polls() {
            self.processes[process].exchange.poll();
        }
        self.attend(process);
        self.run_threads(process);
    }

    fn receive(&mut self, process: usize, datagram: &Datagram) {
        let from = datagram.from;
        if self.plan.is_lossy() {
            if datagram.resets != self.network.links[from][process].resets || self.network.is_cut(from, process) {
                return;
            }
            self.network.land_ahead_of(datagram, process);
            let route_at = |address: &[u8]| (address == [from as u8]).then_some(from);
            let wire = &mut Endpoint::new(&mut self.network, process);
            self.processes[process].exchange.receive_packet(&datagram.bytes, route_at, wire);
        } else {
            self.network.links[from][process].in_ring -= 1;
            let id = self.shared.model.borrow().process_ids[from];
            let wire = &mut Endpoint::new(&mut self.network, process);
            self.processes[process].exchange.receive_message(id, &datagram.bytes, || from, wire);
        }
        self.processes[process].ticks_in_a_row /= 2;
        self.shared.tally.note_if(self.processes[process].ended.contains(&from), Seen::PacketAfterTheEnd);
    }

    /// What a driver does after any call.
    pub fn attend(&mut self, process: usize) {
        self.check_queues(process);
        self.check_nothing_is_for_the_ended(process);
        if !self.processes[process].exchange.wants_attention() {
            return;
        }
        self.processes[process].exchange.transmit(&mut Endpoint::new(&mut self.network, process));
        while let Some(id) = self.processes[process].exchange.poll_progress() {
            if self.prints {
                println!("{:>10} process {process}: progress of {id:?}", "");
            }
            if let Some((part, rank)) = self.find_channel(process, id) {
                self.take_progress(part, rank);
            }
        }
        while let Some(event) = self.processes[process].exchange.poll_event() {
            if self.prints {
                println!("{:>10} process {process}: {event:?}", "");
            }
            self.take_event(process, event);
        }
        for &index in &self.processes[process].parts {
            let part = &mut self.shared.model.borrow_mut().parts[index];
            part.lock_is_lost = part.lock.is_lost();
        }
        let now = self.now();
        let driver = &mut self.processes[process];
        if let Some(delay) = driver.exchange.take_next_tick() {
            // Ticks come later and later while nothing arrives, or a wait of seconds would take thousands.
            let lateness = ((1 << driver.ticks_in_a_row.min(20)) - 1).min(30 * MILLISECOND);
            let delay = (delay.as_micros() as Time).max(lateness);
            if driver.next_tick.is_none_or(|due| now + delay < due) {
                driver.next_tick = Some(now + delay);
                self.network.agenda.add(delay, Happening::At(process, Input::Tick(now + delay)));
            }
        }
    }

    fn take_event(&mut self, process: usize, event: Event) {
        match event {
            Event::Severed(id, loss) => self.take_severance(process, id, loss),
            Event::Released { token, all_keys_returned } => {
                let parts = &self.processes[process].parts;
                let index = *parts.iter().find(|&&part| self.members[part].token == token).unwrap();
                self.check_release(index, all_keys_returned);
                let part = &mut self.shared.model.borrow_mut().parts[index];
                assert_eq!(part.stage, Stage::Abandoned, "a window is released out of turn");
                part.stage = Stage::Released;
                if all_keys_returned {
                    part.return_all_keys();
                }
            }
            Event::Resending(..) => {
                assert!(!self.plan.is_calm, "in calm weather, a message is taken for lost");
                self.shared.tally.note(Seen::Resent);
            }
        }
    }

    fn take_severance(&mut self, process: usize, id: ChannelId, loss: Loss) {
        if self.find_channel(process, id).is_none() {
            self.learn_of_channels(process);
        }
        // That finds none of a closed window's, which are severed by right.
        let Some((part, rank)) = self.find_channel(process, id) else { return };
        self.check_severance(part, rank, &loss);
        let before = self.channel(part, rank).severed.replace(loss);
        assert_eq!(before, None, "a channel is severed twice");
        self.take_progress(part, rank);
    }

    /// Asks for the channels that other ranks have opened.
    fn learn_of_channels(&mut self, process: usize) {
        for part in self.processes[process].parts.clone() {
            for rank in 0..self.members[part].channels.len() {
                let is_known = self.shared.model.borrow().parts[part].inbound[rank].is_known;
                if is_known && matches!(self.stage(part), Stage::Open | Stage::Left) {
                    self.channel(part, rank);
                }
            }
        }
    }

    fn find_channel(&self, process: usize, id: ChannelId) -> Option<(usize, usize)> {
        let has_id = |channel: &Option<Channel>| channel.as_ref().is_some_and(|channel| channel.id == id);
        let mut parts = self.processes[process].parts.iter();
        parts.find_map(|&part| Some((part, self.members[part].channels.iter().position(has_id)?)))
    }

    /// The channel from a part to another rank, made if need be.
    pub fn channel(&mut self, part: usize, rank: usize) -> &mut Channel {
        let member = &mut self.members[part];
        let exchange = &mut self.processes[member.process].exchange;
        member.channels[rank].get_or_insert_with(|| Channel::new(exchange.channel(member.token, rank as Rank).unwrap()))
    }

    pub fn stage(&self, part: usize) -> Stage {
        self.shared.model.borrow().parts[part].stage
    }
}
