//! What is known of a decoded datatype.

use crate::Result;
use crate::ops::layout::Layout;

/// The predefined types that a datatype is made of.
#[derive(Clone, Copy, Debug)]
pub enum Elements<E> {
    /// It has no data.
    None,
    /// They are all equal to this one.
    One(E),
    /// They differ.
    Mixed,
}

impl<E: PartialEq> Elements<E> {
    /// The element, if there is just one sort.
    #[inline]
    pub fn one(self) -> Option<E> {
        if let Self::One(element) = self { Some(element) } else { None }
    }

    /// Those of both together.
    #[inline]
    pub fn and(self, other: Self) -> Self {
        match (self, other) {
            (Self::None, both) | (both, Self::None) => both,
            (Self::One(first), Self::One(second)) if first == second => Self::One(first),
            _ => Self::Mixed,
        }
    }
}

/// One item of a datatype.
///
/// Shapes and layouts are filled in where they lie, since moving one costs as much as building it.
#[derive(Clone, Debug)]
pub struct Shape<E> {
    /// The bytes that it covers, in the order of its type map.
    pub bytes: Layout,
    /// The same with the holes inside its elements, if they have any.
    pub padded: Option<Box<Layout>>,
    /// The distance to the next item.
    pub extent: isize,
    /// What it is made of.
    pub elements: Elements<E>,
    /// Whether no constructor of the program's has made it.
    pub is_predefined: bool,
    /// How many numbers and datatypes had to be read to decode it.
    pub effort: usize,
}

impl<E: Copy> Shape<E> {
    /// A derived datatype with no data.
    #[inline(always)]
    pub fn empty() -> Self {
        let bytes = Layout::contiguous(0);
        Self { bytes, padded: None, extent: 0, elements: Elements::None, is_predefined: false, effort: 0 }
    }

    /// A predefined datatype with no holes. `element` is asked only if it has any bytes.
    pub fn scalar(size: usize, extent: isize, element: impl FnOnce() -> E) -> Self {
        let elements = if size == 0 { Elements::None } else { Elements::One(element()) };
        Self { bytes: Layout::contiguous(size), padded: None, extent, elements, is_predefined: true, effort: 0 }
    }

    /// Makes it the same as `other`.
    #[inline(always)]
    pub fn copy_from(&mut self, other: &Self) {
        self.bytes.clone_from(&other.bytes);
        if self.padded.is_some() || other.padded.is_some() {
            self.padded.clone_from(&other.padded);
        }
        self.extent = other.extent;
        self.elements = other.elements;
        self.is_predefined = other.is_predefined;
        self.effort = other.effort;
    }

    /// Turns `bytes` into those of `count` items. With `whole`, elements include the holes inside them.
    #[inline(always)]
    pub fn lay_out(&mut self, count: usize, whole: bool) -> Result<()> {
        if whole && let Some(padded) = self.padded.take() {
            self.bytes = *padded;
        }
        self.bytes.repeat_in_place(count, self.extent)
    }

    /// Its size, if any number of it is one block at offset 0.
    pub fn dense_size(&self) -> Option<usize> {
        let size = self.bytes.len();
        (self.extent == size as isize && self.bytes.blocks().eq(std::iter::once(0..self.extent))).then_some(size)
    }

    /// The layout in whole elements, which reductions need.
    #[inline(always)]
    pub(super) fn whole(&self) -> &Layout {
        self.padded.as_deref().unwrap_or(&self.bytes)
    }
}
