//! Threads of one process that open epochs at once.

use std::cell::Cell;

use loom_tests::{Word, model, threads};
use osc::internal::protocol::epoch::{Access, Epoch, Mode, Target};

#[derive(Default)]
struct Window {
    epoch: Epoch<Word>,
    targets: [Target<Word>; 2],
}

impl Window {
    fn lock(&self, rank: usize) -> bool {
        self.epoch.claim_target(&self.targets[rank]).map(|()| self.targets[rank].set(Access::Shared)).is_ok()
    }

    fn any_locked(&self) -> bool {
        self.targets.iter().any(|target| target.get() != Access::None)
    }

    fn lock_all(&self) -> bool {
        self.epoch.claim(Mode::Closed, || self.any_locked()).map(|_| self.epoch.set(Mode::LockAll)).is_ok()
    }
}

/// The modes in which no epoch is open.
const IDLE: [Mode; 3] = [Mode::Closed, Mode::Fenced, Mode::Locks];

/// Makes two calls at once from each of `modes`, and shows `check` which succeeded.
fn race(modes: &[Mode], calls: [fn(&Window) -> bool; 2], check: fn(&Window, [bool; 2])) {
    for &mode in modes {
        model(4, move || {
            let window = Window::default();
            window.epoch.set(mode);
            let state = (window, <[Cell<bool>; 2]>::default());
            let (window, won) = threads(2, state, move |(window, won), me| won[me].set(calls[me](window)));
            check(&window, won.map(Cell::into_inner));
        });
    }
}

#[test]
fn a_lock_never_overlaps_lock_all_and_a_refusal_leaves_no_trace() {
    race(&IDLE, [|window| window.lock(0), Window::lock_all], |window, [one, all]| {
        assert!(!(one && all));
        assert_eq!(window.targets[0].get(), if one { Access::Shared } else { Access::None });
        assert_eq!(window.epoch.get(), if all { Mode::LockAll } else { Mode::Locks });
    });
}

#[test]
fn one_of_two_locks_on_a_target_succeeds() {
    race(&IDLE, [|window| window.lock(0); 2], |_, [first, second]| assert_ne!(first, second));
}

#[test]
fn locks_on_different_targets_both_succeed() {
    race(&IDLE, [|window| window.lock(0), |window| window.lock(1)], |_, won| assert_eq!(won, [true; 2]));
}

#[test]
fn one_of_two_lock_alls_succeeds() {
    race(&IDLE, [Window::lock_all; 2], |_, [first, second]| assert_ne!(first, second));
}

#[test]
fn after_a_fence_either_an_operation_or_a_lock_decides_the_epoch() {
    let operate = |window: &Window| window.epoch.admit(&window.targets[1]);
    race(&[Mode::Fenced], [operate, |window| window.lock(0)], |_, [first, second]| assert_ne!(first, second));
    race(&[Mode::Fenced], [operate; 2], |_, won| assert_eq!(won, [true; 2]));
}

#[test]
fn a_whole_start_epoch_does_not_erase_a_slow_locks_claim() {
    let start_complete_lock = |window: &Window| {
        if let Ok(before) = window.epoch.claim(Mode::Closed, || window.any_locked()) {
            let started = window.targets[0].start();
            if started {
                window.targets[0].set(Access::None);
            }
            window.epoch.set(if started { Mode::Closed } else { before });
        }
        window.lock(0)
    };
    race(&IDLE, [|window| window.lock(0), start_complete_lock], |_, won| assert_ne!(won, [true; 2]));
}
