//! Resets at chosen moments, with a target that sends nothing and so cannot mend the connection from its side.

use std::thread;
use std::time::{Duration, Instant};

use super::resets::{break_sockets, breaks};
use super::restart::receive_buffers;
use super::suite::Pair;
use super::{isolated, native_tcp};
use crate::transport::fabric::limits::RECEIVES;
use crate::transport::fabric::open;
use crate::transport::link::{Direction, Message};

/// Sends `text` again and again until it arrives, and calls `arrived` at that moment.
#[track_caller]
fn deliver(pair: &Pair, text: &str, mut arrived: impl FnMut()) {
    let (deadline, mut heard) = (Instant::now() + Duration::from_secs(10), false);
    while !heard {
        assert!(Instant::now() < deadline, "{text:?} never arrived");
        let _ = pair.a.send(pair.to_b, Message::new(text.as_bytes()));
        while pair.a.poll(&mut |_| {}) {}
        while pair.b.poll(&mut |message| {
            if !heard && message == text.as_bytes() {
                heard = true;
                arrived();
            }
        }) {}
        thread::sleep(Duration::from_micros(200));
    }
    pair.settle();
}

/// The target's kernel holds part of a write, or of a message, when the connection breaks and the origin gives up.
fn half_sent_data_is_dropped(pair: &Pair) {
    const LEN: usize = 8 << 20;
    let (mut memory, mut source) = (vec![0; LEN], vec![1; LEN]);
    let region = pair.expose(&mut memory);
    let (message, zeros) = (vec![0; pair.a.max_message()], vec![0; LEN]);
    deliver(pair, "first", || {});
    for count in 0..breaks() {
        if count % 2 == 0 {
            for _ in 0..400 {
                pair.a.send(pair.to_b, Message::new(&message)).unwrap();
                pair.a.poll(&mut |_| {});
            }
            break_sockets(pair, count / 2);
            deliver(pair, &format!("after messages {count}"), || {});
            continue;
        }
        let told = pair.start(Direction::Write, &mut source, &region, 0);
        break_sockets(pair, count / 2);
        let deadline = Instant::now() + Duration::from_secs(10);
        let result = loop {
            assert!(Instant::now() < deadline, "write {count} never ended");
            pair.a.poll(&mut |_| {});
            if let Ok(result) = told.try_recv() {
                break result;
            }
            // Where the target has only shut its socket down, the origin may hear of it no sooner than it is closed.
            if count / 2 % 4 == 3 {
                pair.b.poll(&mut |_| {});
            }
        };
        assert!(result.is_err());
        deliver(pair, &format!("after write {count}"), || memory.fill(0));
        deliver(pair, &format!("later {count}"), || {});
        assert!(memory == zeros, "write {count} landed late");
    }
}

fn half_made_connections_are_made_again(pair: &Pair) {
    for count in 0..breaks() {
        let (steps, choice) = (count % 7, count / 7);
        break_sockets(pair, 2);
        for step in 0..4 + steps {
            // The first four let both ends notice. rxm looks at its connections only every 10 ms.
            thread::sleep(Duration::from_millis(6));
            if step == 4 {
                let _ = pair.a.send(pair.to_b, Message::new(b"connect"));
            } else {
                [&pair.a, &pair.b][step % 2].poll(&mut |_| {});
            }
        }
        break_sockets(pair, choice);
        deliver(pair, &format!("after {steps} steps and break {choice}"), || {});
    }
}

fn recovers(provider: &str, scenario: fn(&Pair)) {
    // So few that rxm would soon run out, if a reset cost it one of its own receives.
    isolated(&[("FI_PROVIDER", provider), ("FI_OFI_RXM_MSG_RX_SIZE", "8")], || {
        let pair = Pair::new(&|| open().unwrap());
        scenario(&pair);
        assert_eq!(receive_buffers(&pair), RECEIVES);
    });
}

#[test]
fn native_tcp_drops_half_sent_data() {
    recovers(native_tcp(), half_sent_data_is_dropped);
}

#[test]
fn rxm_drops_half_sent_data() {
    recovers("tcp;ofi_rxm", half_sent_data_is_dropped);
}

#[test]
fn native_tcp_makes_half_made_connections_again() {
    recovers(native_tcp(), half_made_connections_are_made_again);
}

#[test]
fn rxm_makes_half_made_connections_again() {
    recovers("tcp;ofi_rxm", half_made_connections_are_made_again);
}
