//! Bad input gets its exact error, changes no memory, and leaves the window usable.

use osc::{Assert, Contents, Epoch, Error, Holds, Layout, LockKind, Op, Rank, Result, Window, World};
use osc_tests::{Memory, Subject, Synchronisation, each_flavour, on_every_transport};

use crate::{assert_refused, bad_argument, wrong_epoch};

on_every_transport!(2 ranks:
    a_bad_rank,
    a_range_that_is_out_of_bounds_or_overflows,
    a_layout_that_does_not_fit,
    an_operation_outside_its_epoch,
    wrong_epoch_transitions,
    a_bad_group,
    a_view_s_bounds,
    a_refused_free_gives_the_window_back,
);

const LEN: usize = 8;

/// Runs `misuse`, then checks that no rank's memory or counter has changed, and that each kind of epoch still works.
fn harmless<T: Holds<u64>>(world: &World, s: &Subject<'_, T, u64>, misuse: impl FnOnce() -> Result<()>) -> Result<()> {
    misuse()?;
    s.barrier(world)?;
    assert_eq!((s.local.to_vec(), s.notifications(0)?), (vec![0; LEN], 0));
    for (turn, kind) in (0..).zip(Synchronisation::ALL) {
        let right = s.right();
        assert_eq!(
            s.access(world, kind, right, |epoch| epoch.fetch_and_op(1u64, right, s.at(right, 0), Op::Sum))?,
            turn
        );
    }
    Ok(())
}

/// Every operation on `len` elements is refused with `error`, and leaves its result alone.
#[track_caller]
fn all_refused<T: Holds<u64>>(epoch: &Epoch<'_, T>, rank: Rank, at: <T as Contents>::Offset, len: usize, error: Error) {
    let (origin, mut result, layout) = (vec![7u64; len], vec![9u64; len], &Layout::contiguous(len));
    let given_back = |refused: osc::Refused<Vec<u64>>| {
        let error = refused.error().clone();
        assert!([vec![7; len], vec![9; len]].contains(&refused.into_inner()));
        error
    };
    let mut outcomes = vec![
        epoch.put(&origin, rank, at),
        epoch.get(&mut result, rank, at),
        epoch.accumulate(&origin, rank, at, Op::Sum),
        epoch.get_accumulate(&origin, &mut result, rank, at, Op::Sum),
        epoch.put_with((&origin, layout), rank, at, layout),
        epoch.get_with((&mut result, layout), rank, at, layout),
        epoch.accumulate_with((&origin, layout), rank, at, layout, Op::Sum),
        epoch.get_accumulate_with((&origin, layout), (&mut result, layout), rank, at, layout, Op::Sum),
        epoch.rput(origin.clone(), rank, at).map(drop).map_err(given_back),
        epoch.rget(result.clone(), rank, at).map(drop).map_err(given_back),
        epoch.rget_with((result.clone(), layout), rank, at, layout).map(drop).map_err(given_back),
        epoch.raccumulate(origin.clone(), rank, at, Op::Sum).map(drop).map_err(given_back),
        epoch.rget_accumulate(&origin, result.clone(), rank, at, Op::Sum).map(drop).map_err(given_back),
        epoch.scope(|scope| scope.put(&origin, rank, at)),
        epoch.scope(|scope| scope.get(&mut result, rank, at)),
        epoch.put_notify(&origin, rank, at, 0),
        epoch.get_notify(&mut result, rank, at, 0),
        epoch.accumulate_notify(&origin, rank, at, Op::Sum, 0),
    ];
    if len == 1 {
        outcomes.push(epoch.fetch_and_op(7u64, rank, at, Op::Sum).map(drop));
        outcomes.push(epoch.compare_and_swap(7u64, 0, rank, at).map(drop));
    }
    for (number, outcome) in outcomes.into_iter().enumerate() {
        assert_eq!(outcome, Err(error.clone()), "operation {number}");
    }
    assert_eq!(result, vec![9; len]);
}

fn a_bad_rank(world: &World) -> Result<()> {
    each_flavour!(world, u64, LEN, |s| harmless(world, s, || {
        for rank in [-1, s.size(), Rank::MIN, Rank::MAX] {
            let error = Error::InvalidRank { rank, size: s.size() };
            assert_refused(s.lock(LockKind::Shared, rank), error.clone());
            assert_refused(s.post(&[0, rank]), error.clone());
            assert_refused(s.start(&[0, rank]), error.clone());
            assert_refused(s.path(rank), error.clone());
            let epoch = s.lock_all()?;
            all_refused(&epoch, rank, s.at(rank, 0), 1, error.clone());
            all_refused(&epoch, rank, s.at(rank, 0), 0, error.clone());
            assert_refused(epoch.flush(rank), error.clone());
            assert_refused(epoch.flush_local(rank), error);
            epoch.unlock()?;
        }
        Ok(())
    }))
}

/// The error for `len` bytes at element `index`.
fn outside<T: Contents>(s: &Subject<'_, T, u64>, rank: Rank, index: i128, len: usize) -> Error {
    if !s.memory.is_dynamic() {
        return Error::OutOfBounds { rank, offset: 8 * index, len, size: 8 * LEN };
    }
    let address = i128::from(T::displacement(s.at(rank, 0))) + 8 * index;
    Error::NotAttached { rank, address: address.min(u64::MAX.into()) as u64, len }
}

fn a_range_that_is_out_of_bounds_or_overflows(world: &World) -> Result<()> {
    // Times 8, the last three wrap to 0, to the sign bit and to -8.
    let ranges = [(LEN, 1), (LEN - 1, 2), (0, LEN + 1), (0, 20_000), (1 << 61, 1), (1 << 60, 1), (usize::MAX, 2)];
    each_flavour!(world, u64, LEN, |s| harmless(world, s, || {
        for (rank, kind) in [(s.right(), Synchronisation::Exclusive), (s.rank(), Synchronisation::Fence)] {
            s.access(world, kind, rank, |epoch| {
                for (index, len) in ranges {
                    all_refused(epoch, rank, s.at(rank, index), len, outside(s, rank, index as i128, 8 * len));
                }
                Ok(())
            })?;
        }
        Ok(())
    }))
}

fn a_layout_that_does_not_fit(world: &World) -> Result<()> {
    let (two, three, apart) = (Layout::contiguous(2), Layout::contiguous(3), Layout::strided(2, 1, LEN as isize)?);
    let backwards = Layout::strided(2, 1, -1)?;
    let misfit = |span: &str| Error::InvalidLayout { reason: format!("it spans elements {span} of a slice of 3") };
    each_flavour!(world, u64, LEN, |s| harmless(world, s, || {
        let (rank, at, origin, mut result) = (s.right(), s.at(s.right(), 0), &[7u64; 3][..], [9u64; 3]);
        let (epoch, mismatch) = (s.lock(LockKind::Shared, rank)?, Error::LengthMismatch { local: 24, target: 16 });
        assert_refused(epoch.put_with((origin, &three), rank, at, &two), mismatch.clone());
        let endless = Layout::indexed([(0, 1), (1, 2), (0, 1)])?.repeat(1 << 59, 0)?;
        let overflow = Error::InvalidLayout { reason: "its size in bytes overflows".into() };
        assert_refused(epoch.put_with((origin, &endless), rank, at, &endless), overflow);
        assert_refused(epoch.get_with((&mut result, &three), rank, at, &two), mismatch.clone());
        assert_refused(epoch.get_accumulate(origin, &mut result[..2], rank, at, Op::Sum), mismatch.clone());
        assert_refused(
            epoch.get_accumulate_with((origin, &two), (&mut result, &three), rank, at, &two, Op::Sum),
            mismatch,
        );
        assert_refused(epoch.put_with((origin, &apart), rank, at, &two), misfit("0..9"));
        assert_refused(epoch.get_with((&mut result, &backwards), rank, at, &two), misfit("-1..1"));

        // The first block of each is in bounds, and must not be written. A dynamic window names the other.
        let [beyond, before] = match s.memory.is_dynamic() {
            true => [outside(s, rank, LEN as i128, 8), outside(s, rank, -1, 8)],
            false => [outside(s, rank, 0, 8 * LEN + 8), outside(s, rank, -1, 16)],
        };
        assert_refused(epoch.put_with((origin, &two), rank, at, &apart), beyond);
        assert_refused(epoch.accumulate_with((origin, &two), rank, at, &backwards, Op::Sum), before);
        let far = Layout::strided(2, 1, isize::MAX - 1)?;
        assert_eq!(epoch.put_with((origin, &two), rank, at, &far).unwrap_err().class(), osc::ErrorClass::RmaRange);
        assert_eq!(result, [9; 3]);
        epoch.unlock()
    }))
}

fn an_operation_outside_its_epoch(world: &World) -> Result<()> {
    each_flavour!(world, u64, LEN, |s| harmless(world, s, || {
        let (me, rank, at) = (s.rank(), s.right(), s.at(s.right(), 0));
        let error = wrong_epoch("an operation", format!("no epoch gives access to rank {rank}"));
        all_refused(&*s.lock(LockKind::Exclusive, me)?, rank, at, 1, error.clone());
        s.post(&[me])?;
        all_refused(&*s.start(&[me])?, rank, at, 1, error.clone());
        s.wait()?;
        all_refused(&*s.fence_with(Assert::NO_SUCCEED)?, rank, at, 1, error);
        Ok(())
    }))
}

fn wrong_epoch_transitions(world: &World) -> Result<()> {
    each_flavour!(world, u64, LEN, in Memory::DISTINCT, |s| harmless(world, s, || {
        let (me, right) = (s.rank(), s.right());
        let nothing_opens = |reason: &str| {
            assert_refused(s.lock(LockKind::Shared, right), wrong_epoch("lock", reason));
            assert_refused(s.lock_all(), wrong_epoch("lock_all", reason));
            assert_refused(s.start(&[]), wrong_epoch("start", reason));
        };
        let no_epoch_opens = |reason: &str| {
            nothing_opens(reason);
            assert_refused(s.fence(), wrong_epoch("fence", reason));
        };
        assert_refused(s.wait(), wrong_epoch("wait", "no post is open"));
        assert_refused(s.test(), wrong_epoch("test", "no post is open"));

        let lock = s.lock(LockKind::Shared, right)?;
        no_epoch_opens(&format!("the lock on rank {right} is held"));
        lock.unlock()?;
        let locks = s.lock_all()?;
        no_epoch_opens("the lock on all ranks (lock_all) is held");
        locks.unlock()?;
        let started = s.start(&[])?;
        no_epoch_opens("a start has not been completed");
        started.complete()?;

        s.post(&[])?;
        assert_refused(s.post(&[me]), wrong_epoch("post", "a post has not been waited for"));
        assert_refused(s.fence(), wrong_epoch("fence", "a post has not been waited for"));
        s.wait()?;

        let (fence, reason) = (s.fence()?, "operations since the last fence need a fence to complete them");
        fence.get(&mut [0u64], right, s.at(right, 0))?;
        nothing_opens(reason);
        assert_refused(s.post(&[]), wrong_epoch("post", reason));
        fence.close()
    }))
}

fn a_bad_group(world: &World) -> Result<()> {
    each_flavour!(world, u64, LEN, in Memory::DISTINCT, |s| harmless(world, s, || {
        assert_refused(s.post(&[1, 0, 1]), bad_argument("rank 1 is in the group twice"));
        assert_refused(s.start(&[1, 0, 1]), bad_argument("rank 1 is in the group twice"));
        Ok(())
    }))
}

fn a_view_s_bounds(world: &World) -> Result<()> {
    each_flavour!(world, u64, LEN, in Memory::DISTINCT, |s| harmless(world, s, || {
        let error = |len, start| bad_argument(format!("{len} elements at index {start} are outside a view of {LEN}"));
        assert_refused(s.local.load(LEN), error(1, LEN));
        assert_refused(s.local.store(usize::MAX, 1), error(1, usize::MAX));
        assert_refused(s.local.write(LEN - 1, &[1, 1]), error(2, LEN - 1));
        assert_refused(s.local.read(0, &mut [0; LEN + 1]), error(LEN + 1, 0));
        Ok(())
    }))
}

fn a_refused_free_gives_the_window_back(world: &World) -> Result<()> {
    let refuse = |window: Window<i32, Vec<i32>>, reason| {
        let refused = window.free().unwrap_err();
        assert_eq!(refused.error(), &wrong_epoch("free", reason));
        refused.into_inner()
    };
    let window = Window::create(world, vec![0])?;
    window.post(&[])?;
    let window = refuse(window, "a post has not been waited for");
    window.wait()?;
    window.fence()?.accumulate(&[1], 0, 0, Op::Sum)?;
    let window = refuse(window, "operations since the last fence need a fence to complete them");
    window.fence()?.close()?;
    assert_refused(window.persist(), Error::Flavour { call: "persist", flavour: "a created" });
    assert_eq!(window.free()?, [if world.rank() == 0 { world.size() } else { 0 }]);
    Ok(())
}
