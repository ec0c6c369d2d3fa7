//! Two links on loopback, whose connection is broken again and again under [`Traffic`] in both directions.
//!
//! After each break every slot must be written and read back, so no transfer stays pending and the links reconnect by
//! themselves. At the end no send, receive or descriptor may be missing. `OSC_TEST_BREAKS` sets the number of breaks.

use std::os::fd::BorrowedFd;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicUsize};
use std::time::{Duration, Instant};
use std::{env, thread};

use rustix::net::{Shutdown, connect_unspec, shutdown};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use super::restart::{assert_aborted, receive_buffers};
use super::suite::Pair;
use super::traffic::{MEMORY, Progress, Traffic};
use super::{isolated, native_tcp};
use crate::transport::fabric::limits::RECEIVES;
use crate::transport::fabric::link::TAG;
use crate::transport::fabric::{open, sockets};
use crate::transport::link::Direction;

const PATIENCE: Duration = Duration::from_secs(10);

pub fn breaks() -> usize {
    env::var("OSC_TEST_BREAKS").map_or(28, |count| count.parse().unwrap())
}

/// Breaks the connections between the pair at one end, or at both: by a reset, or as if that end had closed them.
pub fn break_sockets(pair: &Pair, choice: usize) {
    let listeners = [&pair.a, &pair.b].map(|link| sockets::parse(&link.address()[TAG..]).unwrap());
    let is_chosen = |fd: BorrowedFd<'_>| {
        let Some(peer) = sockets::peer_address(fd) else { return false };
        let accepted = listeners.iter().any(|&listener| sockets::is_bound_to(fd, listener));
        let connected = listeners.contains(&peer);
        [accepted, connected, accepted || connected][choice % 3]
    };
    for fd in sockets::descriptors().unwrap() {
        if let Some(socket) = sockets::duplicate_if(fd, is_chosen) {
            // Either call fails if the connection has broken. The first sends a reset, but only the second makes this
            // end readable, as a reset that comes from the network does.
            if choice % 4 != 3 {
                let _ = connect_unspec(&socket);
            }
            let _ = shutdown(&socket, Shutdown::Both);
        }
    }
}

fn restart_one(pair: &Pair, choice: usize) {
    [&pair.a, &pair.b][choice % 2].restart().unwrap();
}

/// Whether each end, in time, has a message arrive and each slot read back twice, so once from start to finish.
fn recovers(progress: &[Progress; 2]) -> bool {
    let deadline = Instant::now() + PATIENCE;
    let counters = progress.iter().flat_map(|end| end.checks.iter().chain([&end.messages]));
    let goals = Vec::from_iter(counters.map(|counter| (counter, counter.load(SeqCst) + 2)));
    while goals.iter().any(|(counter, goal)| counter.load(SeqCst) < *goal) {
        if Instant::now() > deadline {
            return false;
        }
        thread::sleep(Duration::from_micros(200));
    }
    true
}

/// Runs until `stop` is set, and then until neither end is busy.
fn drive(mut traffic: Traffic<'_>, stop: &AtomicBool, busy: &AtomicUsize) {
    while !stop.load(SeqCst) {
        traffic.post();
        traffic.poll();
    }
    let deadline = Instant::now() + PATIENCE;
    let mut counted = true;
    while busy.load(SeqCst) > 0 || !traffic.is_idle() {
        assert!(Instant::now() < deadline, "operations never ended: {}", traffic.describe());
        traffic.poll();
        if counted && traffic.is_idle() {
            counted = false;
            busy.fetch_sub(1, SeqCst);
        }
    }
}

fn survives(provider: &str, disturb: fn(&Pair, usize)) {
    isolated(&[("FI_PROVIDER", provider)], || {
        // SAFETY: it installs no handler. A C program would die of this signal, which Rust ignores.
        unsafe { libc::signal(libc::SIGPIPE, libc::SIG_DFL) };
        let mut memories = [vec![0; MEMORY], vec![0; MEMORY]];
        let pair = Pair::new(&|| open().unwrap());
        let ways = [Pair::of(&pair.a, &pair.b), Pair::of(&pair.b, &pair.a)];
        let regions = [ways[0].expose(&mut memories[1]), ways[1].expose(&mut memories[0])];
        let exposed = memories.each_mut().map(|memory| AtomicPtr::new(memory.as_mut_ptr()));
        pair.exchange(&[vec![0]]);
        let descriptors = sockets::descriptors().unwrap().len();
        let (progress, stop, busy) = (<[Progress; 2]>::default(), AtomicBool::new(false), AtomicUsize::new(2));
        thread::scope(|scope| {
            for end in 0..2 {
                let (way, region, exposed, progress) = (&ways[end], &regions[end], &exposed[end], &progress[end]);
                let (stop, busy) = (&stop, &busy);
                scope.spawn(move || {
                    // SAFETY: the memory outlives the scope, and is the one registered with this end.
                    let traffic = unsafe { Traffic::new(way, region, exposed.load(SeqCst), progress) };
                    drive(traffic, stop, busy);
                });
            }
            let stalled = (0..breaks()).find(|&count| {
                disturb(&pair, count);
                // Some come while the next connection is being made.
                if count % 5 == 0 {
                    thread::sleep(Duration::from_micros(50 << (count / 5 % 10)));
                    disturb(&pair, count / 5);
                }
                !recovers(&progress)
            });
            stop.store(true, SeqCst);
            assert_eq!(stalled, None, "traffic stopped after this break: {progress:?}");
        });
        for end in &progress {
            assert!(end.failed_writes.load(SeqCst) + end.failed_reads.load(SeqCst) > 0, "no break hit a transfer");
        }
        assert_eq!(ways.each_ref().map(receive_buffers), [RECEIVES; 2]);
        assert_eq!(sockets::descriptors().unwrap().len(), descriptors);
    });
}

#[test]
fn native_tcp_survives_resets() {
    survives(native_tcp(), break_sockets);
}

#[test]
fn rxm_survives_resets() {
    survives("tcp;ofi_rxm", break_sockets);
}

#[test]
fn native_tcp_survives_restarts() {
    if native_tcp() == "net" && env::var_os("OSC_TEST_BREAKS").is_none() {
        return crate::invariant::say(format_args!(
            "skipped restarts under traffic on net: one in several hundred crashes or stalls it; \
             OSC_TEST_BREAKS=1000 shows that"
        ));
    }
    survives(native_tcp(), restart_one);
}

#[test]
fn rxm_survives_restarts() {
    survives("tcp;ofi_rxm", restart_one);
}

#[test]
fn a_restart_that_fails_aborts() {
    isolated(&[("FI_PROVIDER", native_tcp())], || {
        let pair = Pair::new(&|| open().unwrap());
        let (mut memory, mut copy) = ([1; 8], [0; 8]);
        let region = pair.expose(&mut memory);
        let told = pair.start(Direction::Read, &mut copy, &region, 0);
        setrlimit(Resource::Nofile, Rlimit { current: Some(0), ..getrlimit(Resource::Nofile) }).unwrap();
        let error = pair.a.restart().unwrap_err().to_string();
        assert!(error.contains("Too many open files"), "{error}");
        assert_aborted(&pair, &told);
    });
}
