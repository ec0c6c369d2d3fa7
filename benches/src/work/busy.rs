//! Lock, fetch-and-add and unlock while the target computes and makes no call.
//!
//! A library that needs its target stalls once and is quick afterwards, so operations are timed one by one, and only
//! those that start while the target computes.

use std::hint::black_box;
use std::time::{Duration, Instant};

use anyhow::Result;
use osc::LockKind;

use super::window::{On, Workload};
use crate::measure::{each, median};
use crate::memory::check;
use crate::rma::Rma;

/// The most operations in a batch, by default.
pub const SAMPLES: u64 = 1000;
/// The target computes for this many batch times.
const BATCH_TIMES: u32 = 3;
/// Long enough for an agent to fall asleep.
const PAUSE: Duration = Duration::from_micros(500);

pub struct Busy {
    pause: Duration,
    added: u64,
    last: u64,
}

impl Busy {
    pub fn new(spaced: bool) -> Self {
        Self { pause: if spaced { PAUSE } else { Duration::ZERO }, added: 0, last: 0 }
    }
}

fn compute(time: Duration) {
    let (start, mut value) = (Instant::now(), 1.0f64);
    while start.elapsed() < time {
        value = (0..100).fold(value, |value, _| black_box(value).sqrt() + 1.0);
    }
}

impl Workload for Busy {
    type Cell = u64;

    fn extent(&self) -> usize {
        1
    }

    fn is_passive(&self) -> bool {
        false
    }

    fn run<W: Rma<u64>>(&mut self, on: &On<'_, W>, iterations: u64) -> osc::Result<f64> {
        let (group, window, span) = (on.bench.group, &on.window, on.bench.batch_time * BATCH_TIMES);
        let (begun, at) = (Instant::now(), on.place(group.target()));
        if group.rank() != 0 {
            compute(if group.rank() == at.rank { span } else { Duration::ZERO });
            return Ok(0.0);
        }
        // The margins allow for ranks leaving the barrier at different times.
        compute(span / 10);
        let mut times = Vec::new();
        while times.is_empty() || ((times.len() as u64) < iterations && begun.elapsed() < span * 9 / 10) {
            let start = Instant::now();
            let epoch = window.lock(LockKind::Shared, at.rank)?;
            window.fetch_add(&epoch, &1, &mut self.last, at)?;
            window.unlock(epoch, at.rank)?;
            times.push(each(start, 1));
            compute(self.pause);
        }
        self.added += times.len() as u64;
        Ok(median(&mut times))
    }

    fn verify<W: Rma<u64>>(&self, on: &On<'_, W>, memory: &[u64]) -> Result<()> {
        let group = on.bench.group;
        let [added, last] = group.broadcast(0, [self.added, self.last])?;
        check("the result", &[last], |_| added - 1)?;
        check("the window", memory, |_| if group.rank() == group.target() { added } else { 0 })
    }
}
