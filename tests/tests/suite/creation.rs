//! Sizes, alignment and communicators; and creation that fails on all ranks or on none.

use osc::{Buffer, DynamicWindow, Error, ErrorClass, LockKind, Op, Options, Result, Window, World};
use osc_tests::{Memory, Synchronisation, Transport, each_flavour, on_every_transport};

use crate::{assert_refused, assert_same, bad_argument, failure_on};

on_every_transport!(3 ranks:
    bounds_are_the_target_s,
    one_rank_alone,
    sibling_communicators_at_the_same_moment,
    new_memory_is_zeroed_and_aligned,
    elements_of_any_plain_type,
    raw_windows_may_overlap,
    ranks_that_disagree,
    one_rank_s_bad_argument_fails_all,
    more_memory_than_there_is,
);

fn bounds_are_the_target_s(world: &World) -> Result<()> {
    let len_of = |rank| 1001 * rank as usize;
    each_flavour!(world, u16, len_of(world.rank()), in Memory::ALL[..8], |s| {
        let right = s.right();
        s.access(world, Synchronisation::Fence, right, |epoch| {
            let (len, size) = (len_of(right), 2 * len_of(right));
            let error = Error::OutOfBounds { rank: right, offset: size as i128, len: 2, size };
            assert_refused(epoch.put(&[1u16], right, s.at(right, len)), error);
            epoch.put(&vec![3u16; len], right, s.at(right, 0))
        })?;
        assert_same(&s.local.to_vec(), &vec![3; len_of(s.rank())]);
        Ok(())
    })?;
    let window = Window::<u16>::allocate(world, len_of(world.rank()))?;
    assert!((0..world.size()).all(|rank| window.len_of(rank) == Ok(len_of(rank))));
    assert_refused(window.len_of(-1), Error::InvalidRank { rank: -1, size: world.size() });
    Ok(window.free()?)
}

/// Each rank adds its mark to every rank of `part`, under each kind of epoch.
fn add_up(part: &World, mark: i32) -> Result<()> {
    let total: i32 = part.all_gather(&mark)?.iter().sum();
    each_flavour!(part, i32, 1, |s| {
        for kind in Synchronisation::ALL {
            for rank in 0..s.size() {
                s.access(part, kind, rank, |epoch| epoch.accumulate(&[mark], rank, s.at(rank, 0), Op::Sum))?;
            }
        }
        assert_eq!(s.local.load(0)?, 5 * total);
        Ok(())
    })
}

fn one_rank_alone(world: &World) -> Result<()> {
    add_up(&world.split(world.rank(), 0)?, 1 + world.rank())
}

fn sibling_communicators_at_the_same_moment(world: &World) -> Result<()> {
    add_up(&world.split(world.rank() % 2, -world.rank())?, 1 << world.rank())
}

/// Each window leaves dirty memory behind for the next.
fn new_memory_is_zeroed_and_aligned(world: &World) -> Result<()> {
    for alignment in [1, 64, 4096, 1 << 21] {
        for len in [1, 3, 4097, 200_000, 4097] {
            let mut window = Options::new().alignment(alignment).allocate::<u8>(world, len + world.rank() as usize)?;
            window.with_local(|mine| {
                assert_eq!(mine.as_ptr().addr() % alignment, 0);
                assert_same(mine, &vec![0; len + world.rank() as usize]);
                mine.fill(0xff);
            })?;
            window.free()?;
        }
    }
    Ok(())
}

fn elements_of_any_plain_type(world: &World) -> Result<()> {
    #[derive(Clone, Copy, Debug, PartialEq, bytemuck::Pod, bytemuck::Zeroable)]
    #[repr(C, align(256))]
    struct Tile([u32; 64]);

    let right = (world.rank() + 1) % world.size();
    let (mut tiles, mut triples) = (Window::<Tile>::allocate(world, 2)?, Window::create(world, vec![[0u8; 3]; 3])?);
    tiles.fence()?.put(&[Tile([7; 64])], right, 1)?;
    triples.fence()?.put(&[[1, 2, 3]], right, 1)?;
    tiles.with_local(|mine| assert!(mine.as_ptr().is_aligned() && mine == [Tile([0; 64]), Tile([7; 64])]))?;
    triples.with_local(|mine| assert_eq!(mine, [[0; 3], [1, 2, 3], [0; 3]]))?;
    tiles.free()?;
    Ok(triples.free().map(drop)?)
}

/// The second is over part of the first, which is allocated, and the third over part of the second.
fn raw_windows_may_overlap(world: &World) -> Result<()> {
    let first = Window::<u32>::allocate(world, 4)?;
    let base = first.local().as_ptr();
    // SAFETY: they are freed before the first, and the memory is used only through windows.
    let (second, third) =
        unsafe { (Window::create_raw(world, base.add(1), 3)?, Window::create_raw(world, base.add(2), 1)?) };
    let right = (world.rank() + 1) % world.size();
    assert_eq!(third.path(right)?, first.path(right)?);
    for (old, (window, index)) in (0..).zip([(&first, 2), (&second, 1), (&third, 0)]) {
        assert_eq!(window.lock(LockKind::Exclusive, right)?.fetch_and_op(1, right, index, Op::Sum)?, old);
    }
    second.free()?;
    third.free()?;
    assert_eq!(first.local().to_vec(), [0, 0, 3, 0]);
    Ok(first.free()?)
}

fn still_works(world: &World) -> Result<()> {
    let mut window = Window::<i32>::allocate(world, 1)?;
    window.fence()?.accumulate(&[1], 0, 0, Op::Sum)?;
    assert_eq!(window.with_local(|mine| mine[0])?, if world.rank() == 0 { world.size() } else { 0 });
    Ok(window.free()?)
}

fn ranks_that_disagree(world: &World) -> Result<()> {
    let odd = world.rank() == 1;
    let differ =
        |what, first, second| Error::Disagreement { what, detail: format!("rank 0 has {first}, rank 1 has {second}") };
    assert_refused(
        if odd { Window::<f64>::allocate(world, 1).map(drop) } else { Window::<u64>::allocate(world, 1).map(drop) },
        differ("the element type", "u64 (8 bytes)", "f64 (8 bytes)"),
    );
    assert_refused(
        if odd { DynamicWindow::create_dynamic(world).map(drop) } else { Window::<u8>::allocate(world, 1).map(drop) },
        differ("the window's flavour", "an allocated", "a dynamic"),
    );
    let options = Options::new().notification_counters(if odd { 2 } else { 1 });
    let refused = options.create(world, Buffer::from_slice(&[1u8, 2])?).unwrap_err();
    assert_eq!(refused.error(), &differ("the number of notification counters", "1", "2"));
    assert_eq!(*refused.into_inner(), [1, 2]);
    still_works(world)
}

fn one_rank_s_bad_argument_fails_all(world: &World) -> Result<()> {
    let (odd, on_one) = (world.rank() == 1, |cause| failure_on(1, world.rank(), cause));
    for bad in [0, 48, 1 << 31] {
        let options = Options::new().alignment(if odd { bad } else { 8 });
        let error = on_one(bad_argument(format!("the alignment {bad} is not a power of two up to 1 GiB")));
        assert_refused(options.allocate::<u8>(world, 1), error.clone());
        assert_refused(
            options.scope(world, &mut [0u8], |_| -> Result<()> { panic!("it must not run") }),
            error.clone(),
        );
        let refused = options.create(world, vec![1u8, 2]).unwrap_err();
        assert_eq!((refused.error().clone(), refused.into_inner()), (error, vec![1, 2]));
    }
    assert_refused(
        Options::new().notification_counters(if odd { usize::MAX } else { 8 }).create_dynamic(world),
        on_one(bad_argument("a window has at most 65536 notification counters")),
    );
    assert_refused(
        Window::<u64>::allocate(world, if odd { usize::MAX / 4 } else { 1 }),
        on_one(Error::OutOfMemory { bytes: usize::MAX, reason: "the size overflows".into() }),
    );
    assert_refused(
        // SAFETY: a null pointer is never used: it has no elements, or is refused.
        unsafe { Window::<u64>::create_raw(world, std::ptr::null_mut(), odd.into()) },
        on_one(bad_argument("8 bytes at address 0x0 are not valid memory")),
    );
    assert_refused(Window::<()>::allocate(world, 1), bad_argument("the element size or displacement unit is 0"));
    still_works(world)
}

fn more_memory_than_there_is(world: &World) -> Result<()> {
    for huge in [1 << 45, isize::MAX as usize] {
        let len = if world.rank() == 1 { huge } else { 1 };
        match Window::<u8>::allocate(world, len).unwrap_err() {
            Error::OutOfMemory { bytes, .. } => assert_eq!((world.rank(), bytes >= huge), (1, true)),
            error => assert!(matches!(error, Error::OnRank { rank: 1, class: ErrorClass::NoMem, .. }), "{error}"),
        }
        if Transport::current() != Transport::TwoNodes {
            assert_eq!(Window::<u8>::allocate_shared(world, len).unwrap_err().class(), ErrorClass::NoMem);
        }
    }
    still_works(world)
}
