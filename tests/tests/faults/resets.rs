//! Connections that are reset between live ranks lose nothing, and repeat nothing.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Duration;

use osc::{LockKind, Op, Result, Window, World};
use osc_tests::{Ranks, Transport};

/// In elements: long enough for a put and a get to be direct transfers from the caller's buffer.
const LONG: usize = 20_000;

/// Where things are in the window.
const FETCHED: usize = 0;
const LOCKED: usize = 1;
const POSTED: usize = 2;
const SUMS: usize = 3;
const COPIED: usize = SUMS + LONG;

/// Resets this process's TCP connections, all of which lead to the other rank. Gives how many there were.
fn reset_connections() -> usize {
    let entries = std::fs::read_dir("/proc/self/fd").unwrap().flatten();
    let descriptors = Vec::from_iter(entries.filter_map(|entry| entry.file_name().to_str()?.parse::<i32>().ok()));
    descriptors.into_iter().filter(|&descriptor| reset(descriptor)).count()
}

fn reset(descriptor: i32) -> bool {
    // SAFETY: the addresses are plain data of the size given. The calls use a duplicate, which is closed, so they do no
    // harm if the provider closes its own descriptor meanwhile.
    unsafe {
        let socket = libc::dup(descriptor);
        let mut peer = std::mem::zeroed::<libc::sockaddr_storage>();
        let mut len = size_of_val(&peer) as libc::socklen_t;
        let is_connected = libc::getpeername(socket, (&raw mut peer).cast(), &mut len) == 0
            && matches!(peer.ss_family.into(), libc::AF_INET | libc::AF_INET6);
        if is_connected {
            // The first call sends a reset, and the second wakes this end as one from the network would.
            let nowhere = libc::sockaddr { sa_family: libc::AF_UNSPEC as _, sa_data: [0; 14] };
            libc::connect(socket, &nowhere, size_of_val(&nowhere) as _);
            libc::shutdown(socket, libc::SHUT_RDWR);
        }
        libc::close(socket);
        is_connected
    }
}

/// One of each kind of operation and synchronisation, all of which count.
fn round(window: &Window<u64>, other: i32, number: u64, steps: &AtomicU64) -> Result<()> {
    let step = || steps.fetch_add(1, Relaxed);
    let epoch = window.lock_all()?;
    assert_eq!(epoch.fetch_and_op(1, other, FETCHED, Op::Sum)?, number);
    step();
    epoch.accumulate(&[1; LONG], other, SUMS, Op::Sum)?;
    epoch.put(&[number; LONG], other, COPIED)?;
    epoch.flush(other)?;
    step();
    let mut back = vec![0; 2 * LONG];
    epoch.get(&mut back, other, SUMS)?;
    assert!(back[..LONG] == [number + 1; LONG] && back[LONG..] == [number; LONG], "in round {number}");
    epoch.unlock()?;
    step();

    let epoch = window.lock(LockKind::Exclusive, 0)?;
    epoch.put(&[epoch.fetch_and_op(0, 0, LOCKED, Op::NoOp)? + 1], 0, LOCKED)?;
    epoch.unlock()?;
    step();

    window.post(&[other])?;
    let epoch = window.start(&[other])?;
    epoch.accumulate(&[1], other, POSTED, Op::Sum)?;
    epoch.complete()?;
    window.wait()?;
    assert_eq!(window.local().load(POSTED)?, number + 1);
    step();
    window.fence()?.close()
}

fn count_through_resets(world: &World, wanted: u64) -> Result<()> {
    let window = Window::<u64>::allocate(world, COPIED + LONG)?;
    let (steps, resets, is_over) = (AtomicU64::new(0), AtomicU64::new(0), AtomicBool::new(false));
    let mut rounds = 0;
    std::thread::scope(|threads| {
        threads.spawn(|| {
            // Each reset follows some progress, at a moment that varies.
            while !is_over.load(Relaxed) {
                let before = steps.load(Relaxed);
                while steps.load(Relaxed) == before && !is_over.load(Relaxed) {
                    std::thread::sleep(Duration::from_micros(100 + before % 7 * 100));
                }
                resets.fetch_add((reset_connections() != 0).into(), Relaxed);
            }
        });
        let outcome = (|| {
            while world.all_gather(&resets.load(Relaxed))?.iter().sum::<u64>() < wanted {
                round(&window, 1 - world.rank(), rounds, &steps)?;
                rounds += 1;
            }
            Ok::<_, osc::Error>(())
        })();
        is_over.store(true, Relaxed);
        outcome
    })?;
    let found = window.local().to_vec();
    assert_eq!(found[..SUMS], [rounds, if world.rank() == 0 { 2 * rounds } else { 0 }, rounds]);
    assert!(found[SUMS..COPIED] == [rounds; LONG]);
    Ok(window.free()?)
}

fn on(transport: Transport, resets: u64) {
    let ranks = Ranks::new(2).on(transport).deadline(Duration::from_secs(60 + resets / 2));
    ranks.run(|world| count_through_resets(world, resets));
}

#[test]
fn totals_are_exact_through_a_thousand_resets() {
    on(Transport::Fabric, 1000);
}

#[test]
fn totals_are_exact_on_rxm() {
    on(Transport::Rxm, if osc_tests::full() { 1000 } else { 50 });
}

#[test]
#[ignore = "needs libfabric 2: tests/run full"]
fn totals_are_exact_on_libfabric_2() {
    on(Transport::Fabric2, 1000);
}
