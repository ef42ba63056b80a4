//! The figures of a loop's processes at rest, and what a busy one is doing.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::stack::Stack;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Idle {
    pub process: String,
    pub pid: u32,
    /// The share of one core that it uses. The next two figures are per second.
    pub cpu: f64,
    pub wakeups: f64,
    pub syscalls: Option<f64>,
    /// What it is busy with, if it breaks a budget.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub diagnosis: Option<Diagnosis>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Diagnosis {
    pub samples: u64,
    pub hottest: Vec<Counted>,
    pub syscalls: Vec<Syscall>,
    /// The stacks that make the most system calls.
    pub calling: Vec<Counted>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Counted {
    pub count: u64,
    pub stack: Stack,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Syscall {
    pub name: String,
    pub calls: u64,
    /// The error that most of them fail with.
    pub errno: Option<String>,
    /// The file that most of them read or write.
    pub path: Option<String>,
}

/// How many system calls some processes made.
pub struct SyscallCounts {
    /// For each pid, the calls of the process and of those that it started meanwhile.
    pub by_process: BTreeMap<u32, u64>,
    pub elapsed: Duration,
}

/// The measurements of idle processes that need `ptrace` or sampling.
pub trait IdleProbe: Sync {
    fn count_syscalls(&self, pids: &[u32], time: Duration) -> anyhow::Result<SyscallCounts>;

    /// Finds out what a process is busy with.
    fn diagnose(&self, pid: u32, time: Duration) -> anyhow::Result<Diagnosis>;
}
