//! Erroneous programs in safe Rust that once could reach memory that they must not.

use std::cell::RefCell;
use std::panic::{AssertUnwindSafe, catch_unwind};

use osc::{Bootstrap, Error, Rank, Result, Window, World};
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

/// Sends, as its exchange number `.1`, the record of that exchange of the window before. MPI does as much when two
/// threads of a rank make windows on one communicator; the launcher's communicators stay on one thread.
struct Crossed<'a>(&'a World, usize, RefCell<Vec<Vec<u8>>>);

/// The exchanges that make a window on one node.
const EXCHANGES: usize = 3;

// SAFETY: every rank sees the same records in rank order, and the engine has made each.
unsafe impl Bootstrap for Crossed<'_> {
    fn own_rank(&self) -> Rank {
        self.0.rank()
    }

    fn rank_count(&self) -> Rank {
        self.0.size()
    }

    unsafe fn allgather(&self, mine: &[u8]) -> Result<Vec<u8>> {
        let mut sent = self.2.borrow_mut();
        let crossed = self.0.rank() == 1 && sent.len() == EXCHANGES + self.1;
        sent.push(mine.to_vec());
        // SAFETY: the record is the engine's.
        unsafe { self.0.allgather(if crossed { &sent[self.1] } else { mine }) }
    }
}

#[test]
fn the_records_of_two_windows_are_never_mixed() {
    Ranks::new(2).run(|world| {
        for exchange in 1..EXCHANGES {
            let comm = Crossed(world, exchange, RefCell::default());
            let small = Window::<u64>::allocate(&comm, 1)?;
            assert_eq!(comm.2.borrow().len(), EXCHANGES);
            let detail = "rank 1 is in another call on the communicator".into();
            let refused = Window::<u64>::allocate(&comm, 1000).unwrap_err();
            assert_eq!(refused, Error::Disagreement { what: "the window to make", detail });
            small.free()?;
        }
        Ok(())
    });
}
