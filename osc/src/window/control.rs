//! A rank's control block: the words that other ranks of its node use to synchronise with it.
//!
//! It holds no pointers, and starts zeroed. Only processors of its node touch it: off-node ranks ask its agent.

use std::slice;
use std::sync::atomic::AtomicU64;

use crossbeam_utils::CachePadded;

use super::kinds::Flavour;
use super::survey::Survey;
use crate::Rank;
use crate::protocol::barrier::Barrier;
use crate::protocol::claim::Claim;
use crate::protocol::flags::Flags;
use crate::protocol::lock::Lock;
use crate::protocol::notify::Counter;
use crate::protocol::offer::Offer;
use crate::protocol::order::Order;
use crate::protocol::regions;
use crate::protocol::standing::Standing;
use crate::protocol::stripes::{BLOCK, Stripe, Stripes};
use crate::transport::roster::Geography;

/// The part whose size is fixed.
#[repr(C)]
pub(super) struct Head {
    pub(super) lock: CachePadded<Lock<AtomicU64>>,
    pub(super) standing: CachePadded<Standing<AtomicU64>>,
    /// 0, or why a rank on another node will never release the lock, until somebody takes that over.
    pub(super) lost_holder: CachePadded<AtomicU64>,
    /// The heap offset of the roll of all such ranks, or 0.
    pub(super) roll: CachePadded<AtomicU64>,
    /// Only a logged window uses it.
    pub(super) order: CachePadded<Order<AtomicU64>>,
    /// The owner's, as an origin.
    pub(super) offer: CachePadded<Offer<AtomicU64>>,
    pub(super) table: CachePadded<regions::Header<AtomicU64>>,
}

/// The parts that follow it. Each starts with a bell, in the same cache line as its first words.
#[derive(Clone, Copy)]
pub(super) enum Part {
    /// Two bits for each target on the node, by seat: its post, and the owner's complete. An epoch thus passes one cache
    /// line back and forth, not two. The bell is rung for the signals of other nodes too.
    Epochs,
    /// Raised by each rank of the node, by seat, when it will not touch the owner's memory again.
    Departed,
    /// Raised by each rank of the node, by seat, before it reads the owner's region table.
    Watchers,
    /// The node's barrier. Only its first rank's are used.
    Seats,
    /// The owner's claim on each neighbour's lock, by seat. Its bell is not used.
    Claims,
    /// Raised by each rank of the node, by seat, before it sends the owner a message.
    Senders,
    /// For the stripes: whether a lock has ever been taken, then a bit for each pass that has. Its bell is not used.
    UsedLocks,
}

/// What decides the size of the parts. It is the same for all ranks of a node.
#[derive(Clone, Copy, Debug)]
pub(super) struct Shape {
    /// The offset of each [`Part`], then that of the counters. The passes follow those, and then the stripes.
    starts: [u32; PARTS + 1],
    counters: u32,
    /// For all ranks of the node, and for each.
    passes: u32,
    own_passes: u32,
    stripes: u32,
}

const PARTS: usize = Part::UsedLocks as usize + 1;

pub(super) const ALIGN: usize = align_of::<Head>();

impl Shape {
    pub(super) fn new(survey: &Survey, flavour: Flavour, counters: u32) -> Self {
        let Geography { node, processors, .. } = &*survey.geography;
        let node_ranks = node.len();
        let longest = if flavour == Flavour::Dynamic { u64::MAX } else { survey.extents.longest(node.iter().copied()) };
        let (passes, stripes) = locks_for(node_ranks, *processors, longest);
        let node = node_ranks.div_ceil(64);
        let used = 1 + (passes * node_ranks).div_ceil(64);
        let words = [2 * node, node, node, 2 * (node_ranks + 1), node_ranks, node, used];
        let mut starts = [size_of::<Head>() as u32; PARTS + 1];
        for (part, words) in words.into_iter().enumerate() {
            starts[part + 1] = starts[part] + ((1 + words) * 8).next_multiple_of(ALIGN) as u32;
        }
        let own_passes = passes as u32;
        Self { starts, counters, passes: own_passes * node_ranks as u32, own_passes, stripes: stripes as u32 }
    }

    fn passes_start(&self) -> u32 {
        self.starts[PARTS] + self.counters * size_of::<CachePadded<Counter<AtomicU64>>>() as u32
    }

    fn stripes_start(&self) -> u32 {
        self.passes_start() + self.passes * size_of::<CachePadded<AtomicU64>>() as u32
    }

    pub(super) fn bytes(&self) -> usize {
        self.stripes_start() as usize + self.stripes as usize * size_of::<Stripe<AtomicU64>>()
    }
}

/// How many passes each rank of a node has at each target, and how many stripes a target has.
///
/// Both follow the number of threads that can run at once. More stripes than a window has blocks would serve nobody.
fn locks_for(ranks: usize, processors: usize, longest_window: u64) -> (usize, usize) {
    let passes = (2 * processors).max(32).div_ceil(ranks).next_power_of_two();
    let blocks = longest_window.div_ceil(BLOCK) as usize;
    (passes, (2 * processors).min(blocks).max(8).next_power_of_two())
}

/// A control block as mapped in this process.
#[derive(Clone, Copy, Debug)]
pub(super) struct Control {
    base: *const u8,
    shape: Shape,
}

// SAFETY: the block holds only atomics.
unsafe impl Send for Control {}
// SAFETY: as above.
unsafe impl Sync for Control {}

impl Control {
    /// # Safety
    /// `base` is an aligned block of this shape, and stays one for as long as the result or a copy is used.
    pub(super) unsafe fn new(base: *const u8, shape: Shape) -> Self {
        Self { base, shape }
    }

    /// # Safety
    /// `T` is made of atomics, and `count` of them at `offset` are aligned and within the block.
    #[inline(always)]
    unsafe fn at<T>(&self, offset: u32, count: usize) -> &[T] {
        // SAFETY: the promises of the caller and of `new`.
        unsafe { slice::from_raw_parts(self.base.add(offset as usize).cast(), count) }
    }

    #[inline(always)]
    pub(super) fn head(&self) -> &Head {
        // SAFETY: the block starts with it.
        unsafe { &self.at(0, 1)[0] }
    }

    #[inline(always)]
    pub(super) fn flags(&self, part: Part) -> Flags<'_, AtomicU64> {
        let (start, end) = (self.shape.starts[part as usize], self.shape.starts[part as usize + 1]);
        // SAFETY: a part is a bell and then words, up to the next part.
        unsafe { Flags { bell: &self.at(start, 1)[0], words: self.at(start + 8, (end - start) as usize / 8 - 1) } }
    }

    #[inline(always)]
    pub(super) fn barrier(&self) -> Barrier<'_, AtomicU64> {
        let Flags { bell, words } = self.flags(Part::Seats);
        Barrier { bell, seats: words.as_chunks().0 }
    }

    /// The owner's claim on the lock of the rank at `seat`.
    #[inline(always)]
    pub(super) fn claim(&self, seat: usize) -> &Claim<AtomicU64> {
        let word = &self.flags(Part::Claims).words[seat];
        // SAFETY: a claim is a transparent wrapper of one word.
        unsafe { &*std::ptr::from_ref(word).cast() }
    }

    #[inline(always)]
    pub(super) fn counters(&self) -> &[CachePadded<Counter<AtomicU64>>] {
        // SAFETY: they follow the last part.
        unsafe { self.at(self.shape.starts[PARTS], self.shape.counters as usize) }
    }

    /// The owner's stripes, for the use of `rank` at `seat`.
    ///
    /// # Safety
    /// The result is used only while this may be.
    pub(super) unsafe fn stripes(&self, rank: Rank, seat: usize) -> Stripes<'static, AtomicU64> {
        let shape = &self.shape;
        let own = seat * shape.own_passes as usize..(seat + 1) * shape.own_passes as usize;
        let used = &self.flags(Part::UsedLocks).words[..=shape.passes.div_ceil(64) as usize];
        // SAFETY: passes and stripes end the block, which lasts for as long as the caller uses them.
        unsafe {
            let passes = &*std::ptr::from_ref(self.at(shape.passes_start(), shape.passes as usize));
            let stripes = &*std::ptr::from_ref(self.at(shape.stripes_start(), shape.stripes as usize));
            let used = &*std::ptr::from_ref(used);
            Stripes::new(rank as u32, stripes, passes, own, (&used[0], &used[1..]))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn locks_grow_with_the_node_but_not_past_the_window() {
        assert_eq!(locks_for(2, 2, 1 << 30), (16, 8));
        assert_eq!(locks_for(128, 128, 1 << 30), (2, 256));
        assert_eq!(locks_for(2, 96, u64::MAX), (128, 256));
        assert_eq!(locks_for(128, 128, 20 * BLOCK), (2, 32));
        assert_eq!(locks_for(500, 2, 8), (1, 8));
    }
}
