//! The ways to another process, other than its mapped memory: the mailbox, the network, and who serves them.

mod agent;
mod batch;
pub mod channel;
#[cfg(feature = "fabric")]
pub mod fabric;
pub mod faults;
pub mod footprint;
pub mod gathering;
pub mod grants;
pub mod link;
pub mod mailbox;
pub mod network;
pub mod node;
pub mod pins;
pub mod port;
pub mod wire;

#[cfg(feature = "fabric")]
use fabric::open as open_link;

#[cfg(not(feature = "fabric"))]
fn open_link() -> crate::Result<std::sync::Arc<dyn link::Link>> {
    Err(crate::Error::fabric("the window needs the network, but osc was built without its `fabric` feature"))
}
