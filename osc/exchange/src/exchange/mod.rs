//! One process's end of the protocol: its windows, channels and streams, and the calls of its driver.

mod agenda;
mod bids;
mod branch;
mod channel;
mod everybody;
mod hosted;
mod losses;
mod peers;
mod receive;
mod state;
mod submit;
mod timers;
mod transmit;

pub use losses::{Ending, Health};
pub use state::{Event, Exchange, Status};
