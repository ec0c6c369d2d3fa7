//! What the exchange keeps about one of this process's windows.

use std::collections::VecDeque;

use rustc_hash::{FxHashMap, FxHashSet};

use super::branch::Branch;
use crate::bid::Bid;
use crate::host::{LostUser, Window};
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

/// A bid in the lock's queue.
#[derive(Clone, Copy)]
pub(super) struct Bidder<T> {
    pub(super) channel: ChannelId,
    pub(super) serial: u64,
    pub(super) bid: Bid,
    pub(super) ticket: T,
}

/// The origins that hold the window's lock, or have asked for it.
pub(super) struct LockUsers<T> {
    /// Those with parked requests, and those with bids. Each list is in the order of their tickets.
    pub(super) waiting: VecDeque<ChannelId>,
    pub(super) bidders: VecDeque<Bidder<T>>,
    pub(super) holders: FxHashSet<ChannelId>,
    /// Whether a user has been lost. A rank outside the exchange may have taken over since, so the window is asked.
    pub(super) may_be_lost: bool,
    /// Whether a lost holder of this exchange has yet to be cut off.
    pub(super) awaits_cut_off: bool,
    /// Whom the last bid that was granted has taken over from, in case it is withdrawn.
    pub(super) taken_from: Vec<LostUser>,
}

impl<T> LockUsers<T> {
    fn new() -> Self {
        Self {
            waiting: VecDeque::new(),
            bidders: VecDeque::new(),
            holders: FxHashSet::default(),
            may_be_lost: false,
            awaits_cut_off: false,
            taken_from: Vec::new(),
        }
    }

    pub(super) fn has_queue(&self) -> bool {
        !self.waiting.is_empty() || !self.bidders.is_empty()
    }
}

pub(super) struct Hosted<W: Window> {
    pub(super) stage: Stage<W>,
    pub(super) rank: Rank,
    pub(super) regions: Regions,
    pub(super) channels: FxHashMap<ProcessId, ChannelId>,
    pub(super) lock: LockUsers<W::Ticket>,
    pub(super) loans: Loans,
    /// Only an open window has one.
    pub(super) branch: Option<Box<Branch<W::Ticket>>>,
    /// Why this rank takes part in no more collective calls.
    pub(super) gave_up: Option<Loss>,
    /// Whether it has left the window, so that every channel is severed.
    pub(super) has_left: bool,
}

impl<W: Window> Hosted<W> {
    pub(super) fn new(window: W, rank: Rank, regions: Regions) -> Self {
        Self {
            stage: Stage::Open(window),
            rank,
            regions,
            channels: FxHashMap::default(),
            lock: LockUsers::new(),
            loans: Loans::default(),
            branch: None,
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

    /// Whether the tree is in the lock's queue.
    pub(super) fn tree_awaits_lock(&self) -> bool {
        self.branch.as_ref().is_some_and(|branch| branch.lock_all.awaits_own_lock())
    }

    /// Whether the next poll may have something to do for it.
    pub(super) fn wants_polls(&self) -> bool {
        let has_news = self.branch.as_ref().is_some_and(|branch| !branch.severed.is_empty());
        self.lock.has_queue() || self.tree_awaits_lock() || has_news
    }

    pub(super) fn channel_ids(&self) -> Vec<ChannelId> {
        self.channels.values().copied().collect()
    }
}
