//! A map from handles to pointers whose look-up takes no lock.
//!
//! A key sits in one of the few slots from its home on, or else in a locked overflow. Writers exclude each other.
//! A slot's value is stored before its key (release), and changes again only once the program has freed the handle.

use std::collections::BTreeMap;
use std::ptr::null_mut;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicUsize};

use parking_lot::RwLock;

pub const HOMES: usize = 1 << 12;
const PROBES: usize = 8;

#[repr(align(16))]
struct Slot<T> {
    /// The complement of the key, so that a null handle does not match an empty slot.
    tag: AtomicUsize,
    value: AtomicPtr<T>,
}

#[repr(C)]
pub struct Table<T> {
    slots: [Slot<T>; HOMES + PROBES],
    overflow: RwLock<BTreeMap<usize, AtomicPtr<T>>>,
    /// For each home, whether a key has ever had to go elsewhere. Until then a miss, which every new datatype is, looks
    /// no further.
    has_displaced: [AtomicBool; HOMES],
    /// Until then a miss takes no lock.
    has_overflowed: AtomicBool,
}

/// A hash below [`HOMES`]. Every call's first address waits for it, so it is as short as can be.
#[inline(always)]
pub fn home(key: usize) -> usize {
    // Open MPI's handles are aligned addresses, and MPICH's count up. The standard ABI has both kinds.
    let varying = if cfg!(open_mpi) {
        key >> 4
    } else if cfg!(standard_abi) {
        key ^ key >> 4
    } else {
        key
    };
    varying % HOMES
}

impl<T> Table<T> {
    pub const fn new() -> Self {
        Self {
            slots: [const { Slot { tag: AtomicUsize::new(0), value: AtomicPtr::new(null_mut()) } }; _],
            overflow: RwLock::new(BTreeMap::new()),
            has_displaced: [const { AtomicBool::new(false) }; _],
            has_overflowed: AtomicBool::new(false),
        }
    }

    /// # Safety
    /// The value is not freed while the result is in use.
    #[inline(always)]
    pub unsafe fn get<'a>(&self, key: usize) -> Option<&'a T> {
        let slot = &self.slots[home(key)];
        let value = if slot.tag.load(Acquire) == !key { slot.value.load(Relaxed) } else { self.search(key) };
        // SAFETY: the caller's promise.
        unsafe { value.as_ref() }
    }

    /// As [`Self::get`], but it finds only a key that sits in its home.
    ///
    /// # Safety
    /// As for that.
    #[inline(always)]
    pub unsafe fn at_home<'a>(&self, key: usize) -> Option<&'a T> {
        let slot = &self.slots[home(key)];
        // SAFETY: the caller's promise.
        if slot.tag.load(Acquire) == !key { unsafe { slot.value.load(Relaxed).as_ref() } } else { None }
    }

    #[cold]
    #[inline(never)]
    fn search(&self, key: usize) -> *mut T {
        // Whatever has handed this thread the key also orders it after the insertion, and so after both flags.
        if !self.has_displaced[home(key)].load(Relaxed) {
            return null_mut();
        }
        match self.slot(key, !key) {
            Some(slot) => slot.value.load(Relaxed),
            None if !self.has_overflowed.load(Relaxed) => null_mut(),
            None => self.overflow.read().get(&key).map_or(null_mut(), |value| value.load(Relaxed)),
        }
    }

    fn slot(&self, key: usize, tag: usize) -> Option<&Slot<T>> {
        self.slots[home(key)..][..PROBES].iter().find(|slot| slot.tag.load(Acquire) == tag)
    }

    /// Adds a key, or replaces its value.
    pub fn insert(&self, key: usize, value: *const T) {
        let mut overflow = self.overflow.write();
        overflow.remove(&key);
        // This changes nothing, but maps an untouched page by one fault, where a load and then a store would take two.
        let _ = self.slots[home(key)].tag.compare_exchange(0, 0, Relaxed, Relaxed);
        let slot = self.slot(key, !key).or_else(|| self.slot(key, 0));
        if !slot.is_some_and(|slot| std::ptr::eq(slot, &self.slots[home(key)])) {
            self.has_displaced[home(key)].store(true, Relaxed);
        }
        match slot {
            Some(slot) => {
                slot.value.store(value.cast_mut(), Relaxed);
                slot.tag.store(!key, Release);
            }
            None => {
                self.has_overflowed.store(true, Relaxed);
                overflow.insert(key, AtomicPtr::new(value.cast_mut()));
            }
        }
    }

    pub fn values(&self) -> Vec<*const T> {
        let overflow = self.overflow.read();
        let used = self.slots.iter().filter(|slot| slot.tag.load(Relaxed) != 0).map(|slot| &slot.value);
        used.chain(overflow.values()).map(|value| value.load(Relaxed).cast_const()).collect()
    }

    /// Removes a key, unless the host has reused the handle and it has another value by now.
    pub fn remove(&self, key: usize, value: *const T) {
        let mut overflow = self.overflow.write();
        let holds = |place: &AtomicPtr<T>| place.load(Relaxed).cast_const() == value;
        if let Some(slot) = self.slot(key, !key).filter(|slot| holds(&slot.value)) {
            // A key of all ones matches an empty slot.
            slot.value.store(null_mut(), Relaxed);
            slot.tag.store(0, Release);
        } else if overflow.get(&key).is_some_and(holds) {
            overflow.remove(&key);
        }
    }
}
