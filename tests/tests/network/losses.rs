//! One rank's loss in one window stays there.

use osc::{Assert, Error, Op, Window};
use osc_tests::sim::{Defect, Weather, simulate};

const LEN: usize = 9000;

#[test]
fn a_stuck_transfer_gives_its_buffer_back_and_other_windows_go_on() {
    simulate(3, Weather::rough(1), |node| {
        let (doomed, other) = (Window::<u64>::allocate(node, LEN)?, Window::<u64>::allocate(node, LEN + 1)?);
        let in_other = other.lock_all_with(Assert::NO_CHECK)?;
        if node.rank == 0 {
            let epoch = doomed.lock_all_with(Assert::NO_CHECK)?;
            epoch.get(&mut [0], 1, 0)?;
            node.spoil(Defect::TransfersStick(1));
            let stuck = epoch.rget(vec![0; LEN], 1, 0)?;
            node.barrier();
            std::thread::scope(|threads| {
                let failing = threads.spawn(|| stuck.wait());
                let (mut rounds, mut back) = (0, vec![0; LEN]);
                // Transfers and messages of the other window are under way before, during and after the restart.
                while !failing.is_finished() || rounds % 8 != 0 {
                    rounds += 1;
                    in_other.put(&vec![rounds; LEN], 2, 1)?;
                    assert_eq!(in_other.fetch_and_op(1, 2, 0, Op::Sum)?, rounds - 1);
                    in_other.get(&mut back, 2, 1)?;
                    assert!(back == [rounds; LEN]);
                }
                assert_eq!(failing.join().unwrap(), Err(Error::PeerLost { rank: 1 }));
                Ok::<_, Error>(())
            })?;
            assert_eq!(node.restarts(), 1);
        } else {
            node.barrier();
            if node.rank == 1 {
                drop(doomed);
            }
        }
        in_other.unlock()?;
        Ok(other.free()?)
    });
}

#[test]
fn a_scope_whose_gets_are_dropped_with_their_target_fails() {
    simulate(2, Weather::CALM, |node| {
        let window = Window::<u64>::allocate(node, 1)?;
        if node.rank == 1 {
            node.barrier();
            drop(window);
            return Ok(());
        }
        let epoch = window.lock_all()?;
        let mut result = [9];
        let outcome = epoch.scope(|scope| {
            scope.get_accumulate(&[1], &mut result, 1, 0, Op::Sum)?;
            node.barrier();
            // In calm weather the batch stays here, until the news of the loss refuses the next operation.
            while epoch.accumulate(&[0], 1, 0, Op::Sum).is_ok() {
                std::thread::sleep(std::time::Duration::from_millis(10));
            }
            Ok(())
        });
        assert_eq!((outcome, result), (Err(Error::PeerLost { rank: 1 }), [9]));
        Ok(())
    });
}
