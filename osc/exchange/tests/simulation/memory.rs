//! The areas of a window, each kept twice: as the protocol has left it, and as a sequential run would have.

use osc_exchange::{Action, Run};

/// Where in a target's window an operation goes. The place decides what the model can say about it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    /// No memory: an accumulate here tells the model that its request is running.
    Marks,
    /// Shared by all origins, under the lock. The model runs whole epochs, in the order in which they end.
    Guarded,
    /// In a dynamic window, attached and detached while it is used. Its contents are not modelled.
    Transient,
    /// Never exposed.
    Hole,
    /// Needs something that a lost rank holds.
    Lost,
    /// Used by this origin alone. The model runs each operation as it is issued.
    Lane(usize),
}

/// Places start this far apart.
pub const SPACING: usize = 1 << 20;

impl Place {
    const COMMON: [Self; 5] = [Self::Marks, Self::Guarded, Self::Transient, Self::Hole, Self::Lost];

    pub fn index(self) -> usize {
        match self {
            Self::Lane(rank) => Self::COMMON.len() + rank,
            _ => Self::COMMON.iter().position(|&place| place == self).unwrap(),
        }
    }

    pub fn start(self) -> usize {
        self.index() * SPACING
    }

    pub fn of(offset: usize) -> Self {
        let index = offset / SPACING;
        Self::COMMON.get(index).copied().unwrap_or_else(|| Self::Lane(index - Self::COMMON.len()))
    }
}

/// Empty until it is first used, since most never are.
#[derive(Default)]
pub struct Area {
    pub actual: Vec<u8>,
    pub expected: Vec<u8>,
    /// In a lane, for each byte: the turn of the last operation that writes it.
    written_at: Vec<u16>,
}

impl Area {
    pub fn allocate(&mut self, size: usize) {
        if self.actual.is_empty() {
            *self = Self { actual: vec![0; size], expected: vec![0; size], written_at: vec![0; size] };
        }
    }

    pub fn note_write(&mut self, run: Run, turn: usize) {
        for block in blocks(run) {
            self.written_at[block].fill(turn.try_into().unwrap());
        }
    }

    /// The first of these bytes that is wrong, although all that write it have had their turn by `turn`.
    pub fn first_stale(&self, run: Run, turn: usize) -> Option<usize> {
        let differing = blocks(run).filter(|block| self.actual[block.clone()] != self.expected[block.clone()]);
        let is_stale = |&at: &usize| self.actual[at] != self.expected[at] && usize::from(self.written_at[at]) <= turn;
        differing.flatten().find(is_stale)
    }

    pub fn whole(&self) -> Run {
        Run::block(0, self.actual.len())
    }
}

/// The blocks of a run, as ranges of its area.
fn blocks(run: Run) -> impl Iterator<Item = std::ops::Range<usize>> {
    (0..run.count).map(move |index| {
        let start = run.start(index) as usize % SPACING;
        start..start + run.len
    })
}

/// Runs an operation on an area's bytes, and appends what it fetches.
pub fn apply(memory: &mut [u8], action: Action, run: Run, data: &[u8], fetched: &mut Vec<u8>) {
    let sent = run.len * action.sends();
    assert_eq!(data.len(), sent * run.count, "a record has data of another length");
    for (index, block) in blocks(run).enumerate() {
        let target = &mut memory[block];
        let data = &data[index * sent..][..sent];
        if action.fetches() {
            fetched.extend_from_slice(target);
        }
        match action {
            Action::Put => target.copy_from_slice(data),
            Action::CompareSwap if *target == data[run.len..] => target.copy_from_slice(&data[..run.len]),
            Action::Accumulate(operator) | Action::Fetch(operator) if operator.sends => {
                combine(target, data, operator.element.into(), operator.code[1]);
            }
            _ => {}
        }
    }
}

/// Neither commutes nor is idempotent, and gives another result if an element is split.
fn combine(target: &mut [u8], data: &[u8], element: usize, factor: u8) {
    assert!(target.len().is_multiple_of(element), "an element has been split");
    for (byte, operand) in target.iter_mut().zip(data) {
        *byte = byte.wrapping_mul(factor | 3).wrapping_add(*operand);
    }
    if element > 1 {
        for bytes in target.chunks_exact_mut(element) {
            bytes.swap(0, element - 1);
        }
    }
}
