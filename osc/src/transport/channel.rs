//! The origin's side of one window's traffic to one target, over the mailbox or the network.
//!
//! Records gather in a batch, which leaves as one request when it is full or somebody needs it done. The target runs
//! requests in order, which lets a lock, its data and its unlock travel together. Requests and direct transfers are
//! numbered in one [`Completion`]. Nothing here waits: a call that cannot go on says which number to wait for.
//!
//! Invariants:
//! - A number is one transfer, or a series of requests of which only the last asks for a reply. It is never both.
//! - No transfer is under way together with another transfer, or with a record, that conflicts with it.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use smallvec::SmallVec;

pub use super::batch::Merge;
use super::batch::Records;
use super::faults::{Asker, Faults, Waiter};
use super::footprint::{Footprint, Touch};
use super::gathering::Gatherer;
use super::grants::{Grant, Grants};
use super::link::{COPIED_WRITE, Direction, Message, Transfer};
use super::port::{Port, Route};
use super::wire::{Fault, HEADER, Header, Purpose, RECORD, Record, Refusals, flag};
use crate::Error;
use crate::invariant::{impossible, invariant};
use crate::ops::copy::{self, Strided};
use crate::ops::runs::Run;
use crate::ops::update::{Action, Piece};
use crate::protocol::completion::{Completion, Ledger};

/// How many numbers may be outstanding.
const WINDOW: usize = super::mailbox::SLOTS;

/// How many quiet requests may share a number: in all, and among those that were sent for being full.
const QUIET: usize = 16;
const QUIET_WHEN_FULL: usize = 3;

/// How far ahead of the target a request can be, which bounds what the target must hold.
pub const MAX_AHEAD: usize = WINDOW * (QUIET + 1);

/// The local side of a record.
#[derive(Clone, Copy)]
pub struct Buffers {
    /// What it sends.
    pub origin: Strided,
    /// Where what it fetches goes.
    pub result: Strided,
    /// Who waits for the result.
    pub waiter: Option<Waiter>,
}

impl Buffers {
    /// For a record that has no data.
    pub const NONE: Self = {
        let nowhere = Strided { at: std::ptr::null_mut(), stride: 0 };
        Self { origin: nowhere, result: nowhere, waiter: None }
    };

    /// Those of a piece.
    #[inline(always)]
    pub fn of(piece: &Piece, waiter: Option<Waiter>) -> Self {
        Self { origin: piece.origin, result: piece.result, waiter }
    }
}

/// Where a record's fetched blocks go.
#[derive(Clone, Copy)]
struct Sink {
    to: Strided,
    len: usize,
    count: usize,
    /// The target's offset, for an error.
    offset: u64,
    waiter: Option<Waiter>,
}

// SAFETY: whoever adds a record lends its result buffer to whichever thread handles the reply.
unsafe impl Send for Sink {}

/// A direct read or write of one block.
#[derive(Clone, Copy)]
pub struct Direct {
    /// The target's bytes.
    pub touch: Touch,
    /// The source or the destination.
    pub local: *mut u8,
    /// Who waits for the local buffer.
    pub waiter: Option<Waiter>,
}

impl Direct {
    /// Whether the link uses the local buffer after the transfer has started.
    pub fn borrows(&self) -> bool {
        !self.touch.writes || self.touch.run.len > COPIED_WRITE
    }
}

/// What an unfinished number stands for.
enum Flight {
    Request(SmallVec<[Sink; 1]>),
    Transfer {
        touch: Touch,
        borrows: bool,
        waiter: Option<Waiter>,
    },
    /// A transfer that has ended in an error. Its number never completes.
    Failed {
        waiter: Option<Waiter>,
    },
}

impl Flight {
    fn is_awaited_by(&self, asker: Waiter) -> bool {
        match self {
            Self::Request(sinks) => sinks.iter().any(|sink| sink.waiter == Some(asker)),
            Self::Transfer { borrows, waiter, .. } => *borrows && *waiter == Some(asker),
            Self::Failed { waiter } => *waiter == Some(asker),
        }
    }
}

/// The request that is being filled.
#[derive(Default)]
struct Batch {
    /// None until something needs one. It outlasts quiet requests.
    number: Option<u64>,
    records: Records,
    flags: u8,
    /// How many quiet requests have left under this number.
    quiet: usize,
    /// To be sent when the next reply comes.
    eager: bool,
    /// While its only record is a put or get that could go as a direct transfer instead.
    lone: Option<(Weak<Grant>, Touch)>,
}

#[derive(Default)]
struct State {
    ledger: Ledger<Flight>,
    batch: Batch,
    footprint: Footprint,
    /// Whether the port will see to it that the batch is sent.
    watched: bool,
    sequence: u16,
    /// The last number of a direct transfer, which is not in order with requests.
    transferred: u64,
    /// The last number of a request that has a record.
    recorded: u64,
    faults: Faults,
    /// Nothing more will be sent, and no reply will touch a buffer.
    cancelled: bool,
    /// The error of the send or transfer that cancelled it, if one did.
    failure: Option<Error>,
    /// The target has left the window, so nothing new may start.
    deserted: bool,
}

/// What the caller knows about a record.
#[derive(Clone, Copy)]
pub enum Hint<'a> {
    /// Nothing.
    None,
    /// It is a put or get of one block in this grant's region. If it stays alone, it goes as a direct transfer.
    Plain(&'a Weak<Grant>),
    /// It fills a message, and more follow. It leaves at once, with its data taken from where it is.
    Part,
}

/// Why a call did nothing.
#[derive(Debug)]
pub enum Refusal {
    /// Try again once this number is complete.
    Until(u64),
    /// Poll, then try again.
    Busy,
    /// The channel has been cancelled, or the target has left.
    Broken,
}

/// What became of a call for a direct transfer.
#[derive(Clone, Copy, Debug)]
pub enum Started {
    /// It is under way, with this number.
    Directly(u64),
    /// It must go in messages instead.
    Declined,
}

/// See the module.
pub struct Channel {
    /// The numbers.
    pub done: Completion<AtomicU64>,
    /// The last number that uses a caller's buffer.
    borrowed: AtomicU64,
    /// Whether there is a fault to collect, or the channel is cancelled.
    troubled: AtomicBool,
    state: Mutex<State>,
    header: Header,
    limit: usize,
    port: Arc<Port>,
    /// The way to the target.
    pub route: Route,
    /// The target's keys.
    pub grants: Grants,
}

impl Channel {
    /// `header` names the window and this rank.
    pub fn new(port: Arc<Port>, route: Route, header: Header) -> Self {
        let (done, borrowed, troubled, grants) = Default::default();
        let limit = route.max_message() - Refusals::FIXED;
        Self { done, borrowed, troubled, state: Mutex::default(), header, limit, port, route, grants }
    }

    /// The most data that one record can send or fetch.
    #[inline]
    pub fn capacity(&self) -> usize {
        (self.limit - HEADER - RECORD - size_of::<[u64; 2]>()) / 64 * 64
    }

    /// The last number that uses a caller's buffer.
    pub fn borrowed(&self) -> u64 {
        self.borrowed.load(Relaxed)
    }

    /// The last number that carries an operation, as opposed to only a lock.
    pub fn last_operation(&self) -> u64 {
        let state = self.state.lock();
        state.recorded.max(state.transferred)
    }

    /// The last unfinished number that uses a buffer of `waiter`'s.
    pub fn last_awaited_by(&self, waiter: Waiter) -> Option<u64> {
        let state = self.state.lock();
        let last = self.done.unfinished(&state.ledger).rfind(|(_, flight)| flight.is_awaited_by(waiter));
        last.map(|(number, _)| number)
    }

    /// Keeps what has gathered from becoming a direct transfer, and gives the last number of one. Once that is
    /// complete, a new record runs after all operations so far.
    pub fn keep_in_order(&self) -> u64 {
        let state = &mut *self.state.lock();
        state.batch.lone = None;
        state.transferred
    }

    /// Whether an access that does not go through the channel could overtake a record that it conflicts with.
    pub fn would_overtake(&self, Touch { run, writes }: Touch) -> bool {
        if self.done.completed() == self.done.issued() {
            return false;
        }
        let state = self.state.lock();
        (0..run.count).any(|index| {
            let block = Touch { run: Run::block(run.start(index), run.len), writes };
            state.footprint.last_conflict(&block, u64::MAX).is_some()
        })
    }

    /// Whether everything is complete, with nothing to report.
    #[inline]
    pub fn is_idle(&self) -> bool {
        self.done.completed() == self.done.issued() && !self.troubled.load(Relaxed)
    }

    /// Adds a record, and gives its number.
    ///
    /// # Safety
    /// The record is within [`Self::capacity`]. The origin has its data now; the result stays valid until the number
    /// is complete or [`Self::cancel`] returns.
    #[inline]
    pub unsafe fn push(
        self: &Arc<Self>,
        record: Record,
        buffers: Buffers,
        hint: Hint<'_>,
        merge: Merge,
    ) -> Result<u64, Refusal> {
        let state = &mut *self.state.lock();
        if !state.batch.records.has_room(&record, self.limit) {
            // As a message, a lone record stays ahead of this one without a wait.
            state.batch.lone.take_if(|(_, lone)| record.touch().is_some_and(|touch| touch.conflicts_with(lone)));
            self.seal(state, self.is_streaming(&state.batch));
        }
        if let Some(number) = record.touch().and_then(|touch| self.transfer_in_the_way(state, &touch)) {
            return Err(Refusal::Until(number));
        }
        let number = self.open(state)?;
        match (hint, record.touch()) {
            (Hint::Part, Some(touch)) if touch.run.count == 1 && record.fetched() == 0 => {
                self.note_touch(state, number, touch);
                state.batch.records.describe(record);
                state.recorded = number;
                state.batch.lone = None;
                // SAFETY: the origin has the record's data for the length of this call.
                unsafe { self.seal_with(state, self.is_streaming(&state.batch), (buffers.origin.at, record.sent())) };
            }
            (Hint::Plain(grant), Some(touch)) if state.batch.records.is_empty() => {
                // SAFETY: the caller vouches for the buffers, and room has been made.
                unsafe { self.append(state, number, record, buffers, merge) };
                state.batch.lone = Some((grant.clone(), touch));
            }
            // SAFETY: as above.
            _ => unsafe { self.append(state, number, record, buffers, merge) },
        }
        Ok(number)
    }

    /// Adds one block, if that needs neither a wait nor a key, and gives its number.
    ///
    /// # Safety
    /// As for [`Self::push`].
    #[inline(always)]
    pub unsafe fn join(
        self: &Arc<Self>,
        action: Action,
        piece: &Piece,
        waiter: Option<Waiter>,
        merge: Merge,
    ) -> Option<u64> {
        let (state, record) = (&mut *self.state.lock(), Record::Access(action, piece.target));
        let could_go_alone = state.batch.records.is_empty() && matches!(self.route, Route::Network(..));
        if could_go_alone && matches!(action, Action::Put | Action::Get)
            || !state.batch.records.has_room(&record, self.limit)
            || self.transfer_in_the_way(state, &Touch { run: piece.target, writes: action.writes() }).is_some()
        {
            return None;
        }
        let number = self.open(state).ok()?;
        // SAFETY: the caller vouches for the buffers, and the record fits.
        unsafe { self.append(state, number, record, Buffers::of(piece, waiter), merge) };
        Some(number)
    }

    /// The last unfinished transfer that conflicts with `touch`.
    #[inline(always)]
    fn transfer_in_the_way(&self, state: &State, touch: &Touch) -> Option<u64> {
        if state.transferred <= self.done.completed() {
            return None;
        }
        let conflicts =
            |flight: &Flight| matches!(flight, Flight::Transfer { touch: block, .. } if touch.conflicts_with(block));
        let last = self.done.unfinished(&state.ledger).rfind(|(_, flight)| conflicts(flight));
        last.map(|(number, _)| number)
    }

    /// Whether a full request can do without a reply, which on a network costs both sides a system call.
    fn is_streaming(&self, batch: &Batch) -> bool {
        matches!(self.route, Route::Network(..))
            && batch.records.reply_size == 0
            && !batch.eager
            && batch.quiet < QUIET_WHEN_FULL
    }

    /// # Safety
    /// As for [`Self::push`]. The batch is open under `number`, and the record fits.
    #[inline(always)]
    unsafe fn append(&self, state: &mut State, number: u64, record: Record, buffers: Buffers, merge: Merge) {
        invariant!(state.batch.records.has_room(&record, self.limit), "a record does not fit its request");
        invariant!(
            matches!(self.done.entry(&mut state.ledger, number), Some(Flight::Request(_))),
            "a record joins number {number}, which is no open request"
        );
        // SAFETY: the caller vouches for the origin.
        unsafe { state.batch.records.append(record, buffers.origin, merge) };
        state.batch.lone = None;
        state.recorded = number;
        let touch = record.touch();
        if let Some(touch) = touch {
            self.note_touch(state, number, touch);
        }
        if record.fetched() != 0 {
            let (len, count) = record.blocks();
            let offset = touch.map_or(0, |touch| touch.run.offset as u64);
            let sink = Sink { to: buffers.result, len, count, offset, waiter: buffers.waiter };
            self.open_sinks(&mut state.ledger, number).push(sink);
            self.borrowed.store(number.max(self.borrowed()), Relaxed);
        }
    }

    #[inline(always)]
    fn note_touch(&self, state: &mut State, number: u64, touch: Touch) {
        invariant!(self.transfer_in_the_way(state, &touch).is_none(), "a record races a transfer to the same bytes");
        state.footprint.add(number, touch);
    }

    #[inline(always)]
    fn open_sinks<'a>(&self, ledger: &'a mut Ledger<Flight>, number: u64) -> &'a mut SmallVec<[Sink; 1]> {
        match self.done.entry(ledger, number) {
            Some(Flight::Request(sinks)) => sinks,
            _ => impossible("the open batch's number is not that of a request"),
        }
    }

    /// Adds [`flag`]s that act before the records to the batch, and gives its number.
    pub fn mark(self: &Arc<Self>, flags: u8) -> Result<u64, Refusal> {
        let state = &mut *self.state.lock();
        let number = self.open(state)?;
        state.batch.flags |= flags;
        Ok(number)
    }

    /// Adds [`flag`]s that act after the records, and sends the batch at once so that nothing joins it.
    pub fn close(self: &Arc<Self>, flags: u8) -> Result<u64, Refusal> {
        let state = &mut *self.state.lock();
        let number = self.open(state)?;
        state.batch.flags |= flags;
        self.seal(state, false);
        Ok(number)
    }

    /// Sends the batch if `number` needs it.
    #[inline]
    pub fn send_up_to(self: &Arc<Self>, number: u64) {
        let state = &mut *self.state.lock();
        if state.batch.number.is_some_and(|open| open <= number) {
            self.seal(state, false);
        }
    }

    /// Sends the batch now if nothing else is under way, or else with what has joined it by the next reply.
    pub fn send_soon(self: &Arc<Self>) {
        let state = &mut *self.state.lock();
        if self.done.unfinished(&state.ledger).all(|(number, _)| Some(number) == state.batch.number) {
            self.seal(state, false);
        } else {
            state.batch.eager = state.batch.number.is_some();
        }
    }

    /// Sends the batch, with no reply unless it needs one.
    pub fn send_quietly(self: &Arc<Self>) {
        let state = &mut *self.state.lock();
        self.seal(state, state.batch.records.reply_size == 0 && state.batch.quiet < QUIET);
    }

    /// Starts a direct read or write.
    ///
    /// It declines if the link does, as when the local buffer cannot be registered. It also declines a short one that
    /// must follow an unfinished record, since a message follows that without a wait.
    ///
    /// # Safety
    /// The range is in the grant's region, and the local buffer is valid as [`super::link::Link::transfer`] asks.
    pub unsafe fn transfer(self: &Arc<Self>, grant: Arc<Grant>, direct: Direct) -> Result<Started, Refusal> {
        let state = &mut *self.state.lock();
        self.check_room(state)?;
        if let Some(number) = self.transfer_in_the_way(state, &direct.touch) {
            return Err(Refusal::Until(number));
        }
        if let Some(number) = state.footprint.last_conflict(&direct.touch, u64::MAX) {
            let is_short = direct.touch.run.len <= self.capacity();
            return if is_short { Ok(Started::Declined) } else { Err(Refusal::Until(number)) };
        }
        // SAFETY: the caller vouches for the range and the buffer, and the number is issued next.
        let Some(flight) = (unsafe { self.start(self.done.issued() + 1, grant, direct) })? else {
            return Ok(Started::Declined);
        };
        state.transferred = self.done.issue(&mut state.ledger, flight);
        Ok(Started::Directly(state.transferred))
    }

    /// Takes a reply. One that answers no request, or has the wrong size, is forged and is dropped.
    #[inline]
    pub fn receive(self: &Arc<Self>, header: Header, body: &[u8]) {
        let state = &mut *self.state.lock();
        // The open batch has not asked for a reply yet.
        if state.cancelled || Some(header.number) == state.batch.number {
            return;
        }
        let Some(Flight::Request(sinks)) = self.done.entry(&mut state.ledger, header.number) else { return };
        let fetched = sinks.iter().map(|sink| sink.len * sink.count).sum();
        let Some((mut data, tail)) = body.split_at_checked(fetched) else { return };
        let refusals = match header.flags & flag::REFUSED {
            0 if tail.is_empty() => None,
            0 => return,
            _ => match Refusals::decode(tail, sinks.len()) {
                None => return,
                refusals => refusals,
            },
        };
        for (index, &Sink { to, len, count, offset, waiter }) in sinks.iter().enumerate() {
            match refusals.as_ref().and_then(|refusals| refusals.of_fetch(index, offset, len)) {
                Some(fault) => state.faults.add(waiter, fault),
                // SAFETY: the data's length has been checked, and the sink is lent until the number is complete.
                None => unsafe { copy::strided(to, Strided::packed(data.as_ptr(), len), len, count) },
            }
            data = &data[len * count..];
        }
        if let Some(refusals) = refusals {
            if let Some(fault) = refusals.of_others() {
                state.faults.add(None, fault);
            }
            self.troubled.store(true, Relaxed);
        }
        self.finish(state, header.number);
    }

    /// Whether a wait for a number should end although it is not complete.
    #[inline]
    pub fn is_cancelled(&self) -> bool {
        self.troubled.load(Relaxed) && self.state.lock().cancelled
    }

    /// What the target has refused of the complete operations that concern `asker`.
    #[inline]
    pub fn take_fault(&self, asker: Asker) -> Option<Fault> {
        if !self.troubled.load(Relaxed) {
            return None;
        }
        let mut state = self.state.lock();
        let fault = state.faults.take(asker);
        self.troubled.store(state.cancelled || !state.faults.is_empty(), Relaxed);
        fault
    }

    /// Gives up on the target. Says whether the link still has a caller's buffer.
    pub fn cancel(&self) -> bool {
        let state = &mut *self.state.lock();
        self.give_up(state, None);
        self.done.unfinished(&state.ledger).any(|(_, flight)| matches!(flight, Flight::Transfer { borrows: true, .. }))
    }

    /// Cancels the channel because a message to the target could not be sent.
    pub fn fail(&self, error: Error) {
        self.give_up(&mut self.state.lock(), Some(error));
    }

    /// The error of the send or transfer that cancelled the channel, if one did.
    pub fn failure(&self) -> Option<Error> {
        self.state.lock().failure.clone()
    }

    /// Lets what is under way finish, and refuses anything new.
    pub fn refuse_more(&self) {
        self.state.lock().deserted = true;
    }

    fn give_up(&self, state: &mut State, failure: Option<Error>) {
        if !state.cancelled {
            state.failure = failure;
        }
        state.cancelled = true;
        self.troubled.store(true, Relaxed);
        self.done.bell.ring();
    }

    #[inline]
    fn check_room(&self, state: &State) -> Result<(), Refusal> {
        invariant!(state.ledger.span() <= WINDOW, "more numbers are outstanding than flow control allows");
        match state.ledger.span() {
            _ if state.cancelled | state.deserted => Err(Refusal::Broken),
            WINDOW.. => Err(Refusal::Until(self.done.completed() + 1)),
            _ => Ok(()),
        }
    }

    /// The batch's number, which it is given if it has none.
    #[inline]
    fn open(self: &Arc<Self>, state: &mut State) -> Result<u64, Refusal> {
        if !state.watched {
            state.watched = true;
            self.port.watch(&self.route, Arc::<Self>::downgrade(self));
        }
        if let Some(number) = state.batch.number.filter(|_| !state.cancelled) {
            return Ok(number);
        }
        self.check_room(state)?;
        let batch = &mut state.batch;
        invariant!(batch.records.is_empty() && batch.flags == 0 && batch.quiet == 0, "a closed batch is not empty");
        Ok(*batch.number.insert(self.done.issue(&mut state.ledger, Flight::Request(SmallVec::new()))))
    }

    fn seal(self: &Arc<Self>, state: &mut State, quiet: bool) {
        // SAFETY: the tail is empty.
        unsafe { self.seal_with(state, quiet, (std::ptr::null(), 0)) };
    }

    /// Sends the batch. If it leaves as a quiet request, its number stays open for more.
    ///
    /// # Safety
    /// `tail` is valid for the call. It is the data of the batch's last record.
    unsafe fn seal_with(self: &Arc<Self>, state: &mut State, quiet: bool, tail: (*const u8, usize)) {
        let Some(number) = state.batch.number.filter(|_| !state.cancelled) else { return };
        let went_directly = self.send_directly(state, number);
        if !went_directly {
            invariant!(!quiet || self.open_sinks(&mut state.ledger, number).is_empty(), "a fetch asks for no reply");
            let flags = if quiet { state.batch.flags | flag::QUIET } else { state.batch.flags };
            let header = Header { sequence: state.sequence, flags, ..self.header.with(Purpose::Request, number) };
            state.sequence = state.sequence.wrapping_add(1);
            let message = state.batch.records.message(header);
            // SAFETY: the caller vouches for the tail, and the port copies it before it returns.
            if let Err(failure) = self.port.send(&self.route, unsafe { Message::with_tail(message, tail) }) {
                self.give_up(state, Some(failure.error));
            }
        }
        let batch = &mut state.batch;
        batch.records.clear();
        batch.flags = 0;
        batch.eager = false;
        // A transfer's number ends with the transfer, so no later record may share it.
        if quiet && !went_directly {
            batch.quiet += 1;
        } else {
            batch.number = None;
            batch.quiet = 0;
        }
    }

    /// Turns a lone put or get into a transfer, which on real hardware needs no processor at the target.
    #[inline]
    fn send_directly(self: &Arc<Self>, state: &mut State, number: u64) -> bool {
        let Some((grant, touch)) = state.batch.lone.take() else { return false };
        let is_alone = state.batch.flags == 0 && state.batch.quiet == 0;
        if !is_alone || state.footprint.last_conflict(&touch, number).is_some() {
            return false;
        }
        let Some(grant) = grant.upgrade() else { return false };
        let direct = match **self.open_sinks(&mut state.ledger, number) {
            [sink] => Direct { touch, local: sink.to.at, waiter: sink.waiter },
            [] if touch.run.len > COPIED_WRITE => return false,
            [] => {
                Direct { touch, local: state.batch.records.last_data(touch.run.len).as_ptr().cast_mut(), waiter: None }
            }
            _ => impossible("a lone record has several results"),
        };
        // SAFETY: a sink is lent until its number is complete, and a write this short is copied at once.
        let Ok(Some(flight)) = (unsafe { self.start(number, grant, direct) }) else { return false };
        match self.done.entry(&mut state.ledger, number) {
            Some(entry) => *entry = flight,
            None => impossible("the open batch's number has finished"),
        }
        state.transferred = state.transferred.max(number);
        true
    }

    /// Gives a transfer to the link. `None` if the link cannot make it.
    ///
    /// # Safety
    /// As for [`Self::transfer`]. The caller holds the state's lock, and enters the flight under `number` before it
    /// lets go, so the transfer cannot finish before it is in the ledger.
    unsafe fn start(
        self: &Arc<Self>,
        number: u64,
        grant: Arc<Grant>,
        direct: Direct,
    ) -> Result<Option<Flight>, Refusal> {
        let (Route::Network(link, endpoint), Some((key, base))) = (&self.route, grant.key.registration()) else {
            return Ok(None);
        };
        let Direct { touch, local, waiter } = direct;
        let (offset, len) = (touch.run.offset as u64, touch.run.len);
        invariant!(touch.run.count == 1 && grant.covers(offset, len), "a transfer leaves its region");
        let direction = if touch.writes { Direction::Write } else { Direction::Read };
        let remote = base.wrapping_add(offset - grant.key.start);
        let transfer = Transfer { direction, endpoint: *endpoint, local, len, remote, key };
        let channel = self.clone();
        let done = Box::new(move |outcome| {
            drop(grant);
            channel.end_transfer(number, outcome);
        });
        // SAFETY: the caller vouches for the local buffer.
        match unsafe { link.transfer(transfer, done) } {
            Ok(None) => {}
            Ok(Some(_)) => return Err(Refusal::Busy),
            // Nothing has moved. If more than this transfer is wrong, the message that replaces it fails too.
            Err(_) => return Ok(None),
        }
        if direct.borrows() {
            self.borrowed.store(number.max(self.borrowed()), Relaxed);
        }
        Ok(Some(Flight::Transfer { touch, borrows: direct.borrows(), waiter }))
    }

    fn end_transfer(self: &Arc<Self>, number: u64, outcome: crate::Result<()>) {
        let state = &mut *self.state.lock();
        let Some(flight @ &mut Flight::Transfer { waiter, .. }) = self.done.entry(&mut state.ledger, number) else {
            impossible(format_args!("number {number} has ended as a transfer, but is none"));
        };
        match outcome {
            Ok(()) => self.finish(state, number),
            Err(error) => {
                *flight = Flight::Failed { waiter };
                self.give_up(state, Some(error));
            }
        }
    }

    #[inline]
    fn finish(self: &Arc<Self>, state: &mut State, number: u64) {
        invariant!(state.batch.number != Some(number), "number {number} has finished while it takes records");
        let flight = self.done.finish(&mut state.ledger, number);
        invariant!(flight.is_some(), "number {number} has finished twice");
        state.footprint.forget_up_to(self.done.completed());
        if state.batch.eager {
            self.seal(state, false);
        }
    }
}

impl Gatherer for Channel {
    fn send_gathered(self: Arc<Self>) {
        let state = &mut *self.state.lock();
        state.watched = false;
        if !state.batch.records.is_empty() || state.batch.flags != 0 {
            self.seal(state, false);
        }
    }
}
