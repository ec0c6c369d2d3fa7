//! Replacing or closing the endpoint, and taking back the operations that it drops.

use std::mem;

use super::events::{Event, Events};
use super::{Local, Operation, Queue};
use crate::transport::fabric::closing;
use crate::transport::fabric::sockets::Sockets;
use crate::transport::link::Done;
use crate::{Error, Result};

/// Keeps a peer that never stops sending from holding up a restart.
const DISCARDED_BATCHES: usize = 1024;

impl Queue {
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
}
