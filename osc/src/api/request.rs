//! Operations that own their buffers until they are waited for.

use std::fmt;
use std::ptr::null_mut;

use bytemuck::Pod;

use super::epoch::side;
use super::{Contents, Element, Epoch, Holds, Refused};
use crate::ops::reduce::Reduction;
use crate::ops::update::Action;
use crate::window::{Core, Pending, Report};
use crate::{Layout, Op, Rank, Result};

/// An operation under way, which owns its buffer. Any number can be outstanding.
///
/// Finishing means that the buffer is free or filled, not that a put has landed. Dropping a request waits for it.
/// A call that is refused gives the buffer back. If the target refuses a fetch, [`Self::wait`] alone says so.
#[must_use = "dropping it waits, and loses the buffer"]
pub struct Request<'e, E> {
    core: &'e Core,
    pending: Pending,
    /// Its heap memory stays put when the request moves, and is leaked if the request is forgotten.
    buffer: Vec<E>,
}

impl<E> Request<'_, E> {
    /// Whether [`Self::wait`] would return at once: `MPI_Test`.
    pub fn test(&self) -> bool {
        self.core.test(self.pending)
    }

    /// Waits for the operation, and gives its buffer back: `MPI_Wait`.
    pub fn wait(mut self) -> Result<Vec<E>> {
        self.core.wait_for(std::mem::replace(&mut self.pending, Pending::DONE))?;
        Ok(std::mem::take(&mut self.buffer))
    }
}

impl<E> Drop for Request<'_, E> {
    fn drop(&mut self) {
        let _ = self.core.wait_for(self.pending);
    }
}

impl<E> fmt::Debug for Request<'_, E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Request").field("len", &self.buffer.len()).finish_non_exhaustive()
    }
}

/// Waits for every request, and gives their buffers in order, or the first error: `MPI_Waitall`.
pub fn wait_all<'e, E>(requests: impl IntoIterator<Item = Request<'e, E>>) -> Result<Vec<Vec<E>>> {
    // An iterator that starts them as it goes must start all before the first wait.
    Vec::from_iter(requests).into_iter().map(Request::wait).collect()
}

impl<T: Contents> Epoch<'_, T> {
    /// Starts a [`Self::put`]: `MPI_Rput`.
    pub fn rput<E: Pod>(&self, origin: Vec<E>, rank: Rank, offset: T::Offset) -> Result<Request<'_, E>, Refused<Vec<E>>>
    where
        T: Holds<E>,
    {
        // SAFETY: the request keeps the buffer until the wait.
        self.request(origin, rank, |origin| unsafe { self.start_put(&*origin, rank, offset, Report::ToWaiter) })
    }

    /// Starts a [`Self::get`] of `result.len()` elements: `MPI_Rget`.
    pub fn rget<E: Pod>(&self, result: Vec<E>, rank: Rank, offset: T::Offset) -> Result<Request<'_, E>, Refused<Vec<E>>>
    where
        T: Holds<E>,
    {
        // SAFETY: the request keeps the buffer until the wait.
        self.request(result, rank, |result| unsafe { self.start_get(&mut *result, rank, offset, Report::ToWaiter) })
    }

    /// Starts a [`Self::get_with`].
    pub fn rget_with<E: Pod>(
        &self,
        (result, layout): (Vec<E>, &Layout),
        rank: Rank,
        offset: T::Offset,
        target: &Layout,
    ) -> Result<Request<'_, E>, Refused<Vec<E>>>
    where
        T: Holds<E>,
    {
        // SAFETY: the request keeps the buffer until the wait.
        self.request(result, rank, |result| unsafe {
            self.start_with::<E>(
                Action::Get,
                [None, Some(side(result, layout)?)],
                rank,
                offset,
                target,
                Report::ToWaiter,
            )
        })
    }

    /// Starts an [`Self::accumulate`]: `MPI_Raccumulate`.
    pub fn raccumulate<E: Element>(
        &self,
        origin: Vec<E>,
        rank: Rank,
        offset: T::Offset,
        op: Op,
    ) -> Result<Request<'_, E>, Refused<Vec<E>>>
    where
        T: Holds<E>,
    {
        self.request(origin, rank, |origin| {
            let (reduction, at) = (Reduction::new(E::KIND, op)?, T::displacement(offset));
            // SAFETY: the request keeps the buffer until the wait.
            unsafe {
                self.core.accumulate(rank, at, reduction, origin.cast(), null_mut(), origin.len(), Report::ToWaiter)
            }
        })
    }

    /// Starts a [`Self::get_accumulate`]: `MPI_Rget_accumulate`. The request gives `result` back.
    pub fn rget_accumulate<E: Element>(
        &self,
        origin: &[E],
        result: Vec<E>,
        rank: Rank,
        offset: T::Offset,
        op: Op,
    ) -> Result<Request<'_, E>, Refused<Vec<E>>>
    where
        T: Holds<E>,
    {
        self.request(result, rank, |result| {
            // SAFETY: the request keeps the result until the wait, and the origin is released before its borrow ends.
            let pending = unsafe { self.start_fetch(origin, &mut *result, rank, offset, op, Report::ToWaiter) }?;
            self.core.release_origin(pending)
        })
    }

    fn request<E>(
        &self,
        buffer: Vec<E>,
        rank: Rank,
        start: impl FnOnce(*mut [E]) -> Result<Pending>,
    ) -> Result<Request<'_, E>, Refused<Vec<E>>> {
        let mut request = Request { core: self.core, pending: Pending::DONE, buffer };
        let started = start(std::ptr::slice_from_raw_parts_mut(request.buffer.as_mut_ptr(), request.buffer.len()));
        request.pending = started.map_err(|error| Refused::new(error, std::mem::take(&mut request.buffer)))?;
        self.core.send_soon(rank);
        Ok(request)
    }
}
