//! The processes that this one has streams with, and which of those need attention.

use std::time::Duration;

use rustc_hash::{FxHashMap, FxHashSet};
use slotmap::SlotMap;

use super::agenda::{RETRY, ReadyList, STREAM_TICK, Schedule, Worklist};
use crate::host::{Buffer, Wire};
use crate::ids::{ChannelId, PeerId, ProcessId};
use crate::limits::{Config, Delivery};
use crate::spare::SpareBytes;
use crate::stream::{Stream, Tail, Timer};
use crate::wire::PACKET;

/// A stream that has had no room for this long is tried only by ticks, at most this far apart. Its peer may be dead,
/// and trying to connect at every poll would slow all others down.
const PATIENCE: Duration = Duration::from_secs(1);

pub(super) struct Peer<B, R> {
    pub(super) process: ProcessId,
    pub(super) route: R,
    pub(super) stream: Stream<B>,
    /// The bytes of all transfers to it, and the channels that wait to start one.
    pub(super) transferring: usize,
    pub(super) awaiting_room: Vec<ChannelId>,
    pub(super) channels: usize,
    /// It is known to have ended, so nothing is kept for it.
    pub(super) has_ended: bool,
    /// See [`PATIENCE`].
    is_unresponsive: bool,
}

pub(super) struct Peers<B, R> {
    own_address: Vec<u8>,
    table: SlotMap<PeerId, Box<Peer<B, R>>>,
    by_process: FxHashMap<ProcessId, PeerId>,
    /// Those that have ended. A lossy medium may yet deliver a packet of theirs, and cannot tell when they are gone.
    ended: FxHashSet<ProcessId>,
    /// The next message is most often the same one's.
    last_found: Option<(ProcessId, PeerId)>,
    /// Those with something to send, those for which there was no room, and those with timers.
    ready: ReadyList<PeerId>,
    refused: Worklist<PeerId>,
    timed: Worklist<PeerId>,
    used_since_tick: bool,
    delivery: Delivery,
}

impl<B: Buffer, R> Peers<B, R> {
    pub(super) fn new(own_address: Vec<u8>, delivery: Delivery) -> Self {
        Self {
            own_address,
            table: SlotMap::default(),
            by_process: FxHashMap::default(),
            ended: FxHashSet::default(),
            last_found: None,
            ready: ReadyList::default(),
            refused: Worklist::default(),
            timed: Worklist::default(),
            used_since_tick: false,
            delivery,
        }
    }

    #[inline]
    pub(super) fn find(&mut self, process: ProcessId) -> Option<PeerId> {
        if self.last_found.is_none_or(|(last, _)| last != process) {
            self.last_found = Some((process, *self.by_process.get(&process)?));
        }
        self.last_found.map(|(_, id)| id)
    }

    pub(super) fn insert(&mut self, process: ProcessId, route: R, config: &Config) -> PeerId {
        let id = self.table.insert(Box::new(Peer {
            process,
            route,
            stream: Stream::new(config.delivery, config.process, process),
            transferring: 0,
            awaiting_room: Vec::new(),
            channels: 0,
            has_ended: self.has_ended(process),
            is_unresponsive: false,
        }));
        self.by_process.insert(process, id);
        id
    }

    pub(super) fn note_end(&mut self, process: ProcessId) {
        if self.delivery == Delivery::Lossy {
            self.ended.insert(process);
        }
    }

    #[inline(always)]
    pub(super) fn has_ended(&self, process: ProcessId) -> bool {
        !self.ended.is_empty() && self.ended.contains(&process)
    }

    /// Forgets a process that has ended, unless a channel still names it.
    pub(super) fn remove_if_ended(&mut self, id: PeerId) {
        let peer = &self.table[id];
        if peer.has_ended && peer.channels == 0 {
            self.by_process.remove(&peer.process);
            self.last_found = None;
            self.table.remove(id);
        }
    }

    #[inline(always)]
    pub(super) fn get(&mut self, id: PeerId) -> &mut Peer<B, R> {
        &mut self.table[id]
    }

    pub(super) fn iter(&self) -> impl ExactSizeIterator<Item = (PeerId, &Peer<B, R>)> {
        self.table.iter().map(|(id, peer)| (id, &**peer))
    }

    /// Puts a message in a stream.
    #[inline(always)]
    pub(super) fn push(&mut self, id: PeerId, bytes: Vec<u8>, tail: Option<Tail<B>>, schedule: &mut Schedule) {
        let peer = &mut self.table[id];
        if !peer.has_ended {
            peer.stream.push(bytes, tail);
            self.note_use(id, schedule);
        }
    }

    /// Puts a message in a stream, and lets that send at once.
    #[inline(always)]
    pub(super) fn send(
        &mut self,
        id: PeerId,
        (bytes, tail): (Vec<u8>, Option<Tail<B>>),
        wire: &mut impl Wire<B, R>,
        spare: &mut SpareBytes,
        schedule: &mut Schedule,
    ) {
        let Peer { stream, route, has_ended, .. } = &mut *self.table[id];
        if *has_ended {
            return;
        }
        if stream.pass_through(|| wire.send(route, &bytes[PACKET..], tail.map(|tail| (tail.buffer, tail.len)))) {
            return spare.give(bytes);
        }
        self.push_and_flush(id, (bytes, tail), wire, spare, schedule);
    }

    #[inline(never)]
    fn push_and_flush(
        &mut self,
        id: PeerId,
        (bytes, tail): (Vec<u8>, Option<Tail<B>>),
        wire: &mut impl Wire<B, R>,
        spare: &mut SpareBytes,
        schedule: &mut Schedule,
    ) {
        let Peer { stream, route, .. } = &mut *self.table[id];
        stream.push(bytes, tail);
        if stream.flush(&self.own_address, spare, |head, tail| wire.send(route, head, tail)).is_err() {
            self.note_refusal(id, schedule);
        }
        if self.delivery == Delivery::Lossy {
            self.start_timers(id, schedule);
        }
    }

    #[inline]
    fn start_timers(&mut self, id: PeerId, schedule: &mut Schedule) {
        self.timed.add(id);
        self.used_since_tick = true;
        schedule.need_tick(STREAM_TICK);
    }

    /// Sees to it that a stream sends what it has to, and has its timers run.
    #[inline(always)]
    pub(super) fn note_use(&mut self, id: PeerId, schedule: &mut Schedule) {
        let stream = &self.table[id].stream;
        if stream.has_work() {
            self.ready.add(id);
        }
        if self.delivery == Delivery::Lossy && !stream.is_idle() {
            self.start_timers(id, schedule);
        }
    }

    #[inline(always)]
    pub(super) fn any_ready(&self) -> bool {
        !self.ready.is_empty()
    }

    #[inline]
    pub(super) fn any_refused(&self) -> bool {
        !self.refused.is_empty()
    }

    /// Lets the streams that have something to send do so.
    #[inline]
    pub(super) fn flush(&mut self, wire: &mut impl Wire<B, R>, spare: &mut SpareBytes, schedule: &mut Schedule) {
        while let Some(id) = self.ready.pop() {
            let Some(Peer { stream, route, .. }) = self.table.get_mut(id).map(Box::as_mut) else { continue };
            if stream.flush(&self.own_address, spare, |head, tail| wire.send(route, head, tail)).is_err() {
                self.note_refusal(id, schedule);
            }
        }
    }

    /// Sees to it that what the medium had no room for is tried again.
    #[cold]
    pub(super) fn note_refusal(&mut self, id: PeerId, schedule: &mut Schedule) {
        self.timed.add(id);
        if !self.table[id].is_unresponsive {
            self.refused.add(id);
            schedule.need_tick(RETRY);
        }
    }

    /// Makes the refused streams ready again, and hands over the channels whose transfers wait for them.
    pub(super) fn retry(&mut self, channels: &mut ReadyList<ChannelId>) {
        while let Some(id) = self.refused.pop() {
            self.try_again(id, channels);
        }
    }

    fn try_again(&mut self, id: PeerId, channels: &mut ReadyList<ChannelId>) {
        let Some(peer) = self.table.get_mut(id) else { return };
        for channel in peer.awaiting_room.drain(..) {
            channels.add(channel);
        }
        self.ready.add(id);
    }

    /// Runs the streams' timers. Gives those that are broken, with the cause.
    pub(super) fn tick(
        &mut self,
        now: Duration,
        peer_timeout: Duration,
        channels: &mut ReadyList<ChannelId>,
        schedule: &mut Schedule,
    ) -> Vec<(PeerId, String)> {
        let mut broken = Vec::new();
        if std::mem::take(&mut self.used_since_tick) {
            schedule.need_tick(STREAM_TICK);
        }
        for _ in 0..self.timed.len() {
            let Some(id) = self.timed.pop() else { break };
            let Some(peer) = self.table.get_mut(id) else { continue };
            let timer = peer.stream.tick(now, peer_timeout);
            let stalled_for = peer.stream.stalled_for(now);
            peer.is_unresponsive = stalled_for > PATIENCE;
            let is_held_up = peer.stream.has_work() || !peer.awaiting_room.is_empty();
            if is_held_up && peer.is_unresponsive {
                schedule.need_tick((stalled_for / 100).min(PATIENCE));
            }
            if is_held_up {
                self.try_again(id, channels);
            }
            match timer {
                Timer::Idle => continue,
                Timer::Due(due) => schedule.need_tick(due.saturating_sub(now)),
                Timer::Broken(cause) => {
                    broken.push((id, cause));
                    schedule.need_tick(STREAM_TICK);
                }
            }
            self.timed.add(id);
        }
        broken
    }
}
