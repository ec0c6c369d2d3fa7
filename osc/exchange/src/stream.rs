//! The messages between two processes, for all their windows: each is delivered once, and in order.
//!
//! On a lossy medium a message has a place in the stream, and its sender keeps it until it is acknowledged. Every packet
//! acknowledges, so a request and its reply need nothing more. When acknowledgements stop coming, the sender sends a
//! short probe, and the answer lists what has arrived. Only what was sent before that probe and is not listed is sent
//! again. So a slow link or a stopped peer is never flooded with copies, and no round-trip time has to be guessed.
//!
//! On a reliable medium the stream only holds what has found no room yet.
//!
//! Timers are read only by [`Stream::tick`], so that sending and receiving need no clock.

use std::collections::VecDeque;
use std::time::Duration;

use crate::host::{Buffer, Failure, Refusal, Suspect};
use crate::ids::{ChannelId, Number, ProcessId};
use crate::inbox::{Arrival, Inbox};
use crate::limits::{Delivery, STREAM_WINDOW};
use crate::spare::SpareBytes;
use crate::stall::Stall;
use crate::wire::{PACKET, Packet, PacketKind};

/// The end of a message, which is still in its caller's buffer.
#[derive(Clone, Copy)]
pub(crate) struct Tail<B> {
    pub(crate) buffer: B,
    pub(crate) len: usize,
    /// Whose it is.
    pub(crate) channel: ChannelId,
    pub(crate) number: Number,
}

/// A message that has not been acknowledged.
pub(crate) struct Outgoing<B> {
    /// Starts with room for the [`Packet`].
    pub(crate) bytes: Vec<u8>,
    pub(crate) tail: Option<Tail<B>>,
    state: State,
}

impl<B> Outgoing<B> {
    /// Its length, without the [`Packet`].
    #[inline]
    fn len(&self) -> usize {
        self.bytes.len() - PACKET + self.tail.as_ref().map_or(0, |tail| tail.len)
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    /// It is to be sent, for the first time or again.
    Due,
    /// It has left, ahead of the probe with this number.
    Sent { before_probe: u64 },
}

/// The packets without a message that are to be sent.
#[derive(Default)]
struct Owed {
    acknowledgement: bool,
    probe: bool,
    /// The number of the peer's last probe.
    answer: Option<u64>,
}

/// What a tick has found.
pub(crate) enum Timer {
    /// No tick is needed until the stream is used again.
    Idle,
    /// The time at which the next is.
    Due(Duration),
    /// Messages do not get through, for this reason.
    Broken(String),
}

/// See the module.
pub(crate) struct Stream<B> {
    delivery: Delivery,
    own: ProcessId,
    peer: ProcessId,

    outgoing: VecDeque<Outgoing<B>>,
    /// The place of the first of those.
    first: u64,
    /// How many of them have left at least once, and the index of the first that may be due.
    sent: usize,
    next_due: usize,
    probes: u64,
    stall: Option<Box<Stall>>,
    /// The last failure since the last progress, and whether this end has had one in the present pause.
    failure: Option<String>,
    failed_here: bool,
    /// Whether a reliable medium has had no room for the first outgoing message.
    found_no_room: bool,

    inbox: Inbox,
    owed: Owed,
    signs_of_life: u64,
}

impl<B: Buffer> Stream<B> {
    pub(crate) fn new(delivery: Delivery, own: ProcessId, peer: ProcessId) -> Self {
        Self {
            delivery,
            own,
            peer,
            outgoing: VecDeque::with_capacity(1),
            first: 0,
            sent: 0,
            next_due: 0,
            probes: 0,
            stall: None,
            failure: None,
            failed_here: false,
            found_no_room: false,
            inbox: Inbox::default(),
            owed: Owed::default(),
            signs_of_life: 0,
        }
    }

    /// The place of the next message to be pushed.
    #[inline]
    pub(crate) fn next_place(&self) -> u64 {
        self.first + self.outgoing.len() as u64
    }

    /// How many messages the stream has finished with.
    #[inline]
    pub(crate) fn finished(&self) -> u64 {
        self.first
    }

    /// Whether all messages from here have arrived.
    pub(crate) fn is_delivered(&self) -> bool {
        self.outgoing.is_empty()
    }

    /// Whether neither end is waiting for the other.
    #[inline]
    pub(crate) fn is_idle(&self) -> bool {
        self.outgoing.is_empty() && !self.inbox.has_untold()
    }

    /// Grows with each proof of progress. The peer's probes and duplicates are none: it may not hear this end.
    pub(crate) fn signs_of_life(&self) -> u64 {
        self.signs_of_life
    }

    pub(crate) fn note_sign_of_life(&mut self) {
        self.signs_of_life += 1;
    }

    /// For how long no message has got through, as far as ticks have seen.
    pub(crate) fn stalled_for(&self, now: Duration) -> Duration {
        self.stall.as_ref().map_or(Duration::ZERO, |stall| stall.age(now))
    }

    #[inline]
    pub(crate) fn push(&mut self, bytes: Vec<u8>, tail: Option<Tail<B>>) {
        self.outgoing.push_back(Outgoing { bytes, tail, state: State::Due });
    }

    /// Gives a message straight to a reliable medium, if none is ahead of it and there is room. Says whether it did.
    #[inline(always)]
    pub(crate) fn pass_through(&mut self, send: impl FnOnce() -> Result<(), Refusal>) -> bool {
        let has_left = self.delivery == Delivery::Reliable && self.outgoing.is_empty() && send().is_ok();
        self.first += u64::from(has_left);
        has_left
    }

    /// The messages that may yet be sent. One can be replaced, and then the peer gets either form.
    pub(crate) fn unacknowledged(&mut self) -> impl Iterator<Item = &mut Outgoing<B>> {
        self.outgoing.iter_mut()
    }

    /// Asks the peer at once what it has, and tells it the same.
    pub(crate) fn prompt(&mut self) {
        if self.delivery == Delivery::Lossy {
            self.owed.probe |= !self.outgoing.is_empty();
            self.owed.acknowledgement |= self.inbox.has_untold();
        }
    }

    /// Whether [`Self::flush`] has anything to do.
    #[inline]
    pub(crate) fn has_work(&self) -> bool {
        let owes = self.owed.acknowledgement || self.owed.probe || self.owed.answer.is_some();
        owes || self.next_due < self.outgoing.len().min(STREAM_WINDOW)
    }

    /// Gives `send` all that is due. After an error, the rest is still due.
    #[inline]
    pub(crate) fn flush(
        &mut self,
        own_address: &[u8],
        spare: &mut SpareBytes,
        mut send: impl FnMut(&[u8], Option<(B, usize)>) -> Result<(), Refusal>,
    ) -> Result<(), Refusal> {
        if self.delivery == Delivery::Reliable {
            while let Some(message) = self.outgoing.front() {
                let tail = message.tail.map(|tail| (tail.buffer, tail.len));
                if let Err(refusal) = send(&message.bytes[PACKET..], tail) {
                    self.note_refusal(&refusal);
                    return Err(refusal);
                }
                self.finish_first(spare);
                // Room in the medium says nothing of the peer, unless the peer has had to make it.
                self.signs_of_life += u64::from(std::mem::take(&mut self.found_no_room));
            }
            return Ok(());
        }
        // A probe must follow the messages that it asks about, but one that finds no room must not hold it up.
        let messages = self.send_messages(&mut send);
        self.send_owed(own_address, &mut send).and(messages)
    }

    #[inline]
    fn send_messages(
        &mut self,
        send: &mut impl FnMut(&[u8], Option<(B, usize)>) -> Result<(), Refusal>,
    ) -> Result<(), Refusal> {
        while self.next_due < self.outgoing.len().min(STREAM_WINDOW) {
            let index = self.next_due;
            let packet = self.packet(PacketKind::Message, self.first + index as u64, self.outgoing[index].len());
            let message = &mut self.outgoing[index];
            if message.state == State::Due {
                message.bytes[..PACKET].copy_from_slice(bytemuck::bytes_of(&packet));
                let outcome = send(&message.bytes, message.tail.map(|tail| (tail.buffer, tail.len)));
                self.count_as_sent(outcome)?;
                self.outgoing[index].state = State::Sent { before_probe: self.probes + 1 };
            }
            self.next_due += 1;
            self.sent = self.sent.max(self.next_due);
        }
        Ok(())
    }

    #[inline]
    fn send_owed(
        &mut self,
        own_address: &[u8],
        send: &mut impl FnMut(&[u8], Option<(B, usize)>) -> Result<(), Refusal>,
    ) -> Result<(), Refusal> {
        if let Some(probe) = self.owed.answer {
            let arrived = self.inbox.early_arrivals();
            let mut answer = [0; PACKET + size_of::<u64>()];
            answer[..PACKET].copy_from_slice(bytemuck::bytes_of(&self.packet(
                PacketKind::Answer,
                probe,
                size_of::<u64>(),
            )));
            answer[PACKET..].copy_from_slice(&arrived.to_ne_bytes());
            self.count_as_sent(send(&answer, None))?;
            self.owed.answer = None;
        }
        if self.owed.probe {
            let probe = self.packet(PacketKind::Probe, self.probes + 1, own_address.len());
            self.count_as_sent(send(&[bytemuck::bytes_of(&probe), own_address].concat(), None))?;
            self.probes += 1;
            self.owed.probe = false;
        }
        if self.owed.acknowledgement {
            let acknowledgement = self.packet(PacketKind::Acknowledgement, 0, 0);
            self.count_as_sent(send(bytemuck::bytes_of(&acknowledgement), None))?;
        }
        Ok(())
    }

    #[inline]
    fn packet(&self, kind: PacketKind, sequence: u64, len: usize) -> Packet {
        Packet { from: self.own, to: self.peer, kind, len: len as u32, sequence, acknowledged: self.inbox.delivered() }
    }

    /// A packet whose sending has failed is as good as one that the network has lost.
    #[inline]
    fn count_as_sent(&mut self, outcome: Result<(), Refusal>) -> Result<(), Refusal> {
        match outcome {
            Ok(()) => {}
            Err(Refusal::NoRoom) => return Err(Refusal::NoRoom),
            Err(Refusal::Failed(failure)) => self.note_failure(&failure),
        }
        self.inbox.note_told();
        self.owed.acknowledgement = false;
        Ok(())
    }

    fn note_refusal(&mut self, refusal: &Refusal) {
        match refusal {
            Refusal::NoRoom => self.found_no_room = true,
            Refusal::Failed(failure) => self.note_failure(failure),
        }
    }

    #[cold]
    pub(crate) fn note_failure(&mut self, failure: &Failure) {
        self.failure = Some(failure.cause.clone());
        self.failed_here |= failure.suspect == Suspect::ThisEnd;
    }

    #[inline]
    fn finish_first(&mut self, spare: &mut SpareBytes) {
        let message = self.outgoing.pop_front().expect("the caller has seen a message");
        spare.give(message.bytes);
        self.first += 1;
        self.sent = self.sent.saturating_sub(1);
        self.next_due = self.next_due.saturating_sub(1);
        self.stall = None;
        self.failure = None;
        self.failed_here = false;
    }

    /// Takes a packet's acknowledgement. Says whether it can be true: the peer cannot have what has not left.
    #[inline]
    pub(crate) fn acknowledge(&mut self, acknowledged: u64, spare: &mut SpareBytes) -> bool {
        if acknowledged > self.first + self.sent as u64 {
            return false;
        }
        while self.first < acknowledged {
            self.finish_first(spare);
            self.signs_of_life += 1;
        }
        true
    }

    pub(crate) fn take_probe(&mut self, probe: u64) {
        self.owed.answer = self.owed.answer.max(Some(probe));
    }

    /// Takes the answer to a probe, whose acknowledgement has been taken. Gives how many messages it shows to be lost.
    pub(crate) fn take_answer(&mut self, answer: &Packet, arrived: u64) -> usize {
        if answer.sequence > self.probes {
            return 0;
        }
        self.signs_of_life += 1;
        // A later packet has overtaken the answer, and knows better.
        if answer.acknowledged != self.first {
            return 0;
        }
        let mut lost = 0;
        for (index, message) in self.outgoing.iter_mut().enumerate().take(self.sent) {
            let should_be_there =
                matches!(message.state, State::Sent { before_probe } if before_probe <= answer.sequence);
            if should_be_there && arrived >> index & 1 == 0 {
                message.state = State::Due;
                self.next_due = self.next_due.min(index);
                lost += 1;
            }
        }
        if let Some(stall) = &mut self.stall {
            stall.note_answer(lost != 0);
        }
        lost
    }

    /// Takes the message at `place`. Says whether it is the next, which the caller then delivers.
    #[inline]
    pub(crate) fn arrive(&mut self, place: u64, message: &[u8]) -> bool {
        let arrival = self.inbox.arrive(place, message);
        match arrival {
            Arrival::Next => self.note_delivery(),
            Arrival::Early => {
                self.signs_of_life += 1;
                // Nothing behind a gap is acknowledged, and on a slow link the peer's probes may be seconds behind.
                // An answer to no probe is a sign of life, and has nothing sent again.
                self.take_probe(0);
            }
            Arrival::Delivered => self.owed.acknowledgement = true,
            Arrival::Useless => {}
        }
        arrival == Arrival::Next
    }

    /// The message that is now next, if it has come early.
    #[inline]
    pub(crate) fn take_early(&mut self) -> Option<Vec<u8>> {
        let message = self.inbox.take_early()?;
        self.note_delivery();
        Some(message)
    }

    #[inline]
    fn note_delivery(&mut self) {
        self.signs_of_life += 1;
        self.owed.acknowledgement |= self.inbox.has_many_untold();
    }

    /// Runs the timers.
    pub(crate) fn tick(&mut self, now: Duration, peer_timeout: Duration) -> Timer {
        let mut next = self.inbox.acknowledgement_due(now);
        if next.take_if(|due| *due <= now).is_some() {
            self.owed.acknowledgement = true;
        }
        if self.outgoing.is_empty() {
            return next.map_or(Timer::Idle, Timer::Due);
        }
        let stall = self.stall.get_or_insert_with(|| Box::new(Stall::new(now)));
        if now >= stall.next_probe() {
            stall.end_pause(now, std::mem::take(&mut self.failed_here));
            self.owed.probe = self.delivery == Delivery::Lossy;
        }
        if stall.is_hopeless(now, peer_timeout) {
            self.stall = None;
            let cause = self.failure.take().unwrap_or("it answers, but a message to it never arrives".into());
            return Timer::Broken(cause);
        }
        Timer::Due(next.map_or(stall.next_probe(), |next| next.min(stall.next_probe())))
    }

    /// The cause of the last failure, if sends are failing at this end.
    pub(crate) fn failing_here(&self) -> Option<&str> {
        self.failure.as_deref().filter(|_| self.stall.as_ref().is_some_and(|stall| stall.keeps_failing()))
    }
}
