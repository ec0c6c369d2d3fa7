//! Random legal programs, and what each of their operations must do.
//!
//! In a phase each target's window is cut into zones, and a zone is used in one of the ways whose outcome MPI
//! defines. So running the operations one after another, in the order of the list, gives the only right result.

use std::fmt::Debug;
use std::ops::Range;
use std::time::Duration;

use osc::{Element, Layout, Op, Rank};
use osc_tests::rng::Rng;

/// An element type, with its own arithmetic.
pub trait Value: Element + PartialEq + Debug + Send + std::marker::Sync {
    /// The operators whose order does not matter.
    const COMMUTING: &[Op];
    const COMPARABLE: bool;
    fn from_bits(bits: u64) -> Self;
    fn combine(self, op: Op, origin: Self) -> Self;
}

macro_rules! integers {
    ($($type:ty),*) => {$(
        impl Value for $type {
            const COMMUTING: &[Op] = &[
                Op::Sum, Op::Prod, Op::Min, Op::Max, Op::BitAnd, Op::BitOr, Op::BitXor,
                Op::LogicalAnd, Op::LogicalOr, Op::LogicalXor,
            ];
            const COMPARABLE: bool = true;

            fn from_bits(bits: u64) -> Self {
                if bits.is_multiple_of(7) { 0 } else { bits as Self }
            }

            fn combine(self, op: Op, origin: Self) -> Self {
                match op {
                    Op::Sum => self.wrapping_add(origin),
                    Op::Prod => self.wrapping_mul(origin),
                    Op::Min => self.min(origin),
                    Op::Max => self.max(origin),
                    Op::BitAnd => self & origin,
                    Op::BitOr => self | origin,
                    Op::BitXor => self ^ origin,
                    Op::LogicalAnd => (self != 0 && origin != 0).into(),
                    Op::LogicalOr => (self != 0 || origin != 0).into(),
                    Op::LogicalXor => ((self != 0) != (origin != 0)).into(),
                    Op::Replace => origin,
                    _ => self,
                }
            }
        }
    )*};
}

integers!(u8, i32, u64);

/// Small whole numbers, whose sums are exact in any order.
impl Value for f64 {
    const COMMUTING: &[Op] = &[Op::Sum, Op::Min, Op::Max];
    const COMPARABLE: bool = false;

    fn from_bits(bits: u64) -> Self {
        (bits as i16).into()
    }

    fn combine(self, op: Op, origin: Self) -> Self {
        match op {
            Op::Sum => self + origin,
            Op::Min => self.min(origin),
            Op::Max => self.max(origin),
            Op::Replace => origin,
            _ => self,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Sync {
    Fence,
    Pscw,
    LockAll,
    LockAllUnchecked,
    Shared,
    Exclusive,
}

impl Sync {
    pub const ALL: [Self; 6] =
        [Self::Fence, Self::Pscw, Self::LockAll, Self::LockAllUnchecked, Self::Shared, Self::Exclusive];
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Put,
    Get,
    Accumulate(Op),
    Fetch(Op),
    /// Whether the comparison is to succeed.
    CompareSwap(bool),
    /// Get, add, put: right only if the lock excludes.
    Increment,
}

/// Which call of the API makes the operation.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Form {
    Blocking,
    Request,
    Notified,
    Layouts,
}

/// A layout, and the elements that it selects, worked out separately.
pub struct Shape {
    pub layout: Layout,
    pub indices: Vec<usize>,
    pub room: usize,
}

pub struct Operation<E> {
    pub origin: Rank,
    /// Which of the origin's threads issues it.
    pub thread: usize,
    pub target: Rank,
    pub offset: usize,
    pub kind: Kind,
    pub form: Form,
    /// Of the target, the origin and the result.
    pub shapes: [Shape; 3],
    pub data: Vec<E>,
    /// What it must fetch.
    pub old: Vec<E>,
    /// Whether a flush must follow, because the next operation conflicts with it.
    pub flush: bool,
}

pub struct Phase<E> {
    pub sync: Sync,
    /// How long an origin computes before the closing call.
    pub pause: Duration,
    pub operations: Vec<Operation<E>>,
}

/// The windows as they must be, and the source of the next phase.
pub struct Model<E> {
    pub memory: Vec<Vec<E>>,
    pub rng: Rng,
}

fn contiguous(len: usize) -> Shape {
    Shape { layout: Layout::contiguous(len), indices: (0..len).collect(), room: len }
}

/// `len` distinct elements of `0..room`.
fn shape(rng: &mut Rng, len: usize, room: usize) -> Shape {
    let (layout, blocks): (_, Vec<Range<usize>>) = match rng.below(3) {
        _ if len == 0 => return contiguous(0),
        0 => return contiguous(len),
        1 => {
            let count = (1..=1 + rng.below(len)).rfind(|count| len.is_multiple_of(*count)).unwrap_or(1);
            let block = len / count;
            let step = block + rng.below((room - len) / count + 1);
            let (first, stride) =
                if rng.one_in(3) { ((count - 1) * step, -(step as isize)) } else { (0, step as isize) };
            let starts = (0..count as isize).map(|index| first.wrapping_add_signed(index * stride));
            let layout = Layout::strided(count, block, stride).and_then(|layout| layout.shift(first as isize));
            (layout, starts.map(|start| start..start + block).collect())
        }
        _ => {
            let (mut blocks, mut left, mut slack, mut at) = (Vec::new(), len, room - len, 0);
            while left != 0 {
                let (gap, block) = (rng.below(slack / 2 + 1), 1 + rng.below(left.min(1 + len / 3)));
                blocks.push(at + gap..at + gap + block);
                (left, slack, at) = (left - block, slack - gap, at + gap + block);
            }
            rng.shuffle(&mut blocks);
            (Layout::indexed(blocks.iter().map(|block| (block.start as isize, block.len()))), blocks)
        }
    };
    Shape { layout: layout.unwrap(), indices: blocks.into_iter().flatten().collect(), room }
}

impl<E: Value> Model<E> {
    pub fn new(mut rng: Rng, ranks: Rank) -> Self {
        // One large window takes operations past every size at which a transport changes its ways.
        let large = rng.one_in(3).then(|| rng.below(ranks as usize));
        let window = |rank| {
            let most =
                if large == Some(rank) { (300 << 10) / size_of::<E>().max(4) } else { rng.pick(&[1, 9, 200, 1500]) };
            (0..rng.below(most)).map(|_| E::from_bits(rng.bits())).collect()
        };
        Self { memory: (0..ranks as usize).map(window).collect(), rng }
    }

    /// Makes up a phase, and runs it on the model.
    pub fn phase(&mut self) -> Phase<E> {
        let sync = self.rng.pick(&Sync::ALL);
        let mut phase = Phase { sync, pause: Duration::ZERO, operations: Vec::new() };
        for target in 0..self.memory.len() {
            let len = self.memory[target].len();
            let mut cuts = Vec::from_iter((0..self.rng.below(4)).map(|_| self.rng.below(len + 1)).chain([0, len]));
            cuts.sort_unstable();
            cuts.windows(2).for_each(|zone| self.use_zone(&mut phase, target as Rank, zone[0]..zone[1]));
        }
        phase
    }

    fn use_zone(&mut self, phase: &mut Phase<E>, target: Rank, zone: Range<usize>) {
        let (ranks, passive) = (self.memory.len(), !matches!(phase.sync, Sync::Fence | Sync::Pscw));
        let (usage, owner, common) = (self.rng.below(5), self.rng.below(ranks), self.rng.pick(E::COMMUTING));
        for step in 0..self.rng.below(if zone.len() > 5000 { 3 } else { 8 }) {
            let rng = &mut self.rng;
            let op = if rng.one_in(3) { rng.pick(&[Op::Replace, Op::NoOp]) } else { rng.pick(E::COMMUTING) };
            let atomic = match rng.below(5) {
                0 if E::COMPARABLE && !zone.is_empty() => Kind::CompareSwap(rng.one_in(2)),
                1 | 2 if op != Op::NoOp => Kind::Accumulate(op),
                _ => Kind::Fetch(op),
            };
            let (origin, kind, flush) = match usage {
                0 => (rng.below(ranks), Kind::Get, false),
                1 if phase.sync == Sync::Exclusive => (rng.below(ranks), Kind::Increment, true),
                1 | 2 => (rng.below(ranks), Kind::Accumulate(common), false),
                // Accumulates from one origin keep their order with no flush.
                3 => (owner, atomic, false),
                _ if passive => (owner, rng.pick(&[Kind::Put, Kind::Put, Kind::Get, atomic]), true),
                _ if step == 0 => (owner, Kind::Put, false),
                _ => return,
            };
            let operation = self.operate([origin as Rank, target], &zone, kind, passive);
            phase.operations.push(Operation { flush, ..operation });
        }
    }

    fn operate(&mut self, ranks: [Rank; 2], zone: &Range<usize>, kind: Kind, passive: bool) -> Operation<E> {
        let rng = &mut self.rng;
        let (len, form) = match (kind, rng.pick(&[Form::Blocking, Form::Request, Form::Notified, Form::Layouts])) {
            (Kind::CompareSwap(_), _) => (1, Form::Blocking),
            (Kind::Increment, _) => (zone.len(), Form::Blocking),
            (kind, form) => {
                let most = if rng.one_in(3) { zone.len().min(3) } else { zone.len() };
                let legal =
                    (passive || form != Form::Request) && !matches!((kind, form), (Kind::Fetch(_), Form::Notified));
                (rng.below(most + 1), if legal { form } else { Form::Layouts })
            }
        };
        let offset = zone.start + rng.below((zone.len() - len) / 2 + 1);
        self.apply(ranks, offset..zone.end, len, kind, form)
    }

    /// Makes up an operation on `len` elements of `room`, from its start unless it has layouts, and runs it.
    pub fn apply(
        &mut self,
        [origin, target]: [Rank; 2],
        room: Range<usize>,
        len: usize,
        kind: Kind,
        form: Form,
    ) -> Operation<E> {
        let (rng, offset) = (&mut self.rng, room.start);
        let shapes = [room.len(), 2 * len, len + 5]
            .map(|room| if form == Form::Layouts { shape(rng, len, room) } else { contiguous(len) });
        let data = Vec::from_iter((0..len).map(|_| E::from_bits(rng.bits())));
        let update = |(&index, &value): (&usize, &E)| {
            let element = &mut self.memory[target as usize][offset + index];
            let op = match kind {
                Kind::Put | Kind::CompareSwap(true) => Op::Replace,
                Kind::Get | Kind::CompareSwap(false) => Op::NoOp,
                Kind::Accumulate(op) | Kind::Fetch(op) => op,
                Kind::Increment => Op::Sum,
            };
            std::mem::replace(element, element.combine(op, value))
        };
        let old = shapes[0].indices.iter().zip(&data).map(update).collect();
        Operation { origin, thread: 0, target, offset, kind, form, shapes, data, old, flush: false }
    }
}
