//! Messages that no rank would send are dropped or refused, and change nothing.

use osc::internal::exchange::wire::{self, Message, PREFIX, Packet, Record, Steps};
use osc::internal::exchange::{Action, LockMode, Operator, ProcessId, Run, Token};
use osc::{Address, Assert, DynamicWindow, Error, LockKind, Op, Window};
use osc_tests::rng::Rng;
use osc_tests::sim::{Weather, encode_packet, encode_records, set_length, simulate};

fn request(headers: (Packet, wire::Address), records: &[Record]) -> Vec<u8> {
    encode_packet(headers, &Message::Request(Steps::default(), &encode_records(records)))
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
            let (packet, address) = node.next_headers(0);
            let stranger = ProcessId(packet.from.0 ^ 1);
            for headers in [
                (Packet { to: ProcessId(packet.to.0 ^ 1), ..packet }, address),
                (Packet { from: packet.to, ..packet }, address),
                (Packet { sequence: packet.sequence + 1000, ..packet }, address),
                (Packet { sequence: u64::MAX, ..packet }, address),
                (Packet { acknowledged: 1000, ..packet }, address),
                (Packet { from: stranger, sequence: 0, ..packet }, address),
                (Packet { from: stranger, sequence: 0, ..packet }, wire::Address { token: Token(1), ..address }),
            ] {
                node.inject(0, &request(headers, &[put(0, 8)]));
            }
            for source in [-1, 0, 2, 3] {
                let headers = (Packet { from: stranger, sequence: 0, ..packet }, wire::Address { source, ..address });
                node.inject(0, &request(headers, &[put(0, 8)]));
            }
            let good = request((packet, address), &[put(0, 8)]);
            for len in (0..=good.len() + 1).filter(|&len| len != good.len()) {
                let mut changed = good.clone();
                changed.resize(len, 9);
                node.inject(0, &changed);
                // Cut to its headers, it would be a good request with no records.
                if len > size_of::<Packet>() && len != PREFIX {
                    set_length(&mut changed);
                    node.inject(0, &changed);
                }
            }
            node.inject(
                0,
                &request((packet, address), &[put(0, 8), Record::Access(Action::Get, Run::block(0, 1 << 30))]),
            );
            let mut rng = Rng(1);
            (0..500).for_each(|len| node.inject(0, &Vec::from_iter((0..len).map(|_| rng.bits() as u8))));

            // None of that has used up a place in the stream.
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
            let mut records = Vec::from_iter(outside(start).into_iter().flat_map(|record| [record, notify(0, record)]));
            // These are in range, but no reduction has such an element or such a code.
            for operator in [
                Operator { code: [0, 0], element: 8, sends: true },
                Operator { code: [99; 2], element: 8, sends: true },
            ] {
                records.push(Record::Access(Action::Accumulate(operator), Run::block(start, 8)));
            }
            // The last shows that the others have been run, and that nothing else was wrong with them.
            let last = put(start + 56, 8);
            records.extend([notify(u32::MAX, last), last, notify(1, last)]);
            macro_rules! endure {
                ($window:ident, $at:expr) => {{
                    $window.fence()?.close()?;
                    if node.rank == 1 {
                        let epoch = $window.lock_all_with(Assert::NO_CHECK)?;
                        node.forge_next_request(&records);
                        epoch.put_notify::<u64>(&[], 0, $at, 0)?;
                        assert_eq!(epoch.unlock().map_err(|error| error.class()), Err(osc::ErrorClass::RmaRange));
                    }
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
                    endure!(window, Address::NULL);
                } else {
                    let window = Window::create_raw(node, exposed, 8)?;
                    endure!(window, 0);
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
        }
        node.barrier();
        if node.rank == 1 {
            node.inject(0, &encode_packet(node.next_headers(0), &Message::Reply { refused: false, body: &[] }));
        }
        node.barrier();
        if node.rank == 0 {
            // The call serves what has arrived, unless the agent is doing so.
            while epoch.accumulate(&[0], 1, 0, Op::Sum).is_ok() {
                window.notifications(0)?;
                std::thread::sleep(std::time::Duration::from_millis(1));
            }
            let error = epoch.flush(1).unwrap_err();
            assert!(error.to_string().contains("its reply does not fit the request"), "{error}");
        }
        node.barrier();
        Ok(())
    });
}

#[test]
fn counts_that_do_not_match_at_free_are_an_error() {
    // Among eight ranks, neither 3 nor 5 is a partner of rank 0 in a barrier, so their streams to it are not needed.
    simulate(8, Weather::CALM, |node| {
        let window = Window::<u64>::allocate(node, 1)?;
        window.fence()?.close()?;
        node.barrier();
        if matches!(node.rank, 3 | 5) {
            let lock = Message::Request(Steps { lock: Some(LockMode::Exclusive), ..Steps::default() }, &[]);
            node.inject(0, &encode_packet(node.next_headers(0), &lock));
        }
        node.barrier();
        match window.free().as_ref().map_err(|refused| refused.error()) {
            Err(Error::Unfinished { rank: 3 | 5, issued: 1, completed: 0 }) => assert_eq!(node.rank, 0),
            // Rank 0 has passed the barrier before it fails.
            outcome => assert_eq!((outcome, node.rank == 0), (Ok(&()), false)),
        }
        node.barrier();
        Ok(())
    });
}
