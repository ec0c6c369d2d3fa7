//! Windows that are large enough for `lock_all`, and a wait for anybody, to go over the tree.
//!
//! With seven ranks, rank 0's children are 1, 2, 4 and 5. Rank 3 is below 2, and rank 6 below 5.

use std::mem::forget;
use std::thread::sleep;
use std::time::Duration;

use osc::LockKind::{Exclusive, Shared};
use osc::{Ending, Error, Op, Options, Rank, Result, Window, World};
use osc_tests::{Ranks, Transport};

use crate::take_over::die;
use crate::{signal, stop};

const RANKS: Rank = 7;
const TRANSPORTS: [Transport; 2] = [Transport::Fabric, Transport::TwoNodes];

fn run(victim: Option<Rank>, scene: impl Fn(&World) -> Result<()>) {
    for transport in TRANSPORTS {
        let ranks = Ranks::new(RANKS).on(transport).keep_going().deadline(Duration::from_secs(90));
        let ranks = if victim.is_some() { ranks.env("OSC_PEER_TIMEOUT", "3") } else { ranks };
        let Some(mut job) = ranks.spawn(&scene) else { continue };
        let ending = |rank| if victim == Some(rank) { Ending::Signal(libc::SIGKILL) } else { Ending::Success };
        assert_eq!(job.endings().to_vec(), Vec::from_iter((0..RANKS).map(ending)), "{transport:?}\n{}", job.report());
    }
}

#[test]
fn no_reader_of_all_sees_half_a_transfer() {
    run(None, |world| {
        let window = Window::<i64>::allocate(world, 1)?;
        for turn in 0..40 {
            if (turn + world.rank()) % 3 == 0 {
                let (epoch, mut sum) = (window.lock_all()?, 0);
                for rank in (0..RANKS).rev() {
                    sum += epoch.fetch_and_op(0, rank, 0, Op::NoOp)?;
                }
                assert_eq!(sum, 0);
                epoch.unlock()?;
                continue;
            }
            let from = (turn * 5 + world.rank()) % (RANKS - 1);
            let to = from + 1 + turn % (RANKS - 1 - from);
            let first = window.lock(Exclusive, from)?;
            first.accumulate(&[-3], from, 0, Op::Sum)?;
            first.flush()?;
            let second = window.lock(Exclusive, to)?;
            second.accumulate(&[3], to, 0, Op::Sum)?;
            second.unlock().and(first.unlock())?;
        }
        Ok(window.free()?)
    });
}

/// Whether somebody has raised the flag at rank 3.
fn read_flag(window: &Window<u64>, hold: Duration) -> Result<bool> {
    let epoch = window.lock_all()?;
    sleep(hold);
    let is_raised = epoch.fetch_and_op(0, 3, 0, Op::NoOp)? != 0;
    epoch.unlock().map(|()| is_raised)
}

#[test]
fn readers_whose_epochs_always_overlap_let_a_writer_in() {
    run(None, |world| {
        // The writer is the target itself, then its neighbour where there are two nodes, and then a rank far away.
        for writer in [3, 4, 0] {
            let window = Window::<u64>::allocate(world, 1)?;
            if world.rank() == writer {
                sleep(Duration::from_millis(100));
                window.lock(Exclusive, 3)?.put(&[1], 3, 0)?;
            }
            while !read_flag(&window, Duration::from_millis(10 + 3 * world.rank() as u64))? {}
            window.free()?;
        }
        Ok(())
    });
}

#[test]
fn a_writer_that_has_given_up_keeps_no_reader_out() {
    run(None, |world| {
        let window = Window::<u64>::allocate(world, 1)?;
        let first = if world.rank() == 6 { Some(window.lock_all()?) } else { None };
        world.barrier()?;
        if world.rank() < 5 {
            assert!(window.lock_timeout(Exclusive, 3, Duration::from_millis(30))?.is_none());
        }
        world.barrier()?;
        let epoch = first.map_or_else(|| window.lock_all(), Ok)?;
        world.barrier()?;
        epoch.unlock()?;
        Ok(window.free()?)
    });
}

#[test]
fn writers_that_keep_trying_keep_no_reader_out() {
    run(None, |world| {
        let (window, flags) = (Window::<u64>::allocate(world, 1)?, Window::<u64>::allocate(world, 1)?);
        let readers = world.split([1, 6].contains(&world.rank()).into(), 0)?;
        let first = if world.rank() == 6 { Some(window.lock_all()?) } else { None };
        world.barrier()?;
        if [1, 6].contains(&world.rank()) {
            sleep(Duration::from_millis(100));
            let epoch = first.map_or_else(|| window.lock_all(), Ok)?;
            readers.barrier()?;
            flags.lock(Shared, 3)?.fetch_and_op(1, 3, 0, Op::Sum)?;
            epoch.unlock()?;
        } else {
            drop(first);
            while flags.lock(Shared, 3)?.fetch_and_op(0, 3, 0, Op::NoOp)? == 0 {
                window.lock_timeout(Exclusive, 3, Duration::from_millis(40 + 7 * world.rank() as u64))?;
            }
        }
        flags.free()?;
        Ok(window.free()?)
    });
}

#[test]
fn a_rank_that_had_no_pass_is_not_blamed() {
    run(Some(5), |world| {
        let survivors = world.split((world.rank() == 5).into(), 0)?;
        let window = Window::<u64>::allocate(world, 1)?;
        let inside = if world.rank() == 1 { Some(window.lock_all()?) } else { None };
        world.barrier()?;
        if world.rank() == 5 {
            return die();
        }
        // No release can reach rank 6 now.
        assert_eq!(world.barrier(), Err(Error::PeerLost { rank: 5 }));
        drop(inside);
        window.lock(Exclusive, 6)?.fetch_and_op(1, 6, 0, Op::Sum)?;
        survivors.barrier()?;
        window.abandon();
        Ok(())
    });
}

#[test]
fn an_epoch_that_lost_its_target_leaves_that_lock_to_a_taker() {
    let ranks = Ranks::new(RANKS).on(Transport::Fabric).env("OSC_PEER_TIMEOUT", "2");
    ranks.deadline(Duration::from_secs(90)).run(|world| {
        let pids = world.all_gather(&std::process::id())?;
        let window = Window::<u64>::allocate(world, 1)?;
        if world.rank() == 3 {
            let epoch = window.lock_all()?;
            epoch.fetch_and_op(1, 6, 0, Op::Sum)?;
            stop(pids[6]);
            epoch.accumulate(&[1], 6, 0, Op::Sum)?;
            assert_eq!(epoch.unlock(), Err(Error::PeerLost { rank: 6 }));
            signal(pids[6], libc::SIGCONT);
        }
        world.barrier()?;
        if world.rank() == 4 {
            for (target, blamed) in [(6, &[3][..]), (2, &[])] {
                let (_, lost) =
                    window.lock_or_take_over(Exclusive, target, Duration::MAX)?.expect("it has no time-out");
                assert_eq!(Vec::from_iter(lost.iter().map(|lost| lost.rank)), blamed);
            }
        }
        world.barrier()?;
        window.abandon();
        Ok(())
    });
}

#[test]
fn a_stopped_rank_whose_parent_is_its_neighbour_ends_a_lock_all() {
    let ranks = Ranks::new(RANKS).on(Transport::TwoNodes).env("OSC_PEER_TIMEOUT", "2");
    ranks.deadline(Duration::from_secs(90)).run(|world| {
        let pids = world.all_gather(&std::process::id())?;
        let window = Window::<u64>::allocate(world, 1)?;
        if world.rank() == 1 {
            stop(pids[6]);
            assert_eq!(window.lock_all().err(), Some(Error::PeerLost { rank: 6 }));
            signal(pids[6], libc::SIGCONT);
        }
        world.barrier()?;
        window.abandon();
        Ok(())
    });
}

#[test]
fn a_lock_is_taken_over_from_a_rank_that_died_inside_but_not_from_one_that_lives() {
    for victim in [0, 5] {
        run(Some(victim), |world| {
            let survivors = world.split((world.rank() == victim).into(), 0)?;
            let window = Window::<u64>::allocate(world, 1)?;
            let inside = if [victim, 3].contains(&world.rank()) { Some(window.lock_all()?) } else { None };
            world.barrier()?;
            if world.rank() == victim {
                forget(inside);
                return die();
            }
            if let Some(epoch) = { inside } {
                sleep(Duration::from_millis(700));
                epoch.put(&[7], 6, 0)?;
                epoch.unlock()?;
            }
            if world.rank() == 4 {
                let (epoch, lost) = window.lock_or_take_over(Exclusive, 6, Duration::MAX)?.expect("it has no time-out");
                assert_eq!(Vec::from_iter(lost.iter().map(|lost| (lost.rank, lost.held))), [(victim, Some(Shared))]);
                assert_eq!(epoch.fetch_and_op(0, 6, 0, Op::NoOp)?, 7);
            }
            survivors.barrier()?;
            assert_eq!(window.lock_all().err(), Some(Error::PeerLost { rank: victim }));
            survivors.barrier()?;
            window.abandon();
            Ok(())
        });
    }
}

#[test]
fn a_death_ends_the_waits_for_anybody_and_a_failed_lock_all_holds_nothing() {
    run(Some(3), |world| {
        let survivors = world.split((world.rank() == 3).into(), 0)?;
        let window = Options::new().notification_counters(1).allocate::<u64>(world, 1)?;
        let other = Window::<u64>::allocate(world, 1)?;
        world.barrier()?;
        match world.rank() {
            3 => return die(),
            1 => assert_eq!(window.wait_notifications(0, 1), Err(Error::PeerLost { rank: 3 })),
            6 => assert_eq!(window.wait_until(0, |value| value != 0), Err(Error::PeerLost { rank: 3 })),
            _ => {}
        }
        survivors.barrier()?;
        assert_eq!(other.lock_all().err(), Some(Error::PeerLost { rank: 3 }));
        survivors.barrier()?;
        for target in [0, 2, 6] {
            other.lock(Exclusive, target)?.fetch_and_op(1, target, 0, Op::Sum)?;
        }
        survivors.barrier()?;
        window.abandon();
        other.abandon();
        Ok(())
    });
}
