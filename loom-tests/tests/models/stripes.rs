//! Accumulates to one element, under its line's lock, its strip's, or its block's gate.

use std::sync::atomic::Ordering::Relaxed;

use loom_tests::{Data, Word, model, poll, threads};
use osc::internal::protocol::Atom;
use osc::internal::protocol::stripes::{LINE, STRIP, Stripes};

#[derive(Clone, Copy)]
enum Update {
    Line,
    Strip,
    Block,
}

fn race(updates: [Update; 2]) {
    model(3, move || {
        let (_, sum) = threads(2, (Stripes::<Word, 2>::default(), Data::new(0)), move |(stripes, sum), rank| {
            let wait = |word: &Word| {
                poll(|| word.load(Relaxed) == 0);
                Ok::<_, ()>(())
            };
            // The element is in the second line of the block's second strip.
            let _held = match updates[rank] {
                Update::Line => stripes.line(STRIP + LINE, rank as u64 + 1, wait),
                Update::Strip => stripes.strip(STRIP, rank as u64 + 1, wait),
                Update::Block => stripes.block(0, rank as u64 + 1, wait),
            };
            sum.set(sum.get() + 1);
        });
        assert_eq!(sum.get(), 2);
    });
}

#[test]
fn line_against_line() {
    race([Update::Line, Update::Line]);
}

#[test]
fn line_against_block() {
    race([Update::Line, Update::Block]);
    race([Update::Block, Update::Line]);
}

#[test]
fn strip_against_each() {
    for other in [Update::Line, Update::Strip, Update::Block] {
        race([Update::Strip, other]);
        race([other, Update::Strip]);
    }
}

#[test]
fn block_against_block() {
    race([Update::Block, Update::Block]);
}
