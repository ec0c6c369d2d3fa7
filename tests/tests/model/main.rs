//! Random legal programs, on every transport and on the simulated network, against a sequential model.
//!
//! `OSC_TEST_SEED=n` starts from another seed.

mod program;
mod run;

use std::ops::Range;

use osc::{Result, World};
use osc_tests::sim::{Weather, simulate};
use osc_tests::{Transport, case, on_every_transport};

/// Each transport gets seeds of its own.
fn seeds(series: u64) -> Range<u64> {
    let first = std::env::var("OSC_TEST_SEED").map_or(0, |seed| seed.parse().expect("a number")) + 1000 * series;
    first..first + if osc_tests::full() { 168 } else { 16 }
}

fn random_programs(world: &World) -> Result<()> {
    let transport = Transport::current();
    seeds(transport as u64).try_for_each(|seed| {
        // Two windows at once: of 1 to 8 ranks, and of the rest. The order spreads both over the nodes.
        let place = world.rank() * 3 % 8;
        let group = world.split((place > (seed % 8) as i32).into(), place)?;
        case(format_args!("seed {seed}"), || run::program(&group, seed, transport != Transport::TwoNodes))
    })
}

on_every_transport!(8 ranks: random_programs);

#[test]
fn simulated() {
    for seed in seeds(99) {
        simulate(1 + (seed % 8) as i32, Weather::rough(seed), move |node| run::program(node, seed, false));
    }
}
