//! Reading completions, and ending their operations.

use std::slice;

use osc_libfabric_sys as sys;

use super::events::{BATCH, Event, Events, Message};
use super::{Local, Operation, Queue};
use crate::ops::copy;
use crate::transport::fabric::contexts::Context;
use crate::transport::fabric::errors::{failure, with_suspect};
use crate::transport::fabric::limits::MAX_MESSAGE;
use crate::transport::link::{Direction, Endpoint, Undelivered};
use crate::{Error, Result};

impl Queue {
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

    pub(super) fn read_completions(&mut self, events: &mut Events) -> bool {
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
}
