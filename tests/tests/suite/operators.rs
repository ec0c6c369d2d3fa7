//! Every operator on every element type, against a plain model. A dynamic window holds any type at any byte.

use std::fmt::Debug;

use bytemuck::{bytes_of, cast_slice};
use osc::{Address, Complex, Dynamic, Element, Error, Op, Pair, Result, World};
use osc_tests::{Memory, Subject, Synchronisation, case, on_every_transport, with_dynamic};

use crate::{assert_refused, assert_same};

on_every_transport!(2 ranks: every_operator_on_every_type);

#[rustfmt::skip]
const OPS: [Op; 14] = [
    Op::Sum, Op::Prod, Op::Min, Op::Max, Op::LogicalAnd, Op::LogicalOr, Op::LogicalXor,
    Op::BitAnd, Op::BitOr, Op::BitXor, Op::MinLoc, Op::MaxLoc, Op::Replace, Op::NoOp,
];

/// The names in `Error::UnsupportedOp`, in the order of `OPS`.
#[rustfmt::skip]
const NAMES: [&str; 14] = [
    "Sum", "Prod", "Min", "Max", "LogicalAnd", "LogicalOr", "LogicalXor",
    "BitAnd", "BitOr", "BitXor", "MinLoc", "MaxLoc", "Replace", "NoOp",
];

struct Model<E> {
    name: &'static str,
    samples: Vec<E>,
    /// What an operator makes of the target's element and the origin's, if it applies.
    combine: fn(Op, E, E) -> Option<E>,
    comparable: bool,
}

macro_rules! integer {
    ($type:ty, $name:literal) => {
        Model::<$type> {
            name: $name,
            samples: vec![0, 1, 2, 0x55, <$type>::MAX, <$type>::MIN, !0, <$type>::MAX / 3, <$type>::MAX / 2 + 1],
            combine: |op, t, o| {
                Some(match op {
                    Op::Sum => t.wrapping_add(o),
                    Op::Prod => t.wrapping_mul(o),
                    Op::Min => t.min(o),
                    Op::Max => t.max(o),
                    Op::LogicalAnd => (t != 0 && o != 0).into(),
                    Op::LogicalOr => (t != 0 || o != 0).into(),
                    Op::LogicalXor => ((t == 0) != (o == 0)).into(),
                    Op::BitAnd => t & o,
                    Op::BitOr => t | o,
                    Op::BitXor => t ^ o,
                    _ => return None,
                })
            },
            comparable: true,
        }
    };
}

macro_rules! float {
    ($type:ty, $name:literal) => {
        Model::<$type> {
            name: $name,
            samples: vec![
                0.0,
                -0.0,
                1.5,
                -2.25,
                <$type>::MAX,
                <$type>::MIN_POSITIVE / 2.0,
                <$type>::INFINITY,
                <$type>::NAN,
            ],
            combine: |op, t, o| match op {
                Op::Sum => Some(t + o),
                Op::Prod => Some(t * o),
                Op::Min if o < t => Some(o),
                Op::Max if o > t => Some(o),
                Op::Min | Op::Max => Some(t),
                _ => None,
            },
            comparable: false,
        }
    };
}

macro_rules! complex {
    ($type:ty, $name:literal) => {
        Model::<Complex<$type>> {
            name: $name,
            samples: [(0.0, 0.0), (1.0, 0.0), (0.0, 1.0), (1.5, -2.0), (-3.0, 0.25)]
                .map(|(re, im)| Complex { re, im })
                .into(),
            combine: |op, t, o| match op {
                Op::Sum => Some(Complex { re: t.re + o.re, im: t.im + o.im }),
                Op::Prod => Some(Complex { re: t.re * o.re - t.im * o.im, im: t.re * o.im + t.im * o.re }),
                _ => None,
            },
            comparable: false,
        }
    };
}

macro_rules! pair {
    ($value:ty, $index:ty, $name:literal) => {
        Model::<Pair<$value, $index>> {
            name: $name,
            samples: [(1i8, 3i8), (1, -2), (1, 7), (-4, 9), (5, 0)]
                .map(|(value, index)| Pair { value: value.into(), index: index.into() })
                .into(),
            combine: |op, t, o| match op {
                Op::MinLoc => Some(if (o.value, o.index) < (t.value, t.index) { o } else { t }),
                Op::MaxLoc => Some(if (-o.value, o.index) < (-t.value, t.index) { o } else { t }),
                _ => None,
            },
            comparable: false,
        }
    };
}

type Bytes<'a> = Subject<'a, Dynamic, u8>;

fn every_operator_on_every_type(world: &World) -> Result<()> {
    [Memory::DynamicBuffer, Memory::DynamicHeap].into_iter().try_for_each(|memory| {
        with_dynamic::<u8>(world, memory, 1 << 16, &mut |s| {
            macro_rules! check {
                ($($class:ident $arguments:tt),*) => {$(check(world, s, $class!$arguments)?;)*};
            }
            check! {
                integer(i8, "i8"), integer(u8, "u8"), integer(i16, "i16"), integer(u16, "u16"),
                integer(i32, "i32"), integer(u32, "u32"), integer(i64, "i64"), integer(u64, "u64"),
                integer(i128, "i128"), integer(u128, "u128"), integer(isize, "i64"), integer(usize, "u64"),
                float(f32, "f32"), float(f64, "f64"), complex(f32, "complex f32"), complex(f64, "complex f64"),
                pair(i32, i32, "pairs of i32"), pair(i64, i64, "pairs of i64"),
                pair(f32, f32, "pairs of f32"), pair(f64, f64, "pairs of f64"),
                pair(f32, i32, "pairs of f32 and i32"), pair(f64, i64, "pairs of f64 and i64")
            }
            let combine =
                |op, t: Address, o: Address| (integer!(u64, "").combine)(op, t.into(), o.into()).map(Address::from);
            check(world, s, Model { name: "u64", samples: vec![Address::NULL, 4096.into()], combine, comparable: true })
        })
    })
}

/// Equal bits, or both NaN, whose bits are not specified.
#[track_caller]
fn assert_alike<E: Element + PartialEq + Debug>(found: &[E], expected: &[E], what: impl Debug) {
    let is_nan = |value: &E| value.ne(value);
    let alike = |(found, expected)| bytes_of(found) == bytes_of(expected) || is_nan(found) && is_nan(expected);
    assert!(found.iter().zip(expected).all(alike), "{what:?} gave {found:?}, not {expected:?}");
}

/// Each operator gets a row, of every pair of samples twice and then two elements, at an offset that is often odd.
fn check<E: Element + PartialEq + Debug>(world: &World, s: &Bytes<'_>, model: Model<E>) -> Result<()> {
    let Model { name, samples, combine, comparable } = model;
    let (count, right) = (samples.len().pow(2), s.right());
    let old = Vec::from_iter((0..2 * count + 2).map(|index| samples[index % samples.len()]));
    let sent = Vec::from_iter((0..2 * count + 2).map(|index| samples[(index / samples.len() + 1) % samples.len()]));
    let start = |row: usize, index: usize| row * (size_of_val(&*old) + 1) + index * size_of::<E>();
    let combine = |op, t, o| match op {
        Op::Replace => Some(o),
        Op::NoOp => Some(t),
        _ => combine(op, t, o),
    };
    case(std::any::type_name::<E>(), || {
        (0..=OPS.len()).try_for_each(|row| s.local.write(start(row, 0), cast_slice(&old)))?;
        s.access(world, Synchronisation::Fence, right, |epoch| {
            for (row, op) in OPS.into_iter().enumerate() {
                let (at, mut fetched) = (|index| s.at(right, start(row, index)), vec![E::zeroed(); count + 1]);
                let outcomes = [
                    epoch.accumulate(&sent[..count], right, at(0), op),
                    epoch.get_accumulate(&sent[count..2 * count], &mut fetched[..count], right, at(count), op),
                    epoch.fetch_and_op(sent[2 * count], right, at(2 * count), op).map(|was| fetched[count] = was),
                    epoch.accumulate(&sent[2 * count + 1..], right, at(2 * count + 1), op),
                ];
                if combine(op, old[0], old[0]).is_some() {
                    outcomes.into_iter().collect::<Result<()>>()?;
                    assert_alike(&fetched, &old[count..=2 * count], op);
                } else {
                    let refusal = Error::UnsupportedOp { op: NAMES[row], element: name };
                    outcomes.into_iter().for_each(|outcome| assert_refused(outcome, refusal.clone()));
                    assert!(cast_slice::<E, u8>(&fetched).iter().all(|&byte| byte == 0));
                }
            }
            // The first matches, and the second does not.
            for index in 0..2 {
                let was = epoch.compare_and_swap(old[count - 1], old[0], right, s.at(right, start(OPS.len(), index)));
                if comparable {
                    assert_eq!(was?, old[index]);
                } else {
                    assert_refused(was, Error::UnsupportedOp { op: "compare-and-swap", element: name });
                }
            }
            Ok(())
        })?;
        let mut found = old.clone();
        for (row, op) in OPS.into_iter().enumerate() {
            s.local.read(start(row, 0), bytemuck::cast_slice_mut(&mut found))?;
            assert_alike(
                &found,
                &Vec::from_iter(old.iter().zip(&sent).map(|(&t, &o)| combine(op, t, o).unwrap_or(t))),
                op,
            );
        }
        s.local.read(start(OPS.len(), 0), bytemuck::cast_slice_mut(&mut found))?;
        assert_same(&found[..2], &[old[if comparable { count - 1 } else { 0 }], old[1]]);
        Ok(())
    })
}
