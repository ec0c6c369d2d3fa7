//! Runs one rank's part of a random program on a real window, and compares every result with the model's.

use std::collections::BTreeSet;
use std::marker::Sync as Shared;
use std::time::Duration;

use osc::{
    Address, Assert, Bootstrap, Buffer, DynamicWindow, Epoch, Holds, LockKind, Op, Rank, Request, Result, Window,
};
use osc_tests::rng::Rng;

use crate::program::{Form, Kind, Model, Operation, Phase, Shape, Sync, Value};

/// A kind of program.
#[derive(Clone, Copy, Debug)]
pub enum Style {
    /// Many origins and targets, in small windows, as MPI allows.
    Mixed,
    /// See [`crate::runs`].
    LongRuns,
}

/// The program that `seed` names. All ranks of `group` call it.
pub fn program(group: &impl Bootstrap, style: Style, seed: u64, one_node: bool) -> Result<()> {
    let mut rng = Rng(seed);
    // The seed's residues pick these, so that consecutive seeds cover them all.
    let flavour = seed % if one_node { 7 } else { 6 };
    match (rng.below(4), style) {
        // Long runs of single bytes would take too long.
        (0, Style::Mixed) => with_flavour::<u8>(group, style, flavour, rng, seed),
        (1, _) => with_flavour::<i32>(group, style, flavour, rng, seed),
        (0 | 2, _) => with_flavour::<u64>(group, style, flavour, rng, seed),
        _ => with_flavour::<f64>(group, style, flavour, rng, seed),
    }
}

fn all_gather(group: &dyn Bootstrap, value: u64) -> Result<Vec<u64>> {
    // SAFETY: all ranks come here at the same step, when none is creating a window.
    let bytes = unsafe { group.allgather(&value.to_ne_bytes()) }?;
    Ok(bytes.chunks(8).map(osc::bytemuck::pod_read_unaligned).collect())
}

fn with_flavour<E: Value>(group: &impl Bootstrap, style: Style, flavour: u64, rng: Rng, seed: u64) -> Result<()> {
    let model = match style {
        Style::Mixed => Model::<E>::new(rng, group.rank_count()),
        Style::LongRuns => Model::with_large_windows(rng, group.rank_count()),
    };
    let len = model.memory[group.own_rank() as usize].len();
    let (mut private, directory) = (vec![E::zeroed(); len], tempfile::tempdir().unwrap());
    let window = match flavour {
        0 => Window::allocate(group, len)?,
        1 => {
            let window = Window::create(group, private)?;
            Runner::new(group, &window, &|_, index| index, window.local().as_ptr(), seed).run(model, style)?;
            return Ok(window.free().map(drop)?);
        }
        // SAFETY: the memory outlives the window, and is read only between epochs.
        2 => unsafe { Window::create_raw(group, private.as_mut_ptr(), len) }?,
        // SAFETY: nothing else knows of the file.
        3 => unsafe { Window::map_file(group, directory.path().join("window"), len) }?,
        4 | 5 => {
            let window = DynamicWindow::create_dynamic(group)?;
            let base = match flavour {
                4 => window.attach(Buffer::<E>::new(len)?)?.view().as_ptr(),
                // SAFETY: as for `create_raw`.
                _ => unsafe { window.attach_raw(private.as_mut_ptr(), len) }.map(|_| private.as_mut_ptr())?,
            };
            let starts = all_gather(group, base.addr() as u64)?;
            let place = |rank: Rank, index| Address::from(starts[rank as usize]).index::<E>(index);
            Runner::new(group, &window, &place, base, seed).run(model, style)?;
            return Ok(window.free()?);
        }
        _ => Window::allocate_shared(group, len)?,
    };
    Runner::new(group, &window, &|_, index| index, window.local().as_ptr(), seed).run(model, style)?;
    Ok(window.free()?)
}

struct Runner<'a, E, T: Holds<E>, M> {
    group: &'a dyn Bootstrap,
    window: &'a Window<T, M>,
    base: *mut E,
    issuer: Issuer<'a, T::Offset>,
}

/// What the threads that issue operations share.
struct Issuer<'a, Offset> {
    place: &'a (dyn Fn(Rank, usize) -> Offset + Shared),
    rank: Rank,
    seed: u64,
}

type Flush<'a> = &'a (dyn Fn(Rank) -> Result<()> + Shared);

/// A local buffer with `values` where the shape says, and something else in its gaps.
fn scatter<E: Value>(shape: &Shape, values: &[E]) -> Vec<E> {
    let mut buffer = vec![E::from_bits(0x5a5a); shape.room];
    shape.indices.iter().zip(values).for_each(|(&index, &value)| buffer[index] = value);
    buffer
}

impl<'a, E: Value, T: Holds<E>, M> Runner<'a, E, T, M> {
    fn new(
        group: &'a dyn Bootstrap,
        window: &'a Window<T, M>,
        place: &'a (dyn Fn(Rank, usize) -> T::Offset + Shared),
        base: *mut E,
        seed: u64,
    ) -> Self {
        Self { group, window, base, issuer: Issuer { place, rank: window.rank(), seed } }
    }

    fn run(&self, mut model: Model<E>, style: Style) -> Result<()> {
        let me = self.window.rank();
        // SAFETY: this is the window's memory, and it is used only while no epoch can reach it.
        let memory = |len| if len == 0 { &mut [] } else { unsafe { std::slice::from_raw_parts_mut(self.base, len) } };
        memory(model.memory[me as usize].len()).copy_from_slice(&model.memory[me as usize]);
        for _ in 0..8 {
            self.window.sync();
            all_gather(self.group, 0)?;
            let phase = match style {
                Style::Mixed => model.phase(),
                Style::LongRuns => model.phase_of_runs(),
            };
            self.phase(&phase)?;
            let expected = &model.memory[me as usize];
            self.issuer.compare(memory(expected.len()), expected, format_args!("the window after {:?}", phase.sync));
            let notified = phase.operations.iter().filter(|it| it.target == me && it.form == Form::Notified).count();
            assert_eq!(self.window.take_notifications(0)?, notified as u64, "seed {}", self.issuer.seed);
        }
        Ok(())
    }

    /// When it returns, this rank's window has had all of the phase's operations.
    fn phase(&self, Phase { sync, pause, operations }: &Phase<E>) -> Result<()> {
        let (window, me) = (self.window, self.window.rank());
        let mine = || operations.iter().filter(|it| it.origin == me);
        let targets = Vec::from_iter(BTreeSet::from_iter(mine().map(|it| it.target)));
        match sync {
            Sync::Fence => {
                let epoch = window.fence()?;
                self.issuer.issue(&epoch, mine().collect(), *pause, &|_| unreachable!())?;
                return epoch.close();
            }
            Sync::Pscw => {
                let origins = BTreeSet::from_iter(operations.iter().filter(|it| it.target == me).map(|it| it.origin));
                window.post(&Vec::from_iter(origins))?;
                let epoch = window.start(&targets)?;
                self.issuer.issue(&epoch, mine().collect(), *pause, &|_| unreachable!())?;
                epoch.complete()?;
                return window.wait();
            }
            Sync::LockAll | Sync::LockAllUnchecked => {
                let epoch =
                    window.lock_all_with(if *sync == Sync::LockAll { Assert::empty() } else { Assert::NO_CHECK })?;
                self.issuer.issue(&epoch, mine().collect(), *pause, &|rank| epoch.flush(rank))?;
                epoch.unlock()?;
            }
            Sync::Shared | Sync::Exclusive => {
                for target in targets {
                    let epoch = window
                        .lock(if *sync == Sync::Shared { LockKind::Shared } else { LockKind::Exclusive }, target)?;
                    self.issuer
                        .issue(&epoch, mine().filter(|it| it.target == target).collect(), *pause, &|_| epoch.flush())?;
                    epoch.unlock()?;
                }
            }
        }
        // The target hears of the unlocks by another channel.
        all_gather(self.group, 0).map(|_| window.sync())
    }
}

impl<Offset: Copy> Issuer<'_, Offset> {
    fn compare<E: Value>(&self, found: &[E], expected: &[E], what: std::fmt::Arguments<'_>) {
        if let Some(index) = (0..expected.len()).find(|&index| found[index] != expected[index]) {
            let (seed, rank, found, expected) = (self.seed, self.rank, found[index], expected[index]);
            panic!("seed {seed}, rank {rank}: element {index} of {what} is {found:?}, not {expected:?}");
        }
    }

    /// Issues the operations, each on its thread, and then computes for a while.
    fn issue<E: Value, T: Holds<E, Offset = Offset>>(
        &self,
        epoch: &Epoch<'_, T>,
        operations: Vec<&Operation<E>>,
        pause: Duration,
        flush: Flush<'_>,
    ) -> Result<()> {
        let of_thread =
            |thread| self.issue_in_turn(epoch, operations.iter().copied().filter(|it| it.thread == thread), flush);
        let last_thread = operations.iter().map(|it| it.thread).max().unwrap_or(0);
        std::thread::scope(|threads| {
            let others = Vec::from_iter((1..=last_thread).map(|thread| threads.spawn(move || of_thread(thread))));
            of_thread(0)?;
            others.into_iter().try_for_each(|thread| thread.join().unwrap())
        })?;
        std::thread::sleep(pause);
        Ok(())
    }

    fn issue_in_turn<'o, E: Value, T: Holds<E, Offset = Offset>>(
        &self,
        epoch: &Epoch<'_, T>,
        operations: impl Iterator<Item = &'o Operation<E>>,
        flush: Flush<'_>,
    ) -> Result<()> {
        let mut requests = Vec::new();
        for operation in operations {
            requests.extend(self.start(epoch, operation, flush)?.map(|request| (operation, request)));
            if operation.flush {
                flush(operation.target)?;
            }
        }
        requests.into_iter().try_for_each(|(operation, request)| request.wait().map(|got| self.check(operation, &got)))
    }

    fn check<E: Value>(&self, Operation { kind, form, target, shapes, old, .. }: &Operation<E>, result: &[E]) {
        if matches!(kind, Kind::Get | Kind::Fetch(_) | Kind::CompareSwap(_)) {
            self.compare(result, &scatter(&shapes[2], old), format_args!("a {form:?} {kind:?} from rank {target}"));
        }
    }

    fn start<'e, E: Value, T: Holds<E, Offset = Offset>>(
        &self,
        epoch: &'e Epoch<'_, T>,
        operation: &Operation<E>,
        flush: Flush<'_>,
    ) -> Result<Option<Request<'e, E>>> {
        let &Operation { target: rank, offset, kind, form, ref shapes, ref data, ref old, .. } = operation;
        let (at, [target, from, to]) = ((self.place)(rank, offset), shapes.each_ref().map(|shape| &shape.layout));
        let (origin, mut result) = (scatter(&shapes[1], data), scatter(&shapes[2], &[]));
        match (kind, form) {
            (Kind::Put, Form::Request) => return Ok(Some(epoch.rput(origin, rank, at)?)),
            (Kind::Get, Form::Request) => return Ok(Some(epoch.rget(result, rank, at)?)),
            (Kind::Accumulate(op), Form::Request) => return Ok(Some(epoch.raccumulate(origin, rank, at, op)?)),
            (Kind::Fetch(op), Form::Request) => return Ok(Some(epoch.rget_accumulate(&origin, result, rank, at, op)?)),
            (Kind::Put, Form::Notified) => epoch.put_notify(&origin, rank, at, 0)?,
            (Kind::Get, Form::Notified) => epoch.get_notify(&mut result, rank, at, 0)?,
            (Kind::Accumulate(op), Form::Notified) => epoch.accumulate_notify(&origin, rank, at, op, 0)?,
            (Kind::Put, Form::Layouts) => epoch.put_with((&origin, from), rank, at, target)?,
            (Kind::Get, Form::Layouts) => epoch.get_with((&mut result, to), rank, at, target)?,
            (Kind::Accumulate(op), Form::Layouts) => epoch.accumulate_with((&origin, from), rank, at, target, op)?,
            (Kind::Fetch(op), Form::Layouts) => {
                epoch.get_accumulate_with((&origin, from), (&mut result, to), rank, at, target, op)?
            }
            (Kind::Put, _) => epoch.put(&origin, rank, at)?,
            (Kind::Get, _) => epoch.get(&mut result, rank, at)?,
            (Kind::Accumulate(op), _) => epoch.accumulate(&origin, rank, at, op)?,
            (Kind::Fetch(op), _) => epoch.get_accumulate(&origin, &mut result, rank, at, op)?,
            (Kind::CompareSwap(equal), _) => {
                let compare = if equal { old[0] } else { old[0].combine(Op::Sum, E::from_bits(1)) };
                result[0] = epoch.compare_and_swap(origin[0], compare, rank, at)?;
            }
            (Kind::Increment, _) => {
                epoch.get(&mut result, rank, at)?;
                flush(rank)?;
                result.iter_mut().zip(origin).for_each(|(element, more)| *element = element.combine(Op::Sum, more));
                epoch.put(&result, rank, at)?;
            }
        }
        self.check(operation, &result);
        Ok(None)
    }
}
