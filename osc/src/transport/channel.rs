//! The origin's side of one window's traffic to one target, over the mailbox or the network.
//!
//! Records gather in a batch, which leaves as one request when it is full or somebody needs it done. The target runs
//! requests in order, which keeps accumulates in order and lets a lock, its data and its unlock travel together.
//! Requests and direct transfers are numbered in one [`Completion`]. Nothing here waits: a call that cannot go on
//! says which number to wait for.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use smallvec::SmallVec;

use super::batch::Records;
use super::grants::{Grant, Grants};
use super::link::{COPIED_WRITE, Direction, Message, Transfer};
use super::port::{Port, Route};
use super::wire::{self, Fault, HEADER, Header, Purpose, RECORD, Record, flag};
use crate::ops::copy::{self, Strided};
use crate::ops::update::{Action, Piece};
use crate::protocol::completion::{Completion, Ledger};

/// How many numbers may be outstanding.
const WINDOW: usize = super::mailbox::SLOTS;

/// How many quiet requests may share a number: in all, and among those that were sent for being full.
const QUIET: usize = 16;
const QUIET_WHEN_FULL: usize = 3;

/// How far ahead of the target a request can be, which bounds what the target must hold.
pub const MAX_AHEAD: usize = WINDOW * (QUIET + 1);

/// Where fetched blocks go.
#[derive(Clone, Copy)]
struct Sink {
    to: Strided,
    len: usize,
    count: usize,
}

// SAFETY: whoever adds a record lends its result buffer to whichever thread handles the reply.
unsafe impl Send for Sink {}

enum Flight {
    Request(SmallVec<[Sink; 1]>),
    Transfer { borrows: bool },
}

/// The request that is being filled.
#[derive(Default)]
struct Batch {
    /// 0 until something needs one. It outlasts quiet requests.
    number: u64,
    records: Records,
    flags: u8,
    quiet: usize,
    /// To be sent when the next reply comes.
    eager: bool,

    /// While its only record is a put or get that could go as a direct transfer instead.
    lone: Option<(Weak<Grant>, Direction, u64, usize)>,
}

#[derive(Default)]
struct State {
    ledger: Ledger<Flight>,
    batch: Batch,
    sequence: u16,
    /// The last number of a direct transfer, which is not in order with requests.
    transferred: u64,
    fault: Option<Fault>,
    /// Nothing more will be sent, and no reply will touch a buffer.
    cancelled: bool,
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
    Full(u64),
    /// Poll, then try again.
    Busy,
    /// The channel has been cancelled, or the route has failed.
    Broken,
}

/// See the module.
pub struct Channel {
    /// The numbers.
    pub done: Completion<AtomicU64>,
    /// The last number that uses a caller's buffer.
    borrowed: AtomicU64,
    /// Not 0 once there is a fault to collect, or the channel is cancelled.
    troubled: AtomicU64,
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

        let limit = route.max_message() - size_of::<Fault>();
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

    /// Keeps what has gathered from becoming a direct transfer, and gives the last number of one. Once that is
    /// complete, a new record runs after all operations so far.
    pub fn keep_in_order(&self) -> u64 {
        let state = &mut *self.state.lock();
        state.batch.lone = None;
        state.transferred
    }

    /// Whether everything is complete, with nothing to report.
    #[inline]
    pub fn is_idle(&self) -> bool {
        self.done.completed() == self.done.issued() && self.troubled.load(Relaxed) == 0
    }

    /// Adds a record, and gives its number.
    ///
    /// # Safety
    /// The record is within [`Self::capacity`]. `origin` has its data now; `result` stays valid until the number
    /// is complete or [`Self::cancel`] returns.
    #[inline]
    pub unsafe fn push(
        self: &Arc<Self>,
        record: Record,
        origin: Strided,
        result: Strided,
        hint: Hint<'_>,
    ) -> Result<u64, Refusal> {
        let state = &mut *self.state.lock();
        if !state.batch.records.has_room(&record, self.limit) {
            self.seal(state, self.is_streaming(&state.batch));
        }
        let number = self.open(state)?;
        if matches!((hint, record), (Hint::Part, Record::Access(_, run)) if run.count == 1) && record.fetched() == 0 {
            state.batch.records.describe(record);
            state.batch.lone = None;
            // SAFETY: the caller's promise.
            unsafe { self.seal_with(state, self.is_streaming(&state.batch), (origin.at, record.sent())) };
            return Ok(number);
        }
        let lone = match (record, hint) {
            (Record::Access(action, run), Hint::Plain(grant)) if state.batch.records.is_empty() => {
                let direction = if action.fetches() { Direction::Read } else { Direction::Write };
                Some((grant.clone(), direction, run.offset as u64, run.len))
            }
            _ => None,
        };
        // SAFETY: the caller's promise.
        unsafe { self.append(state, record, origin, result) };
        state.batch.lone = lone;
        Ok(number)
    }

    /// Adds one block, if that needs neither a wait nor a key, and gives its number.
    ///
    /// # Safety
    /// As for [`Self::push`].
    #[inline(always)]
    pub unsafe fn join(&self, action: Action, piece: &Piece) -> Option<u64> {
        let (state, record) = (&mut *self.state.lock(), Record::Access(action, piece.target));
        let could_go_alone = state.batch.records.is_empty() && matches!(self.route, Route::Network(..));
        if could_go_alone && matches!(action, Action::Put | Action::Get)
            || !state.batch.records.has_room(&record, self.limit)
        {
            return None;
        }
        let number = self.open(state).ok()?;
        // SAFETY: the caller's promise.
        unsafe { self.append(state, record, piece.origin, piece.result) };
        state.batch.lone = None;
        Some(number)
    }

    /// Whether a full request can do without a reply, which on a network costs both sides a system call.
    fn is_streaming(&self, batch: &Batch) -> bool {
        matches!(self.route, Route::Network(..))
            && batch.records.fetched == 0
            && !batch.eager
            && batch.quiet < QUIET_WHEN_FULL
    }

    /// # Safety
    /// As for [`Self::push`]. The batch is open, and the record fits.
    #[inline(always)]
    unsafe fn append(&self, State { batch, ledger, .. }: &mut State, record: Record, origin: Strided, result: Strided) {
        // SAFETY: the caller's promise.
        unsafe { batch.records.append(record, origin) };
        if record.fetched() != 0 {
            let (len, count) = record.blocks();
            if let Some(Flight::Request(sinks)) = self.done.entry(ledger, batch.number) {
                sinks.push(Sink { to: result, len, count });
            }
            self.borrowed.store(batch.number.max(self.borrowed()), Relaxed);
        }
    }

    /// Adds [`flag`]s that act before the records to the batch, and gives its number.
    pub fn mark(&self, flags: u8) -> Result<u64, Refusal> {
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
        if state.batch.number <= number {
            self.seal(state, false);
        }
    }

    /// Sends the batch now if nothing else is under way, or else with what has joined it by the next reply.
    pub fn send_soon(self: &Arc<Self>) {
        let state = &mut *self.state.lock();
        if state.ledger.span() == 1 {
            self.seal(state, false);
        } else {
            state.batch.eager = state.batch.number != 0;
        }
    }

    /// Sends the batch, with no reply unless it needs one.
    pub fn send_quietly(self: &Arc<Self>) {
        let state = &mut *self.state.lock();
        self.seal(state, state.batch.records.fetched == 0 && state.batch.quiet < QUIET);
    }

    /// Starts a direct read or write of `len` bytes at `offset`, and gives its number.
    ///
    /// # Safety
    /// The range is in the grant's region, and `local` is valid as [`super::link::Link::transfer`] asks.
    pub unsafe fn transfer(
        self: &Arc<Self>,
        grant: Arc<Grant>,
        direction: Direction,
        offset: u64,
        local: *mut u8,
        len: usize,
    ) -> Result<u64, Refusal> {
        let state = &mut *self.state.lock();
        self.check_room(state)?;
        let number = self.done.issued() + 1;
        // SAFETY: the caller's promise.
        let flight = unsafe { self.start(number, grant, direction, offset, local, len) }?;
        state.transferred = number;
        Ok(self.done.issue(&mut state.ledger, flight))
    }

    /// Takes a reply.
    #[inline]
    pub fn receive(self: &Arc<Self>, header: Header, mut body: &[u8]) {
        let state = &mut *self.state.lock();
        let Some(Flight::Request(sinks)) = self.done.entry(&mut state.ledger, header.number) else { return };
        let tail = if header.flags & flag::FAULT != 0 { size_of::<Fault>() } else { 0 };
        let expected = sinks.iter().map(|sink| sink.len * sink.count).sum::<usize>() + tail;
        // The open batch has not asked for a reply yet.
        if state.cancelled || header.number == state.batch.number || body.len() != expected {
            return;
        }
        for &Sink { to, len, count } in &*sinks {
            // SAFETY: the body's length has been checked, and the sink is lent until the number is complete.
            unsafe { copy::strided(to, Strided::packed(body.as_ptr(), len), len, count) };
            body = &body[len * count..];
        }
        if let Some(fault) = wire::take(&mut body) {
            state.fault.get_or_insert(fault);
            self.troubled.store(1, Relaxed);
        }
        self.finish(state, header.number);
    }

    /// Whether a wait for a number should end although it is not complete.
    #[inline]
    pub fn is_cancelled(&self) -> bool {
        self.troubled.load(Relaxed) != 0 && self.state.lock().cancelled
    }

    /// The first fault since the last call.
    #[inline]
    pub fn take_fault(&self) -> Option<Fault> {
        (self.troubled.load(Relaxed) != 0).then(|| {
            let mut state = self.state.lock();
            self.troubled.store(state.cancelled.into(), Relaxed);
            state.fault.take()
        })?
    }

    /// Gives up on the target. Says whether the link still has a caller's buffer.
    pub fn cancel(&self) -> bool {
        let state = &mut *self.state.lock();
        self.give_up(state);
        state.ledger.unfinished().any(|flight| matches!(flight, Flight::Transfer { borrows: true }))
    }

    /// Lets what is under way finish, and refuses anything new.
    pub fn refuse_more(&self) {
        self.state.lock().deserted = true;
    }

    fn give_up(&self, state: &mut State) {
        state.cancelled = true;
        self.troubled.store(1, Relaxed);
        self.done.bell.ring();
    }

    #[inline]
    fn check_room(&self, state: &State) -> Result<(), Refusal> {
        match state.ledger.span() {
            _ if state.cancelled | state.deserted => Err(Refusal::Broken),
            WINDOW.. => Err(Refusal::Full(self.done.completed() + 1)),
            _ => Ok(()),
        }
    }

    #[inline]
    fn open(&self, state: &mut State) -> Result<u64, Refusal> {
        if state.batch.number == 0 || state.cancelled {
            self.check_room(state)?;
            state.batch.number = self.done.issue(&mut state.ledger, Flight::Request(SmallVec::new()));
        }
        Ok(state.batch.number)
    }

    fn seal(self: &Arc<Self>, state: &mut State, quiet: bool) {
        // SAFETY: the tail is empty.
        unsafe { self.seal_with(state, quiet, (std::ptr::null(), 0)) };
    }

    /// # Safety
    /// `tail` is valid for the call. It is the data of the batch's last record.
    unsafe fn seal_with(self: &Arc<Self>, state: &mut State, quiet: bool, tail: (*const u8, usize)) {
        if state.batch.number == 0 || state.cancelled {
            return;
        }
        if self.send_directly(state) {
            state.transferred = state.transferred.max(state.batch.number);
        } else {
            let Batch { number, flags, .. } = state.batch;
            let flags = if quiet { flags | flag::QUIET } else { flags };
            let header = Header { sequence: state.sequence, flags, ..self.header.with(Purpose::Request, number) };
            state.sequence = state.sequence.wrapping_add(1);
            let message = state.batch.records.message(header);
            // SAFETY: the caller's promise.
            if self.port.send(&self.route, unsafe { Message::with_tail(message, tail) }).is_err() {
                self.give_up(state);
            }
        }
        let batch = &mut state.batch;
        batch.records.clear();
        (batch.number, batch.quiet) = if quiet { (batch.number, batch.quiet + 1) } else { (0, 0) };
        (batch.flags, batch.eager) = (0, false);
    }

    /// Turns a lone put or get into a transfer, which on real hardware needs no processor at the target.
    #[inline]
    fn send_directly(self: &Arc<Self>, State { batch, ledger, .. }: &mut State) -> bool {
        let Some((grant, direction, offset, len)) = batch.lone.take() else { return false };
        let (Some(grant), Some(flight), 0, 0) =
            (grant.upgrade(), self.done.entry(ledger, batch.number), batch.flags, batch.quiet)
        else {
            return false;
        };
        let local = match (direction, &*flight) {
            (Direction::Read, Flight::Request(sinks)) => sinks[0].to.at,
            _ if len > COPIED_WRITE => return false,
            _ => batch.records.last_data(len).as_ptr().cast_mut(),
        };
        // SAFETY: a sink is lent until its number is complete, and a write this short is copied at once.
        unsafe { self.start(batch.number, grant, direction, offset, local, len) }
            .map(|started| *flight = started)
            .is_ok()
    }

    /// The caller holds the state's lock, so the transfer cannot finish before it is in the ledger.
    unsafe fn start(
        self: &Arc<Self>,
        number: u64,
        grant: Arc<Grant>,
        direction: Direction,
        offset: u64,
        local: *mut u8,
        len: usize,
    ) -> Result<Flight, Refusal> {
        let Route::Network(link, endpoint) = &self.route else { return Err(Refusal::Broken) };
        let remote = grant.key.base.wrapping_add(offset - grant.key.start);
        let transfer = Transfer { direction, endpoint: *endpoint, local, len, remote, key: grant.key.key };
        let channel = self.clone();
        let done = Box::new(move |outcome: crate::Result<()>| {
            drop(grant);
            let state = &mut *channel.state.lock();
            if outcome.is_err() {
                channel.give_up(state);
            }
            channel.finish(state, number);
        });
        // SAFETY: the caller's promise.
        match unsafe { link.transfer(transfer, done) } {
            Ok(None) => {}
            Ok(Some(_)) => return Err(Refusal::Busy),
            Err(_) => return Err(Refusal::Broken),
        }
        let borrows = direction == Direction::Read || len > COPIED_WRITE;
        if borrows {
            self.borrowed.store(number.max(self.borrowed()), Relaxed);
        }
        Ok(Flight::Transfer { borrows })
    }

    #[inline]
    fn finish(self: &Arc<Self>, state: &mut State, number: u64) {
        self.done.finish(&mut state.ledger, number);
        if state.batch.eager {
            self.seal(state, false);
        }
    }
}
