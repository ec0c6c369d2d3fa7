//! Taking what arrives: through its stream, to its channel, and for a request to the window.

use super::agenda::RETRY;
use super::hosted::Stage;
use super::state::{Event, Exchange};
use crate::host::{Buffer, Signal, Window, Wire};
use crate::ids::{ChannelId, PeerId, ProcessId, Rank, Token};
use crate::loss::Loss;
use crate::target::{Claim, Place, Served};
use crate::tree::Note;
use crate::wire::{Address, Message, Packet, PacketKind, Steps};

impl<B: Buffer, W: Window> Exchange<B, W> {
    /// Takes any bytes from a lossy medium. `route_at` finds the way to a process from its own address.
    ///
    /// What is malformed, meant for another process or from one that has ended is dropped, and counts as lost.
    /// A reply leaves on `wire` at once.
    #[inline]
    pub fn receive_packet(
        &mut self,
        bytes: &[u8],
        route_at: impl FnOnce(&[u8]) -> Option<W::Route>,
        wire: &mut impl Wire<B, W::Route>,
    ) {
        let Some((packet, body)) = Packet::split(bytes) else { return };
        if packet.to != self.stock.config.process || packet.from == packet.to || self.peers.has_ended(packet.from) {
            return;
        }
        match packet.kind {
            PacketKind::Message => self.receive_in_stream(&packet, body, wire),
            _ => self.receive_from_stream(&packet, body, route_at),
        }
    }

    /// Takes a message from a reliable medium, which knows its sender and the way back. A reply leaves likewise.
    #[inline]
    pub fn receive_message(
        &mut self,
        from: ProcessId,
        bytes: &[u8],
        route: impl FnOnce() -> W::Route,
        wire: &mut impl Wire<B, W::Route>,
    ) {
        let Some((address, message)) = Message::decode(bytes, self.stock.config.longest_body()) else { return };
        let peer = match self.peers.find(from) {
            Some(peer) => peer,
            None => self.peers.insert(from, route(), &self.stock.config),
        };
        self.peers.get(peer).stream.note_sign_of_life();
        match message {
            Message::Pong => return,
            Message::Ping => self.tell_process(peer, address, &Message::Pong),
            _ => {}
        }
        self.deliver(peer, from, address, &message, wire);
    }

    #[inline]
    fn receive_in_stream(&mut self, packet: &Packet, body: &[u8], wire: &mut impl Wire<B, W::Route>) {
        let longest_body = self.stock.config.longest_body();
        let Some((address, message)) = Message::decode(body, longest_body) else { return };
        let Some(peer) = self.peers.find(packet.from).or_else(|| self.meet(packet.from, address)) else { return };
        let stream = &mut self.peers.get(peer).stream;
        if !stream.acknowledge(packet.acknowledged, &mut self.stock.bytes) {
            return;
        }
        if stream.arrive(packet.sequence, body) {
            self.deliver(peer, packet.from, address, &message, wire);
            while let Some(early) = self.peers.get(peer).stream.take_early() {
                let (address, message) = Message::decode(&early, longest_body).expect("it was checked when it came");
                self.deliver(peer, packet.from, address, &message, wire);
            }
        }
        self.peers.note_use(peer, &mut self.schedule);
    }

    /// Opens a stream for a process's first message, if its window knows the way back. If not, a probe will tell.
    #[cold]
    fn meet(&mut self, from: ProcessId, address: Address) -> Option<PeerId> {
        let window = self.windows.get(&address.token)?.window()?;
        if !is_genuine(window, address, from) {
            return None;
        }
        let route = window.route_to(address.source).ok()?;
        Some(self.peers.insert(from, route, &self.stock.config))
    }

    /// Takes a packet that has no message.
    fn receive_from_stream(&mut self, packet: &Packet, body: &[u8], route_at: impl FnOnce(&[u8]) -> Option<W::Route>) {
        let mut peer = self.peers.find(packet.from);
        if peer.is_none()
            && packet.kind == PacketKind::Probe
            && let Some(route) = route_at(body)
        {
            peer = Some(self.peers.insert(packet.from, route, &self.stock.config));
        }
        let Some(peer) = peer else { return };
        let stream = &mut self.peers.get(peer).stream;
        if !stream.acknowledge(packet.acknowledged, &mut self.stock.bytes) {
            return;
        }
        if packet.kind == PacketKind::Probe {
            stream.take_probe(packet.sequence);
        } else if packet.kind == PacketKind::Answer
            && let Ok(arrived) = bytemuck::try_pod_read_unaligned(body)
        {
            let lost = stream.take_answer(packet, arrived);
            if lost != 0 {
                self.events.push_back(Event::Resending(packet.from, lost));
            }
        }
        self.peers.note_use(peer, &mut self.schedule);
    }

    #[inline(always)]
    fn deliver(
        &mut self,
        peer: PeerId,
        from: ProcessId,
        address: Address,
        message: &Message<'_>,
        wire: &mut impl Wire<B, W::Route>,
    ) {
        let known = self.channel_of(from, address.token);
        let Some(id) = known.or_else(|| self.accept(peer, from, address, message)) else { return };
        let channel = &mut self.channels[id];
        match *message {
            _ if channel.is_for_notes_only && !may_come_from_a_neighbour(message) => {}
            Message::Request(steps, records) if channel.severed.is_none() => {
                self.serve(id, address.token, steps, records, wire)
            }
            Message::Reply { refused, body } if channel.severed.is_none() => {
                let finished = self.peers.get(peer).stream.finished();
                if channel.origin.take_reply(body, refused, finished, &mut self.stock).is_err() {
                    return self.sever_for_breach(id, "its reply does not fit the request");
                }
                if channel.origin.take_stirred() {
                    self.ready.add(id);
                }
                self.progressed.add(id);
            }
            _ => self.take_signal(id, address, message),
        }
    }

    #[inline(always)]
    fn channel_of(&mut self, from: ProcessId, token: Token) -> Option<ChannelId> {
        match self.last_heard {
            Some((process, window, id)) if (process, window) == (from, token) => Some(id),
            _ => {
                let id = *self.windows.get(&token)?.channels.get(&from)?;
                self.last_heard = Some((from, token, id));
                Some(id)
            }
        }
    }

    /// Takes a message that does not wait behind the channel's requests.
    #[inline(never)]
    fn take_signal(&mut self, id: ChannelId, address: Address, message: &Message<'_>) {
        let channel = &mut self.channels[id];
        match message.clone() {
            Message::Revoke(revocation, start) => {
                channel.origin.revoke(revocation, start);
                self.note_origin(id);
            }
            Message::Revoked(revocation) => self.hosted(address.token).loans.take_back(revocation, id),
            Message::KeysReturned => self.take_keys_back(id, address.token),
            Message::Severed(None) => {
                let loss = Loss::Rank(channel.rank);
                self.sever_silently(id, loss);
                // A window goes only after its transfers, and one that is freed does not give its keys back.
                self.take_keys_back(id, address.token);
            }
            _ if channel.severed.is_some() => {}
            Message::Request(..) | Message::Reply { .. } => unreachable!("only a severed channel passes these on"),
            Message::Lookup(offset) => self.lend_key(id, address.token, offset),
            Message::Key(key) => {
                channel.origin.take_key(key);
                self.progressed.add(id);
            }
            Message::Bid(serial, bid) => self.take_bid(id, serial, bid),
            Message::Answer(serial, answer) => self.take_answer(id, serial, answer),
            Message::NewKey(revocation, key) => {
                channel.origin.replace_key(revocation, key);
                self.note_origin(id);
            }
            Message::Withdraw => self.take_withdrawal(id),
            Message::CutOff => self.open_window_of(id).cut_off_lost_users(),
            Message::Tree(note) => {
                let (own_rank, from) = (channel.address.source, channel.rank);
                let note = match note {
                    Note::Broken(loss) => Note::Broken(as_seen_here(loss, own_rank, from)),
                    Note::Ask(loss) => Note::Ask(as_seen_here(loss, own_rank, from)),
                    note => note,
                };
                self.take_note(address.token, from, note);
            }
            Message::Offer(half) => self.pass_signal(id, Signal::Offer(half)),
            Message::Post => self.pass_signal(id, Signal::Post),
            Message::Barrier(round, stamp) => self.pass_signal(id, Signal::Barrier { round, stamp }),
            // The channel exists now, so its rank will hear if this one gives up.
            Message::Ping | Message::Pong => {}
            Message::GaveUp(loss) => channel.gave_up = Some(as_seen_here(loss, channel.address.source, channel.rank)),
            Message::Severed(Some(loss)) => {
                let loss = as_seen_here(loss, channel.address.source, channel.rank);
                self.sever_silently(id, loss);
            }
        }
    }

    /// The channel for a rank's first message to a window. If the window has gone, the rank is told.
    #[cold]
    fn accept(&mut self, peer: PeerId, from: ProcessId, address: Address, message: &Message<'_>) -> Option<ChannelId> {
        if let Some(window) = self.windows.get(&address.token).and_then(|hosted| hosted.window()) {
            let is_genuine = is_genuine(window, address, from);
            return if is_genuine { self.channel_for_notes(address.token, address.source).ok() } else { None };
        }
        // Its channel is found by process, so the rank in these answers does not matter.
        match *message {
            Message::Request(..) | Message::Bid(..) | Message::Ping => {
                self.tell_process(peer, address, &Message::Severed(None))
            }
            Message::Revoke(..) | Message::Severed(Some(_)) => self.tell_process(peer, address, &Message::KeysReturned),
            _ => {}
        }
        None
    }

    fn lend_key(&mut self, id: ChannelId, token: Token, offset: u64) {
        let hosted = self.hosted(token);
        let key = hosted.window().and_then(|window| window.key_at(offset));
        if let Some(key) = key {
            hosted.loans.lend(key.start, id);
        }
        self.tell(id, &Message::Key(key));
    }

    fn take_keys_back(&mut self, id: ChannelId, token: Token) {
        self.hosted(token).loans.take_all_back(id);
        self.release_if_keys_are_back(token);
    }

    fn pass_signal(&mut self, id: ChannelId, signal: Signal) {
        let channel = &self.channels[id];
        let window = self.windows[&channel.address.token].window().expect("a closed window's channels are severed");
        window.signal(channel.rank, signal);
    }

    #[inline]
    fn serve(&mut self, id: ChannelId, token: Token, steps: Steps, records: &[u8], wire: &mut impl Wire<B, W::Route>) {
        let channel = &mut self.channels[id];
        let hosted = &self.windows[&token];
        let Stage::Open(window) = &hosted.stage else { unreachable!("a closed window's channels are severed") };
        let mut bytes = self.stock.bytes.take_for_message();
        let place = Place { window, origin: channel.rank, reply: &mut bytes };
        let served = channel.target.serve(place, steps, records);
        let has_run = matches!(served, Served::Ran(_));
        match served {
            // The origin is waiting, so all else comes after this.
            Served::Ran(Some(reply)) => {
                reply.write_header(channel.address, &mut bytes);
                self.peers.send(channel.peer, (bytes, None), wire, &mut self.stock.bytes, &mut self.schedule);
            }
            served => self.act_on(id, served, bytes),
        }
        if has_run && (steps.lock.is_some() || steps.unlock) {
            self.note_claim(id);
            self.run_lock_queue(token);
            self.grant_bids(token);
        }
    }

    /// `bytes` are those in which a reply would have been built.
    fn act_on(&mut self, id: ChannelId, served: Served, mut bytes: Vec<u8>) {
        let channel = &self.channels[id];
        match served {
            Served::Ran(Some(reply)) => {
                reply.write_header(channel.address, &mut bytes);
                return self.peers.push(channel.peer, bytes, None, &mut self.schedule);
            }
            Served::Ran(None) | Served::Parked => {}
            Served::Queued => {
                let token = channel.address.token;
                let lock = &mut self.hosted(token).lock;
                lock.waiting.push_back(id);
                let may_be_lost = lock.may_be_lost;
                self.lock_queues.insert(token);
                self.watching.insert(token);
                self.schedule.need_tick(RETRY);
                if may_be_lost {
                    self.fail_lock_queue_if_lost(token);
                }
            }
            Served::Overrun => self.sever_for_breach(id, "it has sent more than its credit allows"),
        }
        self.stock.bytes.give(bytes);
    }

    /// Runs the parked requests of those whose tickets have been granted. Says whether there were any.
    pub(super) fn run_lock_queue(&mut self, token: Token) -> bool {
        let mut has_run = false;
        while let Some(id) = self.take_granted(token) {
            has_run = true;
            while let Some((served, bytes)) = self.resume(id, token) {
                let is_queued_again = matches!(served, Served::Queued);
                self.act_on(id, served, bytes);
                if is_queued_again {
                    break;
                }
            }
            self.note_claim(id);
        }
        has_run
    }

    fn take_granted(&mut self, token: Token) -> Option<ChannelId> {
        let hosted = self.windows.get_mut(&token)?;
        let &id = hosted.lock.waiting.front()?;
        let Claim::Waiting(_, ticket) = self.channels[id].target.claim() else {
            unreachable!("an origin waits for the lock with no ticket");
        };
        if !hosted.window()?.is_granted(ticket) {
            return None;
        }
        hosted.lock.waiting.pop_front()
    }

    fn resume(&mut self, id: ChannelId, token: Token) -> Option<(Served, Vec<u8>)> {
        let channel = &mut self.channels[id];
        let hosted = self.windows.get(&token)?;
        let Stage::Open(window) = &hosted.stage else { return None };
        if channel.target.parked() == 0 {
            return None;
        }
        let mut bytes = self.stock.bytes.take_for_message();
        let served = channel.target.resume(Place { window, origin: channel.rank, reply: &mut bytes })?;
        Some((served, bytes))
    }
}

/// Whether a message's source is the process that has sent it.
fn is_genuine<W: Window>(window: &W, address: Address, from: ProcessId) -> bool {
    window.process_of(address.source).or_else(|| window.process_of_neighbour(address.source)) == Some(from)
}

#[cold]
fn may_come_from_a_neighbour(message: &Message<'_>) -> bool {
    matches!(message, Message::Tree(_) | Message::Severed(_))
}

/// A rank that is told of its own loss has lost the teller.
fn as_seen_here(loss: Loss, own_rank: Rank, teller: Rank) -> Loss {
    if loss == Loss::Rank(own_rank) { Loss::Rank(teller) } else { loss }
}
