//! What the exchange keeps about its place in one window's tree.

use crate::ids::{ChannelId, Rank};
use crate::loss::Loss;
use crate::tree::{Inquiry, LockAll, Lookout, Shape};

/// Names one wait for a lock. A reader that waits has a writer ahead, and so counts as one.
#[derive(Clone, Copy)]
pub(super) enum Writer {
    /// Of a thread of this rank, outside the exchange.
    Own(u64),
    Parked(ChannelId),
    /// With the bid's number.
    Bidder(ChannelId, u64),
}

/// It is made when the tree is first used.
pub(super) struct Branch<T> {
    pub(super) ranks: Rank,
    pub(super) shape: Shape,
    pub(super) lock_all: LockAll<T, Writer>,
    pub(super) lookout: Lookout,
    /// The numbers of the present waits of [`Writer::Own`], and how many there have been.
    pub(super) own_writers: Vec<u64>,
    pub(super) own_waits: u64,
    /// Why the tree has broken. It is never cleared.
    pub(super) broken: Option<Loss>,
    pub(super) inquiry: Option<Inquiry>,
    /// The ranks whose inquiries wait for this one's caller to leave.
    pub(super) askers: Vec<Rank>,
    /// Channels that have been severed since it last looked.
    pub(super) severed: Vec<(Rank, Loss)>,
}

impl<T: Copy> Branch<T> {
    pub(super) fn new(rank: Rank, ranks: Rank) -> Self {
        let shape = Shape::of(rank, ranks);
        Self {
            lock_all: LockAll::new(shape.is_root(), shape.children()),
            ranks,
            shape,
            lookout: Lookout::default(),
            own_writers: Vec::new(),
            own_waits: 0,
            broken: None,
            inquiry: None,
            askers: Vec::new(),
            severed: Vec::new(),
        }
    }
}
