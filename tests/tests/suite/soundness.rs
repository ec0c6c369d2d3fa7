//! Erroneous programs in safe Rust that once could reach memory that they must not.

use std::panic::{AssertUnwindSafe, catch_unwind};

use osc::{Error, Window};
use osc_tests::Ranks;

#[test]
fn a_rank_that_fails_in_with_local_gets_no_view_of_a_neighbours_slice() {
    Ranks::new(2).run(|world| {
        let mut window = Window::<u64>::allocate_shared(world, 1)?;
        if world.rank() == 0 {
            assert!(catch_unwind(AssertUnwindSafe(|| window.with_local(|_| panic!("on purpose")))).is_err());
            // Rank 1 has its `&mut [u64]` until the barrier below.
            assert_eq!(window.shared_query(1).unwrap_err(), Error::PeerLost { rank: 0 });
            assert_eq!(window.shared_query(0)?.to_vec(), [0]);
            world.barrier()
        } else {
            assert_eq!(window.with_local(|_| world.barrier().unwrap()), Err(Error::PeerLost { rank: 0 }));
            Ok(())
        }
    });
}

#[test]
fn a_contiguous_window_may_be_empty_on_every_rank() {
    Ranks::new(2).run(|world| {
        let mut window = Window::<u64>::allocate_shared(world, 0)?;
        assert!(window.shared_query(None)?.is_empty());
        assert_eq!(window.with_local(|elements| elements.len())?, 0);
        Ok(window.free()?)
    });
}
