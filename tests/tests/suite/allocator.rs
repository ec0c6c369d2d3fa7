//! The shared allocator. Each test has a process to itself, since it counts what the process uses.

use osc::{Buffer, Error, ErrorClass, Result, Window};
use osc_tests::{Ranks, process};

use crate::assert_same;

#[test]
fn buffers_are_zeroed_aligned_and_apart() {
    Ranks::new(1).run(|_| {
        for _ in 0..2 {
            let mut buffers = Vec::new();
            for (mark, len) in (1..).zip([0, 1, 3, 255, 256, 257, 5000, 300_000, 1]) {
                let mut buffer = Buffer::<u128>::new(len)?;
                assert!(buffer.as_ptr().is_aligned());
                assert_same(&buffer, &vec![0; len]);
                buffer.fill(mark);
                buffers.push(buffer);
            }
            assert!((1..).zip(&buffers).all(|(mark, buffer)| buffer.iter().all(|&value| value == mark)));
        }
        assert!(Buffer::<u8>::default().is_empty());
        Ok(())
    });
}

#[test]
fn many_small_buffers_share_a_descriptor_and_a_few_mappings() {
    Ranks::new(1).run(|_| {
        let _first = Buffer::<u8>::new(1)?;
        let (descriptors, mappings) = (process::descriptors(), process::mappings().len());
        let buffers = (0..100_000u32).map(|index| Buffer::from_slice(&[index])).collect::<Result<Vec<_>>>()?;
        assert_eq!(process::descriptors(), descriptors);
        assert!(process::mappings().len() <= mappings + 8, "{:#?}", process::mappings());
        assert!((0..).zip(&buffers).all(|(index, buffer)| **buffer == [index]));
        Ok(())
    });
}

#[test]
fn freed_memory_returns_to_the_system() {
    const TOTAL: usize = 32 << 20;
    Ranks::new(1).run(|_| {
        let resident = || process::status("RssShmem") as usize * 1024;
        for each in [TOTAL, 1024] {
            let mut buffers = (0..TOTAL / each).map(|_| Buffer::<u8>::new(each)).collect::<Result<Vec<_>>>()?;
            buffers.iter_mut().for_each(|buffer| buffer.fill(1));
            assert!(resident() > TOTAL / 8 * 7, "only {} bytes are in use", resident());
            drop(buffers);
            // It goes back with no further call. The job's deadline ends a wait that is in vain.
            while resident() >= TOTAL / 8 {
                std::thread::sleep(std::time::Duration::from_millis(50));
            }
        }
        // Nor does the thread that sees to it stay.
        while process::threads().iter().any(|(name, _)| name == "osc-heap") {
            std::thread::sleep(std::time::Duration::from_millis(50));
        }
        Ok(())
    });
}

#[test]
fn an_untouched_window_uses_no_memory() {
    Ranks::new(2).run(|world| {
        for _ in 0..2 {
            for window in [Window::<u8>::allocate(world, 1 << 30)?, Window::allocate_shared(world, 1 << 30)?] {
                window.local().store(1 << 29, 1)?;
                let used = process::heap_bytes();
                assert!(used < 8 << 20, "{used} bytes are in use");
                window.free()?;
            }
        }
        Ok(())
    });
}

#[test]
fn parts_that_fit_one_by_one_but_not_together_are_refused_on_all_ranks() {
    Ranks::new(3).run(|world| {
        let len = osc::internal::Capacity::get().bytes as usize / 5 * 2;
        for refused in [Window::<u8>::allocate(world, len), Window::allocate_shared(world, len)] {
            assert_eq!(refused.unwrap_err().class(), ErrorClass::NoMem);
        }
        Ok(())
    });
}

/// There a touch of a page that cannot be had is a `SIGBUS`. The setting is the machine's, so the test needs its own.
#[test]
#[ignore = "needs the emulated machine: tests/run verbs"]
fn emulated_strict_overcommit_reserves_even_under_a_profiler_s_timer() {
    const SETTING: &str = "/proc/sys/vm/overcommit_memory";
    if !osc_tests::emulated() {
        return osc_tests::skip("it changes a setting of the machine's, and runs only in `tests/run verbs`");
    }
    std::fs::write(SETTING, "2").unwrap();
    let job = Ranks::new(1).spawn(|world| {
        // The machine has that much, but commits to only half of what it has.
        let error = Window::<u8>::allocate(world, osc::internal::Capacity::get().bytes as usize / 4 * 3).unwrap_err();
        assert!(matches!(error, Error::OutOfMemory { .. }), "{error}");
        process::interrupt_this_thread_often();
        let window = Window::<u8>::allocate(world, 128 << 20)?;
        assert!(process::heap_bytes() >= 128 << 20);
        Ok(window.free()?)
    });
    let outcome = job.map(|mut job| (job.wait(), job.report()));
    std::fs::write(SETTING, "0").unwrap();
    assert!(outcome.as_ref().is_none_or(|(ending, _)| ending.is_ok()), "{outcome:?}");
}

#[test]
fn too_large_a_buffer_is_an_error() {
    Ranks::new(1).run(|_| {
        for len in [1 << 42, usize::MAX / 8, usize::MAX] {
            let error = Buffer::<u64>::new(len).unwrap_err();
            assert!(matches!(error, Error::OutOfMemory { .. }), "{error}");
        }
        assert_eq!(*Buffer::<u64>::new(1)?, [0]);
        Ok(())
    });
}
