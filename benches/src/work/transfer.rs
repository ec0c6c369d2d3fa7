//! Operations and a flush, inside one `lock_all`: latency, bandwidth and message rate.

use std::hint::black_box;
use std::marker::PhantomData;

use anyhow::Result;

use super::window::{On, Site, Workload};
use crate::measure::{Contender, time};
use crate::memory::{Aligned, Cell, check, pattern};
use crate::rma::{Place, Rma};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Op {
    Put,
    Get,
    Accumulate,
    GetAccumulate,
    FetchAdd,
    CompareSwap,
}

impl Op {
    pub fn name(self) -> &'static str {
        ["put", "get", "accumulate", "get-accumulate", "fetch-add", "compare-swap"][self as usize]
    }

    /// The nearest size that it can have.
    pub fn fit(self, bytes: usize) -> usize {
        match self {
            Self::Put | Self::Get => bytes,
            Self::Accumulate | Self::GetAccumulate => bytes.next_multiple_of(8),
            Self::FetchAdd | Self::CompareSwap => 8,
        }
    }
}

/// An [`Op`] as a type, so that no loop chooses between operations.
trait Operation: 'static {
    const OP: Op;
    type Cell: Cell;
}

macro_rules! operations {
    ($($op:ident: $cell:ty),*) => {
        $(struct $op;

        impl Operation for $op {
            const OP: Op = Op::$op;
            type Cell = $cell;
        })*

        pub fn open<'a>(
            site: Site<'a, '_>,
            op: Op,
            len: usize,
            depth: usize,
            two_way: bool,
        ) -> Result<Box<dyn Contender + 'a>> {
            #[cfg(feature = "mpi")]
            if op == Op::CompareSwap && site.library == crate::rma::Library::Host {
                crate::rma::host::check_compare_swap()?;
            }
            match op {
                $(Op::$op => site.open(Transfer::<$op>::new(len, depth, two_way)),)*
            }
        }
    };
}

operations!(Put: u8, Get: u8, Accumulate: f64, GetAccumulate: f64, FetchAdd: u64, CompareSwap: u64);

/// Each operation between two flushes has `len` elements of its own, at both ends.
struct Transfer<O: Operation> {
    origin: Aligned<O::Cell>,
    result: Aligned<O::Cell>,
    len: usize,
    two_way: bool,
    operation: PhantomData<O>,
}

impl<O: Operation> Transfer<O> {
    fn new(len: usize, depth: usize, two_way: bool) -> Self {
        let (origin, result) = (Aligned::new(len * depth, pattern), Aligned::new(len * depth, |_| 0));
        Self { origin, result, len, two_way, operation: PhantomData }
    }

    /// An element of the target after that many iterations.
    fn expected(index: usize, iterations: u64) -> u64 {
        match O::OP {
            Op::Put => pattern(index) * iterations.min(1),
            Op::Get => pattern(index),
            Op::Accumulate | Op::GetAccumulate | Op::FetchAdd => pattern(index) * iterations,
            Op::CompareSwap => iterations,
        }
    }

    #[inline(never)]
    fn singly<W: Rma<O::Cell>>(
        &mut self,
        on: &On<'_, W>,
        epoch: &W::LockAll<'_>,
        at: Place,
        n: u64,
    ) -> osc::Result<f64> {
        let (window, done, origin, result) =
            (&on.window, on.done, black_box(&*self.origin), black_box(&mut *self.result));
        time(n, |turn| {
            let (compare, new) = (O::Cell::of(done + turn), O::Cell::of(done + turn + 1));
            match O::OP {
                Op::Put => window.put(epoch, origin, at),
                Op::Get => window.get(epoch, result, at),
                Op::Accumulate => window.add(epoch, origin, at),
                Op::GetAccumulate => window.get_add(epoch, origin, result, at),
                Op::FetchAdd => window.fetch_add(epoch, &origin[0], &mut result[0], at),
                Op::CompareSwap => window.compare_swap(epoch, &new, &compare, &mut result[0], at),
            }?;
            window.flush(epoch, at.rank)
        })
    }

    #[inline(never)]
    fn streamed<W: Rma<O::Cell>>(
        &mut self,
        on: &On<'_, W>,
        epoch: &W::LockAll<'_>,
        at: Place,
        n: u64,
    ) -> osc::Result<f64> {
        let (window, done, origin, result) =
            (&on.window, on.done, black_box(&*self.origin), black_box(&mut *self.result));
        let len = self.len;
        time(n, |turn| {
            let (compare, new, places) = (O::Cell::of(done + turn), O::Cell::of(done + turn + 1), W::places(at, len));
            match O::OP {
                Op::Put => window.put_each(epoch, origin, len, at),
                Op::Get => window.get_each(epoch, result, len, at),
                Op::Accumulate => origin.chunks(len).zip(places).try_for_each(|(part, at)| window.add(epoch, part, at)),
                Op::GetAccumulate => window.get_add_each(epoch, origin, result, len, at),
                Op::FetchAdd => {
                    let mut slots = origin.iter().zip(result.iter_mut()).zip(places);
                    slots.try_for_each(|((value, old), at)| window.fetch_add(epoch, value, old, at))
                }
                Op::CompareSwap => {
                    let mut slots = result.iter_mut().zip(places);
                    slots.try_for_each(|(old, at)| window.compare_swap(epoch, &new, &compare, old, at))
                }
            }?;
            window.flush(epoch, at.rank)
        })
    }
}

impl<O: Operation> Workload for Transfer<O> {
    type Cell = O::Cell;

    fn extent(&self) -> usize {
        self.origin.len()
    }

    fn initial(&self, index: usize) -> u64 {
        Self::expected(index, 0)
    }

    fn is_passive(&self) -> bool {
        !self.two_way
    }

    fn run<W: Rma<O::Cell>>(&mut self, on: &On<'_, W>, iterations: u64) -> osc::Result<f64> {
        let group = on.bench.group;
        let Some(partner) = group.partner().filter(|_| self.two_way || group.rank() == 0) else { return Ok(0.0) };
        let (epoch, at) = (on.window.lock_all()?, on.place(partner));
        let time = if self.len == self.extent() {
            self.singly(on, &epoch, at, iterations)
        } else {
            self.streamed(on, &epoch, at, iterations)
        }?;
        on.window.unlock_all(epoch).map(|()| time)
    }

    fn verify<W: Rma<O::Cell>>(&self, on: &On<'_, W>, memory: &[O::Cell]) -> Result<()> {
        let group = on.bench.group;
        let plays = |rank| group.rank() == rank || (self.two_way && group.partner().is_some());
        let received = if plays(group.target()) { on.done } else { 0 };
        check("the window", memory, |index| Self::expected(index, received))?;
        if plays(0) && !matches!(O::OP, Op::Put | Op::Accumulate) {
            check("the result", &self.result, |index| Self::expected(index, on.done - 1))?;
        }
        Ok(())
    }
}
