//! Memory for each rank, and what creation, a fence and `lock_all` exchange, as the simulated job grows.
//!
//! It is alone in its program because it counts the process's allocations. `OSC_TEST_FULL=1` goes up to 1,024 ranks.
//! Each is two threads, so larger jobs are left to the protocol's own test, in virtual time.

use std::sync::mpsc;

use osc::{Op, Rank, Window};
use osc_tests::counting::Counting;
use osc_tests::sim::{Node, Weather, simulate};

#[global_allocator]
static ALLOCATOR: Counting = Counting::new();

/// The bytes that the process has allocated, while all ranks stand still.
fn live(node: &Node) -> usize {
    node.barrier();
    let bytes = ALLOCATOR.live();
    node.barrier();
    bytes
}

/// Checks that a later window of the same ranks costs no more than a constant.
fn check_later_window(node: &Node) -> osc::Result<()> {
    let (before, gathered_at_first) = (live(node), node.gathered());
    let window = Window::<u64>::allocate(node, 2)?;
    let (bytes, gathered) = ((live(node) - before) / node.size as usize, node.gathered() - gathered_at_first);
    // The table of peers stops growing at 256 ranks.
    assert!(gathered <= 256 && bytes <= 3072 + 8 * 256, "{} ranks: {gathered} bytes gathered, {bytes} kept", node.size);
    let traffic = node.traffic(|| {
        let epoch = window.lock_all()?;
        node.barrier();
        epoch.unlock()
    })?;
    assert!(traffic.requests == 0 || node.size == 4, "{} ranks: lock_all makes {traffic:?}", node.size);
    if node.rank == 0 {
        println!(
            "{:5} ranks: {gathered_at_first} bytes gathered, and for a later window {gathered}; it keeps {bytes}",
            node.size
        );
    }
    Ok(window.free()?)
}

/// The private bytes of a window for each rank, after exchanges with two neighbours.
fn measure(ranks: Rank) -> usize {
    const FENCES: u64 = 3;
    let (report, reports) = mpsc::channel();
    // A timer that sent a batch early would change the counts.
    let weather = Weather { gathering: Weather::CALM.gathering, ..Weather::rough(ranks as u64) };
    simulate(ranks, weather, move |node| {
        let before = live(node);
        let window = Window::<u64>::allocate(node, 2)?;
        let mut epoch = window.fence()?;
        let (left, right) = ((node.rank + ranks - 1) % ranks, (node.rank + 1) % ranks);
        let traffic = node.traffic(|| {
            (0..FENCES).try_for_each(|_| {
                epoch.accumulate(&[node.rank as u64], left, 1, Op::Sum)?;
                epoch.accumulate(&[node.rank as u64], right, 0, Op::Sum)?;
                epoch.fence()
            })
        })?;
        assert_eq!(window.local().to_vec(), [FENCES * left as u64, FENCES * right as u64]);
        // A message that was refused may leave just before or after the counting, but no fence can end without it.
        // The first round rides with the request to the right.
        let rounds = u64::from(ranks.ilog2()) - 1;
        assert!(traffic.barriers.abs_diff(FENCES * rounds) <= rounds, "{ranks} ranks: {traffic:?}");
        assert_eq!((traffic.requests, traffic.others, traffic.transfers), (2 * FENCES, 0, 0));
        epoch.close()?;
        let bytes = (live(node) - before) / ranks as usize;
        let barriers = node.all_gather(traffic.barriers).iter().sum::<u64>() as f64 / (FENCES * ranks as u64) as f64;
        assert_eq!(barriers.round(), rounds as f64);
        if node.rank == 0 {
            println!("{ranks:5} ranks: {barriers:4.1} messages per rank and fence, {bytes:6} private bytes per rank");
            report.send(bytes).unwrap();
        }
        check_later_window(node)?;
        Ok(window.free()?)
    });
    reports.recv().unwrap()
}

#[test]
fn a_fence_is_logarithmic_and_memory_nearly_so() {
    let mut sizes = vec![4, 16, 64, 256];
    if osc_tests::full() {
        sizes.push(1024);
    } else {
        osc_tests::skip("1,024 ranks are slow: set OSC_TEST_FULL=1");
    }
    for ranks in sizes {
        // A peer for each partner in the barrier, and a few bytes of the address table for each rank.
        let (bytes, allowed) = (measure(ranks), 8192 + 3072 * ranks.ilog2() as usize + 8 * ranks as usize);
        assert!(bytes <= allowed, "{ranks} ranks take {bytes} bytes each");
    }
}
