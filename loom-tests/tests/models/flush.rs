//! Put, flush, get on mapped memory, where a put or get is a relaxed access.

use std::cell::Cell;
use std::sync::atomic::Ordering::Relaxed;

use loom_tests::{Data, Word, model, threads};
use osc::internal::protocol::{Atom, flush, flush_local};

#[test]
fn of_two_ranks_that_put_flush_and_get_one_sees_the_other() {
    model(4, || {
        let (_, seen) = threads(2, <([Word; 2], Cell<u64>)>::default(), |(windows, seen), rank| {
            windows[rank].store(1, Relaxed);
            flush::<Word>();
            let got = windows[1 - rank].load(Relaxed);
            seen.set(seen.get() + got);
        });
        assert_ne!(seen.get(), 0);
    });
}

/// The reader gets a flag that was put after the data, completes that get with `complete`, and gets the data.
fn flag_follows_data(complete: fn()) {
    model(4, move || {
        threads(2, (Data::new(0), Word::default()), move |(data, flag), rank| {
            if rank == 1 {
                data.set(7);
                flush::<Word>();
                flag.store(1, Relaxed);
            } else if flag.load(Relaxed) == 1 {
                complete();
                assert_eq!(data.get(), 7);
            }
        });
    });
}

#[test]
fn a_flag_that_is_put_after_a_flush_follows_the_data() {
    flag_follows_data(flush::<Word>);
}

/// The reader gets the data, completes the get, and puts a flag to say that the data may be overwritten.
#[test]
fn a_put_after_a_local_flush_does_not_pass_the_get_before_it() {
    model(4, || {
        threads(2, (Data::new(7), Word::default()), |(data, flag), rank| {
            if rank == 1 {
                assert_eq!(data.get(), 7);
                flush_local::<Word>();
                flag.store(1, Relaxed);
            } else if flag.load(Relaxed) == 1 {
                flush::<Word>();
                data.set(8);
            }
        });
    });
}

#[test]
fn a_get_after_a_local_flush_does_not_pass_the_get_before_it() {
    flag_follows_data(flush_local::<Word>);
}
