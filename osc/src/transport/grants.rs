//! An origin's cache of one target's keys, which is never stale.
//!
//! The target remembers who has looked a region up. At detach it revokes the region from each, and deregisters it
//! only when all have answered. An origin answers when its last transfer that uses the key has ended: that is,
//! when the [`Grant`] is dropped.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;

use super::wire::Key;

/// Leave to use a key.
pub struct Grant {
    /// The region and its key.
    pub key: Key,
    on_release: OnceLock<Box<dyn Fn() + Send + Sync>>,
}

impl Grant {
    /// Whether `len` bytes at `offset` lie in the region.
    pub fn covers(&self, offset: u64, len: usize) -> bool {
        let into = offset.wrapping_sub(self.key.start);
        into < self.key.len && len as u64 <= self.key.len - into
    }
}

impl Drop for Grant {
    fn drop(&mut self) {
        self.on_release.get().inspect(|answer| answer());
    }
}

/// The cache.
#[derive(Default)]
pub struct Grants(Mutex<State>);

#[derive(Default)]
struct State {
    by_start: BTreeMap<u64, Arc<Grant>>,
    /// The highest version that a revocation has named.
    revoked: u64,
}

impl Grants {
    /// The grant for the region that holds `offset`.
    pub fn find(&self, offset: u64) -> Option<Arc<Grant>> {
        let state = self.0.lock();
        state
            .by_start
            .range(..=offset)
            .next_back()
            .map(|entry| entry.1)
            .filter(|grant| grant.covers(offset, 1))
            .cloned()
    }

    /// The start of the granted region in which `len` bytes at `offset` lie, if there is one.
    #[inline]
    pub fn region_of(&self, offset: u64, len: usize) -> Option<u64> {
        let state = self.0.lock();
        let (&start, grant) = state.by_start.range(..=offset).next_back()?;
        grant.covers(offset, len).then_some(start)
    }

    /// Keeps the answer to a look-up, unless a revocation that may concern it has overtaken it.
    pub fn insert(&self, key: Key) {
        let mut state = self.0.lock();
        if key.version >= state.revoked {
            state.by_start.entry(key.start).or_insert_with(|| Arc::new(Grant { key, on_release: OnceLock::new() }));
        }
    }

    /// Forgets the region at `start`, and calls `answer` once nothing uses its key.
    pub fn revoke(&self, start: u64, version: u64, answer: impl Fn() + Send + Sync + 'static) {
        let mut state = self.0.lock();
        state.revoked = state.revoked.max(version);
        let grant = state.by_start.remove(&start);
        drop(state);
        match grant {
            Some(grant) => drop(grant.on_release.set(Box::new(answer))),
            None => answer(),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use super::*;

    #[test]
    fn a_revocation_waits_for_users_and_beats_a_late_answer() {
        let (grants, key) = (Grants::default(), Key { start: 100, len: 8, ..Key::default() });
        let (answer, answers) = mpsc::channel();
        grants.insert(key);
        assert!(grants.find(99).is_none() && grants.find(108).is_none());
        let in_use = grants.find(107).unwrap();
        grants.revoke(100, 1, move || answer.send(()).unwrap());
        assert!(answers.try_recv().is_err());
        drop(in_use);
        assert!(answers.try_recv().is_ok());

        grants.insert(key);
        assert!(grants.find(100).is_none());
        grants.insert(Key { version: 1, ..key });
        assert!(grants.find(100).is_some());
    }
}
