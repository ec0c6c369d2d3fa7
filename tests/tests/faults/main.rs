//! A fault is an error, never a hang or a leak.

mod bystanders;
mod exhaustion;
mod lost;
mod namespaces;
mod panics;
mod resets;
mod slow;
mod soak;
mod usage;

use osc_tests::Transport;

/// One for each way in which ranks wait for each other.
const TRANSPORTS: [Transport; 6] =
    [Transport::Mapped, Transport::Copy, Transport::Mailbox, Transport::Fabric, Transport::Rxm, Transport::TwoNodes];

/// Signals this process, or a rank that the test has started.
fn signal(pid: u32, signal: i32) {
    // SAFETY: the call takes no pointers.
    assert_eq!(unsafe { libc::kill(pid as i32, signal) }, 0);
}
