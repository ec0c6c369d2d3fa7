//! The target bytes that a channel's unfinished records touch.
//!
//! A direct transfer and a cross-process copy are not in order with requests. Each asks here first, so that one
//! origin's operations on the same bytes take effect in the order of issue. The answer is exact: operations on other
//! bytes are never held back, however they interleave. Two reads do not conflict.

use std::collections::VecDeque;
use std::ops::Range;

use crate::ops::runs::Run;

/// Some bytes of the target, and what an operation does to them.
#[derive(Clone, Copy, Debug)]
pub struct Touch {
    /// The bytes.
    pub run: Run,
    /// Whether it may change them.
    pub writes: bool,
}

impl Touch {
    /// Whether it matters which of the two comes first. `block` is a single block.
    #[inline]
    pub fn conflicts_with(&self, block: &Touch) -> bool {
        (self.writes || block.writes) && self.run.overlaps(block.run.offset as u64, block.run.len)
    }
}

/// See the module.
#[derive(Default)]
pub(super) struct Footprint {
    /// With the number of its request, oldest first.
    touches: VecDeque<(u64, Touch)>,
    /// Holds them all, so that most questions need no search.
    hull: Range<u64>,
}

impl Footprint {
    /// Notes a record. `number` is not below that of any before it.
    #[inline(always)]
    pub(super) fn add(&mut self, number: u64, touch: Touch) {
        let span = touch.run.span();
        let Some((last_number, last)) = self.touches.back_mut() else {
            self.hull = span;
            self.touches.push_back((number, touch));
            return;
        };
        self.hull = self.hull.start.min(span.start)..self.hull.end.max(span.end);
        let alike = *last_number == number && last.writes == touch.writes && last.run.count == 1;
        if alike && touch.run.count == 1 && last.run.offset.wrapping_add_unsigned(last.run.len) == touch.run.offset {
            last.run.len += touch.run.len;
        } else {
            self.touches.push_back((number, touch));
        }
    }

    /// Forgets the records of all requests up to `number`.
    #[inline]
    pub(super) fn forget_up_to(&mut self, number: u64) {
        if self.touches.back().is_none_or(|last| last.0 <= number) {
            self.touches.clear();
        } else {
            let finished = self.touches.partition_point(|entry| entry.0 <= number);
            self.touches.drain(..finished);
        }
    }

    /// The last request below `limit` that conflicts with `block`.
    #[inline]
    pub(super) fn last_conflict(&self, block: &Touch, limit: u64) -> Option<u64> {
        let span = block.run.span();
        if span.end <= self.hull.start || self.hull.end <= span.start {
            return None;
        }
        let conflict = self.touches.iter().rfind(|(number, touch)| *number < limit && touch.conflicts_with(block));
        conflict.map(|entry| entry.0)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn touches() -> impl Strategy<Value = Touch> {
        let run = (100..140isize, 1..6usize, 1..5usize, -12..12isize);
        (run, any::<bool>()).prop_map(|((offset, len, count, stride), writes)| Touch {
            run: Run { offset, len, count, stride },
            writes,
        })
    }

    fn bytes(run: Run) -> impl Iterator<Item = isize> {
        (0..run.count).flat_map(move |index| run.start(index)..run.start(index) + run.len as isize)
    }

    proptest! {
        #[test]
        fn a_conflict_is_a_shared_byte_that_one_side_writes(
            records in prop::collection::vec(touches(), 0..12),
            asked in touches(),
            finished in 0..4u64,
            limit in 1..8u64,
        ) {
            let asked = Touch { run: Run::block(asked.run.offset, asked.run.len), ..asked };
            let numbered = || records.iter().enumerate().map(|(index, touch)| (1 + index as u64 / 3, *touch));
            let mut footprint = Footprint::default();
            for (number, touch) in numbered() {
                footprint.add(number, touch);
            }
            footprint.forget_up_to(finished);

            let shares_a_byte = |touch: &Touch| bytes(touch.run).any(|byte| bytes(asked.run).any(|other| other == byte));
            let expected = numbered()
                .filter(|(number, _)| (finished + 1..limit).contains(number))
                .filter(|(_, touch)| (touch.writes || asked.writes) && shares_a_byte(touch))
                .map(|(number, _)| number)
                .max();
            prop_assert_eq!(footprint.last_conflict(&asked, limit), expected);
        }
    }
}
