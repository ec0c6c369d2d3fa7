//! The processes of one window, the network between them, and virtual time.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use osc_exchange::wire::{Packet, PacketKind};
use osc_exchange::{Config, Delivery, Exchange, Rank, Refusal, Regions, Token, Transfer, Wire};

use crate::part::{NoBuffer, Part, Shared, process};
use crate::random::Random;

pub const TOKEN: Token = Token(7);
pub const TIMEOUT: Duration = Duration::from_secs(2);
pub const LATENCY: Duration = Duration::from_micros(10);

type Protocol = Exchange<NoBuffer, Part>;

#[derive(Clone, Copy, Default)]
pub struct Weather {
    /// The most that a packet takes beyond [`LATENCY`], in microseconds.
    pub jitter: usize,
    pub percent_lost: usize,
}

/// What a rank has sent. The bytes include acknowledgements, and the messages do not.
#[derive(Clone, Copy, Default)]
pub struct Sent {
    pub messages: usize,
    pub bytes: usize,
}

enum Happening {
    Packet(Vec<u8>),
    Tick,
}

struct Agenda {
    now: Duration,
    /// By time, and then in the order of their making.
    happenings: BTreeMap<(Duration, u64), (Rank, Happening)>,
    made: u64,
}

impl Agenda {
    fn add(&mut self, delay: Duration, rank: Rank, happening: Happening) -> (Duration, u64) {
        self.made += 1;
        self.happenings.insert((self.now + delay, self.made), (rank, happening));
        (self.now + delay, self.made)
    }
}

struct Process {
    protocol: Protocol,
    next_tick: Option<(Duration, u64)>,
    sent: Sent,
}

pub struct Job {
    pub shared: Rc<[Shared]>,
    pub random: Random,
    processes: Vec<Process>,
    agenda: Agenda,
    weather: Weather,
}

struct Network<'a> {
    agenda: &'a mut Agenda,
    random: &'a mut Random,
    weather: Weather,
    sent: &'a mut Sent,
}

impl Wire<NoBuffer, Rank> for Network<'_> {
    fn send(&mut self, to: &mut Rank, packet: &[u8], _: Option<(NoBuffer, usize)>) -> Result<(), Refusal> {
        self.sent.messages += usize::from(Packet::split(packet).unwrap().0.kind == PacketKind::Message);
        self.sent.bytes += packet.len();
        if !self.random.percent(self.weather.percent_lost) {
            let delay = LATENCY + Duration::from_micros(self.random.within(0..=self.weather.jitter) as u64);
            self.agenda.add(delay, *to, Happening::Packet(packet.to_vec()));
        }
        Ok(())
    }

    fn start(&mut self, _: &mut Rank, _: Transfer<'_, NoBuffer>) -> Result<(), Refusal> {
        unreachable!("it has no transfers")
    }
}

impl Job {
    pub fn new(ranks: Rank, node_size: Rank, weather: Weather, random: Random) -> Self {
        let shared = Rc::from_iter((0..ranks).map(|_| Shared::default()));
        let start = |rank: Rank| {
            let config = Config {
                process: process(rank),
                delivery: Delivery::Lossy,
                longest_packet: 1024,
                transfers: None,
                gather_delay: Duration::from_millis(1),
                peer_timeout: TIMEOUT,
                channel_queue: 1 << 20,
                all_queues: 1 << 20,
            };
            let mut protocol = Protocol::new(config, rank.to_ne_bytes().to_vec());
            protocol.open_window(TOKEN, rank, Regions::Fixed, Part { rank, node_size, all: shared.clone() });
            Process { protocol, next_tick: None, sent: Sent::default() }
        };
        let processes = (0..ranks).map(start).collect();
        let agenda = Agenda { now: Duration::ZERO, happenings: BTreeMap::new(), made: 0 };
        Self { shared, random, processes, agenda, weather }
    }

    pub fn now(&self) -> Duration {
        self.agenda.now
    }

    pub fn is_dead(&self, rank: Rank) -> bool {
        self.shared[rank as usize].is_dead.get()
    }

    pub fn sent(&self, rank: Rank) -> Sent {
        self.processes[rank as usize].sent
    }

    /// Makes a call of a rank's protocol, and does what that asks for.
    pub fn call<R>(&mut self, rank: Rank, call: impl FnOnce(&mut Protocol) -> R) -> R {
        self.with_network(rank, |protocol, _| call(protocol))
    }

    fn with_network<R>(&mut self, rank: Rank, call: impl FnOnce(&mut Protocol, &mut Network<'_>) -> R) -> R {
        let Process { protocol, next_tick, sent } = &mut self.processes[rank as usize];
        let mut network = Network { agenda: &mut self.agenda, random: &mut self.random, weather: self.weather, sent };
        let outcome = call(protocol, &mut network);
        protocol.transmit(&mut network);
        while protocol.poll_progress().is_some() || protocol.poll_event().is_some() {}
        if let Some(delay) = protocol.take_next_tick()
            && next_tick.is_none_or(|(due, _)| self.agenda.now + delay < due)
            && let Some(later) = next_tick.replace(self.agenda.add(delay, rank, Happening::Tick))
        {
            self.agenda.happenings.remove(&later);
        }
        outcome
    }

    /// Lets that much time pass.
    pub fn run_for(&mut self, time: Duration) {
        let end = self.now() + time;
        while let Some(first) = self.agenda.happenings.first_entry().filter(|first| first.key().0 <= end) {
            let ((now, _), (rank, happening)) = first.remove_entry();
            self.agenda.now = now;
            match happening {
                _ if self.is_dead(rank) => {}
                Happening::Packet(bytes) => self.with_network(rank, |protocol, network| {
                    protocol.receive_packet(&bytes, |address| address.try_into().ok().map(Rank::from_ne_bytes), network)
                }),
                Happening::Tick => {
                    self.processes[rank as usize].next_tick = None;
                    self.call(rank, |protocol| protocol.tick(now));
                }
            }
        }
        self.agenda.now = end;
    }

    /// Whether no packet is on its way, and no rank wants a tick.
    pub fn is_at_rest(&self) -> bool {
        self.agenda.happenings.is_empty()
    }
}
