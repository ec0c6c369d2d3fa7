//! Walking layouts as runs of equally spaced blocks, alone or in step with others.

use std::ops::Range;

pub use osc_exchange::Run;
use smallvec::SmallVec;

use super::layout::{Layout, Leaf, Parts, Repeat};

/// From elements of `scale` bytes to bytes.
#[inline(always)]
fn scaled(run: Run, scale: usize) -> Run {
    let scaled = |value: isize| value.wrapping_mul(scale as isize);
    Run { offset: scaled(run.offset), len: run.len * scale, count: run.count, stride: scaled(run.stride) }
}

impl Layout {
    /// The offsets that it covers, in order. Neighbouring blocks may or may not be joined.
    pub fn blocks(&self) -> impl Iterator<Item = Range<isize>> + '_ {
        Runs::new(self, 1).flat_map(|run| {
            (0..run.count).map(move |index| run.start(index)).map(move |start| start..start + run.len as isize)
        })
    }
}

/// The runs of a layout, in bytes. Its caller has checked that the scaled span fits an `isize`;
/// the sums on the way there may wrap.
#[derive(Debug)]
pub struct Runs<'a> {
    stack: SmallVec<[Frame<'a>; 4]>,
    scale: usize,
}

#[derive(Clone, Copy, Debug)]
struct Frame<'a> {
    layout: &'a Layout,
    /// How many of the layout's repeats are still to be unrolled.
    level: usize,
    base: isize,
    next: usize,
}

impl<'a> Frame<'a> {
    #[inline]
    fn of(layout: &'a Layout, base: isize) -> Self {
        Self { layout, level: layout.repeats.len(), base: base.wrapping_add(layout.offset), next: 0 }
    }
}

impl<'a> Runs<'a> {
    /// `scale` is the size of the layout's element.
    #[inline]
    pub fn new(layout: &'a Layout, scale: usize) -> Self {
        let mut stack = SmallVec::new();
        if !layout.is_empty() {
            stack.push(Frame::of(layout, 0));
        }
        Self { stack, scale }
    }

    /// If the next runs come from a list of blocks: takes what is left of it, and gives that with the offset from which
    /// it counts. Both are in elements.
    #[inline]
    pub(super) fn take_rest_of_list(&mut self) -> (isize, &'a [(isize, usize)]) {
        match self.stack.last() {
            Some(&Frame { layout: Layout { leaf: Leaf::Blocks(blocks), .. }, level: 0, base, next }) => {
                self.stack.pop();
                (base, &blocks[next..])
            }
            _ => (0, &[]),
        }
    }
}

impl Iterator for Runs<'_> {
    type Item = Run;

    fn next(&mut self) -> Option<Run> {
        let run = loop {
            let top = self.stack.last_mut()?;
            let Frame { layout, level, base, next } = *top;
            top.next += 1;
            let repeat = level.checked_sub(1).map(|level| layout.repeats[level]);
            match (&layout.leaf, repeat) {
                (&Leaf::Block(len), _) if level <= 1 => {
                    self.stack.pop();
                    let (count, stride) = repeat.map_or((1, 0), |repeat| (repeat.count, repeat.stride));
                    break Run { offset: base, len, count, stride };
                }
                (_, Some(repeat)) if next < repeat.count => {
                    let base = base.wrapping_add(repeat.stride.wrapping_mul(next as isize));
                    self.stack.push(Frame { layout, level: level - 1, base, next: 0 });
                }
                (Leaf::Blocks(blocks), None) if next < blocks.len() => {
                    break Run::block(base.wrapping_add(blocks[next].0), blocks[next].1);
                }
                (Leaf::Parts(Parts(parts)), None) if next < parts.len() => {
                    self.stack.push(Frame::of(&parts[next], base))
                }
                _ => _ = self.stack.pop(),
            }
        };
        Some(scaled(run, self.scale))
    }
}

/// Hands out a layout's bytes in pieces of the caller's choosing.
#[derive(Debug)]
pub struct Cursor<'a> {
    runs: Runs<'a>,
    /// What is left of the present run; none if its count is 0.
    run: Run,
    /// How much of that run's first block has been taken.
    taken: usize,
}

impl<'a> Cursor<'a> {
    /// `scale` is the size of the layout's element.
    #[inline]
    pub fn new(layout: &'a Layout, scale: usize) -> Self {
        Self { runs: Runs::new(layout, scale), run: Run { count: 0, ..Run::block(0, 0) }, taken: 0 }
    }

    /// The bytes left in the present block; `None` at the end.
    #[inline]
    fn block_left(&mut self) -> Option<usize> {
        if self.run.count == 0 {
            self.run = self.runs.next()?;
        }
        Some(self.run.len - self.taken)
    }

    /// How many equally spaced pieces of `len` bytes come next. `len` is at most what is left of the block.
    #[inline]
    fn pieces(&self, len: usize) -> usize {
        if len == self.run.len { self.run.count } else { (self.run.len - self.taken) / len }
    }

    #[inline]
    fn take(&mut self, len: usize, count: usize) -> Run {
        let offset = self.run.offset.wrapping_add(self.taken as isize);
        let (mut stride, mut blocks) = (self.run.stride, count);
        if len != self.run.len {
            self.taken += len * count;
            (stride, blocks) = (len as isize, usize::from(self.taken == self.run.len));
        }
        if blocks != 0 {
            (self.run.offset, self.run.count, self.taken) = (self.run.start(blocks), self.run.count - blocks, 0);
        }
        Run { offset, len, count, stride }
    }
}

/// The next piece of each layout, all of one length and count. `None` once any has ended.
#[inline]
pub fn in_step<const N: usize>(cursors: &mut [Cursor<'_>; N]) -> Option<[Run; N]> {
    let len = cursors.iter_mut().try_fold(usize::MAX, |len, cursor| Some(len.min(cursor.block_left()?)))?;
    let count = cursors.iter().map(|cursor| cursor.pieces(len)).min()?;
    Some(cursors.each_mut().map(|cursor| cursor.take(len, count)))
}

/// Calls `each` with every piece that [`in_step`] would give of layouts of one length. `scale` is as for [`Runs`].
#[inline(always)]
pub fn for_each_in_step<const N: usize, E>(
    layouts: [&Layout; N],
    scale: usize,
    mut each: impl FnMut([Run; N]) -> Result<(), E>,
) -> Result<(), E> {
    if let Some(runs) = in_one_step(layouts, scale) {
        return each(runs);
    }
    let mut cursors = layouts.map(|layout| Cursor::new(layout, scale));
    while let Some(runs) = in_step(&mut cursors) {
        each(runs)?;
    }
    Ok(())
}

/// The only piece, if each layout is one block or has the same rows as the others. A patch of an array is like that,
/// and setting up cursors would cost more than moving a small one.
#[inline(always)]
fn in_one_step<const N: usize>(layouts: [&Layout; N], scale: usize) -> Option<[Run; N]> {
    let mut runs = [Run::block(0, 0); N];
    let mut rows = Run::block(0, layouts[0].len());
    for (run, layout) in runs.iter_mut().zip(layouts) {
        *run = match (&layout.leaf, layout.repeats.as_slice()) {
            (&Leaf::Block(len @ 1..), []) => Run::block(layout.offset, len),
            (&Leaf::Block(len), &[Repeat { count, stride }]) if rows.count == 1 || rows.count == count => {
                rows = Run { offset: layout.offset, len, count, stride };
                rows
            }
            _ => return None,
        };
    }
    for run in &mut runs {
        let stride = if run.count == 1 { rows.len as isize } else { run.stride };
        *run = scaled(Run { offset: run.offset, stride, ..rows }, scale);
    }
    Some(runs)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::super::layout::tests::layouts;
    use super::*;

    proptest! {
        #[test]
        fn layouts_in_step_pair_their_bytes_in_order(a in layouts(), b in layouts(), scale in 1..4usize) {
            let mut cursors = [Cursor::new(&a.0, scale), Cursor::new(&b.0, 1)];
            let mut pairs = Vec::new();
            while let Some([x, y]) = in_step(&mut cursors) {
                prop_assert_eq!((x.len, x.count), (y.len, y.count));
                for index in 0..x.count {
                    pairs.extend((0..x.len as isize).map(|byte| (x.start(index) + byte, y.start(index) + byte)));
                }
            }
            let bytes = a.1.iter().flat_map(|offset| offset * scale as isize..(offset + 1) * scale as isize);
            prop_assert_eq!(pairs, Vec::from_iter(bytes.zip(b.1)));
        }

        #[test]
        fn patches_of_one_length_pair_their_bytes_in_order(
            shapes in prop::array::uniform3((prop::sample::select(&[1, 2, 3, 6][..]), -7..8isize, -5..5isize)),
            scale in 1..4usize,
        ) {
            let patch = |(rows, stride, offset)| Layout::strided(rows, 6 / rows, stride).unwrap().shift(offset).unwrap();
            let (layouts, mut walked) = (shapes.map(patch), [const { Vec::new() }; 3]);
            let Ok(()) = for_each_in_step(layouts.each_ref(), scale, |runs| {
                for (run, bytes) in runs.iter().zip(&mut walked) {
                    assert_eq!((run.len, run.count), (runs[0].len, runs[0].count));
                    bytes.extend((0..run.count).flat_map(|row| run.start(row)..run.start(row) + run.len as isize));
                }
                Ok::<(), std::convert::Infallible>(())
            });
            for (layout, bytes) in layouts.iter().zip(walked) {
                let expected = layout.blocks().flat_map(|block| block.start * scale as isize..block.end * scale as isize);
                prop_assert_eq!(bytes, Vec::from_iter(expected));
            }
        }
    }
}
