//! A message there and one back, each of which the receiver learns of.

use std::hint::black_box;

use anyhow::Result;

use super::window::{On, Workload};
use crate::measure::time;
use crate::memory::{Aligned, check, pattern};
use crate::rma::Rma;

pub struct PingPong {
    notified: bool,
    origin: Aligned<u64>,
}

impl PingPong {
    pub fn new(notified: bool, len: usize) -> Self {
        Self { notified, origin: Aligned::new(len, pattern) }
    }
}

#[inline(always)]
fn rally(
    serves: bool,
    (done, iterations): (u64, u64),
    send: impl Fn(u64) -> osc::Result<()>,
    receive: impl Fn(u64) -> osc::Result<()>,
) -> osc::Result<f64> {
    if serves {
        time(iterations, |turn| send(done + turn + 1).and_then(|()| receive(done + turn + 1)))
    } else {
        time(iterations, |turn| receive(done + turn + 1).and_then(|()| send(done + turn + 1))).map(|_| 0.0)
    }
}

impl Workload for PingPong {
    type Cell = u64;

    /// The data and its flag.
    fn extent(&self) -> usize {
        self.origin.len() + 1
    }

    fn is_passive(&self) -> bool {
        false
    }

    fn run<W: Rma<u64>>(&mut self, on: &On<'_, W>, iterations: u64) -> osc::Result<f64> {
        let Some(partner) = on.bench.group.partner() else { return Ok(0.0) };
        let (window, origin, turns) = (&on.window, black_box(&*self.origin), (on.done, iterations));
        let (epoch, to, flag, serves) = (window.lock_all()?, on.place(partner), on.first + origin.len(), partner != 0);
        let time = if self.notified {
            rally(serves, turns, |n| window.put_notify(&epoch, origin, to, n), |n| window.wait_notify(flag, n))
        } else {
            rally(serves, turns, |n| window.put_flag(&epoch, origin, to, n), |n| window.wait_flag(flag, n))
        }?;
        window.unlock_all(epoch).map(|()| time)
    }

    fn verify<W: Rma<u64>>(&self, on: &On<'_, W>, memory: &[u64]) -> Result<()> {
        let plays = on.bench.group.partner().is_some();
        check("the window", &memory[..self.origin.len()], |index| if plays { pattern(index) } else { 0 })
    }
}
