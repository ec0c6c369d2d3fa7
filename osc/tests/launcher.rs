//! The built-in launcher. Each test starts this binary again, filtered to that one test.

use std::io::{BufRead, BufReader, Read};
use std::process::{Command, Stdio};
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use osc::Bootstrap;
use osc::{Ending, Error, Job, Launcher, Rank, Result, World};
use rustix::process::{Pid, Signal, getpid, kill_process, test_kill_process};

const DEADLINE: Duration = Duration::from_secs(60);
/// Tells a process that is no rank which part it plays.
const ROLE: &str = "LAUNCHER_TEST_ROLE";

/// The running test, started through the words of `wrapper`.
fn this_test(wrapper: &[&str]) -> Command {
    let program = std::env::current_exe().unwrap();
    let words = [wrapper, &[program.to_str().unwrap()]].concat();
    let mut command = Command::new(words[0]);
    command.args(&words[1..]).args(["--exact", thread::current().name().unwrap()]).stdout(Stdio::null());
    command
}

/// A wrapper that stays as the rank's parent.
const SHELL: &[&str] = &["sh", "-c", r#""$@"; exit $?"#, "sh"];

fn launcher(ranks: Rank) -> Launcher {
    Launcher::new(ranks).timeout(DEADLINE)
}

fn start(launcher: Launcher, body: impl FnOnce(&World) -> Result<()>) -> Job {
    osc::join(body);
    launcher.spawn(|_| this_test(&[])).unwrap()
}

fn failed(rank: Rank, ending: &str) -> Result<()> {
    Err(Error::RankFailed { rank, ending: ending.to_owned() })
}

fn hang() -> Result<()> {
    thread::sleep(2 * DEADLINE);
    Err(Error::InvalidArgument { reason: "nothing ended this rank".to_owned() })
}

fn pid(id: u32) -> Pid {
    Pid::from_raw(id as i32).unwrap()
}

fn role() -> Option<String> {
    std::env::var(ROLE).ok()
}

/// Runs this test again as a program of its own, where `launch` restarts this test alone. True in that program.
fn in_own_program() -> bool {
    if role().is_none() {
        let output = this_test(&["timeout", "60"]).env(ROLE, "program").stdout(Stdio::piped()).output().unwrap();
        let printed = String::from_utf8_lossy(&output.stdout);
        assert!(output.status.success() && printed.contains(" 1 passed"), "{printed}");
    }
    role().is_some()
}

#[test]
fn collectives_give_every_rank_the_right_values() {
    let mut job = start(launcher(3), |world| {
        let rank = world.rank();
        assert_eq!((world.size(), world.rank_count(), world.own_rank()), (3, 3, rank));
        for round in 0..1000 {
            assert_eq!(world.all_gather(&(round + rank))?, [round, round + 1, round + 2]);
        }
        assert_eq!(world.all_gather(&())?, [(); 3]);
        assert_eq!(world.broadcast(2, &[f64::from(rank); 2])?, [2.0; 2]);
        // Far more than a socket holds.
        let block = |rank| vec![rank as u8; 1 << 20];
        // SAFETY: no rank is creating a window.
        assert!(unsafe { world.allgather(&block(rank)) }? == [0, 1, 2].map(block).concat());
        world.barrier()
    });
    assert_eq!(job.wait(), Ok(()));
    assert_eq!(job.endings(), vec![Ending::Success; 3]);
}

#[test]
fn split_orders_by_key_and_siblings_are_independent() {
    let mut job = start(launcher(5), |world| {
        let rank = world.rank();
        let part = world.split(rank % 2, if rank == 0 { 1 } else { 0 })?;
        let members: &[Rank] = if rank % 2 == 0 { &[2, 4, 0] } else { &[1, 3] };
        assert_eq!((members[part.rank() as usize], part.size() as usize), (rank, members.len()));
        for _ in 0..10 + 50 * (rank % 2) {
            assert_eq!(part.all_gather(&rank)?, members);
        }
        assert_eq!(part.split(part.rank(), 0)?.all_gather(&rank)?, [rank]);
        world.barrier()
    });
    assert_eq!(job.wait(), Ok(()));
}

#[test]
fn mismatched_calls_fail_on_every_rank_and_leave_the_world_usable() {
    let mut job = start(launcher(2), |world| {
        let first = world.rank() == 0;
        let disagrees = |result: Result<()>, detail: &str| {
            assert_eq!(result, Err(Error::Disagreement { what: "a collective call", detail: detail.to_owned() }));
        };
        disagrees(
            if first { world.all_gather(&0u8).map(drop) } else { world.all_gather(&0u32).map(drop) },
            "rank 0 is in all_gather of 1 bytes but rank 1 in all_gather of 4 bytes",
        );
        disagrees(
            // SAFETY: no rank is creating a window.
            if first { world.all_gather(&0u64).map(drop) } else { unsafe { world.allgather(&[0; 8]) }.map(drop) },
            "rank 0 is in all_gather of 8 bytes but rank 1 in a window's collective call with 8 bytes",
        );
        disagrees(
            world.broadcast(world.rank(), &0u16).map(drop),
            "rank 0 is in broadcast of 2 bytes from rank 0 but rank 1 in broadcast of 2 bytes from rank 1",
        );
        for root in [-1, 2] {
            let reason = format!("root {root} is not one of the 2 ranks");
            assert_eq!(world.broadcast(root, &0), Err(Error::InvalidArgument { reason }));
        }
        world.barrier()
    });
    assert_eq!(job.wait(), Ok(()));
}

#[test]
fn each_kind_of_failure_is_reported_and_ends_the_rest() {
    osc::join(|world| match (world.rank(), role().unwrap().as_str()) {
        (0, _) => hang(),
        (1, _) => world.barrier(),
        (_, "panic") => panic!("lost {} marbles", world.size()),
        (_, "error") => Err(Error::InvalidArgument { reason: "no".to_owned() }),
        (_, "exit") => std::process::exit(7),
        _ => kill_process(getpid(), Signal::TERM).map_or(Ok(()), |()| hang()),
    });
    for (role, ending) in [
        ("panic", "panicked: lost 3 marbles"),
        ("error", "returned an error: invalid argument: no"),
        ("exit", "exited with code 7"),
        ("signal", "was killed by signal 15 (SIGTERM)"),
    ] {
        let mut job = launcher(3).env(ROLE, role).spawn(|_| this_test(&[])).unwrap();
        assert_eq!(job.wait(), failed(2, ending));
        assert_eq!(job.endings()[0], Ending::Cancelled);
    }
}

#[test]
fn a_rank_that_only_lost_its_peer_is_not_blamed_though_it_fails_first() {
    let mut job = start(launcher(3), |world| {
        let part = world.split(0, 0)?;
        match world.rank() {
            0 => part.barrier(),
            1 => {
                part.barrier().unwrap();
                Ok(())
            }
            _ => {
                drop(part);
                assert!(matches!(world.barrier(), Err(Error::PeerLost { .. })));
                panic!("the cause")
            }
        }
    });
    assert_eq!(job.wait(), failed(2, "panicked: the cause"));
}

#[test]
fn a_rank_that_returns_early_is_lost_to_the_others() {
    let mut job = start(launcher(2), |world| if world.rank() == 0 { Ok(()) } else { world.barrier() });
    assert_eq!(job.wait(), failed(1, &format!("returned an error: {}", Error::PeerLost { rank: 0 })));
}

#[test]
fn survivors_keep_going_after_a_kill() {
    osc::join(|world| -> Result<()> {
        let pair = world.split(world.rank() / 2, 0)?;
        world.barrier()?;
        if world.rank() == 3 {
            eprintln!("ready");
            return hang();
        }
        for _ in 0..2 {
            assert_eq!(world.barrier(), Err(Error::PeerLost { rank: 3 }));
        }
        assert_eq!(pair.barrier(), if world.rank() == 2 { Err(Error::PeerLost { rank: 1 }) } else { Ok(()) });
        Ok(())
    });
    let (mut job, _) = start_until_ready(launcher(4).keep_going(true), &[]);
    assert_eq!((job.pid(-1), job.pid(4)), (None, None));
    kill_process(pid(job.pid(3).unwrap()), Signal::KILL).unwrap();
    assert_eq!(job.wait(), failed(3, "was killed by signal 9 (SIGKILL)"));
    assert_eq!(job.endings(), [Ending::Success, Ending::Success, Ending::Success, Ending::Signal(9)]);
}

/// Returns once a rank has printed "ready", with the ranks' standard error.
fn start_until_ready(launcher: Launcher, wrapper: &[&str]) -> (Job, impl Read + Send + use<>) {
    let (reader, writer) = std::io::pipe().unwrap();
    let job = launcher.spawn(move |_| {
        let mut command = this_test(wrapper);
        command.arg("--nocapture").stderr(writer.try_clone().unwrap());
        command
    });
    (job.unwrap(), until_ready(reader))
}

fn until_ready<R: Read>(pipe: R) -> BufReader<R> {
    let mut pipe = BufReader::new(pipe);
    assert!(pipe.by_ref().lines().any(|line| line.unwrap() == "ready"));
    pipe
}

/// A pipe closes when the last process that inherited it has ended.
fn assert_closes(mut pipe: impl Read + Send + 'static) {
    let (done, closed) = mpsc::channel();
    thread::spawn(move || done.send(pipe.read_to_end(&mut Vec::new())));
    closed.recv_timeout(DEADLINE).expect("a rank is still running").unwrap();
}

fn ready_then_hang(world: &World) -> Result<()> {
    world.barrier()?;
    eprintln!("ready");
    hang()
}

#[test]
fn dropping_a_job_ends_its_ranks_even_behind_a_wrapper() {
    osc::join(ready_then_hang);
    for wrapper in [&[], SHELL] {
        let (job, pipe) = start_until_ready(launcher(1), wrapper);
        let (rank, before) = (pid(job.pid(0).unwrap()), Instant::now());
        drop(job);
        assert!(before.elapsed() < DEADLINE / 2, "the timeout ended the job");
        assert!(test_kill_process(rank).is_err(), "the rank was not reaped");
        assert_closes(pipe);
    }
}

#[test]
fn ranks_die_with_a_killed_launcher() {
    osc::join(ready_then_hang);
    if let Some(role) = role() {
        let command = |_| {
            let mut command = this_test(if role == "wrapped" { SHELL } else { &[] });
            command.arg("--nocapture");
            command
        };
        return launcher(1).spawn(command).unwrap().wait().unwrap();
    }
    for role in ["direct", "wrapped"] {
        let mut program = this_test(&[]).env(ROLE, role).stderr(Stdio::piped()).spawn().unwrap();
        let pipe = until_ready(program.stderr.take().unwrap());
        program.kill().unwrap();
        program.wait().unwrap();
        assert_closes(pipe);
    }
}

#[test]
fn a_job_outlives_the_thread_that_started_it() {
    osc::join(|world| (0..100).try_for_each(|_| world.barrier()));
    let mut commands = vec![this_test(&[]), this_test(SHELL)];
    let job = thread::spawn(move || launcher(2).spawn(|_| commands.remove(0)));
    assert_eq!(job.join().unwrap().unwrap().wait(), Ok(()));
}

#[test]
fn the_timeout_ends_a_stuck_job() {
    let mut job = start(Launcher::new(2).timeout(Duration::from_millis(200)), |_| hang());
    assert_eq!(job.wait(), failed(0, "was still running at the job's timeout"));
    assert_eq!(job.endings(), [Ending::TimedOut, Ending::TimedOut]);
}

#[test]
fn a_command_s_environment_overrides_the_launcher_s() {
    osc::join(|world| {
        assert_eq!(role().unwrap(), ["shared", "own"][world.rank() as usize]);
        world.barrier()
    });
    let job = launcher(2).env(ROLE, "replaced").env(ROLE, "shared").spawn(|rank| {
        let mut command = this_test(&[]);
        command.envs((rank == 1).then_some((ROLE, "own")));
        command
    });
    assert_eq!(job.unwrap().wait(), Ok(()));
}

#[test]
fn a_rank_s_child_is_no_rank() {
    osc::join(|world| {
        assert_eq!(role(), None);
        assert_eq!(this_test(&[]).env(ROLE, "grandchild").status().unwrap().code(), Some(42));
        world.barrier()
    });
    if role().is_some() {
        std::process::exit(42);
    }
    assert_eq!(launcher(2).spawn(|_| this_test(&[])).unwrap().wait(), Ok(()));
}

#[test]
fn bad_jobs_are_refused() {
    for ranks in [0, -1, 513] {
        let refusal = Error::InvalidArgument { reason: format!("a job has 1 to 512 ranks, not {ranks}") };
        assert_eq!(osc::launch(ranks, World::barrier), Err(refusal.clone()));
        assert_eq!(launcher(ranks).spawn(|_| Command::new("true")).unwrap_err(), refusal);
    }
    let missing = launcher(2).spawn(|rank| Command::new(["true", "/no/such/program"][rank as usize])).unwrap_err();
    assert!(missing.to_string().starts_with(r#"starting a rank failed: rank 1, "/no/such/program": "#), "{missing}");
    let mut absent = launcher(1).spawn(|_| Command::new("true")).unwrap();
    assert_eq!(absent.wait(), failed(0, "exited without joining the job"));
}

#[test]
fn launches_follow_one_another_and_leave_no_descriptor() {
    if !in_own_program() {
        return;
    }
    let descriptors = || std::fs::read_dir("/proc/self/fd").unwrap().count();
    let before = descriptors();
    // Later ranks pass these assertions too, so they must be given the earlier results.
    for size in 1..=3 {
        let result = osc::launch(size, |world| match world.all_gather(&size).unwrap() {
            sizes if world.rank() == size - 1 => Err(format!("{sizes:?}")),
            _ => Ok(()),
        });
        assert_eq!(result, failed(size - 1, &format!("returned an error: {:?}", vec![size; size as usize])));
    }
    assert_eq!(osc::launch(2, World::barrier), Ok(()));
    let nested = osc::launch(1, |_| osc::launch(1, World::barrier));
    let refusal = "a rank's body cannot launch this program again; use Launcher::spawn";
    assert_eq!(nested, failed(0, &format!("returned an error: invalid argument: {refusal}")));
    assert_eq!(descriptors(), before);
}

#[test]
fn a_rank_that_strays_to_another_launch_is_refused_there() {
    if !in_own_program() {
        return;
    }
    if role().unwrap() == "stray" {
        let refusal = osc::launch(1, World::barrier).unwrap_err();
        assert!(refusal.to_string().contains("reached another launch"), "{refusal}");
    }
    assert_eq!(launcher(2).env(ROLE, "stray").run(World::barrier), Ok(()));
}
