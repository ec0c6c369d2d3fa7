//! Kills a random rank at a random moment: no survivor hangs or crashes, and nothing is left.

use std::time::Duration;

use osc::{Buffer, DynamicWindow, Ending, Error, LockKind, Op, Result, Window, World};
use osc_tests::rng::Rng;
use osc_tests::{Ranks, Transport};

use crate::signal;

/// Every kind of call, for ever. A good share of the time goes to creation and free.
fn work(world: &World) -> Result<()> {
    let (next, last) = ((world.rank() + 1) % world.size(), (world.rank() + world.size() - 1) % world.size());
    let mut data = vec![1u64; 10_000];
    loop {
        let window = Window::<u64>::allocate(world, data.len())?;
        let epoch = window.fence()?;
        epoch.put(&data, next, 0)?;
        epoch.close()?;
        let epoch = window.lock(LockKind::Exclusive, 0)?;
        epoch.get(&mut data, 0, 0)?;
        epoch.unlock()?;
        let epoch = window.lock_all()?;
        epoch.accumulate_notify(&data[..2000], next, 0, Op::Max, 0)?;
        epoch.unlock()?;
        window.wait_notifications(0, 1)?;
        window.post(&[last])?;
        window.start(&[next])?.complete()?;
        window.wait()?;
        window.free()?;

        let window = DynamicWindow::create_dynamic(world)?;
        let region = window.attach(Buffer::<u64>::new(600)?)?;
        let addresses = world.all_gather(&region.address())?;
        let epoch = window.fence()?;
        epoch.put(&data[..600], next, addresses[next as usize])?;
        epoch.close()?;
        window.detach(region)?;
        window.free()?;
    }
}

/// Kills for each transport, of which there are 200. A job on the fabric takes far longer to start and to end.
const PLAN: [(Transport, u32); 8] = [
    (Transport::Mapped, 60),
    (Transport::HashMap, 24),
    (Transport::Copy, 40),
    (Transport::Mailbox, 52),
    (Transport::Fabric, 9),
    (Transport::TwoNodes, 9),
    (Transport::Rxm, 3),
    (Transport::ForcedModes, 3),
];

fn soak(share: u32) {
    let mut rng = Rng(share.into());
    for transport in PLAN.iter().flat_map(|&(transport, kills)| (share..kills).step_by(4).map(move |_| transport)) {
        let size = if transport == Transport::TwoNodes { 4 } else { 2 + rng.below(3) };
        let (victim, moment) = (rng.below(size), Duration::from_micros(rng.below(25_000) as u64));
        let ranks = Ranks::new(size as i32).on(transport).keep_going().deadline(Duration::from_secs(40));
        let job = ranks.env("OSC_PEER_TIMEOUT", "1").spawn(|world| {
            if transport.uses_fabric() {
                // Or every kill would fall in the loading of libfabric.
                Window::<u8>::allocate(world, 1)?.free()?;
            }
            if world.rank() as usize == victim {
                std::thread::spawn(move || {
                    std::thread::sleep(moment);
                    signal(std::process::id(), libc::SIGKILL);
                });
            }
            let error = work(world).expect_err("the work has no end");
            // Names for memory would outlive the job.
            let named = |line: &&String| line.contains("/dev/shm/") || line.contains("/SYSV");
            assert_eq!(osc_tests::process::mappings().iter().find(named), None);
            // A survivor that has left is lost too, so any rank may be named.
            assert!(matches!(error, Error::PeerLost { .. }), "{error}");
            Ok(())
        });
        let Some(mut job) = job else { continue };
        let mut expected = vec![Ending::Success; size];
        expected[victim] = Ending::Signal(libc::SIGKILL);
        assert_eq!(job.endings().to_vec(), expected, "on {transport:?} after {moment:?}\n{}", job.report());
    }
}

#[test]
fn first_quarter() {
    soak(0);
}

#[test]
fn second_quarter() {
    soak(1);
}

#[test]
fn third_quarter() {
    soak(2);
}

#[test]
fn fourth_quarter() {
    soak(3);
}
