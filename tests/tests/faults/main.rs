//! A fault is an error, never a hang or a leak.

mod bystanders;
mod cut_off;
mod exhaustion;
mod large;
mod limits;
mod lost;
mod namespaces;
mod panics;
mod resets;
mod slow;
mod soak;
mod take_over;
mod timeouts;
mod usage;

use std::thread::sleep;
use std::time::Duration;

use osc_tests::Transport;

/// One for each way in which ranks wait for each other.
const TRANSPORTS: [Transport; 6] =
    [Transport::Mapped, Transport::Copy, Transport::Mailbox, Transport::Fabric, Transport::Rxm, Transport::TwoNodes];

/// Signals this process, or a rank that the test has started.
fn signal(pid: u32, signal: i32) {
    // SAFETY: the call takes no pointers.
    assert_eq!(unsafe { libc::kill(pid as i32, signal) }, 0);
}

/// Returns once all threads of a rank have stopped.
fn stop(pid: u32) {
    signal(pid, libc::SIGSTOP);
    await_stop(pid);
}

fn await_stop(pid: u32) {
    let stopped = |task: std::fs::DirEntry| std::fs::read_to_string(task.path().join("stat")).unwrap().contains(") T ");
    while !std::fs::read_dir(format!("/proc/{pid}/task")).unwrap().flatten().all(stopped) {
        sleep(Duration::from_millis(1));
    }
}
