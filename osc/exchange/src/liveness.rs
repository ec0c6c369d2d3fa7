//! Deciding that a rank has stopped answering.
//!
//! Silence counts only while somebody waits for the rank, so one that is stopped while nobody needs it is never lost.
//! Any progress on its stream, for any window, ends the silence.

use std::time::Duration;

/// The longest pause between two pings.
const PING_EVERY: Duration = Duration::from_secs(1);

pub(crate) fn pause_between_pings(timeout: Duration) -> Duration {
    PING_EVERY.min(timeout / 4)
}

/// What a look at a rank has found.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Finding {
    Nothing,
    /// It has not been told yet that it is waited for.
    FirstLook,
    /// It is time to make it speak.
    Quiet,
    Silent,
}

/// One window's view of one rank.
#[derive(Default)]
pub(crate) struct Silence {
    /// The time of the last look, and the stream's signs of life then.
    last_look: Option<(Duration, u64)>,
    lasted: Duration,
    since_ping: Duration,
}

impl Silence {
    pub(crate) fn look(&mut self, now: Duration, signs_of_life: u64, timeout: Duration) -> Finding {
        let Some((then, signs_then)) = self.last_look.replace((now, signs_of_life)) else { return Finding::FirstLook };
        if signs_of_life != signs_then {
            self.lasted = Duration::ZERO;
            self.since_ping = Duration::ZERO;
            return Finding::Nothing;
        }
        // A long gap between looks may be this process's own stop, with the answer waiting to be read.
        let pause = pause_between_pings(timeout);
        let step = now.saturating_sub(then).min(pause);
        self.lasted += step;
        self.since_ping += step;
        if self.lasted > timeout {
            Finding::Silent
        } else if self.since_ping >= pause {
            self.since_ping = Duration::ZERO;
            Finding::Quiet
        } else {
            Finding::Nothing
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TIMEOUT: Duration = Duration::from_secs(4);

    #[test]
    fn only_unbroken_silence_under_watch_counts() {
        let mut silence = Silence::default();
        let mut look = |seconds, signs| silence.look(Duration::from_secs(seconds), signs, TIMEOUT);
        assert_eq!(look(0, 0), Finding::FirstLook);
        // This process has been stopped for a minute.
        assert_eq!(look(60, 0), Finding::Quiet);
        assert_eq!(look(61, 1), Finding::Nothing);
        for second in 62..66 {
            assert_eq!(look(second, 1), Finding::Quiet);
        }
        assert_eq!(look(66, 1), Finding::Silent);
    }
}
