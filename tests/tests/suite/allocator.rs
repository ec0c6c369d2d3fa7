//! The shared allocator. Each test has a process to itself, since it counts what the process uses.

use osc::{Buffer, Error, Result};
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
            assert!(resident() < TOTAL / 8, "{} bytes are still in use", resident());
        }
        Ok(())
    });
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
