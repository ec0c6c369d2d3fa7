//! The communicator that the launcher hands each rank.

use std::cell::RefCell;
use std::fmt;
use std::io::{self, BufReader, Write};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::rc::Rc;

use bytemuck::Pod;

use super::wire::{self, Call, GroupId, Reader, Reply, Request};
use crate::bootstrap::Bootstrap;
use crate::{Error, Rank, Result};

/// A communicator of the built-in launcher: all the ranks of a job, or a part of them made by [`split`](Self::split).
///
/// Every method but `rank` and `size` is collective: all ranks make the same calls in the same order. It stays on
/// the thread that received it. Its calls go through the launching process and suit set-up, not bulk data.
///
/// # Errors
/// - [`Error::PeerLost`] once a rank of this communicator has ended or dropped it, from then on.
/// - [`Error::Disagreement`] on every rank if they are in different calls, or pass values of different sizes.
///   The communicator stays usable.
pub struct World {
    socket: Rc<RefCell<BufReader<UnixStream>>>,
    group: GroupId,
    rank: Rank,
    size: Rank,
}

impl World {
    pub(super) fn new(socket: UnixStream, rank: Rank, size: Rank) -> Self {
        Self { socket: Rc::new(RefCell::new(BufReader::new(socket))), group: wire::EVERYONE, rank, size }
    }

    /// This process's rank, from 0.
    pub fn rank(&self) -> Rank {
        self.rank
    }

    /// The number of ranks.
    pub fn size(&self) -> Rank {
        self.size
    }

    /// Waits until every rank has called it.
    pub fn barrier(&self) -> Result<()> {
        self.collective(Call::Barrier, &[]).map(drop)
    }

    /// Every rank's `value`, in rank order.
    pub fn all_gather<T: Pod>(&self, value: &T) -> Result<Vec<T>> {
        let bytes = self.collective(Call::AllGather, bytemuck::bytes_of(value))?;
        let nth = |rank| bytemuck::pod_read_unaligned(&bytes[rank * size_of::<T>()..][..size_of::<T>()]);
        Ok((0..self.size as usize).map(nth).collect())
    }

    /// The `value` that rank `root` passed. A `root` that is no rank gives [`Error::InvalidArgument`].
    pub fn broadcast<T: Pod>(&self, root: Rank, value: &T) -> Result<T> {
        // A bad root takes part too, so that ranks which passed another are not left waiting.
        let bytes = self.collective(Call::Broadcast { root }, bytemuck::bytes_of(value));
        if !(0..self.size).contains(&root) {
            return Err(Error::argument(format!("root {root} is not one of the {} ranks", self.size)));
        }
        Ok(bytemuck::pod_read_unaligned(&bytes?))
    }

    /// A communicator of the ranks that pass the same `color`, ordered by `key` and then by their rank here.
    pub fn split(&self, color: i32, key: i32) -> Result<Self> {
        let place = self.collective(Call::Split, bytemuck::bytes_of(&[color, key]))?;
        let mut place = Reader(&place);
        let (Some(group), Some(rank), Some(size)) = (place.number(), place.number(), place.number()) else {
            return Err(self.disconnect(io::ErrorKind::InvalidData.into()));
        };
        Ok(Self { socket: Rc::clone(&self.socket), group, rank, size })
    }

    pub(super) fn send(&self, request: &Request) -> Result<()> {
        let sent = self.socket.borrow_mut().get_mut().write_all(&request.encode());
        sent.map_err(|error| self.disconnect(error))
    }

    fn collective(&self, call: Call, data: &[u8]) -> Result<Vec<u8>> {
        self.send(&Request::Collective { group: self.group, call, data })?;
        let frame = wire::read_frame(&mut *self.socket.borrow_mut());
        match Reply::decode(&frame.map_err(|error| self.disconnect(error))?) {
            Some(Reply::Data(data)) => Ok(data.to_vec()),
            Some(Reply::Lost(rank)) => Err(Error::PeerLost { rank }),
            Some(Reply::Mismatch(detail)) => {
                Err(Error::Disagreement { what: "a collective call", detail: detail.to_owned() })
            }
            None => Err(self.disconnect(io::ErrorKind::InvalidData.into())),
        }
    }

    /// Closes the stream, so that a later call cannot take the rest of this one's answer for its own.
    #[cold]
    fn disconnect(&self, error: io::Error) -> Error {
        let _ = self.socket.borrow().get_ref().shutdown(Shutdown::Both);
        Error::system("talking to the launcher", error)
    }
}

impl Drop for World {
    fn drop(&mut self) {
        // If the hub cannot be told, it has dropped this rank from every communicator already.
        let _ = self.send(&Request::Leave { group: self.group });
    }
}

impl fmt::Debug for World {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("World").field("rank", &self.rank).field("size", &self.size).finish_non_exhaustive()
    }
}

// SAFETY: the hub joins the ranks' bytes unchanged and in rank order, and only if all sent `Call::Engine` with one
// length on this communicator. No other method sends that call.
unsafe impl Bootstrap for World {
    fn own_rank(&self) -> Rank {
        self.rank
    }

    fn rank_count(&self) -> Rank {
        self.size
    }

    unsafe fn allgather(&self, mine: &[u8]) -> Result<Vec<u8>> {
        self.collective(Call::Engine, mine)
    }
}
