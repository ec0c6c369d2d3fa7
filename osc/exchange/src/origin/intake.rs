//! Taking submissions: each joins the batch or enters the queue, and gets its number. Nothing here sends.

use super::batch::Batch;
use super::bulk::{Bulk, Way};
use super::keys::Keys;
use super::queue::Work;
use super::request::{After, Merge, Reason, Request, record_of};
use super::state::Origin;
use super::stock::Stock;
use crate::host::{Buffer, LockMode};
use crate::ids::Number;
use crate::limits::{COMBINE, Delivery, Regions};
use crate::operation::{Action, Lending, List, Logged, Operation, Rejected, Submitted};
use crate::run::Run;
use crate::wire::Record;

/// What follows all operations so far at the target, and leaves at once.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Closing {
    /// Releases the lock.
    Unlock,
    /// Ends the access epoch of a start.
    Complete,
    /// The same, for an origin that will not wait for it. It asks for no reply.
    CompleteQuietly,
    /// Adds one to a counter, unless the access to `len` bytes at `offset` has been refused. It asks for no reply.
    #[allow(missing_docs, reason = "see above")]
    Notify { counter: u32, offset: u64, len: usize },
    /// Brings this stamp to the first round of a barrier.
    Arrive(u64),
}

/// When gathered operations are to leave.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Urgency {
    /// Now if nothing is under way, or else with what has joined them when something finishes.
    Soon,
    /// Now.
    Now,
    /// Now if this number needs them. Somebody is waiting for it.
    For(Number),
    /// Now. Somebody is waiting for everything.
    ForAll,
}

impl<B: Buffer> Origin<B> {
    #[inline(always)]
    pub(crate) fn submit(&mut self, operation: &Operation<B>, stock: &mut Stock<B>) -> Result<Submitted, Rejected> {
        let run = operation.target;
        if run.count == 1 && run.len <= COMBINE.min(stock.config.capacity()) {
            return self.gather(operation, stock);
        }
        self.submit_long(operation, stock)
    }

    #[inline(never)]
    fn submit_long(&mut self, operation: &Operation<B>, stock: &mut Stock<B>) -> Result<Submitted, Rejected> {
        let Operation { action, target: run, .. } = *operation;
        let capacity = stock.config.capacity();
        let way = self.way_for(operation, stock);
        // Where a message costs no system call, one that is mostly full is better sent from where its data lies.
        let is_sent_in_place = stock.config.delivery == Delivery::Reliable
            && run.count == 1
            && !action.fetches()
            && run.len >= capacity / 2;
        let fits_a_record = run.len * run.count <= capacity && run.count <= u16::MAX.into();
        if way == Way::Messages && fits_a_record && !is_sent_in_place {
            return self.gather(operation, stock);
        }
        if !self.queue.has_room(0, stock) {
            return Err(Rejected::Full);
        }
        let hull = action.touch(hull_of(run));
        let may_pass = |batch: &Request<B>| batch.steps.lock.is_none() && !batch.conflicts_with(&hull);
        if way == Way::Messages || !self.batch.request().is_none_or(may_pass) {
            self.seal(Reason::Full, stock);
        }

        let number = self.ledger.issue();
        let mut bulk = Bulk::new(number, *operation, way);
        let copied = stock.config.transfers.map_or(0, |limits| limits.copied);
        let lending = if action.fetches() {
            Lending::UntilComplete
        } else if action.sends() == 0 {
            Lending::Nothing
        } else if way == Way::Messages {
            Lending::Origin
        } else if run.len * run.count <= copied {
            bulk.copy_origin();
            Lending::Nothing
        } else {
            Lending::UntilComplete
        };
        self.queue.push_back(Work::Bulk(Box::new(bulk)), stock);
        self.stirred = true;
        Ok(Submitted { number, lending })
    }

    fn way_for(&self, operation: &Operation<B>, stock: &Stock<B>) -> Way {
        let Operation { action, target: run, precedes_a_signal, .. } = *operation;
        if stock.config.transfers.is_none() || !action.is_copy() || run.len <= COMBINE.min(stock.config.capacity()) {
            return Way::Messages;
        }
        if run.len > stock.config.capacity() {
            return Way::Direct;
        }
        let follows_work = self.ledger.completed() < self.ledger.issued();
        if follows_work && stock.config.transfers.is_some_and(|limits| run.len <= limits.gathered) {
            return Way::Messages;
        }
        // A message can carry many blocks, a lock or a signal, and follows other records with no wait.
        let touch = action.touch(run);
        let is_plain = run.count == 1 && !precedes_a_signal && self.holds_lock();
        let is_clear = || {
            !self.flights.conflicts_with(&touch)
                && !self.batch.request().is_some_and(|batch| batch.conflicts_with(&touch))
        };
        let has_key = || self.keys.for_transfer(run.offset as u64, run.len).is_some();
        if is_plain && has_key() && is_clear() { Way::Direct } else { Way::Messages }
    }

    /// Adds a short block to the open batch, if there is one with room.
    #[inline(always)]
    pub(crate) fn join(&mut self, operation: &Operation<B>, stock: &Stock<B>) -> Option<Submitted> {
        let run = operation.target;
        if run.count == 1 && run.len <= COMBINE { self.add_to_open_batch(operation, stock) } else { None }
    }

    #[inline(always)]
    fn add_to_open_batch(&mut self, operation: &Operation<B>, stock: &Stock<B>) -> Option<Submitted> {
        let Batch::Open(request) = &mut self.batch else { return None };
        if !request.has_room(&Record::Access(operation.action, operation.target), stock.config.longest_body()) {
            return None;
        }
        request.add(operation, merge_for(operation, self.regions, &self.keys));
        Some(gathered(operation.action, request.number))
    }

    /// Adds an operation that fits one record to the batch.
    #[inline(always)]
    fn gather(&mut self, operation: &Operation<B>, stock: &mut Stock<B>) -> Result<Submitted, Rejected> {
        match self.add_to_open_batch(operation, stock) {
            Some(submitted) => Ok(submitted),
            None => Ok(gathered(operation.action, self.gather_in_new_or_lone(operation, stock)?)),
        }
    }

    #[inline(always)]
    fn gather_in_new_or_lone(&mut self, operation: &Operation<B>, stock: &mut Stock<B>) -> Result<Number, Rejected> {
        let Operation { action, target: run, precedes_a_signal, .. } = *operation;
        self.make_room(&Record::Access(action, run), stock)?;
        let merge = merge_for(operation, self.regions, &self.keys);
        let could_be_direct =
            stock.config.transfers.is_some() && action.is_copy() && run.count == 1 && !precedes_a_signal;
        if could_be_direct && self.batch.request().is_none() {
            self.look_up_in_passing(run.offset as u64);
            let mut request = stock.take_request(self.ledger.issue());
            request.add(operation, merge);
            let number = request.number;
            self.batch = Batch::Lone(request);
            return Ok(number);
        }
        let request = self.batch.open(|| stock.take_request(self.ledger.issue()));
        request.add(operation, merge);
        Ok(request.number)
    }

    /// Adds a list that fits one record to the batch.
    pub(crate) fn submit_list(&mut self, list: &List<'_, B>, stock: &mut Stock<B>) -> Result<Submitted, Rejected> {
        self.make_room(&Record::List { action: list.action, len: list.len, count: list.offsets.len() }, stock)?;
        let request = self.batch.open(|| stock.take_request(self.ledger.issue()));
        request.add_list(list);
        Ok(gathered(list.action, request.number))
    }

    /// Adds a logged update to the batch.
    #[inline]
    pub(crate) fn submit_logged(&mut self, logged: &Logged<B>, stock: &mut Stock<B>) -> Result<Submitted, Rejected> {
        self.make_room(&record_of(logged), stock)?;
        let request = self.batch.open(|| stock.take_request(self.ledger.issue()));
        request.add_logged(logged);
        Ok(gathered(logged.operation.action, request.number))
    }

    /// Seals the batch unless it has room for `record`. A new batch needs room in the queue.
    #[inline(always)]
    fn make_room(&mut self, record: &Record, stock: &mut Stock<B>) -> Result<(), Rejected> {
        match self.batch.request() {
            Some(batch) if batch.has_room(record, stock.config.longest_body()) => return Ok(()),
            Some(_) => self.seal(Reason::Full, stock),
            None => {}
        }
        if self.queue.has_room(0, stock) { Ok(()) } else { Err(Rejected::Full) }
    }

    /// Asks for the lock, with whatever is submitted next.
    pub(crate) fn lock(&mut self, mode: LockMode, stock: &mut Stock<B>) -> Number {
        self.seal(Reason::Wanted, stock);
        let request = self.batch.open(|| stock.take_request(self.ledger.issue()));
        request.steps.lock = Some(mode);
        // An earlier transfer that fails is done again by messages, which must not be parked behind the lock.
        request.after = After::All;
        self.lock = Some(request.number);
        request.number
    }

    pub(crate) fn close(&mut self, closing: Closing, stock: &mut Stock<B>) -> Result<Number, Rejected> {
        let record = match closing {
            Closing::Unlock | Closing::Complete | Closing::CompleteQuietly => None,
            Closing::Notify { counter, offset, len } => Some(Record::Notify { counter, offset, len }),
            Closing::Arrive(stamp) => Some(Record::Arrive(stamp)),
        };
        if let Some(record) = &record {
            self.make_room(record, stock)?;
        }
        let request = self.batch.open(|| stock.take_request(self.ledger.issue()));
        let number = request.number;
        if let Some(record) = record {
            request.add_bare(record);
        }
        request.after = After::All;
        request.steps.unlock = closing == Closing::Unlock;
        request.steps.complete = matches!(closing, Closing::Complete | Closing::CompleteQuietly);
        let is_quiet = matches!(closing, Closing::Notify { .. } | Closing::CompleteQuietly);
        self.seal(if is_quiet { Reason::Notification } else { Reason::Wanted }, stock);
        Ok(number)
    }

    #[inline(always)]
    pub(crate) fn urge(&mut self, urgency: Urgency, stock: &mut Stock<B>) {
        let leaves_now = match urgency {
            Urgency::Soon => !self.flights.awaits_a_reply() && self.transfers.is_empty() && self.queue.is_empty(),
            Urgency::Now | Urgency::ForAll => true,
            Urgency::For(number) => self.batch.request().is_some_and(|batch| batch.number <= number),
        };
        if leaves_now {
            self.seal(Reason::Wanted, stock);
        } else if urgency == Urgency::Soon {
            self.is_eager = self.batch.request().is_some();
        }
        if matches!(urgency, Urgency::For(_) | Urgency::ForAll) {
            self.wants_reply = true;
            self.stirred = true;
        }
    }
}

#[inline(always)]
fn merge_for<B>(operation: &Operation<B>, regions: Regions, keys: &Keys) -> Merge {
    if operation.action != Action::Put {
        return Merge::Forbidden;
    }
    let run = operation.target;
    let offset = run.offset as u64;
    let has_one_region_with_byte_before =
        || keys.find(offset).is_some_and(|key| key.start != offset && key.covers(offset, run.len));
    if regions == Regions::Fixed || has_one_region_with_byte_before() { Merge::Allowed } else { Merge::Forbidden }
}

#[inline(always)]
fn gathered(action: Action, number: Number) -> Submitted {
    Submitted { number, lending: if action.fetches() { Lending::UntilComplete } else { Lending::Nothing } }
}

/// One block that holds all of a run.
fn hull_of(run: Run) -> Run {
    let span = run.span();
    Run::block(span.start as isize, (span.end - span.start) as usize)
}
