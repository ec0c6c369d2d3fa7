//! Synchronisation means delivery, and operations on the same bytes keep their order, whatever overtakes what.

use osc::{Assert, LockKind, Op, Window};
use osc_tests::order::{LONGEST, every_pair};

use crate::{in_rough_weather, one_cell};

/// In elements: a lone direct write, a write through a bounce buffer, and several transfers without a copy.
const SIZES: [usize; 3] = [1, 700, 9000];

#[test]
fn a_fence_delivers() {
    in_rough_weather(5, |node| {
        let window = Window::<u64>::allocate(node, 2 * 9000)?;
        let mut epoch = window.fence()?;
        // More rounds than the barrier has generations.
        for round in 1..=270 {
            let (len, half) = (if round % 10 == 0 { SIZES[round % 3] } else { 1 }, round % 2 * 9000);
            epoch.put(&vec![round as u64; len], (node.rank + round as i32) % node.size, half)?;
            epoch.fence()?;
            assert_eq!(window.local().load(half + len - 1)?, round as u64);
        }
        epoch.close()?;
        Ok(window.free()?)
    });
}

#[test]
fn each_exposure_matches_its_own_completes() {
    in_rough_weather(4, |node| {
        let window = Window::<u64>::allocate(node, 4 * 9000)?;
        let others = Vec::from_iter((0..node.size).filter(|&rank| rank != node.rank));
        for round in 1..=30 {
            let len = SIZES[round % 3];
            window.post(&others)?;
            let epoch = window.start(&others)?;
            others.iter().try_for_each(|&rank| epoch.put(&vec![round as u64; len], rank, node.rank as usize * 9000))?;
            epoch.complete()?;
            window.wait()?;
            for &rank in &others {
                assert_eq!(window.local().load(rank as usize * 9000 + len - 1)?, round as u64);
            }
        }
        Ok(window.free()?)
    });
}

#[test]
fn an_exclusive_lock_excludes_writers_and_readers() {
    in_rough_weather(4, |node| {
        let window = Window::<u64>::allocate(node, 700)?;
        let mut all = vec![0; 700];
        for _ in 0..25 {
            let epoch = window.lock(LockKind::Exclusive, 0)?;
            epoch.get(&mut all, 0, 0)?;
            epoch.put(&[all[0] + 1], 0, 0)?;
            epoch.put(&vec![all[0] + 1; 699], 0, 1)?;
            epoch.unlock()?;
            let epoch = window.lock_all()?;
            epoch.get(&mut all[..1], 0, 0)?;
            epoch.get(&mut all[1..], 0, 1)?;
            epoch.unlock()?;
            assert!(all.iter().all(|&element| element == all[0]), "a reader saw half of a writer's epoch");
        }
        window.fence()?.close()?;
        assert_eq!(window.local().load(699)?, if node.rank == 0 { 100 } else { 0 });
        Ok(window.free()?)
    });
}

#[test]
fn a_flush_delivers_before_another_channel_tells() {
    in_rough_weather(2, |node| {
        let window = Window::<u64>::allocate(node, 9000)?;
        let (epoch, other) = (window.lock_all()?, 1 - node.rank);
        for round in 1..=60 {
            let len = SIZES[round % 3];
            epoch.put(&vec![round as u64; len], other, 0)?;
            epoch.flush(other)?;
            node.barrier();
            assert!(window.local().to_vec()[..len].iter().all(|&element| element == round as u64));
            node.barrier();
        }
        epoch.unlock()?;
        Ok(window.free()?)
    });
}

#[test]
fn accumulates_of_one_origin_keep_their_order() {
    in_rough_weather(3, |node| {
        let window = Window::<u64>::allocate(node, 3 * 400)?;
        let (epoch, at, mut expected) = (window.lock_all()?, node.rank as usize * 400, 0u64);
        // Each nearly fills a message, and they do not commute.
        for step in 1..=150 {
            epoch.accumulate(&[3; 400], 0, at, Op::Prod)?;
            epoch.accumulate(&[step; 400], 0, at, Op::Sum)?;
            expected = expected.wrapping_mul(3).wrapping_add(step);
        }
        assert_eq!(epoch.fetch_and_op(0, 0, at + 399, Op::NoOp)?, expected);
        epoch.unlock()?;
        Ok(window.free()?)
    });
}

#[test]
fn a_notification_never_overtakes_its_data() {
    in_rough_weather(2, |node| {
        let window = Window::<u64>::allocate(node, 9000)?;
        let epoch = window.lock_all_with(Assert::NO_CHECK)?;
        for round in 1..=60 {
            let len = SIZES[round as usize % 3];
            if node.rank == 0 {
                epoch.put_notify(&vec![round; len], 1, 0, 0)?;
            }
            window.wait_notifications(0, round)?;
            if node.rank == 1 {
                assert!(window.local().to_vec()[..len].iter().all(|&element| element == round));
                epoch.put_notify::<u64>(&[], 0, 0, 0)?;
            }
        }
        epoch.unlock()?;
        Ok(window.free()?)
    });
}

#[test]
fn each_thread_s_flush_covers_its_own_operations() {
    in_rough_weather(2, |node| {
        let window = Window::<u64>::allocate(node, 4 * 700)?;
        let (epoch, other) = (window.lock_all()?, 1 - node.rank);
        let work = |thread: usize| {
            for round in 1..=20 {
                let (data, mut back) = (vec![round; SIZES[round as usize % 2]], vec![0; SIZES[round as usize % 2]]);
                epoch.put(&data, other, thread * 700).and_then(|()| epoch.flush(other)).unwrap();
                epoch.get(&mut back, other, thread * 700).unwrap();
                assert_eq!(back, data);
            }
        };
        std::thread::scope(|scope| (0..4).for_each(|thread| _ = scope.spawn(move || work(thread))));
        epoch.unlock()?;
        Ok(window.free()?)
    });
}

#[test]
fn put_unlock_and_free_at_once_lose_nothing() {
    in_rough_weather(3, |node| {
        for round in 1..=12 {
            let len = SIZES[round as usize % 3];
            let window = Window::create(node, vec![0u64; len])?;
            let epoch = window.lock(LockKind::Shared, (node.rank + 1) % 3)?;
            epoch.put(&vec![round; len], (node.rank + 1) % 3, 0)?;
            epoch.unlock()?;
            assert_eq!(window.free()?, vec![round; len]);
        }
        Ok(())
    });
}

#[test]
fn every_pair_of_operations_keeps_its_order() {
    in_rough_weather(2, |node| {
        let window = Window::<u64>::allocate(node, LONGEST)?;
        let epoch = window.lock_all()?;
        every_pair(&epoch, 1 - node.rank, 0)?;
        epoch.unlock()?;
        Ok(window.free()?)
    });
}

#[test]
fn a_flush_of_all_does_not_wait_for_a_lock_that_another_thread_has_only_asked_for() {
    use osc::internal::{self, Report};
    // The Rust API has `flush_all` only under `lock_all`, but C has it under any locks.
    in_rough_weather(3, |node| {
        let spec = one_cell();
        // SAFETY: the engine owns the memory.
        let mut window = unsafe { internal::Window::create(node, spec) }?;
        let lock = |rank| window.lock(LockKind::Exclusive, rank, Assert::empty());
        if node.rank == 1 {
            lock(1)?;
        }
        node.barrier();
        if node.rank == 0 {
            std::thread::scope(|threads| threads.spawn(|| lock(1)).join().unwrap())?;
            lock(2)?;
            // SAFETY: the origin is a constant.
            unsafe { window.put(2, 0, b"constant".as_ptr(), 8, Report::AtFlush) }?;
            window.flush_all()?;
            window.unlock(2)?;
        }
        node.barrier();
        if node.rank < 2 {
            window.unlock(1)?;
        }
        window.free()
    });
}
