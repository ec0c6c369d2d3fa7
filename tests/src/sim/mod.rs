//! Real windows on a simulated network, each rank a thread that is alone on its node.
//!
//! The seed fixes each rank's series of delays and refusals, but not how the system schedules the threads.

mod link;

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Barrier, Mutex, RwLock, mpsc};
use std::time::{Duration, Instant};

use osc::internal::exchange::wire::{Address, Message, PREFIX, Packet, Record};
use osc::internal::transport::port::Port;
use osc::{Bootstrap, Rank, Result};

pub use self::link::{Defect, MAX_MESSAGE, PROVIDER_S_WORDS, Traffic};
use self::link::{SimLink, Wires};

/// How the network behaves.
#[derive(Clone, Copy, Debug)]
pub struct Weather {
    /// Decides the delays and refusals.
    pub seed: u64,
    /// The longest that a message or transfer takes.
    pub delay: Duration,
    /// Whether it sometimes has no room.
    pub refuses: bool,
    /// Whether it loses one packet in 64, and repeats another.
    pub loses: bool,
    /// How long an operation may wait in its batch.
    pub gathering: Duration,
}

impl Weather {
    /// Everything arrives at once, and in order. No timer sends a batch, so messages can be counted.
    pub const CALM: Self =
        Self { seed: 0, delay: Duration::ZERO, refuses: false, loses: false, gathering: Duration::from_secs(3600) };

    /// Delays of up to 2 ms, and one refusal in 16.
    pub fn rough(seed: u64) -> Self {
        Self { seed, delay: Duration::from_millis(2), refuses: true, loses: false, gathering: Duration::from_millis(1) }
    }

    /// As [`Self::rough`], with losses.
    pub fn stormy(seed: u64) -> Self {
        Self { loses: true, ..Self::rough(seed) }
    }
}

/// The body of a request, in which every byte of data is 0xff.
pub fn encode_records(records: &[Record]) -> Vec<u8> {
    let mut body = Vec::new();
    for record in records {
        record.encode(&mut body);
        body.resize(body.len() + record.sent(), 0xff);
    }
    body
}

/// A whole packet.
pub fn encode_packet((packet, address): (Packet, Address), message: &Message<'_>) -> Vec<u8> {
    let mut bytes = osc::bytemuck::bytes_of(&packet).to_vec();
    bytes.resize(PREFIX, 0);
    message.encode(address, &mut bytes);
    set_length(&mut bytes);
    bytes
}

/// Makes a packet that has been cut or lengthened say how long it now is.
pub fn set_length(packet: &mut [u8]) {
    let len = (packet.len() - size_of::<Packet>()) as u32;
    packet[std::mem::offset_of!(Packet, len)..][..4].copy_from_slice(&len.to_ne_bytes());
}

struct Shared {
    wires: Arc<Wires>,
    barrier: Barrier,
    parts: Vec<Mutex<Vec<u8>>>,
    joined: RwLock<Vec<u8>>,
}

/// One simulated rank.
pub struct Node {
    /// Its number.
    pub rank: Rank,
    /// The number of ranks.
    pub size: Rank,
    port: Arc<Port>,
    gathered: AtomicUsize,
    shared: Arc<Shared>,
}

impl Node {
    /// Waits for all ranks, without using the network.
    pub fn barrier(&self) {
        self.shared.barrier.wait();
    }

    /// Every rank's value, without using the network.
    pub fn all_gather<T: osc::Pod>(&self, value: T) -> Vec<T> {
        let bytes = self.exchange(osc::bytemuck::bytes_of(&value), Vec::extend);
        bytes.chunks(size_of::<T>()).map(osc::bytemuck::pod_read_unaligned).collect()
    }

    /// How many bytes the engine's exchanges have brought this rank so far.
    pub fn gathered(&self) -> usize {
        self.gathered.load(Relaxed)
    }

    /// What this rank sends while `body` runs.
    pub fn traffic(&self, body: impl FnOnce() -> Result<()>) -> Result<Traffic> {
        let before = self.shared.wires.traffic(self.rank as usize);
        body()?;
        let after = self.shared.wires.traffic(self.rank as usize);
        Ok(Traffic {
            requests: after.requests - before.requests,
            replies: after.replies - before.replies,
            barriers: after.barriers - before.barriers,
            others: after.others - before.others,
            transfers: after.transfers - before.transfers,
        })
    }

    /// Makes this rank's link misbehave from now on.
    pub fn spoil(&self, defect: Defect) {
        self.shared.wires.spoil(self.rank as usize, defect);
    }

    /// How often this rank's link has been restarted.
    pub fn restarts(&self) -> u64 {
        self.shared.wires.restarts(self.rank as usize)
    }

    /// The headers that this rank's next message to another would bear, in the window that has sent last.
    pub fn next_headers(&self, to: Rank) -> (Packet, Address) {
        self.shared.wires.next_headers(self.rank as usize, to as usize)
    }

    /// Makes the network put these records in the place of those in this rank's next request.
    pub fn forge_next_request(&self, records: &[Record]) {
        self.shared.wires.forge_next_request(self.rank as usize, records);
    }

    /// Makes any bytes arrive at a rank, before what is sent later.
    pub fn inject(&self, to: Rank, message: &[u8]) {
        self.shared.wires.inject(to as usize, message);
    }

    fn exchange(&self, mine: &[u8], join: impl Fn(&mut Vec<u8>, Vec<u8>)) -> Vec<u8> {
        let Shared { barrier, parts, joined, .. } = &*self.shared;
        *parts[self.rank as usize].lock().unwrap() = mine.to_vec();
        if barrier.wait().is_leader() {
            let mut parts = parts.iter().map(|part| std::mem::take(&mut *part.lock().unwrap()));
            let mut all = parts.next().unwrap();
            parts.for_each(|part| join(&mut all, part));
            *joined.write().unwrap() = all;
        }
        barrier.wait();
        joined.read().unwrap().clone()
    }
}

// SAFETY: `exchange` joins the ranks' bytes unchanged and in order.
unsafe impl Bootstrap for Node {
    fn own_rank(&self) -> Rank {
        self.rank
    }

    fn rank_count(&self) -> Rank {
        self.size
    }

    unsafe fn allgather(&self, mine: &[u8]) -> Result<Vec<u8>> {
        let all = self.exchange(mine, Vec::extend);
        self.gathered.fetch_add(all.len(), Relaxed);
        Ok(all)
    }

    unsafe fn or_all(&self, bytes: &mut [u8]) -> Result<()> {
        let all = self.exchange(bytes, |all, part| all.iter_mut().zip(part).for_each(|(all, byte)| *all |= byte));
        self.gathered.fetch_add(all.len(), Relaxed);
        bytes.copy_from_slice(&all);
        Ok(())
    }

    fn port(&self) -> Option<Arc<Port>> {
        Some(self.port.clone())
    }
}

/// Runs `body` on each rank, and gives how often something overtook something else.
///
/// # Panics
/// If a rank fails or hangs, or a transfer comes with a key that is stale or does not cover it.
pub fn simulate(size: Rank, weather: Weather, body: impl Fn(&Node) -> Result<()> + Send + Sync + 'static) -> u64 {
    let (ranks, wires) = (size as usize, Arc::new(Wires::new(size as usize, weather)));
    let parts = (0..ranks).map(|_| Mutex::default()).collect();
    let shared = Arc::new(Shared { wires: wires.clone(), barrier: Barrier::new(ranks), parts, joined: <_>::default() });
    let (body, (report, reports)) = (Arc::new(body), mpsc::channel());
    let start = |rank| {
        let (shared, body, report) = (shared.clone(), body.clone(), report.clone());
        let run = move || {
            let port = Port::with_link(Arc::new(SimLink::new(shared.wires.clone(), rank as usize)), weather.gathering)?;
            let node = Node { rank, size, port, gathered: 0.into(), shared };
            body(&node)?;
            node.barrier();
            node.port.close_network();
            Ok::<_, osc::Error>(())
        };
        let thread = std::thread::Builder::new().name(format!("rank {rank}"));
        thread.spawn(move || report.send((rank, catch_unwind(AssertUnwindSafe(run)))).is_ok()).unwrap()
    };
    let threads = Vec::from_iter((0..size).map(start));
    let deadline = Instant::now() + Duration::from_secs(120 + ranks as u64 / 8);
    for _ in 0..size {
        let outcome = reports.recv_timeout(deadline.saturating_duration_since(Instant::now()));
        assert_eq!(*wires.violations.lock().unwrap(), [""; 0], "{weather:?}");
        match outcome.unwrap_or_else(|_| panic!("the simulation hangs: {weather:?}")) {
            (_, Ok(Ok(()))) => {}
            (rank, Ok(Err(error))) => panic!("rank {rank}: {error}: {weather:?}"),
            (_, Err(panic)) => resume_unwind(panic),
        }
    }
    threads.into_iter().for_each(|thread| _ = thread.join());
    osc::internal::reap();
    wires.overtakings.load(Relaxed)
}
