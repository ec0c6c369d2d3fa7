//! A distributed hash table that counts keys. Ranks claim slots with compare-and-swap and count with accumulate,
//! and a slot's owner takes no part.

use std::collections::HashMap;

use osc::{Epoch, Op, Rank, Result, Window};

const RANKS: Rank = 4;
const SLOTS_PER_RANK: usize = 2048;
const SLOTS: usize = RANKS as usize * SLOTS_PER_RANK;
/// Keys are 1 to this, which fills most of the table, so that they collide.
const KEYS: u64 = 6000;
const EMPTY: u64 = 0;

/// The slots in which `key` may be, in order. Each is a rank and an offset, where a key is followed by its count.
fn probes(key: u64) -> impl Iterator<Item = (Rank, usize)> {
    let home = mix(key) as usize % SLOTS;
    (home..SLOTS).chain(0..home).map(|slot| ((slot / SLOTS_PER_RANK) as Rank, slot % SLOTS_PER_RANK * 2))
}

fn add(table: &Epoch<u64>, key: u64) -> Result<()> {
    for (rank, offset) in probes(key) {
        let found = table.compare_and_swap(key, EMPTY, rank, offset)?;
        if found == EMPTY || found == key {
            return table.accumulate(&[1], rank, offset + 1, Op::Sum);
        }
    }
    panic!("the table is full");
}

fn count(table: &Epoch<u64>, key: u64) -> Result<Option<u64>> {
    for (rank, offset) in probes(key) {
        let mut slot = [0; 2];
        table.get(&mut slot, rank, offset)?;
        match slot {
            [EMPTY, _] => break,
            [found, count] if found == key => return Ok(Some(count)),
            _ => {}
        }
    }
    Ok(None)
}

/// The keys that a rank adds. Ranks have many in common.
fn input(rank: Rank) -> impl Iterator<Item = u64> {
    (0..5000).map(move |index| 1 + mix(index * RANKS as u64 + rank as u64) % KEYS)
}

fn mix(value: u64) -> u64 {
    let value = value.wrapping_mul(0x9e37_79b9_7f4a_7c15);
    (value ^ value >> 32).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32
}

fn main() -> Result<()> {
    osc::launch(RANKS, |world| -> Result<()> {
        let window = Window::<u64>::allocate(world, 2 * SLOTS_PER_RANK)?;
        let table = window.lock_all()?;
        input(world.rank()).try_for_each(|key| add(&table, key))?;
        table.flush_all()?;
        world.barrier()?;

        let mut expected = HashMap::new();
        (0..RANKS).flat_map(input).for_each(|key| *expected.entry(key).or_insert(0) += 1);
        for key in 1..=KEYS {
            assert_eq!(count(&table, key)?, expected.get(&key).copied(), "the count of key {key}");
        }
        table.unlock()?;
        if world.rank() == 0 {
            println!("ok: {} keys in {SLOTS} slots on {RANKS} ranks, with a serial table's counts", expected.len());
        }
        Ok(window.free()?)
    })
}
