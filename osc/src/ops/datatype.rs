//! From what `MPI_Type_get_contents` says of a derived datatype to its [`Layout`] in bytes, for any MPI's ABI.

use smallvec::{SmallVec, smallvec};

use super::join::Joiner;
use super::layout::Layout;
use crate::{Error, Result};

/// The constructor of a derived datatype.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "the names are the standard's")]
pub enum Combiner {
    Dup,
    Contiguous,
    Vector,
    Hvector,
    Indexed,
    Hindexed,
    IndexedBlock,
    HindexedBlock,
    Struct,
    Subarray,
    Darray,
    Resized,
}

/// One MPI's values for the constants that appear among a constructor's arguments.
#[derive(Clone, Copy, Debug)]
pub struct Dialect {
    /// `MPI_ORDER_C`.
    pub order_c: i64,
    /// `MPI_DISTRIBUTE_BLOCK`.
    pub block: i64,
    /// `MPI_DISTRIBUTE_CYCLIC`.
    pub cyclic: i64,
    /// `MPI_DISTRIBUTE_DFLT_DARG`.
    pub default_argument: i64,
}

/// A datatype that a constructor was given: its bytes and its extent.
pub type Child<'a> = (&'a Layout, isize);

/// A constructor and its numeric arguments.
#[derive(Clone, Debug)]
pub struct Recipe {
    combiner: Combiner,
    /// In the order of the constructor's parameters.
    numbers: SmallVec<[i64; 16]>,
    dialect: Dialect,
}

impl Recipe {
    /// Takes the arrays of `MPI_Type_get_contents`. Only its large-count form has `counts`.
    #[inline]
    pub fn new(combiner: Combiner, integers: &[i32], addresses: &[isize], counts: &[i64], dialect: Dialect) -> Self {
        let place = match combiner {
            Combiner::Subarray => integers.len().min(1),
            Combiner::Darray => integers.len().min(3),
            _ => integers.len(),
        };
        let widen = |&integer: &i32| i64::from(integer);
        let all = (integers[..place].iter().map(widen))
            .chain(counts.iter().copied())
            .chain(addresses.iter().map(|&address| address as i64))
            .chain(integers[place..].iter().map(widen));
        // Quicker than extending it, which checks for room at each number.
        let mut numbers = smallvec![0; integers.len() + addresses.len() + counts.len()];
        let places = numbers.as_mut_slice();
        all.enumerate().for_each(|(index, number)| places[index] = number);
        Self { combiner, numbers, dialect }
    }

    /// Whether this child has a place in the type map. A structure may list one with a count of 0.
    pub fn uses(&self, child: usize) -> bool {
        self.combiner != Combiner::Struct || self.numbers.get(1 + child) != Some(&0)
    }

    /// The bytes that one item of the datatype covers, in the order of its type map.
    pub fn layout(&self, children: &[Child<'_>]) -> Result<Layout> {
        use Combiner::*;
        let mut numbers = Numbers(&self.numbers);
        if self.combiner == Struct {
            let count = numbers.count()?;
            let (lens, offsets) = (numbers.take(count)?, numbers.take(count)?);
            if children.len() != count {
                return Err(malformed());
            }
            return blocks((0..count).map(|index| (offsets[index], lens[index], children[index])), 1);
        }
        let &[child] = children else { return Err(malformed()) };
        let unit = if matches!(self.combiner, Vector | Indexed | IndexedBlock) { child.1 } else { 1 };
        match self.combiner {
            Struct | Dup | Resized => Ok(child.0.clone()),
            Contiguous => row(child, numbers.one()?),
            Vector | Hvector => {
                let (count, len, stride) = (numbers.count()?, numbers.one()?, numbers.one()?);
                row(child, len)?.repeat(count, times(stride, unit)?)
            }
            Indexed | Hindexed => {
                let count = numbers.count()?;
                let (lens, offsets) = (numbers.take(count)?, numbers.take(count)?);
                blocks(offsets.iter().zip(lens).map(|(&offset, &len)| (offset, len, child)), unit)
            }
            IndexedBlock | HindexedBlock => {
                let (count, len) = (numbers.count()?, numbers.one()?);
                let row = row(child, len)?;
                blocks(numbers.take(count)?.iter().map(|&offset| (offset, 1, (&row, 0))), unit)
            }
            Subarray => {
                let axes = numbers.count()?;
                let (sizes, subsizes, starts) = (numbers.take(axes)?, numbers.take(axes)?, numbers.take(axes)?);
                self.array(child, sizes, numbers.one()?, |axis, layout, stride| {
                    layout.repeat_in_place(unsigned(subsizes[axis])?, stride)?;
                    layout.shift_in_place(times(starts[axis], stride)?)
                })
            }
            Darray => self.distributed(child, numbers),
        }
    }

    /// Builds an array's layout from its fastest axis outwards. `pick` extends it along one axis, of this stride.
    fn array(
        &self,
        child: Child<'_>,
        sizes: &[i64],
        order: i64,
        pick: impl Fn(usize, &mut Layout, isize) -> Result<()>,
    ) -> Result<Layout> {
        let (mut layout, mut stride) = (child.0.clone(), child.1);
        for step in 0..sizes.len() {
            let axis = if order == self.dialect.order_c { sizes.len() - 1 - step } else { step };
            pick(axis, &mut layout, stride)?;
            stride = times(sizes[axis], stride)?;
        }
        Ok(layout)
    }

    /// Every distribution is cyclic, with blocks of a suitable length.
    fn distributed(&self, child: Child<'_>, mut numbers: Numbers<'_>) -> Result<Layout> {
        let (_processes, rank, axes) = (numbers.one()?, numbers.one()?, numbers.count()?);
        let (sizes, manners) = (numbers.take(axes)?, numbers.take(axes)?);
        let (arguments, grid) = (numbers.take(axes)?, numbers.take(axes)?);
        if grid.iter().any(|&processes| processes < 1) {
            return Err(malformed());
        }
        let Dialect { block, cyclic, default_argument, .. } = self.dialect;
        let along = |axis: usize, inner: Child<'_>| {
            let (size, processes) = (sizes[axis], grid[axis]);
            // The process grid is row-major, whatever the array's order.
            let place = grid[axis + 1..].iter().fold(rank, |rank, processes| rank / processes) % processes;
            let len = match (manners[axis], arguments[axis]) {
                (manner, _) if manner != block && manner != cyclic => return row(inner, size),
                (_, argument) if argument != default_argument => argument,
                (manner, _) if manner == block => (size - 1) / processes + 1,
                _ => 1,
            };
            let len = len.min(size).max(1);
            let (first, period) = (len.saturating_mul(place).min(size), len.saturating_mul(processes).min(size).max(1));
            let whole = (size - first + period - len) / period;
            let rest = (first + whole * period).min(size);
            Layout::concat([
                (times(first, inner.1)?, row(inner, len)?.repeat(unsigned(whole)?, times(period, inner.1)?)?),
                (times(rest, inner.1)?, row(inner, size - rest)?),
            ])
        };
        self.array(child, sizes, numbers.one()?, |axis, layout, stride| {
            *layout = along(axis, (layout, stride))?;
            Ok(())
        })
    }
}

/// The arguments that have not been read yet.
struct Numbers<'a>(&'a [i64]);

impl<'a> Numbers<'a> {
    fn take(&mut self, count: usize) -> Result<&'a [i64]> {
        self.0.split_off(..count).ok_or_else(malformed)
    }

    fn one(&mut self) -> Result<i64> {
        Ok(self.take(1)?[0])
    }

    fn count(&mut self) -> Result<usize> {
        unsigned(self.one()?)
    }
}

fn malformed() -> Error {
    Error::layout("the datatype's contents do not fit its combiner")
}

fn unsigned(count: i64) -> Result<usize> {
    count.try_into().map_err(|_| malformed())
}

fn times(count: i64, unit: isize) -> Result<isize> {
    let product = isize::try_from(count).ok().and_then(|count| count.checked_mul(unit));
    product.ok_or_else(|| Error::layout("an offset of the datatype overflows"))
}

fn row((layout, extent): Child<'_>, count: i64) -> Result<Layout> {
    layout.clone().repeat(unsigned(count)?, extent)
}

/// Rows given as offset, count and type.
fn blocks<'a>(rows: impl ExactSizeIterator<Item = (i64, i64, Child<'a>)>, unit: isize) -> Result<Layout> {
    let mut joiner = Joiner::with_capacity(rows.len());
    for (offset, count, child @ (layout, extent)) in rows {
        let offset = times(offset, unit)?;
        if count == 1 {
            joiner.push(offset, layout)?;
        } else if layout.as_block() == Some(0) && layout.len() as isize == extent {
            joiner.push_block(offset, unsigned(times(count, extent)? as i64)?)?;
        } else {
            joiner.push(offset, &row(child, count)?)?;
        }
    }
    joiner.finish()
}

#[cfg(test)]
mod tests {
    use super::*;

    const DIALECT: Dialect = Dialect { order_c: 0, block: 10, cyclic: 11, default_argument: -1 };

    /// The offsets covered, with a child of one byte and an extent of 2.
    fn offsets(combiner: Combiner, integers: &[i32], addresses: &[isize], counts: &[i64]) -> Result<Vec<isize>> {
        let recipe = Recipe::new(combiner, integers, addresses, counts, DIALECT);
        Ok(recipe.layout(&[(&Layout::contiguous(1), 2)])?.blocks().flatten().collect())
    }

    #[test]
    fn displacements_count_extents_or_bytes() {
        use Combiner::*;
        assert_eq!(offsets(Vector, &[2, 2, -3], &[], &[]).unwrap(), [0, 2, -6, -4]);
        assert_eq!(offsets(Hvector, &[2, 2], &[7], &[]).unwrap(), [0, 2, 7, 9]);
        assert_eq!(offsets(Indexed, &[2, 1, 2, 5, 1], &[], &[]).unwrap(), [10, 2, 4]);
        assert_eq!(offsets(Hindexed, &[], &[], &[2, 1, 2, 5, 1]).unwrap(), [5, 1, 3]);
        assert_eq!(offsets(IndexedBlock, &[2, 1, 4, 3], &[], &[]).unwrap(), [8, 6]);
        assert_eq!(offsets(Struct, &[1, 2], &[3], &[]).unwrap(), [3, 5]);
        assert_eq!(offsets(Indexed, &[2, 1, 2, 5], &[], &[]), Err(malformed()));
    }

    #[test]
    fn subarrays_follow_their_order_in_both_forms() {
        assert_eq!(offsets(Combiner::Subarray, &[2, 3, 4, 2, 1, 1, 2, 0], &[], &[]).unwrap(), [12, 20]);
        assert_eq!(offsets(Combiner::Subarray, &[2, 1], &[], &[3, 4, 2, 1, 1, 2]).unwrap(), [14, 16]);
    }

    #[test]
    fn a_distributed_array_gives_each_rank_its_cells() {
        for (size, processes, len) in (1..12).flat_map(|s| (1..5).flat_map(move |p| (1..14).map(move |l| (s, p, l)))) {
            for rank in 0..processes * 2 {
                let integers = [processes * 2, rank, 2, 11, 10, len, -1, processes, 2, 0];
                let mine = |cell: &i32| cell / 3 / len % processes == rank / 2 && cell % 3 / 2 == rank % 2;
                let expected = Vec::from_iter((0..size * 3).filter(mine).map(|cell| cell as isize * 2));
                assert_eq!(offsets(Combiner::Darray, &integers, &[], &[size.into(), 3]).unwrap(), expected);
            }
        }
    }
}
