//! The network reads and writes the pages that lie under an address now, and memory that it cannot pin works too.
//!
//! These can fail only where a registration cache keeps pages pinned, as in `tests/run verbs`.

use std::os::fd::AsRawFd;

use osc::{Buffer, DynamicWindow, Error, Layout, Result, View, Window, World};
use osc_tests::{Ranks, Transport, on_every_transport};

use crate::assert_same;

/// Too long for a bounce buffer.
const LEN: usize = 1 << 20;
const ROUNDS: std::ops::RangeInclusive<u8> = 1..=3;

/// Makes sure that what has been freed loses its pages, as it would in time.
fn trim() -> Result<()> {
    osc::internal::Heap::global()?.trim();
    Ok(())
}

fn right(world: &World) -> i32 {
    (world.rank() + 1) % world.size()
}

/// Puts `origin`, which is the same on all ranks, into the next rank's part, and checks this rank's.
fn fill_around<M>(world: &World, window: &Window<u8, M>, origin: &[u8]) -> Result<()> {
    let epoch = window.fence()?;
    epoch.put(origin, right(world), 0)?;
    epoch.close()?;
    assert_same(&window.local().to_vec(), origin);
    Ok(())
}

fn a_window_over_memory_that_was_freed(world: &World) -> Result<()> {
    for round in ROUNDS {
        let window = Window::create(world, Buffer::<u8>::new(LEN)?)?;
        fill_around(world, &window, &vec![round; LEN])?;
        drop(window.free()?);
        trim()?;
    }
    Ok(())
}

fn a_region_over_memory_that_was_freed(world: &World) -> Result<()> {
    let window = DynamicWindow::create_dynamic(world)?;
    for round in ROUNDS {
        let region = window.attach(Buffer::<u8>::new(LEN)?)?;
        let there = world.all_gather(&region.address())?[right(world) as usize];
        let epoch = window.fence()?;
        epoch.put(&vec![round; LEN], right(world), there)?;
        epoch.close()?;
        assert_same(&window.detach(region)?, &vec![round; LEN]);
        trim()?;
    }
    Ok(window.free()?)
}

fn local_buffers_in_memory_that_was_freed(world: &World) -> Result<()> {
    let window = Window::<u8>::allocate(world, LEN)?;
    for round in ROUNDS {
        let (origin, mut result) = (Buffer::from_slice(&vec![round; LEN])?, Buffer::<u8>::new(LEN)?);
        fill_around(world, &window, &origin)?;
        let epoch = window.fence()?;
        epoch.get(&mut result, right(world), 0)?;
        epoch.close()?;
        assert_same(&result, &origin);
        drop((origin, result));
        trim()?;
    }
    Ok(window.free()?)
}

/// A mapping that the test owns.
struct Pages(*mut u8);

impl Pages {
    fn map(flags: i32, fd: i32) -> Self {
        // SAFETY: the kernel picks the address.
        let start = unsafe { libc::mmap(std::ptr::null_mut(), LEN, libc::PROT_READ | libc::PROT_WRITE, flags, fd, 0) };
        assert_ne!(start, libc::MAP_FAILED);
        Self(start.cast())
    }

    fn read_only(value: u8) -> Self {
        let pages = Self::map(libc::MAP_PRIVATE | libc::MAP_ANONYMOUS, -1);
        // SAFETY: the mapping is that long, and nobody else has it.
        unsafe {
            pages.0.write_bytes(value, LEN);
            assert_eq!(libc::mprotect(pages.0.cast(), LEN, libc::PROT_READ), 0);
        }
        pages
    }

    fn bytes(&self) -> &[u8] {
        // SAFETY: the mapping is that long, and the cases write to it only while they hold no slice.
        unsafe { std::slice::from_raw_parts(self.0, LEN) }
    }
}

impl Drop for Pages {
    fn drop(&mut self) {
        // SAFETY: the mapping is ours, and no window is over it any more.
        unsafe { libc::munmap(self.0.cast(), LEN) };
    }
}

fn a_put_from_read_only_memory(world: &World) -> Result<()> {
    let window = Window::<u8>::allocate(world, LEN)?;
    fill_around(world, &window, Pages::read_only(33).bytes())?;
    Ok(window.free()?)
}

fn a_get_from_a_read_only_window(world: &World) -> Result<()> {
    let pages = Pages::read_only(world.rank() as u8 + 1);
    // SAFETY: the pages outlive the window, and nobody writes to them.
    let window = unsafe { Window::create_raw(world, pages.0, LEN) }?;
    let (epoch, mut result) = (window.fence()?, vec![0; LEN]);
    epoch.get(&mut result, right(world), 0)?;
    epoch.get(&mut result[..8], right(world), 0)?;
    epoch.close()?;
    assert_same(&result, &vec![right(world) as u8 + 1; LEN]);
    Ok(window.free()?)
}

fn windows_and_buffers_in_files(world: &World) -> Result<()> {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("window");
    // SAFETY: nothing else knows of the file.
    let window = unsafe { Window::<u8>::map_file(world, &path, LEN) }?;
    fill_around(world, &window, &vec![5; LEN])?;

    let file = tempfile::tempfile().unwrap();
    file.set_len(LEN as u64).unwrap();
    let result = Pages::map(libc::MAP_SHARED, file.as_raw_fd());
    let (epoch, all) = (window.fence()?, Layout::contiguous(LEN));
    // SAFETY: the mapping is that long, and outlives the view.
    epoch.get_into((unsafe { View::from_raw_parts(result.0, LEN) }, &all), right(world), 0, &all)?;
    epoch.close()?;
    assert_same(result.bytes(), &vec![5; LEN]);
    window.free()?;
    assert_same(&std::fs::read(path).unwrap(), &vec![5; LEN]);
    Ok(())
}

on_every_transport!(2 ranks:
    a_window_over_memory_that_was_freed,
    a_region_over_memory_that_was_freed,
    local_buffers_in_memory_that_was_freed,
    a_put_from_read_only_memory,
    a_get_from_a_read_only_window,
    windows_and_buffers_in_files,
);

/// Ranks 0 and 1 on one node and rank 2 on another, with verbs between them.
fn across_verbs() -> Ranks {
    let ranks = Ranks::new(3).on(Transport::Verbs).env("OSC_TRANSPORT", "auto");
    ranks.env("OSC_NODE", "east").env_on(2, "OSC_NODE", "west")
}

#[test]
#[ignore = "needs an RDMA device: tests/run verbs"]
fn verbs_sends_from_a_neighbour_s_memory_that_was_freed() {
    across_verbs().run(|world| {
        let node = world.split(world.rank() / 2, 0)?;
        let (far, all) = (Window::<u8>::allocate(world, LEN)?, Layout::contiguous(LEN));
        for round in ROUNDS {
            let near = Window::create(&node, Buffer::from_slice(&vec![round; LEN])?)?;
            let epoch = far.fence()?;
            if world.rank() == 1 {
                epoch.put_from((near.shared_query(0)?, &all), 2, 0, &all)?;
            }
            epoch.close()?;
            if world.rank() == 2 {
                assert_same(&far.local().to_vec(), &vec![round; LEN]);
            }
            drop(near.free()?);
            trim()?;
        }
        Ok(far.free()?)
    });
}

#[test]
#[ignore = "needs an RDMA device: tests/run verbs"]
fn verbs_follows_pages_that_are_remapped_and_moved_back() {
    across_verbs().env("OSC_REMAP", "1").run(|world| {
        let (far, pages) =
            (Window::<u8>::allocate(world, LEN)?, Pages::map(libc::MAP_PRIVATE | libc::MAP_ANONYMOUS, -1));
        for round in ROUNDS {
            // SAFETY: the mapping is that long, and no window is over it.
            unsafe { pages.0.write_bytes(round, LEN) };
            fill_around(world, &far, pages.bytes())?;
            // SAFETY: the pages outlive the window.
            let moved = unsafe { Window::create_raw(world, pages.0, LEN) }?;
            fill_around(world, &moved, &vec![100 + round; LEN])?;
            moved.free()?;
        }
        Ok(far.free()?)
    });
}

/// Two ranks that may each lock this much memory. Root may lock any amount, unless it gives that right up.
fn with_locked_memory(mebibytes: usize) -> Ranks {
    let limit = format!("--memlock={}", mebibytes << 20);
    let limited = ["prlimit", &limit, "setpriv", "--bounding-set=-ipc_lock"];
    Ranks::new(2).on(Transport::Verbs).wrap(0, &limited).wrap(1, &limited)
}

#[test]
#[ignore = "needs an RDMA device: tests/run verbs"]
fn verbs_goes_by_messages_past_the_limit_on_locked_memory() {
    let job = with_locked_memory(64).spawn(|world| {
        let window = Window::<u8>::allocate(world, 64 << 20)?;
        let (epoch, mut back) = (window.fence()?, vec![0; LEN]);
        epoch.put(&vec![9; LEN], right(world), 0)?;
        epoch.get(&mut back, right(world), 0)?;
        epoch.close()?;
        assert_same(&back, &vec![9; LEN]);
        Ok(window.free()?)
    });
    let Some(mut job) = job else { return };
    job.succeeds();
    let warning = job.stderr(1);
    assert!(warning.contains("fi_mr_reg of 67108864 bytes failed") && warning.contains("ulimit -l"), "{warning}");
}

#[test]
#[ignore = "needs an RDMA device: tests/run verbs"]
fn verbs_that_cannot_pin_its_own_buffers_is_passed_over() {
    // With the first the provider refuses to send, and with the second it never has room.
    for mebibytes in [8, 20] {
        let job = with_locked_memory(mebibytes).env("OSC_PROVIDER", "").spawn(|world| {
            let window = Window::<u8>::allocate(world, LEN)?;
            fill_around(world, &window, &vec![9; LEN])?;
            Ok(window.free()?)
        });
        let Some(mut job) = job else { continue };
        job.succeeds();
        let warning = job.stderr(0);
        assert!(warning.starts_with("osc: warning: using ") && warning.contains("ulimit -l"), "{warning}");
    }
}

#[test]
#[ignore = "needs an RDMA device: tests/run verbs"]
fn verbs_that_will_not_open_is_passed_over_with_one_warning() {
    let ranks = Ranks::new(2).on(Transport::Verbs).env("OSC_PROVIDER", "").env("FI_UNIVERSE_SIZE", "1000000");
    let job = ranks.spawn(|world| {
        for _ in 0..2 {
            Window::<u8>::allocate(world, 1)?.free()?;
            osc::shutdown();
        }
        Ok(())
    });
    let Some(mut job) = job else { return };
    job.succeeds();
    let warning = job.stderr(0);
    assert!(warning.starts_with("osc: warning: using ") && warning.lines().count() == 1, "{warning}");
    assert!(warning.contains("verbs;ofi_rxm: fi_") && warning.contains("FI_UNIVERSE_SIZE"), "{warning}");
}

#[test]
#[ignore = "needs an RDMA device: tests/run verbs"]
fn verbs_names_a_rank_that_is_killed_under_its_transfers() {
    let ranks = Ranks::new(2).on(Transport::Verbs).keep_going().env("OSC_PEER_TIMEOUT", "10");
    let job = ranks.spawn(|world| {
        let window = Window::<u8>::allocate(world, LEN)?;
        fill_around(world, &window, &vec![1; LEN])?;
        let epoch = window.lock_all()?;
        world.barrier()?;
        if world.rank() == 1 {
            // SAFETY: the call takes no pointers.
            unsafe { libc::raise(libc::SIGKILL) };
        }
        let error = std::iter::repeat_with(|| epoch.put(&vec![2; LEN], 1, 0)).find_map(Result::err);
        assert_eq!(error, Some(Error::PeerLost { rank: 1 }));
        Ok(())
    });
    let Some(mut job) = job else { return };
    assert_eq!(job.endings().to_vec(), [osc::Ending::Success, osc::Ending::Signal(libc::SIGKILL)], "{}", job.report());
}
