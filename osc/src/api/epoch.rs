//! The operations that are done with their buffers when they return.

use std::fmt;
use std::marker::PhantomData;
use std::ptr::null_mut;

use bytemuck::Pod;

use super::{Contents, Element, Holds};
use crate::ops::reduce::Reduction;
use crate::ops::update::Action;
use crate::window::{Core, Pending, Report, Side};
use crate::{Error, Layout, Op, Rank, Result};

/// The operations that an access epoch allows. Each guard that a [`Window`](super::Window) gives dereferences to it.
///
/// An operation names its target by rank and offset: an element's index, or in a dynamic window an
/// [`Address`](super::Address). When it returns, its local buffers are free and what it fetches has arrived. Its
/// effect at the target is certain only after a flush or the end of the epoch. To overlap many fetches on a network,
/// use [`Self::scope`] or requests such as [`Self::rget`].
///
/// Accumulates are atomic by element against each other, whatever their operators, and puts and gets are not atomic.
/// One origin's operations on the same bytes of a target take effect in the order of issue, with no flush between.
pub struct Epoch<'w, T> {
    pub(super) core: &'w Core,
    contents: PhantomData<fn(T) -> T>,
}

impl<'w, T> Epoch<'w, T> {
    #[inline(always)]
    pub(super) fn new(core: &'w Core) -> Self {
        Self { core, contents: PhantomData }
    }
}

impl<T> fmt::Debug for Epoch<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Epoch").field("rank", &self.core.rank()).finish_non_exhaustive()
    }
}

/// The part of a slice that a layout selects, if it lies within the slice.
pub(super) fn side<E>(slice: *const [E], layout: &Layout) -> Result<Side<'_>> {
    let span = layout.span();
    if span.start < 0 || span.end as usize > slice.len() {
        return Err(Error::layout(format!("it spans elements {span:?} of a slice of {}", slice.len())));
    }
    Ok((slice.cast::<u8>().cast_mut(), layout))
}

pub(super) fn same_length<E>(origin: &[E], result: &[E], op: Op) -> Result<()> {
    if op == Op::NoOp || origin.len() == result.len() {
        return Ok(());
    }
    Err(Error::LengthMismatch { local: size_of_val(origin), target: size_of_val(result) })
}

impl<T: Contents> Epoch<'_, T> {
    /// Copies `origin` to the target: `MPI_Put`.
    #[inline(always)]
    pub fn put<E: Pod>(&self, origin: &[E], rank: Rank, offset: T::Offset) -> Result<()>
    where
        T: Holds<E>,
    {
        // SAFETY: the borrow outlasts the wait.
        self.core.wait_for_origin(unsafe { self.start_put(origin, rank, offset, Report::ToWaiter) }?)
    }

    /// Fills `result` from the target: `MPI_Get`.
    #[inline(always)]
    pub fn get<E: Pod>(&self, result: &mut [E], rank: Rank, offset: T::Offset) -> Result<()>
    where
        T: Holds<E>,
    {
        // SAFETY: the borrow outlasts the wait.
        self.core.wait_for(unsafe { self.start_get(result, rank, offset, Report::ToWaiter) }?)
    }

    /// Combines `origin` into the target: `MPI_Accumulate`.
    #[inline(always)]
    pub fn accumulate<E: Element>(&self, origin: &[E], rank: Rank, offset: T::Offset, op: Op) -> Result<()>
    where
        T: Holds<E>,
    {
        let (reduction, at) = (Reduction::new(E::KIND, op)?, T::displacement(offset));
        // SAFETY: the borrow outlasts the wait.
        self.core.wait_for_origin(unsafe {
            self.core.accumulate(
                rank,
                at,
                reduction,
                origin.as_ptr().cast(),
                null_mut(),
                origin.len(),
                Report::ToWaiter,
            )
        }?)
    }

    /// Combines `origin` into the target, and fills `result` with what was there: `MPI_Get_accumulate`.
    /// The two are of one length, except that [`Op::NoOp`] ignores `origin`.
    #[inline(always)]
    pub fn get_accumulate<E: Element>(
        &self,
        origin: &[E],
        result: &mut [E],
        rank: Rank,
        offset: T::Offset,
        op: Op,
    ) -> Result<()>
    where
        T: Holds<E>,
    {
        // SAFETY: the borrows outlast the wait.
        self.core.wait_for(unsafe { self.start_fetch(origin, result, rank, offset, op, Report::ToWaiter) }?)
    }

    /// Combines `value` into one element, and gives what was there: `MPI_Fetch_and_op`.
    #[inline(always)]
    pub fn fetch_and_op<E: Element>(&self, value: E, rank: Rank, offset: T::Offset, op: Op) -> Result<E>
    where
        T: Holds<E>,
    {
        let mut old = [E::zeroed()];
        self.get_accumulate(&[value], &mut old, rank, offset, op).map(|()| old[0])
    }

    /// Stores `new` in one integer if it equals `compare`, and gives what was there: `MPI_Compare_and_swap`, with
    /// its order of arguments.
    #[inline(always)]
    pub fn compare_and_swap<E: Element>(&self, new: E, compare: E, rank: Rank, offset: T::Offset) -> Result<E>
    where
        T: Holds<E>,
    {
        let (mut old, values) = (E::zeroed(), [(&raw const new).cast(), (&raw const compare).cast()]);
        let (at, result) = (T::displacement(offset), (&raw mut old).cast());
        // SAFETY: the three values outlast the wait.
        let pending = unsafe { self.core.compare_swap(rank, at, E::KIND, values, result, Report::ToWaiter) }?;
        self.core.wait_for(pending).map(|()| old)
    }

    /// [`Self::put`] from the elements of `origin` that its layout selects, to those that `target` selects.
    pub fn put_with<E: Pod>(
        &self,
        origin: (&[E], &Layout),
        rank: Rank,
        offset: T::Offset,
        target: &Layout,
    ) -> Result<()>
    where
        T: Holds<E>,
    {
        self.run::<E>(Action::Put, [Some(side(origin.0, origin.1)?), None], rank, offset, target)
    }

    /// [`Self::get`] through layouts, as [`Self::put_with`].
    pub fn get_with<E: Pod>(
        &self,
        result: (&mut [E], &Layout),
        rank: Rank,
        offset: T::Offset,
        target: &Layout,
    ) -> Result<()>
    where
        T: Holds<E>,
    {
        self.run::<E>(Action::Get, [None, Some(side(&raw mut *result.0, result.1)?)], rank, offset, target)
    }

    /// [`Self::accumulate`] through layouts, as [`Self::put_with`].
    pub fn accumulate_with<E: Element>(
        &self,
        origin: (&[E], &Layout),
        rank: Rank,
        offset: T::Offset,
        target: &Layout,
        op: Op,
    ) -> Result<()>
    where
        T: Holds<E>,
    {
        let action = Action::Accumulate(Reduction::new(E::KIND, op)?);
        self.run::<E>(action, [Some(side(origin.0, origin.1)?), None], rank, offset, target)
    }

    /// [`Self::get_accumulate`] through layouts, as [`Self::put_with`].
    pub fn get_accumulate_with<E: Element>(
        &self,
        origin: (&[E], &Layout),
        result: (&mut [E], &Layout),
        rank: Rank,
        offset: T::Offset,
        target: &Layout,
        op: Op,
    ) -> Result<()>
    where
        T: Holds<E>,
    {
        let sides = [Some(side(origin.0, origin.1)?), Some(side(&raw mut *result.0, result.1)?)];
        self.run::<E>(Action::Fetch(Reduction::new(E::KIND, op)?), sides, rank, offset, target)
    }

    /// `sides` are the origin and the result, from slices or views that the caller has borrowed.
    pub(super) fn run<E>(
        &self,
        action: Action,
        sides: [Option<Side<'_>>; 2],
        rank: Rank,
        offset: T::Offset,
        target: &Layout,
    ) -> Result<()> {
        // SAFETY: the borrows outlast the wait.
        self.core.wait_for(unsafe { self.start_with::<E>(action, sides, rank, offset, target, Report::ToWaiter) }?)
    }

    /// # Safety
    /// For this and the other `start` calls: the buffers are left alone until the result has been waited for.
    #[inline(always)]
    pub(super) unsafe fn start_put<E: Pod>(
        &self,
        origin: &[E],
        rank: Rank,
        offset: T::Offset,
        report: Report,
    ) -> Result<Pending> {
        // SAFETY: the caller's promise.
        unsafe { self.core.put(rank, T::displacement(offset), origin.as_ptr().cast(), size_of_val(origin), report) }
    }

    #[inline(always)]
    pub(super) unsafe fn start_get<E: Pod>(
        &self,
        result: &mut [E],
        rank: Rank,
        offset: T::Offset,
        report: Report,
    ) -> Result<Pending> {
        // SAFETY: the caller's promise, and any bytes are an `E`.
        unsafe { self.core.get(rank, T::displacement(offset), result.as_mut_ptr().cast(), size_of_val(result), report) }
    }

    #[inline(always)]
    pub(super) unsafe fn start_fetch<E: Element>(
        &self,
        origin: &[E],
        result: &mut [E],
        rank: Rank,
        offset: T::Offset,
        op: Op,
        report: Report,
    ) -> Result<Pending> {
        same_length(origin, result, op)?;
        let (reduction, at) = (Reduction::new(E::KIND, op)?, T::displacement(offset));
        // SAFETY: the caller's promise. An origin of another length is not read.
        unsafe {
            let (origin, count) = (origin.as_ptr().cast(), result.len());
            self.core.accumulate(rank, at, reduction, origin, result.as_mut_ptr().cast(), count, report)
        }
    }

    /// Each side that the action uses is there, from [`side`].
    pub(super) unsafe fn start_with<E>(
        &self,
        action: Action,
        sides: [Option<Side<'_>>; 2],
        rank: Rank,
        offset: T::Offset,
        target: &Layout,
        report: Report,
    ) -> Result<Pending> {
        const { assert!(size_of::<E>() != 0, "a layout's elements must have a size") };
        let [origin, result] = sides.map(|side| side.unwrap_or((null_mut(), target)));
        // SAFETY: the caller's promise, and `side` has checked each layout against its slice.
        unsafe {
            self.core.access(rank, T::displacement(offset), target, action, origin, result, size_of::<E>(), report)
        }
    }
}
