//! The locks that make accumulates atomic against each other, whatever their sizes and operators.
//!
//! An element belongs to the strip and the block that hold its first byte. An update holds one of three things:
//!
//! | Held | By an update of | Excludes |
//! |---|---|---|
//! | a block's gate | many elements | all else in that block |
//! | a strip's lock | a few | all else in that strip |
//! | a pass | single words, by the processor's atomics | no other pass |
//!
//! Having taken its word, it checks that nothing larger around it is held, and gives way if it is; then it waits until
//! nothing smaller is held. Each side writes, fences and reads, so one sees the other. Each rank of the node has passes
//! of its own, so updates of words write no shared line but their data's. A pass is listed before its first use, and
//! only the listed ones are waited for. Likewise a flag is raised before the first lock, and until then a pass needs no
//! look at any.
//!
//! A rank that updates words in a loop holds its pass nearly all the time, so a lock cannot wait to see it free. A pass
//! therefore names its strip, and holds up no other. A wide pass, for a list, may go anywhere and names its turn instead.
//! A lock waits only for the turn that it has seen, since the next one sees the lock.
//!
//! A held word names its holder, so that a waiter can tell if the holder has died. Nobody holds two words, and
//! a holder waits only for smaller ones. Loom models: `stripes`.

use std::ops::Range;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use crossbeam_utils::CachePadded;

use super::Atom;

/// The bytes under one strip lock.
pub const STRIP: u64 = 1 << 10;
/// The bytes under one gate.
pub const BLOCK: u64 = 16 << 10;

/// A lock that nobody holds, or a pass that nobody has ever held.
const FREE: u64 = 0;
/// A pass that is listed, and that nobody holds.
const LISTED: u64 = u64::MAX;
/// Of a held word: its holder's rank plus one, and whether it is a wide pass. A pass's strip or turn is the high half.
const HOLDER: u64 = WIDE - 1;
const WIDE: u64 = 1 << 31;

/// The locks of the blocks that hash to it.
#[derive(Debug)]
#[repr(C)]
pub struct Stripe<A, const STRIPS: usize = 8> {
    gate: CachePadded<A>,
    strips: [CachePadded<A>; STRIPS],
}

impl<A: Atom, const STRIPS: usize> Default for Stripe<A, STRIPS> {
    fn default() -> Self {
        Self { gate: CachePadded::default(), strips: std::array::from_fn(|_| CachePadded::default()) }
    }
}

impl<A, const STRIPS: usize> Stripe<A, STRIPS> {
    #[inline(always)]
    fn strip(&self, offset: u64) -> &A {
        &self.strips[(offset / STRIP) as usize % STRIPS]
    }
}

/// A target's locks, as one rank uses them.
#[derive(Debug)]
pub struct Stripes<'a, A, const STRIPS: usize = 8> {
    own_passes: &'a [CachePadded<A>],
    stripes: &'a [Stripe<A, STRIPS>],
    /// Not 0 once any lock has been asked for.
    has_locks: &'a A,
    holder: u64,
    passes: &'a [CachePadded<A>],
    /// The place of the first own pass among all.
    first_own: usize,
    /// A bit for each pass, which is never cleared.
    listed: &'a [A],
}

impl<A, const STRIPS: usize> Clone for Stripes<'_, A, STRIPS> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<A, const STRIPS: usize> Copy for Stripes<'_, A, STRIPS> {}

/// A held word, released when dropped.
#[derive(Debug)]
#[must_use]
pub struct Held<'a, A: Atom> {
    word: &'a A,
    when_free: u64,
}

/// The rank that holds a word with this value, if any does.
pub fn holder_of(value: u64) -> Option<u32> {
    match value {
        FREE | LISTED => None,
        held => Some((held & HOLDER) as u32 - 1),
    }
}

/// The low bits of the number of the strip at `offset`, as a pass names it.
#[inline(always)]
fn strip_tag(offset: u64) -> u64 {
    (offset / STRIP) << 32
}

/// Whether a pass with this value may be in use on the `size` aligned bytes around `offset`.
#[inline(always)]
fn may_reach(pass: u64, offset: u64, size: u64) -> bool {
    holder_of(pass).is_some() && (pass & WIDE != 0 || pass ^ strip_tag(offset) < strip_tag(size))
}

/// Folds higher digits in, so that strides of a power of two spread over the stripes as neighbours do.
#[inline(always)]
fn spread(block: u64) -> usize {
    let block = block ^ block >> 6;
    (block ^ block >> 3) as usize
}

/// In every call, `wait` is given a word and a value of it, and returns once that has changed or if it names no holder.
impl<'a, A: Atom, const STRIPS: usize> Stripes<'a, A, STRIPS> {
    /// The numbers of stripes and of `own` passes are powers of two, and `listed` has a bit for each pass.
    pub fn new(
        rank: u32,
        stripes: &'a [Stripe<A, STRIPS>],
        passes: &'a [CachePadded<A>],
        own: Range<usize>,
        (has_locks, listed): (&'a A, &'a [A]),
    ) -> Self {
        assert!(stripes.len().is_power_of_two() && own.len().is_power_of_two() && passes.len() <= listed.len() * 64);
        let holder = u64::from(rank) + 1;
        Self { first_own: own.start, own_passes: &passes[own], stripes, has_locks, holder, passes, listed }
    }

    #[inline(always)]
    fn stripe(&self, offset: u64) -> &'a Stripe<A, STRIPS> {
        &self.stripes[spread(offset / BLOCK) & (self.stripes.len() - 1)]
    }

    /// Takes a pass for the word at `offset`, if that needs no wait. Threads should differ in their `lane`.
    #[inline(always)]
    pub fn try_pass(&self, offset: u64, lane: usize) -> Option<Held<'a, A>> {
        let pass = self.own_passes.get(lane & self.own_passes.len().wrapping_sub(1))?;
        let held = take(&**pass, LISTED, strip_tag(offset) | self.holder, LISTED).ok()?;
        self.lets_pass(offset).ok()?;
        Some(held)
    }

    /// Whether the holder of a wide pass may update the word at `offset`. If not, it gives the word that is in the way.
    #[inline(always)]
    pub fn lets_pass(&self, offset: u64) -> Result<(), &'a A> {
        if self.has_locks.load(Relaxed) == 0 {
            return Ok(());
        }
        let stripe = self.stripe(offset);
        free(&*stripe.gate)?;
        free(stripe.strip(offset))
    }

    /// Whether the holder of a wide pass may update words anywhere. Whoever takes a lock later waits for the pass.
    pub fn lets_all_pass(&self) -> bool {
        let is_free =
            |stripe: &Stripe<A, STRIPS>| stripe.strips.iter().chain([&stripe.gate]).all(|word| free(&**word).is_ok());
        self.has_locks.load(Relaxed) == 0 || self.stripes.iter().all(is_free)
    }

    /// How many words [`Self::lets_all_pass`] may have to read.
    pub fn lock_count(&self) -> usize {
        self.stripes.len() * (1 + STRIPS)
    }

    /// Frees every word that a rank which has died or departed still holds.
    pub fn free_all_of(&self, rank: u32) {
        let locks = self.stripes.iter().flat_map(|stripe| stripe.strips.iter().chain([&stripe.gate]));
        let passes = self.passes.iter().map(|pass| (pass, LISTED));
        for (word, when_free) in locks.map(|lock| (lock, FREE)).chain(passes) {
            let seen = word.load(Relaxed);
            if holder_of(seen) == Some(rank) {
                word.replace(seen, when_free, Relaxed);
            }
        }
    }

    /// The fence in `take` covers this too.
    #[inline(always)]
    fn announce_lock(&self) {
        if self.has_locks.load(Relaxed) == 0 {
            self.has_locks.store(1, Relaxed);
        }
    }

    /// Takes a pass for the words in the strip of `offset`.
    pub fn pass<E>(&self, offset: u64, lane: usize, wait: impl Fn(&A, u64) -> Result<(), E>) -> Result<Held<'a, A>, E> {
        self.pass_as(strip_tag(offset), offset, lane, wait)
    }

    /// Takes a pass for the word at `offset`, and for any other that [`Self::lets_pass`] allows.
    ///
    /// It holds up every lock, so it must be brief. The `turn` should differ from the thread's last.
    pub fn wide_pass<E>(
        &self,
        offset: u64,
        lane: usize,
        turn: u16,
        wait: impl Fn(&A, u64) -> Result<(), E>,
    ) -> Result<Held<'a, A>, E> {
        self.pass_as(u64::from(turn) << 32 | WIDE, offset, lane, wait)
    }

    #[inline(always)]
    fn pass_as<E>(
        &self,
        tag: u64,
        offset: u64,
        lane: usize,
        wait: impl Fn(&A, u64) -> Result<(), E>,
    ) -> Result<Held<'a, A>, E> {
        let attempt = || {
            let held = self.take_any_pass(tag, lane)?;
            self.lets_pass(offset)?;
            Ok(held)
        };
        retry(attempt, &wait)
    }

    /// Takes the first free one of this rank's passes, from that of `lane` on.
    fn take_any_pass(&self, tag: u64, lane: usize) -> Result<Held<'a, A>, &'a A> {
        let count = self.own_passes.len();
        for step in 0..count {
            let own = lane.wrapping_add(step) & (count - 1);
            let pass = &*self.own_passes[own];
            let mut expected = LISTED;
            if pass.load(Relaxed) == FREE {
                // The fence in `take` covers this too.
                let index = self.first_own + own;
                self.listed[index / 64].fetch_or(1 << (index % 64), Relaxed);
                expected = FREE;
            }
            if let Ok(held) = take(pass, expected, tag | self.holder, LISTED) {
                return Ok(held);
            }
        }
        Err(&self.own_passes[lane & (count - 1)])
    }

    /// Locks the strip of `offset`.
    #[inline(always)]
    pub fn strip<E>(&self, offset: u64, wait: impl Fn(&A, u64) -> Result<(), E>) -> Result<Held<'a, A>, E> {
        self.announce_lock();
        let stripe = self.stripe(offset);
        let attempt = || {
            let held = take(stripe.strip(offset), FREE, self.holder, FREE)?;
            free(&*stripe.gate)?;
            Ok(held)
        };
        let held = retry(attempt, &wait)?;
        self.drain_passes(offset, STRIP, &wait)?;
        Ok(held)
    }

    /// Locks the block of `offset`.
    #[inline]
    pub fn block<E>(&self, offset: u64, wait: impl Fn(&A, u64) -> Result<(), E>) -> Result<Held<'a, A>, E> {
        self.announce_lock();
        let stripe = self.stripe(offset);
        let held = retry(|| take(&*stripe.gate, FREE, self.holder, FREE), &wait)?;
        for strip in &stripe.strips {
            retry(|| free(&**strip), &wait)?;
        }
        self.drain_passes(offset, BLOCK, &wait)?;
        Ok(held)
    }

    /// Waits for the passes that may be in use on the `size` bytes that the caller has locked.
    #[inline(always)]
    fn drain_passes<E>(&self, offset: u64, size: u64, wait: &impl Fn(&A, u64) -> Result<(), E>) -> Result<(), E> {
        for (word, bits) in self.listed.iter().enumerate() {
            let mut bits = bits.load(Relaxed);
            while bits != 0 {
                let pass = &*self.passes[word * 64 + bits.trailing_zeros() as usize];
                bits &= bits - 1;
                let seen = pass.load(Relaxed);
                if may_reach(seen, offset, size) {
                    wait(pass, seen)?;
                }
            }
        }
        // Acquires the last drop of each pass before the value that has been seen.
        A::fence(Acquire);
        Ok(())
    }
}

#[inline(always)]
fn retry<'a, A: Atom + 'a, T, E>(
    attempt: impl Fn() -> Result<T, &'a A>,
    wait: &impl Fn(&A, u64) -> Result<(), E>,
) -> Result<T, E> {
    loop {
        match attempt() {
            Ok(done) => return Ok(done),
            Err(word) => wait(word, word.load(Relaxed))?,
        }
    }
}

#[inline(always)]
fn free<A: Atom>(word: &A) -> Result<(), &A> {
    // Acquires the drop of the word's last holder.
    if word.load(Acquire) == FREE { Ok(()) } else { Err(word) }
}

#[inline(always)]
fn take<A: Atom>(word: &A, expected: u64, holder: u64, when_free: u64) -> Result<Held<'_, A>, &A> {
    // Acquires the drop of the word's last holder.
    if !word.replace(expected, holder, Acquire) {
        return Err(word);
    }
    A::fence_after_rmw();
    Ok(Held { word, when_free })
}

impl<A: Atom> Drop for Held<'_, A> {
    #[inline(always)]
    fn drop(&mut self) {
        self.word.store(self.when_free, Release);
    }
}
