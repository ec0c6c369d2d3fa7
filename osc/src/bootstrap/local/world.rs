//! The communicator that the launcher hands each rank.

use std::fmt;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use bytemuck::Pod;
use osc_exchange::ProcessId;

use super::connection::{Condition, Connection};
use super::wire::{Call, EVERYONE, Place, Reply, Request};
use crate::bootstrap::{Bootstrap, Supervisor};
use crate::{Error, Rank, Result};

/// A communicator of the built-in launcher: all the ranks of a job, or a part of them made by [`split`](Self::split).
///
/// A method that is collective is called by all ranks, in the same order. The communicator stays on the thread that
/// received it. Its calls go through the launching process and suit set-up, not bulk data. A clone is the same
/// communicator, which the rank leaves when it drops the last.
///
/// # Errors
/// - [`Error::PeerLost`] once a rank of this communicator has ended, dropped it or [revoked](Self::revoke) it, from
///   then on. A collective call fails on all the ranks that are left, or on none. They can then
///   [`shrink`](Self::shrink) it, or [`replace`](Self::replace) the lost.
/// - [`Error::Disagreement`] on every rank if they are in different calls, or pass values of different sizes.
///   The communicator stays usable.
#[derive(Clone)]
pub struct World(pub(super) Rc<Membership>);

/// This process's part in one communicator.
pub(super) struct Membership {
    pub place: Place,
    pub news: Arc<News>,
}

/// How a communicator and its windows hear from the hub.
pub(super) struct News {
    pub connection: Arc<Connection>,
    pub condition: Arc<Condition>,
}

impl World {
    /// The communicator of a rank's first process.
    pub(super) fn join(connection: Arc<Connection>, rank: Rank, size: Rank) -> Result<Self> {
        connection.send(&Request::Joined)?;
        Ok(Self::at(connection, Place { group: EVERYONE, rank, size, removed: Vec::new(), replaced: Vec::new() }))
    }

    /// The communicator that the survivors' call of `replace` makes.
    pub(super) fn join_as_replacement(connection: Arc<Connection>) -> Result<Self> {
        Self::ask_for_place(connection, &Request::Joined)
    }

    fn ask_for_place(connection: Arc<Connection>, request: &Request) -> Result<Self> {
        let place =
            connection.call(request, |reply| if let Reply::Place(place) = reply { Some(place) } else { None })?;
        Ok(Self::at(connection, place))
    }

    fn at(connection: Arc<Connection>, place: Place) -> Self {
        let condition = connection.condition(place.group);
        Self(Rc::new(Membership { place, news: Arc::new(News { connection, condition }) }))
    }

    /// This process's rank, from 0.
    pub fn rank(&self) -> Rank {
        self.0.place.rank
    }

    /// The number of ranks.
    pub fn size(&self) -> Rank {
        self.0.place.size
    }

    /// Waits until every rank has called it. Collective.
    pub fn barrier(&self) -> Result<()> {
        self.collective(Call::Barrier, &[]).map(drop)
    }

    /// Every rank's `value`, in rank order. Collective.
    pub fn all_gather<T: Pod>(&self, value: &T) -> Result<Vec<T>> {
        let bytes = self.collective(Call::AllGather, bytemuck::bytes_of(value))?;
        let nth = |rank| bytemuck::pod_read_unaligned(&bytes[rank * size_of::<T>()..][..size_of::<T>()]);
        Ok((0..self.size() as usize).map(nth).collect())
    }

    /// The `value` that rank `root` passed. Collective. A `root` that is no rank gives [`Error::InvalidArgument`].
    pub fn broadcast<T: Pod>(&self, root: Rank, value: &T) -> Result<T> {
        // A bad root takes part too, so that ranks which passed another are not left waiting.
        let bytes = self.collective(Call::Broadcast { root }, bytemuck::bytes_of(value));
        if !(0..self.size()).contains(&root) {
            return Err(Error::argument(format!("root {root} is not one of the {} ranks", self.size())));
        }
        Ok(bytemuck::pod_read_unaligned(&bytes?))
    }

    /// A communicator of the ranks that pass the same `color`, ordered by `key` and then by their rank here.
    /// Collective.
    pub fn split(&self, color: i32, key: i32) -> Result<Self> {
        self.derive(Call::Split, bytemuck::bytes_of(&[color, key]))
    }

    /// Makes a collective call that gives a communicator.
    pub(super) fn derive(&self, call: Call, data: &[u8]) -> Result<Self> {
        let request = Request::Collective { group: self.0.place.group, call, data };
        Self::ask_for_place(self.0.news.connection.clone(), &request)
    }

    pub(super) fn collective(&self, call: Call, data: &[u8]) -> Result<Vec<u8>> {
        self.ask(&Request::Collective { group: self.0.place.group, call, data })
    }

    pub(super) fn ask(&self, request: &Request) -> Result<Vec<u8>> {
        let data = |reply: Reply| if let Reply::Data(data) = reply { Some(data.to_vec()) } else { None };
        self.0.news.connection.call(request, data)
    }
}

impl Drop for Membership {
    fn drop(&mut self) {
        self.news.connection.leave(self.place.group);
    }
}

impl fmt::Debug for World {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("World").field("rank", &self.rank()).field("size", &self.size()).finish_non_exhaustive()
    }
}

impl Supervisor for News {
    fn catch_up(&self) {
        self.connection.catch_up();
    }

    fn revocation(&self) -> Option<Rank> {
        self.condition.cause.get().copied().filter(|_| self.condition.is_revoked.load(Relaxed))
    }
}

// SAFETY: the hub joins the ranks' bytes unchanged and in rank order, and only if all sent `Call::Engine` with one
// length on this communicator. No other method sends that call.
unsafe impl Bootstrap for World {
    fn own_rank(&self) -> Rank {
        self.rank()
    }

    fn rank_count(&self) -> Rank {
        self.size()
    }

    unsafe fn allgather(&self, mine: &[u8]) -> Result<Vec<u8>> {
        self.collective(Call::Engine, mine)
    }

    fn label(&self) -> u64 {
        self.0.place.group as u64
    }

    fn supervisor(&self) -> Option<Arc<dyn Supervisor>> {
        Some(self.0.news.clone())
    }

    fn introduce(&self, name: ProcessId) {
        self.0.news.connection.introduce(name);
    }
}
