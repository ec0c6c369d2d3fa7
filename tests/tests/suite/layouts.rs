//! Operations through layouts act as if element by element. The offsets expected are worked out here, from each
//! layout's definition.

use osc::{Layout, Op, Pair, Result, World};
use osc_tests::{Memory, Synchronisation, case, each_flavour, on_every_transport};

use crate::assert_same;

on_every_transport!(2 ranks:
    origin_target_and_result_all_differ,
    many_blocks_and_long_blocks,
    offsets_may_lie_before_the_displacement,
    pairs_through_a_stride,
    an_empty_layout_moves_nothing,
);

struct Shape {
    name: &'static str,
    layout: Layout,
    offsets: Vec<usize>,
}

fn strided(name: &'static str, first: isize, count: isize, block: isize, stride: isize) -> Result<Shape> {
    let layout = Layout::strided(count as usize, block as usize, stride)?.shift(first)?;
    let offsets = (0..count).flat_map(|index| (0..block).map(move |inner| (first + index * stride + inner) as usize));
    Ok(Shape { name, layout, offsets: offsets.collect() })
}

fn indexed(name: &'static str, blocks: &[(isize, usize)]) -> Result<Shape> {
    let offsets = blocks.iter().flat_map(|&(start, len)| start as usize..start as usize + len).collect();
    Ok(Shape { name, layout: Layout::indexed(blocks.iter().copied())?, offsets })
}

/// Each covers 24 of the first 130 elements.
fn small_shapes() -> Result<Vec<Shape>> {
    let in_box =
        |at: &usize| (1..3).contains(&(at / 30)) && (2..5).contains(&(at / 6 % 5)) && (1..5).contains(&(at % 6));
    let inner = Layout::concat([(7, Layout::strided(3, 1, -3)?), (10, Layout::indexed([(4, 2), (0, 1)])?)])?;
    Ok(vec![
        strided("contiguous", 5, 1, 24, 0)?,
        strided("column", 1, 24, 1, 5)?,
        strided("backwards", 100, 8, 3, -7)?,
        indexed("indexed", &[(90, 5), (3, 1), (60, 0), (20, 11), (31, 2), (8, 5)])?,
        Shape {
            name: "subarray",
            layout: Layout::subarray(&[4, 5, 6], &[2, 3, 4], &[1, 2, 1])?,
            offsets: (0..120).filter(in_box).collect(),
        },
        Shape {
            name: "nested",
            layout: inner.repeat(2, 20)?.repeat(2, -50)?.shift(60)?,
            offsets: [60, 80, 10, 30].into_iter().flat_map(|by| [7, 4, 1, 14, 15, 10].map(|at| by + at)).collect(),
        },
        strided("reversed", 23, 24, 1, -1)?,
    ])
}

/// Runs each operation through each triple of origin, target and result, on arrays of `len`.
fn check(world: &World, memories: &[Memory], len: usize, triples: &[[&Shape; 3]]) -> Result<()> {
    let numbered = |from: u32| Vec::from_iter(from..from + len as u32);
    let (sent, old) = (numbered(1 << 24), numbered(1));
    each_flavour!(world, u32, len, in memories, |s| {
        let (right, at) = (s.right(), s.at(s.right(), 0));
        for (turn, [origin, target, result]) in triples.iter().enumerate() {
            let (mut put, mut summed, mut fetched) = (old.clone(), old.clone(), vec![0; len]);
            for ((&from, &to), &into) in origin.offsets.iter().zip(&target.offsets).zip(&result.offsets) {
                (put[to], summed[to], fetched[into]) = (sent[from], old[to] + sent[from], old[to]);
            }
            let kind = Synchronisation::ALL[turn % 5];
            let (from, to, into) = ((&sent[..], &origin.layout), &target.layout, &result.layout);
            for call in ["put", "accumulate", "get_accumulate", "get", "rget", "scoped get"] {
                let mut found = vec![0; len];
                s.local.write(0, &old)?;
                case(format_args!("{call}: {}, {}, {}", origin.name, target.name, result.name), || {
                    s.access(world, kind, right, |epoch| match call {
                        "put" => epoch.put_with(from, right, at, to),
                        "accumulate" => epoch.accumulate_with(from, right, at, to, Op::Sum),
                        "get_accumulate" => epoch.get_accumulate_with(from, (&mut found, into), right, at, to, Op::Sum),
                        "get" => epoch.get_with((&mut found, into), right, at, to),
                        "rget" => epoch.rget_with((vec![0; len], into), right, at, to)?.wait().map(|got| found = got),
                        _ => epoch.scope(|scope| scope.get_with((&mut found, into), right, at, to)),
                    })?;
                    let after = match call {
                        "put" => &put,
                        "accumulate" | "get_accumulate" => &summed,
                        _ => &old,
                    };
                    assert_same(&s.local.to_vec(), after);
                    if call.contains("get") {
                        assert_same(&found, &fetched);
                    }
                    Ok(())
                })?;
            }
        }
        Ok(())
    })
}

/// Each shape in each role.
fn rotations(shapes: &[Shape]) -> Vec<[&Shape; 3]> {
    (0..shapes.len()).map(|first| [0, 1, 2].map(|role| &shapes[(first + role) % shapes.len()])).collect()
}

fn origin_target_and_result_all_differ(world: &World) -> Result<()> {
    check(world, Memory::ALL, 130, &rotations(&small_shapes()?))
}

fn many_blocks_and_long_blocks(world: &World) -> Result<()> {
    const COUNT: isize = 18_000;
    let ragged = Vec::from_iter((0..COUNT / 2).rev().map(|index| (4 * index + 1, 1 + index as usize % 3)));
    let shapes = [
        strided("single elements", 0, COUNT, 1, 2)?,
        strided("longer than a slot", 20_000, 2, COUNT / 2, -19_999)?,
        indexed("ragged", &ragged)?,
        strided("longer than a gathered put", 3, 30, COUNT / 30, 701)?,
    ];
    check(world, &[Memory::Allocated, Memory::DynamicHeap], 2 * COUNT as usize, &rotations(&shapes))?;
    let (long, back) = (strided("long", 1, 2, 17_000, 17_003)?, strided("long back", 17_500, 2, 17_000, -17_400)?);
    check(world, &[Memory::Heap], 35_000, &[[&long, &back, &long]])
}

fn offsets_may_lie_before_the_displacement(world: &World) -> Result<()> {
    let target = Layout::indexed([(-3, 1), (2, 2), (-1, 1)])?;
    each_flavour!(world, i16, 8, |s| {
        let (right, origin) = (s.right(), (&[1i16, 2, 3, 4][..], &Layout::contiguous(4)));
        s.local.write(0, &[10; 8])?;
        s.access(world, Synchronisation::Fence, right, |epoch| {
            epoch.accumulate_with(origin, right, s.at(right, 3), &target, Op::Sum)
        })?;
        assert_eq!(s.local.to_vec(), [11, 10, 14, 10, 10, 12, 13, 10]);
        Ok(())
    })
}

fn pairs_through_a_stride(world: &World) -> Result<()> {
    let pair = |value: f64, index: i64| Pair { value, index };
    each_flavour!(world, Pair<f64, i64>, 5, in Memory::DISTINCT, |s| {
        let (right, mut old) = (s.right(), [pair(0.0, 0); 3]);
        let (three, every_other) = (Layout::contiguous(3), Layout::strided(3, 1, 2)?);
        s.local.write(0, &[pair(1.0, 5); 5])?;
        s.access(world, Synchronisation::Pscw, right, |epoch| {
            let origin = (&[pair(2.0, 9), pair(1.0, 4), pair(0.0, 0)][..], &three);
            epoch.get_accumulate_with(origin, (&mut old, &three), right, s.at(right, 0), &every_other, Op::MaxLoc)
        })?;
        assert_eq!(old, [pair(1.0, 5); 3]);
        assert_eq!(s.local.to_vec(), [pair(2.0, 9), pair(1.0, 5), pair(1.0, 4), pair(1.0, 5), pair(1.0, 5)]);
        Ok(())
    })
}

fn an_empty_layout_moves_nothing(world: &World) -> Result<()> {
    let empty = [Layout::strided(0, 4, 9)?, Layout::strided(4, 0, -9)?, Layout::indexed([(1000, 0)])?];
    each_flavour!(world, u32, 1, |s| {
        let (right, at, mut result) = (s.right(), s.at(s.right(), 0), [5u32]);
        s.access(world, Synchronisation::LockAll, right, |epoch| {
            epoch.put_with((&[7u32], &empty[0]), right, at, &empty[1])?;
            epoch.get_accumulate_with((&[], &empty[1]), (&mut result, &empty[0]), right, at, &empty[2], Op::Sum)
        })?;
        assert_eq!((s.local.load(0)?, result), (0, [5]));
        Ok(())
    })
}
