//! Notified access.

use loom_tests::{Data, Word, model, poll, threads, wait};
use osc::internal::protocol::notify::Counter;

/// Two origins each put and notify. `target` returns once it has counted both.
fn race(target: fn(&Counter<Word>)) {
    model(3, move || {
        threads(3, (Counter::default(), [0; 3].map(Data::new)), move |(counter, window), rank| {
            if rank == 0 {
                target(counter);
                assert_eq!([1, 2].map(|origin| window[origin].get()), [7, 7]);
            } else {
                window[rank].set(7);
                counter.notify();
            }
        });
    });
}

#[test]
fn a_wait_never_ends_before_the_data() {
    race(|counter| wait(&counter.bell, || counter.get() == 2));
}

#[test]
fn a_reset_misses_none_and_never_precedes_the_data() {
    race(|counter| {
        let mut taken = 0;
        poll(|| {
            taken += counter.take();
            taken == 2
        });
    });
}
