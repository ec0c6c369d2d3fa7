//! The target bytes that a request's records touch.
//!
//! The answer is exact, so operations on other bytes are never held back, however they interleave. One span would be
//! cheaper to keep, but would hold back a put between the two ends of a strided accumulate.

use std::ops::Range;

use crate::run::Touch;

#[derive(Default)]
pub(super) struct Footprint {
    touches: Vec<Touch>,
    /// Holds them all, so that most questions need no search.
    hull: Range<u64>,
}

impl Footprint {
    #[inline(always)]
    pub(super) fn add(&mut self, touch: Touch) {
        let span = touch.run.span();
        let Some(last) = self.touches.last_mut() else {
            self.hull = span;
            self.touches.push(touch);
            return;
        };
        self.hull = self.hull.start.min(span.start)..self.hull.end.max(span.end);
        let are_alike = last.writes == touch.writes && last.run.count == 1 && touch.run.count == 1;
        if are_alike && last.run.offset.wrapping_add_unsigned(last.run.len) == touch.run.offset {
            last.run.len += touch.run.len;
        } else {
            self.touches.push(touch);
        }
    }

    /// Whether any record conflicts with `block`.
    #[inline]
    pub(super) fn conflicts_with(&self, block: &Touch) -> bool {
        let span = block.run.span();
        let is_near = span.start < self.hull.end && self.hull.start < span.end;
        is_near && self.touches.iter().any(|touch| touch.conflicts_with(block))
    }

    pub(super) fn memory(&self) -> usize {
        size_of_val(&*self.touches)
    }

    pub(super) fn clear(&mut self) {
        self.touches.clear();
        self.hull = 0..0;
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::run::Run;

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
            records in prop::collection::vec(touches(), 0..6),
            asked in touches(),
        ) {
            let asked = asked.block(0);
            let mut footprint = Footprint::default();
            for &touch in &records {
                footprint.add(touch);
            }
            let shares_a_byte = |touch: &Touch| bytes(touch.run).any(|byte| bytes(asked.run).any(|other| other == byte));
            let expected = records.iter().any(|touch| (touch.writes || asked.writes) && shares_a_byte(touch));
            prop_assert_eq!(footprint.conflicts_with(&asked), expected);
        }
    }
}
