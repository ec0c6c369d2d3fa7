//! The locks that make accumulates atomic against each other, whatever their sizes and operators.
//!
//! An element belongs to the cache line and the block that hold its first byte. An update within one line takes that
//! line's lock, then checks that its block's gate is open. A longer update closes the gate, then waits until none of
//! the block's line locks is held. Each side writes, fences and reads, so one sees the other; the line gives way.
//! Neighbouring counters thus have their own locks, and bulk work pays one lock for each block.
//!
//! A held word names its holder, so that a waiter can tell if the holder has died. Nobody holds two stripes, and
//! nobody waits while holding a line. Loom models: `stripes`.

use std::sync::atomic::Ordering::{Acquire, Release};

use super::{Atom, Padded};

/// The bytes under one line lock.
pub const LINE: u64 = 64;
/// The bytes under one gate.
pub const BLOCK: u64 = 16 << 10;

/// A target's locks: `N` gates, each with `N` line locks.
#[derive(Debug)]
#[repr(C)]
pub struct Stripes<A, const N: usize = 8>([Stripe<A, N>; N]);

#[derive(Debug)]
#[repr(C)]
struct Stripe<A, const N: usize> {
    gate: Padded<A>,
    lines: [Padded<A>; N],
}

/// A held stripe, released when dropped.
#[derive(Debug)]
#[must_use]
pub struct Held<'a, A: Atom>(&'a A);

impl<A: Atom, const N: usize> Default for Stripes<A, N> {
    fn default() -> Self {
        Self(std::array::from_fn(|_| Stripe {
            gate: Padded::default(),
            lines: std::array::from_fn(|_| Padded::default()),
        }))
    }
}

/// Folds higher digits in, so that strides of a power of two spread over the locks as neighbours do.
#[inline(always)]
fn spread<const N: usize>(index: u64) -> usize {
    let index = index ^ index >> 6;
    (index ^ index >> 3) as usize % N
}

impl<A: Atom, const N: usize> Stripes<A, N> {
    #[inline(always)]
    fn stripe(&self, offset: u64) -> &Stripe<A, N> {
        &self.0[spread::<N>(offset / BLOCK)]
    }

    /// Locks the line of `offset` for `holder` (not 0), or gives the word that is in the way.
    #[inline(always)]
    pub fn try_line(&self, offset: u64, holder: u64) -> Result<Held<'_, A>, &A> {
        let stripe = self.stripe(offset);
        let held = take(&stripe.lines[spread::<N>(offset / LINE)].0, holder)?;
        // Acquires the drop of the gate's last holder.
        if stripe.gate.load(Acquire) == 0 { Ok(held) } else { Err(&stripe.gate) }
    }

    /// Locks the line of `offset`. `wait` returns once it has seen its word at 0.
    pub fn line<E>(&self, offset: u64, holder: u64, wait: impl Fn(&A) -> Result<(), E>) -> Result<Held<'_, A>, E> {
        loop {
            match self.try_line(offset, holder) {
                Ok(held) => return Ok(held),
                Err(word) => wait(word)?,
            }
        }
    }

    /// Locks the block of `offset`. `wait` returns once it has seen its word at 0.
    #[inline]
    pub fn block<E>(&self, offset: u64, holder: u64, wait: impl Fn(&A) -> Result<(), E>) -> Result<Held<'_, A>, E> {
        let stripe = self.stripe(offset);
        let held = loop {
            match take(&stripe.gate.0, holder) {
                Ok(held) => break held,
                Err(gate) => wait(gate)?,
            }
        };
        for line in &stripe.lines {
            // Acquires the drop of the line's last holder.
            while line.load(Acquire) != 0 {
                wait(line)?;
            }
        }
        Ok(held)
    }
}

#[inline(always)]
fn take<A: Atom>(word: &A, holder: u64) -> Result<Held<'_, A>, &A> {
    // Acquires the drop of the word's last holder.
    if !word.replace(0, holder, Acquire) {
        return Err(word);
    }
    A::fence_after_rmw();
    Ok(Held(word))
}

impl<A: Atom> Drop for Held<'_, A> {
    #[inline(always)]
    fn drop(&mut self) {
        self.0.store(0, Release);
    }
}
