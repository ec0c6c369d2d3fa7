//! Where each thread's [`Slot`] lives: in its process's heap, so that neighbours can read it.

use std::cell::Cell;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release};

use crossbeam_utils::CachePadded;
use parking_lot::Mutex;
use shm_segment::{Block, Heap};

use super::node::Neighbour;
use crate::protocol::pin::Slot;
use crate::{Error, Result};

/// How many live threads of a process may have used dynamic windows.
const THREADS: usize = 4096;

type Entry = CachePadded<Slot<AtomicU64>>;

struct Pool {
    block: Block,
    spare: Vec<&'static Slot<AtomicU64>>,
}

static POOL: Mutex<Option<Pool>> = Mutex::new(None);

/// Returns the thread's slot when it exits.
struct Lease;

thread_local! {
    // No destructor, so that reading it is one instruction.
    static MINE: Cell<Option<&'static Slot<AtomicU64>>> = const { Cell::new(None) };
    static LEASE: Lease = const { Lease };
}

impl Drop for Lease {
    fn drop(&mut self) {
        if let Some(pool) = &mut *POOL.lock() {
            pool.spare.extend(MINE.take());
        }
    }
}

/// This thread's slot, if it has one yet.
#[inline(always)]
pub fn current() -> Option<&'static Slot<AtomicU64>> {
    MINE.get()
}

/// This thread's slot.
pub fn mine() -> Result<&'static Slot<AtomicU64>> {
    if let Some(slot) = current() {
        return Ok(slot);
    }
    let (me, heap) = (Neighbour::me()?.root(), Heap::global()?);
    let mut pool = POOL.lock();
    let pool = match &mut *pool {
        Some(pool) => pool,
        none => {
            let block = heap.allocate_unreserved(THREADS * size_of::<Entry>(), align_of::<Entry>())?;
            me.pins.store(block.offset(), Release);
            none.insert(Pool { block, spare: Vec::new() })
        }
    };
    if pool.spare.is_empty() {
        let used = me.pin_count.load(Acquire) as usize;
        if used == THREADS {
            return Err(Error::system("using a dynamic window", format!("{THREADS} live threads already do")));
        }
        heap.segment().reserve(pool.block.offset() + (used * size_of::<Entry>()) as u64, size_of::<Entry>())?;
        // SAFETY: the entry is in the block, which is zeroed, aligned and never freed.
        pool.spare.push(unsafe { &*pool.block.as_ptr().cast::<Entry>().add(used) });
        me.pin_count.store(used as u64 + 1, Release);
    }
    // A thread that is already exiting keeps its slot for good.
    let _ = LEASE.try_with(|_| ());
    MINE.set(pool.spare.pop());
    Ok(current().expect("the pool had a spare slot"))
}

/// The slots of a process's threads.
pub fn of(neighbour: &Neighbour) -> Result<&[Entry]> {
    let count = neighbour.root().pin_count.load(Acquire) as usize;
    if count == 0 {
        return Ok(&[]);
    }
    let first = neighbour.segment().pointer(neighbour.root().pins.load(Acquire), count * size_of::<Entry>())?;
    // SAFETY: the owner never frees the slots, they hold only atomics, and the mapping lives as long as `neighbour`.
    Ok(unsafe { std::slice::from_raw_parts(first.cast(), count) })
}
