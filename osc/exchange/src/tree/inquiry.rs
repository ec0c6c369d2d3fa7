//! Finding out, without the tree, whether anybody is still inside a `lock_all`.
//!
//! A rank whose lock is wanted asks every other. Each lets no caller in from then on, and answers once its own is
//! outside. One that is lost instead counts as a lost holder of the lock, unless its parent says that it has no pass.

use std::collections::{BTreeMap, BTreeSet};

use crate::host::{LockMode, LostUser};
use crate::ids::Rank;
use crate::loss::Loss;

/// See the module.
pub(crate) struct Inquiry {
    awaited: BTreeSet<Rank>,
    lost: BTreeMap<Rank, Loss>,
}

impl Inquiry {
    pub(crate) fn new(others: impl Iterator<Item = Rank>) -> Self {
        Self { awaited: others.collect(), lost: BTreeMap::new() }
    }

    pub(crate) fn awaited(&self) -> impl Iterator<Item = Rank> {
        self.awaited.iter().copied()
    }

    pub(crate) fn note_outside(&mut self, rank: Rank) {
        self.awaited.remove(&rank);
        self.lost.remove(&rank);
    }

    pub(crate) fn note_loss(&mut self, rank: Rank, loss: Loss) {
        if self.awaited.remove(&rank) {
            self.lost.insert(rank, loss);
        }
    }

    pub(crate) fn has_ended(&self) -> bool {
        self.awaited.is_empty()
    }

    /// The ranks that have not answered, and why the first has not.
    pub(crate) fn into_lost(self) -> Option<(Vec<LostUser>, Loss)> {
        let users = self.lost.keys().map(|&rank| LostUser { rank, held: Some(LockMode::Shared) }).collect();
        Some((users, self.lost.into_values().next()?))
    }
}
