//! Passive-target synchronisation.

use osc::{Assert, LockKind, Op, Result, Window, World};
use osc_tests::{Memory, Transport, each_flavour, on_every_transport};

use crate::{assert_same, until};

on_every_transport!(3 ranks:
    an_exclusive_lock_excludes,
    readers_never_see_half_a_write,
    shared_locks_overlap,
    several_locks_at_once,
    no_check_takes_no_lock,
    a_dropped_guard_unlocks_and_completes,
    a_writer_gets_its_turn_among_readers,
    an_exclusive_unlock_races_lock_all,
    the_target_need_not_call,
);

fn an_exclusive_lock_excludes(world: &World) -> Result<()> {
    const TURNS: u64 = 25;
    each_flavour!(world, u64, 1, |s| {
        for _ in 0..TURNS {
            let (epoch, mut count) = (s.lock(LockKind::Exclusive, 1)?, [0u64]);
            epoch.get(&mut count, 1, s.at(1, 0))?;
            std::thread::yield_now();
            epoch.put(&[count[0] + 1], 1, s.at(1, 0))?;
            epoch.unlock()?;
        }
        s.barrier(world)?;
        assert_eq!(s.local.load(0)?, if s.rank() == 1 { TURNS * s.size() as u64 } else { 0 });
        Ok(())
    })
}

/// The halves are long enough to bypass the messages that carry the lock.
fn readers_never_see_half_a_write(world: &World) -> Result<()> {
    const HALF: usize = 70_000;
    each_flavour!(world, u8, 2 * HALF, in Memory::DISTINCT, |s| {
        let mut seen = vec![0u8; 2 * HALF];
        for turn in 0..12 {
            match (turn + s.rank()) % 3 {
                0 => {
                    let (epoch, half) = (s.lock(LockKind::Exclusive, 0)?, vec![(turn * 8 + s.rank()) as u8; HALF]);
                    [0, HALF].into_iter().try_for_each(|start| epoch.put(&half, 0, s.at(0, start)))?;
                    epoch.unlock()?;
                }
                1 => s.lock(LockKind::Shared, 0)?.get(&mut seen, 0, s.at(0, 0))?,
                _ => s.lock_all()?.get(&mut seen, 0, s.at(0, 0))?,
            }
            assert_same(&seen, &vec![seen[0]; 2 * HALF]);
        }
        Ok(())
    })
}

fn shared_locks_overlap(world: &World) -> Result<()> {
    each_flavour!(world, i32, 1, in Memory::DISTINCT, |s| {
        let epoch = s.lock(LockKind::Shared, 0)?;
        epoch.accumulate(&[1i32], 0, s.at(0, 0), Op::Sum)?;
        until(|| Ok(epoch.fetch_and_op(0i32, 0, s.at(0, 0), Op::NoOp)? == s.size()))?;
        epoch.unlock()
    })
}

/// Locks that are taken in rank order cannot deadlock, whatever the order of the operations under them.
fn several_locks_at_once(world: &World) -> Result<()> {
    const TURNS: i32 = 10;
    each_flavour!(world, i32, 1, in Memory::DISTINCT, |s| {
        for _ in 0..TURNS {
            let locks = (0..s.size()).map(|rank| s.lock(LockKind::Exclusive, rank)).collect::<Result<Vec<_>>>()?;
            let mut counts = Vec::new();
            for rank in (0..s.size()).map(|step| (s.rank() + step) % s.size()).rev() {
                let (epoch, mut count) = (&locks[rank as usize], [0i32]);
                epoch.get(&mut count, rank, s.at(rank, 0))?;
                epoch.put(&[count[0] + 1], rank, s.at(rank, 0))?;
                counts.push(count[0]);
            }
            assert!(counts.iter().all(|&count| count == counts[0]), "{counts:?}");
            locks.into_iter().try_for_each(|lock| lock.unlock())?;
        }
        s.barrier(world)?;
        assert_eq!(s.local.load(0)?, TURNS * s.size());
        Ok(())
    })
}

fn no_check_takes_no_lock(world: &World) -> Result<()> {
    each_flavour!(world, i32, 1, |s| {
        let (right, at) = (s.right(), s.at(s.right(), 0));
        let epoch = s.lock_with(LockKind::Exclusive, right, Assert::NO_CHECK)?;
        epoch.accumulate(&[1i32], right, at, Op::Sum)?;
        epoch.unlock()?;
        s.barrier(world)?;
        let epoch = s.lock_all_with(Assert::NO_CHECK)?;
        epoch.accumulate(&[1i32], right, at, Op::Sum)?;
        epoch.unlock()?;
        s.barrier(world)?;
        // Had either released a lock that it never took, this one would hang.
        assert_eq!(s.lock(LockKind::Exclusive, right)?.fetch_and_op(0i32, right, at, Op::NoOp)?, 2);
        Ok(())
    })
}

fn a_dropped_guard_unlocks_and_completes(world: &World) -> Result<()> {
    each_flavour!(world, i32, 1, in Memory::DISTINCT, |s| {
        for rank in 0..s.size() {
            drop(s.lock(LockKind::Exclusive, rank)?);
            s.lock_all()?.accumulate(&[1i32], rank, s.at(rank, 0), Op::Sum)?;
            s.lock(LockKind::Exclusive, rank)?.accumulate(&[1i32], rank, s.at(rank, 0), Op::Sum)?;
        }
        s.barrier(world)?;
        assert_eq!(s.local.load(0)?, 2 * s.size());
        Ok(())
    })
}

/// A reader leaves only once another has come in after it, or has long been kept out. So a lock that let readers
/// pass a waiting writer would never be free.
fn a_writer_gets_its_turn_among_readers(world: &World) -> Result<()> {
    let window = Window::<u64>::allocate(world, 2)?;
    let (entries, written) = (0, 1);
    if world.rank() == 0 {
        until(|| Ok(window.lock(LockKind::Shared, 1)?.fetch_and_op(0, 1, entries, Op::NoOp)? >= 10))?;
        window.lock(LockKind::Exclusive, 1)?.put(&[1], 1, written)?;
    } else {
        until(|| {
            let (epoch, since) = (window.lock(LockKind::Shared, 1)?, std::time::Instant::now());
            let read = |index| epoch.fetch_and_op(0, 1, index, Op::NoOp);
            let mine = epoch.fetch_and_op(1, 1, entries, Op::Sum)? + 1;
            until(|| Ok(read(written)? == 1 || read(entries)? > mine || since.elapsed().as_millis() > 200))?;
            Ok(read(written)? == 1)
        })?;
    }
    Ok(window.free()?)
}

fn an_exclusive_unlock_races_lock_all(world: &World) -> Result<()> {
    let quick = Transport::current() != Transport::Mapped && !osc_tests::full();
    let (turns, pair) = (if quick { 500 } else { 10_000 }, world.split(world.rank() % 2, 0)?);
    let window = Window::<i32>::allocate(&pair, 1)?;
    let last = pair.size() - 1;
    for _ in 0..if world.rank() % 2 == 0 { turns } else { 0 } {
        if pair.rank() == 0 {
            window.lock(LockKind::Exclusive, last)?.accumulate(&[1], last, 0, Op::Sum)?;
        } else {
            window.lock_all()?.accumulate(&[1], last, 0, Op::Sum)?;
        }
    }
    window.fence()?.close()?;
    assert_eq!(window.local().load(0)?, if world.rank() == 2 { 2 * turns } else { 0 });
    Ok(window.free()?)
}

/// The target computes, then sleeps, each until the others have finished.
fn the_target_need_not_call(world: &World) -> Result<()> {
    each_flavour!(world, i32, 1, in Memory::DISTINCT, |s| {
        let sleep = || std::thread::sleep(std::time::Duration::from_millis(2));
        for (phase, idle) in (1..).zip([std::hint::spin_loop, sleep]) {
            if s.rank() == 0 {
                while s.local.load(0)? != phase * (s.size() - 1) {
                    idle();
                }
            } else {
                s.lock(LockKind::Exclusive, 0)?.fetch_and_op(1i32, 0, s.at(0, 0), Op::Sum)?;
            }
            s.barrier(world)?;
        }
        Ok(())
    })
}
