//! A time in which a stream's oldest message has not got through: when to probe, and when to give up.

use std::time::Duration;

/// The pause before a probe. It doubles up to the last, or while the peer answers up to the second.
const FIRST_PAUSE: Duration = Duration::from_millis(20);
const LONGEST_ANSWERED_PAUSE: Duration = Duration::from_millis(160);
const LONGEST_PAUSE: Duration = Duration::from_secs(8);

/// The stream is broken once sending has failed at this end in this many pauses in a row, which takes about a second.
const FAILED_PAUSES: u32 = 6;

/// It is also broken once a message has been sent again this often, for as long as a silent peer is waited for.
const FRUITLESS_RESENDS: u32 = 32;

pub(crate) struct Stall {
    since: Duration,
    pause: Duration,
    next_probe: Duration,
    failed_pauses: u32,
    resends: u32,
    /// When a tick first saw that many.
    fruitless_since: Option<Duration>,
}

impl Stall {
    pub(crate) fn new(now: Duration) -> Self {
        let next_probe = now + FIRST_PAUSE;
        Self { since: now, pause: FIRST_PAUSE, next_probe, failed_pauses: 0, resends: 0, fruitless_since: None }
    }

    pub(crate) fn age(&self, now: Duration) -> Duration {
        now.saturating_sub(self.since)
    }

    pub(crate) fn next_probe(&self) -> Duration {
        self.next_probe
    }

    /// Starts the next pause. `has_failed` says whether a send has failed at this end in the last.
    pub(crate) fn end_pause(&mut self, now: Duration, has_failed: bool) {
        self.failed_pauses = if has_failed { self.failed_pauses + 1 } else { 0 };
        self.pause = (self.pause * 2).min(LONGEST_PAUSE);
        self.next_probe = now + self.pause;
    }

    /// Notes that the peer has answered, and whether anything is sent again because of that.
    pub(crate) fn note_answer(&mut self, resends: bool) {
        self.resends += u32::from(resends);
        self.next_probe = self.next_probe.saturating_sub(self.pause.saturating_sub(LONGEST_ANSWERED_PAUSE));
        self.pause = self.pause.min(LONGEST_ANSWERED_PAUSE);
    }

    /// Whether sends have failed at this end more than once in a row.
    pub(crate) fn keeps_failing(&self) -> bool {
        self.failed_pauses > 1
    }

    pub(crate) fn is_hopeless(&mut self, now: Duration, peer_timeout: Duration) -> bool {
        let is_fruitless =
            self.resends >= FRUITLESS_RESENDS && now - *self.fruitless_since.get_or_insert(now) >= peer_timeout;
        self.failed_pauses >= FAILED_PAUSES || is_fruitless
    }
}
