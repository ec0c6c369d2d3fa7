//! The names of things.

use std::num::NonZeroU64;

use bytemuck::{Pod, Zeroable};

/// A process's number in a window.
pub type Rank = i32;

/// Names one life of a process's endpoint. It is random, so a replacement at the same address ignores old traffic.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Pod, Zeroable)]
#[repr(transparent)]
pub struct ProcessId(pub u64);

/// Names a window. It is random, and only the window's ranks know it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Pod, Zeroable)]
#[repr(transparent)]
pub struct Token(pub u64);

slotmap::new_key_type! {
    /// Names one window's traffic with one other rank. It is never used again once the window has closed.
    pub struct ChannelId;
    /// Names a process that this one has a stream with.
    pub(crate) struct PeerId;
}

/// Names work in a channel, counting from 1 in the order of submission. Operations in one batch share a number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Number(NonZeroU64);

impl Number {
    /// The `count`th number, unless that is 0.
    #[inline(always)]
    pub fn new(count: u64) -> Option<Self> {
        NonZeroU64::new(count).map(Self)
    }

    /// The number that follows `count` others.
    #[inline(always)]
    pub(crate) fn after(count: u64) -> Self {
        Self(NonZeroU64::MIN.saturating_add(count))
    }

    /// How many numbers there are up to and including this one.
    #[inline(always)]
    pub fn count(self) -> u64 {
        self.0.get()
    }
}

/// Names a direct transfer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TransferId {
    pub(crate) channel: ChannelId,
    pub(crate) serial: u64,
}

/// Names one question for a key. A channel's are answered in order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Lookup(pub(crate) u64);

/// Names one call for a region's key to be given back.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(transparent)]
pub struct Revocation(pub u64);
