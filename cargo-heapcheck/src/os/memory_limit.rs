//! Finds how much memory this process and its descendants may use before the kernel kills one.

#![forbid(unsafe_code)]

use std::path::Path;

use procfs::process::Process;
use procfs::{Current, Meminfo};

const CGROUPS: &str = "/sys/fs/cgroup";

/// Returns the machine's memory, or the limit of a control group that this process is in if that is
/// less.
pub fn bytes() -> u64 {
    let machine = Meminfo::current().map_or(u64::MAX, |memory| memory.mem_total);
    let groups = Process::myself().and_then(|process| process.cgroups());
    let limits = groups.into_iter().flatten().filter_map(|group| {
        if group.controllers.is_empty() {
            lowest_limit(Path::new(CGROUPS), &group.pathname, "memory.max")
        } else if group.controllers.iter().any(|controller| controller == "memory") {
            lowest_limit(
                &Path::new(CGROUPS).join("memory"),
                &group.pathname,
                "memory.limit_in_bytes",
            )
        } else {
            None
        }
    });
    limits.fold(machine, u64::min)
}

/// Returns the lowest limit of a group and those above it. A container may see only its own, at the root.
fn lowest_limit(root: &Path, group: &str, file: &str) -> Option<u64> {
    let folders = Path::new(group.trim_start_matches('/')).ancestors();
    let texts =
        folders.filter_map(|folder| std::fs::read_to_string(root.join(folder).join(file)).ok());
    // A group without a limit says "max".
    texts.filter_map(|text| text.trim().parse().ok()).min()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_limit_further_up_holds_too() {
        let root = tempfile::tempdir().unwrap();
        std::fs::create_dir_all(root.path().join("ci/job")).unwrap();
        let limit = || lowest_limit(root.path(), "/ci/job", "memory.max");
        std::fs::write(root.path().join("ci/job/memory.max"), "max\n").unwrap();
        assert_eq!(limit(), None);
        std::fs::write(root.path().join("ci/memory.max"), "4096\n").unwrap();
        std::fs::write(root.path().join("memory.max"), "8192\n").unwrap();
        assert_eq!(limit(), Some(4096));
    }
}
