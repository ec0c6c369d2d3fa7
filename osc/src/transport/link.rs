//! What the engine needs from a network. libfabric is one implementation; tests supply a simulated one.

use std::any::Any;
use std::collections::HashSet;
use std::time::Duration;

pub use osc_exchange::Suspect;

use crate::ops::copy;
use crate::{Error, Result};

/// The longest endpoint address, in bytes.
pub const MAX_ADDRESS: usize = 120;

/// A transfer of at most this many bytes to the target has read its source when [`Link::transfer`] returns.
pub const COPIED_WRITE: usize = 8192;

/// A resolved endpoint.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Endpoint(pub u64);

/// Memory that other endpoints may read and write. Dropping it ends their access.
pub struct Registration {
    /// What an origin must present.
    pub key: u64,
    /// The remote address of the first byte: its virtual address or 0, as the provider likes.
    pub base: u64,
    /// Deregisters when dropped, and keeps the link's domain open until then.
    pub guard: Box<dyn Any + Send + Sync>,
}

/// Which way a [`Transfer`] moves data.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    /// To the target. Complete once the data is in the target's memory.
    Write,
    /// From the target.
    Read,
}

/// A contiguous read or write of registered remote memory.
#[derive(Clone, Copy, Debug)]
pub struct Transfer {
    /// Which way the data moves.
    pub direction: Direction,
    /// The target.
    pub endpoint: Endpoint,
    /// The local buffer, which need not be registered.
    pub local: *mut u8,
    /// From 1 to [`Link::max_transfer`] bytes.
    pub len: usize,
    /// [`Registration::base`] plus the offset into the region.
    pub remote: u64,
    /// [`Registration::key`].
    pub key: u64,
}

/// A message to be copied. Its end may lie in a user's buffer, which saves copying a large one twice.
#[derive(Clone, Copy, Debug)]
pub struct Message<'a> {
    head: &'a [u8],
    tail: (*const u8, usize),
}

impl<'a> Message<'a> {
    /// A message in one piece.
    #[inline]
    pub fn new(bytes: &'a [u8]) -> Self {
        Self { head: bytes, tail: (std::ptr::null(), 0) }
    }

    /// # Safety
    /// The tail is valid for `'a`, as [`copy::bytes`] asks.
    #[inline]
    pub unsafe fn with_tail(head: &'a [u8], tail: (*const u8, usize)) -> Self {
        Self { head, tail }
    }

    /// Its size in bytes.
    #[inline]
    pub fn size(&self) -> usize {
        self.head.len() + self.tail.1
    }

    /// # Safety
    /// `to` is the caller's alone, and has room.
    #[inline]
    pub unsafe fn copy_to(&self, to: *mut u8) {
        // SAFETY: the promises of the caller and of the constructor.
        unsafe {
            copy::bytes(to, self.head.as_ptr(), self.head.len());
            copy::bytes(to.add(self.head.len()), self.tail.0, self.tail.1);
        }
    }

    /// A copy.
    pub fn to_vec(self) -> Vec<u8> {
        let mut bytes = vec![0; self.size()];
        // SAFETY: it is of the right size.
        unsafe { self.copy_to(bytes.as_mut_ptr()) };
        bytes
    }
}

/// Why a message did not arrive.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{error}")]
pub struct Failure {
    /// In the provider's own words.
    pub error: Error,
    /// Where the fault seems to lie.
    pub suspect: Suspect,
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self { error, suspect: Suspect::ThisEnd }
    }
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        failure.error
    }
}

/// A message that the link had accepted, and then could not deliver.
#[derive(Debug)]
pub struct Undelivered {
    /// Whom it was for.
    pub to: Endpoint,
    /// The message.
    pub message: Vec<u8>,
    /// What went wrong.
    pub failure: Failure,
}

/// Told how a [`Transfer`] ended.
pub type Done = Box<dyn FnOnce(Result<()>) + Send>;

/// A network endpoint, shared by all windows and threads of a process.
///
/// Messages may be lost or overtaken. A transfer that has failed lands nothing more once a later message has arrived.
///
/// Only [`Link::wait`] may block. Callbacks run with none of the link's locks held, so they may call the link.
///
/// # Safety
/// An implementation touches only the memory that it is given, for as long as each method says.
pub unsafe trait Link: Send + Sync {
    /// The provider's name, for people.
    fn name(&self) -> &str;

    /// This endpoint's address, of at most [`MAX_ADDRESS`] bytes.
    fn address(&self) -> &[u8];

    /// Refuses the address of a link that this one can never reach. It uses nothing.
    fn check(&self, _address: &[u8]) -> Result<()> {
        Ok(())
    }

    /// The endpoint at another link's address. Asking twice gives the same answer and uses nothing more.
    fn resolve(&self, address: &[u8]) -> Result<Endpoint>;

    /// Forgets the addresses of all endpoints but these, after a [`Link::restart`]. The others are not used again, and
    /// [`Link::resolve`] may give their numbers to new addresses.
    fn retain(&self, _in_use: &HashSet<Endpoint>) {}

    /// How many addresses it keeps, if it counts them.
    fn known_addresses(&self) -> usize {
        0
    }

    /// The longest message: at least 4096 bytes, and the same on all endpoints that can reach each other.
    fn max_message(&self) -> usize;

    /// The longest transfer.
    fn max_transfer(&self) -> usize;

    /// Sends a copy of `message`. `false` means "no room now": poll, then try again.
    ///
    /// A message to an endpoint that has gone may be lost without an error. Such an endpoint never uses up
    /// the room for messages to others.
    fn send(&self, to: Endpoint, message: Message<'_>) -> Result<bool, Failure>;

    /// The messages whose sending has failed since the last call. The poll that finds one says that it had work.
    fn take_undelivered(&self) -> Vec<Undelivered> {
        Vec::new()
    }

    /// Why nothing can arrive at this endpoint, if that is so.
    fn fault(&self) -> Option<Error> {
        None
    }

    /// Fails if this process lacks what it takes to reach so many peers more.
    fn check_room(&self, _new_peers: usize) -> Result<()> {
        Ok(())
    }

    /// Whether a transfer takes system calls at both ends, as a message does.
    fn is_software(&self) -> bool {
        false
    }

    /// Whether registering pins the pages, and so is slow.
    fn pins(&self) -> bool {
        false
    }

    /// Lets other endpoints reach `len` (not 0) bytes at `base`.
    ///
    /// # Safety
    /// The memory stays valid, and is accessed only in ways that tolerate races, until the result is dropped.
    unsafe fn register(&self, base: *mut u8, len: usize) -> Result<Registration>;

    /// Starts a transfer; a later [`Link::poll`] calls `done`. Hands `done` back if there is no room now.
    ///
    /// After an error nothing has moved. One cause is a local buffer that the provider cannot register.
    ///
    /// # Safety
    /// The local buffer stays valid until `done` is called or [`Link::abort`] returns, except that a write of up to
    /// [`COPIED_WRITE`] bytes needs it only during this call.
    unsafe fn transfer(&self, transfer: Transfer, done: Done) -> Result<Option<Done>>;

    /// Makes progress, hands each message that has arrived to `receive`, and ends finished transfers.
    /// Returns whether anything happened. One thread polls at a time.
    fn poll(&self, receive: &mut dyn FnMut(&[u8])) -> bool;

    /// Whether every message given to [`Link::send`] has left this process, or failed.
    fn is_drained(&self) -> bool;

    /// Sleeps until a poll may find work, [`Link::wake`] is called, or the time is up. May return early.
    /// Other threads may use the link meanwhile.
    fn wait(&self, timeout: Duration);

    /// Ends the present or the next [`Link::wait`].
    fn wake(&self);

    /// Whether [`Link::restart`] can succeed.
    fn can_restart(&self) -> bool {
        false
    }

    /// Breaks every connection and opens the endpoint again at the same address, which takes the local buffers back
    /// from transfers that are stuck. To other processes it looks like a reset, and endpoints and keys stay valid.
    ///
    /// When it returns, no transfer touches its local buffer again, and no remote write that had begun goes on. A later
    /// [`Link::poll`] ends each of those transfers with an error. Messages that were on their way may be lost.
    /// After an error the link has been aborted.
    fn restart(&self) -> Result<()> {
        self.abort();
        Err(Error::fabric(format_args!("{} cannot open an endpoint again at the same address", self.name())))
    }

    /// Closes the endpoint at once, so that no transfer touches its local buffer again. Their `done` is dropped
    /// uncalled, and sends and transfers fail from then on.
    fn abort(&self);
}
