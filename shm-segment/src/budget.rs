//! How much memory is left. Reserving more than that would not fail: it would call the out-of-memory killer.

use std::fs::read_to_string;
use std::path::Path;

/// Says why `bytes` more cannot be had, if they cannot.
pub(crate) fn check(bytes: usize) -> Result<(), String> {
    let limits = [("this machine", machine()), ("this process's control group", control_group())];
    for (what, left) in limits {
        if let Some(left) = left.filter(|&left| left < bytes as u64) {
            return Err(format!("{what} has only {left} bytes of memory left"));
        }
    }
    Ok(())
}

fn field(text: &str, name: &str) -> Option<u64> {
    text.lines().find_map(|line| line.strip_prefix(name)?.split_whitespace().next()?.parse().ok())
}

fn machine() -> Option<u64> {
    let info = read_to_string("/proc/meminfo").ok()?;
    Some((field(&info, "MemAvailable:")? + field(&info, "SwapFree:").unwrap_or(0)) * 1024)
}

fn control_group() -> Option<u64> {
    let groups = read_to_string("/proc/self/cgroup").ok()?;
    groups.lines().filter_map(|line| left_under(Path::new("/sys/fs/cgroup"), line)).min()
}

/// The least room in the group that a line of /proc/self/cgroup names, and in the groups above it.
fn left_under(root: &Path, line: &str) -> Option<u64> {
    let (controllers, group) = line.split_once(':')?.1.split_once(':')?;
    let [limit, used, prefix] = match controllers {
        "" => ["memory.max", "memory.current", ""],
        "memory" => ["memory.limit_in_bytes", "memory.usage_in_bytes", "total_"],
        _ => return None,
    };
    let left = |group: &Path| {
        let read = |name: &str| read_to_string(root.join(controllers).join(group).join(name)).ok();
        // Version 1 writes "no limit" as a huge number.
        let limit = field(&read(limit)?, "").filter(|&limit| limit < 1 << 62)?;
        let stat = read("memory.stat").unwrap_or_default();
        let cache = ["inactive_file ", "active_file "].map(|name| field(&stat, &format!("{prefix}{name}")));
        Some((limit + cache.into_iter().flatten().sum::<u64>()).saturating_sub(field(&read(used)?, "")?))
    };
    Path::new(group.trim_start_matches('/')).ancestors().filter_map(left).min()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_tightest_group_counts_and_its_file_cache_is_free() {
        let root = tempfile::tempdir().unwrap();
        let job = root.path().join("job");
        std::fs::create_dir_all(job.join("task")).unwrap();
        for (file, text) in [
            ("memory.max", "1000\n"),
            ("memory.current", "700\n"),
            ("memory.stat", "anon 600\ninactive_file 60\nactive_file 40\n"),
            ("task/memory.max", "max\n"),
            ("task/memory.current", "5\n"),
        ] {
            std::fs::write(job.join(file), text).unwrap();
        }
        assert_eq!(left_under(root.path(), "0::/job/task"), Some(400));
        assert_eq!(left_under(root.path(), "3:cpu:/job/task"), None);
    }
}
