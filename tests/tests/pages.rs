//! Every change to the pages under an address reaches a registration cache.
//!
//! This program stands in for one. It takes the place of libc's calls, and like the least watchful of the real caches
//! it heeds only `munmap`, the source of `mremap`, and `madvise`. `tests/run verbs` has the real one.

use std::ffi::{c_int, c_void};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

use osc::internal::Heap;
use osc::{Buffer, Window};
use osc_tests::{Ranks, Transport};

const LEN: usize = 1 << 20;

/// The address of a page that the cache has pinned, or 0 once it has heard of a change to it.
static PINNED: AtomicUsize = AtomicUsize::new(0);

fn invalidate(start: *mut c_void, len: usize) {
    if (start.addr()..start.addr() + len).contains(&PINNED.load(SeqCst)) {
        PINNED.store(0, SeqCst);
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn madvise(start: *mut c_void, len: usize, advice: c_int) -> c_int {
    if [libc::MADV_DONTNEED, libc::MADV_REMOVE].contains(&advice) {
        invalidate(start, len);
    }
    // SAFETY: the caller's arguments are passed on unchanged.
    unsafe { libc::syscall(libc::SYS_madvise, start, len, advice) as c_int }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn munmap(start: *mut c_void, len: usize) -> c_int {
    invalidate(start, len);
    // SAFETY: the caller's arguments are passed on unchanged.
    unsafe { libc::syscall(libc::SYS_munmap, start, len) as c_int }
}

/// Pins the page in the middle of the memory at `start`, and checks that `change` takes it out of the cache.
#[track_caller]
fn assert_seen<R>(start: *const u8, change: impl FnOnce() -> R) -> R {
    PINNED.store(start.addr() + LEN / 2, SeqCst);
    let value = change();
    assert_eq!(PINNED.load(SeqCst), 0, "the cache still has the old page");
    value
}

#[test]
fn freeing_a_buffer_or_a_window() {
    Ranks::new(1).run(|world| {
        let (heap, buffer) = (Heap::global()?, Buffer::<u8>::new(LEN)?);
        assert_seen(buffer.as_ptr(), || (drop(buffer), heap.trim()));
        // A large window in the place of a freed one gets new pages, which are its zeros.
        let window = Window::<u8>::allocate(world, 4 * LEN)?;
        let next =
            assert_seen(window.local().as_ptr(), || window.free().map(|()| Window::<u8>::allocate(world, 4 * LEN)));
        Ok(next??.free()?)
    });
}

#[test]
fn leaving_a_window_whose_owner_will_free_it() {
    Ranks::new(2).run(|world| {
        // The pages of a rank's own heap change only when it stops keeping them for reuse.
        let heap = Heap::global()?;
        let free = |window: Window<u8>| window.free().inspect(|_| heap.trim());
        for window in [Window::<u8>::allocate(world, LEN)?, Window::allocate_shared(world, LEN)?] {
            assert_seen(window.shared_query(1 - world.rank())?.as_ptr(), || free(window))?;
        }
        // Rank 1's own part of a contiguous window lies in rank 0's heap.
        let window = Window::<u8>::allocate_shared(world, LEN)?;
        Ok(assert_seen(window.local().as_ptr(), || free(window))?)
    });
}

#[test]
fn moving_pages_onto_shared_memory_and_back() {
    Ranks::new(2).on(Transport::Remap).run(|world| {
        let mut memory = vec![1u8; LEN];
        let start = memory.as_mut_ptr();
        // SAFETY: the memory outlives the window, and is not used meanwhile.
        let window = assert_seen(start, || unsafe { Window::create_raw(world, start, LEN) })?;
        Ok(assert_seen(start, || window.free())?)
    });
}
