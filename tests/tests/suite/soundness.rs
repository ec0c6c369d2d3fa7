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

/// Sends, as the exchange with the number in `.1`, that record of an earlier window. MPI does as much when two
/// threads of a rank make windows on one communicator; the launcher's communicators stay on one thread.
struct Crossed<'a>(&'a World, Option<(usize, &'a [Vec<u8>])>, RefCell<Vec<Vec<u8>>>);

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
        let crossed = self.1.filter(|&(exchange, _)| self.0.rank() == 1 && exchange == sent.len());
        sent.push(mine.to_vec());
        // SAFETY: the record is the engine's.
        unsafe { self.0.allgather(crossed.map_or(mine, |(exchange, earlier)| &earlier[exchange])) }
    }
}

/// This rank's records of a window's exchanges.
fn records(world: &World) -> Result<Vec<Vec<u8>>> {
    let comm = Crossed(world, None, RefCell::default());
    Window::<u64>::allocate(&comm, 1)?.free()?;
    Ok(comm.2.into_inner())
}

#[test]
fn the_records_of_two_windows_are_never_mixed() {
    Ranks::new(2).run(|world| {
        let (first, later) = (records(world)?, records(world)?);
        assert_eq!((first.len(), later.len()), (4, 3));
        // In this order the ranks are strangers again. The exchanges before these are what makes the token.
        let reversed = world.split(0, -world.rank())?;
        for (world, earlier, exchanges) in [(&reversed, &first, 2..4), (world, &later, 1..3)] {
            for exchange in exchanges {
                let comm = Crossed(world, Some((exchange, earlier)), RefCell::default());
                let refused = Window::<u64>::allocate(&comm, 1000).unwrap_err();
                let Error::Disagreement { what: "the window to make", detail } = refused else { panic!("{refused}") };
                assert!(detail.ends_with("is in another call on the communicator"), "{detail}");
            }
        }
        Ok(())
    });
}
