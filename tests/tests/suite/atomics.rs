//! Accumulates that contend, and their order.

use osc::{Layout, Op, Result, World};
use osc_tests::{Memory, Synchronisation, each_flavour, on_every_transport};

use crate::{assert_same, until};

on_every_transport!(4 ranks:
    every_ticket_is_drawn_once,
    short_long_and_strided_sums_are_exact,
    an_element_across_lines_and_pages_is_never_torn,
    one_origin_s_accumulates_keep_their_order,
    a_spinlock_from_mixed_swaps,
    an_owner_that_polls_sees_the_adds,
);

/// The owner draws too, and half the draws are by compare-and-swap.
fn every_ticket_is_drawn_once(world: &World) -> Result<()> {
    const DRAWS: usize = 60;
    each_flavour!(world, u32, 1, |s| {
        let (at, mut mine) = (s.at(0, 0), [0u32; DRAWS]);
        s.access(world, Synchronisation::LockAll, 0, |epoch| {
            for pair in mine.chunks_mut(2) {
                pair[0] = epoch.fetch_and_op(1, 0, at, Op::Sum)?;
                until(|| {
                    let guess = pair[1];
                    pair[1] = epoch.compare_and_swap(guess + 1, guess, 0, at)?;
                    Ok(pair[1] == guess)
                })?;
            }
            Ok(())
        })?;
        let mut all = world.all_gather(&mine)?.concat();
        all.sort_unstable();
        assert_same(&all, &Vec::from_iter(0..DRAWS as u32 * s.size() as u32));
        Ok(())
    })
}

fn short_long_and_strided_sums_are_exact(world: &World) -> Result<()> {
    const LEN: usize = 6000;
    const ROUNDS: usize = 20;
    let (ones, sparse) = (vec![1.0; LEN], Layout::strided(LEN / 100, 1, 100)?);
    each_flavour!(world, f64, LEN, in Memory::DISTINCT, |s| {
        s.access(world, Synchronisation::Shared, 1, |epoch| {
            (0..3 * ROUNDS).try_for_each(|step| match (step + s.rank() as usize) % 3 {
                0 => epoch.accumulate(&ones, 1, s.at(1, 0), Op::Sum),
                1 => epoch.accumulate_with((&ones, &sparse), 1, s.at(1, 0), &sparse, Op::Sum),
                _ => (0..LEN).step_by(100).try_for_each(|index| epoch.accumulate(&[1.0], 1, s.at(1, index), Op::Sum)),
            })
        })?;
        let each = if s.rank() == 1 { ROUNDS as f64 * f64::from(s.size()) } else { 0.0 };
        let expected = Vec::from_iter((0..LEN).map(|index| if index % 100 == 0 { 3.0 * each } else { each }));
        assert_same(&s.local.to_vec(), &expected);
        Ok(())
    })
}

/// Both halves of each element count in step, and each is added to alone and with its neighbours.
fn an_element_across_lines_and_pages_is_never_torn(world: &World) -> Result<()> {
    const BOTH: u128 = 1 << 64 | 1;
    const ROUNDS: u128 = 40;
    [Memory::DynamicBuffer, Memory::DynamicHeap].into_iter().try_for_each(|memory| {
        osc_tests::with_dynamic::<u8>(world, memory, 40_000, &mut |s| {
            let base = u64::from(s.at(0, 0));
            let edges = [64, 4096, 16 << 10].map(|edge| ((base + 100).next_multiple_of(edge) - base) as usize - 7);
            s.access(world, Synchronisation::LockAll, 0, |epoch| {
                for start in (0..ROUNDS).flat_map(|_| edges) {
                    let seen = epoch.fetch_and_op(BOTH, 0, s.at(0, start), Op::Sum)?;
                    assert_eq!(seen % BOTH, 0, "{seen:#x} is torn");
                    epoch.accumulate(&[0, 0, 0, BOTH, 0, 0], 0, s.at(0, start - 48), Op::Sum)?;
                }
                Ok(())
            })?;
            for start in edges.into_iter().filter(|_| s.rank() == 0) {
                let (mut total, times) = ([0; 16], edges.iter().filter(|&&edge| edge == start).count() as u128);
                s.local.read(start, &mut total)?;
                assert_eq!(u128::from_ne_bytes(total), BOTH * 2 * ROUNDS * times * s.size() as u128);
            }
            Ok(())
        })
    })
}

fn one_origin_s_accumulates_keep_their_order(world: &World) -> Result<()> {
    const LEN: usize = 10_000;
    each_flavour!(world, u64, LEN, in Memory::DISTINCT, |s| {
        let (right, last) = (s.right(), s.at(s.right(), LEN - 1));
        s.access(world, Synchronisation::Shared, right, |epoch| {
            for round in 1..=10u64 {
                epoch.accumulate(&vec![round; LEN], right, s.at(right, 0), Op::Replace)?;
                epoch.accumulate(&[3u64], right, last, Op::Prod)?;
                epoch.accumulate(&[1u64], right, last, Op::Sum)?;
                assert_eq!(epoch.compare_and_swap(7, 3 * round + 1, right, last)?, 3 * round + 1);
                assert_eq!(epoch.fetch_and_op(0u64, right, last, Op::NoOp)?, 7);
            }
            Ok(())
        })
    })
}

fn a_spinlock_from_mixed_swaps(world: &World) -> Result<()> {
    const TURNS: u64 = 16;
    each_flavour!(world, u64, 2, in Memory::DISTINCT, |s| {
        let (lock, count, epoch) = (s.at(0, 0), s.at(0, 1), s.lock_all()?);
        for turn in 0..TURNS {
            let mut was = [0u64];
            until(|| {
                match (turn + s.rank() as u64) % 4 {
                    0 => was = [epoch.fetch_and_op(1, 0, lock, Op::Replace)?],
                    1 => epoch.get_accumulate(&[1], &mut was, 0, lock, Op::Replace)?,
                    2 => was = [epoch.rget_accumulate(&[1], vec![9], 0, lock, Op::Replace)?.wait()?[0]],
                    _ => was = [epoch.compare_and_swap(1, 0, 0, lock)?],
                }
                Ok(was == [0])
            })?;
            epoch.get(&mut was, 0, count)?;
            epoch.put(&[was[0] + 1], 0, count)?;
            epoch.flush(0)?;
            epoch.accumulate(&[0u64], 0, lock, Op::Replace)?;
            epoch.flush(0)?;
        }
        epoch.unlock()?;
        s.barrier(world)?;
        assert_eq!(s.local.to_vec(), [0, if s.rank() == 0 { TURNS * s.size() as u64 } else { 0 }]);
        Ok(())
    })
}

fn an_owner_that_polls_sees_the_adds(world: &World) -> Result<()> {
    each_flavour!(world, i32, 2, |s| {
        let epoch = s.lock_all()?;
        if s.rank() == 0 {
            while epoch.fetch_and_op(0i32, 0, s.at(0, 0), Op::NoOp)? != s.size() - 1 {
                epoch.flush_local(0)?;
            }
            while s.local.load(1)? != s.size() - 1 {
                s.sync();
            }
        } else {
            for index in 0..2 {
                epoch.accumulate(&[1i32], 0, s.at(0, index), Op::Sum)?;
                epoch.flush(0)?;
            }
        }
        epoch.unlock()
    })
}
