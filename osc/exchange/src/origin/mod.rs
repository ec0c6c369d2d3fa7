//! The origin's side of a channel: from submitted operations to requests and transfers, and back to completions.
//!
//! ```text
//! submit --> batch --seal--> queue --next_step--> flights --reply--> ledger
//!    \--- long operations ---^   ^--- failed ---  transfers --ended--^
//! ```
//!
//! Short operations gather in the batch, which stands behind all of the queue. A long one enters the queue whole, and
//! is cut as credit comes. Work leaves only from the head of the queue, and the target runs requests in order, so only
//! direct transfers could change the order of effects. Three rules keep them from it:
//!
//! - A long operation passes the batch only if they do not conflict.
//! - A transfer starts only if it conflicts with no unfinished request or transfer, and the lock has been granted.
//! - A request leaves only if it conflicts with no unfinished transfer. One that locks, ends an epoch, notifies or
//!   arrives at a barrier conflicts with all.

mod batch;
mod bulk;
mod dispatch;
mod faults;
mod flights;
mod footprint;
mod intake;
mod keys;
mod ledger;
mod queue;
mod request;
mod state;
mod stock;
mod transfers;

pub(crate) use dispatch::{Outlet, Step};
pub use intake::{Closing, Urgency};
pub(crate) use keys::Return;
pub use ledger::Ledger;
pub(crate) use state::Origin;
pub use state::Reclaim;
pub(crate) use stock::Stock;
pub(crate) use transfers::Retry;
