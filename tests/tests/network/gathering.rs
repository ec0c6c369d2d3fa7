//! No operation waits in its batch for a call that may never come.

use std::time::Duration;

use osc::{LockKind, Op, Window};

use crate::in_rough_weather;

#[test]
fn an_operation_leaves_while_its_origin_is_elsewhere() {
    in_rough_weather(2, |node| {
        let window = Window::<u64>::allocate(node, 2)?;
        let epoch = window.lock_all()?;
        // The pauses put a new batch before, around and long after the agent's last visit.
        for (round, pause) in (1..).zip([0, 0, 500, 1000, 1500, 2000, 20_000, 0]) {
            std::thread::sleep(Duration::from_micros(pause));
            if node.rank == 0 {
                epoch.accumulate(&[1], 1, 0, Op::Sum)?;
                epoch.put(&[round], 1, 1)?;
            }
            while node.rank == 1 && (window.local().load(0)?, window.local().load(1)?) != (round, round) {
                std::thread::sleep(Duration::from_micros(100));
            }
            // The simulator's barrier makes no call of the engine.
            node.barrier();
        }
        epoch.unlock()?;
        Ok(window.free()?)
    });
}

#[test]
fn a_lock_that_leaves_by_itself_does_not_overtake_one_of_another_window() {
    in_rough_weather(3, |node| {
        let (outer, inner) = (Window::<u64>::allocate(node, 1)?, Window::<u64>::allocate(node, 1)?);
        let mut held = (node.rank == 0).then(|| outer.lock(LockKind::Exclusive, 2)).transpose()?;
        held.iter().try_for_each(|lock| lock.fetch_and_op(1, 2, 0, Op::Sum).map(drop))?;
        node.barrier();
        if node.rank < 2 {
            if node.rank == 0 {
                // Time for rank 1 to ask for both locks.
                std::thread::sleep(Duration::from_millis(50));
            }
            let first = held.take().map_or_else(|| outer.lock(LockKind::Exclusive, 2), Ok)?;
            let second = inner.lock(LockKind::Exclusive, 2)?;
            first.fetch_and_op(1, 2, 0, Op::Sum)?;
            assert_eq!(second.fetch_and_op(1, 2, 0, Op::Sum)?, node.rank as u64);
            second.unlock().and(first.unlock())?;
        }
        drop(held);
        node.barrier();
        Ok(outer.free().and(inner.free())?)
    });
}
