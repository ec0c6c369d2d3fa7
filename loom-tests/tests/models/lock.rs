//! The passive-target lock.

use loom_tests::{Data, Word, model, threads, wait};
use osc::LockKind::{self, Exclusive, Shared};
use osc::internal::protocol::lock::Lock;

struct Target {
    lock: Lock<Word>,
    data: Data,
}

impl Target {
    fn new() -> Self {
        Self { lock: Lock::default(), data: Data::new(0) }
    }

    fn lock(&self, kind: LockKind) {
        let ticket = self.lock.request(kind);
        wait(&self.lock.bell, || self.lock.is_granted(ticket));
    }

    /// A whole epoch, which adds one under an exclusive lock and only reads under a shared one.
    fn visit(&self, kind: LockKind) {
        self.lock(kind);
        let seen = self.data.get();
        if kind == Exclusive {
            self.data.set(seen + 1);
        }
        self.lock.release(kind);
    }
}

#[test]
fn writers_exclude_each_other_and_hand_over_their_data() {
    model(2, || assert_eq!(threads(3, Target::new(), |target, _| target.visit(Exclusive)).data.get(), 3));
}

#[test]
fn a_writer_excludes_two_readers() {
    model(2, || {
        let target = threads(3, Target::new(), |target, rank| target.visit([Exclusive, Shared, Shared][rank]));
        assert_eq!(target.data.get(), 1);
    });
}

#[test]
fn a_reader_joins_a_reader_but_does_not_overtake_a_writer() {
    model(3, || {
        let target = Target::new();
        target.lock(Shared);
        target.visit(Shared);
        let writer = target.lock.request(Exclusive);
        threads(3, target, move |target, rank| match rank {
            0 => target.lock.release(Shared),
            1 => {
                wait(&target.lock.bell, || target.lock.is_granted(writer));
                target.data.set(1);
                target.lock.release(Exclusive);
            }
            _ => {
                target.lock(Shared);
                assert_eq!(target.data.get(), 1);
            }
        });
    });
}

#[test]
fn lock_all_against_exclusive_locks() {
    model(3, || {
        threads(2, [Target::new(), Target::new()], |targets, rank| {
            let kind = [Shared, Exclusive][rank];
            targets.iter().for_each(|target| target.lock(kind));
            match kind {
                Shared => assert_eq!(targets[0].data.get(), targets[1].data.get()),
                Exclusive => targets.iter().for_each(|target| target.data.set(1)),
            }
            targets.iter().for_each(|target| target.lock.release(kind));
        });
    });
}
