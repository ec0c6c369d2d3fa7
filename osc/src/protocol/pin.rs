//! Keeps a detach from handing memory back while a neighbour is copying into it.
//!
//! Each thread has a slot that the owners of dynamic windows can read. It writes a region's tag there, fences, and
//! only then checks that the region is live. Detach marks the region dead, fences, and waits until no slot holds its
//! tag. Where the system can fence other processes, the access's own fence is free. Loom models: `regions`.

use std::sync::atomic::Ordering::{Acquire, Release, SeqCst};

use smallvec::SmallVec;

use super::Atom;
use super::flags::Flags;

/// Which side pays for the fence. All ranks of a window agree on it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fences {
    /// Detach, for everybody.
    Asymmetric,
    /// Each its own.
    Symmetric,
}

/// One thread's announcement.
#[derive(Debug, Default)]
#[repr(transparent)]
pub struct Slot<A>(A);

/// Clears the slot when dropped.
#[derive(Debug)]
#[must_use]
pub struct Pinned<'a, A: Atom>(&'a A);

impl<A: Atom> Slot<A> {
    /// Announces an access to the region with this tag (not 0). A thread pins one region at a time.
    #[inline(always)]
    pub fn pin(&self, tag: u64, fences: Fences) -> Pinned<'_, A> {
        // Release, since this may be the store that tells a detach that the previous access is over.
        self.0.store(tag, Release);
        match fences {
            Fences::Asymmetric => A::light_fence(),
            Fences::Symmetric => A::fence(SeqCst),
        }
        Pinned(&self.0)
    }

    /// Whether the thread may be inside the region. Meaningful after [`Fences::watchers`].
    pub fn holds(&self, tag: u64) -> bool {
        // Acquires the end of the thread's last access.
        self.0.load(Acquire) == tag
    }
}

impl<A: Atom> Drop for Pinned<'_, A> {
    #[inline(always)]
    fn drop(&mut self) {
        self.0.store(0, Release);
    }
}

/// Tells an owner that the rank at `seat` will pin its regions. It comes before that rank's first look at one.
pub fn watch<A: Atom>(watchers: &Flags<'_, A>, seat: usize) {
    watchers.raise(seat);
    // A detach that misses the flag has already killed its region, as seen from here.
    A::fence(SeqCst);
}

impl Fences {
    /// After a region's death: which of the `seats` have slots to wait for. `None` if the system refused its fence.
    pub fn watchers<A: Atom>(self, watchers: &Flags<'_, A>, seats: usize) -> Option<SmallVec<[usize; 4]>> {
        A::fence(SeqCst);
        let found = SmallVec::from_iter((0..seats).filter(|&seat| watchers.get(seat)));
        (found.is_empty() || self == Self::Symmetric || A::heavy_fence()).then_some(found)
    }
}
