//! The kinds of synchronisation, empty or around one put.

use std::hint::black_box;
use std::time::Instant;

use anyhow::Result;
use osc::LockKind;

use super::window::{On, Workload};
use crate::measure::{each, time};
use crate::memory::{Aligned, check, pattern};
use crate::rma::Rma;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    LockPut,
    FencePut,
    PscwPut,
    LockAll,
    Flush,
    Fence,
    /// `LockPut` by every rank at once, on one target.
    LockContended,
}

impl Step {
    pub const ALL: [Self; 7] =
        [Self::LockPut, Self::FencePut, Self::PscwPut, Self::LockAll, Self::Flush, Self::Fence, Self::LockContended];

    pub fn name(self) -> &'static str {
        ["lock-put", "fence-put", "pscw-put", "lock-all", "flush", "fence", "lock-contended"][self as usize]
    }

    pub fn puts(self) -> bool {
        !matches!(self, Self::LockAll | Self::Flush | Self::Fence)
    }
}

pub struct Synchronise {
    step: Step,
    origin: Aligned<u8>,
}

impl Synchronise {
    pub fn new(step: Step, len: usize) -> Self {
        Self { step, origin: Aligned::new(len, pattern) }
    }
}

impl Workload for Synchronise {
    type Cell = u8;

    fn extent(&self) -> usize {
        self.origin.len()
    }

    fn is_passive(&self) -> bool {
        matches!(self.step, Step::LockPut | Step::LockAll | Step::Flush)
    }

    fn run<W: Rma<u8>>(&mut self, on: &On<'_, W>, iterations: u64) -> osc::Result<f64> {
        let (group, window, origin) = (on.bench.group, &on.window, black_box(&*self.origin));
        let (leads, to) = (group.rank() == 0, on.place(group.target()));
        let lock_put = || {
            time(iterations, |_| {
                let epoch = window.lock(LockKind::Exclusive, to.rank)?;
                window.put(&epoch, origin, to)?;
                window.unlock(epoch, to.rank)
            })
        };
        match self.step {
            Step::LockPut if leads => lock_put(),
            Step::LockContended => {
                // Ranks that share a core may run one after another, so each waits for the last.
                let start = Instant::now();
                lock_put()?;
                group.barrier().map(|()| each(start, iterations))
            }
            Step::FencePut | Step::Fence => {
                let (puts, mut epoch) = (leads && self.step.puts(), window.first_fence()?);
                let time = time(iterations, |_| {
                    if puts {
                        window.put(&epoch, origin, to)?;
                    }
                    window.fence(&mut epoch)
                })?;
                window.last_fence(epoch).map(|()| time)
            }
            Step::PscwPut if leads => time(iterations, |_| {
                let epoch = window.start(to.rank)?;
                window.put(&epoch, origin, to)?;
                window.complete(epoch)
            }),
            Step::PscwPut if group.rank() == to.rank => {
                time(iterations, |_| window.post(0).and_then(|()| window.wait()))
            }
            Step::LockAll if leads => time(iterations, |_| window.unlock_all(window.lock_all()?)),
            Step::Flush if leads => {
                let epoch = window.lock_all()?;
                let time = time(iterations, |_| window.flush(&epoch, to.rank))?;
                window.unlock_all(epoch).map(|()| time)
            }
            _ => Ok(0.0),
        }
    }

    fn verify<W: Rma<u8>>(&self, on: &On<'_, W>, memory: &[u8]) -> Result<()> {
        let is_target = on.bench.group.rank() == on.bench.group.target();
        check("the window", memory, |index| if is_target { pattern(index) } else { 0 })
    }
}
