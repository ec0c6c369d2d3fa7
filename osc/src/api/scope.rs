//! Operations that borrow their buffers until the end of a closure.

use std::marker::PhantomData;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use bytemuck::Pod;

use super::epoch::side;
use super::{Contents, Element, Epoch, Holds};
use crate::ops::update::Action;
use crate::window::Report;
use crate::{Layout, Op, Rank, Result};

/// Starts operations without waiting for each. See [`Epoch::scope`].
#[derive(Debug)]
pub struct Scope<'scope, 'env: 'scope, T> {
    epoch: &'env Epoch<'env, T>,
    /// Names the scope, whose end waits for its own operations and reports their faults.
    report: Report,
    /// Invariant, as in `std::thread::Scope`, so that a borrow cannot be shortened.
    scope: PhantomData<&'scope mut &'scope ()>,
    env: PhantomData<&'env mut &'env ()>,
}

impl<T: Contents> Epoch<'_, T> {
    /// Runs `body`, whose operations overlap, and waits until all are done with their buffers, even if it panics.
    ///
    /// ```
    /// # let deadline = std::time::Duration::from_secs(60);
    /// # osc::Launcher::new(4).timeout(deadline).run(|world| -> osc::Result<()> {
    /// # let window = osc::Window::<f64>::allocate(world, 100)?;
    /// window.local().store(0, world.rank().into())?;
    /// world.barrier()?;
    /// let epoch = window.lock_all()?;
    /// let mut rows = vec![0.0; 4 * 100];
    /// epoch.scope(|scope| (0..4).zip(rows.chunks_mut(100)).try_for_each(|(rank, row)| scope.get(row, rank, 0)))?;
    /// assert_eq!(rows[300], 3.0);
    /// # epoch.unlock()?; Ok(window.free()?) }).unwrap();
    /// ```
    pub fn scope<'env, R>(
        &'env self,
        body: impl for<'scope> FnOnce(&'scope Scope<'scope, 'env, T>) -> Result<R>,
    ) -> Result<R> {
        let report = Report::to_new_scope();
        let scope = Scope { epoch: self, report, scope: PhantomData, env: PhantomData };
        let outcome = catch_unwind(AssertUnwindSafe(|| body(&scope)));
        let released = self.core.wait_for_scope(report);
        outcome.unwrap_or_else(|panic| resume_unwind(panic)).and_then(|value| released.map(|()| value))
    }
}

impl<'scope, T: Contents> Scope<'scope, '_, T> {
    /// Starts an [`Epoch::put`].
    #[inline]
    pub fn put<E: Pod>(&'scope self, origin: &'scope [E], rank: Rank, offset: T::Offset) -> Result<()>
    where
        T: Holds<E>,
    {
        // SAFETY: the borrow lasts until the scope has waited.
        unsafe { self.epoch.start_put(origin, rank, offset, self.report) }.map(drop)
    }

    /// Starts an [`Epoch::get`].
    #[inline]
    pub fn get<E: Pod>(&'scope self, result: &'scope mut [E], rank: Rank, offset: T::Offset) -> Result<()>
    where
        T: Holds<E>,
    {
        // SAFETY: the borrow lasts until the scope has waited.
        unsafe { self.epoch.start_get(result, rank, offset, self.report) }.map(drop)
    }

    /// Starts an [`Epoch::get_with`].
    pub fn get_with<E: Pod>(
        &'scope self,
        result: (&'scope mut [E], &Layout),
        rank: Rank,
        offset: T::Offset,
        target: &Layout,
    ) -> Result<()>
    where
        T: Holds<E>,
    {
        let sides = [None, Some(side(&raw mut *result.0, result.1)?)];
        // SAFETY: the borrow lasts until the scope has waited.
        unsafe { self.epoch.start_with::<E>(Action::Get, sides, rank, offset, target, self.report) }.map(drop)
    }

    /// Starts an [`Epoch::get_accumulate`].
    #[inline]
    pub fn get_accumulate<E: Element>(
        &'scope self,
        origin: &[E],
        result: &'scope mut [E],
        rank: Rank,
        offset: T::Offset,
        op: Op,
    ) -> Result<()>
    where
        T: Holds<E>,
    {
        // SAFETY: the result's borrow lasts until the scope has waited, and the origin's until it has been released.
        let pending = unsafe { self.epoch.start_fetch(origin, result, rank, offset, op, self.report) }?;
        self.epoch.core.release_origin(pending).map(drop)
    }
}
