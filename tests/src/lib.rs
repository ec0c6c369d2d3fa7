//! The harness of the multi-process tests.
//!
//! - [`Ranks`] runs a closure on several processes, each of which is the running test started again.
//! - [`Transport`] says how they reach each other, and [`on_every_transport!`] makes a test of each.
//! - [`each_flavour!`] runs a closure on every kind of window, and [`Subject::access`] under any [`Synchronisation`].
//!
//! ```no_run
//! use osc_tests::{Ranks, Synchronisation, Transport, each_flavour};
//!
//! Ranks::new(2).on(Transport::Mailbox).run(|world| {
//!     each_flavour!(world, u64, 1, |s| {
//!         s.access(world, Synchronisation::Fence, s.right(), |epoch| epoch.put(&[7], s.right(), s.at(s.right(), 0)))?;
//!         assert_eq!(s.local.to_vec(), [7]);
//!         Ok(())
//!     })
//! });
//! ```

mod claims;
mod container;
pub mod counting;
mod flavour;
#[cfg(all(doctest, feature = "mpi"))]
#[doc = include_str!(concat!(env!("OUT_DIR"), "/manual.md"))]
mod manual {}
pub mod order;
pub mod process;
mod ranks;
pub mod rng;
mod scratch;
pub mod sim;
mod subject;
mod transport;

pub use container::Container;
pub use flavour::{Memory, with_dynamic, with_typed};
pub use ranks::{Case, Ranks, Running, case, run_cases, this_test};
pub use scratch::Scratch;
pub use subject::{AnyWindow, Subject, Synchronisation};
pub use transport::{LOOPBACK, Transport};

/// Whether the slow tests are wanted too, as by `tests/run full`.
pub fn full() -> bool {
    std::env::var_os("OSC_TEST_FULL").is_some_and(|value| value == "1")
}

/// Whether this is the emulated machine of `tests/run verbs`.
pub fn emulated() -> bool {
    std::env::var_os("OSC_TEST_EMULATED").is_some()
}

/// The qemu-user that runs this program for `tests/aarch64/run`, if one does. The kernel cannot start it without.
pub fn emulator() -> Option<std::ffi::OsString> {
    std::env::var_os("OSC_TEST_EMULATOR")
}

/// Says that a test was skipped, and why, even where libtest hides a passing test's output.
pub fn skip(why: &str) {
    use std::io::Write;
    let _ = writeln!(std::io::stderr(), "skipped {}: {why}", std::thread::current().name().unwrap_or("a test"));
}

/// Checks that every rank can add to the first element of every other. Collective.
pub fn assert_works<M>(window: &osc::Window<u64, M>) -> osc::Result<()> {
    let before = window.local().load(0)?;
    let epoch = window.fence()?;
    (0..window.size()).try_for_each(|rank| epoch.accumulate(&[1], rank, 0, osc::Op::Sum))?;
    epoch.close()?;
    assert_eq!(window.local().load(0)?, before + window.size() as u64);
    Ok(())
}
