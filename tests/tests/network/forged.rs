//! Messages that no rank would send are dropped or refused, and change nothing.

use osc::bytemuck::bytes_of;
use osc::internal::ops::runs::Run;
use osc::internal::ops::update::Action;
use osc::internal::transport::wire::{HEADER, Header, Purpose, Record, flag};
use osc::{Address, Assert, DynamicWindow, Error, LockKind, Op, Window};
use osc_tests::rng::Rng;
use osc_tests::sim::{Weather, simulate};

fn message(header: Header, records: &[Record]) -> Vec<u8> {
    let mut message = bytes_of(&header).to_vec();
    for record in records {
        record.encode(&mut message);
        message.resize(message.len() + record.sent(), 0xff);
    }
    message
}

fn put(offset: isize, len: usize) -> Record {
    Record::Access(Action::Put, Run::block(offset, len))
}

/// The notification that would follow `access`.
fn notify(counter: u32, access: Record) -> Record {
    let Record::Access(_, run) = access else { panic!("{access:?} is no access") };
    Record::Notify { counter, offset: run.offset as u64, len: run.len }
}

/// Ranges that leave the 64 bytes at `start`.
fn outside(start: isize) -> Vec<Record> {
    let strided = |offset, count, stride| Record::Access(Action::Put, Run { offset, len: 8, count, stride });
    vec![
        put(start + 57, 8),
        put(start + 64, 1),
        put(start - 1, 2),
        put(-1, 1),
        put(isize::MAX, 8),
        put(isize::MIN, 8),
        strided(start, 9, 8),
        strided(start, 2, -8),
        strided(start, 3, isize::MAX),
        strided(start, 3, isize::MIN),
    ]
}

#[test]
fn what_fails_a_check_changes_nothing() {
    simulate(3, Weather::CALM, |node| {
        let window = Window::<u64>::allocate(node, 8)?;
        window.fence()?.close()?;
        if node.rank == 1 {
            let header = node.header(Purpose::Request, 1);
            let good = message(header, &[put(0, 8)]);
            let headers = [
                Header { token: header.token ^ 1, ..header },
                Header { source: 0, ..header },
                Header { source: 3, ..header },
                Header { source: -1, ..header },
                Header { sequence: 1000, ..header },
                Header { sequence: u16::MAX, ..header },
                Header { purpose: Purpose::Reply, ..header },
                Header { purpose: Purpose::Revoked, ..header },
                Header { purpose: Purpose::Status, number: 4, ..header },
                Header { purpose: Purpose::Barrier, sequence: 2, ..header },
            ];
            headers.iter().for_each(|&header| node.inject(0, &message(header, &[put(0, 8)])));
            (0..good.len()).filter(|&len| len != HEADER).for_each(|len| node.inject(0, &good[..len]));
            node.inject(0, &[&good[..], &[9]].concat());
            node.inject(0, &message(header, &[put(0, 8), Record::Access(Action::Get, Run::block(0, 1 << 30))]));
            let mut rng = Rng(1);
            (0..500).for_each(|len| node.inject(0, &Vec::from_iter((0..len).map(|_| rng.bits() as u8))));

            // None of that has used up a place in the order of requests.
            let epoch = window.lock(LockKind::Exclusive, 0)?;
            assert_eq!(epoch.fetch_and_op(5, 0, 7, Op::Sum)?, 0);
            epoch.unlock()?;
        }
        window.fence()?.close()?;
        assert_eq!(window.local().to_vec(), [0, 0, 0, 0, 0, 0, 0, if node.rank == 0 { 5 } else { 0 }]);
        Ok(window.free()?)
    });
}

#[test]
fn ranges_outside_the_window_are_refused_and_notify_nobody() {
    for dynamic in [false, true] {
        simulate(2, Weather::CALM, move |node| {
            // Only the middle is exposed.
            let mut memory = [0u64; 24];
            let exposed = memory[8..].as_mut_ptr();
            let start = if dynamic { node.all_gather(exposed.addr() as isize)[0] } else { 0 };
            let attack = || {
                let header = node.header(Purpose::Request, 1);
                let refused = outside(start).into_iter().map(|record| [record, notify(0, record)]);
                // The last shows that the others have been run, and that nothing else was wrong with them.
                let last = put(start + 56, 8);
                let all = refused.chain([[notify(u32::MAX, last); 2], [last, notify(1, last)]]);
                for (sequence, records) in (0..).zip(all).filter(|_| node.rank == 1) {
                    node.inject(0, &message(Header { sequence, flags: flag::UNLOCK, ..header }, &records));
                }
            };
            macro_rules! endure {
                ($window:ident) => {{
                    $window.fence()?.close()?;
                    attack();
                    $window.wait_notifications(1, (node.rank == 0).into())?;
                    assert_eq!($window.notifications(0)?, 0);
                    $window.free()?;
                }};
            }
            // SAFETY: the memory outlives the window, and is not used until it has been freed.
            unsafe {
                if dynamic {
                    let window = DynamicWindow::create_dynamic(node)?;
                    assert_ne!(window.attach_raw(exposed, 8)?, Address::NULL);
                    endure!(window);
                } else {
                    let window = Window::create_raw(node, exposed, 8)?;
                    endure!(window);
                }
            }
            assert_eq!(memory, std::array::from_fn(|index| if (node.rank, index) == (0, 15) { u64::MAX } else { 0 }));
            Ok(())
        });
    }
}

#[test]
fn a_reply_to_a_request_that_has_not_left_completes_nothing() {
    simulate(2, Weather::CALM, |node| {
        let window = Window::<u64>::allocate(node, 1)?;
        window.fence()?.close()?;
        let epoch = window.lock_all_with(Assert::NO_CHECK)?;
        if node.rank == 0 {
            epoch.accumulate(&[3], 1, 0, Op::Sum)?;
            node.inject(0, bytes_of(&Header { source: 1, ..node.header(Purpose::Reply, 1) }));
        }
        node.barrier();
        if node.rank == 1 {
            epoch.put_notify::<u64>(&[], 0, 0, 0)?;
        } else {
            window.wait_notifications(0, 1)?;
            assert_eq!(epoch.fetch_and_op(0, 1, 0, Op::NoOp)?, 3);
        }
        epoch.unlock()?;
        Ok(window.free()?)
    });
}

#[test]
fn counts_that_do_not_match_at_free_are_an_error() {
    simulate(2, Weather::CALM, |node| {
        let window = Window::<u64>::allocate(node, 1)?;
        window.fence()?.close()?;
        if node.rank == 1 {
            // As if the request before it had been lost.
            node.inject(0, &message(Header { sequence: 1, ..node.header(Purpose::Request, 2) }, &[put(0, 8)]));
        }
        let outcome = window.free();
        let expected = (node.rank == 0).then_some(Error::Unfinished { rank: 1, issued: 1, completed: 0 });
        assert_eq!(outcome.as_ref().err().map(|refused| refused.error()), expected.as_ref());
        node.barrier();
        Ok(())
    });
}
