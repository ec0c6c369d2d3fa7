//! The medium's packets: delay, bandwidth, weather and outages. `transfers` has its direct reads and writes.

use osc_exchange::wire::{Packet, PacketKind};
use osc_exchange::{Buffer, Failure, Refusal, Suspect, Transfer, Wire};

use crate::agenda::{Agenda, Datagram, Happening, Input};
use crate::buffers::Handle;
use crate::model::Shared;
use crate::plan::{Mishap, Plan, SECOND, Time, Trouble, is_gusty};
use crate::random::Random;
use crate::tally::Seen;
use crate::transfers::Moving;

/// What [`Trouble::LongPacketsLost`] lets through.
const SHORT_PACKET: usize = 200;

/// With the replacements.
pub const MOST_PROCESSES: usize = 10;

/// One direction between two processes.
#[derive(Clone, Copy, Default)]
pub struct Link {
    /// When it has carried all that it has been given, and when the last of that arrives.
    free_at: Time,
    last_arrival: Time,
    /// The messages in a reliable medium's ring.
    pub in_ring: usize,
    pub resets: u32,
    pub packets: u64,
    /// How many places of the stream have been sent.
    places: u64,
    pub transferring: usize,
}

impl Link {
    /// Loses what is on its way, which then holds up nothing that follows.
    fn reset(&mut self) {
        self.resets += 1;
        self.free_at = 0;
    }
}

/// A mishap that has begun.
#[derive(Clone, Copy)]
pub struct Outage {
    pub mishap: Mishap,
    pub start: Time,
}

impl Outage {
    pub fn end(&self) -> Time {
        self.start + self.mishap.lasts
    }

    /// Whether it affects what goes in that direction.
    pub fn affects(&self, from: usize, to: usize) -> bool {
        let Mishap { trouble, process, other, .. } = self.mishap;
        match trouble {
            Trouble::Stop | Trouble::Death | Trouble::Replacement => to == process,
            Trouble::EndpointClosed => from == process || to == process,
            Trouble::Partition => (from, to) == (process, other) || (to, from) == (process, other),
            Trouble::OneWayPartition | Trouble::SendsFail | Trouble::LongPacketsLost => (from, to) == (process, other),
        }
    }
}

pub struct Network<'a> {
    pub plan: &'a Plan,
    pub shared: &'a Shared<'a>,
    pub random: Random,
    pub agenda: Agenda,
    pub links: [[Link; MOST_PROCESSES]; MOST_PROCESSES],
    pub outages: Vec<Outage>,
    pub packets: u64,
    pub transfers: Vec<Moving<'a>>,
    /// The failed transfers that may still land.
    pub strays: Vec<usize>,
}

impl<'a> Network<'a> {
    pub fn new(plan: &'a Plan, shared: &'a Shared<'a>, random: Random) -> Self {
        Self {
            plan,
            shared,
            random,
            agenda: Agenda::default(),
            links: Default::default(),
            outages: Vec::new(),
            packets: 0,
            transfers: Vec::new(),
            strays: Vec::new(),
        }
    }

    /// Whether one of these troubles affects that direction now.
    pub fn suffers(&self, from: usize, to: usize, troubles: &[Trouble]) -> bool {
        let present = self.outages.iter().filter(|outage| self.agenda.now() < outage.end());
        present.filter(|outage| troubles.contains(&outage.mishap.trouble)).any(|outage| outage.affects(from, to))
    }

    pub fn is_cut(&self, from: usize, to: usize) -> bool {
        self.suffers(from, to, &[Trouble::Partition, Trouble::OneWayPartition, Trouble::EndpointClosed])
    }

    /// How long `len` bytes take that leave now.
    pub fn carry(&mut self, from: usize, to: usize, len: usize) -> Time {
        let now = self.agenda.now();
        let link = &mut self.links[from][to];
        link.free_at = link.free_at.max(now) + self.plan.weather.bandwidth.map_or(0, |rate| len as u64 * SECOND / rate);
        let mut arrival = link.free_at + self.plan.latency;
        if self.random.percent(30) {
            arrival += self.random.time_up_to(self.plan.weather.jitter);
        }
        if !self.plan.is_lossy() {
            arrival = arrival.max(link.last_arrival);
        }
        self.shared.tally.note_if(arrival < link.last_arrival, Seen::PacketOvertaken);
        link.last_arrival = link.last_arrival.max(arrival);
        arrival - now
    }

    /// Whether something with this chance happens to a packet now.
    pub fn gust(&mut self, chance: usize, seen: Seen) -> bool {
        let happens = is_gusty(self.agenda.now()) && self.random.percent(chance);
        self.shared.tally.note_if(happens, seen);
        happens
    }

    fn send(&mut self, from: usize, to: usize, head: &[u8], tail: Option<(Handle<'_>, usize)>) -> Result<(), Refusal> {
        let mut bytes = Vec::with_capacity(head.len() + tail.map_or(0, |tail| tail.1));
        bytes.extend_from_slice(head);
        if let Some((buffer, len)) = tail {
            buffer.read(len, 1, &mut bytes);
            self.shared.tally.note(Seen::TailSent);
        }
        assert!(bytes.len() <= self.plan.config.longest_packet, "a packet of {} bytes is too long", bytes.len());

        if self.suffers(from, to, &[Trouble::SendsFail]) {
            return Err(Refusal::Failed(failure(Suspect::ThisEnd)));
        }
        if self.gust(self.plan.weather.send_failure, Seen::SendRefused) {
            return Err(Refusal::Failed(failure(self.random.pick(&[Suspect::ThisEnd, Suspect::Connection]))));
        }
        if self.gust(self.plan.weather.no_room, Seen::NoRoom) {
            return Err(Refusal::NoRoom);
        }
        if self.plan.is_lossy() {
            return self.send_lossily(from, to, bytes);
        }
        if self.links[from][to].in_ring >= self.plan.ring {
            self.shared.tally.note(Seen::RingFull);
            return Err(Refusal::NoRoom);
        }
        self.links[from][to].in_ring += 1;
        self.dispatch(from, to, bytes);
        Ok(())
    }

    fn send_lossily(&mut self, from: usize, to: usize, mut bytes: Vec<u8>) -> Result<(), Refusal> {
        let weather = self.plan.weather;
        self.check_first_sending(from, to, &bytes);
        if self.suffers(from, to, &[Trouble::Death]) {
            // Media differ in how they take a dead peer.
            return match (from + to) % 3 {
                0 => Err(Refusal::Failed(failure(Suspect::Connection))),
                1 => Err(Refusal::NoRoom),
                _ => Ok(()),
            };
        }
        if self.is_cut(from, to) {
            self.shared.tally.note(Seen::Partitioned);
            return Ok(());
        }
        if bytes.len() > SHORT_PACKET && self.suffers(from, to, &[Trouble::LongPacketsLost]) {
            self.shared.tally.note(Seen::LongPacketLost);
            return Ok(());
        }
        if self.gust(weather.reset, Seen::Reset) {
            self.links[from][to].reset();
            self.links[to][from].reset();
        }
        if self.gust(weather.send_failure, Seen::SendFailedLate) {
            let suspect = self.random.pick(&[Suspect::ThisEnd, Suspect::Connection]);
            self.agenda.add(self.plan.latency, Happening::At(from, Input::SendFailed { to, suspect }));
            if self.random.percent(70) {
                return Ok(());
            }
        }
        if self.gust(weather.loss, Seen::PacketLost) {
            return Ok(());
        }
        if self.gust(weather.duplication, Seen::PacketDuplicated) {
            self.dispatch(from, to, bytes.clone());
        }
        if self.gust(weather.truncation, Seen::Garbage) {
            // It may start as a packet does, up to the names of both ends.
            let mut garbage = bytes[..self.random.pick(&[0, 8, 16])].to_vec();
            let len = self.random.below(200);
            garbage.extend(self.random.bytes(len));
            self.dispatch(from, to, garbage);
        }
        if self.gust(weather.truncation, Seen::PacketTruncated) {
            // Records often end at a multiple of 8, where what is left looks whole.
            bytes.truncate(self.random.below(bytes.len()) & self.random.pick(&[!0, !7]));
        }
        self.dispatch(from, to, bytes);
        Ok(())
    }

    fn check_first_sending(&mut self, from: usize, to: usize, bytes: &[u8]) {
        let (packet, _) = Packet::split(bytes).expect("a malformed packet is sent");
        if self.plan.is_calm && packet.kind == PacketKind::Message {
            let places = &mut self.links[from][to].places;
            assert_eq!(packet.sequence, *places, "in calm weather, a message is sent twice");
            *places += 1;
        }
    }

    fn dispatch(&mut self, from: usize, to: usize, bytes: Vec<u8>) {
        let delay = self.carry(from, to, bytes.len());
        self.packets += 1;
        self.links[from][to].packets += 1;
        let datagram = Datagram { from, bytes, serial: self.packets, resets: self.links[from][to].resets };
        self.agenda.add(delay, Happening::At(to, Input::Packet(datagram)));
    }
}

pub fn failure(suspect: Suspect) -> Failure {
    Failure { cause: "the medium's words".into(), suspect }
}

/// One process's end of the network.
pub struct Endpoint<'n, 'a> {
    network: &'n mut Network<'a>,
    process: usize,
    calls: usize,
}

impl<'n, 'a> Endpoint<'n, 'a> {
    /// For one call of `transmit`.
    pub fn new(network: &'n mut Network<'a>, process: usize) -> Self {
        Self { network, process, calls: 0 }
    }

    fn count_call(&mut self) {
        self.calls += 1;
        assert!(self.calls < 100_000, "a call of transmit does not end");
    }
}

impl<'a> Wire<Handle<'a>, usize> for Endpoint<'_, 'a> {
    fn send(&mut self, to: &mut usize, head: &[u8], tail: Option<(Handle<'a>, usize)>) -> Result<(), Refusal> {
        self.count_call();
        self.network.send(self.process, *to, head, tail)
    }

    fn start(&mut self, to: &mut usize, transfer: Transfer<'_, Handle<'a>>) -> Result<(), Refusal> {
        self.count_call();
        self.network.start(self.process, *to, transfer)
    }
}
