//! The mailbox and the network, as the protocol's wire.

use std::sync::Arc;

use osc_exchange::{Local, Refusal, Suspect, TransferId, Wire};

use super::buffers::Lent;
use super::link::{COPIED_WRITE, Direction, Done, Endpoint, Failure, Link, Message, Transfer};
use super::mailbox::{self, Outbox};
use super::node::Neighbour;
use crate::Error;
use crate::invariant::impossible;

/// What carries a driver's messages.
pub enum Medium {
    /// Between processes of this node.
    Mailbox(&'static Neighbour),
    /// Between nodes.
    Network(Arc<dyn Link>),
}

/// The way to one process.
#[allow(missing_docs, reason = "as for `Medium`")]
pub enum Route {
    Mailbox(Box<Outbox>),
    Network(Endpoint),
}

impl Medium {
    /// Wakes this process's agent for the medium.
    pub(super) fn wake_agent(&self) {
        match self {
            Self::Mailbox(me) => mailbox::kick(me),
            Self::Network(link) => link.wake(),
        }
    }
}

/// A medium, with what makes the callback that ends a transfer.
pub(super) struct Sending<'a, F> {
    pub(super) medium: &'a Medium,
    pub(super) on_end: F,
}

impl<F: Fn(TransferId) -> Done> Wire<Lent, Route> for Sending<'_, F> {
    #[inline]
    fn send(&mut self, route: &mut Route, head: &[u8], tail: Option<(Lent, usize)>) -> Result<(), Refusal> {
        let message = match tail {
            // SAFETY: the protocol has been lent the tail, and both media copy it before they return.
            Some((buffer, len)) => unsafe { Message::with_tail(head, (buffer.start(), len)) },
            None => Message::new(head),
        };
        let sent = match (self.medium, route) {
            (Medium::Mailbox(_), Route::Mailbox(outbox)) => outbox.send(message).map_err(Failure::from),
            (Medium::Network(link), Route::Network(endpoint)) => link.send(*endpoint, message),
            _ => impossible("a route belongs to another medium"),
        };
        match sent {
            Ok(true) => Ok(()),
            Ok(false) => Err(Refusal::NoRoom),
            Err(failure) => Err(Refusal::Failed(in_words(&failure.error, failure.suspect))),
        }
    }

    fn start(&mut self, route: &mut Route, transfer: osc_exchange::Transfer<'_, Lent>) -> Result<(), Refusal> {
        let (Medium::Network(link), &mut Route::Network(endpoint)) = (self.medium, route) else {
            impossible("the mailbox has no transfers");
        };
        let osc_exchange::Transfer { id, local, len, remote, key } = transfer;
        let (direction, local) = match local {
            Local::Bytes(bytes) if bytes.len() == len && len <= COPIED_WRITE => {
                (Direction::Write, bytes.as_ptr().cast_mut())
            }
            Local::Bytes(_) => impossible("the link would keep a pointer into the protocol's own bytes"),
            Local::From(buffer) => (Direction::Write, buffer.start()),
            Local::Into(buffer) => (Direction::Read, buffer.start()),
        };
        // SAFETY: the link copies a write that short at once, and the protocol keeps a lent buffer until the transfer ends.
        match unsafe { link.transfer(Transfer { direction, endpoint, local, len, remote, key }, (self.on_end)(id)) } {
            Ok(None) => Ok(()),
            Ok(Some(_)) => Err(Refusal::NoRoom),
            Err(error) => {
                log::debug!("a transfer cannot start, and goes by messages: {error}");
                Err(Refusal::Failed(in_words(&error, Suspect::ThisEnd)))
            }
        }
    }
}

/// A medium's error, for the protocol.
#[cold]
pub(super) fn in_words(error: &Error, suspect: Suspect) -> osc_exchange::Failure {
    osc_exchange::Failure { cause: error.fabric_reason(), suspect }
}
