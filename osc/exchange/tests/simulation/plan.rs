//! What a seed decides before the run: the limits, the medium, the weather and the mishaps.

use std::time::Duration;

use osc_exchange::{Config, Delivery, ProcessId, Transfers};

use crate::random::Random;

/// Virtual time, in microseconds.
pub type Time = u64;
pub const MILLISECOND: Time = 1000;
pub const SECOND: Time = 1000 * MILLISECOND;
pub const FOREVER: Time = 1 << 60;

/// The chances, in percent, of what may happen to each packet or transfer.
///
/// Packets suffer only in gusts, which are too short to excuse the loss of a rank. So chance alone never does.
#[derive(Clone, Copy, Debug, Default)]
pub struct Weather {
    pub loss: usize,
    pub duplication: usize,
    pub truncation: usize,
    pub no_room: usize,
    pub send_failure: usize,
    pub reset: usize,
    pub transfer_failure: usize,
    pub transfer_refusal: usize,
    /// The longest extra delay. On a lossy medium it reorders.
    pub jitter: Time,
    /// In bytes a second, if it is limited.
    pub bandwidth: Option<u64>,
}

pub fn is_gusty(now: Time) -> bool {
    now < 5 * SECOND && now % (1500 * MILLISECOND) < 300 * MILLISECOND
}

/// What goes wrong with one process, or from it to another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Trouble {
    Stop,
    Death,
    /// It dies, and another process takes its address.
    Replacement,
    EndpointClosed,
    OneWayPartition,
    Partition,
    SendsFail,
    LongPacketsLost,
}

#[derive(Clone, Copy, Debug)]
pub struct Mishap {
    pub trouble: Trouble,
    /// It strikes once the threads have taken this many steps, so that it finds work under way.
    pub after_steps: usize,
    /// Whether it then waits until the process has just looked at a rank that it waits for.
    pub follows_a_watch: bool,
    pub process: usize,
    pub other: usize,
    pub lasts: Time,
}

#[derive(Debug)]
pub struct Plan {
    /// Of every process, apart from its id.
    pub config: Config,
    pub processes: usize,
    pub windows: usize,
    /// The size of each area of a window.
    pub area: usize,
    pub latency: Time,
    /// How many messages a reliable medium holds between two processes.
    pub ring: usize,
    /// Nothing is lost, refused or delayed.
    pub is_calm: bool,
    pub weather: Weather,
    pub mishaps: Vec<Mishap>,
    /// Whether ranks may leave in mid-program, and ranks outside the exchange die with a lock.
    pub has_deserters: bool,
    /// Whether the driver calls `poll` between ticks.
    pub polls: bool,
}

impl Plan {
    pub fn new(random: &mut Random) -> Self {
        let config = choose_config(random);
        let is_calm = random.percent(15);
        let mut plan = Self {
            config,
            processes: random.pick(&[2, 2, 2, 2, 3, 3, 3, 3, 4, 4, 5, 6, 8]),
            windows: random.pick(&[1, 1, 1, 2, 2, 3]),
            area: (4 * config.longest_packet).max(8192),
            latency: random.pick(&[2, 20, 100, 1000]),
            ring: if is_calm { usize::MAX } else { random.pick(&[1, 2, 4, 16]) },
            is_calm,
            weather: Weather::default(),
            mishaps: Vec::new(),
            has_deserters: !is_calm && random.percent(15),
            polls: random.percent(30),
        };
        if !is_calm {
            plan.weather = choose_weather(&config, random);
            for _ in 0..random.pick(&[0, 0, 0, 1, 1, 2]) {
                plan.mishaps.push(plan.choose_mishap(random));
            }
        }
        plan
    }

    pub fn is_lossy(&self) -> bool {
        self.config.delivery == Delivery::Lossy
    }

    pub fn timeout(&self) -> Time {
        self.config.peer_timeout.as_micros() as Time
    }

    fn choose_mishap(&self, random: &mut Random) -> Mishap {
        use Trouble::*;
        let trouble = if self.is_lossy() {
            let of_a_process = random.pick(&[Stop, Stop, Stop, Death, Death, Replacement, EndpointClosed]);
            let of_a_link = random.pick(&[OneWayPartition, Partition, SendsFail, LongPacketsLost]);
            random.pick(&[of_a_process, of_a_link])
        } else {
            random.pick(&[Stop, Stop, Death, Replacement, SendsFail])
        };
        let short = random.time_up_to(if trouble == SendsFail { 100 * MILLISECOND } else { self.timeout() / 2 });
        let long = self.timeout() + random.time_up_to(3 * self.timeout());
        let lasts = match trouble {
            Death | Replacement | EndpointClosed => FOREVER,
            Stop => random.pick(&[short, long]),
            _ => random.pick(&[short, long, long, FOREVER]),
        };
        let process = random.below(self.processes);
        let other = (process + random.within(1..=self.processes - 1)) % self.processes;
        let follows_a_watch = trouble == Stop && random.percent(40);
        Mishap { trouble, after_steps: random.below(50 * self.processes), follows_a_watch, process, other, lasts }
    }
}

fn choose_config(random: &mut Random) -> Config {
    let delivery = if random.percent(78) { Delivery::Lossy } else { Delivery::Reliable };
    let transfers = Transfers {
        gathered: random.pick(&[0, 0, 3000, 20_000]),
        longest: random.pick(&[200, 1000, 4096, 1 << 14]),
        copied: random.pick(&[0, 64, 512, 3000]),
        in_flight: random.pick(&[1, 2000, 1 << 15]),
    };
    let channel_queue = random.pick(&[1, 2000, 10_000, 1 << 20]);
    let odd_packet = random.within(256..=4096);
    Config {
        process: ProcessId(0),
        delivery,
        longest_packet: random.pick(&[256, 256, 256, 320, 512, 512, 1024, odd_packet, odd_packet, 4096, 8192]),
        transfers: (delivery == Delivery::Lossy).then_some(transfers),
        gather_delay: Duration::from_micros(random.pick(&[50, 1000, 10_000])),
        peer_timeout: Duration::from_secs(random.pick(&[2, 2, 3, 5])),
        channel_queue,
        all_queues: channel_queue * random.pick(&[1, 2, 100]),
    }
}

fn choose_weather(config: &Config, random: &mut Random) -> Weather {
    let mut weather = Weather {
        loss: random.pick(&[0, 0, 2, 10, 30]),
        duplication: random.pick(&[0, 0, 5, 30]),
        truncation: random.pick(&[0, 0, 0, 10]),
        no_room: random.pick(&[0, 0, 5, 50]),
        send_failure: random.pick(&[0, 0, 0, 10]),
        reset: random.pick(&[0, 0, 0, 2]),
        transfer_failure: random.pick(&[0, 0, 10, 50]),
        transfer_refusal: random.pick(&[0, 0, 0, 20, 100]),
        jitter: random.pick(&[0, 50, 2000, 30_000]),
        bandwidth: None,
    };
    if let Some(limits) = config.transfers
        && random.percent(10)
    {
        // What may stand ahead of a ping passes in a fraction of the timeout, as the limits are meant to ensure.
        let ahead = limits.in_flight + limits.longest + 16 * limits.copied + config.longest_packet;
        weather.bandwidth = Some(4 * ahead.max(4000) as u64);
    }
    weather
}
