//! The word that protocols are written over.

use std::sync::atomic::{self, AtomicU64, Ordering};

/// A 64-bit atomic word, with the fences and the wake-up that go with it.
#[allow(missing_docs, reason = "the plain operations are those of `AtomicU64`")]
pub trait Atom: Default {
    fn load(&self, order: Ordering) -> u64;
    fn store(&self, value: u64, order: Ordering);
    fn swap(&self, value: u64, order: Ordering) -> u64;
    fn fetch_add(&self, value: u64, order: Ordering) -> u64;
    fn fetch_or(&self, value: u64, order: Ordering) -> u64;
    fn fetch_xor(&self, value: u64, order: Ordering) -> u64;
    /// A strong compare-and-exchange that is relaxed when it fails. Says whether it stored.
    fn replace(&self, current: u64, new: u64, order: Ordering) -> bool;
    fn fence(order: Ordering);
    /// A full fence just after a read-modify-write. On x86 that operation has been one already.
    fn fence_after_rmw();
    /// Acts as a full fence against [`Atom::heavy_fence`], and costs nothing.
    fn light_fence();
    /// A full fence here and at every [`Atom::light_fence`]. Says whether the system allowed it.
    fn heavy_fence() -> bool;
    /// Wakes whoever sleeps on this word.
    fn wake(&self);
}

macro_rules! forward {
    ($($name:ident),*) => {$(
        #[inline(always)]
        fn $name(&self, value: u64, order: Ordering) -> u64 {
            AtomicU64::$name(self, value, order)
        }
    )*};
}

impl Atom for AtomicU64 {
    forward!(swap, fetch_add, fetch_or, fetch_xor);

    #[inline(always)]
    fn load(&self, order: Ordering) -> u64 {
        AtomicU64::load(self, order)
    }

    #[inline(always)]
    fn store(&self, value: u64, order: Ordering) {
        AtomicU64::store(self, value, order);
    }

    #[inline(always)]
    fn replace(&self, current: u64, new: u64, order: Ordering) -> bool {
        self.compare_exchange(current, new, order, Ordering::Relaxed).is_ok()
    }

    #[inline(always)]
    fn fence(order: Ordering) {
        atomic::fence(order);
    }

    #[inline(always)]
    fn fence_after_rmw() {
        if cfg!(target_arch = "x86_64") {
            atomic::compiler_fence(Ordering::SeqCst);
        } else {
            atomic::fence(Ordering::SeqCst);
        }
    }

    #[inline(always)]
    fn light_fence() {
        atomic::compiler_fence(Ordering::SeqCst);
    }

    fn heavy_fence() -> bool {
        shm_segment::membarrier::fence_all()
    }

    fn wake(&self) {
        shm_segment::futex::wake_all(self);
    }
}
