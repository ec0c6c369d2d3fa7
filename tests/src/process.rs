//! What this process uses, and what it may ask of the kernel.

use std::fs;

use seccompiler::{BpfProgram, SeccompAction, SeccompFilter};

fn filter(calls: &[i64], listed: SeccompAction, others: SeccompAction) -> BpfProgram {
    let architecture = std::env::consts::ARCH.try_into().expect("an architecture that seccompiler knows");
    let rules = calls.iter().map(|&call| (call, vec![])).collect();
    SeccompFilter::new(rules, others, listed, architecture).and_then(BpfProgram::try_from).expect("a valid filter")
}

/// Makes these system calls fail with `EPERM` in every thread, as a container's profile may.
pub fn deny(calls: &[i64]) {
    let program = filter(calls, SeccompAction::Errno(libc::EPERM as u32), SeccompAction::Allow);
    seccompiler::apply_filter_all_threads(&program).expect("a seccomp filter");
}

/// From now on, any other system call by this thread kills the process with `SIGSYS`.
pub fn allow_only(calls: &[i64]) {
    // Freeing it afterwards could be a system call.
    let program = filter(calls, SeccompAction::Allow, SeccompAction::KillProcess).leak();
    seccompiler::apply_filter(program).expect("a seccomp filter");
}

/// The number of open descriptors.
pub fn descriptors() -> usize {
    fs::read_dir("/proc/self/fd").expect("/proc").count()
}

/// The lines of `/proc/self/maps`.
pub fn mappings() -> Vec<String> {
    fs::read_to_string("/proc/self/maps").expect("/proc").lines().map(String::from).collect()
}

/// Each thread's name, and its directory in `/proc`.
pub fn threads() -> Vec<(String, std::path::PathBuf)> {
    let tasks = fs::read_dir("/proc/self/task").expect("/proc").flatten().map(|task| task.path());
    tasks.filter_map(|task| Some((fs::read_to_string(task.join("comm")).ok()?.trim().to_owned(), task))).collect()
}

/// A number from `/proc/self/status`, such as `RssShmem` in KiB.
pub fn status(field: &str) -> u64 {
    let text = fs::read_to_string("/proc/self/status").expect("/proc");
    let value = text.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':')?.split_whitespace().next());
    value.and_then(|value| value.parse().ok()).expect("a numeric field")
}
