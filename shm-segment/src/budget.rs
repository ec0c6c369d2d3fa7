//! How much memory there is, and when it is charged.
//!
//! A page is charged at first touch, as anonymous memory is, so a shortage calls the out-of-memory killer and no call
//! can see it coming. Only what could never fit is refused. Under strict overcommit a touch would raise `SIGBUS`
//! instead, so there pages are reserved when they are allocated.

use std::fs::read_to_string;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use crate::{Error, Result};

/// The most memory that this process, and those that share its limit, can have.
#[derive(Debug, PartialEq, Eq)]
pub struct Capacity {
    /// With swap.
    pub bytes: u64,
    /// The control group whose limit it is, or none for the machine's.
    pub group: Option<PathBuf>,
}

impl Capacity {
    /// As it was at the first call.
    #[inline]
    pub fn get() -> &'static Self {
        static CAPACITY: LazyLock<Capacity> = LazyLock::new(Capacity::read);
        &CAPACITY
    }

    fn read() -> Self {
        let info = read_to_string("/proc/meminfo").unwrap_or_default();
        let swap = field(&info, "SwapTotal:").unwrap_or(0) * 1024;
        let machine = Self { bytes: field(&info, "MemTotal:").map_or(u64::MAX, |kib| kib * 1024 + swap), group: None };
        let groups = read_to_string("/proc/self/cgroup").unwrap_or_default();
        let limits = groups.lines().filter_map(|line| tightest(Path::new("/sys/fs/cgroup"), line));
        let limits = limits.map(|(bytes, group)| Self { bytes: bytes.saturating_add(swap), group: Some(group) });
        limits.fold(machine, |least, next| if next.bytes < least.bytes { next } else { least })
    }

    /// Refuses what could never fit.
    pub fn check(&self, bytes: usize) -> Result<()> {
        if bytes as u64 <= self.bytes {
            return Ok(());
        }
        let what = if self.group.is_some() { "this process's control group" } else { "this machine" };
        Err(Error::Shortage { bytes, reason: format!("{what} has only {} bytes of memory", self.bytes) })
    }
}

/// Whether a touch of a page that was not reserved can raise `SIGBUS`.
#[inline]
pub(crate) fn overcommit_is_strict() -> bool {
    static STRICT: LazyLock<bool> =
        LazyLock::new(|| read_to_string("/proc/sys/vm/overcommit_memory").is_ok_and(|mode| mode.trim() == "2"));
    *STRICT
}

fn field(text: &str, name: &str) -> Option<u64> {
    text.lines().find_map(|line| line.strip_prefix(name)?.split_whitespace().next()?.parse().ok())
}

/// The lowest limit of the group that a line of /proc/self/cgroup names and of those above it, with its group.
fn tightest(root: &Path, line: &str) -> Option<(u64, PathBuf)> {
    let (controllers, group) = line.split_once(':')?.1.split_once(':')?;
    let file = match controllers {
        "" => "memory.max",
        "memory" => "memory.limit_in_bytes",
        _ => return None,
    };
    let limit = |group: &Path| {
        let bytes = field(&read_to_string(root.join(controllers).join(group).join(file)).ok()?, "")?;
        Some((bytes, group.to_owned()))
    };
    Path::new(group.trim_start_matches('/')).ancestors().filter_map(limit).min()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_tightest_group_counts() {
        let root = tempfile::tempdir().unwrap();
        std::fs::create_dir_all(root.path().join("job/step/task")).unwrap();
        for (group, limit) in [("job", "1000\n"), ("job/step", "3000\n"), ("job/step/task", "max\n")] {
            std::fs::write(root.path().join(group).join("memory.max"), limit).unwrap();
        }
        assert_eq!(tightest(root.path(), "0::/job/step/task"), Some((1000, "job".into())));
        assert_eq!(tightest(root.path(), "3:cpu:/job/step/task"), None);
    }
}
