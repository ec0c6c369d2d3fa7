//! Ranks of one machine that cannot open each other's memory through /proc.

use std::time::{Duration, Instant};

use osc::{Buffer, DynamicWindow, Ending, Error, LockKind, Op, Path, Result, Window, World};
use osc_tests::{Container, Ranks, Scratch, Synchronisation, assert_works, case, each_flavour, process, skip};

use crate::{assert_refused, assert_same, noise};

/// Whether these can be made. If not, the test says that it is skipped.
fn can_make(containers: &[Container]) -> bool {
    containers.iter().find_map(|container| container.unavailable()).inspect(|why| skip(why)).is_none()
}

fn paths<M>(window: &Window<u64, M>) -> Vec<Path> {
    Vec::from_iter((0..window.size()).map(|rank| window.path(rank).unwrap()))
}

/// Private memory needs the mailbox, which all ranks announce themselves to, and is long enough for a copy.
fn every_flavour(world: &World) -> Result<()> {
    const LEN: usize = 100_000;
    each_flavour!(world, u8, LEN, |s| {
        let right = s.right();
        let data = noise(right as usize, LEN);
        s.access(world, Synchronisation::Fence, right, |epoch| epoch.put(data, right, s.at(right, 0)))?;
        assert_same(&s.local.to_vec(), noise(s.rank() as usize, LEN));
        world.barrier()?;
        s.access(world, Synchronisation::Fence, 0, |epoch| epoch.accumulate(&[1u8], 0, s.at(0, 0), Op::Sum))?;
        let added = if s.rank() == 0 { s.size() as u8 } else { 0 };
        assert_eq!(s.local.load(0)?, noise(s.rank() as usize, 1)[0].wrapping_add(added));
        Ok(())
    })
}

/// The heap grows when the socket has closed.
fn memory_that_comes_later(world: &World) -> Result<()> {
    const LEN: usize = 8 << 20;
    let (window, right) = (DynamicWindow::create_dynamic(world)?, (world.rank() + 1) % world.size());
    let region = window.attach(Buffer::<u64>::new(LEN)?)?;
    let addresses = world.all_gather(&region.address())?;
    let epoch = window.fence()?;
    epoch.put(&[7u64], right, addresses[right as usize])?;
    epoch.close()?;
    assert_eq!((region.view().load(0)?, window.path(right, addresses[right as usize])?), (7, Path::Mapped));
    Ok(window.free()?)
}

fn files(world: &World) -> Result<()> {
    Scratch::share(world, |directory| {
        // SAFETY: nothing else knows of the file.
        let window = unsafe { Window::<u64>::map_file(world, directory.join(world.rank().to_string()), 1) }?;
        assert_eq!(paths(&window), [Path::Mapped; 3]);
        assert_works(&window)?;
        Ok(window.free()?)
    })
}

fn are_one_node(world: &World) -> Result<()> {
    let window = Window::allocate_shared(world, 1)?;
    assert_eq!(paths(&window), [Path::Mapped; 3]);
    assert_works(&window)?;
    window.free()?;
    let held = process::descriptors();
    case("flavours", || every_flavour(world))?;
    case("later", || memory_that_comes_later(world))?;
    assert_eq!(process::descriptors(), held, "a socket or a second descriptor of a heap is open");
    assert!(osc::internal::transport::port::Port::global().open_network().is_none());
    case("files", || files(world))
}

#[test]
fn ranks_with_namespaces_of_their_own_are_one_node() {
    let containers = [Container::User, Container::Pids, Container::PidsWithoutProc];
    if can_make(&containers) {
        for container in containers {
            Ranks::new(3).inside(container, 0..3).run(are_one_node);
        }
    }
}

/// The others can name it, so it is only they who may copy to its private memory.
#[test]
fn one_rank_in_a_container_joins_two_outside() {
    if can_make(&[Container::Pids]) {
        Ranks::new(3).inside(Container::Pids, [1]).run(|world| {
            let private = Box::leak(Box::new(0u64));
            // SAFETY: the word is never freed, and only the window uses it.
            let window = unsafe { Window::create_raw(world, private, 1) }?;
            if world.rank() == 1 {
                assert_eq!(paths(&window), [Path::Mailbox, Path::Mapped, Path::Mailbox]);
            }
            assert_works(&window)?;
            window.free()?;
            are_one_node(world)
        });
    }
}

#[test]
fn ranks_that_are_not_dumpable_are_one_node() {
    Ranks::new(3).run(|world| {
        // SAFETY: the call takes no pointers.
        assert_eq!(unsafe { libc::prctl(libc::PR_SET_DUMPABLE, 0) }, 0);
        process::drop_capabilities();
        let window = Window::allocate_shared(world, 1)?;
        assert_works(&window)?;
        Ok(window.free()?)
    });
}

#[test]
fn the_usual_path_opens_no_socket_and_starts_no_thread() {
    Ranks::new(3).run(|world| {
        process::deny(&[libc::SYS_socket, libc::SYS_clone, libc::SYS_clone3]);
        let window = Window::allocate_shared(world, 1)?;
        assert_works(&window)?;
        Ok(window.free()?)
    });
}

#[test]
fn a_death_is_noticed_though_every_rank_has_the_same_pid() {
    if !can_make(&[Container::Pids]) {
        return;
    }
    let job =
        Ranks::new(2).inside(Container::Pids, 0..2).keep_going().deadline(Duration::from_secs(60)).spawn(|world| {
            let window = Window::<u64>::allocate_shared(world, 1)?;
            assert_eq!(std::process::id(), 1);
            if world.rank() == 1 {
                std::mem::forget(window.lock(LockKind::Exclusive, 0)?);
                world.barrier()?;
                // Long enough for the other to look, and to find it alive.
                std::thread::sleep(Duration::from_millis(400));
                window.local().store(0, 5)?;
                // SAFETY: it takes no pointers.
                unsafe { libc::_exit(9) };
            }
            world.barrier()?;
            let start = Instant::now();
            assert_refused(window.lock(LockKind::Shared, 0), Error::PeerLost { rank: 1 });
            assert!(start.elapsed() < Duration::from_secs(20));
            assert_eq!(window.shared_query(1)?.load(0)?, 5, "it was taken for dead while it lived");
            window.abandon();
            Ok(())
        });
    if let Some(mut job) = job {
        assert_eq!(job.endings().to_vec(), [Ending::Success, Ending::Exit(9)], "{}", job.report());
    }
}

#[test]
fn a_rank_that_the_socket_does_not_reach_is_another_node() {
    if !can_make(&[Container::User, Container::Network]) {
        return;
    }
    let ranks = Ranks::new(3).inside(Container::User, 0..2).inside(Container::Network, [2]);
    let job = ranks.spawn(|world| {
        let rank = if world.rank() == 2 { 0 } else { 2 };
        assert_refused(Window::<u64>::allocate_shared(world, 1), Error::NotShared { rank });
        let window = Window::allocate_shared(&world.split(world.rank() / 2, 0)?, 1)?;
        assert_works(&window)?;
        Ok(window.free()?)
    });
    if let Some(mut job) = job {
        job.succeeds();
        let said = job.stderr(0);
        assert!(said.contains("ranks 0 and 2 count as different nodes") && said.contains("refused"), "{said}");
    }
}

#[test]
fn a_rank_of_another_user_gets_no_memory() {
    // SAFETY: it takes no pointers.
    if unsafe { libc::geteuid() } != 0 {
        return skip("only root can start a rank as another user");
    }
    Ranks::new(3).run(|world| {
        // SAFETY: it takes no pointers.
        assert!(world.rank() != 1 || unsafe { libc::setuid(54321) } == 0);
        let window = Window::allocate(world, 1)?;
        let (near, far) = (Path::Mapped, Path::Fabric);
        assert_eq!(paths(&window), if world.rank() == 1 { [far, near, far] } else { [near, far, near] });
        let heaps = process::mappings().into_iter().filter(|line| line.contains("memfd:osc"));
        let inodes = std::collections::HashSet::<String>::from_iter(
            heaps.map(|line| line.split_whitespace().nth(4).unwrap().to_owned()),
        );
        assert_eq!(inodes.len(), if world.rank() == 1 { 1 } else { 2 });
        assert_works(&window)?;
        Ok(window.free()?)
    });
}

/// With each further descriptor the meeting gets one step further.
#[test]
fn running_out_of_descriptors_is_an_error_and_no_reason_to_take_the_network() {
    if !can_make(&[Container::User]) {
        return;
    }
    Ranks::new(3).inside(Container::User, 0..3).run(|world| {
        Window::<u64>::allocate(&world.split(world.rank(), 0)?, 1)?.free()?;
        for spare in 0..20 {
            let held = (world.rank() == 1).then(|| process::all_descriptors_but(spare));
            let outcome = Window::allocate(world, 1);
            drop(held);
            match outcome {
                Err(error) => assert!(error.to_string().contains("Too many open files"), "with {spare}: {error}"),
                Ok(window) => {
                    assert!(spare > 0 && paths(&window) == [Path::Mapped; 3]);
                    assert_works(&window)?;
                    return Ok(window.free()?);
                }
            }
        }
        panic!("twenty descriptors were not enough");
    });
}
