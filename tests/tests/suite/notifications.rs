//! Notified access.

use osc::{Op, Options, Result, World};
use osc_tests::{Memory, Synchronisation, each_flavour, on_every_transport};

use crate::{assert_refused, assert_same, bad_argument, noise, until};

on_every_transport!(3 ranks:
    data_is_there_before_its_notification,
    notified_memory_may_be_overwritten_after_a_get,
    none_is_lost_between_read_and_reset,
    they_work_in_every_epoch,
    counters_are_separate_and_bounded,
);

const SIZES: [usize; 7] = [0, 1, 64, 2049, 9000, 70_000, 400_000];

/// Nothing is flushed: counter 0 says "written", and counter 1 "read".
fn data_is_there_before_its_notification(world: &World) -> Result<()> {
    each_flavour!(world, u8, 400_000, in Memory::DISTINCT, |s| {
        let (left, right, epoch) = (s.left(), s.right(), s.lock_all()?);
        for (turn, len) in (1..).zip(SIZES.repeat(2)) {
            let data = |rank| noise(10 * turn as usize + rank as usize, len);
            if turn % 2 == 0 {
                epoch.put_notify(data(s.rank()), right, s.at(right, 0), 0)?;
            } else {
                epoch.accumulate_notify(data(s.rank()), right, s.at(right, 0), Op::Replace, 0)?;
            }
            assert_eq!(s.wait_notifications(0, turn)?, turn);
            assert_same(&s.local.to_vec()[..len], data(left));
            epoch.put_notify(&[0u8; 0], left, s.at(left, 0), 1)?;
            s.wait_notifications(1, turn)?;
        }
        epoch.unlock()
    })
}

fn notified_memory_may_be_overwritten_after_a_get(world: &World) -> Result<()> {
    each_flavour!(world, u8, 400_000, in Memory::DISTINCT, |s| {
        let (left, right, epoch) = (s.left(), s.right(), s.lock_all()?);
        for (turn, len) in (1..).zip(SIZES) {
            let (data, mut got) = (|rank| noise(10 * turn as usize + rank as usize, len), vec![0; len]);
            s.local.write(0, data(s.rank()))?;
            s.sync();
            epoch.put_notify(&[0u8; 0], left, s.at(left, 0), 0)?;
            s.wait_notifications(0, turn)?;
            epoch.get_notify(&mut got, right, s.at(right, 0), 1)?;
            assert_same(&got, data(right));
            until(|| Ok(s.notifications(1)? == turn))?;
        }
        epoch.unlock()
    })
}

fn none_is_lost_between_read_and_reset(world: &World) -> Result<()> {
    const EACH: u64 = 400;
    each_flavour!(world, u64, 1, in Memory::DISTINCT, |s| {
        let (epoch, mut taken) = (s.lock_all()?, 0);
        if s.rank() == 0 {
            until(|| {
                taken += s.take_notifications(7)?;
                assert!(s.local.load(0)? >= taken);
                Ok(taken == EACH * (s.size() as u64 - 1))
            })?;
        } else {
            (0..EACH).try_for_each(|_| epoch.accumulate_notify(&[1u64], 0, s.at(0, 0), Op::Sum, 7))?;
        }
        epoch.unlock()?;
        s.barrier(world)?;
        assert_eq!((s.notifications(7)?, s.local.load(0)?), (0, taken));
        Ok(())
    })
}

fn they_work_in_every_epoch(world: &World) -> Result<()> {
    each_flavour!(world, u64, 1, |s| {
        for (value, kind) in (1u64..).zip(Synchronisation::ALL) {
            for target in [s.right(), s.rank()] {
                s.access(world, kind, target, |epoch| {
                    epoch.put_notify(&[value], target, s.at(target, 0), 2)?;
                    assert_eq!((s.wait_notifications(2, 1)?, s.local.load(0)?), (1, value));
                    Ok(())
                })?;
                assert_eq!(s.take_notifications(2)?, 1);
            }
        }
        Ok(())
    })
}

fn counters_are_separate_and_bounded(world: &World) -> Result<()> {
    let right = (world.rank() + 1) % world.size();
    for count in [0, 3, 65_536] {
        let window = Options::new().notification_counters(count).allocate::<u8>(world, 1)?;
        let refusal = bad_argument(format!("counter {count} is not one of the window's {count} notification counters"));
        let epoch = window.fence()?;
        assert_refused(epoch.put_notify(&[1], right, 0, count), refusal.clone());
        assert_refused(epoch.get_notify(&mut [1], right, 0, count), refusal.clone());
        assert_refused(epoch.accumulate_notify(&[1], right, 0, Op::Sum, count), refusal.clone());
        for outcome in
            [window.notifications(count), window.take_notifications(count), window.wait_notifications(count, 1)]
        {
            assert_refused(outcome, refusal.clone());
        }
        count.checked_sub(1).map_or(Ok(()), |last| epoch.put_notify(&[], right, 0, last))?;
        epoch.close()?;
        let counts = (count.saturating_sub(3)..count).map(|counter| window.notifications(counter));
        assert_eq!(counts.collect::<Result<Vec<_>>>()?, [0, 0, 1][..count.min(3)]);
        assert_eq!(window.local().load(0)?, 0);
        window.free()?;
    }
    Ok(())
}
