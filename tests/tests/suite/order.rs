//! One origin's operations on the same bytes take effect in the order of issue, with no flush between them.

use std::thread::sleep;
use std::time::Duration;

use osc::{Buffer, DynamicWindow, Layout, Op, Result, World};
use osc_tests::order::{LONGEST, every_pair};
use osc_tests::{Memory, Synchronisation, each_flavour, on_every_transport};

use crate::assert_same;

fn every_pair_of_operations_keeps_its_order(world: &World) -> Result<()> {
    each_flavour!(world, u64, LONGEST, in Memory::DISTINCT, |s| {
        // Rank 0 alone, to the rank that is furthest from it.
        let target = s.size() - 1;
        s.access(world, Synchronisation::LockAll, target, |epoch| {
            if s.rank() == 0 { every_pair(epoch, target, s.at(target, 0)) } else { Ok(()) }
        })
    })
}

/// The short put is alone in its batch when the long operation needs the room, and may then leave as a direct write.
fn what_follows_a_lone_put_is_not_lost(world: &World) -> Result<()> {
    const COUNT: usize = 10_000;
    each_flavour!(world, u64, 2 * COUNT + 8, in Memory::DISTINCT, |s| {
        let (packed, column) = (Layout::contiguous(COUNT), Layout::strided(COUNT, 1, 2)?);
        let mut total = 0u64;
        for synchronisation in Synchronisation::ALL {
            total += 1;
            let fetched = s.access(world, synchronisation, s.right(), |epoch| {
                // This takes the lock and learns the key, so that neither travels with the put.
                epoch.get(&mut [0u64], s.right(), s.at(s.right(), 2 * COUNT))?;
                epoch.put(&[total; 8], s.right(), s.at(s.right(), 2 * COUNT))?;
                epoch.accumulate_with((&[1u64; COUNT], &packed), s.right(), s.at(s.right(), 0), &column, Op::Sum)?;
                sleep(Duration::from_millis(10));
                epoch.fetch_and_op(0, s.right(), s.at(s.right(), 0), Op::NoOp)
            })?;
            assert_eq!(fetched, total);
            assert_same(&s.local.to_vec(), &[[total, 0].repeat(COUNT), vec![total; 8]].concat());
        }
        Ok(())
    })
}

/// Only its owner can update such an element, while a get reads each half through a mapping.
fn an_element_that_lies_in_two_regions_keeps_its_order(world: &World) -> Result<()> {
    let (window, mut buffer) = (DynamicWindow::create_dynamic(world)?, Buffer::<u32>::new(2)?);
    let (base, right) = (buffer.as_mut_ptr(), (world.rank() + 1) % world.size());
    // SAFETY: the buffer outlives the window, and is not used meanwhile.
    let (first, _) = unsafe { (window.attach_raw(base, 1)?, window.attach_raw(base.add(1), 1)?) };
    let (there, epoch) = (world.all_gather(&first)?[right as usize], window.lock_all()?);
    for round in 1..=20 {
        let mut found = [0u64];
        epoch.accumulate(&[1u64 << 32 | 1], right, there, Op::Sum)?;
        epoch.get(&mut found, right, there)?;
        assert_eq!(found, [round << 32 | round]);
    }
    epoch.unlock()?;
    Ok(window.free()?)
}

on_every_transport!(2 ranks:
    every_pair_of_operations_keeps_its_order,
    what_follows_a_lone_put_is_not_lost,
    an_element_that_lies_in_two_regions_keeps_its_order,
);
