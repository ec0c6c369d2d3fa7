//! The locks that make accumulates atomic against each other, whatever their sizes and operators.
//!
//! An element belongs to the cache line, the strip and the block that hold its first byte, and an update locks the
//! smallest of these that suits its length. Having taken its lock, it checks that nothing larger around it is held,
//! and gives way if it is; then it waits until nothing smaller inside it is held. Each side writes, fences and reads,
//! so one sees the other. Neighbouring counters and rows thus have their own locks, and bulk work pays one a block.
//!
//! A held word names its holder, so that a waiter can tell if the holder has died. Nobody holds two stripes, and
//! a holder waits only for smaller ones. Loom models: `stripes`.

use std::sync::atomic::Ordering::{Acquire, Release};

use crossbeam_utils::CachePadded;

use super::Atom;

/// The bytes under one line lock.
pub const LINE: u64 = 64;
/// The bytes under one strip lock.
pub const STRIP: u64 = 1 << 10;
/// The bytes under one gate.
pub const BLOCK: u64 = 16 << 10;

/// A target's locks: `N` gates, each with `N` strip locks and `N` line locks.
#[derive(Debug)]
#[repr(C)]
pub struct Stripes<A, const N: usize = 8>([Stripe<A, N>; N]);

#[derive(Debug)]
#[repr(C)]
struct Stripe<A, const N: usize> {
    gate: CachePadded<A>,
    strips: [CachePadded<A>; N],
    lines: [CachePadded<A>; N],
}

/// A held stripe, released when dropped.
#[derive(Debug)]
#[must_use]
pub struct Held<'a, A: Atom>(&'a A);

impl<A: Atom, const N: usize> Default for Stripes<A, N> {
    fn default() -> Self {
        Self(std::array::from_fn(|_| Stripe {
            gate: CachePadded::default(),
            strips: std::array::from_fn(|_| CachePadded::default()),
            lines: std::array::from_fn(|_| CachePadded::default()),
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
        let held = take(&*stripe.lines[spread::<N>(offset / LINE)], holder)?;
        free(&*stripe.gate)?;
        free(&*stripe.strips[spread::<N>(offset / STRIP)])?;
        Ok(held)
    }

    /// Locks the line of `offset`. `wait` returns once it has seen its word at 0.
    pub fn line<E>(&self, offset: u64, holder: u64, wait: impl Fn(&A) -> Result<(), E>) -> Result<Held<'_, A>, E> {
        retry(|| self.try_line(offset, holder), &wait)
    }

    /// Locks the strip of `offset`. `wait` returns once it has seen its word at 0.
    #[inline]
    pub fn strip<E>(&self, offset: u64, holder: u64, wait: impl Fn(&A) -> Result<(), E>) -> Result<Held<'_, A>, E> {
        let stripe = self.stripe(offset);
        let strip = &*stripe.strips[spread::<N>(offset / STRIP)];
        let held = retry(|| take(strip, holder).and_then(|held| free(&*stripe.gate).map(|()| held)), &wait)?;
        drain(&stripe.lines, &wait)?;
        Ok(held)
    }

    /// Locks the block of `offset`. `wait` returns once it has seen its word at 0.
    #[inline]
    pub fn block<E>(&self, offset: u64, holder: u64, wait: impl Fn(&A) -> Result<(), E>) -> Result<Held<'_, A>, E> {
        let stripe = self.stripe(offset);
        let held = retry(|| take(&*stripe.gate, holder), &wait)?;
        drain(&stripe.strips, &wait)?;
        drain(&stripe.lines, &wait)?;
        Ok(held)
    }
}

#[inline(always)]
fn retry<'a, A: 'a, T, E>(attempt: impl Fn() -> Result<T, &'a A>, wait: &impl Fn(&A) -> Result<(), E>) -> Result<T, E> {
    loop {
        match attempt() {
            Ok(done) => return Ok(done),
            Err(word) => wait(word)?,
        }
    }
}

#[inline(always)]
fn drain<A: Atom, E>(words: &[CachePadded<A>], wait: &impl Fn(&A) -> Result<(), E>) -> Result<(), E> {
    for word in words {
        retry(|| free(&**word), wait)?;
    }
    Ok(())
}

#[inline(always)]
fn free<A: Atom>(word: &A) -> Result<(), &A> {
    // Acquires the drop of the word's last holder.
    if word.load(Acquire) == 0 { Ok(()) } else { Err(word) }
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
