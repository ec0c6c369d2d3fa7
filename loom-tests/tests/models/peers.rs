//! The first use of a peer, in the array and in the hash map.

use std::cell::Cell;
use std::rc::Rc;

use loom_tests::{Data, Word, model, threads};
use osc::internal::Peers;

/// Who made it, and a count of the peers that exist.
type Peer = (Data, Rc<()>);

/// With a threshold of 1, ranks 0 and 1 share a word of the array.
const THRESHOLDS: [usize; 2] = [2, 1];

fn cache(threshold: usize) -> Peers<Peer, Word> {
    let peers = Peers::new(2, threshold);
    // Loom cannot see the map's lock, so the map's words are made before the threads.
    (0..2).for_each(|rank| assert!(peers.get_or_make(rank, || Err(())).is_err()));
    peers
}

fn maker(peers: &Peers<Peer, Word>, rank: i32, me: u64, live: &Rc<()>) -> u64 {
    peers.get_or_make(rank, || Ok::<_, ()>((Data::new(me), live.clone()))).unwrap().0.get()
}

#[test]
fn racing_first_uses_agree_and_leak_nothing() {
    for threshold in THRESHOLDS {
        model(4, move || {
            let state = (cache(threshold), Rc::new(()), <[Cell<u64>; 2]>::default());
            let (peers, live, seen) =
                threads(2, state, |(peers, live, seen), me| seen[me].set(maker(peers, 1, me as u64, live)));
            assert_eq!((seen[0].get(), Rc::strong_count(&live)), (seen[1].get(), 2));
            drop(peers);
            assert_eq!(Rc::strong_count(&live), 1);
        });
    }
}

#[test]
fn the_fast_path_sees_a_whole_peer_of_the_right_rank_or_none() {
    for threshold in THRESHOLDS {
        model(4, move || {
            threads(2, (cache(threshold), Rc::new(())), |(peers, live), me| match me {
                0 => assert!(peers.cached(1).is_none_or(|peer| peer.0.get() == 1)),
                _ => [1, 0].into_iter().for_each(|rank| _ = maker(peers, rank, rank as u64, live)),
            });
        });
    }
}
