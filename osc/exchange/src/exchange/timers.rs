//! What no message prompts: sending old batches, probing, trying again, and watching.

use std::time::Duration;

use super::agenda::{RETRY, Schedule, WATCH_TICK};
use super::state::Exchange;
use crate::host::{Buffer, Window};

impl<B: Buffer, W: Window> Exchange<B, W> {
    /// Does what is due at `now`. It may be called early, and must be once [`Self::take_next_tick`]'s delay is over.
    ///
    /// It cancels that delay. If another tick is needed, `take_next_tick` then says so.
    pub fn tick(&mut self, now: Duration) {
        self.schedule = Schedule::default();
        self.sweep_batches(now);
        let peer_timeout = self.stock.config.peer_timeout;
        for (peer, cause) in self.peers.tick(now, peer_timeout, &mut self.ready, &mut self.schedule) {
            self.break_stream(peer, &cause);
        }
        self.poll();
        if !self.lock_queues.is_empty() {
            self.schedule.need_tick(RETRY);
        }
        self.watch_windows(now);
    }

    /// How soon the next tick is needed, if that is sooner than the driver has been told since the last.
    #[inline]
    pub fn take_next_tick(&mut self) -> Option<Duration> {
        self.schedule.take_moved()
    }

    /// Whether [`Self::poll`] may have anything to do.
    #[inline]
    pub fn wants_polls(&self) -> bool {
        self.peers.any_refused() || !self.lock_queues.is_empty()
    }

    /// Tries again what had no room, and looks at the locks that origins wait for. Says whether one had been granted.
    ///
    /// A tick does the same, so this only saves time.
    pub fn poll(&mut self) -> bool {
        self.peers.retry(&mut self.ready);
        let mut has_run = false;
        let mut next = self.lock_queues.first().copied();
        while let Some(token) = next {
            has_run |= self.run_lock_queue(token);
            has_run |= self.grant_bids(token);
            self.advance_tree(token);
            if !self.hosted(token).wants_polls() {
                self.lock_queues.remove(&token);
            }
            next = self.lock_queues.range(token..).find(|&&other| other != token).copied();
        }
        has_run
    }

    /// Asks every process with unacknowledged messages for news, and sends the acknowledgements that are owed.
    /// For a driver that is about to close its endpoint.
    pub fn prompt_all(&mut self) {
        for id in Vec::from_iter(self.peers.iter().map(|(id, _)| id)) {
            self.peers.get(id).stream.prompt();
            self.peers.note_use(id, &mut self.schedule);
        }
    }

    /// Programs signal with an operation that they never flush, so no batch may wait long.
    fn sweep_batches(&mut self, now: Duration) {
        if !self.is_gathering() {
            return;
        }
        let delay = self.stock.config.gather_delay;
        let waited = now.saturating_sub(self.last_sweep);
        if waited < delay {
            return self.schedule.need_tick(delay - waited);
        }
        self.last_sweep = now;
        self.send_gathered();
        self.schedule.need_tick(delay);
    }

    fn watch_windows(&mut self, now: Duration) {
        if self.watching.is_empty() {
            return;
        }
        if now.saturating_sub(self.last_watch) >= WATCH_TICK {
            self.last_watch = now;
            for token in self.watching.clone() {
                if !self.watch_for(token, now) {
                    self.watching.remove(&token);
                }
            }
        }
        self.schedule.need_tick((self.last_watch + WATCH_TICK).saturating_sub(now));
    }
}
