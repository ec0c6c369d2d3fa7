//! The peer cache: an array up to a threshold, and above it a hash map with the array in front.
//!
//! A peer is made at first use, and lives as long as the cache. Threads that race to make one each build their own;
//! one publishes it by compare-and-swap, and the others drop theirs. Loom model: `peers`.

use std::marker::PhantomData;
use std::ptr;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use hashbrown::HashMap;
use parking_lot::RwLock;

use crate::Rank;
use crate::protocol::Atom;

/// An [`Atom`] that can be trusted with a pointer.
///
/// # Safety
/// It behaves as [`AtomicU64`] does, and starts at 0.
pub unsafe trait TrustedAtom: Atom {}

// SAFETY: its `Atom` only forwards.
unsafe impl TrustedAtom for AtomicU64 {}

struct Entry<T> {
    rank: Rank,
    value: T,
}

/// See the module. Each word is 0 or the address of an `Entry`.
pub struct Peers<T, A: TrustedAtom = AtomicU64> {
    /// Indexed by the rank's low bits. Its length is a power of two.
    array: Box<[A]>,
    /// That length less one.
    mask: usize,
    /// Where there is one, it owns the entries. Words are boxed so that they stay put when it grows.
    map: Option<RwLock<HashMap<Rank, Box<A>>>>,
    /// Threads share the values, and drop each other's.
    values: PhantomData<std::sync::Arc<T>>,
    /// Values go in through a shared reference, so a cache must not pass for one of shorter-lived values.
    invariant: PhantomData<fn(T) -> T>,
}

impl<T, A: TrustedAtom> Peers<T, A> {
    /// A cache for ranks `0..size`.
    pub fn new(size: usize, threshold: usize) -> Self {
        let len = size.min(threshold).checked_next_power_of_two().expect("ranks are numbered in 32 bits");
        let array = (0..len).map(|_| A::default()).collect();
        Self {
            array,
            mask: len - 1,
            map: (size > threshold).then(RwLock::default),
            values: PhantomData,
            invariant: PhantomData,
        }
    }

    /// The peer, if it is in the array. Any number may be asked for.
    #[inline(always)]
    pub fn cached(&self, rank: Rank) -> Option<&T> {
        self.read(self.front(rank)).filter(|entry| entry.rank == rank).map(|entry| &entry.value)
    }

    /// The peer of a rank below the cache's size, made if this is its first use.
    pub fn get_or_make<E>(&self, rank: Rank, make: impl FnOnce() -> Result<T, E>) -> Result<&T, E> {
        let word = self.home(rank);
        if self.read(word).is_none() {
            let new = Box::into_raw(Box::new(Entry { rank, value: make()? }));
            if !word.replace(0, new.expose_provenance() as u64, Release) {
                // SAFETY: it was never published.
                drop(unsafe { Box::from_raw(new) });
            }
        }
        let entry = self.read(word).expect("a word is never cleared");
        if self.map.is_some() {
            self.front(rank).store(ptr::from_ref(entry).addr() as u64, Release);
        }
        Ok(&entry.value)
    }

    /// Whether `test` holds for any peer that has been made.
    pub fn any(&self, mut test: impl FnMut(&T) -> bool) -> bool {
        self.any_home(|word| self.read(word).is_some_and(|entry| test(&entry.value)))
    }

    fn any_home(&self, mut test: impl FnMut(&A) -> bool) -> bool {
        match &self.map {
            None => self.array.iter().any(test),
            Some(map) => map.read_recursive().values().any(|word| test(word)),
        }
    }

    #[inline(always)]
    fn front(&self, rank: Rank) -> &A {
        // SAFETY: the length is a power of two, so the masked index is below it.
        unsafe { self.array.get_unchecked(rank as u32 as usize & self.mask) }
    }

    fn home(&self, rank: Rank) -> &A {
        let Some(map) = &self.map else { return &self.array[rank as usize] };
        let known = map.read_recursive().get(&rank).map(|word| &raw const **word);
        let word = known.unwrap_or_else(|| &raw const **map.write().entry(rank).or_default());
        // SAFETY: the box is neither moved from nor dropped before `self` is.
        unsafe { &*word }
    }

    #[inline(always)]
    fn read(&self, word: &A) -> Option<&Entry<T>> {
        // SAFETY: this acquires the store that published the entry, which lives as long as `self`.
        unsafe { ptr::with_exposed_provenance::<Entry<T>>(word.load(Acquire) as usize).as_ref() }
    }
}

impl<T, A: TrustedAtom> Drop for Peers<T, A> {
    fn drop(&mut self) {
        self.any_home(|word| {
            let entry = ptr::with_exposed_provenance_mut::<Entry<T>>(word.load(Relaxed) as usize);
            // SAFETY: each entry came from a box and has one home, and no reference outlives `self`.
            drop((!entry.is_null()).then(|| unsafe { Box::from_raw(entry) }));
            false
        });
    }
}

#[cfg(test)]
mod tests {
    use std::rc::Rc;

    use super::*;

    #[test]
    fn both_forms_make_each_peer_once_and_drop_it() {
        for threshold in [1, 3, 100] {
            let (peers, live) = (Peers::<(Rank, Rc<()>)>::new(100, threshold), Rc::new(()));
            for rank in [7, 99, 3, 7, 11, 99] {
                assert_eq!(peers.get_or_make(rank, || Ok::<_, ()>((rank, live.clone()))).unwrap().0, rank);
                assert_eq!(peers.cached(rank).unwrap().0, rank);
            }
            assert_eq!(peers.get_or_make(8, || Err("refused")).unwrap_err(), "refused");
            assert!([8, -1, 99 + 128].iter().all(|&rank| peers.cached(rank).is_none()));
            assert!(peers.any(|peer| peer.0 == 3) && !peers.any(|peer| peer.0 == 8));
            assert_eq!(Rc::strong_count(&live), 5);
            drop(peers);
            assert_eq!(Rc::strong_count(&live), 1);
        }
    }
}
