//! Tickets that are withdrawn, and those that wait behind them.

use loom_tests::{model, poll, threads, wait};
use osc::LockKind::{Exclusive, Shared};

use crate::users::Target;

/// One whose counts have stopped, so that everybody reads claims.
fn with_a_void() -> Target {
    let target = Target::new();
    target.withdraw(0, target.queue(0, Exclusive));
    target
}

#[test]
fn two_tries_behind_a_void_ticket_exclude_each_other() {
    for kinds in [[Exclusive, Exclusive], [Exclusive, Shared], [Shared, Exclusive]] {
        model(3, move || {
            threads(2, with_a_void(), move |target, user| _ = target.try_visit(user, kinds[user])).check_is_free();
        });
    }
}

#[test]
fn three_tries_exclude_each_other_and_leave_the_lock_free() {
    model(1, || {
        let kinds = [Exclusive, Shared, Exclusive];
        threads(3, Target::new(), move |target, user| _ = target.try_visit(user, kinds[user])).check_is_free();
    });
}

#[test]
fn two_readers_mend_the_count_at_once() {
    model(2, || {
        let target = with_a_void();
        let first = target.queue(0, Shared);
        target.withdraw(2, target.queue(2, Exclusive));
        let tickets = [first, target.queue(1, Shared)];
        let both = threads(2, target, move |target, user| {
            assert!(target.has_turn(tickets[user]));
            target.visit(user, Shared);
        });
        both.check_is_free();
    });
}

#[test]
fn a_sleeping_reader_joins_a_reader_once_the_writer_between_them_withdraws() {
    model(3, || {
        let target = Target::new();
        target.request(2, Shared);
        let writer = target.queue(0, Exclusive);
        threads(2, target, move |target, user| {
            if user == 0 {
                return target.withdraw(0, writer);
            }
            let ticket = target.queue(1, Shared);
            wait(&target.lock.bell, || target.lock.is_granted(ticket) || target.lock.has_voids());
            poll(|| target.has_turn(ticket));
        });
    });
}

#[test]
fn a_withdrawal_that_crosses_its_grant_passes_the_data_on() {
    model(2, || {
        let target = Target::new();
        target.request(0, Exclusive);
        let tickets = [target.queue(1, Exclusive), target.queue(2, Exclusive)];
        let target = threads(3, target, move |target, user| match user {
            0 => target.visit(0, Exclusive),
            1 => target.withdraw(1, tickets[0]),
            _ => {
                poll(|| target.has_turn(tickets[1]));
                target.visit(2, Exclusive);
            }
        });
        assert_eq!(target.data.get(), 2);
        target.check_is_free();
    });
}

#[test]
fn the_proxy_s_claims_stand_for_all_its_users() {
    for kind in [Shared, Exclusive] {
        model(3, move || {
            let target = threads(2, with_a_void(), move |target, user| {
                if user == 1 {
                    target.try_visit(1, Exclusive);
                    return;
                }
                let (proxy, lock) = (&mut *target.proxy.borrow_mut(), &target.lock);
                let [first, second] = [(); 2].map(|()| proxy.request(lock, kind));
                proxy.withdraw(lock, first);
                if !target.has_turn(second) {
                    return proxy.withdraw(lock, second);
                }
                proxy.enter(lock, second);
                target.use_data(kind);
                proxy.release(lock, kind);
            });
            target.check_is_free();
        });
    }
}

/// The proxy holds the lock for the tree, and a neighbour that is inside sets its claim with no ticket.
#[test]
fn a_claim_with_no_ticket_under_the_proxy_s_hold_lets_no_writer_in_early() {
    model(3, || {
        let target = with_a_void();
        let ticket = target.proxy.borrow_mut().request(&target.lock, Shared);
        assert!(target.has_turn(ticket));
        target.proxy.borrow_mut().enter(&target.lock, ticket);
        let target = threads(2, target, |target, user| {
            if user == 1 {
                target.try_visit(1, Exclusive);
                return;
            }
            target.claims[0].hold(Shared);
            target.use_data(Shared);
            target.claims[0].clear();
            target.proxy.borrow_mut().release(&target.lock, Shared);
        });
        target.check_is_free();
    });
}
