//! Which elements of a buffer or window an operation covers, and in what order.

use std::ops::Range;
use std::sync::Arc;

use smallvec::SmallVec;

use crate::{Error, Result};

/// Bounds the recursion that dropping a layout needs.
const MAX_DEPTH: u16 = 1000;

/// An ordered selection of elements: the counterpart of an MPI derived datatype.
///
/// Offsets and strides count elements, from the start of a local slice or from a target's offset. A regular layout
/// is a few words whatever its counts, and any layout is cheap to clone.
///
/// ```
/// use osc::Layout;
///
/// // The second column of a 4 x 3 matrix that is stored by rows.
/// let column = Layout::subarray(&[4, 3], &[4, 1], &[0, 1])?;
/// assert_eq!((column.len(), column.span()), (4, 1..11));
/// assert!(column.blocks().eq([1..2, 4..5, 7..8, 10..11]));
/// # Ok::<(), osc::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Layout {
    pub(super) leaf: Leaf,
    /// Repetitions of the leaf, innermost first. Each count is at least 2.
    pub(super) repeats: SmallVec<[Repeat; 2]>,
    pub(super) offset: isize,
    len: usize,
    span: Range<isize>,
    depth: u16,
}

#[derive(Clone, Debug)]
pub(super) enum Leaf {
    Block(usize),
    /// Offsets and lengths, none of them empty.
    Blocks(Arc<[(isize, usize)]>),
    /// None of them empty.
    Parts(Arc<[Layout]>),
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Repeat {
    pub(super) count: usize,
    pub(super) stride: isize,
}

fn fits<T>(value: Option<T>) -> Result<T> {
    value.ok_or_else(|| Error::layout("its size or an offset overflows"))
}

fn signed(value: usize) -> Result<isize> {
    fits(value.try_into().ok())
}

impl Layout {
    /// `len` elements in a row. A length beyond `isize::MAX`, which no buffer has, is cut to that.
    #[inline]
    pub fn contiguous(len: usize) -> Self {
        let len = len.min(isize::MAX as usize);
        Self { leaf: Leaf::Block(len), repeats: SmallVec::new(), offset: 0, len, span: 0..len as isize, depth: 0 }
    }

    /// `count` blocks of `block` elements, whose starts are `stride` apart: `MPI_Type_vector`.
    pub fn strided(count: usize, block: usize, stride: isize) -> Result<Self> {
        signed(block)?;
        Self::contiguous(block).repeat(count, stride)
    }

    /// Blocks given as `(offset, len)`, in any order: `MPI_Type_indexed`.
    pub fn indexed(blocks: impl IntoIterator<Item = (isize, usize)>) -> Result<Self> {
        let (mut merged, mut len, mut span) = (Vec::<(isize, usize)>::new(), 0isize, None::<Range<isize>>);
        for (start, size) in blocks.into_iter().filter(|block| block.1 != 0) {
            let end = fits(start.checked_add_unsigned(size))?;
            len = fits(len.checked_add_unsigned(size))?;
            span = Some(span.map_or(start..end, |span| span.start.min(start)..span.end.max(end)));
            match merged.last_mut() {
                Some(last) if last.0 + last.1 as isize == start => last.1 += size,
                _ => merged.push((start, size)),
            }
        }
        let Some((&(first, size), span)) = merged.first().zip(span) else { return Ok(Self::contiguous(0)) };
        let stride = merged.get(1).and_then(|second| second.0.checked_sub(first)).unwrap_or(0);
        if merged.windows(2).all(|pair| pair[1].1 == size && pair[1].0.checked_sub(pair[0].0) == Some(stride)) {
            return Self::strided(merged.len(), size, stride)?.shift(first);
        }
        Ok(Self { leaf: Leaf::Blocks(merged.into()), len: len as usize, span, ..Self::contiguous(0) })
    }

    /// The box of `subsizes` at `starts` in an array of `sizes` whose last index runs fastest:
    /// `MPI_Type_create_subarray` with `MPI_ORDER_C`.
    pub fn subarray(sizes: &[usize], subsizes: &[usize], starts: &[usize]) -> Result<Self> {
        if subsizes.len() != sizes.len() || starts.len() != sizes.len() {
            return Err(Error::layout("sizes, subsizes and starts differ in their number of dimensions"));
        }
        let (mut layout, mut stride) = (Self::contiguous(1), 1isize);
        for axis in (0..sizes.len()).rev() {
            let (size, subsize, start) = (sizes[axis], subsizes[axis], starts[axis]);
            if start.checked_add(subsize).is_none_or(|end| end > size) {
                return Err(Error::layout(format!("{subsize} elements from {start} leave dimension {axis} of {size}")));
            }
            let next = fits(stride.checked_mul(signed(size)?))?;
            layout = layout.repeat(subsize, stride)?.shift(start as isize * stride)?;
            stride = next;
        }
        Ok(layout)
    }

    /// Each part at its offset, one after another: `MPI_Type_create_struct`. Nesting is limited to 1,000 levels.
    pub fn concat(parts: impl IntoIterator<Item = (isize, Layout)>) -> Result<Self> {
        let parts = parts.into_iter().filter(|part| !part.1.is_empty()).map(|(offset, part)| part.shift(offset));
        let mut parts = parts.collect::<Result<Vec<_>>>()?;
        if parts.iter().all(|part| part.as_block().is_some()) {
            return Self::indexed(parts.iter().map(|part| (part.offset, part.len)));
        }
        if parts.len() == 1 {
            return Ok(parts.remove(0));
        }
        let (mut len, mut span, mut depth) = (0isize, parts[0].span(), 0);
        for part in &parts {
            len = fits(len.checked_add_unsigned(part.len))?;
            span = span.start.min(part.span.start)..span.end.max(part.span.end);
            depth = depth.max(part.depth + 1);
        }
        if depth > MAX_DEPTH {
            return Err(Error::layout(format!("it nests more than {MAX_DEPTH} deep")));
        }
        Ok(Self { leaf: Leaf::Parts(parts.into()), len: len as usize, span, depth, ..Self::contiguous(0) })
    }

    /// `count` copies of this layout, `stride` apart.
    pub fn repeat(mut self, count: usize, stride: isize) -> Result<Self> {
        if count == 0 || self.is_empty() {
            return Ok(Self::contiguous(0));
        }
        self.len = fits(signed(count)?.checked_mul(self.len as isize))? as usize;
        let reach = fits(stride.checked_mul(count as isize - 1))?;
        self.span = fits(self.span.start.checked_add(reach.min(0)))?..fits(self.span.end.checked_add(reach.max(0)))?;
        match (self.repeats.last_mut(), &mut self.leaf) {
            _ if count == 1 => {}
            (None, Leaf::Block(len)) if *len as isize == stride => *len *= count,
            (Some(inner), _) if inner.stride.checked_mul(inner.count as isize) == Some(stride) => inner.count *= count,
            _ => self.repeats.push(Repeat { count, stride }),
        }
        Ok(self)
    }

    /// This layout, moved by `offset`.
    pub fn shift(mut self, offset: isize) -> Result<Self> {
        if !self.is_empty() {
            self.span = fits(self.span.start.checked_add(offset))?..fits(self.span.end.checked_add(offset))?;
            // The span has been checked, and the sum with a leaf's own offsets lies within it.
            self.offset = self.offset.wrapping_add(offset);
        }
        Ok(self)
    }

    /// How many elements it covers.
    #[inline]
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether it covers none.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// From the lowest offset that it covers to just past the highest.
    #[inline]
    pub fn span(&self) -> Range<isize> {
        self.span.clone()
    }

    /// The offsets that it covers, in order. Neighbouring blocks may or may not be joined.
    pub fn blocks(&self) -> impl Iterator<Item = Range<isize>> + '_ {
        super::runs::Runs::new(self, 1).flat_map(|run| {
            (0..run.count).map(move |index| run.start(index)).map(move |start| start..start + run.len as isize)
        })
    }

    /// Its offset, if it is one block.
    #[inline]
    pub(crate) fn as_block(&self) -> Option<isize> {
        (matches!(self.leaf, Leaf::Block(_)) && self.repeats.is_empty()).then_some(self.offset)
    }
}

#[cfg(test)]
pub(super) mod tests {
    use proptest::prelude::*;

    use super::*;

    /// Random nested layouts, each with the offsets that it should cover.
    pub(in crate::ops) fn layouts() -> impl Strategy<Value = (Layout, Vec<isize>)> {
        let moved = |offsets: &[isize], by: isize| Vec::from_iter(offsets.iter().map(|offset| offset + by));
        let leaf = prop::collection::vec((-8..8isize, 0..5usize), 0..4).prop_map(|blocks| {
            let offsets: Vec<_> = blocks.iter().flat_map(|&(start, len)| start..start + len as isize).collect();
            (Layout::indexed(blocks).unwrap(), offsets)
        });
        leaf.prop_recursive(4, 24, 3, move |inner| {
            let repeated =
                (inner.clone(), 0..4usize, -6..9isize).prop_map(move |((layout, offsets), count, stride)| {
                    let offsets = (0..count as isize).flat_map(|index| moved(&offsets, index * stride)).collect();
                    (layout.repeat(count, stride).unwrap(), offsets)
                });
            let joined = prop::collection::vec((-9..9isize, inner), 0..4).prop_map(move |parts| {
                let offsets = parts.iter().flat_map(|(by, part)| moved(&part.1, *by)).collect();
                (Layout::concat(parts.into_iter().map(|(by, part)| (by, part.0))).unwrap(), offsets)
            });
            prop_oneof![repeated, joined]
        })
    }

    proptest! {
        #[test]
        fn covers_what_its_definition_says((layout, offsets) in layouts()) {
            let span = offsets.iter().min().zip(offsets.iter().max()).map_or(0..0, |(low, high)| *low..high + 1);
            prop_assert_eq!((layout.len(), layout.span()), (offsets.len(), span));
            prop_assert_eq!(Vec::from_iter(layout.blocks().flatten()), offsets);
        }
    }

    #[test]
    fn regular_layouts_stay_small() {
        let face = Layout::subarray(&[1 << 15; 3], &[1 << 14, 1 << 14, 1], &[1, 1, 1]).unwrap();
        assert!(matches!(face.leaf, Leaf::Block(1)) && face.repeats.len() == 2);
        let listed = Layout::indexed((0..1000).map(|index| (5 + index * 3, 2))).unwrap();
        assert!(matches!(listed.leaf, Leaf::Block(2)) && listed.repeats.len() == 1);
        assert_eq!(Layout::subarray(&[9, 4], &[2, 4], &[3, 0]).unwrap().as_block(), Some(12));
    }

    #[test]
    fn overflow_and_misfits_are_refused() {
        let mut deep = Layout::strided(2, 1, 2);
        for _ in 0..=MAX_DEPTH {
            deep = deep.and_then(|inner| Layout::concat([(0, inner), (9, Layout::contiguous(1))]));
        }
        for layout in [
            deep,
            Layout::strided(usize::MAX, 1, 1),
            Layout::strided(1, usize::MAX, 1),
            Layout::strided(3, 1, isize::MAX),
            Layout::indexed([(isize::MAX, 1)]),
            Layout::contiguous(2).shift(isize::MAX),
            Layout::subarray(&[4], &[2], &[3]),
            Layout::subarray(&[4, 4], &[2], &[0]),
            Layout::subarray(&[1 << 40; 2], &[1; 2], &[0; 2]),
        ] {
            assert!(matches!(layout, Err(Error::InvalidLayout { .. })));
        }
    }
}
