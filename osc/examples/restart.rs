//! Kills a rank of the heat solver, restarts the job from its last checkpoint, and reaches the same answer.

mod heat;

use std::os::unix::process::parent_id;
use std::path::{Path, PathBuf};
use std::{env, fs, process};

use heat::{STEPS, Strip};
use osc::{Checkpoint, Error, Launcher, Result, World};
use rustix::process::{Signal, getpid, kill_process};

const INTERVAL: usize = STEPS / 4;
/// Between the second checkpoint and the third.
const FATAL_STEP: usize = 2 * INTERVAL + 7;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let crashed = Launcher::new(4).run(|world| solve(world, &directory(parent_id()), true));
    assert!(matches!(crashed, Err(Error::RankFailed { rank: 2, .. })), "{crashed:?}");
    let restarted = Launcher::new(4).run(|world| solve(world, &directory(parent_id()), false));

    fs::remove_dir_all(directory(process::id()))?;
    restarted?;
    println!("ok: every cell equals that of a serial run that was never stopped");
    Ok(())
}

/// A real program would take it as an argument.
fn directory(launcher: u32) -> PathBuf {
    env::temp_dir().join(format!("osc-restart-{launcher}"))
}

/// Goes on from the checkpoint in `directory` if there is one, and else starts afresh.
fn solve(world: &World, directory: &Path, doomed: bool) -> Result<()> {
    let mut strip = Strip::new(world)?;
    if Checkpoint::find(directory)?.is_some() {
        strip.window.restore(directory)?;
    }
    assert_eq!(strip.steps()?, if doomed { 0 } else { 2 * INTERVAL });
    if world.rank() == 0 {
        println!("starting at step {} of {STEPS}", strip.steps()?);
    }

    for step in strip.steps()? + 1..=STEPS {
        strip.step()?;
        if step % INTERVAL == 0 {
            strip.window.checkpoint(directory)?;
        }
        if doomed && step == FATAL_STEP && world.rank() == 2 {
            println!("killing rank 2 at step {step}");
            kill_process(getpid(), Signal::KILL).expect("a process can kill itself");
        }
    }

    if world.rank() == 0 {
        assert!(strip.gather()? == heat::serial(), "the restarted and the serial run differ");
    }
    Ok(strip.window.free()?)
}
