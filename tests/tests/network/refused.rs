//! A fault belongs to its operation: when one of two regions is detached under way, only what uses it fails.

use std::sync::Barrier;

use osc::{Address, Assert, DynamicWindow, Error, LockKind, Op, Result};
use osc_tests::sim::{Node, Weather, simulate};

/// Two regions of rank 1 that touch.
#[derive(Clone, Copy)]
struct Regions {
    kept: Address,
    gone: Address,
}

const LEN: usize = 1000;

impl Regions {
    fn not_attached(&self, elements: usize) -> Error {
        Error::NotAttached { rank: 1, address: self.gone.into(), len: 8 * elements }
    }
}

type Origin = fn(osc::Lock<'_, osc::Dynamic>, Regions, &(dyn Fn() + Sync)) -> Result<()>;

/// Runs `origin` on rank 0 inside a lock on rank 1 that is not granted until it has called `detach`, which takes the
/// second region away. `check` sees rank 1's two regions and its notifications afterwards.
fn with_a_detach_under_way(origin: Origin, check: fn(&[u64], u64)) {
    let scene = move |node: &Node| {
        let window = DynamicWindow::create_dynamic(node)?;
        let mut memory = [vec![11u64; LEN], vec![22; LEN]].concat();
        let base = memory.as_mut_ptr();
        // SAFETY: the memory outlives the window, and is read only once that is freed.
        let own = unsafe { [window.attach_raw(base, LEN)?, window.attach_raw(base.add(LEN), LEN)?] };
        let [kept, gone] = node.all_gather(own)[1];
        if node.rank == 0 {
            // With the keys known, the origin has no reason to refuse anything itself.
            let epoch = window.lock_all_with(Assert::NO_CHECK)?;
            epoch.get(&mut [0u64], 1, kept)?;
            epoch.get(&mut [0u64], 1, gone)?;
            epoch.unlock()?;
            node.barrier();
            let detach = || (0..2).for_each(|_| node.barrier());
            origin(window.lock(LockKind::Shared, 1)?, Regions { kept, gone }, &detach)?;
        } else {
            let held = window.lock(LockKind::Exclusive, 1)?;
            node.barrier();
            node.barrier();
            window.detach_raw(gone)?;
            held.unlock()?;
            node.barrier();
        }
        window.fence()?.close()?;
        let notifications = window.notifications(0)?;
        window.free()?;
        if node.rank == 1 {
            check(&memory, notifications);
        }
        Ok(())
    };
    for weather in [Weather::CALM, Weather::rough(1), Weather::rough(2)] {
        simulate(2, weather, scene);
    }
}

fn unchanged(memory: &[u64], _: u64) {
    assert!(memory[..LEN] == [11; LEN] && memory[LEN..] == [22; LEN]);
}

#[test]
fn each_request_has_its_own_outcome() {
    with_a_detach_under_way(
        |epoch, at, detach| {
            let valid = epoch.rget(vec![9u64], 1, at.kept)?;
            let failed = epoch.rget(vec![9u64], 1, at.gone)?;
            let valid_too = epoch.rget_accumulate(&[0u64; 2], vec![9; 2], 1, at.kept, Op::Sum)?;
            let failed_too = epoch.rget_accumulate(&[1u64; 3], vec![9; 3], 1, at.gone, Op::Sum)?;
            detach();
            assert_eq!(epoch.flush(), Ok(()));
            assert_eq!(valid.wait(), Ok(vec![11]));
            assert_eq!(failed_too.wait(), Err(at.not_attached(3)));
            assert_eq!(valid_too.wait(), Ok(vec![11; 2]));
            assert_eq!(failed.wait(), Err(at.not_attached(1)));
            epoch.unlock()
        },
        unchanged,
    );
}

#[test]
fn a_refused_put_is_reported_by_the_flush_and_not_by_a_fetch() {
    with_a_detach_under_way(
        |epoch, at, detach| {
            epoch.put(&[5u64], 1, at.gone)?;
            detach();
            assert_eq!(epoch.fetch_and_op(0u64, 1, at.kept, Op::NoOp), Ok(11));
            assert_eq!(epoch.flush(), Err(at.not_attached(1)));
            assert_eq!(epoch.flush(), Ok(()));
            epoch.unlock()
        },
        unchanged,
    );
}

#[test]
fn the_flush_of_the_thread_whose_put_was_refused_fails_even_after_another_s() {
    with_a_detach_under_way(
        |epoch, at, detach| {
            epoch.put(&[5u64], 1, at.gone)?;
            detach();
            let other = std::thread::scope(|threads| threads.spawn(|| epoch.flush()).join().unwrap());
            assert_eq!([other, epoch.flush()], [Err(at.not_attached(1)), Err(at.not_attached(1))]);
            epoch.unlock()
        },
        unchanged,
    );
}

#[test]
fn so_does_its_unlock() {
    with_a_detach_under_way(
        |epoch, at, detach| {
            epoch.put(&[5u64], 1, at.gone)?;
            detach();
            let other = std::thread::scope(|threads| threads.spawn(|| epoch.flush()).join().unwrap());
            assert_eq!([other, epoch.unlock()], [Err(at.not_attached(1)), Err(at.not_attached(1))]);
            Ok(())
        },
        unchanged,
    );
}

#[test]
fn a_fault_that_no_flush_has_reported_ends_the_epoch_with_an_error() {
    with_a_detach_under_way(
        |epoch, at, detach| {
            epoch.accumulate(&[5u64; 2], 1, at.gone, Op::Sum)?;
            detach();
            assert_eq!(epoch.unlock(), Err(at.not_attached(2)));
            Ok(())
        },
        unchanged,
    );
}

#[test]
fn each_scope_has_its_own_outcome() {
    with_a_detach_under_way(
        |epoch, at, detach| {
            let (mut kept, mut gone, steps) = ([9u64], [9u64], Barrier::new(2));
            let (valid, failed) = std::thread::scope(|threads| {
                let failed = threads.spawn(|| {
                    epoch.scope(|scope| {
                        scope.get(&mut gone, 1, at.gone)?;
                        steps.wait();
                        // The other scope ends first.
                        steps.wait();
                        Ok(())
                    })
                });
                let valid = epoch.scope(|scope| {
                    scope.get(&mut kept, 1, at.kept)?;
                    steps.wait();
                    detach();
                    Ok(())
                });
                steps.wait();
                (valid, failed.join().unwrap())
            });
            assert_eq!((valid, kept), (Ok(()), [11]));
            assert_eq!((failed, gone), (Err(at.not_attached(1)), [9]));
            epoch.unlock()
        },
        unchanged,
    );
}

#[test]
fn a_put_that_ends_where_a_refused_one_starts_lands() {
    with_a_detach_under_way(
        |epoch, at, detach| {
            epoch.put(&[5u64], 1, at.kept.index::<u64>(LEN - 1))?;
            epoch.put(&[6u64], 1, at.gone)?;
            detach();
            assert_eq!(epoch.unlock(), Err(at.not_attached(1)));
            Ok(())
        },
        |memory, _| assert_eq!(memory[LEN - 1..=LEN], [5, 22]),
    );
}

#[test]
fn a_notification_vouches_for_all_of_its_own_access_and_no_other() {
    with_a_detach_under_way(
        |epoch, at, detach| {
            epoch.put(&[7u64], 1, at.gone)?;
            epoch.put_notify::<u64>(&[], 1, at.kept, 0)?;
            // These two fill a message, so that the notification starts the next.
            epoch.put(&[7u64], 1, at.gone)?;
            epoch.accumulate_notify(&[1u64; 496], 1, at.gone, Op::Sum, 0)?;
            detach();
            assert_eq!(epoch.unlock(), Err(at.not_attached(1)));
            Ok(())
        },
        |_, notifications| assert_eq!(notifications, 1),
    );
}
