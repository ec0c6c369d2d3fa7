//! A wait between two live ranks does not fail because another has died, even once one of the two has noticed.

use std::thread::sleep;
use std::time::Duration;

use osc::{Assert, Ending, Error, LockKind, Op, Result, Window, World};
use osc_tests::Ranks;

use crate::{TRANSPORTS, signal};

/// Several times as long as a wait lasts before it looks for lost ranks.
const LONG: Duration = Duration::from_millis(500);

fn scene(world: &World) -> Result<()> {
    let survivors = world.split((world.rank() == 1).into(), 0)?;
    let window = Window::<u64>::allocate(world, 2)?;
    // The victim has had every lock, and all have had operations on it.
    let epoch = window.lock_all()?;
    epoch.accumulate(&[1], 1, 0, Op::Sum)?;
    epoch.unlock()?;
    world.barrier()?;
    if world.rank() == 1 {
        signal(std::process::id(), libc::SIGKILL);
    }
    assert_eq!(world.barrier(), Err(Error::PeerLost { rank: 1 }));
    let epoch = window.lock_all_with(Assert::NO_CHECK)?;
    // On mapped memory these wait for nobody. Elsewhere they leave a channel that never completes.
    let _ = epoch.accumulate(&[1], 1, 0, Op::Sum).and(epoch.unlock());
    assert_eq!(window.start(&[1]).map(drop), Err(Error::PeerLost { rank: 1 }));
    let epoch = window.lock_all_with(Assert::NO_CHECK)?;
    epoch.accumulate(&[0], 0, 0, Op::Sum)?;
    epoch.flush_all().and(epoch.unlock())?;
    survivors.barrier()?;

    // Rank 0 is on the victim's node. It holds its own lock for long, posts late, and is made to wait in turn.
    let held = (world.rank() == 0).then(|| window.lock(LockKind::Exclusive, 0)).transpose()?;
    survivors.barrier()?;
    if let Some(held) = held {
        sleep(LONG);
        held.accumulate(&[10], 0, 0, Op::Sum)?;
        held.unlock()?;
        sleep(LONG);
        window.post(&[2, 3]).and_then(|()| window.wait())?;
        assert_eq!(window.local().to_vec(), [12, 2]);
    } else {
        let epoch = window.lock(LockKind::Exclusive, 0)?;
        assert!(epoch.fetch_and_op(1, 0, 0, Op::Sum)? >= 10);
        epoch.unlock()?;
        let epoch = window.start(&[0])?;
        epoch.accumulate(&[1], 0, 1, Op::Sum)?;
        sleep(LONG);
        epoch.complete()?;
    }
    survivors.barrier()
}

#[test]
fn locks_and_exposures_between_survivors_go_on() {
    for transport in TRANSPORTS {
        let ranks = Ranks::new(4).on(transport).keep_going().env("OSC_PEER_TIMEOUT", "1.5");
        let Some(mut job) = ranks.spawn(scene) else { continue };
        let mut expected = vec![Ending::Success; 4];
        expected[1] = Ending::Signal(libc::SIGKILL);
        assert_eq!(job.endings().to_vec(), expected, "on {transport:?}\n{}", job.report());
    }
}
