//! Runs the engine's own protocol code under loom, which tries a model's interleavings and stale reads.
//!
//! [`Word`] stands in for a word of shared memory and [`Data`] for what the words protect. A model fails by an
//! assertion, by a race on its data, or by a deadlock, which is what a lost wake-up comes to: no sleep times out.

#![deny(unsafe_code)]

pub mod sites;
mod word;

use std::rc::Rc;

use osc::internal::protocol::bell::Bell;
pub use word::Word;

/// Plain memory. Two accesses that are not ordered, one of them a write, fail the model.
pub type Data = loom::cell::Cell<u64>;

/// Checks the executions of `body` that have up to `preemptions` forced switches between threads.
/// `LOOM_MAX_PREEMPTIONS` overrides the bound, for a deeper run.
pub fn model(preemptions: usize, body: impl Fn() + Send + Sync + 'static) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound.get_or_insert(preemptions);
    builder.check(move || {
        word::reset();
        body();
    });
    sites::report();
}

/// Runs `body` on `count` threads that share `state`, each with its number, and gives the state back.
pub fn threads<S: 'static>(count: usize, state: S, body: impl Fn(&S, usize) + Copy + 'static) -> S {
    let state = Rc::new(state);
    let spawn = |index| {
        let state = state.clone();
        loom::thread::spawn(move || body(&state, index))
    };
    let others = Vec::from_iter((1..count).map(spawn));
    body(&state, 0);
    others.into_iter().for_each(|thread| thread.join().expect("loom ends a model at its first panic"));
    Rc::into_inner(state).expect("the threads have ended")
}

/// Waits as the engine does where a bell will ring: it looks, and then sleeps.
pub fn wait(bell: &Bell<Word>, mut ready: impl FnMut() -> bool) {
    while !ready() {
        bell.sleep_unless(&mut ready, Word::sleep);
    }
}

/// Waits as the engine does where no bell will ring. Loom cannot finish a model in which two threads poll at once.
pub fn poll(mut ready: impl FnMut() -> bool) {
    while !ready() {
        loom::thread::yield_now();
    }
}
