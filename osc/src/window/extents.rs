//! Each rank's size and displacement unit.

use std::sync::Arc;

use crate::Rank;

/// See the module.
#[derive(Clone)]
pub(super) enum Extents {
    Equal((u64, u64)),
    Each(Arc<[(u64, u64)]>),
}

impl Extents {
    /// From those of all ranks.
    pub(super) fn new(mut all: impl Iterator<Item = (u64, u64)> + Clone) -> Self {
        let each = all.clone();
        let first = all.next().expect("a window has a rank");
        if all.all(|extent| extent == first) { Self::Equal(first) } else { Self::Each(each.collect()) }
    }

    pub(super) fn of(&self, rank: Rank) -> (u64, u64) {
        match self {
            Self::Equal(extent) => *extent,
            Self::Each(all) => all[rank as usize],
        }
    }

    pub(super) fn longest(&self, ranks: impl IntoIterator<Item = Rank>) -> u64 {
        ranks.into_iter().fold(0, |longest, rank| longest.max(self.of(rank).0))
    }

    /// It saturates.
    pub(super) fn total(&self, ranks: impl IntoIterator<Item = Rank>) -> u64 {
        ranks.into_iter().fold(0, |total, rank| total.saturating_add(self.of(rank).0))
    }
}
