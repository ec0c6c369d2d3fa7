//! Memory, descriptors, mappings and threads stay flat.

use std::sync::Arc;

use osc::internal::Heap;
use osc::internal::transport::port::Port;
use osc::{Buffer, DynamicWindow, Op, Result, Window, World};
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
