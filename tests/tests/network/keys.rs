//! Keys are cached, and never used stale: the simulated link fails the test on a key that is not live.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Duration;

use osc::{Assert, Buffer, DynamicWindow, Error, LockKind, Window};
use osc_tests::sim::{Traffic, Weather, simulate};

use crate::in_rough_weather;

#[test]
fn a_cached_key_costs_no_round_trip_and_a_detach_takes_it_back() {
    in_rough_weather(3, |node| {
        let window = DynamicWindow::create_dynamic(node)?;
        let (epoch, next) = (window.lock_all()?, (node.rank + 1) % 3);
        let mut buffer = Buffer::<u64>::new(700)?;
        for round in 1..=10 {
            // The same address, under a new key.
            let region = window.attach(buffer)?;
            let there = node.all_gather(region.address())[next as usize];
            let put = || epoch.put(&[round; 700], next, there).and_then(|()| epoch.flush(next));
            assert_eq!(node.traffic(put)?.requests, 1, "the first access looks the key up");
            node.barrier();
            assert_eq!(node.traffic(put)?, Traffic { transfers: 1, ..Traffic::default() });
            node.barrier();
            buffer = window.detach(region)?;
            assert_eq!(*buffer, [round; 700]);
            node.barrier();
            assert!(matches!(put(), Err(Error::NotAttached { .. })));
            node.barrier();
        }
        epoch.unlock()?;
        Ok(window.free()?)
    });
}

#[test]
fn an_access_that_races_a_detach_lands_before_it_or_fails() {
    for seed in 1..=3 {
        let (done, landed) = (AtomicBool::new(false), AtomicU64::new(0));
        simulate(3, Weather::rough(seed), move |node| {
            let window = DynamicWindow::create_dynamic(node)?;
            let mut region = window.attach(Buffer::<u64>::new(4000)?)?;
            let there = node.all_gather(region.address())[0].index::<u64>(node.rank as usize / 2 * 2000);
            let epoch = window.lock_all_with(Assert::NO_CHECK)?;
            if node.rank == 0 {
                for _ in 0..25 {
                    let before = landed.load(Relaxed);
                    while landed.load(Relaxed) < before + 3 {
                        std::thread::sleep(Duration::from_micros(200));
                    }
                    let mut buffer = window.detach(region)?;
                    buffer.fill(0);
                    std::thread::sleep(Duration::from_millis(3));
                    assert!(buffer.iter().all(|&element| element == 0), "a put landed after the detach");
                    region = window.attach(buffer)?;
                }
                done.store(true, Relaxed);
            }
            for len in [1, 100, 2000].into_iter().cycle().take_while(|_| !done.load(Relaxed)) {
                match epoch.put(&vec![7u64; len], 0, there).and(epoch.flush(0)) {
                    Ok(()) => _ = landed.fetch_add(1, Relaxed),
                    Err(Error::NotAttached { rank: 0, .. }) => {}
                    Err(error) => return Err(error),
                }
            }
            epoch.unlock()?;
            Ok(window.free()?)
        });
    }
}

/// A real provider may answer a dead key by closing the connection, which other windows share.
#[test]
fn a_dropped_window_s_key_is_refused_without_going_stale() {
    simulate(2, Weather::rough(1), |node| {
        let window = Window::<u64>::allocate(node, 2000)?;
        if node.rank == 0 {
            node.barrier();
            drop(window);
            return Ok(());
        }
        let epoch = window.lock(LockKind::Shared, 0)?;
        let put = || epoch.put(&[1; 2000], 0, 0).and_then(|()| epoch.flush());
        put()?;
        node.barrier();
        assert_eq!(std::iter::repeat_with(put).find_map(Result::err), Some(Error::PeerLost { rank: 0 }));
        Ok(())
    });
}
