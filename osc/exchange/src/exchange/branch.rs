//! What the exchange keeps about its place in one window's tree.

use crate::ids::Rank;
use crate::loss::Loss;
use crate::tree::{Inquiry, LockAll, Lookout, Shape};

/// It is made when the tree is first used.
pub(super) struct Branch<T> {
    pub(super) shape: Shape,
    pub(super) lock_all: LockAll<T>,
    pub(super) lookout: Lookout,
    /// How many of this rank's own threads wait for an exclusive lock outside the exchange.
    pub(super) own_writers: usize,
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
            shape,
            lookout: Lookout::default(),
            own_writers: 0,
            broken: None,
            inquiry: None,
            askers: Vec::new(),
            severed: Vec::new(),
        }
    }
}
