//! Freed ranges that keep their pages for the next allocation, since a page fault costs far more than a reuse.
//!
//! At most [`limit`] bytes are retained. A range that is not reused within two [`PERIOD`]s goes back to the system, by
//! a thread that exists only while more than [`IGNORED`] bytes are. Threads have shards of their own, so that they do
//! not queue, and look in the others only when theirs has nothing that fits.

use std::ops::Range;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::time::Duration;

use parking_lot::Mutex;

use crate::budget::Capacity;
use crate::heap_file::HeapFile;
use crate::ranges::Ranges;
use crate::spawn_without_signals;

const PERIOD: Duration = Duration::from_secs(2);

/// So little is not worth a thread.
const IGNORED: u64 = 2 << 20;

const SHARDS: usize = 16;

/// How many of a shard's last ranges stay as they were freed, since the same size is often asked for next.
const UNMERGED: usize = 8;

/// 256 MiB, or a sixteenth of the memory that there is.
fn limit() -> u64 {
    (Capacity::get().bytes / 16).min(256 << 20)
}

/// See the module.
#[derive(Debug, Default)]
pub(crate) struct Retained {
    shards: [Shard; SHARDS],
    bytes: AtomicU64,
    /// Whether the thread that ages them is running.
    attended: AtomicBool,
}

#[derive(Debug, Default)]
#[repr(align(128))]
struct Shard(Mutex<Generations>);

#[derive(Debug, Default)]
struct Generations {
    unmerged: Vec<Range<u64>>,
    /// Freed in this period, and in the one before.
    young: Ranges,
    old: Ranges,
}

impl Generations {
    #[inline]
    fn take(&mut self, len: u64, align: u64) -> Option<u64> {
        let fits = |range: &Range<u64>| range.end - range.start == len && range.start & (align - 1) == 0;
        if let Some(place) = self.unmerged.iter().rposition(fits) {
            return Some(self.unmerged.swap_remove(place).start);
        }
        self.merge();
        self.young.take(len, align).or_else(|| self.old.take(len, align))
    }

    fn merge(&mut self) {
        for range in self.unmerged.drain(..) {
            self.young.give(range);
        }
    }

    /// Takes out about `len` bytes of what is least likely to be reused.
    fn evict(&mut self, len: u64) -> Option<Range<u64>> {
        self.merge();
        self.old.take_from_largest(len).or_else(|| self.young.take_from_largest(len))
    }
}

impl Retained {
    /// The shards, this thread's first.
    #[inline]
    fn shards(&self) -> impl Iterator<Item = &Mutex<Generations>> {
        static THREADS: AtomicUsize = AtomicUsize::new(0);
        thread_local!(static OWN: usize = THREADS.fetch_add(1, Relaxed));
        let own = OWN.with(|own| *own);
        (0..SHARDS).map(move |step| &self.shards[(own + step) % SHARDS].0)
    }

    /// Takes `len` bytes at a multiple of `align`.
    #[inline]
    pub(crate) fn take(&self, len: u64, align: u64) -> Option<u64> {
        if self.bytes.load(Relaxed) < len {
            return None;
        }
        let mut shards = self.shards();
        let own = shards.next()?.lock().take(len, align);
        let offset = own.or_else(|| shards.find_map(|shard| shard.try_lock()?.take(len, align)))?;
        self.bytes.fetch_sub(len, Relaxed);
        Some(offset)
    }

    /// Retains a range, and releases whatever that makes too much.
    #[inline]
    pub(crate) fn keep(&'static self, range: Range<u64>, file: &'static HeapFile) {
        let len = range.end - range.start;
        if len > limit() {
            return file.release(range);
        }
        // With `attended`, this is the store-buffering pattern: either this thread or the ageing one sees the other.
        let bytes = self.bytes.fetch_add(len, SeqCst) + len;
        let mut own = self.shards().next().expect("there are shards").lock();
        if own.unmerged.len() == UNMERGED {
            own.merge();
        }
        own.unmerged.push(range);
        drop(own);
        if bytes > limit() {
            self.release_down_to(limit(), file);
        }
        if bytes > IGNORED && !self.attended.load(SeqCst) {
            self.attend(file);
        }
    }

    #[cold]
    fn attend(&'static self, file: &'static HeapFile) {
        if self.attended.swap(true, SeqCst) {
            return;
        }
        let age_in_time = move || {
            std::thread::sleep(PERIOD);
            while self.age(file) {
                std::thread::sleep(PERIOD);
            }
        };
        if spawn_without_signals("osc-heap", age_in_time).is_err() {
            self.release_all(file);
            self.attended.store(false, SeqCst);
        }
    }

    /// Releases what has been retained for a whole period. Says whether the thread that does so is still needed.
    fn age(&self, file: &HeapFile) -> bool {
        for shard in self.shards() {
            let mut shard = shard.lock();
            shard.merge();
            let young = std::mem::take(&mut shard.young);
            let mut old = std::mem::replace(&mut shard.old, young);
            drop(shard);
            while let Some(range) = old.take_from_largest(u64::MAX) {
                self.release(range, file);
            }
        }
        self.attended.store(false, SeqCst);
        self.bytes.load(SeqCst) > IGNORED && !self.attended.swap(true, SeqCst)
    }

    pub(crate) fn release_all(&self, file: &HeapFile) {
        self.release_down_to(0, file);
    }

    #[cold]
    fn release_down_to(&self, bytes: u64, file: &HeapFile) {
        for shard in self.shards() {
            while let excess @ 1.. = self.bytes.load(Relaxed).saturating_sub(bytes) {
                let Some(range) = shard.lock().evict(excess) else { break };
                self.release(range, file);
            }
        }
    }

    fn release(&self, range: Range<u64>, file: &HeapFile) {
        self.bytes.fetch_sub(range.end - range.start, Relaxed);
        file.release(range);
    }
}
