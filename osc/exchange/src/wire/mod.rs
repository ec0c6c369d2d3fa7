//! The bytes that travel. Nothing that arrives is trusted.
//!
//! ```text
//! packet    Packet, then a message          on a lossy medium; a reliable one carries the message alone
//! message   header, then a body
//! request   records, each followed by its data       a list's data is its offsets, then what its blocks send
//! reply     what those records fetched, in order, then the Refusals if there are any
//! ```
//!
//! Numbers are in the sender's byte order: all ranks of a window share one.

mod bytes;
mod loss;
mod message;
mod note;
mod packet;
mod record;
mod refusals;

pub use message::{Address, HEADER, Message, PREFIX, Steps};
pub use packet::{PACKET, Packet, PacketKind};
pub use record::{OFFSET, RECORD, Record, STAMP, check_request, list_offsets};
pub use refusals::Refusals;
