//! The models, in modules under the names that the protocols' headers cite, and the check that they can fail.

mod completion;
mod epoch;
mod fence;
mod flush;
mod free;
mod lock;
mod mailbox;
mod notify;
mod offer;
mod order;
mod peers;
mod pscw;
mod regions;
mod standing;
mod stripes;
mod take_over;
mod users;
mod weakening;
mod withdrawal;
