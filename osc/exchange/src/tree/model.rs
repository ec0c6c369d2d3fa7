//! Every interleaving of a few callers of `lock_all` and a few writers, on the real [`LockAll`].
//!
//! Notes keep their order between two ranks, and each lock serves in order. In every state, nobody is inside while a
//! writer has a lock. Where nothing more can happen, all have finished and every lock is free.

use std::collections::{BTreeMap, HashSet, VecDeque};

use super::lock_all::{Caller, LockAll, Surroundings};
use super::note::Note;
use super::shape::Edge;

/// Who stands in a lock's queue. Its head holds it: there is only the one reader.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum User {
    Tree,
    Writer(usize),
}

#[derive(Clone, Copy)]
struct Setting {
    /// The parent of each rank but the first. A walk goes in rank order.
    parents: &'static [usize],
    /// How often each rank calls `lock_all`.
    calls: &'static [u8],
    /// The locks that each writer takes, in rank order, before it releases them all.
    writers: &'static [&'static [usize]],
    /// Whether callers may give up waiting, and whether any rank may find the tree broken at any time.
    gives_up: bool,
    breaks: bool,
}

const QUIET: Setting = Setting { parents: &[], calls: &[], writers: &[], gives_up: false, breaks: false };

impl Setting {
    fn parent(&self, rank: usize) -> Option<usize> {
        rank.checked_sub(1).map(|index| self.parents[index])
    }

    fn children(&self, rank: usize) -> Vec<usize> {
        (1..=self.parents.len()).filter(|&child| self.parent(child) == Some(rank)).collect()
    }
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct State {
    ranks: Vec<LockAll<(), User>>,
    queues: Vec<VecDeque<User>>,
    /// By sender and receiver.
    notes: BTreeMap<(usize, usize), VecDeque<Note>>,
    calls_left: Vec<u8>,
    /// How many locks each writer has asked for, or `None` once it has finished.
    asked: Vec<Option<usize>>,
    is_broken: Vec<bool>,
}

struct Around<'a> {
    setting: &'a Setting,
    rank: usize,
    queue: &'a mut VecDeque<User>,
    notes: &'a mut BTreeMap<(usize, usize), VecDeque<Note>>,
}

impl Surroundings for Around<'_> {
    type Ticket = ();
    type Writer = User;

    fn request(&mut self) {
        assert!(!self.queue.contains(&User::Tree), "a rank asks for its lock twice");
        self.queue.push_back(User::Tree);
    }

    fn is_granted(&mut self, (): ()) -> bool {
        self.queue[0] == User::Tree
    }

    fn withdraw(&mut self, (): ()) {
        self.queue.retain(|&user| user != User::Tree);
    }

    fn try_lock(&mut self) -> bool {
        let is_free = self.queue.is_empty();
        if is_free {
            self.request();
        }
        is_free
    }

    fn release(&mut self) {
        assert_eq!(self.queue.pop_front(), Some(User::Tree));
    }

    fn writers(&self) -> Vec<User> {
        self.queue.iter().skip(1).copied().filter(|&user| user != User::Tree).collect()
    }

    fn is_waiting(&self, writer: User) -> bool {
        self.writers().contains(&writer)
    }

    fn tell(&mut self, to: Edge, note: Note) {
        let to = match to {
            Edge::Parent => self.setting.parent(self.rank).unwrap(),
            Edge::Child(index) => self.setting.children(self.rank)[index],
        };
        self.notes.entry((self.rank, to)).or_default().push_back(note);
    }
}

impl State {
    fn new(setting: &Setting) -> Self {
        let ranks = setting.calls.len();
        Self {
            ranks: (0..ranks).map(|rank| LockAll::new(rank == 0, setting.children(rank).len())).collect(),
            queues: vec![VecDeque::new(); ranks],
            notes: BTreeMap::new(),
            calls_left: setting.calls.to_vec(),
            asked: vec![Some(0); setting.writers.len()],
            is_broken: vec![false; ranks],
        }
    }

    /// The state after a rank has made a call, and advanced.
    fn after(
        &self,
        setting: &Setting,
        rank: usize,
        call: impl FnOnce(&mut LockAll<(), User>, &mut Around<'_>),
    ) -> Self {
        let mut next = self.clone();
        let mut around = Around { setting, rank, queue: &mut next.queues[rank], notes: &mut next.notes };
        call(&mut next.ranks[rank], &mut around);
        next.ranks[rank].advance(&mut around);
        next
    }

    fn after_break(&self, setting: &Setting, rank: usize) -> Self {
        if self.is_broken[rank] {
            return self.clone();
        }
        let mut next = self.after(setting, rank, |lock_all, around| {
            let children = (0..setting.children(rank).len()).map(Edge::Child);
            for edge in children.chain(setting.parent(rank).map(|_| Edge::Parent)) {
                around.tell(edge, Note::Broken(crate::Loss::Rank(0)));
            }
            lock_all.break_off(around);
        });
        next.is_broken[rank] = true;
        next
    }

    fn after_note(&self, setting: &Setting, (from, to): (usize, usize)) -> Self {
        let mut taken = self.clone();
        let note = taken.notes.get_mut(&(from, to)).and_then(VecDeque::pop_front).unwrap();
        taken.notes.retain(|_, notes| !notes.is_empty());
        if matches!(note, Note::Broken(_)) {
            return taken.after_break(setting, to);
        }
        let edge = setting.children(to).iter().position(|&child| child == from).map_or(Edge::Parent, Edge::Child);
        taken.after(setting, to, |lock_all, around| lock_all.hear(edge, &note, around))
    }

    fn after_writer(&self, setting: &Setting, writer: usize) -> Option<Self> {
        let (locks, asked) = (setting.writers[writer], self.asked[writer]?);
        if locks[..asked].iter().any(|&rank| self.queues[rank][0] != User::Writer(writer)) {
            return None;
        }
        let mut next = self.clone();
        next.asked[writer] = locks.get(asked).map(|_| asked + 1);
        match locks.get(asked) {
            Some(&rank) => next.queues[rank].push_back(User::Writer(writer)),
            None => locks.iter().for_each(|&rank| _ = next.queues[rank].pop_front()),
        }
        Some(next)
    }

    /// What must happen sooner or later.
    fn steps(&self, setting: &Setting) -> Vec<Self> {
        let mut next = Vec::from_iter(self.notes.keys().map(|&pair| self.after_note(setting, pair)));
        next.extend((0..self.asked.len()).filter_map(|writer| self.after_writer(setting, writer)));
        for rank in 0..self.ranks.len() {
            next.push(self.after(setting, rank, |_, _| {}));
            match self.ranks[rank].caller() {
                Caller::Outside if self.calls_left[rank] != 0 => {
                    let mut entered = self.after(setting, rank, |lock_all, _| lock_all.enter());
                    entered.calls_left[rank] -= 1;
                    next.push(entered);
                }
                Caller::Inside => next.push(self.after(setting, rank, |lock_all, _| lock_all.leave())),
                Caller::Outside | Caller::Waiting | Caller::Failed => {}
            }
        }
        next.retain(|state| state != self);
        next
    }

    /// What may happen, but that nobody can count on.
    fn mishaps(&self, setting: &Setting) -> Vec<Self> {
        let mut next = Vec::new();
        for rank in 0..self.ranks.len() {
            if setting.gives_up && self.ranks[rank].caller() == Caller::Waiting {
                next.push(self.after(setting, rank, |lock_all, _| lock_all.leave()));
            }
            if setting.breaks && !self.is_broken.contains(&true) {
                next.push(self.after_break(setting, rank));
            }
        }
        next
    }

    fn check(&self, is_final: bool) {
        if self.ranks.iter().any(|rank| rank.caller() == Caller::Inside) {
            let is_held = |queue: &VecDeque<User>| queue.front() == Some(&User::Tree);
            assert!(self.queues.iter().all(is_held), "somebody is inside without every lock: {:?}", self.queues);
        }
        if is_final {
            let is_waiting = self.ranks.iter().any(|rank| rank.caller() == Caller::Waiting);
            assert!(!is_waiting && self.queues.iter().all(VecDeque::is_empty), "a deadlock: {:?}", self.queues);
        }
    }
}

fn explore(setting: &Setting) {
    let mut seen = HashSet::from([State::new(setting)]);
    let mut open = vec![State::new(setting)];
    let mut somebody_got_in = false;
    while let Some(state) = open.pop() {
        let steps = state.steps(setting);
        state.check(steps.is_empty());
        somebody_got_in |= state.ranks.iter().any(|rank| rank.caller() == Caller::Inside);
        for next in steps.into_iter().chain(state.mishaps(setting)) {
            if !seen.contains(&next) {
                seen.insert(next.clone());
                open.push(next);
            }
        }
    }
    assert!(somebody_got_in);
    println!("{} states", seen.len());
}

#[test]
fn a_writer_that_takes_several_locks_in_rank_order_is_never_deadlocked() {
    let choices: [&[&[usize]]; 4] = [&[&[1, 3]], &[&[2, 3]], &[&[0, 2]], &[&[1, 2], &[3]]];
    for writers in choices {
        explore(&Setting { parents: &[0, 1, 0], calls: &[0, 0, 0, 1], writers, ..QUIET });
    }
    explore(&Setting { parents: &[0, 1, 1, 0], calls: &[1, 0, 0, 0, 0], writers: &[&[2, 3, 4]], ..QUIET });
}

#[test]
fn callers_share_the_locks_and_the_last_releases_them() {
    explore(&Setting { parents: &[0, 1], calls: &[1, 1, 2], writers: &[&[1]], ..QUIET });
    explore(&Setting { parents: &[0, 1, 1], calls: &[0, 0, 2, 1], ..QUIET });
}

#[test]
fn a_caller_may_give_up_at_any_step() {
    explore(&Setting { parents: &[0, 1], calls: &[1, 0, 2], writers: &[&[2]], gives_up: true, ..QUIET });
}

#[test]
fn a_tree_that_breaks_with_all_ranks_alive_still_releases_every_lock() {
    explore(&Setting { parents: &[0, 1], calls: &[1, 0, 1], writers: &[&[2]], breaks: true, ..QUIET });
    explore(&Setting { parents: &[0, 0], calls: &[0, 1, 1], writers: &[&[1]], breaks: true, ..QUIET });
}

/// Runs all that the ranks do by themselves.
fn settle(setting: &Setting, mut state: State) -> State {
    loop {
        let before = state.clone();
        for rank in 0..state.ranks.len() {
            state = state.after(setting, rank, |_, _| {});
        }
        if let Some(&pair) = state.notes.keys().next() {
            state = state.after_note(setting, pair);
        }
        if state == before {
            return state;
        }
    }
}

#[test]
fn a_caller_waits_behind_a_writer_just_as_long_as_that_waits() {
    for (place, withdraws) in (0..4).flat_map(|place| [(place, false), (place, true)]) {
        let setting = &Setting { parents: &[0, 1, 0], calls: &[0; 4], ..QUIET };
        let enter = |state: &State, rank| settle(setting, state.after(setting, rank, |lock_all, _| lock_all.enter()));
        let mut state = enter(&State::new(setting), 2);
        state.queues[place].push_back(User::Writer(0));
        state = enter(&settle(setting, state), 3);
        assert_eq!(state.ranks[3].caller(), Caller::Waiting);
        if !withdraws {
            state = settle(setting, state.after(setting, 2, |lock_all, _| lock_all.leave()));
            assert_eq!(state.queues[place], [User::Writer(0), User::Tree]);
        }
        state.queues[place].retain(|&user| user == User::Tree);
        assert_eq!(settle(setting, state).ranks[3].caller(), Caller::Inside);
    }
}

#[test]
fn writers_that_give_up_and_come_again_keep_a_caller_out_only_beside_one_that_stays() {
    for stays in [false, true] {
        let setting = &Setting { parents: &[0, 1, 0], calls: &[0; 4], ..QUIET };
        let enter = |state: &State, rank| settle(setting, state.after(setting, rank, |lock_all, _| lock_all.enter()));
        let mut state = enter(&State::new(setting), 0);
        let serial = std::cell::Cell::new(0);
        // One writer takes the place of another with no moment between them.
        let retry = |mut state: State| {
            for place in [1, 2, 3] {
                state.queues[place].retain(|&user| matches!(user, User::Tree | User::Writer(usize::MAX)));
                state.queues[place].push_back(User::Writer(serial.replace(serial.get() + 1)));
                state = settle(setting, state);
            }
            state
        };
        state = retry(state);
        state.queues[2].extend(stays.then_some(User::Writer(usize::MAX)));
        state = enter(&retry(retry(retry(state))), 3);
        assert_eq!(state.ranks[3].caller(), Caller::Waiting);
        assert_eq!(retry(retry(state)).ranks[3].caller(), if stays { Caller::Waiting } else { Caller::Inside });
    }
}
