//! The programs of a window's threads. They are correct programs: none can deadlock by itself.

use osc_exchange::{Bid, Half, LockMode, Lookup, Regions, Signal};

use crate::memory::Place;
use crate::operations::Style;
use crate::plan::{MILLISECOND, Plan, Time};
use crate::random::Random;

/// One call of a thread, or one wait within a call. The first field is another rank of its window.
#[derive(Clone, Copy, Debug)]
pub enum Step {
    /// Makes up an operation, and submits it.
    Issue(usize, Place, Style),
    Submit(usize, usize),
    /// Waits for an operation as its waiter.
    AwaitOperation(usize, usize),
    /// Does so for all of the thread's operations that have a waiter.
    AwaitWaiters,
    Reclaim(usize, usize),
    /// Notifies, and vouches for this operation.
    Notify(usize, Option<usize>),
    LookUp(usize, Place),
    AwaitKey(usize, Place, Lookup),
    Flush(usize),
    AwaitNumber(usize, u64),
    TakeFault(usize),
    /// Issues a flag mark, and waits for it to arrive without having urged for it.
    Flag(usize),
    AwaitFlag(usize, usize),
    /// If the epoch has marks, its operations may touch the guarded area.
    Lock {
        target: usize,
        mode: LockMode,
        has_marks: bool,
    },
    /// If that is not granted within its patience, the epoch that follows is left out.
    Bid {
        target: usize,
        bid: Bid,
        patience: Option<Time>,
    },
    AwaitBid {
        target: usize,
        bid: Bid,
        until: Option<Time>,
    },
    Unlock {
        target: usize,
        has_marks: bool,
    },
    /// Has a rank outside the exchange take the target's lock: for a while, or until `Unpin`.
    Outsider {
        target: usize,
        is_pinned: bool,
    },
    Unpin(usize),
    /// Has the target take this rank for lost, while it goes on.
    BeSuspected(usize),
    /// Sends a signal, and waits to see it arrive.
    Witness(usize),
    AwaitWitness(usize, Signal),
    Signal(usize, Signal),
    SignalBehindData(usize, Signal),
    AwaitSignal(usize, Signal),
    Attach,
    Detach,
    AwaitKeys(osc_exchange::Revocation),
    Pause(Time),
    SleepUntil(Time),
    /// Makes a call that only saves time.
    Hurry,
    JoinHelper,
    Leave,
    /// Frees the window, or abandons it if the rank has given up.
    Close,
    Abandon,
    AwaitRelease,
}

/// What all ranks do together at the end of a phase.
#[derive(Clone, Copy)]
pub enum Collective {
    Barrier {
        behind_data: bool,
    },
    /// Each rank exposes its window to the one that many below it.
    PostAndStart {
        shift: usize,
    },
    /// All want rank 0's lock.
    Contend,
    /// Rank 0 detaches a region that all others are using.
    Detach,
    /// Rank 0 takes some for lost while they hold its lock, and the others take that over.
    TakeOver,
}

pub fn choose_collectives(plan: &Plan, ranks: usize, random: &mut Random) -> Vec<Collective> {
    let mut collectives = Vec::new();
    for _ in 0..random.pick(&[0, 1, 1, 2, 2]) {
        let barrier = Collective::Barrier { behind_data: random.percent(60) };
        let exposure = Collective::PostAndStart { shift: random.within(1..=ranks - 1) };
        collectives.push(random.pick(&[barrier, barrier, exposure, exposure, Collective::Contend, Collective::Detach]));
    }
    if plan.has_deserters && ranks > 2 {
        collectives.insert(0, Collective::TakeOver);
    }
    collectives
}

/// Writes one thread's steps.
pub struct Author<'a> {
    pub plan: &'a Plan,
    pub random: &'a mut Random,
    pub regions: Regions,
    pub rank: usize,
    pub ranks: usize,
    pub steps: Vec<Step>,
}

impl Author<'_> {
    /// The program of the thread that locks, synchronises and closes.
    pub fn main_thread(mut self, collectives: &[Collective]) -> Vec<Step> {
        for (phase, &collective) in collectives.iter().enumerate() {
            self.phase();
            match collective {
                Collective::Barrier { behind_data } => self.barrier(phase as u64, behind_data),
                Collective::PostAndStart { shift } => self.post_and_start(shift),
                Collective::Contend | Collective::Detach => {
                    self.barrier(phase as u64, false);
                    self.meet_at_rank_0(collective);
                }
                Collective::TakeOver => {
                    self.barrier(phase as u64, false);
                    self.lose_or_take_over();
                }
            }
        }
        self.phase();
        self.steps.extend([Step::AwaitWaiters, Step::JoinHelper]);
        for distance in 1..self.ranks {
            self.steps.push(Step::Flush(self.above(distance)));
        }
        let behind_data = self.random.percent(50);
        self.barrier(collectives.len() as u64, behind_data);
        self.steps.push(Step::Flush(self.above(1)));
        if self.plan.has_deserters && self.random.percent(25) {
            // The others may have freed their parts by now.
            let target = self.target();
            self.steps.extend([Step::Flag(target), Step::Abandon]);
            return self.steps;
        }
        self.steps.push(Step::Close);

        if self.plan.has_deserters && self.random.percent(25) {
            self.steps.truncate(self.random.below(self.steps.len()));
            if self.random.percent(50) {
                self.steps.extend([Step::Leave, Step::Pause(self.random.time_up_to(5 * MILLISECOND))]);
            }
            self.steps.push(Step::Abandon);
        }
        self.steps
    }

    /// The program of a second thread, which shares the first one's channels.
    pub fn helper_thread(mut self) -> Vec<Step> {
        for _ in 0..self.random.within(1..=3) {
            self.unlocked_work();
        }
        self.steps.push(Step::AwaitWaiters);
        self.steps
    }

    fn above(&self, distance: usize) -> usize {
        (self.rank + distance) % self.ranks
    }

    /// Favours rank 0, so that origins meet.
    fn target(&mut self) -> usize {
        let distance = self.random.within(1..=self.ranks - 1);
        if self.rank != 0 && self.random.percent(50) { 0 } else { self.above(distance) }
    }

    fn phase(&mut self) {
        // Larger worlds do less at each rank, so that seeds cost about the same.
        let most = (12 / (self.ranks * self.plan.windows)).clamp(1, 4);
        for _ in 0..self.random.within(0..=most) {
            match self.random.below(10) {
                0..=2 => {
                    let target = self.target();
                    self.lock_epochs(target);
                }
                3 => self.pass_a_waiting_lock(),
                4 | 5 if self.regions == Regions::Dynamic => {
                    self.detach_soon();
                    self.unlocked_work();
                    self.steps.push(Step::Attach);
                }
                _ => self.unlocked_work(),
            }
        }
    }

    fn detach_soon(&mut self) {
        let pause = self.random.time_up_to(6 * self.plan.latency + self.plan.weather.jitter);
        self.steps.extend([Step::Pause(pause), Step::Detach]);
    }

    fn meet_at_rank_0(&mut self, collective: Collective) {
        let detaches = matches!(collective, Collective::Detach) && self.regions == Regions::Dynamic;
        match (self.rank, detaches) {
            (0, true) => {
                self.detach_soon();
                self.steps.push(Step::Attach);
            }
            (0, false) => {}
            (_, true) => self.burst(0, Place::Transient, Style::Long),
            (_, false) => self.lock_epochs(0),
        }
    }

    fn lose_or_take_over(&mut self) {
        let target = 0;
        if self.rank % 2 == 1 {
            let mode = self.random.pick(&[LockMode::Shared, LockMode::Exclusive]);
            let style = if mode == LockMode::Shared { Style::Reads } else { Style::Long };
            self.steps.extend([Step::LookUp(target, Place::Guarded), Step::Lock { target, mode, has_marks: true }]);
            self.steps.push(Step::Flush(target));
            self.burst(target, Place::Guarded, style);
            self.steps.push(Step::BeSuspected(target));
            self.burst(target, Place::Guarded, style);
            self.steps.extend([Step::Unlock { target, has_marks: true }, Step::Flush(target)]);
        } else if self.rank != target {
            for _ in 0..2 {
                let pause = self.random.time_up_to(6 * self.plan.latency + 4 * self.plan.weather.jitter);
                self.steps.push(Step::Pause(pause));
                self.bid_epochs(target, 80);
            }
        }
    }

    fn unlocked_work(&mut self) {
        let target = self.target();
        let lane = Place::Lane(self.rank);
        match self.random.below(20) {
            0 => self.steps.push(Step::Flag(target)),
            1 => {
                let pause = self.random.pick(&[MILLISECOND, 40 * MILLISECOND, 2 * self.plan.timeout()]);
                self.steps.push(Step::Pause(self.random.time_up_to(pause)));
            }
            2 => {
                let style = self.random.pick(&[Style::Flood, Style::Adjacent]);
                for _ in 0..self.random.within(10..=70) {
                    self.steps.push(Step::Issue(target, lane, style));
                }
            }
            3 => {
                for _ in 0..self.random.within(1..=40) {
                    self.steps.push(Step::Notify(target, None));
                }
            }
            4..=7 if self.regions == Regions::Dynamic => self.burst(target, Place::Transient, Style::Any),
            8 | 9 => self.burst(target, lane, Style::Long),
            _ => self.burst(target, lane, Style::Any),
        }
        let ending = self.random.pick(&[Step::Flush(target), Step::AwaitWaiters, Step::Flag(target), Step::Hurry]);
        if self.random.percent(60) {
            self.steps.push(ending);
        }
    }

    fn burst(&mut self, target: usize, place: Place, style: Style) {
        if self.random.percent(40) {
            self.steps.push(Step::LookUp(target, place));
        }
        let longest = self.random.pick(&[2, 6, 16]);
        for _ in 0..self.random.within(1..=longest) {
            let elsewhere = self.random.pick(&[Place::Hole, Place::Hole, Place::Lost, Place::Lane(self.rank)]);
            let place = if self.random.percent(8) { elsewhere } else { place };
            self.steps.push(Step::Issue(target, place, style));
        }
    }

    /// One or two epochs, with no wait between them.
    fn lock_epochs(&mut self, target: usize) {
        if self.random.percent(25) {
            self.steps.push(Step::Outsider { target, is_pinned: false });
        }
        if self.random.percent(40) {
            return self.bid_epochs(target, 30);
        }
        for _ in 0..self.random.pick(&[1, 1, 2]) {
            let mode = self.random.pick(&[LockMode::Shared, LockMode::Exclusive, LockMode::Exclusive]);
            let has_marks = self.random.percent(85);
            self.steps.push(Step::Lock { target, mode, has_marks });
            if has_marks {
                self.burst(target, Place::Guarded, if mode == LockMode::Shared { Style::Reads } else { Style::Any });
            } else if self.random.percent(50) {
                self.burst(target, Place::Lane(self.rank), Style::Any);
            }
            if self.random.percent(20) {
                self.steps.extend([Step::Flush(target), Step::Pause(self.random.time_up_to(MILLISECOND))]);
            }
            self.steps.push(Step::Unlock { target, has_marks });
        }
        self.steps.push(Step::Flush(target));
    }

    /// A few bids in a row, so many percent of them to take over. Many give up just as their answer is on its way.
    fn bid_epochs(&mut self, target: usize, takers: usize) {
        for _ in 0..self.random.within(1..=3) {
            let mode = self.random.pick(&[LockMode::Shared, LockMode::Exclusive]);
            let bid = if self.random.percent(takers) { Bid::TakeOver } else { Bid::Lock(mode) };
            let longest = self.random.pick(&[3 * self.plan.latency, 30 * self.plan.latency, 200 * MILLISECOND]);
            let patience = self.random.percent(60).then(|| self.random.time_up_to(longest));
            self.steps.extend([Step::Flush(target), Step::Bid { target, bid, patience }]);
            let style = if bid == Bid::Lock(LockMode::Shared) { Style::Reads } else { Style::Any };
            self.burst(target, Place::Guarded, style);
            self.steps.push(Step::Unlock { target, has_marks: true });
        }
        self.steps.push(Step::Flush(target));
    }

    /// Asks for a lock that is released only once other traffic has got through.
    fn pass_a_waiting_lock(&mut self) {
        let target = self.target();
        let other = self.target();
        let style = self.random.pick(&[Style::Any, Style::Long]);
        self.burst(target, Place::Lane(self.rank), style);
        self.steps.push(Step::Outsider { target, is_pinned: true });
        self.steps.push(Step::Lock { target, mode: LockMode::Exclusive, has_marks: true });
        self.steps.extend([Step::Hurry, Step::Pause(4 * self.plan.latency), Step::Witness(target)]);
        // What was issued before the lock does not need it.
        self.steps.push(Step::AwaitWaiters);
        if other != target {
            self.steps.extend([Step::Issue(other, Place::Lane(self.rank), Style::Any), Step::Flush(other)]);
        }
        self.steps.extend([Step::Unpin(target), Step::Unlock { target, has_marks: true }, Step::Flush(target)]);
    }

    /// A dissemination barrier.
    fn barrier(&mut self, stamp: u64, behind_data: bool) {
        for round in 0..self.ranks.next_power_of_two().ilog2() as u8 {
            let signal = Signal::Barrier { round, stamp };
            let to = self.above(1 << round);
            let is_behind = round == 0 && behind_data;
            self.steps.push(if is_behind { Step::SignalBehindData(to, signal) } else { Step::Signal(to, signal) });
            self.steps.push(Step::AwaitSignal(self.above(self.ranks - (1 << round)), signal));
        }
    }

    fn post_and_start(&mut self, shift: usize) {
        let target = self.above(shift);
        let origin = self.above(self.ranks - shift);
        self.steps.extend([Step::Signal(origin, Signal::Post), Step::AwaitSignal(target, Signal::Post)]);
        if self.random.percent(70) {
            self.burst(target, Place::Lane(self.rank), Style::Any);
        }
        let offer = Signal::Offer(Half { serial: shift as u64, ..Half::default() });
        self.steps.extend([Step::Signal(target, offer), Step::AwaitSignal(origin, offer)]);
        self.steps
            .extend([Step::SignalBehindData(target, Signal::Complete), Step::AwaitSignal(origin, Signal::Complete)]);
    }
}
