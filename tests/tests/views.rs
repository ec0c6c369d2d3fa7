//! Operations whose local side is a view of window memory.

use std::ops::Bound;

use osc::{Error, Layout, Op, Result, Window, World};
use osc_tests::on_every_transport;

on_every_transport!(3 ranks: layouts_move_between_windows, an_overlap_is_only_a_wrong_value, bad_ranges_are_refused);

/// Large enough that a row takes the direct paths, and a column the gathered ones.
const WIDTH: usize = 9000;

fn numbered(world: &World) -> Result<Window<u64, Vec<u64>>> {
    Ok(Window::create(world, Vec::from_iter((0..4 * WIDTH).map(|index| number(world.rank(), index))))?)
}

fn number(rank: i32, index: usize) -> u64 {
    (rank as u64) << 32 | index as u64
}

fn layouts_move_between_windows(world: &World) -> Result<()> {
    let (rank, size) = (world.rank(), world.size());
    let (left, right) = ((rank + size - 1) % size, (rank + 1) % size);
    for layout in [Layout::contiguous(WIDTH), Layout::strided(WIDTH / 3, 2, 3)?] {
        let window = numbered(world)?;
        let (epoch, row) = (window.fence()?, |row| window.local().slice(row * WIDTH..(row + 1) * WIDTH));
        epoch.put_from((row(0)?, &layout), right, WIDTH, &layout)?;
        epoch.get_into((row(2)?, &layout), right, 0, &layout)?;
        epoch.accumulate_from((row(0)?, &layout), right, 3 * WIDTH, &layout, Op::Sum)?;
        epoch.close()?;

        let mut expected = Vec::from_iter((0..4 * WIDTH).map(|index| number(rank, index)));
        for index in layout.blocks().flatten().map(|index| index as usize) {
            expected[WIDTH + index] = number(left, index);
            expected[2 * WIDTH + index] = number(right, index);
            expected[3 * WIDTH + index] += number(left, index);
        }
        assert!(window.free()? == expected);
    }
    Ok(())
}

fn an_overlap_is_only_a_wrong_value(world: &World) -> Result<()> {
    let (window, rank, row) = (numbered(world)?, world.rank(), Layout::contiguous(WIDTH));
    let epoch = window.fence()?;
    epoch.put_from((window.local(), &row), rank, 1, &row)?;
    epoch.get_into((window.local(), &row), rank, 1, &row)?;
    epoch.accumulate_from((window.local(), &row), rank, 1, &row, Op::Sum)?;
    epoch.close()?;
    assert!(window.free()?.into_iter().enumerate().skip(WIDTH + 1).all(|(index, value)| value == number(rank, index)));
    Ok(())
}

fn bad_ranges_are_refused(world: &World) -> Result<()> {
    let window = numbered(world)?;
    let (view, three) = (window.local().slice(1..=2)?, Layout::contiguous(3));
    assert_eq!(view.to_vec(), [1, 2].map(|index| number(world.rank(), index)));
    assert!(view.slice(2..)?.is_empty());
    let backwards = (Bound::Excluded(1), Bound::Excluded(1));
    for outside in [view.slice(3..), view.slice(..3), view.slice(..=usize::MAX), view.slice(backwards)] {
        assert!(matches!(outside, Err(Error::InvalidArgument { .. })), "{outside:?}");
    }
    let epoch = window.fence()?;
    assert!(matches!(epoch.put_from((view, &three), 0, 0, &three), Err(Error::InvalidLayout { .. })));
    assert!(matches!(epoch.get_into((view, &three), 0, 0, &three), Err(Error::InvalidLayout { .. })));
    assert!(matches!(epoch.accumulate_from((view, &three), 0, 0, &three, Op::Sum), Err(Error::InvalidLayout { .. })));
    epoch.close()?;
    Ok(window.free().map(drop)?)
}
