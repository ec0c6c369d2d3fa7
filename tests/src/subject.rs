//! A window of any flavour, as a case sees it.

use std::ops::Deref;

use osc::{Assert, Contents, Epoch, Fence, Lock, LockAll, LockKind, Path, Rank, Result, Started, View, Window, World};

use crate::Memory;

macro_rules! any_window {
    ($(fn $name:ident($($argument:ident: $type:ty),*) -> $result:ty;)*) => {
        /// The methods of a [`Window`] whatever it was created over, so that a case is not compiled for each storage.
        #[allow(missing_docs, reason = "see `Window`")]
        pub trait AnyWindow<T>: Sync {
            $(fn $name(&self, $($argument: $type),*) -> $result;)*
        }

        impl<T: Contents, M> AnyWindow<T> for Window<T, M> {
            $(fn $name(&self, $($argument: $type),*) -> $result {
                Window::$name(self, $($argument),*)
            })*
        }
    };
}

any_window! {
    fn rank() -> Rank;
    fn size() -> Rank;
    fn flavour() -> osc::Flavour;
    fn fence() -> Result<Fence<'_, T>>;
    fn fence_with(assert: Assert) -> Result<Fence<'_, T>>;
    fn lock(kind: LockKind, rank: Rank) -> Result<Lock<'_, T>>;
    fn lock_with(kind: LockKind, rank: Rank, assert: Assert) -> Result<Lock<'_, T>>;
    fn lock_all() -> Result<LockAll<'_, T>>;
    fn lock_all_with(assert: Assert) -> Result<LockAll<'_, T>>;
    fn post(origins: &[Rank]) -> Result<()>;
    fn post_with(origins: &[Rank], assert: Assert) -> Result<()>;
    fn start(targets: &[Rank]) -> Result<Started<'_, T>>;
    fn start_with(targets: &[Rank], assert: Assert) -> Result<Started<'_, T>>;
    fn wait() -> Result<()>;
    fn test() -> Result<bool>;
    fn sync() -> ();
    fn notifications(counter: usize) -> Result<u64>;
    fn wait_notifications(counter: usize, count: u64) -> Result<u64>;
    fn take_notifications(counter: usize) -> Result<u64>;
}

/// A kind of epoch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "the names are MPI's")]
pub enum Synchronisation {
    Fence,
    Pscw,
    Shared,
    Exclusive,
    LockAll,
}

impl Synchronisation {
    /// Every kind.
    pub const ALL: [Self; 5] = [Self::Fence, Self::Pscw, Self::Shared, Self::Exclusive, Self::LockAll];
}

/// A window in which each rank exposes one array of `E`, zeroed at first. It dereferences to the window.
pub struct Subject<'a, T: Contents, E> {
    /// What it is over.
    pub memory: Memory,
    /// This rank's array.
    pub local: View<'a, E>,
    pub(crate) window: &'a dyn AnyWindow<T>,
    pub(crate) at: &'a (dyn Fn(Rank, usize) -> T::Offset + Sync),
    pub(crate) path: &'a (dyn Fn(Rank) -> Result<Path> + Sync),
}

impl<'a, T: Contents, E> Deref for Subject<'a, T, E> {
    type Target = dyn AnyWindow<T> + 'a;

    fn deref(&self) -> &Self::Target {
        self.window
    }
}

impl<T: Contents, E> Subject<'_, T, E> {
    /// The offset of an element of a rank's array.
    pub fn at(&self, rank: Rank, index: usize) -> T::Offset {
        (self.at)(rank, index)
    }

    /// How this rank reaches a rank's array.
    pub fn path(&self, rank: Rank) -> Result<Path> {
        (self.path)(rank)
    }

    /// The next rank in a ring.
    pub fn right(&self) -> Rank {
        (self.rank() + 1) % self.size()
    }

    /// The rank before.
    pub fn left(&self) -> Rank {
        (self.rank() + self.size() - 1) % self.size()
    }

    /// A barrier outside the window, which orders loads and stores too.
    pub fn barrier(&self, world: &World) -> Result<()> {
        self.sync();
        world.barrier()?;
        self.sync();
        Ok(())
    }

    /// Runs `body` in an epoch on `target`. Collective: it follows every rank's earlier stores, and when it returns
    /// all operations on this rank have completed.
    pub fn access<R>(
        &self,
        world: &World,
        synchronisation: Synchronisation,
        target: Rank,
        body: impl FnOnce(&Epoch<'_, T>) -> Result<R>,
    ) -> Result<R> {
        let (mut body, mut value) = (Some(body), None);
        self.enclose(world, synchronisation, target, &mut |epoch| {
            value = body.take().map(|body| body(epoch)).transpose()?;
            Ok(())
        })?;
        Ok(value.expect("the body has run"))
    }

    /// Active epochs get no barrier, which would hide their faults.
    fn enclose(
        &self,
        world: &World,
        synchronisation: Synchronisation,
        target: Rank,
        body: &mut dyn FnMut(&Epoch<'_, T>) -> Result<()>,
    ) -> Result<()> {
        match synchronisation {
            Synchronisation::Fence => {
                let epoch = self.fence()?;
                body(&epoch)?;
                epoch.close()
            }
            Synchronisation::Pscw => {
                let all = Vec::from_iter(0..self.size());
                self.post(&all)?;
                let epoch = self.start(&all)?;
                body(&epoch)?;
                epoch.complete()?;
                self.wait()
            }
            Synchronisation::Shared | Synchronisation::Exclusive => {
                self.barrier(world)?;
                let shared = synchronisation == Synchronisation::Shared;
                let epoch = self.lock(if shared { LockKind::Shared } else { LockKind::Exclusive }, target)?;
                body(&epoch)?;
                epoch.unlock()?;
                self.barrier(world)
            }
            Synchronisation::LockAll => {
                self.barrier(world)?;
                let epoch = self.lock_all()?;
                body(&epoch)?;
                epoch.unlock()?;
                self.barrier(world)
            }
        }
    }
}
