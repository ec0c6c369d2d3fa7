//! `OSC_REMAP`: which of a user's pages move onto shared memory, when exposures overlap.
//!
//! A write during a move would be lost, and a neighbour may write to exposed memory at any time. So pages move only
//! when no other exposure touches them, and move back when the last one that does has ended.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use shm_segment::{Remapped, mapping_borders};

use crate::Result;

/// Each move costs a mapping. Beyond this many live exposures, nothing more moves.
const MAX_CLAIMS: usize = 1024;

/// Pages that have moved back stay a mapping of their own: the kernel joins only an empty one to its neighbours, and a
/// thread that reads them meanwhile must not see zeros. So no short range moves to leave new borders while
/// there are this many.
const MAX_BORDERS: usize = 256;

/// Borders go when their memory is unmapped. Finding that out is slow, so it is done once in this many refusals.
const RECOUNT_EVERY: u32 = 64;

/// A longer range mostly has a mapping of its own anyway, which its `free` ends.
const SHORT: usize = 1 << 20;

struct Claims {
    /// How many exposures have each start and end.
    exposed: BTreeMap<(usize, usize), usize>,
    /// By end.
    moved: BTreeMap<usize, (usize, Weak<Remapped>)>,
    /// Where short ranges that have moved back begin and end.
    borders: BTreeSet<usize>,
    refusals: u32,
}

static CLAIMS: Mutex<Claims> =
    Mutex::new(Claims { exposed: BTreeMap::new(), moved: BTreeMap::new(), borders: BTreeSet::new(), refusals: 0 });

/// An exposure of private memory, which keeps the moved pages that it overlaps where they are.
pub(super) struct Claim {
    range: Range<usize>,
    moved: Vec<Arc<Remapped>>,
}

impl Claim {
    /// # Safety
    /// The caller owns the range until the claim is dropped. Only the engine writes to it during this call and then.
    pub(super) unsafe fn new(range: Range<usize>, may_move: bool) -> Result<Self> {
        let mut claims = CLAIMS.lock();
        let overlapping = claims.moved.range(range.start + 1..).take_while(|(_, (start, _))| *start < range.end);
        let mut moved = Vec::from_iter(overlapping.filter_map(|(_, (_, pages))| pages.upgrade()));
        let free = (may_move && claims.exposed.len() < MAX_CLAIMS).then(|| claims.longest_unexposed(&range));
        if let Some(free) = free.filter(|free| claims.has_borders_for(&Remapped::whole_pages(free.clone()))) {
            // SAFETY: the caller's promise, and no window reaches this part yet.
            if let Some(pages) = unsafe { Remapped::new(free) }?.map(Arc::new) {
                claims.moved.insert(pages.pages().end, (pages.pages().start, Arc::downgrade(&pages)));
                moved.push(pages);
            }
        }
        *claims.exposed.entry((range.start, range.end)).or_default() += 1;
        Ok(Self { range, moved })
    }

    /// The longest part of the range that is in the heap, and its offset there.
    pub(super) fn shared(&self) -> Option<(Range<usize>, u64)> {
        let parts = self.moved.iter().map(|moved| {
            let part = moved.pages().start.max(self.range.start)..moved.pages().end.min(self.range.end);
            (part.clone(), moved.offset() + (part.start - moved.pages().start) as u64)
        });
        parts.max_by_key(|part| part.0.len())
    }
}

impl Claims {
    fn has_borders_for(&mut self, pages: &Range<usize>) -> bool {
        let has_moved_before = self.borders.contains(&pages.start) && self.borders.contains(&pages.end);
        if pages.is_empty() || pages.len() >= SHORT || has_moved_before || self.borders.len() < MAX_BORDERS {
            return true;
        }
        if self.refusals == 0
            && let Some(real) = mapping_borders()
        {
            self.borders.retain(|border| real.contains(border));
        }
        let has_room = self.borders.len() < MAX_BORDERS;
        self.refusals = if has_room { 0 } else { (self.refusals + 1) % RECOUNT_EVERY };
        has_room
    }

    fn note_move_back(&mut self, pages: Range<usize>) {
        while let Some(&inner) = self.borders.range(pages.start + 1..pages.end).next() {
            self.borders.remove(&inner);
        }
        if pages.len() < SHORT {
            self.borders.extend([pages.start, pages.end]);
        }
    }

    fn longest_unexposed(&self, range: &Range<usize>) -> Range<usize> {
        let (mut best, mut from) = (0..0, range.start);
        for &(start, end) in self.exposed.keys().chain([&(usize::MAX, usize::MAX)]) {
            let gap = from..start.min(range.end);
            if gap.len() > best.len() {
                best = gap;
            }
            from = from.max(end);
        }
        best
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        // Pages move back under the lock, so that no new exposure sees them half way.
        let mut claims = CLAIMS.lock();
        let key = (self.range.start, self.range.end);
        if let Some(count) = claims.exposed.remove(&key).filter(|&count| count > 1) {
            claims.exposed.insert(key, count - 1);
        }
        for pages in self.moved.drain(..).filter_map(Arc::into_inner) {
            claims.moved.remove(&pages.pages().end);
            claims.note_move_back(pages.pages());
        }
    }
}
