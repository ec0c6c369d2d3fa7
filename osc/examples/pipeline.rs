//! A pipeline on notifications. Rank 0 produces blocks, each rank after it transforms them, and the last checks them.
//!
//! Each rank's window is a ring of slots. A notified put fills one and says so, and a notified put of nothing says
//! that one is free again. There is no flush and no barrier.

use std::time::Instant;

use osc::{Rank, Result, Window};

const RANKS: Rank = 4;
const BLOCKS: u64 = 2000;
const BLOCK: usize = 256;
const SLOTS: usize = 8;

/// A notification covers its own put alone, so each slot has a counter of its own: how often it has been filled.
/// One more counts the slots that the next rank has emptied.
const EMPTIED: usize = SLOTS;

fn produce(number: u64) -> [u64; BLOCK] {
    std::array::from_fn(|index| number * BLOCK as u64 + index as u64)
}

fn transform(block: [u64; BLOCK], rank: Rank) -> [u64; BLOCK] {
    block.map(|value| value * 3 + rank as u64)
}

fn main() -> Result<()> {
    osc::launch(RANKS, |world| -> Result<()> {
        let window: Window<u64> =
            osc::Options::new().notification_counters(SLOTS + 1).allocate(world, SLOTS * BLOCK)?;
        let (rank, start) = (world.rank(), Instant::now());
        let epoch = window.lock_all()?;
        for number in 0..BLOCKS {
            let (slot, lap) = (number as usize % SLOTS, number / SLOTS as u64);
            let mut block = [0; BLOCK];
            if rank == 0 {
                block = produce(number);
            } else {
                window.wait_notifications(slot, lap + 1)?;
                window.local().read(slot * BLOCK, &mut block)?;
                epoch.put_notify(&[], rank - 1, 0, EMPTIED)?;
                block = transform(block, rank);
            }

            if rank < RANKS - 1 {
                window.wait_notifications(EMPTIED, (number + 1).saturating_sub(SLOTS as u64))?;
                epoch.put_notify(&block, rank + 1, slot * BLOCK, slot)?;
            } else {
                assert_eq!(block, (1..RANKS).fold(produce(number), transform), "block {number}");
            }
        }
        epoch.unlock()?;
        if rank == RANKS - 1 {
            println!("ok: {BLOCKS} blocks passed through {RANKS} ranks in {:.1?}, whole and in order", start.elapsed());
        }
        Ok(window.free()?)
    })
}
