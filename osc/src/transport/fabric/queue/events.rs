//! What a poll has found.

use std::slice;

use smallvec::SmallVec;

use crate::Result;
use crate::transport::fabric::pool::Buffer;
use crate::transport::link::{Done, Undelivered};

/// The most completions that one poll reads.
pub(super) const BATCH: usize = 16;

/// What a poll must do once it has released the lock.
pub enum Event {
    Message(Message),
    Ended(Done, Result<()>),
    Undelivered(Box<Undelivered>),
}

pub type Events = SmallVec<[Event; BATCH]>;

/// A message in its receive buffer, which must go back to [`Queue::recycle`](super::Queue::recycle).
pub struct Message {
    pub(super) buffer: Buffer,
    pub(super) len: usize,
}

impl Message {
    /// # Safety
    /// The queue has not been dropped.
    pub unsafe fn bytes(&self) -> &[u8] {
        // SAFETY: the provider has finished with the buffer, and `len` is within it.
        unsafe { slice::from_raw_parts(self.buffer.start, self.len) }
    }
}
