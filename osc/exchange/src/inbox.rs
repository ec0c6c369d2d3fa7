//! The receiving half of a stream: which message is next, and what the sender has been told of that.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::limits::STREAM_WINDOW;

/// An acknowledgement leaves by itself after this many messages, or this long, with nothing to ride on.
const ACKNOWLEDGE_AFTER: u64 = STREAM_WINDOW as u64 / 4;
const ACKNOWLEDGE_DELAY: Duration = Duration::from_millis(10);

/// Where an arriving message stands in the stream.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Arrival {
    /// It is the next, and the caller delivers it.
    Next,
    /// It has been kept until those before it have come.
    Early,
    /// It has been delivered before, so its acknowledgement may have been lost.
    Delivered,
    /// It is being kept already, or is further ahead than a sender may be.
    Useless,
}

#[derive(Default)]
pub(crate) struct Inbox {
    /// The place of the next message to deliver.
    expected: u64,
    early: BTreeMap<u64, Vec<u8>>,
    /// What the sender has been told of `expected`, and since when a tick has seen that behind.
    told: u64,
    untold_since: Option<Duration>,
}

impl Inbox {
    #[inline]
    pub(crate) fn arrive(&mut self, place: u64, message: &[u8]) -> Arrival {
        if place == self.expected {
            self.expected += 1;
            Arrival::Next
        } else if place < self.expected {
            Arrival::Delivered
        } else if place - self.expected < STREAM_WINDOW as u64 && self.early.insert(place, message.to_vec()).is_none() {
            Arrival::Early
        } else {
            Arrival::Useless
        }
    }

    /// The message that is now next, if it has come early.
    #[inline]
    pub(crate) fn take_early(&mut self) -> Option<Vec<u8>> {
        if self.early.is_empty() {
            return None;
        }
        let message = self.early.remove(&self.expected)?;
        self.expected += 1;
        if self.early.is_empty() {
            // An emptied map keeps its root.
            self.early = BTreeMap::new();
        }
        Some(message)
    }

    /// How many messages have been delivered.
    #[inline]
    pub(crate) fn delivered(&self) -> u64 {
        self.expected
    }

    /// Bit `n` says that the `n`th message after those is here.
    pub(crate) fn early_arrivals(&self) -> u64 {
        self.early.keys().fold(0, |bits, place| bits | 1 << (place - self.expected))
    }

    #[inline]
    pub(crate) fn has_untold(&self) -> bool {
        self.told != self.expected
    }

    #[inline]
    pub(crate) fn has_many_untold(&self) -> bool {
        self.expected - self.told >= ACKNOWLEDGE_AFTER
    }

    /// Notes that a packet has carried [`Self::delivered`].
    #[inline]
    pub(crate) fn note_told(&mut self) {
        self.told = self.expected;
        self.untold_since = None;
    }

    /// When an acknowledgement is to leave by itself, if one is owed.
    pub(crate) fn acknowledgement_due(&mut self, now: Duration) -> Option<Duration> {
        self.has_untold().then(|| *self.untold_since.get_or_insert(now) + ACKNOWLEDGE_DELAY)
    }
}
