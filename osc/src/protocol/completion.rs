//! Counting the transfers to one target, which may finish in any order.
//!
//! Transfers are numbered from 1. `issued` is the last number given out, and `completed` the last of an unbroken run
//! of finished ones, so a flush that waits for the number it read is not satisfied by a later transfer, nor held up
//! by one. Both are written under the lock that guards the [`Ledger`], and read without it. Loom models: `completion`.

use std::collections::VecDeque;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::Atom;
use super::bell::Bell;

/// The counts.
#[derive(Debug, Default)]
pub struct Completion<A> {
    issued: A,
    completed: A,
    /// Rung when `completed` grows.
    pub bell: Bell<A>,
}

/// What each unfinished transfer needs when it ends, from the oldest on.
#[derive(Debug)]
pub struct Ledger<T>(VecDeque<Option<T>>);

impl<T> Default for Ledger<T> {
    fn default() -> Self {
        Self(VecDeque::new())
    }
}

impl<T> Ledger<T> {
    /// How far the oldest unfinished transfer is behind the next.
    pub fn span(&self) -> usize {
        self.0.len()
    }
}

impl<A: Atom> Completion<A> {
    /// Numbers a new transfer.
    pub fn issue<T>(&self, ledger: &mut Ledger<T>, entry: T) -> u64 {
        ledger.0.push_back(Some(entry));
        let number = self.issued() + 1;
        self.issued.store(number, Relaxed);
        number
    }

    /// The entry of an unfinished transfer.
    pub fn entry<'a, T>(&self, ledger: &'a mut Ledger<T>, number: u64) -> Option<&'a mut T> {
        self.place(ledger, number)?.as_mut()
    }

    /// The unfinished transfers with their numbers, oldest first.
    pub fn unfinished<'a, T>(&self, ledger: &'a Ledger<T>) -> impl DoubleEndedIterator<Item = (u64, &'a T)> {
        let oldest = self.oldest(ledger);
        ledger.0.iter().enumerate().filter_map(move |(index, entry)| Some((oldest + index as u64, entry.as_ref()?)))
    }

    /// Ends a transfer, after its results have been written.
    pub fn finish<T>(&self, ledger: &mut Ledger<T>, number: u64) -> Option<T> {
        let entry = self.place(ledger, number)?.take()?;
        while ledger.0.pop_front_if(|entry| entry.is_none()).is_some() {}
        self.completed.store(self.issued() - ledger.span() as u64, Release);
        self.bell.ring();
        Some(entry)
    }

    /// The number of the last transfer that happened before this call.
    #[inline]
    pub fn issued(&self) -> u64 {
        self.issued.load(Relaxed)
    }

    /// All transfers up to this number have finished.
    #[inline]
    pub fn completed(&self) -> u64 {
        // Acquires `finish`, and with it the results.
        self.completed.load(Acquire)
    }

    fn place<'a, T>(&self, ledger: &'a mut Ledger<T>, number: u64) -> Option<&'a mut Option<T>> {
        let index = number.checked_sub(self.oldest(ledger))?;
        ledger.0.get_mut(index as usize)
    }

    fn oldest<T>(&self, ledger: &Ledger<T>) -> u64 {
        self.issued() + 1 - ledger.span() as u64
    }
}
