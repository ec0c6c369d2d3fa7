//! The protocol between nodes, on a simulated network that delays, reorders, refuses, loses and repeats.

mod closing;
mod failing;
mod forged;
mod futures;
mod gathering;
mod issuing;
mod keys;
mod locals;
mod losses;
mod order;
mod refused;
mod traffic;

use osc::internal::{Memory, Spec};
use osc::{Rank, Result};
use osc_tests::sim::{Node, Weather, simulate};

/// Runs `body` under several seeds, and under more until the network has reordered something.
fn in_rough_weather(ranks: Rank, body: fn(&Node) -> Result<()>) {
    let overtakings: u64 = [Weather::rough(1), Weather::rough(2), Weather::stormy(3)]
        .map(|weather| simulate(ranks, weather, body))
        .iter()
        .sum();
    // Threads run in real time, so a seed does not decide whether a few messages meet on their way.
    let reorders = |seed| simulate(ranks, Weather::rough(seed), body) > 0;
    assert!(overtakings > 0 || (4..40).any(reorders), "nothing was reordered");
}

/// A window of one `u64`, for cases that call the engine as the C library does.
fn one_cell() -> Spec {
    Spec {
        tag: 0,
        memory: Memory::Allocate { len: 8 },
        unit: 8,
        align: 8,
        element: "u64".into(),
        counters: 0,
        lenient: false,
        name: String::new(),
    }
}
