//! Random legal programs, on every transport and on the simulated network, against a sequential model.
//!
//! `OSC_TEST_SEED=n` starts from another seed.

mod program;
mod run;
mod runs;

use std::ops::Range;

use osc::{Result, World};
use osc_tests::sim::{Weather, simulate};
use osc_tests::{Transport, case, on_every_transport};

use crate::run::Style;

/// Each transport gets seeds of its own.
fn seeds(series: u64, style: Style) -> Range<u64> {
    let first = std::env::var("OSC_TEST_SEED").map_or(0, |seed| seed.parse().expect("a number")) + 1000 * series;
    let (quick, full) = match style {
        Style::Mixed => (16, 168),
        Style::LongRuns => (7, 70),
    };
    first..first + if osc_tests::full() { full } else { quick }
}

fn random_programs(world: &World) -> Result<()> {
    let transport = Transport::current();
    seeds(transport as u64, Style::Mixed).try_for_each(|seed| {
        // Two windows at once: of 1 to 8 ranks, and of the rest. The order spreads both over the nodes.
        let place = world.rank() * 3 % 8;
        let group = world.split((place > (seed % 8) as i32).into(), place)?;
        case(format_args!("seed {seed}"), || run::program(&group, Style::Mixed, seed, transport != Transport::TwoNodes))
    })
}

on_every_transport!(8 ranks: random_programs);

#[test]
fn simulated() {
    for seed in seeds(99, Style::Mixed) {
        simulate(1 + (seed % 8) as i32, Weather::rough(seed), move |node| {
            run::program(node, Style::Mixed, seed, false)
        });
    }
}

mod long_runs {
    use super::*;

    fn random_programs(world: &World) -> Result<()> {
        let transport = Transport::current();
        seeds(transport as u64, Style::LongRuns).try_for_each(|seed| {
            let one_node = transport != Transport::TwoNodes;
            case(format_args!("seed {seed}"), || run::program(world, Style::LongRuns, seed, one_node))
        })
    }

    on_every_transport!(2 ranks: random_programs);

    #[test]
    fn simulated() {
        for seed in seeds(99, Style::LongRuns) {
            simulate(2, Weather::rough(seed), move |node| run::program(node, Style::LongRuns, seed, false));
        }
    }
}
