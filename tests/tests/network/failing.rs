//! A send or transfer that fails between two live ranks is made good. If it goes on failing, all that depend on it get
//! the provider's words. Nobody hangs or is called dead.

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
    with_window_in(Weather::rough(1), body);
}

fn with_window_in(weather: Weather, body: impl Fn(&Node, &Window<u64>) -> Result<()> + Send + Sync + 'static) {
    simulate(3, weather, move |node| {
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
fn a_request_or_its_reply_is_sent_again_and_runs_once() {
    for (defect, sender) in failing_sends(2).into_iter().flat_map(|defect| [(defect, 0), (defect, 1)]) {
        with_window(move |node, window| {
            if node.rank == sender {
                node.spoil(defect);
            }
            node.barrier();
            if node.rank == 0 {
                assert_eq!(window.lock(LockKind::Exclusive, 1)?.fetch_and_op(5, 1, 0, Op::Sum)?, 0);
            }
            window.fence()?.close()?;
            assert_eq!(window.local().load(0)?, if node.rank == 1 { 5 } else { 0 });
            Ok(())
        });
    }
}

#[test]
fn a_post_is_sent_again_and_counts_once() {
    for defect in failing_sends(2) {
        with_window(move |node, window| {
            for round in 1..=3 {
                if node.rank == 1 {
                    node.spoil(defect);
                    window.post(&[0]).and_then(|()| window.wait())?;
                    assert_eq!(window.local().load(0)?, round);
                } else if node.rank == 0 {
                    let epoch = window.start(&[1])?;
                    epoch.accumulate(&[1], 1, 0, Op::Sum)?;
                    epoch.complete()?;
                }
            }
            Ok(())
        });
    }
}

#[test]
fn a_barrier_s_message_is_sent_again() {
    for defect in failing_sends(2) {
        with_window(move |node, window| {
            node.spoil(defect);
            window.fence()?.close()
        });
    }
}

#[test]
fn the_last_message_of_a_window_outlasts_it() {
    simulate(2, Weather::CALM, |node| {
        let window = Window::<u64>::allocate(node, 1)?;
        if node.rank == 0 {
            // The other rank's stamp has come by now, so this one leaves before its own has failed.
            std::thread::sleep(std::time::Duration::from_millis(5));
            node.spoil(Defect::Sends { count: 2, late: true, connection: true });
        }
        Ok(window.free()?)
    });
}

#[test]
fn a_key_is_given_back_again() {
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
            window.detach(region)?;
            Ok(window.free()?)
        });
    }
}

#[test]
fn a_request_or_reply_that_can_never_be_sent_gives_all_the_provider_s_words() {
    for sender in [0, 1] {
        with_window(move |node, window| {
            if node.rank == sender {
                node.spoil(Defect::LongSends(1000));
            }
            node.barrier();
            if node.rank == 0 {
                let epoch = window.lock(LockKind::Shared, 1)?;
                assert_provider_s_error(epoch.get_accumulate(&[1; 200], &mut [0; 200], 1, 0, Op::Sum));
            }
            // Those who only wait for that rank hear of it too.
            assert_provider_s_error(window.fence());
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
fn a_transfer_that_ends_in_an_error_is_done_again() {
    // A lone operation that finds no room goes as a message, and would not be a transfer to begin with.
    let weather = Weather { refuses: false, ..Weather::rough(1) };
    // Alone in its batch, through a bounce buffer, and from the caller's in several transfers.
    for len in [1, 700, 9000] {
        with_window_in(weather, move |node, window| {
            if node.rank == 0 {
                let epoch = window.lock_all_with(Assert::NO_CHECK)?;
                let (data, mut back) = (Vec::from_iter(1..=len), vec![0; len as usize]);
                node.spoil(Defect::TransfersFail);
                let traffic = node.traffic(|| {
                    epoch.put(&data, 1, 0).and_then(|()| epoch.flush(1))?;
                    epoch.get(&mut back, 1, 0)
                })?;
                assert!(back == data && traffic.transfers >= 2, "{traffic:?}");
            }
            window.fence()?.close()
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
