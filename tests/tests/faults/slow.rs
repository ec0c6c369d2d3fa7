//! A stopped rank is waited for, and holds up nothing else.

use std::thread::sleep;
use std::time::Duration;

use osc::{LockKind, Op, Result, Window, World};
use osc_tests::{Ranks, Transport};

use crate::signal;

/// Returns once all threads of a rank have stopped.
fn stop(pid: u32) {
    signal(pid, libc::SIGSTOP);
    let stopped = |task: std::fs::DirEntry| std::fs::read_to_string(task.path().join("stat")).unwrap().contains(") T ");
    while !std::fs::read_dir(format!("/proc/{pid}/task")).unwrap().flatten().all(stopped) {
        sleep(Duration::from_millis(1));
    }
}

fn pids(world: &World) -> Result<Vec<u32>> {
    world.all_gather(&std::process::id())
}

#[test]
fn a_stopped_neighbour_is_not_lost_and_the_warning_names_it() {
    let ranks = Ranks::new(3).on(Transport::Mailbox).env("OSC_PEER_TIMEOUT", "0.1").env("OSC_STALL_WARN", "1");
    let job = ranks.spawn(|world| {
        let (window, pids) = (Window::<u64>::allocate(world, 1)?, pids(world)?);
        let mut epoch = window.fence()?;
        let mut waker = None;
        if world.rank() == 0 {
            stop(pids[2]);
            waker = Some(std::thread::spawn(move || {
                sleep(Duration::from_millis(2500));
                signal(pids[2], libc::SIGCONT);
            }));
            epoch.accumulate(&[1], 2, 0, Op::Sum)?;
        }
        epoch.fence()?;
        epoch.close()?;
        waker.into_iter().for_each(|waker| waker.join().unwrap());
        assert_eq!(window.local().load(0)?, (world.rank() == 2).into());
        Ok(window.free()?)
    });
    let Some(mut job) = job else { return };
    job.succeeds();
    for (rank, text) in [(0, " s for operations to complete, from rank 2"), (1, " s for fence, from rank")] {
        let (log, start) = (job.stderr(rank), format!("osc: rank {rank} of window "));
        assert!(log.lines().any(|line| line.starts_with(&start) && line.contains(text)), "{log}");
    }
}

#[test]
fn a_flush_of_one_target_waits_for_no_other() {
    for transport in [Transport::Mailbox, Transport::Fabric, Transport::Rxm] {
        Ranks::new(3).on(transport).run(|world| {
            let (window, pids) = (Window::<u64>::allocate(world, 20_000)?, pids(world)?);
            if world.rank() == 0 {
                let epoch = window.lock_all()?;
                stop(pids[2]);
                epoch.accumulate(&[1; 9000], 2, 0, Op::Sum)?;
                let stuck = epoch.rget_accumulate(&[1], vec![0], 2, 0, Op::Sum)?;
                for round in 0..50 {
                    epoch.put(&[round; 10_000], 1, 1)?;
                    epoch.flush(1)?;
                    assert_eq!(epoch.fetch_and_op(1, 1, 0, Op::Sum)?, round);
                }
                assert!(!stuck.test());
                signal(pids[2], libc::SIGCONT);
                assert_eq!(stuck.wait()?, [1]);
                epoch.unlock()?;
            }
            Ok(window.free()?)
        });
    }
}

#[test]
fn a_rank_on_another_node_may_keep_a_lock_for_longer_than_the_timeout() {
    Ranks::new(2).on(Transport::Fabric).env("OSC_PEER_TIMEOUT", "1.5").run(|world| {
        let window = Window::<u64>::allocate(world, 1)?;
        let first = (world.rank() == 1).then(|| window.lock(LockKind::Exclusive, 0)).transpose()?;
        first.as_ref().map(|epoch| epoch.fetch_and_op(1, 0, 0, Op::Sum)).transpose()?;
        world.barrier()?;
        if let Some(epoch) = { first } {
            sleep(Duration::from_millis(2500));
            epoch.accumulate(&[1], 0, 0, Op::Sum)?;
            epoch.unlock()?;
        } else {
            assert_eq!(window.lock(LockKind::Shared, 0)?.fetch_and_op(0, 0, 0, Op::NoOp)?, 2);
        }
        Ok(window.free()?)
    });
}
