//! What every provider must do, checked with two links in one process.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Receiver, TryRecvError};
use std::thread;
use std::time::{Duration, Instant};

use crate::transport::link::{COPIED_WRITE, Direction, Done, Endpoint, Link, Message, Registration, Transfer};
use crate::{Error, Result};

pub type Open<'a> = &'a dyn Fn() -> Arc<dyn Link>;

pub const LONG: Duration = Duration::from_secs(1000);

pub fn run(open: Open) {
    let pair = Pair::new(open);
    // First, so that it also makes the connection.
    sleepers_are_woken_by_traffic(&pair);
    messages_of_every_size_arrive(&pair);
    a_flood_arrives_whole(&pair);
    transfers_of_every_size_are_delivered(&pair);
    short_writes_do_not_need_their_source(&pair);
    bad_arguments_are_refused(&pair);
    a_link_reaches_itself(&pair);
    a_stale_key_fails(&pair);
    abort_drops_callbacks(pair);
    // Opening works again after closing.
    a_peer_that_has_gone_leaves_room(open);
    super::restart::run(open);
}

pub struct Pair {
    pub a: Arc<dyn Link>,
    pub b: Arc<dyn Link>,
    pub to_b: Endpoint,
}

impl Pair {
    pub fn new(open: Open) -> Self {
        Self::of(&open(), &open())
    }

    pub fn of(a: &Arc<dyn Link>, b: &Arc<dyn Link>) -> Self {
        Self { to_b: a.resolve(b.address()).unwrap(), a: Arc::clone(a), b: Arc::clone(b) }
    }

    /// Polls both links until `finished`, which is shown the messages that have reached `b`.
    #[track_caller]
    pub fn until(&self, mut finished: impl FnMut(&[Vec<u8>]) -> bool) -> Vec<Vec<u8>> {
        let (deadline, mut received) = (Instant::now() + Duration::from_secs(30), Vec::new());
        while !finished(&received) {
            assert!(Instant::now() < deadline, "no progress");
            let found = self.a.poll(&mut |_| panic!("nothing was sent this way"));
            if !(found | self.b.poll(&mut |message| received.push(message.to_vec()))) {
                thread::yield_now();
            }
        }
        received
    }

    pub fn settle(&self) {
        self.until(|_| self.a.is_drained());
    }

    /// Sends the messages as fast as there is room, and returns those received, sorted.
    #[track_caller]
    pub fn exchange(&self, messages: &[Vec<u8>]) -> Vec<Vec<u8>> {
        let mut unsent = messages.iter().peekable();
        let mut received = self.until(|received| {
            while unsent.next_if(|message| self.a.send(self.to_b, Message::new(message)).unwrap()).is_some() {}
            received.len() == messages.len()
        });
        received.sort();
        received
    }

    /// Starts a transfer. Callers keep `local` until its end, unless the link says that they need not.
    pub fn start(
        &self,
        direction: Direction,
        local: &mut [u8],
        region: &Registration,
        at: usize,
    ) -> Receiver<Result<()>> {
        let (local, len, remote) = (local.as_mut_ptr(), local.len(), region.base + at as u64);
        let transfer = Transfer { direction, endpoint: self.to_b, local, len, remote, key: region.key };
        let (tell, told) = mpsc::channel();
        let link = Arc::downgrade(&self.a);
        let mut done: Option<Done> = Some(Box::new(move |result| {
            // This would deadlock under the link's lock.
            link.upgrade().unwrap().is_drained();
            tell.send(result).unwrap();
        }));
        self.until(|_| {
            // SAFETY: see above.
            done = unsafe { self.a.transfer(transfer, done.take().unwrap()) }.unwrap();
            done.is_none()
        });
        told
    }

    #[track_caller]
    pub fn finish(&self, told: Receiver<Result<()>>) -> Result<()> {
        let mut result = None;
        self.until(|_| {
            result = told.try_recv().ok();
            result.is_some()
        });
        result.unwrap()
    }

    /// Registers memory with `b`. Callers drop the result first, and look at the memory only between transfers.
    pub fn expose(&self, memory: &mut [u8]) -> Registration {
        // SAFETY: see above.
        unsafe { self.b.register(memory.as_mut_ptr(), memory.len()) }.unwrap()
    }
}

pub fn pattern(len: usize, seed: usize) -> Vec<u8> {
    let mut bytes = Vec::from_iter((0..251).map(|index| (index + seed) as u8)).repeat(len.div_ceil(251));
    bytes.truncate(len);
    bytes
}

/// A missed wake-up makes this sleep past the test's deadline.
fn sleepers_are_woken_by_traffic(pair: &Pair) {
    let stop = AtomicBool::new(false);
    let (tell, told) = mpsc::channel();
    thread::scope(|scope| {
        for link in [&pair.a, &pair.b] {
            let (stop, tell) = (&stop, &tell);
            scope.spawn(move || {
                while !stop.load(Ordering::SeqCst) {
                    if !link.poll(&mut |message| tell.send(message.len()).unwrap()) {
                        link.wait(LONG);
                    }
                }
            });
        }
        // Bursts of long messages overrun the socket's buffer and the posted receives.
        for (len, count) in [(1, 1), (pair.a.max_message(), 100), (100, 500)].repeat(3) {
            thread::sleep(Duration::from_millis(5));
            for _ in 0..count {
                while !pair.a.send(pair.to_b, Message::new(&vec![0; len])).unwrap() {
                    thread::sleep(Duration::from_micros(100));
                }
            }
            assert!(told.iter().take(count).all(|received| received == len));
        }
        stop.store(true, Ordering::SeqCst);
        pair.a.wake();
        pair.b.wake();
    });
    pair.b.wake();
    pair.b.wait(LONG);
}

fn messages_of_every_size_arrive(pair: &Pair) {
    let max = pair.a.max_message();
    for len in [0, 1, 64, 65, 512, 513, 8448, 8449, 16384, 16385, max].map(|len| len.min(max)) {
        let message = [pattern(len, len)];
        assert!(pair.exchange(&message) == message, "a message of {len} bytes changed");
    }
    pair.settle();
}

fn a_flood_arrives_whole(pair: &Pair) {
    let long = 40_000.min(pair.a.max_message() - 2000);
    let mut messages: Vec<_> = (0..2000).map(|n| pattern(if n % 8 == 0 { long + n } else { n }, n)).collect();
    let received = pair.exchange(&messages);
    messages.sort();
    assert!(received == messages);
    pair.settle();
}

fn transfers_of_every_size_are_delivered(pair: &Pair) {
    for len in [1, 8, 64, 65, 128, 129, 256, COPIED_WRITE, COPIED_WRITE + 1, 8 << 20] {
        let mut memory = vec![0; len + 6];
        let region = pair.expose(&mut memory);
        let (mut source, mut copy) = (pattern(len, len), vec![0; len]);
        let told = pair.start(Direction::Write, &mut source, &region, 3);
        // Only the origin polls, so an early completion would show.
        for _ in 0..20 {
            pair.a.poll(&mut |_| {});
        }
        told.try_recv().unwrap_or_else(|_| pair.finish(told)).unwrap();
        assert!(memory == [&[0; 3], &source[..], &[0; 3]].concat(), "a write of {len} bytes was not delivered");
        pair.finish(pair.start(Direction::Read, &mut copy, &region, 3)).unwrap();
        assert!(copy == source, "a read of {len} bytes changed");
    }
}

fn short_writes_do_not_need_their_source(pair: &Pair) {
    for len in [8, 300, COPIED_WRITE] {
        let mut memory = vec![0; 600 * len];
        let region = pair.expose(&mut memory);
        let mut source = vec![0; len];
        let pending = Vec::from_iter((0..600).map(|n| {
            source.fill(n as u8);
            pair.start(Direction::Write, &mut source, &region, n * len)
        }));
        pending.into_iter().for_each(|told| pair.finish(told).unwrap());
        assert!(memory.chunks(len).enumerate().all(|(n, piece)| piece == vec![n as u8; len]));
    }
}

fn bad_arguments_are_refused(pair: &Pair) {
    let address = pair.b.address();
    assert_eq!(pair.a.resolve(address), Ok(pair.to_b));
    let foreign = [&[!address[0]], &address[1..]].concat();
    for bad in [&[][..], &address[..5], &foreign, &address.repeat(100)] {
        assert!(pair.a.resolve(bad).unwrap_err().to_string().contains("same FI_PROVIDER"));
    }
    let too_long = vec![0; pair.a.max_message() + 1];
    for refused in [pair.a.send(pair.to_b, Message::new(&too_long)), pair.a.send(Endpoint(99), Message::new(&[]))] {
        assert!(matches!(refused.map_err(Error::from), Err(Error::InvalidArgument { .. })));
    }
}

fn a_link_reaches_itself(pair: &Pair) {
    let (me, mut sent) = (pair.b.resolve(pair.b.address()).unwrap(), false);
    let received = pair.until(|received| {
        sent = sent || pair.b.send(me, Message::new(b"me")).unwrap();
        !received.is_empty()
    });
    assert_eq!(received, [b"me"]);
}

fn a_stale_key_fails(pair: &Pair) {
    let (mut memory, mut source) = ([0; 8], [1; 8]);
    let stale = Registration { guard: Box::new(()), ..pair.expose(&mut memory) };
    let error = pair.finish(pair.start(Direction::Write, &mut source, &stale, 0)).unwrap_err();
    assert!(error.to_string().contains("a remote write failed"), "{error}");
    assert_eq!(memory, [0; 8]);
}

fn abort_drops_callbacks(pair: Pair) {
    // The stale key may have broken the connection from `a`, so `b` reads from itself.
    let pair = Pair { to_b: pair.b.resolve(pair.b.address()).unwrap(), a: Arc::clone(&pair.b), b: pair.b };
    let (mut memory, mut copy) = (vec![1; 1 << 16], vec![0; 1 << 16]);
    let region = pair.expose(&mut memory);
    let told = pair.start(Direction::Read, &mut copy, &region, 0);
    pair.a.abort();
    assert_eq!(told.try_recv(), Err(TryRecvError::Disconnected));
    assert!(pair.a.send(pair.to_b, Message::new(b"late")).is_err());
    assert!(pair.a.is_drained() && !pair.a.poll(&mut |_| {}));
    // The registration outlives its link.
    drop(pair);
    drop(region);
}

pub fn a_peer_that_has_gone_leaves_room(open: Open) {
    let (pair, third) = (Pair::new(open), open());
    let doomed = Pair { to_b: pair.a.resolve(third.address()).unwrap(), a: Arc::clone(&pair.a), b: third };
    let message = [pattern(pair.a.max_message(), 0)];
    doomed.exchange(&message);
    // It stops polling, and later closes.
    for _ in 0..1000 {
        let _ = pair.a.send(doomed.to_b, Message::new(&message[0]));
        pair.a.poll(&mut |_| {});
    }
    assert!(pair.exchange(&message) == message);
    drop(doomed);
    assert!(pair.exchange(&message) == message);
}
