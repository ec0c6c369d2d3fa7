//! What the exchange keeps about one of this process's windows.

use std::collections::VecDeque;

use rustc_hash::{FxHashMap, FxHashSet};

use crate::ids::{ChannelId, ProcessId, Rank};
use crate::limits::Regions;
use crate::loans::Loans;
use crate::loss::Loss;

/// Where a window is in its life.
pub(super) enum Stage<W> {
    Open(W),
    /// It has been abandoned, and other ranks may still have its keys.
    AwaitingKeys,
    /// Its memory is free, but its channels still have transfers or owe keys.
    Settling,
}

/// The origins that hold the window's lock, or have asked for it.
#[derive(Default)]
pub(super) struct LockUsers {
    /// In the order of their tickets.
    pub(super) waiting: VecDeque<ChannelId>,
    pub(super) holders: FxHashSet<ChannelId>,
    /// Why a ticket that is not granted at once never will be.
    pub(super) lost: Option<Loss>,
}

pub(super) struct Hosted<W> {
    pub(super) stage: Stage<W>,
    pub(super) rank: Rank,
    pub(super) regions: Regions,
    pub(super) channels: FxHashMap<ProcessId, ChannelId>,
    pub(super) lock: LockUsers,
    pub(super) loans: Loans,
    /// Why this rank takes part in no more collective calls.
    pub(super) gave_up: Option<Loss>,
    /// Whether it has left the window, so that every channel is severed.
    pub(super) has_left: bool,
}

impl<W> Hosted<W> {
    pub(super) fn new(window: W, rank: Rank, regions: Regions) -> Self {
        Self {
            stage: Stage::Open(window),
            rank,
            regions,
            channels: FxHashMap::default(),
            lock: LockUsers::default(),
            loans: Loans::default(),
            gave_up: None,
            has_left: false,
        }
    }

    #[inline]
    pub(super) fn window(&self) -> Option<&W> {
        match &self.stage {
            Stage::Open(window) => Some(window),
            Stage::AwaitingKeys | Stage::Settling => None,
        }
    }

    pub(super) fn channel_ids(&self) -> Vec<ChannelId> {
        self.channels.values().copied().collect()
    }
}
