//! The lock around the endpoint, its address, and sleeping.
//!
//! Every call into libfabric is made under the one lock, as `FI_THREAD_DOMAIN` requires. No callback is run or dropped
//! under it, and [`Link::wait`] sleeps without it.

use std::collections::HashSet;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use osc_libfabric_sys as sys;
use parking_lot::Mutex;
use rustix::event::{EventfdFlags, PollFd, PollFlags, Timespec, eventfd, poll};
use smallvec::SmallVec;

use super::descriptors;
use super::domain::RegionId;
use super::queue::{Event, Events, Queue};
use super::select::Offer;
use crate::transport::link::{
    Done, Endpoint, Failure, Link, MAX_ADDRESS, Message, Registration, Transfer, Undelivered,
};
use crate::{Error, Result};

/// Where no descriptor can be trusted to end a sleep, it starts this short and doubles while nothing happens.
const FIRST_NAP: Duration = Duration::from_micros(32);
const NAP_DOUBLINGS: u32 = 5;

/// A connection that cannot be accepted keeps the agent polling in vain. After so many polls it looks for the cause.
const IDLE_POLLS: u32 = 1 << 13;

/// How long an endpoint may take to reach itself.
const TRIAL: Duration = Duration::from_secs(5);
/// The most that one attempt counts towards that. A longer one is the provider pinning its buffers, or this process not
/// running, and says nothing against the endpoint.
const LONGEST_ATTEMPT: Duration = Duration::from_millis(50);

/// An address starts with a hash of the provider and its address format, so that a mismatch is a clear error.
pub const TAG: usize = 4;

pub struct FabricLink {
    state: Arc<Mutex<State>>,
    name: String,
    address: Vec<u8>,
    /// Addresses are strings, and so differ in length.
    textual: bool,
    max_message: usize,
    max_transfer: usize,
    pins: bool,
    /// Each connection takes a descriptor.
    is_tcp: bool,
    bell: OwnedFd,
    undelivered: Mutex<Vec<Undelivered>>,
    /// Spares each poll that lock.
    has_undelivered: AtomicBool,
}

struct State {
    queue: Queue,
    /// An operation has found no room since the last sleep, perhaps because a connection is being made.
    refused: bool,
    /// A thread is asleep for longer than a nap, and must be told of new work.
    deep_sleep: bool,
    /// Naps since anything happened.
    naps: u32,
    /// Polls that have found nothing, wrapping.
    idle_polls: u32,
}

/// Deregisters a region when dropped.
struct Guard {
    state: Arc<Mutex<State>>,
    id: RegionId,
}

impl Drop for Guard {
    fn drop(&mut self) {
        self.state.lock().queue.domain.deregister(self.id);
    }
}

impl FabricLink {
    pub fn open(offer: &Offer) -> Result<Self> {
        let queue = Queue::open(offer)?;
        let tag = offer.name.bytes().fold(offer.address_format, |hash, byte| hash.wrapping_mul(31) ^ u32::from(byte));
        let address = [&tag.to_le_bytes()[..], &queue.domain.name()?].concat();
        if address.len() > MAX_ADDRESS {
            return Err(Error::fabric(format_args!("its addresses are longer than {} bytes", MAX_ADDRESS - TAG)));
        }
        let bell = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK);
        let link = Self {
            bell: bell.map_err(|error| Error::system("eventfd", error))?,
            state: Arc::new(Mutex::new(State { queue, refused: false, deep_sleep: false, naps: 0, idle_polls: 0 })),
            name: offer.name.clone(),
            address,
            textual: offer.address_format == sys::FI_ADDR_STR,
            max_message: offer.max_message(),
            max_transfer: offer.max_transfer,
            pins: offer.registers_buffers(),
            is_tcp: offer.is_tcp(),
            undelivered: Mutex::default(),
            has_undelivered: false.into(),
        };
        if offer.pins_late() {
            link.reach_itself()?;
        }
        Ok(link)
    }

    /// libfabric's name for the card that it is on.
    pub fn card(&self) -> String {
        self.state.lock().queue.domain.offer.card.domain.clone()
    }

    /// Sends one message to this endpoint, whose address nobody else has yet.
    fn reach_itself(&self) -> Result<()> {
        let me = self.resolve(&self.address)?;
        let (mut sent, mut arrived, mut waited) = (false, false, Duration::ZERO);
        while !(arrived && self.is_drained()) {
            let started = Instant::now();
            sent = sent || self.send(me, Message::new(&[0]))?;
            if !self.poll(&mut |_| arrived = true) {
                if waited > TRIAL {
                    return Err(Error::fabric("fi_sendmsg found no way to its own endpoint"));
                }
                self.wait(Duration::from_millis(1));
            }
            if let Some(undelivered) = self.take_undelivered().pop() {
                return Err(undelivered.failure.error);
            }
            waited += started.elapsed().min(LONGEST_ATTEMPT);
        }
        Ok(())
    }

    /// Notes an attempt to post. Providers do not always signal their descriptor when it needs more polls.
    fn attempted(&self, state: &mut State, accepted: bool) {
        if accepted {
            state.naps = 0;
        } else {
            state.refused = true;
        }
        if std::mem::take(&mut state.deep_sleep) {
            self.wake();
        }
    }
}

// SAFETY: the provider is given only the pool's buffers and the caller's memory. A short write is injected or copied
// before `transfer` returns, and closing the endpoint ends all other access.
unsafe impl Link for FabricLink {
    fn name(&self) -> &str {
        &self.name
    }

    fn address(&self) -> &[u8] {
        &self.address
    }

    fn check(&self, address: &[u8]) -> Result<()> {
        let fits = if self.textual { address.len() <= MAX_ADDRESS } else { address.len() == self.address.len() };
        match address.strip_prefix(&self.address[..TAG]) {
            Some(_) if fits => Ok(()),
            _ => Err(Error::fabric(format_args!(
                "a peer's address is not of the provider and format used here ({}): \
                 give every rank the same FI_PROVIDER, OSC_PROVIDER and kind of interface",
                self.name
            ))),
        }
    }

    fn resolve(&self, address: &[u8]) -> Result<Endpoint> {
        self.check(address)?;
        self.state.lock().queue.resolve(&address[TAG..])
    }

    fn retain(&self, in_use: &HashSet<Endpoint>) {
        self.state.lock().queue.retain(|endpoint| in_use.contains(&endpoint));
    }

    fn known_addresses(&self) -> usize {
        self.state.lock().queue.known_addresses()
    }

    fn max_message(&self) -> usize {
        self.max_message
    }

    fn max_transfer(&self) -> usize {
        self.max_transfer
    }

    fn send(&self, to: Endpoint, message: Message<'_>) -> Result<bool, Failure> {
        if message.size() > self.max_message {
            let (len, max) = (message.size(), self.max_message);
            return Err(Error::argument(format_args!("a message of {len} bytes exceeds {max}")).into());
        }
        let mut state = self.state.lock();
        let accepted = state.queue.send(to, message)?;
        self.attempted(&mut state, accepted);
        Ok(accepted)
    }

    fn take_undelivered(&self) -> Vec<Undelivered> {
        if !self.has_undelivered.load(Relaxed) {
            return Vec::new();
        }
        let mut undelivered = self.undelivered.lock();
        self.has_undelivered.store(false, Relaxed);
        std::mem::take(&mut undelivered)
    }

    fn fault(&self) -> Option<Error> {
        self.state.lock().queue.fault()
    }

    fn check_room(&self, new_peers: usize) -> Result<()> {
        if self.is_tcp && new_peers != 0 { descriptors::check_room(new_peers) } else { Ok(()) }
    }

    fn is_software(&self) -> bool {
        self.is_tcp
    }

    fn pins(&self) -> bool {
        self.pins
    }

    unsafe fn register(&self, base: *mut u8, len: usize) -> Result<Registration> {
        if len == 0 {
            return Err(Error::argument("an empty region cannot be registered"));
        }
        let domain = &mut self.state.lock().queue.domain;
        // SAFETY: the caller keeps the memory valid until the guard has deregistered it.
        let region = unsafe { domain.register(base, len, sys::FI_REMOTE_READ | sys::FI_REMOTE_WRITE) }?;
        Ok(Registration {
            key: region.key,
            base: if domain.modes.virtual_addresses { base.addr() as u64 } else { 0 },
            guard: Box::new(Guard { state: Arc::clone(&self.state), id: region.id }),
        })
    }

    unsafe fn transfer(&self, transfer: Transfer, done: Done) -> Result<Option<Done>> {
        if !(1..=self.max_transfer).contains(&transfer.len) {
            let (len, max) = (transfer.len, self.max_transfer);
            return Err(Error::argument(format_args!("a transfer of {len} bytes is not within 1 to {max}")));
        }
        // Declared before the lock's guard, so that an error drops it after.
        let mut done = Some(done);
        let mut state = self.state.lock();
        // SAFETY: the caller's promise is the same.
        unsafe { state.queue.transfer(transfer, &mut done) }?;
        self.attempted(&mut state, done.is_none());
        Ok(done)
    }

    fn poll(&self, receive: &mut dyn FnMut(&[u8])) -> bool {
        let mut events = Events::new();
        {
            let mut state = self.state.lock();
            if !state.queue.poll(&mut events) {
                state.idle_polls = state.idle_polls.wrapping_add(1);
                if state.idle_polls.is_multiple_of(IDLE_POLLS) && self.is_tcp {
                    drop(state);
                    descriptors::warn_if_exhausted();
                }
                return false;
            }
            state.naps = 0;
        }
        let mut read = SmallVec::<[_; 16]>::new();
        for event in events.drain(..) {
            match event {
                Event::Message(message) => {
                    // SAFETY: `self` keeps the queue, and neither an abort nor a restart touches this buffer.
                    receive(unsafe { message.bytes() });
                    read.push(message);
                }
                Event::Ended(done, result) => done(result),
                Event::Undelivered(message) => {
                    let mut undelivered = self.undelivered.lock();
                    undelivered.push(*message);
                    self.has_undelivered.store(true, Relaxed);
                }
            }
        }
        if !read.is_empty() {
            self.state.lock().queue.recycle(read.drain(..));
        }
        true
    }

    fn is_drained(&self) -> bool {
        self.state.lock().queue.is_drained()
    }

    fn wait(&self, mut timeout: Duration) {
        let mut state = self.state.lock();
        let is_open = state.queue.domain.is_open();
        let fd = state.queue.domain.wait_fd();
        if fd.is_some() && !state.queue.domain.may_sleep() {
            return;
        }
        let refused = std::mem::take(&mut state.refused);
        if is_open && (fd.is_none() || refused || state.queue.is_busy()) {
            timeout = timeout.min(FIRST_NAP * (1 << state.naps));
            state.naps = (state.naps + 1).min(NAP_DOUBLINGS);
        } else {
            state.deep_sleep = true;
        }
        drop(state);

        let provider = fd.as_deref().unwrap_or(&self.bell).as_fd();
        let mut fds = [PollFd::new(&self.bell, PollFlags::IN), PollFd::new(&provider, PollFlags::IN)];
        // An interruption is an early return, and a timeout too long to express is none.
        let _ = poll(&mut fds, Timespec::try_from(timeout).ok().as_ref());
        self.state.lock().deep_sleep = false;
        if !fds[0].revents().is_empty() {
            let _ = rustix::io::read(&self.bell, &mut [0; 8]);
        }
    }

    fn wake(&self) {
        // It fails only if the counter is full, and then the bell is ringing.
        let _ = rustix::io::write(&self.bell, &1u64.to_ne_bytes());
    }

    fn can_restart(&self) -> bool {
        self.state.lock().queue.domain.offer.can_reopen()
    }

    fn restart(&self) -> Result<()> {
        let mut state = self.state.lock();
        let result = state.queue.restart();
        let callbacks = if result.is_err() { state.queue.abort() } else { Vec::new() };
        drop(state);
        drop(callbacks);
        // A sleeper has the old queue's descriptor, and there may be transfers to end.
        self.wake();
        result
    }

    fn abort(&self) {
        let callbacks = self.state.lock().queue.abort();
        drop(callbacks);
    }
}

impl Drop for FabricLink {
    /// Registrations may keep the domain open, but not the endpoint: nobody could end its transfers.
    fn drop(&mut self) {
        self.abort();
    }
}
