//! What the driver says of its medium, and the protocol's own bounds.

use std::time::Duration;

use crate::ids::ProcessId;
use crate::operation::Action;
use crate::wire::{OFFSET, PREFIX, RECORD, Refusals};

/// Puts and gets up to this size are gathered into messages. Longer ones are direct transfers, where there are any.
pub const COMBINE: usize = 2048;

/// How many of a stream's messages may be unacknowledged. An answer has a bit for each.
pub(crate) const STREAM_WINDOW: usize = 64;

/// How many of a channel's requests may await their replies.
pub(crate) const CREDIT: usize = 8;

/// How many requests in a row may ask for no reply: in all, and when they leave because they are full.
pub(crate) const QUIET_RUN: usize = 16;
pub(crate) const QUIET_RUN_WHEN_FULL: usize = 3;

/// The most requests that a target must hold for one origin whose lock is not granted.
pub(crate) const MOST_PARKED: usize = (CREDIT + 1) * (QUIET_RUN + 1);

/// How many of a channel's transfers may be under way. Each is compared with every later operation.
pub(crate) const MOST_TRANSFERS: usize = 16;

/// What the medium does for messages by itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Delivery {
    /// Each arrives once and in order, and the receiver knows its sender.
    Reliable,
    /// Any may be lost, repeated or overtaken.
    Lossy,
}

/// What a window's offsets mean.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Regions {
    /// Each rank has one region, for the life of the window.
    Fixed,
    /// Regions come and go, and two may touch.
    Dynamic,
}

/// The limits of direct transfers.
#[derive(Clone, Copy, Debug)]
pub struct Transfers {
    /// The longest. Longer operations are cut, so that a slow link still shows progress.
    pub longest: usize,
    /// A put of up to this many bytes is copied when it is submitted, so its buffer is free at once.
    pub copied: usize,
    /// A put or get of up to this many bytes joins a message if it follows unfinished work. Where a transfer takes the
    /// target's processor anyway, that saves both ends a system call for each.
    pub gathered: usize,
    /// No transfer to a process starts while this many bytes are on their way, since messages queue behind them.
    pub in_flight: usize,
}

/// The settings of an [`Exchange`](crate::Exchange).
#[derive(Clone, Copy, Debug)]
pub struct Config {
    /// This process.
    pub process: ProcessId,
    /// What the medium does by itself.
    pub delivery: Delivery,
    /// The longest packet, at least 256 bytes. It is the same at both ends.
    pub longest_packet: usize,
    /// `None` if the medium has only messages.
    pub transfers: Option<Transfers>,
    /// How long an operation may wait in its batch.
    pub gather_delay: Duration,
    /// How long a rank that is waited for may give no sign of life.
    pub peer_timeout: Duration,
    /// The memory that one channel's queue may take before submissions are rejected.
    pub channel_queue: usize,
    /// The memory of all queues, past which only a channel with an empty queue takes more.
    pub all_queues: usize,
}

impl Config {
    /// The most bytes of records in a request, and of fetched data and verdicts in its reply.
    #[inline(always)]
    pub(crate) fn longest_body(&self) -> usize {
        self.longest_packet - PREFIX - Refusals::FIXED
    }

    /// The most data that one record sends or fetches.
    #[inline(always)]
    pub fn capacity(&self) -> usize {
        (self.longest_body() - RECORD) / 64 * 64
    }

    /// The longest block of a [`Logged`](crate::Logged) update. A compare-and-swap takes half of that.
    #[inline]
    pub fn longest_logged(&self) -> usize {
        // Its stamp and verdicts take less of the reply than its record does of the request.
        self.capacity()
    }

    /// The most blocks of `len` bytes that a [`List`](crate::List) takes: 0 if one is too long, or not whole elements.
    #[inline]
    pub fn longest_list(&self, action: Action, len: usize) -> usize {
        if len > self.capacity() || !action.takes_blocks_of(len) {
            return 0;
        }
        let in_request = (self.longest_body() - RECORD) / (OFFSET + len * action.sends());
        let in_reply = if action.fetches() { self.capacity() / len } else { usize::MAX };
        in_request.min(in_reply).min(u16::MAX.into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::operation::Operator;

    #[test]
    fn no_list_is_offered_for_blocks_that_a_target_would_not_decode() {
        let config = Config {
            process: ProcessId(1),
            delivery: Delivery::Reliable,
            longest_packet: 1 << 20,
            transfers: None,
            gather_delay: Duration::ZERO,
            peer_timeout: Duration::ZERO,
            channel_queue: 0,
            all_queues: 0,
        };
        let sum = Action::Accumulate(Operator { code: [1, 2], element: 8, sends: true });
        for (action, len) in [(Action::Put, 0), (Action::Get, usize::MAX), (sum, 12), (Action::CompareSwap, 65)] {
            assert_eq!(config.longest_list(action, len), 0, "{action:?} of {len} bytes");
        }
        assert_eq!(config.longest_list(Action::Get, config.capacity()), 1);
        assert_eq!(config.longest_list(Action::Put, 1), u16::MAX.into());
    }
}
