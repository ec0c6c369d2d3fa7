//! The end of a window, against a neighbour's operation. Reusing memory is a write to it.

use loom_tests::{Data, model, poll, threads};
use osc::internal::protocol::barrier::Vote;

use crate::fence::Seats;
use crate::pscw::Bitmap;

#[test]
fn memory_is_reused_after_the_barrier_and_the_control_block_after_departure() {
    model(3, || {
        let state = (Seats::default(), Bitmap::default(), Data::new(0), Data::new(0));
        threads(2, state, |(seats, departed, memory, control), rank| {
            if rank == 0 {
                seats.meet(0, 1, Vote::default());
                assert_eq!(memory.replace(0), 7);
                poll(|| departed.flags().get(1));
                control.set(1);
            } else {
                memory.set(7);
                seats.meet(1, 1, Vote::default());
                // It has been reading the seats up to here.
                assert_eq!(control.get(), 0);
                departed.flags().raise(1);
            }
        });
    });
}

#[test]
fn a_dropped_window_outlasts_the_operations_of_all_neighbours() {
    model(3, || {
        threads(3, (Bitmap::default(), [0; 3].map(Data::new)), |(departed, memory), rank| {
            if rank == 0 {
                poll(|| (1..3).all(|seat| departed.flags().get(seat)));
                assert_eq!([1, 2].map(|at| memory[at].replace(0)), [7, 7]);
            } else {
                memory[rank].set(7);
                departed.flags().raise(rank);
            }
        });
    });
}
