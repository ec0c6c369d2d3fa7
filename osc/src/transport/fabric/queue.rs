//! Operations in flight: posting them, reading their completions, and ending them when the endpoint closes.

use std::ffi::c_void;
use std::{mem, ptr, slice};

use hashbrown::HashMap;
use osc_libfabric_sys as sys;
use smallvec::SmallVec;

use super::contexts::{Context, Contexts};
use super::domain::{Domain, RegionId};
use super::pool::{Buffer, Pool};
use super::room::Room;
use super::select::Offer;
use super::sockets::Sockets;
use super::{MAX_MESSAGE, closing, failure, with_suspect};
use crate::ops::copy;
use crate::transport::link::{self, COPIED_WRITE, Direction, Done, Endpoint, Failure, Transfer, Undelivered};
use crate::{Error, Result};

/// Receives kept posted. The provider holds back or buffers messages that find none.
pub const RECEIVES: usize = 32;
const BATCH: usize = 16;
/// Keeps a peer that never stops sending from holding up a restart.
const DISCARDED_BATCHES: usize = 1024;

/// What a poll must do once it has released the lock.
pub enum Event {
    Message(Message),
    Ended(Done, Result<()>),
    Undelivered(Box<Undelivered>),
}

pub type Events = SmallVec<[Event; BATCH]>;

/// A message in its receive buffer, which must go back to [`Queue::recycle`].
pub struct Message {
    buffer: Buffer,
    len: usize,
}

impl Message {
    /// # Safety
    /// The queue has not been dropped.
    pub unsafe fn bytes(&self) -> &[u8] {
        // SAFETY: the provider has finished with the buffer, and `len` is within it.
        unsafe { slice::from_raw_parts(self.buffer.start, self.len) }
    }
}

/// The local memory that the provider was given.
enum Local {
    /// The caller's, injected or used in place.
    Direct,
    /// The caller's, registered for this one operation.
    Registered(RegionId, *mut c_void),
    Bounce(Buffer),
}

impl Local {
    /// How many bytes of bounce buffers it holds.
    fn bounced(&self) -> usize {
        if let Self::Bounce(buffer) = self { buffer.capacity() } else { 0 }
    }
}

enum Operation {
    Receive(Buffer),
    Send { peer: usize, buffer: Buffer, len: usize },
    Transfer { peer: usize, local: Local, transfer: Transfer, done: Done },
}

pub struct Queue {
    /// First, so that the endpoint closes before the memory that it uses is freed.
    pub domain: Domain,
    pool: Pool,
    contexts: Contexts,
    /// Looked up rather than followed, since providers report some errors with null or private contexts.
    posted: HashMap<Context, Operation>,
    unposted: Vec<Buffer>,
    /// The callbacks of transfers that a restart has cut short, until the next poll.
    interrupted: Vec<Done>,
    peers: Vec<sys::fi_addr_t>,
    known: HashMap<Box<[u8]>, Endpoint>,
    room: Room,
    inject_size: usize,
    /// Whether short reads go through the pool too, so that no user's page is pinned for their sake.
    bounces_reads: bool,
    /// Why the provider takes no receives, and why its completions cannot be read, while that is so.
    receive_error: Option<Error>,
    poll_error: Option<Error>,
    sends: usize,
    transfers: usize,
}

// SAFETY: the pointers are to objects and memory that the queue owns or was lent, and none is tied to a thread.
unsafe impl Send for Queue {}

impl Queue {
    pub fn open(offer: &Offer) -> Result<Self> {
        let mut queue = Self {
            domain: Domain::open(offer)?,
            pool: Pool::default(),
            contexts: Contexts::default(),
            posted: HashMap::new(),
            unposted: Vec::new(),
            interrupted: Vec::new(),
            peers: Vec::new(),
            known: HashMap::new(),
            room: Room::new(offer.transmit_depth),
            // Providers that want descriptors disagree on whether `FI_INJECT` excuses them.
            inject_size: if offer.modes.local { 0 } else { offer.inject_size.min(COPIED_WRITE) },
            bounces_reads: offer.registers_buffers(),
            receive_error: None,
            poll_error: None,
            sends: 0,
            transfers: 0,
        };
        for _ in 0..offer.receive_depth.clamp(1, RECEIVES) {
            let buffer = queue.buffer(MAX_MESSAGE)?;
            queue.unposted.push(buffer);
        }
        queue.post_receives()?;
        Ok(queue)
    }

    pub fn resolve(&mut self, name: &[u8]) -> Result<Endpoint> {
        if let Some(&endpoint) = self.known.get(name) {
            return Ok(endpoint);
        }
        let endpoint = Endpoint(self.peers.len() as u64);
        self.peers.push(self.domain.insert(name)?);
        self.room.add_peer();
        self.known.insert(name.into(), endpoint);
        Ok(endpoint)
    }

    pub fn is_drained(&self) -> bool {
        self.sends == 0
    }

    /// Whether anything is under way that needs polls to finish.
    pub fn is_busy(&self) -> bool {
        self.sends + self.transfers + self.unposted.len() != 0
    }

    /// Why nothing can arrive, if that is so.
    pub fn fault(&self) -> Option<Error> {
        let can_receive = self.posted.values().any(|operation| matches!(operation, Operation::Receive(_)));
        let closed = self.domain.endpoint().err();
        closed.or(self.poll_error.clone()).or(self.receive_error.clone().filter(|_| !can_receive))
    }

    /// Posts a copy of `message`, of at most [`MAX_MESSAGE`] bytes, if there is room.
    pub fn send(&mut self, to: Endpoint, message: link::Message<'_>) -> Result<bool, Failure> {
        let endpoint = self.domain.endpoint()?;
        let Some(peer) = self.admit(to, true)? else { return Ok(false) };
        // `fi_inject` would save nothing but this short copy, and never says when the message has left.
        let buffer = self.buffer(message.size())?;
        let (context, mut descriptor) = (self.contexts.take(), buffer.descriptor);
        let vector = sys::iovec { iov_base: buffer.start.cast(), iov_len: message.size() };
        let request = request(&vector, &mut descriptor, self.peers[peer], context);
        // SAFETY: the buffer is ours and long enough. It and the context are left alone until the completion.
        let code = unsafe {
            message.copy_to(buffer.start);
            sys::fi_sendmsg(endpoint, &request, sys::FI_COMPLETION)
        };
        if code != 0 {
            self.pool.give(buffer);
            self.refused("fi_sendmsg", code, context).map_err(|error| with_suspect(error, code as i32))?;
            return Ok(false);
        }
        self.room.charge(peer, buffer.capacity());
        self.sends += 1;
        self.posted.insert(context, Operation::Send { peer, buffer, len: message.size() });
        Ok(true)
    }

    /// Posts a transfer and takes `done`, if there is room. Otherwise the caller can drop `done` outside its lock.
    ///
    /// # Safety
    /// As for `Link::transfer`.
    pub unsafe fn transfer(&mut self, transfer: Transfer, done: &mut Option<Done>) -> Result<()> {
        let endpoint = self.domain.endpoint()?;
        let (len, is_write) = (transfer.len, transfer.direction == Direction::Write);
        let inject = is_write && len <= self.inject_size;
        let bounce = !inject && len <= COPIED_WRITE && (is_write || self.bounces_reads);
        let Some(peer) = self.admit(transfer.endpoint, bounce)? else { return Ok(()) };
        let local = if bounce {
            Local::Bounce(self.buffer(len)?)
        } else if self.domain.modes.local {
            let access = if is_write { sys::FI_WRITE } else { sys::FI_READ };
            // SAFETY: the caller's buffer outlasts the operation, whose end deregisters it.
            let region = unsafe { self.domain.register(transfer.local, len, access) }?;
            Local::Registered(region.id, region.descriptor)
        } else {
            Local::Direct
        };
        let (start, mut descriptor) = match &local {
            Local::Direct => (transfer.local, ptr::null_mut()),
            Local::Registered(_, descriptor) => (transfer.local, *descriptor),
            Local::Bounce(buffer) => (buffer.start, buffer.descriptor),
        };
        let context = self.contexts.take();
        let request = sys::fi_msg_rma {
            msg_iov: &sys::iovec { iov_base: start.cast(), iov_len: len },
            desc: &mut descriptor,
            iov_count: 1,
            addr: self.peers[peer],
            rma_iov: &sys::fi_rma_iov { addr: transfer.remote, len, key: transfer.key },
            rma_iov_count: 1,
            context: context.cast(),
            data: 0,
        };
        // SAFETY: `start` is a bounce buffer of at least `len` bytes or the caller's, which is injected or stays valid.
        // It and the context are left alone until the completion.
        let (call, code) = unsafe {
            if is_write {
                if bounce {
                    copy::bytes(start, transfer.local, len);
                }
                let flags = sys::FI_COMPLETION | sys::FI_DELIVERY_COMPLETE | if inject { sys::FI_INJECT } else { 0 };
                ("fi_writemsg", sys::fi_writemsg(endpoint, &request, flags))
            } else {
                ("fi_readmsg", sys::fi_readmsg(endpoint, &request, sys::FI_COMPLETION))
            }
        };
        self.room.charge(peer, local.bounced());
        if code != 0 {
            self.release(peer, local);
            return self.refused(call, code, context);
        }
        self.transfers += 1;
        let done = done.take().expect("the caller supplies a callback");
        self.posted.insert(context, Operation::Transfer { peer, local, transfer, done });
        Ok(())
    }

    /// Reads the completion queue once, which also drives the provider. Returns whether it held anything.
    pub fn poll(&mut self, events: &mut Events) -> bool {
        if !self.domain.is_open() {
            return false;
        }
        if !self.interrupted.is_empty() {
            let error = Error::fabric("a transfer was cut short by a restart of the endpoint");
            events.extend(self.interrupted.drain(..).map(|done| Event::Ended(done, Err(error.clone()))));
            return true;
        }
        self.read_completions(events)
    }

    fn read_completions(&mut self, events: &mut Events) -> bool {
        if !self.unposted.is_empty() {
            self.recycle([]);
        }
        let mut entries = [sys::fi_cq_msg_entry::default(); BATCH];
        // SAFETY: the queue is open, and was opened for entries of this format.
        let count = unsafe { sys::fi_cq_read(self.domain.completions(), entries.as_mut_ptr().cast(), BATCH) };
        if count == -(sys::FI_EAVAIL as isize) {
            let mut entry = sys::fi_cq_err_entry::default();
            // SAFETY: the queue is open, and a zeroed entry offers no buffer for the provider's details.
            let found = unsafe { sys::fi_cq_readerr(self.domain.completions(), &mut entry, 0) } > 0;
            if found {
                self.complete(entry.op_context.cast(), Err(&entry), events);
            }
            return found;
        }
        if count < 0 && count != -(sys::FI_EAGAIN as isize) {
            self.poll_error.get_or_insert_with(|| failure(self.domain.library, "fi_cq_read", count as i32));
        } else if self.poll_error.is_some() {
            self.poll_error = None;
        }
        for entry in &entries[..count.max(0) as usize] {
            self.complete(entry.op_context.cast(), Ok(entry.len), events);
        }
        count > 0
    }

    /// Ends an operation, given the length received or its error.
    fn complete(&mut self, context: Context, outcome: Result<usize, &sys::fi_cq_err_entry>, events: &mut Events) {
        let Some(operation) = self.posted.remove(&context) else { return };
        self.contexts.give(context);
        match operation {
            Operation::Receive(buffer) => match outcome {
                Ok(len) if len <= MAX_MESSAGE => events.push(Event::Message(Message { buffer, len })),
                // Too long, or its sender went away half-way.
                _ => self.unposted.push(buffer),
            },
            Operation::Send { peer, buffer, len } => {
                if let Err(entry) = outcome {
                    // SAFETY: the provider has finished with the buffer, into which `send` copied that many bytes.
                    let message = unsafe { slice::from_raw_parts(buffer.start, len) }.to_vec();
                    let failure = with_suspect(self.failed("a send", entry), entry.err);
                    events.push(Event::Undelivered(Box::new(Undelivered {
                        to: Endpoint(peer as u64),
                        message,
                        failure,
                    })));
                }
                self.sends -= 1;
                self.release(peer, Local::Bounce(buffer));
            }
            Operation::Transfer { peer, local, transfer, done } => {
                if let (Ok(_), Direction::Read, Local::Bounce(buffer)) = (outcome, transfer.direction, &local) {
                    // SAFETY: both hold `len` bytes, and the caller's is valid until `done` is called.
                    unsafe { copy::bytes(transfer.local, buffer.start, transfer.len) };
                }
                self.transfers -= 1;
                self.release(peer, local);
                let call = if transfer.direction == Direction::Read { "a remote read" } else { "a remote write" };
                let result = outcome.map(drop).map_err(|entry| self.failed(call, entry));
                events.push(Event::Ended(done, result));
            }
        }
    }

    #[cold]
    fn failed(&self, what: &str, entry: &sys::fi_cq_err_entry) -> Error {
        Error::fabric(format_args!("{what} failed: {}", self.domain.describe(entry)))
    }

    /// Posts the buffers of messages that have been read. Those that the provider refuses wait for the next poll.
    pub fn recycle(&mut self, messages: impl IntoIterator<Item = Message>) {
        if self.domain.is_open() {
            self.unposted.extend(messages.into_iter().map(|message| message.buffer));
            self.receive_error = self.post_receives().err();
        }
    }

    fn post_receives(&mut self) -> Result<()> {
        let endpoint = self.domain.endpoint()?;
        while let Some(buffer) = self.unposted.pop() {
            let (context, mut descriptor) = (self.contexts.take(), buffer.descriptor);
            let vector = sys::iovec { iov_base: buffer.start.cast(), iov_len: MAX_MESSAGE };
            let request = request(&vector, &mut descriptor, sys::NO_ADDRESS, context);
            // SAFETY: the buffer is ours and that long. It and the context are left alone until the completion.
            let code = unsafe { sys::fi_recvmsg(endpoint, &request, sys::FI_COMPLETION) };
            if code != 0 {
                self.unposted.push(buffer);
                return self.refused("fi_recvmsg", code, context);
            }
            self.posted.insert(context, Operation::Receive(buffer));
        }
        Ok(())
    }

    /// Replaces the endpoint, and leaves its transfers for the next poll to end. After an error the caller must abort.
    pub fn restart(&mut self) -> Result<()> {
        let (name, offer) = (self.domain.name()?, &self.domain.offer);
        if !offer.can_reopen() {
            return Err(Error::fabric(format_args!(
                "{} cannot open an endpoint again at the same address",
                offer.name
            )));
        }
        if offer.is_tcp() {
            let sockets = Sockets::new(&name, self.known.keys().map(|name| &**name))?;
            closing::break_connections(sockets, || self.discard_completions())?;
        } else {
            closing::finish_connecting(|| self.discard_completions());
        }
        self.domain.reopen_endpoint()?;
        self.take_back_operations();
        (self.receive_error, self.poll_error) = (None, None);
        self.post_receives()
    }

    /// Drives the provider during a restart. Messages are dropped, and transfers count as cut short.
    fn discard_completions(&mut self) {
        let mut events = Events::new();
        for _ in 0..DISCARDED_BATCHES {
            if !self.read_completions(&mut events) {
                break;
            }
            for event in events.drain(..) {
                match event {
                    Event::Message(message) => self.unposted.push(message.buffer),
                    Event::Ended(done, _) => self.interrupted.push(done),
                    Event::Undelivered(_) => {}
                }
            }
        }
    }

    /// Closes the endpoint. Returns the callbacks of unfinished transfers, to be dropped outside the lock.
    pub fn abort(&mut self) -> Vec<Done> {
        self.domain.close_endpoint();
        self.take_back_operations();
        self.unposted.clear();
        mem::take(&mut self.interrupted)
    }

    /// Frees what the operations of an endpoint that has closed were holding.
    fn take_back_operations(&mut self) {
        (self.sends, self.transfers) = (0, 0);
        for (context, operation) in mem::take(&mut self.posted) {
            self.contexts.give(context);
            match operation {
                Operation::Receive(buffer) => self.unposted.push(buffer),
                Operation::Send { peer, buffer, .. } => self.release(peer, Local::Bounce(buffer)),
                Operation::Transfer { peer, local, done, .. } => {
                    self.release(peer, local);
                    self.interrupted.push(done);
                }
            }
        }
    }

    /// The peer's index, if it has room for one more operation.
    fn admit(&self, endpoint: Endpoint, needs_buffer: bool) -> Result<Option<usize>> {
        let peer = endpoint.0 as usize;
        if peer >= self.peers.len() {
            return Err(Error::argument("the endpoint is not one of this link's"));
        }
        Ok(self.room.admits(peer, needs_buffer).then_some(peer))
    }

    fn buffer(&mut self, len: usize) -> Result<Buffer> {
        // SAFETY: the two belong to this queue, which drops the domain first.
        unsafe { self.pool.take(&mut self.domain, len) }
    }

    fn release(&mut self, peer: usize, local: Local) {
        self.room.refund(peer, local.bounced());
        match local {
            Local::Direct => {}
            Local::Registered(id, _) => self.domain.deregister(id),
            Local::Bounce(buffer) => self.pool.give(buffer),
        }
    }

    /// Takes back the context of an operation that was not posted. Lack of room is no error.
    #[cold]
    fn refused(&mut self, call: &str, code: isize, context: Context) -> Result<()> {
        self.contexts.give(context);
        if code == -(sys::FI_EAGAIN as isize) { Ok(()) } else { Err(failure(self.domain.library, call, code as i32)) }
    }
}

fn request(vector: &sys::iovec, descriptor: &mut *mut c_void, addr: sys::fi_addr_t, context: Context) -> sys::fi_msg {
    sys::fi_msg { msg_iov: vector, desc: descriptor, iov_count: 1, addr, context: context.cast(), data: 0 }
}
