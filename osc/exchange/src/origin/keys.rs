//! An origin's copies of one target's keys.
//!
//! A revoked key is forgotten at once, but given back only when the transfers that had started by then have ended.

use std::collections::BTreeMap;
use std::ops::Range;

use crate::host::Key;
use crate::ids::{Lookup, Revocation};

/// What is given back.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Return {
    One(Revocation),
    All,
}

#[derive(Default)]
pub(super) struct Keys {
    by_start: BTreeMap<u64, Key>,
    /// The offsets whose look-ups have not left, and how many look-ups there have been and been answered.
    to_ask: Vec<u64>,
    asked: u64,
    answered: u64,
    /// Each with the serial number of the first transfer that cannot have the key.
    returns: Vec<(Return, u64)>,
}

impl Keys {
    /// The key of the region that holds `offset`.
    #[inline]
    pub(super) fn find(&self, offset: u64) -> Option<&Key> {
        let (_, key) = self.by_start.range(..=offset).next_back()?;
        key.covers(offset, 1).then_some(key)
    }

    /// The key with which a transfer can reach these bytes.
    #[inline]
    pub(super) fn for_transfer(&self, offset: u64, len: usize) -> Option<Key> {
        self.find(offset).filter(|key| key.registered != 0 && key.covers(offset, len)).copied()
    }

    /// The stretches of offsets that lie in no known region. Some may be empty.
    pub(super) fn gaps(&self) -> impl Iterator<Item = Range<u64>> {
        let starts = self.by_start.keys().copied().chain([isize::MAX as u64]);
        let ends = std::iter::once(0).chain(self.by_start.values().map(|key| key.start + key.len));
        ends.zip(starts).map(|(end, start)| end..start)
    }

    pub(super) fn len(&self) -> usize {
        self.by_start.len()
    }

    /// Whether it is worth asking for the key at `offset` in passing.
    #[inline]
    pub(super) fn should_ask(&self, offset: u64) -> bool {
        self.asked == self.answered && self.find(offset).is_none()
    }

    pub(super) fn ask(&mut self, offset: u64) -> Lookup {
        self.to_ask.push(offset);
        self.asked += 1;
        Lookup(self.asked)
    }

    /// The next look-up to be sent.
    #[inline]
    pub(super) fn take_question(&mut self) -> Option<u64> {
        (!self.to_ask.is_empty()).then(|| self.to_ask.remove(0))
    }

    pub(super) fn take_answer(&mut self, key: Option<Key>) {
        if self.answered == self.asked {
            return;
        }
        self.answered += 1;
        if let Some(key) = key {
            self.insert(key);
        }
    }

    pub(super) fn insert(&mut self, key: Key) {
        if key.start.checked_add(key.len).is_some() {
            self.by_start.insert(key.start, key);
        }
    }

    pub(super) fn is_answered(&self, lookup: Lookup) -> bool {
        lookup.0 <= self.answered
    }

    pub(super) fn revoke(&mut self, revocation: Revocation, start: u64, next_transfer: u64) {
        self.by_start.remove(&start);
        self.returns.push((Return::One(revocation), next_transfer));
    }

    pub(super) fn revoke_all(&mut self, next_transfer: u64) {
        self.by_start.clear();
        self.to_ask.clear();
        self.returns.retain(|(what, _)| *what != Return::All);
        self.returns.push((Return::All, next_transfer));
    }

    pub(super) fn owes_returns(&self) -> bool {
        !self.returns.is_empty()
    }

    /// What can be given back now that all transfers before this one have ended.
    #[inline]
    pub(super) fn take_return(&mut self, oldest_transfer: u64) -> Option<Return> {
        let index = self.returns.iter().position(|&(_, first_without)| first_without <= oldest_transfer)?;
        Some(self.returns.remove(index).0)
    }
}
