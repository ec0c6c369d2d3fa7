//! Long puts and gets of a neighbour's private memory, of which a target that is polling copies half.

use std::time::Duration;

use osc::{DynamicWindow, Error, LockKind, Op, Path, Result, Window};
use osc_tests::{Ranks, process, skip};

const LONGEST: usize = (5 << 20) + 77;

fn usage() -> libc::rusage {
    // SAFETY: the call fills the structure, for which zeros are valid.
    unsafe {
        let mut usage = std::mem::zeroed::<libc::rusage>();
        libc::getrusage(libc::RUSAGE_SELF, &mut usage);
        usage
    }
}

/// Shows which process has first touched a page, and so which has copied to it.
fn minor_faults() -> i64 {
    usage().ru_minflt
}

fn pattern(len: usize, seed: usize) -> Vec<u8> {
    (0..len).map(|index| ((index + seed) % 251) as u8).collect()
}

/// Whether two ranks can each have a processor, without which nothing is offered.
fn has_two_processors() -> bool {
    let has_two = std::thread::available_parallelism().is_ok_and(|count| count.get() > 1);
    if !has_two {
        skip("a target copies half only if it has a processor of its own");
    }
    has_two
}

/// A wait would fall asleep on a busy machine, and then be offered nothing.
fn poll_until_set(flag: &Window<u64>) -> Result<()> {
    while flag.local().load(0)? == 0 {
        flag.sync();
    }
    Ok(())
}

#[test]
fn a_polling_target_copies_its_half_and_all_bytes_arrive() {
    if !has_two_processors() {
        return;
    }
    Ranks::new(2).deadline(Duration::from_secs(120)).run(|world| {
        // Whoever first writes to one of these pages takes its fault.
        let mut fresh = vec![0u8; 40 * LONGEST];
        // SAFETY: the advice only makes each page come by itself.
        unsafe {
            libc::madvise(fresh.as_mut_ptr().map_addr(|at| at & !0xfff).cast(), fresh.len(), libc::MADV_NOHUGEPAGE)
        };
        // SAFETY: the vector outlives the window, and only operations touch it meanwhile.
        let window = unsafe { Window::create_raw(world, fresh.as_mut_ptr(), fresh.len()) }?;
        let done = Window::<u64>::allocate(world, 1)?;
        if window.path(1 - world.rank())? != Path::Copy {
            skip("this system allows no cross-process copy");
        } else if world.rank() == 1 {
            let before = minor_faults();
            poll_until_set(&done)?;
            assert!(minor_faults() - before > 256, "the target has copied nothing");
        } else {
            let epoch = window.lock(LockKind::Exclusive, 1)?;
            let lengths = [64 << 10, (64 << 10) + 1, 100_000, 2 << 20, (2 << 20) + 1, LONGEST];
            let patterns = lengths.map(|len| pattern(len, len));
            for (turn, data) in patterns.iter().cycle().take(36).enumerate() {
                let (at, mut back) = (turn * LONGEST + 64 + turn, vec![0; data.len() + 2]);
                epoch.put(data, 1, at)?;
                epoch.get(&mut back, 1, at - 1)?;
                assert!(back[1..=data.len()] == *data && back[0] == 0 && back[data.len() + 1] == 0, "turn {turn}");
            }
            epoch.unlock()?;
            done.lock(LockKind::Shared, 1)?.accumulate(&[1], 1, 0, Op::Sum)?;
        }
        done.free()?;
        Ok(window.free()?)
    });
}

#[test]
fn both_ranks_offer_at_once_from_two_threads_in_a_dynamic_window() {
    const LEN: usize = 300_000;
    Ranks::new(2).deadline(Duration::from_secs(120)).run(|world| {
        let (window, mut memory) = (DynamicWindow::create_dynamic(world)?, vec![0u8; 2 * LEN]);
        // SAFETY: the vector outlives the window, and only operations touch it meanwhile.
        let own = unsafe { window.attach_raw(memory.as_mut_ptr(), memory.len()) }?;
        let other = 1 - world.rank();
        let (theirs, epoch) = (world.all_gather(&own)?[other as usize], window.lock_all()?);
        let work = |thread: usize| -> Result<()> {
            let (patterns, mut back) = ([0, 1].map(|seed| pattern(LEN, 2 * thread + seed)), vec![0; LEN]);
            for data in patterns.iter().cycle().take(200) {
                epoch.put(data, other, theirs.byte_add(thread * LEN))?;
                epoch.get(&mut back, other, theirs.byte_add(thread * LEN))?;
                assert!(back == *data);
                window.sync();
            }
            Ok(())
        };
        std::thread::scope(|threads| {
            let second = threads.spawn(|| work(1));
            work(0).and(second.join().unwrap())
        })?;
        epoch.unlock()?;
        Ok(window.free()?)
    });
}

#[test]
fn an_origin_sleeps_and_warns_while_its_target_is_stuck_in_its_half_and_hears_of_its_death() {
    if !has_two_processors() {
        return;
    }
    let job = Ranks::new(2).keep_going().env("OSC_STALL_WARN", "0.5").spawn(|world| {
        let mut memory = vec![0u8; LONGEST];
        // SAFETY: the vector outlives all access to the window, and only operations touch it meanwhile.
        let window = unsafe { Window::create_raw(world, memory.as_mut_ptr(), memory.len()) }?;
        let never = Window::<u64>::allocate(world, 1)?;
        // Asking makes the first copy, which must not be the one that sticks.
        if window.path(1 - world.rank())? != Path::Copy {
            eprintln!("no copies");
            never.free()?;
            return Ok(window.free()?);
        }
        if world.rank() == 1 {
            process::stall_and_die_in(libc::SYS_process_vm_readv);
            world.barrier()?;
            return poll_until_set(&never);
        }
        world.barrier()?;
        let (epoch, data) = (window.lock(LockKind::Shared, 1)?, pattern(LONGEST, 0));
        loop {
            let sleeps_before = usage().ru_nvcsw;
            if let Err(error) = epoch.put(&data, 1, 0).and_then(|()| epoch.flush()) {
                assert_eq!(error, Error::PeerLost { rank: 1 });
                assert!(usage().ru_nvcsw - sleeps_before > 100, "the origin has not slept");
                eprintln!("heard of the loss");
                return Ok(());
            }
        }
    });
    let Some(mut job) = job else { return };
    let (outcome, said) = (job.wait(), job.stderr(0));
    if said.contains("no copies") {
        return skip("this system allows no cross-process copy");
    }
    assert!(
        outcome.is_err() && said.contains("half of a copy") && said.contains("heard of the loss"),
        "{}",
        job.report()
    );
}
