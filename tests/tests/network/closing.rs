//! What closes an epoch must not overtake the epoch's own transfers.

use osc::internal::{self, Memory, Report, Spec};
use osc::{Assert, Bootstrap, Window};

use crate::{in_rough_weather, one_cell};

const ROUNDS: u64 = 30;

/// The second request waits in a batch while the first is in the air, and could then leave as a direct write.
#[test]
fn requests_land_before_their_epoch_ends() {
    in_rough_weather(2, |node| {
        let window = Window::<u64>::allocate(node, 4)?;
        let two_puts = |epoch: &osc::Epoch<'_, u64>, at, round| {
            [at, at + 1].into_iter().try_for_each(|at| epoch.rput(vec![round], 1, at)?.wait().map(drop))
        };
        for round in 1..=ROUNDS {
            let epoch = window.fence()?;
            if node.rank == 0 {
                two_puts(&epoch, 0, round)?;
            }
            epoch.close()?;
            if node.rank == 0 {
                let epoch = window.start(&[1])?;
                two_puts(&epoch, 2, round)?;
                epoch.complete()?;
            } else {
                assert_eq!(window.local().to_vec()[..2], [round; 2], "after the fence");
                window.post(&[0]).and_then(|()| window.wait())?;
                assert_eq!(window.local().to_vec()[2..], [round; 2], "after the wait");
            }
        }
        Ok(window.free()?)
    });
}

/// As in a halo exchange in C: the get fills the origin's own window, which its peer reads in the next epoch.
#[test]
fn a_get_into_a_window_lands_before_anybody_leaves_the_fence() {
    in_rough_weather(2, |node| {
        let spec = one_cell();
        // SAFETY: the engine owns the memory. Each access to it lies in an epoch of its own, and `seen` outlasts its get.
        unsafe {
            let mut window = internal::Window::create(node, spec)?;
            let cell = window.memory().0;
            for round in 1..=ROUNDS {
                if node.rank == 1 {
                    cell.cast::<u64>().write(round);
                }
                window.fence(Assert::empty())?;
                if node.rank == 0 {
                    window.get(1, 0, cell, 8, Report::AtFlush)?;
                }
                window.fence(Assert::empty())?;
                let mut seen = 0u64;
                if node.rank == 1 {
                    window.wait_for(window.get(0, 0, (&raw mut seen).cast(), 8, Report::ToWaiter)?)?;
                    assert_eq!(seen, round);
                }
                window.fence(Assert::empty())?;
            }
            window.free()
        }
    });
}

/// Where errors are fatal, a complete returns while it is still queued behind its epoch's transfer.
#[test]
fn a_rank_that_ends_sends_its_last_complete_first() {
    in_rough_weather(2, |node| {
        let spec = Spec { memory: Memory::Allocate { len: 4000 }, lenient: true, ..one_cell() };
        // SAFETY: the engine owns the memory, which only the puts touch. Each complete frees their origin.
        unsafe {
            let mut window = internal::Window::create(node, spec)?;
            window.set_fatal(true);
            let (port, data) = (node.port().expect("a simulated node has one"), [7; 4000]);
            for _ in 0..ROUNDS {
                if node.rank == 0 {
                    window.start(&[1], Assert::empty())?;
                    let sent = node.traffic(|| {
                        window.put(1, 0, data.as_ptr(), data.len(), Report::AtFlush)?;
                        window.complete()?;
                        port.close_network();
                        Ok(())
                    })?;
                    assert_ne!(sent.requests, 0, "the complete has not left");
                } else {
                    window.post(&[0], Assert::empty())?;
                    window.wait_exposure()?;
                }
            }
            window.free()
        }
    });
}
