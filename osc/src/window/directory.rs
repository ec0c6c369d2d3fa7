//! What creation has learnt about the other ranks, from which peers are made.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use osc_exchange::ProcessId;
use shm_segment::FileMapping;

use super::control::Control;
use super::extents::Extents;
use crate::Rank;
use crate::protocol::claim::Claim;
use crate::protocol::stripes::Stripes;
use crate::settings::NodePath;
use crate::transport::network::{INCARNATION, process_named};
use crate::transport::node::Neighbour;
use crate::transport::roster::Addresses;

/// The part of a target's window that this process can address.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub(super) struct Mapped {
    /// Its offset in the window.
    pub(super) start: u64,
    pub(super) len: u64,
    pub(super) pointer: *mut u8,
}

// SAFETY: window memory is only ever touched in ways that tolerate races.
unsafe impl Send for Mapped {}
// SAFETY: as above.
unsafe impl Sync for Mapped {}

impl Mapped {
    pub(super) const NONE: Self = Self { start: 0, len: 0, pointer: std::ptr::null_mut() };

    /// The address of `len` bytes at `offset`, if they start in this part and do not leave it.
    #[inline(always)]
    pub(super) fn locate(&self, offset: u64, len: usize) -> Option<*mut u8> {
        let into = offset.wrapping_sub(self.start);
        (into < self.len && len as u64 <= self.len - into).then(|| self.pointer.wrapping_add(into as usize))
    }
}

/// A rank of this node, perhaps this one.
#[derive(Clone)]
pub(super) struct Local {
    pub(super) control: Control,
    /// They are in its control block, and last as long.
    pub(super) stripes: Stripes<'static, AtomicU64>,
    pub(super) process: Arc<Neighbour>,
    pub(super) rank: Rank,
    /// Its place among the ranks of the node.
    pub(super) seat: usize,
    pub(super) mapped: Mapped,
    /// Where its window starts in its own address space.
    pub(super) address: u64,
    pub(super) path: NodePath,
    /// Keeps `mapped` valid in a file-backed window.
    pub(super) _file: Option<Arc<FileMapping>>,
}

pub(super) struct Directory {
    /// The ranks of this node, in order.
    pub(super) node: Vec<Local>,
    /// This rank's place among them.
    pub(super) seat: usize,
    /// Whether the ranks' parts follow each other in memory.
    pub(super) contiguous: bool,
    pub(super) extents: Extents,
    pub(super) addresses: Addresses,
}

impl Directory {
    pub(super) fn local(&self, rank: Rank) -> Option<&Local> {
        self.node.binary_search_by_key(&rank, |local| local.rank).ok().map(|seat| &self.node[seat])
    }

    pub(super) fn me(&self) -> &Local {
        &self.node[self.seat]
    }

    /// The claims of all the node's ranks on the lock of one of them.
    #[inline]
    pub(super) fn claims_on(&self, owner: &Local) -> impl Iterator<Item = &Claim<AtomicU64>> {
        let seat = owner.seat;
        self.node.iter().map(move |user| user.control.claim(seat))
    }

    pub(super) fn extent(&self, rank: Rank) -> (u64, u64) {
        self.extents.of(rank)
    }

    /// What a rank is called on the network, and its address there.
    pub(super) fn endpoint(&self, rank: Rank) -> (ProcessId, &[u8]) {
        let name = self.addresses.name_of(rank);
        (process_named(name), &name[INCARNATION..])
    }
}
