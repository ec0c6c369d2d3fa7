//! Phases in which threads issue long runs of operations to one target, with no flush.
//!
//! Each thread has a zone to itself, where its operations overlap freely. Their order of issue alone decides the
//! outcome. Lengths lie on both sides of each size at which a transport changes its ways.

use std::ops::Range;
use std::time::Duration;

use osc::{Op, Rank};
use osc_tests::rng::Rng;

use crate::program::{Form, Kind, Model, Operation, Phase, Sync, Value};

/// In bytes: what a provider injects; the smallest bounce buffer; what is gathered into messages; a simulated message;
/// a copied write; a mailbox slot; cross-process copy and a simulated transfer; a message; and four of them, which is
/// what may share one reply.
const THRESHOLDS: [usize; 12] =
    [64, 128, 512, 2048, 3968, 8192, 16 << 10, 20 << 10, 32 << 10, 65_152, 64 << 10, 4 * 65_152];

const WINDOW_BYTES: usize = 640 << 10;

/// A run ends after this many bytes, or operations.
const RUN_BYTES: usize = 400 << 10;
const RUN_LENGTH: usize = 150;

impl<E: Value> Model<E> {
    /// Windows with room for the longest operations.
    pub fn with_large_windows(mut rng: Rng, ranks: Rank) -> Self {
        let mut window = |_| (0..WINDOW_BYTES / size_of::<E>()).map(|_| E::from_bits(rng.bits())).collect();
        Self { memory: (0..ranks).map(&mut window).collect(), rng }
    }

    /// Makes up such a phase, and runs it on the model.
    pub fn phase_of_runs(&mut self) -> Phase<E> {
        let sync = self.rng.pick(&Sync::ALL);
        let pause = Duration::from_millis(self.rng.pick(&[0, 1, 10]));
        let mut phase = Phase { sync, pause, operations: Vec::new() };
        let (ranks, zones) = (self.memory.len(), 1 + self.rng.below(3));
        let (target, first_origin) = (self.rng.below(ranks), self.rng.below(ranks));
        let len = self.memory[target].len() / zones;
        for thread in 0..zones {
            // Mostly they are threads of one rank, and so share its batches.
            let origin = if self.rng.one_in(4) { self.rng.below(ranks) } else { first_origin };
            let run = self.run([origin as Rank, target as Rank], thread * len..(thread + 1) * len);
            phase.operations.extend(run.into_iter().map(|operation| Operation { thread, ..operation }));
        }
        phase
    }

    fn run(&mut self, ranks: [Rank; 2], zone: Range<usize>) -> Vec<Operation<E>> {
        // A fetch that blocks sends what has gathered, so some runs have none.
        let fetches = self.rng.pick(&[0, 1, 4]);
        let short_ones = self.rng.pick(&[1, 5, 9]);
        let (mut run, mut bytes) = (Vec::new(), 0);
        while bytes < RUN_BYTES && run.len() < RUN_LENGTH {
            let rng = &mut self.rng;
            let len = if rng.below(10) < short_ones {
                1 + rng.below(9)
            } else {
                (rng.pick(&THRESHOLDS) / size_of::<E>() + rng.below(3) - 1).min(zone.len())
            };
            let op = rng.pick(&[Op::Replace, E::COMMUTING[0], E::COMMUTING[1]]);
            let kind = match (rng.below(10) < fetches, rng.below(5)) {
                (false, 0..3) => Kind::Put,
                (false, _) => Kind::Accumulate(op),
                (true, 0..3) => Kind::Get,
                (true, 3) if E::COMPARABLE => Kind::CompareSwap(rng.one_in(2)),
                (true, _) => Kind::Fetch(op),
            };
            let (len, form) = match (kind, rng.below(12)) {
                (Kind::CompareSwap(_), _) => (1, Form::Blocking),
                (Kind::Put | Kind::Get | Kind::Accumulate(_), 0) => (len, Form::Notified),
                (_, 0..5) => (len, Form::Layouts),
                (Kind::Get | Kind::Fetch(_), 5..10) | (_, 5) => (len, Form::Request),
                _ => (len, Form::Blocking),
            };
            // Many start near the zone's start, so that they overlap.
            let room = zone.len() - len;
            let reach = if rng.one_in(2) { room.min(20) } else { room };
            let offset = zone.start + rng.below(reach + 1);
            bytes += len * size_of::<E>();
            run.push(self.apply(ranks, offset..zone.end, len, kind, form));
        }
        run
    }
}
