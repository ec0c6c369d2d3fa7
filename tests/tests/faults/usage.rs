//! Memory, descriptors, mappings and threads stay flat.

use std::sync::Arc;

use osc::internal::Heap;
use osc::internal::transport::port::Port;
use osc::{Assert, Buffer, DynamicWindow, Op, Result, Window, World};
use osc_tests::{Ranks, Transport, process};

/// What this process holds. Memory is in KiB.
#[derive(Debug)]
pub struct Usage {
    descriptors: usize,
    threads: usize,
    mappings: usize,
    private: u64,
    shared: u64,
}

impl Usage {
    /// Collective, so that the other ranks have left the windows that have ended.
    pub fn take(world: &World) -> Result<Self> {
        world.barrier()?;
        osc::internal::reap();
        Heap::global()?.trim();
        let (descriptors, threads, mappings) =
            (process::descriptors(), process::threads().len(), process::mappings().len());
        let usage = Self {
            descriptors,
            threads,
            mappings,
            private: process::status("RssAnon"),
            shared: process::heap_bytes() / 1024,
        };
        world.barrier().map(|()| usage)
    }

    /// Allocators and providers may still reach a new peak, by up to `slack` KiB.
    #[track_caller]
    pub fn assert_as(&self, before: &Self, slack: u64) {
        let flat = (self.descriptors, self.threads) == (before.descriptors, before.threads)
            && self.mappings <= before.mappings + 8
            && self.private <= before.private + slack
            && self.shared <= before.shared + 64;
        assert!(flat, "{before:?} has become {self:?}");
    }
}

fn cycle(world: &World, round: usize) -> Result<()> {
    let next = (world.rank() + 1) % world.size();
    if round % 4 == 3 {
        let window = DynamicWindow::create_dynamic(world)?;
        window.attach(Buffer::<u64>::new(600)?)?;
        return Ok(window.free()?);
    }
    let window = Window::<u64>::allocate(world, 1 + round % 4 * 600)?;
    let epoch = window.fence()?;
    epoch.accumulate(&[1], next, 0, Op::Sum)?;
    epoch.close()?;
    assert_eq!(window.local().load(0)?, 1);
    Ok(window.free()?)
}

#[test]
fn ten_thousand_windows_leave_nothing() {
    for transport in [Transport::Mapped, Transport::Mailbox, Transport::Fabric] {
        let cycles = if transport == Transport::Mapped || osc_tests::full() { 10_000 } else { 2000 };
        Ranks::new(2).on(transport).run(|world| {
            (0..200).try_for_each(|round| cycle(world, round))?;
            let network = Port::global().open_network().as_ref().map(Arc::downgrade);
            assert_eq!(network.is_some(), transport.uses_fabric());
            let before = Usage::take(world)?;
            (0..cycles).try_for_each(|round| cycle(world, round))?;
            Usage::take(world)?.assert_as(&before, 512);

            let Some(network) = network else { return Ok(()) };
            assert_eq!(network.strong_count(), 1, "the network has been reopened, or a window has kept it");
            osc::shutdown();
            assert_eq!(network.strong_count(), 0);
            let closed = Usage::take(world)?;
            assert!(closed.descriptors < before.descriptors && closed.threads < before.threads);
            cycle(world, 0)
        });
    }
}

#[test]
fn a_flood_of_accumulates_takes_bounded_memory() {
    for transport in [Transport::Mailbox, Transport::Fabric] {
        Ranks::new(3).on(transport).run(|world| {
            let window = Window::<u64>::allocate(world, 4096)?;
            let epoch = window.lock_all()?;
            let before = process::status("VmHWM");
            // 64 MiB from each rank, with no flush.
            (1..=2048).try_for_each(|round| epoch.accumulate(&[round; 4096], 0, 0, Op::Replace))?;
            epoch.unlock()?;
            world.barrier()?;
            let grown = process::status("VmHWM") - before;
            assert!(grown < 16 << 10, "the peak has grown by {grown} KiB");
            assert_eq!(window.local().load(4095)?, if world.rank() == 0 { 2048 } else { 0 });
            Ok(window.free()?)
        });
    }
}

#[test]
fn windows_share_their_message_buffers() {
    const LEN: usize = 7500;
    for transport in [Transport::Mailbox, Transport::Fabric] {
        Ranks::new(4).on(transport).run(|world| {
            let windows = (0..100).map(|_| Window::<u64>::allocate(world, LEN)).collect::<Result<Vec<_>>>()?;
            let use_once = |window: &Window<u64>| {
                let epoch = window.lock_all_with(Assert::NO_CHECK)?;
                for rank in 0..world.size() {
                    epoch.get_accumulate(&[1; LEN], &mut [0; LEN], rank, 0, Op::Sum)?;
                }
                epoch.unlock().and(world.barrier())
            };
            // The first half fills the buffers that all share.
            windows[..50].iter().try_for_each(use_once)?;
            let before = process::status("RssAnon");
            windows[50..].iter().try_for_each(use_once)?;
            // A buffer for each window and peer would be over 2 MiB on the mailbox, and 8 MiB on the network.
            let grown = process::status("RssAnon").saturating_sub(before);
            assert!(grown < 1 << 10, "private memory has grown by {grown} KiB");
            windows.into_iter().try_for_each(|window| Ok(window.free()?))
        });
    }
}

#[test]
fn an_abandoned_window_s_memory_comes_back_while_the_network_is_open() {
    const LEN: usize = 2 << 20;
    // The other rank has the key. It gives that back, or else is killed.
    for is_killed in [false, true] {
        let ranks = Ranks::new(2).on(Transport::Fabric).keep_going().env("OSC_PEER_TIMEOUT", "1");
        let job = ranks.spawn(|world| {
            let (window, _keeps_network_open) =
                (Window::<u64>::allocate(world, LEN)?, Window::<u64>::allocate(world, 1)?);
            if world.rank() == 1 {
                window.lock(osc::LockKind::Shared, 0)?.put(&vec![1; LEN], 0, 0)?;
            }
            world.barrier()?;
            if world.rank() == 0 {
                // It must be dead by the drop, or it would answer.
                assert!(!is_killed || world.barrier().is_err());
                assert!(process::heap_bytes() >= 8 * LEN as u64);
                drop(window);
                while process::heap_bytes() > LEN as u64 {
                    std::thread::sleep(std::time::Duration::from_millis(10));
                    Heap::global()?.trim();
                }
            } else if is_killed {
                crate::signal(std::process::id(), libc::SIGKILL);
            }
            assert_eq!(world.barrier().is_err(), is_killed);
            Ok(())
        });
        let Some(mut job) = job else { continue };
        let other = if is_killed { osc::Ending::Signal(libc::SIGKILL) } else { osc::Ending::Success };
        assert_eq!(job.endings().to_vec(), [osc::Ending::Success, other], "{}", job.report());
    }
}
