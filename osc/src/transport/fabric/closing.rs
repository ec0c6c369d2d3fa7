//! What a restart does before it closes the endpoint, so that neither the provider nor a peer is left in a bad state.

use std::thread;
use std::time::Duration;

use super::sockets::Sockets;
use crate::Result;

/// Just over the time after which rxm looks at its connections again.
const INTERVAL: Duration = Duration::from_millis(11);

/// How many of those a provider gets to close its broken connections, and to complete a handshake.
const CLOSING_INTERVALS: usize = 20;
const CONNECTING_INTERVALS: usize = 3;

/// On TCP: breaks every connection, and calls `drive` until the provider has closed them. [`super::sockets`] says why.
pub fn break_connections(mut sockets: Sockets, mut drive: impl FnMut()) -> Result<()> {
    sockets.shut_down()?;
    for _ in 0..CLOSING_INTERVALS {
        drive();
        // That may have completed a connection.
        sockets.shut_down()?;
        if sockets.are_closed() {
            break;
        }
        thread::sleep(INTERVAL);
    }
    Ok(())
}

/// On verbs: calls `drive` to complete the connections that peers have accepted.
///
/// Closing one of those before it is complete reaches the peer as a rejection, which rxm ignores: it goes on waiting,
/// and refuses every new request from this process. A peer that accepts between the last call and the close is still
/// caught.
pub fn finish_connecting(mut drive: impl FnMut()) {
    for _ in 0..CONNECTING_INTERVALS {
        thread::sleep(INTERVAL);
        drive();
    }
}
