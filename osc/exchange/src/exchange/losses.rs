//! Giving up: on a rank, on a lock, on a stream, and on a window.
//!
//! A channel either works or is severed, and then both ends drop its work and give each other's keys back. Severing
//! concerns one pair of ranks in one window. A rank that has lost another also gives up on the window's collective calls,
//! and says so, but goes on serving everybody else.

use std::time::Duration;

use super::agenda::WATCH_TICK;
use super::hosted::{Bidder, Hosted, Stage};
use super::state::{Event, Exchange};
use crate::bid::{Answer, Bid};
use crate::host::{Buffer, Failure, LockMode, LostUser, Suspect, Window};
use crate::ids::{ChannelId, PeerId, ProcessId, Rank, Token};
use crate::liveness::Finding;
use crate::loss::Loss;
use crate::stream::{Outgoing, Stream};
use crate::target::Claim;
use crate::wire::{Address, Message, PREFIX};

/// What is known of a rank that is waited for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Health {
    /// Nothing bad.
    Well,
    /// It will take part in no more collective calls, but does everything else.
    GaveUp(Loss),
    /// Nothing more will come from it.
    Severed(Loss),
}

/// How a window ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    /// All ranks have finished with it. What this rank still has queued is dropped, so its last barrier's
    /// [`Closing::Arrive`](crate::Closing::Arrive) must be complete.
    Freed,
    /// This rank leaves. On a medium with transfers, its memory must stay registered until [`Event::Released`].
    Abandoned,
}

impl<B: Buffer, W: Window> Exchange<B, W> {
    /// Says that somebody is waiting for the channel's rank. Call it about ten times a second while that lasts.
    pub fn watch(&mut self, id: ChannelId, now: Duration) -> Health {
        if self.channels[id].severed.is_none() && self.is_silent(id, now) {
            let channel = &self.channels[id];
            // Silence proves nothing about the peer if this end cannot ask.
            let loss = match self.peers.get(channel.peer).stream.failing_here() {
                Some(cause) => transport_loss(channel.address, channel.rank, cause),
                None => Loss::Rank(channel.rank),
            };
            self.sever(id, loss);
        }
        let channel = &self.channels[id];
        match (&channel.severed, &channel.gave_up) {
            (Some(loss), _) => Health::Severed(loss.clone()),
            (None, Some(loss)) => Health::GaveUp(loss.clone()),
            (None, None) => Health::Well,
        }
    }

    /// Looks at a rank, and makes it speak if it is time.
    pub(super) fn is_silent(&mut self, id: ChannelId, now: Duration) -> bool {
        let channel = &mut self.channels[id];
        let peer = channel.peer;
        let stream = &mut self.peers.get(peer).stream;
        match channel.silence.get_or_insert_default().look(now, stream.signs_of_life(), self.stock.config.peer_timeout)
        {
            Finding::Nothing => {}
            Finding::Quiet if !stream.is_delivered() => {
                stream.prompt();
                self.peers.note_use(peer, &mut self.schedule);
            }
            Finding::FirstLook | Finding::Quiet => self.tell(id, &Message::Ping),
            Finding::Silent => return true,
        }
        false
    }

    /// Tells the window's other ranks, now or when they first speak, that this one has given up on its collective calls.
    pub fn give_up(&mut self, token: Token, loss: Loss) {
        let Some(hosted) = self.windows.get_mut(&token).filter(|hosted| hosted.gave_up.is_none()) else { return };
        hosted.gave_up = Some(loss);
        for id in hosted.channel_ids() {
            self.bring_up_to_date(id);
        }
    }

    /// Severs all of a window's channels, now or when they are made.
    pub fn leave(&mut self, token: Token) {
        let Some(hosted) = self.windows.get_mut(&token) else { return };
        hosted.has_left = true;
        for id in hosted.channel_ids() {
            self.bring_up_to_date(id);
        }
    }

    /// Tells a channel's rank what has become of this one.
    pub(super) fn bring_up_to_date(&mut self, id: ChannelId) {
        let channel = &self.channels[id];
        let hosted = &self.windows[&channel.address.token];
        if self.peers.get(channel.peer).has_ended {
            self.sever_silently(id, Loss::Rank(channel.rank));
        } else if hosted.has_left {
            // One that leaves because of a loss passes that on, so that all name the same cause.
            self.sever(id, hosted.gave_up.clone().unwrap_or(Loss::Rank(hosted.rank)));
        } else if let Some(loss) = hosted.gave_up.clone().filter(|_| channel.severed.is_none()) {
            self.tell(id, &Message::GaveUp(loss));
        }
    }

    /// Drops a channel's work for good, and tells its rank why.
    pub fn sever(&mut self, id: ChannelId, loss: Loss) {
        if self.channels.get(id).is_some_and(|channel| channel.severed.is_none()) {
            self.tell(id, &Message::Severed(Some(loss.clone())));
            self.sever_silently(id, loss);
        }
    }

    pub(super) fn sever_for_breach(&mut self, id: ChannelId, what: &str) {
        let channel = &self.channels[id];
        self.sever(id, transport_loss(channel.address, channel.rank, what));
    }

    pub(super) fn sever_silently(&mut self, id: ChannelId, loss: Loss) {
        let channel = &mut self.channels[id];
        if channel.severed.is_some() {
            return;
        }
        channel.severed = Some(loss.clone());
        channel.origin.abandon(&mut self.stock);
        channel.target.discard();
        for message in self.peers.get(channel.peer).stream.unacknowledged() {
            if message.tail.is_some_and(|tail| tail.channel == id) {
                replace(message, channel.address, &loss);
            }
        }
        let (token, rank) = (channel.address.token, channel.rank);
        self.note_severance_in_tree(token, rank, loss.clone());
        self.note_origin(id);
        self.events.push_back(Event::Severed(id, loss.clone()));
        self.leave_lock_queue(id);
        let channel = &mut self.channels[id];
        if let Claim::Held(mode) = channel.target.claim() {
            let user = LostUser { rank: channel.rank, held: Some(mode) };
            self.lose_holder(id, &[user], loss);
        }
    }

    /// Withdraws a channel's bid, or the ticket that its parked requests wait with.
    pub(super) fn leave_lock_queue(&mut self, id: ChannelId) {
        let channel = &mut self.channels[id];
        let hosted = self.windows.get_mut(&channel.address.token).expect("a channel has its window");
        let Stage::Open(window) = &hosted.stage else { return };
        if let Some(place) = hosted.lock.bidders.iter().position(|bidder| bidder.channel == id) {
            window.withdraw(hosted.lock.bidders[place].ticket);
            hosted.lock.bidders.remove(place);
        }
        if let (Claim::Waiting(_, ticket), Some(_)) = (channel.target.claim(), &channel.severed) {
            channel.target.replace_claim(Claim::None);
            hosted.lock.waiting.retain(|&other| other != id);
            window.withdraw(ticket);
        }
    }

    /// Leaves a holder's place to whoever takes the lock over, who is then told of `users`.
    pub(super) fn lose_holder(&mut self, id: ChannelId, users: &[LostUser], loss: Loss) {
        let channel = &mut self.channels[id];
        let token = channel.address.token;
        let Claim::Held(mode) = channel.target.replace_claim(Claim::None) else { unreachable!("it is a holder") };
        self.hosted(token).lock.holders.remove(&id);
        self.lose_lock(token, mode, users, loss);
    }

    /// The same for a hold that is no channel's.
    pub(super) fn lose_lock(&mut self, token: Token, mode: LockMode, users: &[LostUser], loss: Loss) {
        let hosted = self.hosted(token);
        let Some(window) = hosted.window() else { return };
        window.lock_is_lost(mode, users, &loss);
        hosted.lock.awaits_cut_off = true;
        self.watching.insert(token);
        self.schedule.need_tick(WATCH_TICK);
        self.fail_lock_queue(token, loss);
    }

    /// Fails those who wait for a lock that will never be released, unless they are to take it over.
    pub(super) fn fail_lock_queue(&mut self, token: Token, loss: Loss) {
        let lock = &mut self.hosted(token).lock;
        lock.may_be_lost = true;
        let bidders = Vec::from_iter(lock.bidders.iter().copied().filter(|bidder| bidder.bid != Bid::TakeOver));
        for id in lock.waiting.clone() {
            self.sever(id, loss.clone());
        }
        for Bidder { channel, serial, .. } in bidders {
            self.leave_lock_queue(channel);
            self.tell(channel, &Message::Answer(serial, Answer::Lost(loss.clone())));
        }
        if self.hosted(token).tree_awaits_lock() {
            self.break_tree(token, loss);
        }
    }

    /// Does so if a user of the lock is lost.
    pub(super) fn fail_lock_queue_if_lost(&mut self, token: Token) {
        let hosted = self.hosted(token);
        match hosted.window().and_then(Window::lost_lock_holder) {
            Some(loss) => self.fail_lock_queue(token, loss),
            None => hosted.lock.may_be_lost = false,
        }
    }

    /// Severs every channel to a process that may be alive, but that messages do not reach.
    pub(super) fn break_stream(&mut self, peer: PeerId, cause: &str) {
        // The message that is stuck would hold up the news. Its window may have gone, with its addressee still waiting.
        for message in self.peers.get(peer).stream.unacknowledged() {
            if let Some(address) = Message::address_if_ordinary(&message.bytes) {
                let cause = format!("a peer: {cause}").into();
                replace(message, address, &Loss::Transport { rank: address.source, cause });
            }
        }
        for id in self.channels_to(peer) {
            let channel = &mut self.channels[id];
            let loss = transport_loss(channel.address, channel.rank, cause);
            if let Some(window) = self.windows[&channel.address.token].window() {
                window.cannot_reach(&loss);
            }
            self.sever(id, loss);
        }
    }

    /// Hears that nothing can arrive at this endpoint, and severs every channel.
    pub fn endpoint_failed(&mut self, cause: &str) {
        for peer in Vec::from_iter(self.peers.iter().map(|(id, _)| id)) {
            self.break_stream(peer, cause);
        }
    }

    /// As [`Self::endpoint_failed`], where the medium has also dropped its transfers without ending them.
    pub fn endpoint_closed(&mut self, cause: &str) {
        self.endpoint_failed(cause);
        let failure = Failure { cause: cause.into(), suspect: Suspect::ThisEnd };
        let transfers = self.channels.iter().flat_map(|(id, channel)| channel.origin.transfer_ids(id));
        for transfer in Vec::from_iter(transfers) {
            self.transfer_ended(transfer, Err(failure.clone()));
        }
    }

    /// Hears that a process has ended, and drops what is kept for it, apart from the loans of keys.
    pub fn process_ended(&mut self, process: ProcessId) {
        self.peers.note_end(process);
        let Some(id) = self.peers.find(process) else { return };
        let config = self.stock.config;
        let peer = self.peers.get(id);
        peer.has_ended = true;
        peer.stream = Stream::new(config.delivery, config.process, process);
        for channel in self.channels_to(id) {
            self.bring_up_to_date(channel);
        }
        self.peers.remove_if_ended(id);
    }

    /// Hears that no transfer of a process that has ended can land any more, and takes its keys as returned.
    pub fn reclaim_keys(&mut self, process: ProcessId) {
        let Some(peer) = self.peers.find(process).filter(|&peer| self.peers.get(peer).has_ended) else { return };
        for id in self.channels_to(peer) {
            let token = self.channels[id].address.token;
            self.hosted(token).loans.take_all_back(id);
            self.release_if_keys_are_back(token);
        }
    }

    fn channels_to(&self, peer: PeerId) -> Vec<ChannelId> {
        self.channels.iter().filter(|(_, channel)| channel.peer == peer).map(|(id, _)| id).collect()
    }

    /// Stops serving a window, and hands it back. Messages that it has sent still arrive.
    pub fn close_window(&mut self, token: Token, ending: Ending) -> Option<W> {
        self.windows.get(&token)?.window()?;
        if ending == Ending::Abandoned {
            self.leave(token);
        }
        let hosted = self.hosted(token);
        let Stage::Open(window) = std::mem::replace(&mut hosted.stage, Stage::Settling) else { return None };
        hosted.lock.waiting.clear();
        hosted.lock.bidders.clear();
        hosted.branch = None;
        if ending == Ending::Freed {
            self.remove_window(token);
            return Some(window);
        }
        hosted.stage = Stage::AwaitingKeys;
        // A rank that was lost for its silence may be within reach again, and has not been asked since.
        for id in hosted.channel_ids() {
            self.channels[id].silence = None;
        }
        self.release_if_keys_are_back(token);
        self.watching.insert(token);
        self.schedule.need_tick(WATCH_TICK);
        Some(window)
    }

    pub(super) fn release_if_keys_are_back(&mut self, token: Token) {
        // Without transfers a key reaches no memory, and a severed channel does not give it back.
        let has_transfers = self.stock.config.transfers.is_some();
        let hosted = self.hosted(token);
        let is_reachable = has_transfers && hosted.loans.borrowers().next().is_some();
        if matches!(hosted.stage, Stage::AwaitingKeys) && !is_reachable {
            hosted.stage = Stage::Settling;
            self.events.push_back(Event::Released { token, all_keys_returned: true });
        }
    }

    fn remove_window(&mut self, token: Token) {
        let hosted = self.windows.remove(&token).expect("the caller has seen it");
        self.last_heard = None;
        self.lock_queues.remove(&token);
        self.watching.remove(&token);
        for id in hosted.channel_ids() {
            let mut channel = self.channels.remove(id).expect("a window's channels last as long as it does");
            debug_assert!(channel.origin.transfer_ids(id).next().is_none(), "a window has gone before its transfers");
            channel.origin.abandon(&mut self.stock);
            self.peers.get(channel.peer).channels -= 1;
            self.peers.remove_if_ended(channel.peer);
        }
    }

    /// Looks at the ranks that a window depends on although none of its own calls is waiting. Says whether to go on.
    pub(super) fn watch_for(&mut self, token: Token, now: Duration) -> bool {
        let hosted = self.hosted(token);
        match &hosted.stage {
            Stage::Open(_) => self.watch_lock(token, now),
            Stage::AwaitingKeys => {
                let borrowers = Vec::from_iter(hosted.loans.borrowers());
                let silent = borrowers.iter().filter(|&&id| self.is_silent(id, now)).count();
                if silent == borrowers.len() {
                    self.hosted(token).stage = Stage::Settling;
                    self.events.push_back(Event::Released { token, all_keys_returned: false });
                }
                true
            }
            Stage::Settling => {
                let is_settled = hosted.channel_ids().iter().all(|&id| self.channels[id].origin.is_settled());
                if is_settled {
                    self.remove_window(token);
                }
                !is_settled
            }
        }
    }

    /// Those who wait for a lock cannot see who holds it, so its target watches the holders for them.
    fn watch_lock(&mut self, token: Token, now: Duration) -> bool {
        let hosted = self.hosted(token);
        let Stage::Open(window) = &hosted.stage else { return false };
        let is_awaited = hosted.lock.has_queue() || hosted.tree_awaits_lock();
        let tree_holds = hosted.branch.as_ref().is_some_and(|branch| branch.lock_all.holds_own_lock());
        let lock = &mut hosted.lock;
        if lock.bidders.iter().any(|bidder| bidder.bid == Bid::TakeOver) {
            window.cut_off_lost_users();
        }
        lock.awaits_cut_off = lock.awaits_cut_off && window.cut_off_if_asked();
        let is_wanted = is_awaited || (tree_holds || !lock.holders.is_empty()) && window.lock_is_contended();
        if is_wanted {
            let holders = Vec::from_iter(lock.holders.iter().copied());
            self.fail_lock_queue_if_lost(token);
            for holder in holders {
                self.watch(holder, now);
            }
        }
        let tree_goes_on = self.watch_tree(token, is_wanted, now);
        let lock = &self.hosted(token).lock;
        tree_goes_on || lock.has_queue() || !lock.holders.is_empty() || lock.awaits_cut_off
    }

    pub(super) fn hosted(&mut self, token: Token) -> &mut Hosted<W> {
        self.windows.get_mut(&token).expect("a channel has its window")
    }
}

fn transport_loss(own: Address, target: Rank, cause: &str) -> Loss {
    Loss::Transport { rank: own.source, cause: format!("rank {target}: {cause}").into() }
}

/// Turns a message into the news that its channel is severed. Whichever form arrives, nothing after the news is run.
fn replace<B>(message: &mut Outgoing<B>, address: Address, loss: &Loss) {
    message.tail = None;
    message.bytes.truncate(PREFIX);
    Message::Severed(Some(loss.clone())).encode(address, &mut message.bytes);
}
