//! The window engine, in bytes and raw pointers. The Rust API and the C library are thin layers over it.
//!
//! Offsets into a dynamic window are its target's addresses. Every call checks its rank, range and epoch.
//! Each row uses only those above it:
//!
//! | Modules | Job |
//! |---|---|
//! | `kinds`, `extents`, `gather`, `meeting`, `hello`, `poll`, `survey` | how the ranks agree on a window |
//! | `leniency`, `control`, `directory`, `cards`, `memory`, `remap`, `retired` | what it is made of |
//! | `last_check`, `peers`, `peer`, `signals`, `members`, `revocation` | its ranks: how each is reached, and which are lost |
//! | `deadline`, `wait`, `polling`, `common` | waiting, and the epoch that all calls check |
//! | `remote`, `lock_order`, `flush`, `lenient` | completing operations that go in messages |
//! | `turns`, `lost_roll`, `lost_users`, `bids`, `lock_all` | getting a lock: on the node, from lost ranks, on another node in time, and on all |
//! | `locks`, `lists`, `fence`, `pscw`, `regions`, `journal` | one kind of state each |
//! | `core`, `sync`, `together`, `naming`, `query`, `losses` | the window, and its calls other than operations |
//! | `cut_off`, `timed_locks` | locks with a time-out, and taking one over |
//! | `apply`, `across`, `pending`, `route`, `listing`, `layouts`, `batch`, `access`, `quick`, `rows`, `notify`, `logged` | operations |
//! | `watch`, `waking` | waiting for an element, and waking tasks |
//! | `serve`, `free`, `create`, `recovery` | serving other ranks, and the window's life |

mod access;
mod across;
mod apply;
mod batch;
mod bids;
mod cards;
mod common;
mod control;
mod core;
mod create;
mod cut_off;
mod deadline;
mod directory;
mod extents;
mod fence;
mod flush;
mod free;
mod gather;
mod hello;
mod journal;
mod kinds;
mod last_check;
mod layouts;
mod leniency;
mod lenient;
mod listing;
mod lists;
mod lock_all;
mod lock_order;
mod locks;
mod logged;
mod losses;
mod lost_roll;
mod lost_users;
mod meeting;
mod members;
mod memory;
mod naming;
mod notify;
mod peer;
mod peers;
mod pending;
mod poll;
mod polling;
mod pscw;
mod query;
mod quick;
mod recovery;
mod regions;
mod remap;
mod remote;
mod retired;
mod revocation;
mod route;
mod rows;
mod serve;
mod signals;
mod survey;
mod sync;
mod timed_locks;
mod together;
mod turns;
mod wait;
mod waking;
mod watch;

pub use self::batch::Batch;
pub use self::core::Core;
pub use self::fence::{Call, Collective};
pub use self::free::Window;
pub use self::hello::machine;
pub use self::kinds::{Assert, Flavour, Memory, Spec};
pub use self::layouts::Side;
pub use self::leniency::Lapse;
pub use self::lost_users::LostHolder;
pub use self::peer::Displacement;
pub use self::peers::{Peers, TrustedAtom};
pub use self::pending::{Pending, Pendings, Report};
pub use self::quick::Mapping;
pub use self::retired::reap;
pub use self::together::{Purpose, collectively, exclusively_together};
pub use self::waking::Alarm;
