//! An origin's buffer, while it offers half of a copy to its target.

use loom_tests::{Data, Word, model, poll, threads};
use osc::internal::protocol::offer::{Offer, Outcome};

/// What [`Offer::open`] gives first.
const FIRST: u64 = 4;

#[test]
fn a_half_is_copied_once_and_never_after_the_offer_has_closed() {
    for succeeds in [true, false] {
        model(3, move || {
            let shared = threads(2, (Offer::<Word>::default(), Data::new(0)), move |(offer, buffer), rank| {
                if rank == 1 {
                    if !offer.take(FIRST) {
                        return;
                    }
                    buffer.set(buffer.get() + u64::from(succeeds));
                    return if succeeds { offer.finish(FIRST) } else { offer.give_back(FIRST) };
                }
                buffer.set(10);
                assert_eq!(offer.open(), Some(FIRST));
                assert_eq!(offer.open(), None);
                let mut outcome = None;
                poll(|| {
                    outcome = offer.try_close(FIRST);
                    outcome.is_some()
                });
                buffer.set(buffer.get() + u64::from(outcome == Some(Outcome::Withdrawn)));
                // A late message must not pass for the next offer's.
                assert!(offer.open().is_some());
            });
            assert_eq!(shared.1.get(), 11);
        });
    }
}
