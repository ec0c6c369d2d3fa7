//! What an origin keeps about one target.

use std::ptr;
use std::sync::atomic::{AtomicPtr, AtomicU64};
use std::sync::{Arc, OnceLock};

use shm_segment::Segment;

use super::control::Part;
use super::directory::{Local, Mapped};
use super::{Core, Flavour, active, liveness};
use crate::invariant::impossible;
use crate::protocol::epoch::Target;
use crate::protocol::pin;
use crate::protocol::regions::Node;
use crate::transport::channel::Channel;
use crate::{Error, Rank, Result};

/// The fields of the fast path come first.
#[repr(C)]
pub(super) struct Peer {
    pub(super) access: Target<AtomicU64>,
    pub(super) unit: u64,
    pub(super) mapped: Mapped,
    pub(super) channel: OnceLock<Arc<Channel>>,
    /// For a dynamic window on this node: the table entry that was last used.
    pub(super) hint: AtomicPtr<Node<AtomicU64>>,
    /// The heap of `local`, without the way there; never changed.
    pub(super) heap: AtomicPtr<Segment>,
    /// If it is on this node.
    pub(super) local: Option<Local>,
    pub(super) rank: Rank,
    pub(super) len: u64,
    pub(super) signals: active::Signals,
    /// The number of the request that carries the present lock.
    pub(super) lock_request: AtomicU64,
    pub(super) probe: liveness::Probe,
}

impl Core {
    #[inline(always)]
    pub(super) fn peer(&self, rank: Rank) -> Result<&Peer> {
        match self.peers.cached(rank) {
            Some(peer) => Ok(peer),
            None => self.find_peer(rank),
        }
    }

    /// The peer of a rank that has been checked.
    #[inline(always)]
    pub(super) fn known_peer(&self, rank: Rank) -> &Peer {
        self.peer(rank).unwrap_or_else(|error| impossible(error))
    }

    #[cold]
    fn find_peer(&self, rank: Rank) -> Result<&Peer> {
        self.check_rank(rank)?;
        self.peers.get_or_make(rank, || {
            let local = self.directory.local(rank).cloned();
            if let Some(local) = local.as_ref().filter(|_| self.flavour == Flavour::Dynamic) {
                pin::watch(&local.control.flags(Part::Watchers), self.directory.seat);
            }
            let (len, unit) = self.directory.extent(rank);
            let mapped = local.as_ref().map_or(Mapped::NONE, |local| local.mapped);
            let (access, channel, hint, signals, lock_request, probe) = Default::default();
            let heap = local.as_ref().map_or(ptr::null(), |local| local.process.segment()).cast_mut().into();
            Ok(Peer { heap, access, unit, mapped, channel, hint, local, rank, len, signals, lock_request, probe })
        })
    }

    pub(super) fn check_rank(&self, rank: Rank) -> Result<()> {
        if (0..self.size).contains(&rank) { Ok(()) } else { Err(Error::InvalidRank { rank, size: self.size }) }
    }
}
