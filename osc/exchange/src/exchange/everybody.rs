//! The calls that concern all ranks of a window, and go over its tree.
//!
//! A channel can be severed in the middle of anything. So that is only noted in the branch, for the next poll.

use std::time::Duration;

use super::agenda::{RETRY, WATCH_TICK};
use super::branch::{Branch, Writer};
use super::hosted::{LockUsers, Stage};
use super::state::Exchange;
use crate::host::{Buffer, LockMode, Signal, Window};
use crate::ids::{Rank, Token};
use crate::liveness::pause_between_pings;
use crate::loss::Loss;
use crate::tree::{Caller, Edge, Inquiry, LockAll, Note, Shape, Surroundings};
use crate::wire::Message;

/// The driver's calls. Each does nothing once the window has closed.
impl<B: Buffer, W: Window> Exchange<B, W> {
    /// Asks for a shared lock on every rank. The window gets [`Signal::AllDecided`] once there is an outcome.
    pub fn lock_all(&mut self, token: Token) {
        self.change_lock_all(token, |lock_all, _| lock_all.enter());
    }

    /// `None` while that is undecided.
    pub fn lock_all_outcome(&self, token: Token) -> Option<Result<(), Loss>> {
        let hosted = self.windows.get(&token)?;
        let branch = hosted.branch.as_ref()?;
        match branch.lock_all.caller() {
            Caller::Waiting => None,
            Caller::Inside => Some(Ok(())),
            Caller::Outside | Caller::Failed => branch.broken.clone().map(Err),
        }
    }

    /// Gives those locks up, once all operations under them are complete; or stops waiting for them.
    pub fn unlock_all(&mut self, token: Token) {
        self.change_lock_all(token, |lock_all, _| lock_all.leave());
    }

    /// Ends a `lock_all` whose operations may yet land at a target that it has lost. That breaks the tree, so that the
    /// target's lock is not released as if all were well.
    pub fn fail_lock_all(&mut self, token: Token, loss: Loss) {
        self.break_tree(token, loss);
        self.change_lock_all(token, |lock_all, _| lock_all.fail());
    }

    /// Says that a thread of this rank waits for an exclusive lock outside the exchange. Gives a number for that wait.
    pub fn add_writer(&mut self, token: Token) -> u64 {
        let Some(branch) = self.branch(token) else { return 0 };
        branch.own_waits += 1;
        let number = branch.own_waits;
        branch.own_writers.push(number);
        self.advance_tree(token);
        number
    }

    /// Says that it has ended.
    pub fn remove_writer(&mut self, token: Token, number: u64) {
        let Some(branch) = self.branch(token) else { return };
        branch.own_writers.retain(|&other| other != number);
        self.advance_tree(token);
    }

    /// Says that somebody is waiting for any rank, and gives a loss if there is one. Call it as [`Self::watch`].
    pub fn watch_all(&mut self, token: Token) -> Option<Loss> {
        self.renew_lookout(token, None);
        self.advance_tree(token);
        self.branch(token)?.broken.clone()
    }
}

impl<B: Buffer, W: Window> Exchange<B, W> {
    /// Makes it if need be, unless the window has closed.
    fn branch(&mut self, token: Token) -> Option<&mut Branch<W::Ticket>> {
        let hosted = self.windows.get_mut(&token)?;
        let Stage::Open(window) = &hosted.stage else { return None };
        Some(hosted.branch.get_or_insert_with(|| Box::new(Branch::new(hosted.rank, window.ranks()))))
    }

    pub(super) fn take_note(&mut self, token: Token, from: Rank, note: Note) {
        let Some(branch) = self.branch(token) else { return };
        match (note, branch.shape.edge_to(from)) {
            (Note::Ask(loss), _) => {
                branch.askers.push(from);
                self.break_tree(token, loss);
            }
            (Note::Outside(children), _) => {
                if let Some(inquiry) = &mut branch.inquiry {
                    inquiry.note_outside(from);
                    Shape::of(from, branch.ranks).children_in(children).for_each(|child| inquiry.note_outside(child));
                }
            }
            (_, None) => {}
            (Note::Broken(loss), Some(_)) => self.break_tree(token, loss),
            (Note::Watch, Some(edge)) => self.renew_lookout(token, Some(edge)),
            (note, Some(edge)) => self.run_lock_all(token, |lock_all, around| lock_all.hear(edge, &note, around)),
        }
        self.advance_tree(token);
    }

    fn change_lock_all(
        &mut self,
        token: Token,
        change: impl FnOnce(&mut LockAll<W::Ticket, Writer>, &mut Around<'_, W>),
    ) {
        if self.branch(token).is_some() {
            self.run_lock_all(token, change);
            self.advance_tree(token);
        }
    }

    /// For a window that has a branch.
    fn run_lock_all(&mut self, token: Token, call: impl FnOnce(&mut LockAll<W::Ticket, Writer>, &mut Around<'_, W>)) {
        let hosted = self.hosted(token);
        let (Stage::Open(window), Some(branch)) = (&hosted.stage, &mut hosted.branch) else { return };
        let mut around = Around {
            window,
            shape: &branch.shape,
            users: &hosted.lock,
            own_writers: &branch.own_writers,
            notes: Vec::new(),
        };
        let was_waiting = branch.lock_all.caller() == Caller::Waiting;
        call(&mut branch.lock_all, &mut around);
        if was_waiting && branch.lock_all.caller() != Caller::Waiting {
            window.signal(hosted.rank, Signal::AllDecided);
        }
        for (rank, note) in around.notes {
            self.send_note(token, rank, note);
        }
    }

    fn send_note(&mut self, token: Token, rank: Rank, note: Note) {
        let loss = match self.channel_for_notes(token, rank) {
            Ok(id) => match self.channels[id].severed.clone() {
                Some(loss) => loss,
                None => return self.tell(id, &Message::Tree(note)),
            },
            Err(cause) => {
                Loss::Transport { rank: self.hosted(token).rank, cause: format!("rank {rank}: {cause}").into() }
            }
        };
        self.note_severance_in_tree(token, rank, loss);
    }

    pub(super) fn note_severance_in_tree(&mut self, token: Token, rank: Rank, loss: Loss) {
        if let Some(branch) = &mut self.hosted(token).branch {
            branch.severed.push((rank, loss));
            self.poll_lock_of(token);
        }
    }

    fn poll_lock_of(&mut self, token: Token) {
        self.lock_queues.insert(token);
        self.schedule.need_tick(RETRY);
    }

    /// Does all that can be done now, if the tree is in use.
    pub(super) fn advance_tree(&mut self, token: Token) {
        let Some(branch) = self.windows.get_mut(&token).and_then(|hosted| hosted.branch.as_mut()) else { return };
        let mut broken = None;
        for (rank, loss) in std::mem::take(&mut branch.severed) {
            if branch.shape.edge_to(rank).is_some() {
                broken.get_or_insert(loss.clone());
            }
            branch.inquiry.iter_mut().for_each(|inquiry| inquiry.note_loss(rank, loss.clone()));
        }
        if let Some(loss) = broken {
            self.break_tree(token, loss);
        }

        self.run_lock_all(token, |lock_all, around| lock_all.advance(around));
        self.answer_askers(token);
        self.end_inquiry(token);

        let Some(branch) = self.branch(token) else { return };
        let (awaits, holds) = (branch.lock_all.awaits_own_lock(), branch.lock_all.holds_own_lock());
        if awaits {
            self.poll_lock_of(token);
        }
        if awaits || holds {
            self.start_watching(token);
        }
    }

    fn start_watching(&mut self, token: Token) {
        self.watching.insert(token);
        self.schedule.need_tick(WATCH_TICK);
    }

    pub(super) fn break_tree(&mut self, token: Token, loss: Loss) {
        let Some(branch) = self.branch(token).filter(|branch| branch.broken.is_none()) else { return };
        branch.broken = Some(loss.clone());
        for (_, rank) in Vec::from_iter(branch.shape.edges()) {
            self.send_note(token, rank, Note::Broken(loss.clone()));
        }
        self.run_lock_all(token, |lock_all, around| lock_all.break_off(around));
    }

    fn renew_lookout(&mut self, token: Token, from: Option<Edge>) {
        let Some(branch) = self.branch(token).filter(|branch| branch.broken.is_none()) else { return };
        branch.lookout.renew();
        let onward = branch.shape.edges().filter(|&(edge, _)| Some(edge) != from && branch.lookout.is_turn_of(edge));
        for (_, rank) in Vec::from_iter(onward) {
            self.send_note(token, rank, Note::Watch);
        }
        self.start_watching(token);
    }

    /// Looks at the ranks that the tree waits for. Says whether to go on.
    pub(super) fn watch_tree(&mut self, token: Token, lock_is_wanted: bool, now: Duration) -> bool {
        let period = pause_between_pings(self.stock.config.peer_timeout);
        let Some(branch) = &mut self.hosted(token).branch else { return false };
        if lock_is_wanted && branch.lock_all.holds_own_lock() {
            self.renew_lookout(token, None);
            self.start_inquiry(token);
        }
        let Some(branch) = self.branch(token) else { return false };
        let is_on_lookout = branch.broken.is_none() && branch.lookout.goes_on(now, period);
        let asked = Vec::from_iter(branch.inquiry.iter().flat_map(Inquiry::awaited));
        let edges = Vec::from_iter(branch.shape.edges().filter(|_| is_on_lookout).map(|(_, rank)| rank));
        let has_a_lock = branch.lock_all.holds_own_lock() || branch.lock_all.awaits_own_lock();
        for &rank in edges.iter().chain(&asked) {
            let Ok(id) = self.channel_for_notes(token, rank) else { continue };
            if !self.channels[id].is_for_notes_only {
                self.watch(id, now);
            } else if self.window_of(id).is_some_and(|window| window.neighbour_is_gone(rank)) {
                self.sever(id, Loss::Rank(rank));
            } else if edges.contains(&rank) && self.is_silent(id, now) {
                // It cannot be cut off from its node's memory, so an inquiry must still be able to hear from it.
                self.break_tree(token, Loss::Rank(rank));
            }
        }
        self.advance_tree(token);
        is_on_lookout || has_a_lock
    }

    /// Does so if the tree has broken, and none is under way.
    fn start_inquiry(&mut self, token: Token) {
        let hosted = self.hosted(token);
        let (Stage::Open(window), Some(branch)) = (&hosted.stage, &mut hosted.branch) else { return };
        let (Some(loss), None) = (branch.broken.clone(), &branch.inquiry) else { return };
        let own_rank = hosted.rank;
        let others = (0..window.ranks()).filter(move |&rank| rank != own_rank);
        branch.inquiry = Some(Inquiry::new(others.clone()));
        for rank in others {
            self.send_note(token, rank, Note::Ask(loss.clone()));
        }
    }

    fn answer_askers(&mut self, token: Token) {
        let Some(branch) = self.branch(token).filter(|branch| branch.lock_all.caller() != Caller::Inside) else {
            return;
        };
        let children = branch.lock_all.children_outside();
        for rank in std::mem::take(&mut branch.askers) {
            self.send_note(token, rank, Note::Outside(children));
        }
    }

    fn end_inquiry(&mut self, token: Token) {
        let hosted = self.hosted(token);
        let (Stage::Open(window), Some(branch)) = (&hosted.stage, &mut hosted.branch) else { return };
        if !branch.lock_all.holds_own_lock() {
            // What is left of the tree has released it.
            branch.inquiry = None;
        }
        if let Some(inquiry) = &mut branch.inquiry {
            branch.shape.children_in(branch.lock_all.children_outside()).for_each(|child| inquiry.note_outside(child));
        }
        let is_outside = branch.lock_all.caller() != Caller::Inside;
        let Some(inquiry) = branch.inquiry.take_if(|inquiry| is_outside && inquiry.has_ended()) else { return };
        branch.lock_all.disown_lock();
        match inquiry.into_lost() {
            None => window.release_lock(LockMode::Shared),
            Some((users, loss)) => self.lose_lock(token, LockMode::Shared, &users, loss),
        }
    }
}

struct Around<'a, W: Window> {
    window: &'a W,
    shape: &'a Shape,
    users: &'a LockUsers<W::Ticket>,
    own_writers: &'a [u64],
    notes: Vec<(Rank, Note)>,
}

impl<W: Window> Surroundings for Around<'_, W> {
    type Ticket = W::Ticket;
    type Writer = Writer;

    fn request(&mut self) -> W::Ticket {
        self.window.request_lock(LockMode::Shared)
    }

    fn is_granted(&mut self, ticket: W::Ticket) -> bool {
        self.window.is_granted(ticket)
    }

    fn withdraw(&mut self, ticket: W::Ticket) {
        self.window.withdraw(ticket);
    }

    fn try_lock(&mut self) -> bool {
        if !self.window.lock_has_room() {
            return false;
        }
        let ticket = self.request();
        let is_granted = self.is_granted(ticket);
        if !is_granted {
            self.withdraw(ticket);
        }
        is_granted
    }

    fn release(&mut self) {
        self.window.release_lock(LockMode::Shared);
    }

    fn writers(&self) -> Vec<Writer> {
        let own = self.own_writers.iter().copied().map(Writer::Own);
        let parked = self.users.waiting.iter().copied().map(Writer::Parked);
        let bidders = self.users.bidders.iter().map(|bidder| Writer::Bidder(bidder.channel, bidder.serial));
        own.chain(parked).chain(bidders).collect()
    }

    fn is_waiting(&self, writer: Writer) -> bool {
        match writer {
            Writer::Own(number) => self.own_writers.contains(&number),
            Writer::Parked(channel) => self.users.waiting.contains(&channel),
            Writer::Bidder(channel, serial) => {
                self.users.bidders.iter().any(|it| (it.channel, it.serial) == (channel, serial))
            }
        }
    }

    fn tell(&mut self, to: Edge, note: Note) {
        self.notes.push((self.shape.rank_at(to), note));
    }
}
