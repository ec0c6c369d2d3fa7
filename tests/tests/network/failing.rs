//! When the provider fails between two live ranks, all that depend on it get its words. Nobody hangs or is called dead.

use osc::{Assert, Buffer, DynamicWindow, Error, LockKind, Op, Result, Window};
use osc_tests::sim::{Defect, Node, PROVIDER_S_WORDS, Weather, simulate};

#[track_caller]
fn assert_provider_s_error<T>(outcome: Result<T>) {
    match outcome.map(drop) {
        Err(Error::Fabric { reason }) if reason.contains(PROVIDER_S_WORDS) => {}
        other => panic!("{other:?} is not the provider's error"),
    }
}

/// Every way in which a send can fail. `count` sends do.
fn failing_sends(count: u32) -> [Defect; 4] {
    [true, false]
        .map(|late| [true, false].map(|connection| Defect::Sends { count, late, connection }))
        .as_flattened()
        .try_into()
        .unwrap()
}

/// Three ranks with a window, whose connections and keys are all there.
fn with_window(body: impl Fn(&Node, &Window<u64>) -> Result<()> + Send + Sync + 'static) {
    simulate(3, Weather::rough(1), move |node| {
        let window = Window::<u64>::allocate(node, 9000)?;
        let epoch = window.fence()?;
        (0..3).try_for_each(|rank| epoch.get(&mut [0], rank, 0))?;
        epoch.close()?;
        node.barrier();
        body(node, &window)?;
        // Every rank stays alive until all have their verdict.
        node.barrier();
        Ok(())
    });
}

#[test]
fn a_request_that_cannot_be_sent() {
    for defect in failing_sends(1) {
        with_window(move |node, window| {
            if node.rank == 0 {
                node.spoil(defect);
                assert_provider_s_error(window.lock(LockKind::Shared, 1)?.fetch_and_op(1, 1, 0, Op::Sum));
            }
            // Those who only wait for that rank hear of it too.
            assert_provider_s_error(window.fence());
            Ok(())
        });
    }
}

#[test]
fn a_reply_that_cannot_be_sent() {
    for defect in failing_sends(1) {
        with_window(move |node, window| {
            if node.rank == 1 {
                node.spoil(defect);
            }
            node.barrier();
            if node.rank == 0 {
                assert_provider_s_error(window.lock(LockKind::Shared, 1)?.fetch_and_op(1, 1, 0, Op::Sum));
            }
            Ok(())
        });
    }
}

#[test]
fn a_post_that_cannot_be_sent() {
    for defect in failing_sends(1) {
        with_window(move |node, window| {
            if node.rank == 1 {
                node.spoil(defect);
                assert_provider_s_error(window.post(&[0]).and_then(|()| window.wait()));
            } else if node.rank == 0 {
                assert_provider_s_error(window.start(&[1]));
            }
            Ok(())
        });
    }
}

#[test]
fn a_barrier_s_message_that_cannot_be_sent() {
    for defect in failing_sends(1) {
        with_window(move |node, window| {
            if node.rank == 2 {
                node.spoil(defect);
            }
            // A rank that has heard from all may leave the first fence.
            assert_provider_s_error(window.fence().and_then(osc::Fence::close));
            Ok(())
        });
    }
}

#[test]
fn the_last_message_of_a_window_that_cannot_be_sent() {
    simulate(2, Weather::CALM, |node| {
        let window = Window::<u64>::allocate(node, 1)?;
        if node.rank == 0 {
            // The other rank's stamp has come by now, so this one leaves before its own has failed.
            std::thread::sleep(std::time::Duration::from_millis(20));
            node.spoil(Defect::Sends { count: 1, late: true, connection: true });
            // On a slow machine it may still hear of the failure itself.
            if let Err(refused) = window.free() {
                assert_provider_s_error::<()>(Err(refused.into()));
            }
        } else {
            assert_provider_s_error(window.free().map_err(Error::from));
        }
        node.barrier();
        Ok(())
    });
}

#[test]
fn a_key_that_cannot_be_given_back() {
    for defect in failing_sends(2) {
        simulate(2, Weather::rough(1), move |node| {
            let window = DynamicWindow::create_dynamic(node)?;
            let region = window.attach(Buffer::<u64>::new(1)?)?;
            let there = node.all_gather(region.address())[1];
            if node.rank == 0 {
                window.lock(LockKind::Shared, 1)?.get(&mut [0u64], 1, there)?;
                node.spoil(defect);
            }
            node.barrier();
            if node.rank == 1 {
                assert_provider_s_error(window.detach(region).map_err(Error::from));
            }
            node.barrier();
            Ok(())
        });
    }
}

#[test]
fn an_endpoint_that_can_send_nothing_blames_nobody_else() {
    for late in [false, true] {
        with_window(move |node, window| {
            if node.rank == 0 {
                node.spoil(Defect::Sends { count: u32::MAX, late, connection: false });
                assert_provider_s_error(window.lock(LockKind::Shared, 1)?.fetch_and_op(1, 1, 0, Op::Sum));
                assert_provider_s_error(window.start(&[2]));
            }
            Ok(())
        });
    }
}

#[test]
fn a_transfer_that_ends_in_an_error() {
    // A lone short get, a write through a bounce buffer, and one from the caller's.
    for len in [1, 700, 9000] {
        with_window(move |node, window| {
            if node.rank == 0 {
                let (epoch, mut data) = (window.lock_all_with(Assert::NO_CHECK)?, vec![0; len]);
                node.spoil(Defect::TransfersFail);
                assert_provider_s_error(match len {
                    1 => epoch.scope(|scope| scope.get(&mut data, 1, 0)),
                    _ => epoch.put(&data, 1, 0).and_then(|()| epoch.flush(1)),
                });
            }
            assert_provider_s_error(window.fence());
            Ok(())
        });
    }
}

#[test]
fn memory_that_cannot_be_registered_is_reached_by_messages() {
    for defect in [Defect::NoLocalRegistration, Defect::NoRemoteRegistration] {
        simulate(2, Weather::rough(1), move |node| {
            node.spoil(defect);
            let (window, other) = (Window::<u64>::allocate(node, 9000)?, 1 - node.rank);
            let epoch = window.lock_all()?;
            let traffic = node.traffic(|| {
                for len in [1, 700, 9000] {
                    let (data, mut back) = (Vec::from_iter((0..len).map(|index| index + len)), vec![0; len as usize]);
                    epoch.put(&data, other, 0)?;
                    epoch.flush(other)?;
                    epoch.get(&mut back, other, 0)?;
                    assert!(back == data);
                }
                Ok(())
            })?;
            assert_eq!(traffic.transfers, 0);
            epoch.unlock()?;
            Ok(window.free()?)
        });
    }
}

#[test]
fn a_file_s_pages_are_never_registered() {
    simulate(2, Weather::CALM, |node| {
        let directory = tempfile::tempdir().unwrap();
        // SAFETY: nothing else knows of the file.
        let window = unsafe { Window::<u64>::map_file(node, directory.path().join("window"), 9000) }?;
        let epoch = window.fence()?;
        let traffic = node.traffic(|| epoch.put(&[3; 9000], 1 - node.rank, 0).and_then(|()| epoch.close()))?;
        assert_eq!((traffic.transfers, window.local().load(8999)?), (0, 3));
        Ok(window.free()?)
    });
}
