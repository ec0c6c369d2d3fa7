//! Runs a workload on a window of any flavour and library. Each pairing is compiled on its own.

use std::thread;
use std::time::Duration;

use anyhow::Result;
use osc::{LockKind, Rank};

use super::Spec;
use crate::cli::{Flavour, Target};
use crate::measure::{Bench, Contender};
use crate::memory::{Aligned, Cell, PAGE, check};
use crate::rma::engine::{Engine, Fixed, Regions};
use crate::rma::{Library, Place, Rma};

/// How often a blocking target looks whether the batch is over.
const NAP: Duration = Duration::from_millis(1);

/// A case's use of a window. Indices count from the first element of its data.
pub trait Workload: 'static {
    type Cell: Cell;

    /// The number of elements that it uses at each rank.
    fn extent(&self) -> usize;

    /// An element's first value.
    fn initial(&self, _index: usize) -> u64 {
        0
    }

    /// Whether the target only serves rank 0, as `--target` says.
    fn is_passive(&self) -> bool;

    /// As [`Contender::batch`]. Every rank must expect to be called.
    fn run<W: Rma<Self::Cell>>(&mut self, on: &On<'_, W>, iterations: u64) -> osc::Result<f64>;

    /// Checks this rank's part of the window, and whatever it fetched.
    fn verify<W: Rma<Self::Cell>>(&self, on: &On<'_, W>, memory: &[Self::Cell]) -> Result<()>;
}

/// The window that a workload runs on.
pub struct On<'a, W> {
    pub bench: Bench<'a>,
    pub window: W,
    /// The index of the data's first element.
    pub first: usize,
    /// Iterations of the batches before this one.
    pub done: u64,
    pub library: Library,
}

impl<W> On<'_, W> {
    /// The data's first element at `rank`.
    pub fn place<E: Cell>(&self, rank: Rank) -> Place
    where
        W: Rma<E>,
    {
        W::after(self.window.base(rank), self.first)
    }
}

/// Where a workload is to run.
#[derive(Clone, Copy)]
pub struct Site<'a, 's> {
    pub bench: Bench<'a>,
    pub spec: &'s Spec,
    pub library: Library,
}

impl<'a> Site<'a, '_> {
    pub fn open<L: Workload>(self, load: L) -> Result<Box<dyn Contender + 'a>> {
        // After the data come a page that must stay zero, and a page for the flag that ends a batch.
        let bytes = (self.spec.misalign + load.extent() * size_of::<L::Cell>()).next_multiple_of(PAGE) + 2 * PAGE;
        let (group, len) = (self.bench.group, bytes / size_of::<L::Cell>());
        match (self.library, self.spec.flavour) {
            (Library::Engine, Flavour::Create) => self.pair(load, Engine(Fixed::create(group, len)?), len),
            (Library::Engine, Flavour::Dynamic) => self.pair(load, Engine(Regions::open(group, len)?), len),
            (Library::Engine, flavour) => self.pair(load, Engine(Fixed::open(group, flavour, len)?), len),
            #[cfg(feature = "mpi")]
            (Library::Host, flavour) => self.pair(load, crate::rma::host::Host::open(group, flavour, len)?, len),
        }
    }

    fn pair<L: Workload, W: Rma<L::Cell>>(self, load: L, window: W, len: usize) -> Result<Box<dyn Contender + 'a>> {
        let first = self.spec.misalign / size_of::<L::Cell>();
        let data = first..first + load.extent();
        window.write(0, &Aligned::new(len, |at| if data.contains(&at) { load.initial(at - first) } else { 0 }))?;
        let on = On { bench: self.bench, window, first, done: 0, library: self.library };
        Ok(Box::new(Paired { load, on, flag: len - PAGE / 2 / size_of::<L::Cell>() }))
    }
}

struct Paired<'a, L, W> {
    load: L,
    on: On<'a, W>,
    flag: usize,
}

impl<L: Workload, W: Rma<L::Cell>> Paired<'_, L, W> {
    /// A batch in which the target waits for a flag, since a barrier would poll or block as the launcher likes.
    fn attended(&mut self, iterations: u64) -> osc::Result<f64> {
        let (Bench { group, flags, .. }, window) = (self.on.bench, &self.on.window);
        let [lowered, raised] = [0, 1].map(L::Cell::of);
        window.write(self.flag, &[lowered])?;
        group.barrier()?;
        if group.rank() == group.target() {
            while window.load(self.flag)? == lowered {
                match flags.target {
                    Target::Poll => window.poll(0),
                    Target::Block => thread::sleep(NAP),
                }
            }
            return Ok(0.0);
        }
        let time = self.load.run(&self.on, iterations)?;
        if group.rank() == 0 {
            let epoch = window.lock(LockKind::Shared, group.target())?;
            window.put(&epoch, &[raised], W::after(window.base(group.target()), self.flag))?;
            window.unlock(epoch, group.target())?;
        }
        Ok(time)
    }
}

impl<L: Workload, W: Rma<L::Cell>> Contender for Paired<'_, L, W> {
    fn batch(&mut self, iterations: u64) -> Result<f64> {
        // The host's target goes on to wait inside MPI, which is the best case for a library that needs its help.
        let time = if self.load.is_passive() && self.on.library == Library::Engine {
            self.attended(iterations)?
        } else {
            self.on.bench.group.barrier()?;
            self.load.run(&self.on, iterations)?
        };
        self.on.done += iterations;
        Ok(time)
    }

    fn finish(self: Box<Self>) -> Result<()> {
        if self.on.bench.flags.verify {
            let mut memory = vec![L::Cell::of(0); self.flag];
            self.on.window.read(0, &mut memory)?;
            let (before, rest) = memory.split_at(self.on.first);
            let (data, after) = rest.split_at(self.load.extent());
            check("the memory before the data", before, |_| 0)?;
            check("the memory after the data", after, |_| 0)?;
            self.load.verify(&self.on, data)?;
        }
        Ok(self.on.window.free()?)
    }

    fn path(&self) -> Option<osc::Path> {
        self.on.window.path(self.on.bench.group.target())
    }
}
