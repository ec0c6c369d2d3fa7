//! Active-target synchronisation: fence, and post, start, complete and wait.

use osc::{Assert, LockKind, Op, Result, Window, World};
use osc_tests::{Memory, Ranks, Transport, each_flavour, on_every_transport};

use crate::until;

on_every_transport!(3 ranks:
    each_fence_completes_its_own_epoch,
    fences_with_assertions,
    a_dropped_fence_is_completed_by_the_next,
    other_epochs_may_follow_an_unused_fence,
    each_start_matches_its_own_post,
    empty_groups_and_oneself,
    repeated_no_check_epochs,
    test_is_false_until_every_origin_has_completed,
);

/// More fences than a byte counts.
fn each_fence_completes_its_own_epoch(world: &World) -> Result<()> {
    each_flavour!(world, usize, 2, in [Memory::Allocated, Memory::DynamicHeap], |s| {
        let mut epoch = s.fence()?;
        for round in 1..=270usize {
            epoch.put(&[round], s.right(), s.at(s.right(), round % 2))?;
            epoch.fence()?;
            assert_eq!(s.local.load(round % 2)?, round);
        }
        epoch.close()
    })
}

fn fences_with_assertions(world: &World) -> Result<()> {
    each_flavour!(world, i32, 1, |s| {
        let (right, mut seen) = (s.right(), [0i32]);
        s.fence_with(Assert::NO_PRECEDE)?.put(&[s.rank() + 1], right, s.at(right, 0))?;
        s.fence_with(Assert::NO_STORE | Assert::NO_PUT)?.get(&mut seen, right, s.at(right, 0))?;
        s.fence_with(Assert::NO_STORE | Assert::NO_PUT | Assert::NO_SUCCEED)?;
        s.fence_with(Assert::NO_PRECEDE | Assert::NO_SUCCEED)?;
        assert_eq!((seen[0], s.local.load(0)?), (s.rank() + 1, s.left() + 1));
        Ok(())
    })
}

fn a_dropped_fence_is_completed_by_the_next(world: &World) -> Result<()> {
    each_flavour!(world, i32, 1, in Memory::DISTINCT, |s| {
        s.fence()?.accumulate(&[1i32], 0, s.at(0, 0), Op::Sum)?;
        s.fence()?;
        assert_eq!(s.local.load(0)?, if s.rank() == 0 { s.size() } else { 0 });
        Ok(())
    })
}

fn other_epochs_may_follow_an_unused_fence(world: &World) -> Result<()> {
    let window = Window::<i32>::allocate(world, 1)?;
    let (me, all) = (world.rank(), Vec::from_iter(0..world.size()));
    window.fence()?;
    window.lock(LockKind::Shared, 0)?.accumulate(&[1], 0, 0, Op::Sum)?;
    window.fence()?;
    window.lock_all()?.accumulate(&[1], 0, 0, Op::Sum)?;
    window.fence()?;
    window.post(&all)?;
    window.start(&all)?.accumulate(&[1], 0, 0, Op::Sum)?;
    window.wait()?;
    assert_eq!(window.local().load(0)?, if me == 0 { 3 * world.size() } else { 0 });
    Ok(window.free()?)
}

/// The ring turns the other way every third round, and nothing else holds a rank back.
fn each_start_matches_its_own_post(world: &World) -> Result<()> {
    each_flavour!(world, i32, 1, in Memory::DISTINCT, |s| {
        for round in 1..=40 {
            let (from, to) = if round % 3 == 0 { (s.right(), s.left()) } else { (s.left(), s.right()) };
            s.local.store(0, 1000 * round)?;
            s.post(&[from])?;
            let epoch = s.start(&[to])?;
            epoch.accumulate(&[s.rank() + 1], to, s.at(to, 0), Op::Sum)?;
            epoch.complete()?;
            s.wait()?;
            assert_eq!(s.local.load(0)?, 1000 * round + from + 1);
        }
        Ok(())
    })
}

fn empty_groups_and_oneself(world: &World) -> Result<()> {
    each_flavour!(world, i32, 1, |s| {
        let me = s.rank();
        s.post(&[])?;
        s.start(&[])?.complete()?;
        assert!(s.test()?);
        s.post_with(&[me], Assert::NO_STORE)?;
        let epoch = s.start(&[me])?;
        epoch.put(&[5i32], me, s.at(me, 0))?;
        assert!(!s.test()?);
        epoch.complete()?;
        s.wait()?;
        assert_eq!(s.local.load(0)?, 5);
        Ok(())
    })
}

fn repeated_no_check_epochs(world: &World) -> Result<()> {
    each_flavour!(world, i32, 1, in Memory::DISTINCT, |s| {
        let (left, right) = (s.left(), s.right());
        for round in 1..=9i32 {
            let assert = if round % 4 == 0 { Assert::empty() } else { Assert::NO_CHECK };
            s.post_with(&[left], assert)?;
            if !assert.is_empty() {
                world.barrier()?;
            }
            s.start_with(&[right], assert)?.put(&[round], right, s.at(right, 0))?;
            s.wait()?;
            assert_eq!(s.local.load(0)?, round);
        }
        Ok(())
    })
}

fn test_is_false_until_every_origin_has_completed(world: &World) -> Result<()> {
    each_flavour!(world, i32, 1, in Memory::DISTINCT, |s| {
        if s.rank() == 0 {
            s.post(&Vec::from_iter(1..s.size()))?;
        }
        for turn in 1..s.size() {
            assert!(s.rank() != 0 || !s.test()?);
            world.barrier()?;
            if s.rank() == turn {
                s.start(&[0])?.accumulate(&[1i32], 0, s.at(0, 0), Op::Sum)?;
            }
            world.barrier()?;
        }
        if s.rank() == 0 {
            until(|| s.test())?;
            assert_eq!(s.local.load(0)?, s.size() - 1);
        }
        Ok(())
    })
}

/// Rank 0 starts on each half of the posters in turn, and then all of them start on it.
fn star(world: &World) -> Result<()> {
    let (window, others) = (Window::<i32>::allocate(world, 1)?, Vec::from_iter(1..world.size()));
    for round in 1..=3 {
        if world.rank() == 0 {
            for half in others.chunks(others.len() / 2) {
                let epoch = window.start(half)?;
                half.iter().try_for_each(|&rank| epoch.put(&[100 * round + rank], rank, 0))?;
                epoch.complete()?;
            }
            window.post(&others)?;
            window.wait()?;
            assert_eq!(window.local().load(0)?, round * (world.size() - 1));
        } else {
            window.post(&[0])?;
            window.wait()?;
            assert_eq!(window.local().load(0)?, 100 * round + world.rank());
            window.start(&[0])?.accumulate(&[1], 0, 0, Op::Sum)?;
        }
    }
    Ok(window.free()?)
}

/// More than a word of flags holds.
#[test]
fn seventy_posters() {
    for transport in [Transport::Mapped, Transport::HashMap, Transport::Mailbox] {
        Ranks::new(71).on(transport).run(star);
    }
}

#[test]
#[ignore = "41 processes load libfabric: tests/run full"]
fn forty_posters_through_the_network() {
    for transport in [Transport::Fabric, Transport::TwoNodes] {
        Ranks::new(41).on(transport).run(star);
    }
}
