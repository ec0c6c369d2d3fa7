//! Having every rank watched, for a wait that any of them may have to end.
//!
//! The waiter tells the ranks next to it, and each tells the rest of its own. All then watch those next to them, and
//! whoever finds one lost breaks the tree. Nothing says that a wait has ended: the watch lapses unless it is renewed.

use std::time::Duration;

use super::shape::{Edge, FAN_OUT};

/// One rank's part.
#[derive(Default)]
pub(crate) struct Lookout {
    /// For how many more periods it watches.
    periods_left: u8,
    /// The edges that have been told in this period, each at its [`place`].
    told: [bool; FAN_OUT + 1],
    period_start: Option<Duration>,
}

/// A renewal may come just before a period's end, and a rank on the way may have sat out one more.
const PERIODS: u8 = 3;

fn place(edge: Edge) -> usize {
    match edge {
        Edge::Parent => FAN_OUT,
        Edge::Child(index) => index,
    }
}

impl Lookout {
    pub(crate) fn renew(&mut self) {
        self.periods_left = PERIODS;
    }

    /// Whether a renewal is to be passed on there. It is, once in each period.
    pub(crate) fn is_turn_of(&mut self, edge: Edge) -> bool {
        !std::mem::replace(&mut self.told[place(edge)], true)
    }

    /// Moves the time on, and says whether it is still watching.
    pub(crate) fn goes_on(&mut self, now: Duration, period: Duration) -> bool {
        if self.periods_left != 0 && now.saturating_sub(*self.period_start.get_or_insert(now)) >= period {
            *self = Self { periods_left: self.periods_left - 1, ..Self::default() };
        }
        self.periods_left != 0
    }
}
