//! The part of the suite that checks [`Link::restart`].

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Receiver, TryRecvError};
use std::thread;
use std::time::{Duration, Instant};

use super::suite::{LONG, Open, Pair, pattern};
use crate::transport::fabric::limits::RECEIVES;
use crate::transport::fabric::sockets::descriptors;
use crate::transport::link::{Direction, Link, Message, Registration, Transfer};
use crate::{Error, Result};

pub fn run(open: Open) {
    let pair = Pair::new(open);
    if !matches!(pair.a.name(), "net" | "tcp" | "tcp;ofi_rxm" | "verbs;ofi_rxm") {
        return a_refusal_aborts(&pair);
    }
    stuck_transfers_end_and_the_rest_goes_on(&pair, &open());
    room_comes_back(&pair);
    a_sleeper_hears_the_new_endpoint(&pair);
    a_message_being_read_is_left_alone(&pair);
    connections_half_made_leave_nothing_behind(&pair);
    pair.a.abort();
    assert_eq!(pair.a.restart(), Err(Error::fabric("the endpoint has been closed")));
}

fn a_refusal_aborts(pair: &Pair) {
    let (mut memory, mut copy) = ([1; 8], [0; 8]);
    let region = pair.expose(&mut memory);
    let told = pair.start(Direction::Read, &mut copy, &region, 0);
    let reason = format!("{} cannot open an endpoint again at the same address", pair.a.name());
    assert_eq!(pair.a.restart(), Err(Error::fabric(reason)));
    assert_aborted(pair, &told);
}

#[track_caller]
pub fn assert_aborted(pair: &Pair, told: &Receiver<Result<()>>) {
    assert_eq!(told.try_recv(), Err(TryRecvError::Disconnected));
    assert!(pair.a.send(pair.to_b, Message::new(b"late")).is_err());
    assert!(pair.a.is_drained() && !pair.a.poll(&mut |_| {}));
}

/// Polls both links until a message has gone each way, and no other is under way. Any may be lost until both ends have
/// noticed that the old connection has broken.
#[track_caller]
fn reconnect(pair: &Pair) {
    let deadline = Instant::now() + Duration::from_secs(30);
    for way in [Pair::of(&pair.a, &pair.b), Pair::of(&pair.b, &pair.a)] {
        let (mut sent, mut heard, mut again) = (0u64, None, Instant::now());
        while heard != Some(sent) || !way.a.is_drained() {
            assert!(Instant::now() < deadline, "no new connection");
            if Instant::now() >= again && way.a.send(way.to_b, Message::new(&(sent + 1).to_le_bytes())) == Ok(true) {
                sent += 1;
                again = Instant::now() + Duration::from_millis(200);
            }
            way.a.poll(&mut |_| {});
            way.b.poll(&mut |message| heard = message.try_into().ok().map(u64::from_le_bytes));
            thread::yield_now();
        }
    }
}

fn assert_cut_short(result: Result<()>) {
    assert_eq!(result, Err(Error::fabric("a transfer was cut short by a restart of the endpoint")));
}

fn stuck_transfers_end_and_the_rest_goes_on(pair: &Pair, third: &Arc<dyn Link>) {
    // More than the kernel's buffers hold, so that the write stops half-way.
    const LEN: usize = 8 << 20;
    let ways = [Pair::of(&pair.a, third), Pair::of(third, &pair.a)];
    let mut memories = [vec![0; 1 << 16], vec![0; 1 << 16]];
    let regions = [ways[0].expose(&mut memories[0]), ways[1].expose(&mut memories[1])];
    reconnect(&ways[0]);
    reconnect(pair);

    let (mut memory, mut source, mut copy) = (vec![1; 2 * LEN], vec![2; LEN], vec![0; LEN]);
    let region = pair.expose(&mut memory);
    let read = pair.start(Direction::Read, &mut copy, &region, 0);
    let write = start_alone(pair, Direction::Write, &mut source, &region, LEN).unwrap();
    pair.a.restart().unwrap();
    source.fill(3);
    copy.fill(4);
    assert_eq!((read.try_recv(), write.try_recv()), (Err(TryRecvError::Empty), Err(TryRecvError::Empty)));
    assert!(pair.a.poll(&mut |_| {}));
    assert_cut_short(read.try_recv().unwrap());
    assert_cut_short(write.try_recv().unwrap());

    reconnect(&ways[0]);
    for (way, region) in ways.iter().zip(&regions) {
        let message = [pattern(way.a.max_message(), 5)];
        assert!(way.exchange(&message) == message);
        let (mut source, mut copy) = (pattern(1 << 16, 6), vec![0; 1 << 16]);
        way.finish(way.start(Direction::Write, &mut source, region, 0)).unwrap();
        way.finish(way.start(Direction::Read, &mut copy, region, 0)).unwrap();
        assert!(copy == source);
    }

    // The peer wakes up, and finds the requests.
    reconnect(pair);
    assert!(copy == vec![4; LEN], "the read went on");
    assert!(!memory.contains(&3), "the write went on");
}

/// Starts a transfer without a poll, if there is room. Callers keep `local` until they restart the link.
fn start_alone(
    pair: &Pair,
    direction: Direction,
    local: &mut [u8],
    region: &Registration,
    at: usize,
) -> Option<Receiver<Result<()>>> {
    let (local, len, remote) = (local.as_mut_ptr(), local.len(), region.base + at as u64);
    let transfer = Transfer { direction, endpoint: pair.to_b, local, len, remote, key: region.key };
    let (tell, told) = mpsc::channel();
    // SAFETY: the buffer outlasts the restart, which ends the transfer's use of it.
    let refused = unsafe { pair.a.transfer(transfer, Box::new(move |result| tell.send(result).unwrap())) }.unwrap();
    refused.is_none().then_some(told)
}

fn room_comes_back(pair: &Pair) {
    let (mut memory, mut source) = ([0; 1000], [1; 1000]);
    let region = pair.expose(&mut memory);
    let message = vec![0; pair.a.max_message()];
    let counts = [(); 3].map(|()| {
        let sends = (0..16).take_while(|_| pair.a.send(pair.to_b, Message::new(&message)).unwrap()).count();
        let writes =
            Vec::from_iter(std::iter::from_fn(|| start_alone(pair, Direction::Write, &mut source, &region, 0)));
        pair.a.restart().unwrap();
        assert!(pair.a.is_drained());
        reconnect(pair);
        writes.iter().for_each(|told| assert_cut_short(told.try_recv().unwrap()));
        (sends, writes.len())
    });
    assert!(counts[0].1 > 0 && counts == [counts[0]; 3], "{counts:?}");
}

/// A sleeper that is left on the old descriptor makes this run past the test's deadline.
fn a_sleeper_hears_the_new_endpoint(pair: &Pair) {
    let heard = AtomicBool::new(false);
    thread::scope(|scope| {
        scope.spawn(|| {
            while !heard.load(Ordering::SeqCst) {
                if !pair.b.poll(&mut |_| heard.store(true, Ordering::SeqCst)) {
                    pair.b.wait(LONG);
                }
            }
        });
        thread::sleep(Duration::from_millis(50));
        pair.b.restart().unwrap();
        while !heard.load(Ordering::SeqCst) {
            let _ = pair.a.send(pair.to_b, Message::new(b"wake up"));
            pair.a.poll(&mut |_| {});
            thread::sleep(Duration::from_millis(1));
        }
    });
    reconnect(pair);
}

fn a_message_being_read_is_left_alone(pair: &Pair) {
    assert_eq!(pair.a.send(pair.to_b, Message::new(b"held")), Ok(true));
    let mut restarted = false;
    while !restarted {
        pair.a.poll(&mut |_| {});
        pair.b.poll(&mut |message| {
            pair.b.restart().unwrap();
            restarted = true;
            reconnect(pair);
            assert_eq!(receive_buffers(pair), RECEIVES - 1);
            assert_eq!(message, b"held");
        });
    }
    assert_eq!(receive_buffers(pair), RECEIVES);
}

/// How many buffers `b` receives into. Providers use them in turn.
pub fn receive_buffers(pair: &Pair) -> usize {
    let (deadline, mut unsent, mut buffers) = (Instant::now() + Duration::from_secs(30), 3 * RECEIVES, Vec::new());
    while buffers.len() < 3 * RECEIVES {
        assert!(Instant::now() < deadline, "messages do not arrive");
        if unsent > 0 && pair.a.send(pair.to_b, Message::new(b"count")).unwrap() {
            unsent -= 1;
        }
        pair.a.poll(&mut |_| {});
        pair.b.poll(&mut |message| buffers.extend((message == b"count").then_some(message.as_ptr())));
    }
    buffers.sort();
    buffers.dedup();
    buffers.len()
}

/// Restarts either end at each step of making a connection.
fn connections_half_made_leave_nothing_behind(pair: &Pair) {
    let before = descriptors().unwrap().len();
    for steps in 0..4 {
        for link in [&pair.a, &pair.b] {
            pair.a.restart().unwrap();
            for step in 0..=steps {
                pair.b.poll(&mut |_| {});
                // rxm looks at its connections only every 10 ms.
                thread::sleep(Duration::from_millis(11));
                if step < steps {
                    let _ = pair.a.send(pair.to_b, Message::new(b"connect"));
                    pair.a.poll(&mut |_| {});
                }
            }
            link.restart().unwrap();
            reconnect(pair);
        }
    }
    // A connection that lost to another may take a moment to close.
    pair.until(|_| descriptors().unwrap().len() <= before);
}
