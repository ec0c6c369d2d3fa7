//! What a job must not pay for: threads, libraries, allocations and system calls.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::time::Duration;

use osc::{Buffer, DynamicWindow, Epoch, Holds, LockKind, Op, Rank, Result, Window, World};
use osc_tests::{Memory, Ranks, Subject, Synchronisation, Transport, each_flavour, process};

use crate::until;

thread_local!(static ALLOCATIONS: Cell<u64> = const { Cell::new(0) });

struct Counting;

// SAFETY: the system's allocator does the work.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: the caller's promise.
        unsafe { System.alloc(layout) }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: the caller's promise.
        unsafe { System.alloc_zeroed(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: the caller's promise.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

const MAPPABLE: [Memory; 6] =
    [Memory::Allocated, Memory::Shared, Memory::Buffer, Memory::Vec, Memory::Scope, Memory::DynamicBuffer];

const LEN: usize = 1 << 17;

fn operations<T: Holds<u64>>(epoch: &Epoch<'_, T>, rank: Rank, at: T::Offset, large: &mut [u64]) -> Result<()> {
    for len in [1, large.len()] {
        epoch.put(&large[..len], rank, at)?;
        epoch.get(&mut large[..len], rank, at)?;
        epoch.accumulate(&large[..len], rank, at, Op::Sum)?;
    }
    epoch.fetch_and_op(1u64, rank, at, Op::Sum)?;
    epoch.compare_and_swap(1u64, 2, rank, at)?;
    epoch.put_notify(&[1u64], rank, at, 0)
}

/// Passive epochs on `target`, and then active ones on `alone`, a window of one rank, so that nothing has to wait.
fn fast_paths<T: Holds<u64>>(s: &Subject<'_, T, u64>, alone: &Window<u64>, large: &mut [u64]) -> Result<()> {
    let (target, at) = (s.right(), s.at(s.right(), 0));
    for kind in [LockKind::Shared, LockKind::Exclusive] {
        let epoch = s.lock(kind, target)?;
        operations(&epoch, target, at, large)?;
        epoch.flush().and(epoch.flush_local()).and(epoch.unlock())?;
    }
    let epoch = s.lock_all()?;
    operations(&epoch, target, at, large)?;
    epoch.flush(target).and(epoch.flush_all()).and(epoch.flush_local_all()).and(epoch.unlock())?;
    alone.fence()?.put(&[1], 0, 0)?;
    alone.fence()?.close()?;
    alone.post(&[0])?;
    alone.start(&[0])?.put(&[1], 0, 0)?;
    alone.wait()
}

#[test]
fn mapped_paths_make_no_allocation_and_no_system_call() {
    for transport in [Transport::Mapped, Transport::HashMap] {
        Ranks::new(2).on(transport).run(|world| {
            let alone = Window::allocate(&world.split(world.rank(), 0)?, 1)?;
            each_flavour!(world, u64, LEN, in MAPPABLE, |s| {
                if s.rank() == 0 {
                    let mut large = vec![1; LEN];
                    let mut run = || fast_paths(s, &alone, &mut large);
                    assert_eq!(process::count_calls(&mut run, || ALLOCATIONS.get())?, (0, 0));
                }
                Ok(())
            })?;
            Ok(alone.free()?)
        });
    }
}

/// The same instruments, on something that does both.
#[test]
fn allocations_and_system_calls_would_be_seen() {
    Ranks::new(1).run(|_| {
        let mut run = || {
            std::hint::black_box(Box::new(std::os::unix::process::parent_id()));
            Ok(())
        };
        assert_eq!(process::count_calls(&mut run, || ALLOCATIONS.get())?, (1, 1));
        Ok(())
    });
}

/// Ranks that wait for each other may yield and sleep, but allocate only once a wait has lasted 100 ms.
#[test]
fn active_epochs_between_ranks_make_no_allocation() {
    Ranks::new(2).run(|world| {
        let (window, other) = (Window::<u64>::allocate(world, 1)?, 1 - world.rank());
        let mut allocating = 0;
        for _ in 0..200 {
            let (before, start) = (ALLOCATIONS.get(), std::time::Instant::now());
            window.fence()?.put(&[1], other, 0)?;
            window.fence()?.close()?;
            window.post(&[other])?;
            window.start(&[other])?.put(&[1], other, 0)?;
            window.wait()?;
            allocating += u32::from(ALLOCATIONS.get() != before && start.elapsed() < Duration::from_millis(100));
        }
        assert!(allocating <= 1, "{allocating} rounds have allocated, where only the first may make its peer");
        Ok(window.free()?)
    });
}

fn agents() -> Vec<(String, std::path::PathBuf)> {
    process::threads().into_iter().filter(|thread| ["osc-mailbox", "osc-network"].contains(&&*thread.0)).collect()
}

fn has_libfabric() -> bool {
    process::mappings().iter().any(|line| line.contains("libfabric.so"))
}

fn exchange(world: &World, memories: &[Memory]) -> Result<()> {
    each_flavour!(world, u64, 1, in memories, |s| {
        let right = s.right();
        Synchronisation::ALL.into_iter().try_for_each(|kind| {
            s.access(world, kind, right, |epoch| epoch.accumulate(&[1u64], right, s.at(right, 0), Op::Sum))
        })
    })
}

#[test]
fn one_node_starts_an_agent_only_for_private_memory_and_never_loads_libfabric() {
    Ranks::new(2).run(|world| {
        let threads = process::threads().len();
        exchange(world, &MAPPABLE)?;
        exchange(&world.split(world.rank(), 0)?, Memory::ALL)?;
        assert_eq!(process::threads().len(), threads);
        exchange(world, Memory::ALL)?;
        assert_eq!(process::threads().len(), threads + 1);
        until(|| Ok(agents().len() == 1))?;
        assert!(!has_libfabric());
        Ok(())
    });
}

/// An agent that slept through a while has used no processor time and has not been woken. A spinning or polling one
/// never does, and the job's deadline ends the test.
#[test]
fn an_idle_agent_sleeps() {
    for transport in [Transport::Mailbox, Transport::Fabric] {
        Ranks::new(2).on(transport).deadline(Duration::from_secs(60)).run(|world| {
            let window = DynamicWindow::create_dynamic(world)?;
            let addresses = world.all_gather(&window.attach(Buffer::<u64>::new(1)?)?.address())?;
            let other = 1 - world.rank();
            window.lock(LockKind::Exclusive, other)?.put(&[1u64], other, addresses[other as usize])?;
            world.barrier()?;
            assert_eq!(has_libfabric(), transport == Transport::Fabric);
            until(|| Ok(agents().len() == 1))?;
            let usage = || {
                let read = |name| std::fs::read_to_string(agents()[0].1.join(name)).unwrap();
                let (stat, status) = (read("stat"), read("status"));
                let state_and_times = [2, 13, 14].map(|field| stat.split(' ').nth(field).unwrap().to_owned());
                (state_and_times, String::from_iter(status.lines().filter(|line| line.contains("ctxt_switches"))))
            };
            until(|| {
                let before = usage();
                std::thread::sleep(Duration::from_millis(300));
                Ok(before.0[0] == "S" && usage() == before)
            })?;
            world.barrier()?;
            Ok(window.free()?)
        });
    }
}
