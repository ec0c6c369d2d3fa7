//! Threads that share a window or an epoch.

use std::sync::mpsc;

use osc::{LockKind, Op, Result, Window, World};
use osc_tests::{Memory, Synchronisation, each_flavour, on_every_transport};

use crate::{assert_same, noise};

on_every_transport!(2 ranks:
    threads_share_each_kind_of_epoch,
    each_flush_covers_its_thread_s_operations,
    threads_lock_different_targets,
    threads_fence_different_windows,
);

fn in_threads(count: usize, body: impl Fn(usize) -> Result<()> + Sync) -> Result<()> {
    std::thread::scope(|scope| {
        let body = &body;
        let threads = Vec::from_iter((0..count).map(|thread| scope.spawn(move || body(thread))));
        threads.into_iter().try_for_each(|thread| thread.join().unwrap())
    })
}

/// The threads also race for the first use of the peer.
fn threads_share_each_kind_of_epoch(world: &World) -> Result<()> {
    Synchronisation::ALL.into_iter().try_for_each(|kind| {
        each_flavour!(world, usize, 5, in Memory::DISTINCT, |s| {
            let right = s.right();
            s.access(world, kind, right, |epoch| {
                in_threads(4, |thread| {
                    for _ in 0..20 {
                        epoch.accumulate(&[1usize], right, s.at(right, 4), Op::Sum)?;
                        epoch.fetch_and_op(1usize, right, s.at(right, 4), Op::Sum)?;
                    }
                    epoch.put(&[thread + 1], right, s.at(right, thread))
                })
            })?;
            assert_eq!(s.local.to_vec(), [1, 2, 3, 4, 160]);
            Ok(())
        })
    })
}

fn each_flush_covers_its_thread_s_operations(world: &World) -> Result<()> {
    const PART: usize = 80_000;
    each_flavour!(world, u8, 4 * PART, in Memory::DISTINCT, |s| {
        let (right, epoch) = (s.right(), s.lock_all()?);
        in_threads(4, |thread| {
            let at = s.at(right, thread * PART);
            for (turn, len) in [8, 3000, PART, 100].repeat(6).into_iter().enumerate() {
                let data = noise(turn * 4 + thread, len);
                epoch.put(data, right, at)?;
                epoch.flush(right)?;
                let request = epoch.rget(vec![0u8; len], right, at)?;
                if turn % 2 == 0 { epoch.flush(right) } else { epoch.flush_local_all() }?;
                assert!(request.test(), "the flush has not covered a get");
                assert_same(&request.wait()?, data);
            }
            Ok(())
        })?;
        epoch.unlock()
    })
}

fn threads_lock_different_targets(world: &World) -> Result<()> {
    const TURNS: i32 = 50;
    each_flavour!(world, i32, 1, in Memory::DISTINCT, |s| {
        in_threads(s.size() as usize, |thread| {
            (0..TURNS).try_for_each(|_| {
                let (rank, mut count) = (thread as i32, [0i32]);
                let epoch = s.lock(LockKind::Exclusive, rank)?;
                epoch.get(&mut count, rank, s.at(rank, 0))?;
                epoch.put(&[count[0] + 1], rank, s.at(rank, 0))?;
                epoch.unlock()
            })
        })?;
        s.barrier(world)?;
        assert_eq!(s.local.load(0)?, TURNS * s.size());
        Ok(())
    })
}

fn threads_fence_different_windows(world: &World) -> Result<()> {
    let windows = (0..4).map(|_| Window::<usize>::allocate(world, 2)).collect::<Result<Vec<_>>>()?;
    let right = (world.rank() + 1) % world.size();
    in_threads(4, |thread| {
        let (window, mut epoch) = (&windows[thread], windows[thread].fence()?);
        for round in 0..20 * (thread + 1) {
            epoch.put(&[round * 4 + thread], right, round % 2)?;
            epoch.fence()?;
            assert_eq!(window.local().load(round % 2)?, round * 4 + thread);
        }
        epoch.close()
    })?;
    windows.into_iter().try_for_each(|window| Ok(window.free()?))
}

mod three_ranks {
    use super::*;

    on_every_transport!(3 ranks: a_thread_that_waits_for_a_lock_holds_up_no_other);

    /// The last rank keeps its own lock until rank 0's main thread has been through an epoch on each other rank.
    fn a_thread_that_waits_for_a_lock_holds_up_no_other(world: &World) -> Result<()> {
        let (window, busy) = (Window::<u64>::allocate(world, 1)?, world.size() - 1);
        let held = (world.rank() == busy).then(|| window.lock(LockKind::Exclusive, busy)).transpose()?;
        world.barrier()?;
        if world.rank() == 0 {
            let (tell, told) = mpsc::channel();
            std::thread::scope(|threads| {
                let waiting = threads.spawn(|| {
                    tell.send(()).unwrap();
                    window.lock(LockKind::Exclusive, busy)?.fetch_and_op(1, busy, 0, Op::Sum)
                });
                // Nothing shows when that thread has begun to wait. If it is late, the case is only weaker.
                told.recv().unwrap();
                std::thread::sleep(std::time::Duration::from_millis(100));
                for rank in 0..busy {
                    let (epoch, mut old) = (window.lock(LockKind::Exclusive, rank)?, [9]);
                    epoch.scope(|scope| scope.get_accumulate(&[1], &mut old, rank, 0, Op::Sum))?;
                    epoch.unlock()?;
                    assert_eq!(old, [0]);
                }
                world.barrier()?;
                waiting.join().unwrap().map(drop)
            })?;
        } else {
            world.barrier()?;
        }
        drop(held);
        window.fence()?.close()?;
        assert_eq!(window.local().load(0)?, 1);
        Ok(window.free()?)
    }
}
