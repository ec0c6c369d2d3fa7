//! Counting transfers, against flush and free.

use loom::sync::Mutex;
use loom_tests::{Data, Word, model, threads, wait};
use osc::internal::exchange::{Ledger, Number};
use osc::internal::protocol::barrier::Vote;
use osc::internal::protocol::completion::Completion;

use crate::fence::Seats;

/// Transfer `n` writes `buffers[n]`.
struct Channel {
    done: Completion<Word>,
    ledger: Mutex<Ledger>,
    buffers: [Data; 3],
}

impl Channel {
    fn with_transfers(count: usize) -> Self {
        let channel = Self { done: Completion::default(), ledger: Mutex::default(), buffers: [0; 3].map(Data::new) };
        (0..count).for_each(|_| _ = channel.issue());
        channel
    }

    fn issue(&self) -> u64 {
        let mut ledger = self.ledger.lock().unwrap();
        let number = ledger.issue().count();
        self.done.issue(number);
        number
    }

    fn finish(&self, number: u64) {
        self.buffers[number as usize].set(7);
        let mut ledger = self.ledger.lock().unwrap();
        ledger.finish(Number::new(number).unwrap());
        self.done.complete(ledger.completed());
    }

    fn flush(&self) {
        let number = self.done.issued();
        wait(&self.done.bell, || self.done.completed() >= number);
    }
}

#[test]
fn a_flush_waits_for_transfers_that_finish_in_any_order() {
    model(3, || {
        threads(3, Channel::with_transfers(2), |channel, me| {
            if me == 0 {
                channel.flush();
                assert_eq!([1, 2].map(|number| channel.buffers[number].get()), [7, 7]);
            } else {
                channel.finish(me as u64);
            }
        });
    });
}

#[test]
fn another_threads_later_transfer_does_not_satisfy_a_flush() {
    model(2, || {
        threads(3, Channel::with_transfers(1), |channel, me| match me {
            0 => {
                channel.flush();
                assert_eq!(channel.buffers[1].get(), 7);
            }
            1 => channel.finish(channel.issue()),
            _ => channel.finish(1),
        });
    });
}

/// The origin, the network that writes into the target's memory, and the target.
#[test]
fn free_waits_for_a_put_in_flight() {
    model(2, || {
        threads(3, (Channel::with_transfers(1), Seats::default()), |(channel, seats), me| match me {
            0 => {
                channel.flush();
                seats.meet(0, 1, Vote::default());
                assert_eq!(channel.done.completed(), channel.done.issued());
            }
            1 => {
                seats.meet(1, 1, Vote::default());
                assert_eq!(channel.buffers[1].replace(0), 7);
            }
            _ => channel.finish(1),
        });
    });
}
