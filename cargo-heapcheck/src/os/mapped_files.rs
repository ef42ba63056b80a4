//! Finds the files that another process has mapped.

#![forbid(unsafe_code)]

use std::fs::{self, File};
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};

/// Returns the paths of the files whose code a process has mapped, or none if it cannot be read.
pub fn with_code(pid: u32) -> Vec<PathBuf> {
    let maps = fs::read(format!("/proc/{pid}/maps")).unwrap_or_default();
    String::from_utf8_lossy(&maps)
        .lines()
        .filter(|line| line.contains(" r-xp "))
        .filter_map(|line| Some(PathBuf::from(&line[line.find('/')?..])))
        .collect()
}

/// Returns the paths that may lead to the file of a mapping, the most direct one first. The mapping's
/// own `name` fails if the file was replaced, or if the process is in a container.
pub fn candidate_paths(pid: u32, name: &str, range: &Range<u64>) -> Vec<PathBuf> {
    let mut paths = vec![
        PathBuf::from(name),
        format!("/proc/{pid}/root{name}").into(),
        // Only root may follow this link.
        format!("/proc/{pid}/map_files/{:x}-{:x}", range.start, range.end).into(),
    ];
    let program = PathBuf::from(format!("/proc/{pid}/exe"));
    let is_other_file = fs::read_link(&program).is_ok_and(|target| target != Path::new(name));
    if !is_other_file {
        paths.push(program);
    }
    paths
}

/// Returns a path that leads to a file for as long as this process keeps it open.
pub fn path_of_open(file: &File) -> PathBuf {
    format!("/proc/self/fd/{}", file.as_raw_fd()).into()
}
