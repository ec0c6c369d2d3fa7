//! What the busiest rank pays for each call that concerns all ranks, with one rank to a node.

use std::time::Duration;

use osc_exchange::{FAN_OUT, LockMode, Rank};

use crate::job::{Job, LATENCY, TOKEN, Weather};
use crate::random::Random;

/// Counts, each of the rank that has the most.
struct Cost {
    messages: usize,
    connections: usize,
}

/// Runs `body` on a new job, and prints a row. The memory is the mean of what the ranks keep afterwards.
fn cost(ranks: Rank, name: &str, body: impl FnOnce(&mut Job)) -> Cost {
    let mut job = Job::new(ranks, 1, Weather::default(), Random::new(0));
    let mut took = Duration::ZERO;
    let memory = allocation_counter::measure(|| {
        body(&mut job);
        took = job.now();
        job.run_for(Duration::from_secs(10));
    });
    assert!(job.is_at_rest());
    let messages = (0..ranks).map(|rank| job.sent(rank).messages).max().unwrap();
    let bytes = (0..ranks).map(|rank| job.sent(rank).bytes).max().unwrap();
    let connections = (0..ranks).map(|rank| job.call(rank, |protocol| protocol.processes().count())).max().unwrap();
    let (kept, hops) = (memory.bytes_current / i64::from(ranks), took.as_nanos() / LATENCY.as_nanos());
    println!(
        "{ranks:6} ranks, {name:19} {messages:4} messages, {connections:2} connections, {bytes:5} bytes sent, \
         {kept:5} kept, {hops} hops"
    );
    Cost { messages, connections }
}

fn await_pass(job: &mut Job, rank: Rank, mut meanwhile: impl FnMut(&mut Job)) {
    while job.call(rank, |protocol| protocol.lock_all_outcome(TOKEN)) != Some(Ok(())) {
        assert!(job.now() < Duration::from_secs(60), "a lock_all hangs");
        meanwhile(job);
        job.run_for(LATENCY);
    }
}

fn all_lock_all(job: &mut Job) {
    let ranks = 0..job.shared.len() as Rank;
    ranks.clone().for_each(|rank| job.call(rank, |protocol| protocol.lock_all(TOKEN)));
    ranks.clone().for_each(|rank| await_pass(job, rank, |_| {}));
    ranks.for_each(|rank| job.call(rank, |protocol| protocol.unlock_all(TOKEN)));
}

/// The last lock of each subtree is the worst to find taken, and each writer leaves only once it is waited for.
fn lock_all_past_writers(job: &mut Job) {
    let ranks = job.shared.len();
    let mut writers = Vec::from_iter((0..ranks).rev().step_by(ranks.div_ceil(64)));
    for &rank in &writers {
        job.shared[rank].lock.borrow_mut().request(LockMode::Exclusive);
    }
    job.call(0, |protocol| protocol.lock_all(TOKEN));
    await_pass(job, 0, |job| {
        if let Some(rank) = writers.pop_if(|&mut rank| job.shared[rank].lock.borrow().is_contended()) {
            job.shared[rank].lock.borrow_mut().release(LockMode::Exclusive);
        }
    });
    job.call(0, |protocol| protocol.unlock_all(TOKEN));
}

fn all_wait_for_a_second(job: &mut Job) {
    for _ in 0..10 {
        for rank in 0..job.shared.len() as Rank {
            assert_eq!(job.call(rank, |protocol| protocol.watch_all(TOKEN)), None);
        }
        job.run_for(Duration::from_millis(100));
    }
}

fn barrier(job: &mut Job) {
    let ranks = job.shared.len() as Rank;
    for round in 0..ranks.ilog2() {
        for rank in 0..ranks {
            job.call(rank, |protocol| {
                let channel = protocol.channel(TOKEN, (rank + (1 << round)) % ranks).unwrap();
                protocol.arrive(channel, round as u8, 0).unwrap();
            });
        }
        job.run_for(LATENCY);
        assert!(job.shared.iter().all(|shared| shared.rounds.get() >> round == 1));
    }
}

#[test]
fn no_rank_pays_more_than_a_logarithm() {
    let mut sizes: Vec<Rank> = vec![16, 256, 4096];
    if crate::is_full() {
        sizes.push(65_536);
    } else {
        eprintln!("skipped: 65,536 ranks are slow: set OSC_TEST_FULL=1");
    }
    let edges = FAN_OUT + 1;
    for ranks in sizes {
        let depth = ranks.ilog(FAN_OUT as Rank) as usize;
        let all = cost(ranks, "lock_all by all:", all_lock_all);
        assert!(all.connections <= edges && all.messages <= edges * 3);
        let contended = cost(ranks, "past 64 writers:", lock_all_past_writers);
        assert!(contended.connections <= edges && contended.messages <= edges * 2 * FAN_OUT * depth);
        let waiting = cost(ranks, "1 s of waiting:", all_wait_for_a_second);
        assert!(waiting.connections <= edges && waiting.messages <= edges * 8);
        let fence = cost(ranks, "barrier:", barrier);
        assert!(fence.connections < 4 * depth && fence.messages == 2 * depth);
    }
}
