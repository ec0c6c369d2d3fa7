//! Post, start, complete and wait.

use loom_tests::{Data, Word, model, threads, wait};
use osc::internal::protocol::bell::Bell;
use osc::internal::protocol::flags::Flags;

/// One part of a control block.
#[derive(Default)]
pub struct Bitmap {
    words: [Word; 1],
    bell: Bell<Word>,
}

impl Bitmap {
    pub fn flags(&self) -> Flags<'_, Word> {
        Flags { words: &self.words, bell: &self.bell }
    }

    /// Waits for a rank's toggle number `epoch`, counted from 1.
    fn consume(&self, rank: usize, epoch: u64) {
        wait(&self.bell, || self.flags().get(rank) == (epoch % 2 == 1));
    }
}

#[test]
fn two_epochs_hand_the_window_back_and_forth() {
    model(3, || {
        threads(2, (Bitmap::default(), Bitmap::default(), Data::new(0)), |(posts, completes, window), rank| {
            for epoch in 1..=2 {
                if rank == 0 {
                    window.set(epoch);
                    posts.flags().toggle(0);
                    completes.consume(1, epoch);
                    assert_eq!(window.get(), 10 * epoch);
                } else {
                    posts.consume(0, epoch);
                    window.set(10 * window.get());
                    completes.flags().toggle(1);
                }
            }
        });
    });
}

#[test]
fn a_post_from_outside_the_group_does_not_start_it() {
    model(2, || {
        threads(3, (Bitmap::default(), [0; 3].map(Data::new)), |(posts, windows), rank| {
            if rank == 0 {
                for target in [1, 2] {
                    posts.consume(target, 1);
                    assert_eq!(windows[target].get(), 7);
                }
            } else {
                windows[rank].set(7);
                posts.flags().toggle(rank);
            }
        });
    });
}
