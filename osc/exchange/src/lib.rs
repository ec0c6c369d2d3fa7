//! The message protocol of the osc window engine, as a state machine.
//!
//! An [`Exchange`] is one process's end of it. It has no `unsafe`, threads, locks, clock or I/O. Its driver hands it
//! operations, arriving bytes, finished transfers and the time. It reaches memory through a [`Buffer`] or a [`Window`]
//! and the network through a [`Wire`], so the engine and the simulator in `tests/` run the same code.
//!
//! | Module | Job |
//! |---|---|
//! | `wire` | the bytes of packets, messages and records |
//! | `stream`, `inbox`, `stall` | between two processes: order, acknowledgement and resending |
//! | `origin` | queued operations, batching, the choice of message or transfer, and completion |
//! | `target` | running an origin's requests, and parking them while its lock is not granted |
//! | `bid` | requests for a lock that can be withdrawn |
//! | `tree` | `lock_all`, and watching all ranks, in a large window |
//! | `loans`, `liveness` | who has which key, and who has stopped answering |
//! | `exchange` | the tables that join those, and the calls of the driver |
//!
//! The project's `docs/protocol.md` has the invariants. Nothing here is stable: it is part of the engine.

#![forbid(unsafe_code)]

mod bid;
mod exchange;
mod fifo;
mod host;
mod ids;
mod inbox;
mod limits;
mod liveness;
mod loans;
mod loss;
mod operation;
mod origin;
mod run;
mod spare;
mod stall;
mod stream;
mod target;
mod tree;
pub mod wire;

pub use bid::{Answer, Bid, BidEnd, BidStage};
pub use exchange::{Ending, Event, Exchange, Health, Status};
pub use host::{
    Buffer, Failure, Half, Key, Local, LockMode, LostUser, Refusal, Signal, Suspect, Transfer, Window, Wire,
};
pub use ids::{ChannelId, Lookup, Number, ProcessId, Rank, Revocation, Token, TransferId};
pub use limits::{COMBINE, Config, Delivery, Regions, Transfers};
pub use loss::Loss;
pub use operation::{
    Action, Asker, Caller, Fault, Lending, List, Logged, Operation, Operator, Rejected, Submitted, Waiter,
};
pub use origin::{Closing, Ledger, Reclaim, Urgency};
pub use run::{Run, Touch};
pub use tree::{FAN_OUT, Note};
