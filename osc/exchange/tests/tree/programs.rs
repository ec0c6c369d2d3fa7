//! Random correct programs of `lock_all`, exclusive locks and waits for anybody, on a bad network and with a death.
//!
//! Writers use the locks from outside the exchange, as a rank's neighbours do.

use std::time::Duration;

use osc_exchange::{LockMode, Loss, LostUser, Rank};

use crate::job::{Job, TIMEOUT, TOKEN, Weather};
use crate::random::Random;

const STEP: Duration = Duration::from_micros(500);

#[derive(Debug)]
enum Doing {
    Nothing,
    AwaitingAll,
    Inside,
    /// With the locks that it has, its ticket for the next, and those still to come, last first.
    Locking {
        held: Vec<Rank>,
        awaited: (Rank, usize),
        rest: Vec<Rank>,
    },
    Writing(Vec<Rank>),
    AwaitingAnybody,
    Finished,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Role {
    /// Calls `lock_all` again and again, for as long as any rank has other work. That starves a writer if anything can.
    Reader,
    /// Does this many more things.
    Worker(usize),
    /// Waits for anybody, until the end.
    Waiter,
}

#[derive(Default)]
struct Seen {
    shared_passes: usize,
    writers_held_up: usize,
    failed_calls: usize,
    failed_waits: usize,
    take_overs: usize,
}

struct Run<'a> {
    job: Job,
    ranks: Vec<(Role, Doing)>,
    /// The number of each rank's last wait as a writer.
    waits: Vec<u64>,
    dead: Option<Rank>,
    seen: &'a mut Seen,
}

impl Run<'_> {
    fn count(&self, test: impl Fn(&(Role, Doing)) -> bool) -> usize {
        self.ranks.iter().filter(|rank| test(rank)).count()
    }

    fn workers_have_finished(&self) -> bool {
        self.count(|rank| matches!(rank, (Role::Worker(_), doing) if !matches!(doing, Doing::Finished))) == 0
    }

    fn check_blame(&self, loss: Loss) {
        assert_eq!(Some(loss), self.dead.map(Loss::Rank), "the wrong rank is blamed");
    }

    /// Some callers stay inside until well after a death has been noticed, so that an inquiry meets them.
    fn lingers(&self, rank: Rank) -> bool {
        self.dead.is_some() && rank % 4 == 3 && self.job.now() < 4 * TIMEOUT
    }

    fn step(&mut self, rank: Rank) {
        let doing = std::mem::replace(&mut self.ranks[rank as usize].1, Doing::Nothing);
        let next = match doing {
            Doing::Nothing => self.begin(rank),
            Doing::AwaitingAll => self.await_all(rank),
            Doing::Inside if !self.lingers(rank) && self.job.random.percent(10) => {
                self.job.call(rank, |protocol| protocol.unlock_all(TOKEN));
                Doing::Nothing
            }
            Doing::Locking { held, awaited, rest } => self.await_lock(rank, held, awaited, rest),
            Doing::Writing(held) if self.job.random.percent(30) => self.release(held),
            Doing::AwaitingAnybody => match self.job.call(rank, |protocol| protocol.watch_all(TOKEN)) {
                Some(loss) => {
                    self.check_blame(loss);
                    self.seen.failed_waits += 1;
                    Doing::Finished
                }
                // After a death, only the error ends it.
                None if self.dead.is_none() && self.workers_have_finished() => Doing::Finished,
                None => doing,
            },
            Doing::Inside | Doing::Writing(_) | Doing::Finished => doing,
        };
        self.ranks[rank as usize].1 = next;
    }

    fn begin(&mut self, rank: Rank) -> Doing {
        match self.ranks[rank as usize].0 {
            Role::Waiter => return Doing::AwaitingAnybody,
            Role::Worker(0) => return Doing::Finished,
            Role::Reader if self.workers_have_finished() => return Doing::Finished,
            Role::Reader => {}
            Role::Worker(_) if self.job.random.percent(95) => return Doing::Nothing,
            Role::Worker(left) => {
                self.ranks[rank as usize].0 = Role::Worker(left - 1);
                if self.job.random.percent(60) {
                    let ranks = self.ranks.len();
                    let mut rest = Vec::from_iter((0..3).map(|_| self.job.random.below(ranks) as Rank));
                    rest.sort_unstable_by(|one, other| other.cmp(one));
                    rest.dedup();
                    return self.lock_next(rank, Vec::new(), rest);
                }
            }
        }
        self.job.shared[rank as usize].was_rung.set(false);
        self.job.call(rank, |protocol| protocol.lock_all(TOKEN));
        Doing::AwaitingAll
    }

    fn await_all(&mut self, rank: Rank) -> Doing {
        match self.job.call(rank, |protocol| protocol.lock_all_outcome(TOKEN)) {
            None => {
                self.job.call(rank, |protocol| protocol.watch_all(TOKEN));
                Doing::AwaitingAll
            }
            Some(Ok(())) => {
                assert!(self.job.shared[rank as usize].was_rung.get(), "a caller that sleeps would not be woken");
                self.seen.shared_passes += self.count(|rank| matches!(rank.1, Doing::Inside)).min(1);
                Doing::Inside
            }
            Some(Err(loss)) => {
                self.check_blame(loss);
                self.seen.failed_calls += 1;
                if self.ranks[rank as usize].0 == Role::Reader { Doing::Finished } else { Doing::Nothing }
            }
        }
    }

    fn lock_next(&mut self, rank: Rank, held: Vec<Rank>, mut rest: Vec<Rank>) -> Doing {
        let Some(target) = rest.pop() else { return Doing::Writing(held) };
        let ticket = self.job.shared[target as usize].lock.borrow_mut().request(LockMode::Exclusive);
        self.waits[rank as usize] = self.job.call(rank, |protocol| protocol.add_writer(TOKEN));
        self.seen.writers_held_up += self.count(|rank| matches!(rank.1, Doing::Inside)).min(1);
        Doing::Locking { held, awaited: (target, ticket), rest }
    }

    fn await_lock(&mut self, rank: Rank, mut held: Vec<Rank>, awaited: (Rank, usize), rest: Vec<Rank>) -> Doing {
        let (target, ticket) = awaited;
        if !self.job.is_dead(target) {
            let mut lock = self.job.shared[target as usize].lock.borrow_mut();
            lock.is_cut_off = true;
            let Some(taken_from) = lock.take_over(ticket) else { return Doing::Locking { held, awaited, rest } };
            self.seen.take_overs += taken_from.len();
            held.push(target);
        }
        self.job.call(rank, |protocol| protocol.remove_writer(TOKEN, self.waits[rank as usize]));
        self.lock_next(rank, held, rest)
    }

    fn release(&mut self, held: Vec<Rank>) -> Doing {
        for target in held {
            self.job.shared[target as usize].lock.borrow_mut().release(LockMode::Exclusive);
        }
        Doing::Nothing
    }

    fn kill(&mut self, rank: Rank) {
        self.dead = Some(rank);
        self.job.shared[rank as usize].is_dead.set(true);
        let held = match std::mem::replace(&mut self.ranks[rank as usize].1, Doing::Finished) {
            Doing::Locking { held, awaited: (target, ticket), .. } => {
                self.job.shared[target as usize].lock.borrow_mut().withdraw(ticket);
                held
            }
            Doing::Writing(held) => held,
            _ => Vec::new(),
        };
        for target in held {
            let user = LostUser { rank, held: Some(LockMode::Exclusive) };
            self.job.shared[target as usize].lock.borrow_mut().lose(LockMode::Exclusive, &[user]);
        }
    }

    fn check_exclusion(&self) {
        if self.count(|rank| matches!(rank.1, Doing::Inside)) == 0 {
            return;
        }
        for shared in self.job.shared.iter().filter(|shared| !shared.is_dead.get()) {
            let lock = shared.lock.borrow();
            assert!(lock.holders() == [LockMode::Shared] && !lock.is_lost(), "somebody is inside without every lock");
        }
    }
}

fn run(seed: u64, seen: &mut Seen) {
    let mut random = Random::new(seed).fork();
    let size = random.pick(&[2, 6, 7, 12, 23]);
    let weather = Weather { jitter: random.pick(&[0, 300, 3000]), percent_lost: random.pick(&[0, 0, 3]) };
    let roles = [Role::Reader, Role::Worker(0), Role::Worker(1), Role::Worker(3), Role::Worker(0), Role::Waiter];
    let ranks = Vec::from_iter((0..size).map(|_| (random.pick(&roles), Doing::Nothing)));
    let death = random.percent(40).then(|| (random.below(100), random.pick(&[0, 1, size / 2, size - 1])));
    let job = Job::new(size, random.pick(&[1, 1, 3]), weather, random);
    let mut run = Run { job, ranks, waits: vec![0; size as usize], dead: None, seen };
    for turn in 0.. {
        if let Some((_, victim)) = death.filter(|&(when, _)| when == turn) {
            run.kill(victim);
        }
        for rank in 0..size {
            run.step(rank);
            run.check_exclusion();
        }
        if run.count(|rank| !matches!(rank.1, Doing::Finished)) == 0 {
            break;
        }
        assert!(run.job.now() < 20 * TIMEOUT, "seed {seed} hangs: {:#?}", run.ranks);
        // Little happens while a time-out runs.
        run.job.run_for(if run.dead.is_some() && turn > 400 { 20 * STEP } else { STEP });
    }
    if run.dead.is_none() {
        run.job.run_for(3 * TIMEOUT);
        assert!(run.job.is_at_rest(), "seed {seed}: the protocol does not come to rest");
        assert!(run.job.shared.iter().all(|shared| shared.lock.borrow().holders().is_empty()), "a lock is left held");
    }
}

#[test]
fn every_program_ends_with_no_writer_beside_a_caller() {
    let mut seen = Seen::default();
    for seed in 0..if crate::is_full() { 20_000 } else { 400 } {
        let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| run(seed, &mut seen)));
        assert!(outcome.is_ok(), "seed {seed} fails");
    }
    let Seen { shared_passes, writers_held_up, failed_calls, failed_waits, take_overs } = seen;
    let counts = [shared_passes, writers_held_up, failed_calls, failed_waits, take_overs];
    assert!(counts.iter().all(|&count| count > 20), "some situation hardly arose: {counts:?}");
}
