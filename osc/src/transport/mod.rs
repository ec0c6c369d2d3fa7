//! The ways to another process, other than its mapped memory: the mailbox, the network, and who serves them.
//!
//! The protocol itself is [`osc_exchange`]. From the bottom up:
//!
//! | Module | Job |
//! |---|---|
//! | `link`, `fabric`; `node`, `mailbox` | the two media |
//! | `buffers`, `medium`, `served` | what the protocol needs: callers' memory, a wire, and the windows |
//! | `driver` | the protocol under a lock, with the clock; its only caller |
//! | `channel` | a window's handle on its traffic to one target |
//! | `service`, `agent` | polling, and the threads that do it when nobody else does |
//! | `placement`, `network`, `roster`, `port` | opening and closing all that, and what windows share |

mod agent;
pub mod buffers;
pub mod channel;
pub mod driver;
#[cfg(feature = "fabric")]
pub mod fabric;
pub mod link;
pub mod mailbox;
pub mod medium;
pub mod network;
pub mod node;
pub mod pins;
pub mod placement;
pub mod port;
mod progress;
pub(crate) mod roster;
pub mod served;
mod service;
