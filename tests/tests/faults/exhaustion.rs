//! A step that fails on one rank fails on all, leaks nothing, and spares earlier windows.

use osc::internal::inject::{Step, fail_at};
use osc::{Buffer, DynamicWindow, Error, Result, Window, World};
use osc_tests::{Ranks, Transport, assert_works, case, process};

use crate::usage::Usage;

const FAILING: i32 = 1;

#[track_caller]
fn assert_failed(world: &World, error: Option<&Error>, cause: &str) {
    let error = error.expect("a failure on every rank");
    assert!(error.to_string().contains(cause), "{error}");
    assert_eq!(matches!(error, Error::OnRank { rank: FAILING, .. }), world.rank() != FAILING, "{error}");
}

#[test]
fn each_step_of_creation_and_attach_unwinds() {
    use Step::*;
    // With two nodes and the mailbox, a window goes through every step.
    Ranks::new(4).on(Transport::TwoNodes).env("OSC_NODE_PATH", "mailbox").run(|world| {
        let (earlier, dynamic) = (Window::allocate(world, 1)?, DynamicWindow::create_dynamic(world)?);
        let arm = |step| assert_eq!(fail_at((world.rank() == FAILING).then_some(step)), None);
        let fail_all = || -> Result<()> {
            for step in [Network, Control, Memory, Agent, Registration, Descriptor, Mapping] {
                arm(step);
                let refused = Window::create(world, vec![5u64; 600]).expect_err("creation");
                assert_failed(world, Some(refused.error()), &format!("injected at {step:?}"));
                assert_eq!(refused.into_inner(), [5; 600]);
                // The failed rank's memory is in use again while the others unwind.
                let reused = Vec::from_iter((8..15).map(|log| Buffer::<u8>::new(1 << log).unwrap()));
                world.barrier()?;
                assert!(reused.iter().all(|buffer| **buffer == *vec![0; buffer.len()]), "after {step:?}");
            }
            for step in [Agent, Registration, Memory] {
                fail_at(Some(step));
                let refused = dynamic.attach(Buffer::from_slice(&[5u64; 600])?).expect_err("attach");
                assert!(refused.error().to_string().contains(&format!("injected at {step:?}")));
                assert_eq!(*dynamic.detach(dynamic.attach(refused.into_inner())?)?, [5; 600]);
            }
            assert_works(&earlier)
        };
        (0..3).try_for_each(|_| fail_all())?;
        let before = Usage::take(world)?;
        (0..30).try_for_each(|_| fail_all())?;
        Usage::take(world)?.assert_as(&before, 512);
        earlier.free()?;
        Ok(dynamic.free()?)
    });
}

/// Runs `body` with a lower limit on the failing rank.
fn limited<R>(world: &World, resource: libc::__rlimit_resource_t, limit: u64, body: impl FnOnce() -> R) -> R {
    let mut old = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: the pointers are to whole structures.
    unsafe {
        assert_eq!(libc::getrlimit(resource, &raw mut old), 0);
        let lower = libc::rlimit { rlim_cur: if world.rank() == FAILING { limit } else { old.rlim_cur }, ..old };
        assert_eq!(libc::setrlimit(resource, &raw const lower), 0);
        let value = body();
        assert_eq!(libc::setrlimit(resource, &raw const old), 0);
        value
    }
}

#[test]
fn running_out_of_descriptors_or_addresses_fails_on_all_ranks() {
    for transport in [Transport::Mapped, Transport::Mailbox, Transport::TwoNodes] {
        Ranks::new(4).on(transport).run(|world| {
            let earlier = Window::allocate(world, 1)?;
            assert_works(&earlier)?;
            let directory = tempfile::tempdir().unwrap();
            case("descriptors", || {
                let (before, mut windows) = (process::descriptors(), Vec::new());
                let error = limited(world, libc::RLIMIT_NOFILE, before as u64 + 8, || {
                    (0..100).find_map(|index| {
                        // SAFETY: nothing else knows of the file.
                        let window =
                            unsafe { Window::<u64>::map_file(world, directory.path().join(index.to_string()), 1) };
                        window.map(|window| windows.push(window)).err()
                    })
                });
                assert_failed(world, error.as_ref(), "Too many open files");
                assert!(!windows.is_empty());
                windows.into_iter().try_for_each(|window| assert_works(&window).and(Ok(window.free()?)))?;
                Usage::take(world)?;
                assert_eq!(process::descriptors(), before);
                Ok(())
            })?;
            // First for its own memory, then for a neighbour's.
            for large in [FAILING, 0].into_iter().take(if transport == Transport::Mailbox { 1 } else { 2 }) {
                let len = if world.rank() == large { 2 << 20 } else { 1 };
                let limit = (process::status("VmSize") << 10) + (8 << 20);
                let error = limited(world, libc::RLIMIT_AS, limit, || Window::<u64>::allocate(world, len).err());
                assert_failed(world, error.as_ref(), "Cannot allocate memory");
                assert_works(&earlier)?;
            }
            Window::<u64>::allocate(world, 2 << 20)?.free()?;
            Ok(earlier.free()?)
        });
    }
}
