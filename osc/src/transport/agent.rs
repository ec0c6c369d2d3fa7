//! The threads that serve a process's windows while its own threads are elsewhere.
//!
//! An agent sleeps until a message comes. While a user thread is polling it stands back instead: it only naps, so
//! that arrivals wake nobody. It never calls MPI, and takes no signals.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use super::gathering::Gathering;
use super::link::Link;
use super::mailbox;
use super::node::Neighbour;
use super::port::Port;
use crate::invariant::abort_on_panic;
use crate::{Error, Result};

/// How long an agent stands back before it looks whether the user thread is still polling.
const NAP: Duration = Duration::from_micros(250);

/// Each look takes the core from that thread, so naps grow to this while it does nothing but poll.
const LONGEST_NAP: Duration = Duration::from_millis(2);

/// Requests come in bursts, so an agent keeps polling this long after one.
const LINGER: Duration = Duration::from_micros(20);

const FOREVER: Duration = Duration::from_secs(3600);

/// Starts the mailbox's agent, which lives as long as the process.
pub(super) fn for_mailbox(port: Arc<Port>, me: &'static Neighbour) -> Result<()> {
    let agent = move || {
        let look = || {
            let round = port.serve();
            (!round.worked).then(|| soonest(round.again, port.for_mailbox.tick()))
        };
        let nap = |nap| mailbox::sleep(me, true, || Some(nap));
        run(&port, &port.for_mailbox, || false, nap, |_| mailbox::sleep(me, false, look));
    };
    spawn("osc-mailbox", agent).map(drop)
}

/// Starts the network's agent, which ends when `stop` is set and the link is woken.
pub(super) fn for_link(port: Arc<Port>, link: Arc<dyn Link>, stop: Arc<AtomicBool>) -> Result<JoinHandle<()>> {
    spawn("osc-network", move || {
        run(&port, &port.for_network, || stop.load(Relaxed), thread::sleep, |limit| link.wait(limit))
    })
}

fn soonest(first: Option<Duration>, second: Option<Duration>) -> Duration {
    first.unwrap_or(FOREVER).min(second.unwrap_or(FOREVER))
}

fn run(port: &Port, gathering: &Gathering, stop: impl Fn() -> bool, nap: impl Fn(Duration), sleep: impl Fn(Duration)) {
    let (mut polls, mut last_work) = (port.polls.load(Relaxed), None::<Instant>);
    let mut last_nap = Duration::ZERO;
    while !stop() {
        let batches_due = gathering.tick();
        let seen = std::mem::replace(&mut polls, port.polls.load(Relaxed));
        if seen != polls {
            let unbroken = u128::from(polls.wrapping_sub(seen)) * 4 > last_nap.as_micros();
            last_nap = if unbroken { (last_nap * 2).clamp(NAP, LONGEST_NAP) } else { NAP };
            let napped = Instant::now();
            nap(last_nap);
            // A nap is cut short when a neighbour has waited too long.
            if napped.elapsed() >= last_nap {
                continue;
            }
        }
        last_nap = Duration::ZERO;
        let round = port.serve();
        if round.worked {
            last_work = Some(Instant::now());
        } else if last_work.is_some_and(|at| at.elapsed() < LINGER) {
            // A yield would give a computing thread the core for a whole time slice.
            std::hint::spin_loop();
        } else {
            sleep(soonest(round.again, batches_due));
        }
    }
}

fn spawn(name: &str, body: impl FnOnce() + Send + 'static) -> Result<JoinHandle<()>> {
    let agent = move || {
        ask_for_short_slices();
        abort_on_panic("running the progress agent", body);
    };
    let spawned = shm_segment::spawn_without_signals(name, agent);
    spawned.map_err(|error| Error::system("starting the progress agent", error))
}

/// From Linux 6.12, a thread with shorter slices preempts a computing one as soon as it wakes. It needs no
/// privilege and gains no CPU time; older kernels ignore it.
fn ask_for_short_slices() {
    // SAFETY: the attributes are plain data of the size given, and only this thread's are changed.
    unsafe {
        let (mut attributes, size) = (std::mem::zeroed::<libc::sched_attr>(), size_of::<libc::sched_attr>());
        if libc::syscall(libc::SYS_sched_getattr, 0, &raw mut attributes, size, 0) == 0
            && attributes.sched_policy == libc::SCHED_OTHER as u32
        {
            attributes.sched_runtime = 100_000;
            libc::syscall(libc::SYS_sched_setattr, 0, &raw const attributes, 0);
        }
    }
}
