//! Runs `probe syscalls`, which counts system calls with their files, failures and latencies.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::Result;
use rustc_hash::FxHashMap;
use syscalls::{Errno, Sysno};

use super::argument::{self, Argument};
use super::counts::{self, Counts, Histogram};
use super::debugger::{self, Observer, StoppedThread};
use super::stack_counts::StackCounts;
use super::summary::ProbeSummary;
use super::target::Target;
use super::timer::ProbeTimer;
use crate::model::table::{Cell, Row, Table};
use crate::model::units::{count, grouped};
use crate::os::arch::calls::{self, Arguments};
use crate::os::memory::Memory;
use crate::os::probing::descriptors;

const READS: [Sysno; 7] = [
    Sysno::read,
    Sysno::pread64,
    Sysno::recvfrom,
    Sysno::readv,
    Sysno::preadv,
    Sysno::preadv2,
    Sysno::recvmsg,
];
const WRITES: [Sysno; 7] = [
    Sysno::write,
    Sysno::pwrite64,
    Sysno::sendto,
    Sysno::writev,
    Sysno::pwritev,
    Sysno::pwritev2,
    Sysno::sendmsg,
];

/// The offset of `iov_len` in a `struct iovec`.
const IOVEC_LENGTH_OFFSET: u64 = 8;

/// The offset of `msg_iov` in a `struct msghdr`.
const MSGHDR_IOVECS_OFFSET: u64 = 16;

/// The choice of which system calls count, and of what is read from them.
#[derive(Default)]
pub struct SyscallOptions {
    /// The system calls that count. If this is empty, all do.
    pub only: Vec<Sysno>,
    pub only_failed: bool,
    /// A text that must be in the path of the file that is read or written.
    pub path: Option<String>,
    pub argument: Option<Argument>,
    pub counts_written_text: bool,
}

/// A system call that has not returned yet, with the values that had to be read at its start.
#[derive(Default)]
struct PendingSyscall {
    number: u64,
    /// This is `None` if the call began before the probe did.
    started: Option<Instant>,
    path: Option<String>,
    argument_value: Option<String>,
    written_text: Option<String>,
}

/// The reads or writes of one file through one system call.
#[derive(Default)]
pub struct Transfers {
    pub calls: u64,
    bytes: u64,
}

/// The figures of one system call.
#[derive(Default)]
pub struct SyscallStats {
    pub calls: u64,
    /// The failures, by the name of their `errno`.
    pub errors: Counts<String>,
    nanoseconds: u64,
    /// The reads or writes, by path.
    pub files: BTreeMap<String, Transfers>,
}

impl SyscallStats {
    fn failures(&self) -> u64 {
        self.errors.values().sum()
    }
}

/// The figures of all system calls that were counted.
#[derive(Default)]
pub struct SyscallProfile {
    by_name: BTreeMap<String, SyscallStats>,
    /// The number of calls of each of the target's processes, with those of what it has started.
    pub by_root: Counts<u32>,
    latencies: Histogram,
    transfer_sizes: Histogram,
    argument_values: Counts<String>,
    written_texts: Counts<String>,
}

struct SyscallProbe<'a, 'b> {
    options: &'b SyscallOptions,
    stacks: &'b mut StackCounts<'a>,
    pending_by_thread: FxHashMap<u32, PendingSyscall>,
    profile: SyscallProfile,
}

pub fn run(
    options: &SyscallOptions,
    target: &mut Target,
    timer: &mut ProbeTimer,
    stacks: &mut StackCounts,
) -> Result<SyscallProfile> {
    let binaries = stacks.binaries;
    let mut probe = SyscallProbe {
        options,
        stacks,
        pending_by_thread: FxHashMap::default(),
        profile: SyscallProfile::default(),
    };
    debugger::run(target, timer, binaries, &mut probe)?;
    Ok(probe.profile)
}

impl SyscallOptions {
    fn selects(&self, syscall: Option<Sysno>, has_failed: bool, path: Option<&str>) -> bool {
        (self.only.is_empty() || syscall.is_some_and(|syscall| self.only.contains(&syscall)))
            && (has_failed || !self.only_failed)
            && self.path.as_ref().is_none_or(|text| path.is_some_and(|path| path.contains(text)))
    }
}

impl Observer for SyscallProbe<'_, '_> {
    const WANTS_SYSCALLS: bool = true;

    fn on_syscall_entry(&mut self, thread: &StoppedThread) {
        let number = calls::syscall_number(&thread.registers);
        let arguments = calls::syscall_arguments(&thread.registers);
        let memory = &thread.debuggee.space.borrow().memory;
        let mut pending = PendingSyscall { number, ..PendingSyscall::default() };
        if let Some(syscall) = identify(number, thread) {
            let is_write = WRITES.contains(&syscall);
            if is_write || READS.contains(&syscall) {
                pending.path = descriptors::path(thread.id, arguments[0] as i32);
            }
            if is_write && self.options.counts_written_text {
                pending.written_text = written_text(syscall, arguments, memory);
            }
        }
        pending.argument_value =
            self.options.argument.map(|argument| argument.read(arguments, memory));
        pending.started = Some(Instant::now());
        self.pending_by_thread.insert(thread.id, pending);
    }

    /// Counts a system call. Like strace, the probe does that when the call returns.
    fn on_syscall_exit(&mut self, thread: &StoppedThread, timer: &mut ProbeTimer) {
        let pending = self.pending_by_thread.remove(&thread.id).unwrap_or_else(|| PendingSyscall {
            number: calls::syscall_number(&thread.registers),
            ..PendingSyscall::default()
        });
        let latency = pending.started.map(|started| started.elapsed());
        let syscall = identify(pending.number, thread);
        let result = Errno::from_ret(calls::syscall_result(&thread.registers) as usize);
        if !self.options.selects(syscall, result.is_err(), pending.path.as_deref())
            || !self.stacks.add(thread.stack(), 1)
        {
            return;
        }
        let name = match syscall {
            Some(syscall) => syscall.name().to_owned(),
            None => format!("syscall {}", pending.number as i64),
        };
        timer.count(&name, 1);
        *self.profile.by_root.entry(thread.root).or_default() += 1;
        self.profile.add(name, pending, latency, result);
    }

    fn on_thread_gone(&mut self, thread: u32) {
        self.pending_by_thread.remove(&thread);
    }
}

/// Returns the system call that has this number. Those of a 32-bit program are not known.
fn identify(number: u64, thread: &StoppedThread) -> Option<Sysno> {
    if calls::is_64_bit(&thread.registers) { Sysno::new(number as usize) } else { None }
}

/// Reads the text that a system call writes. Of several buffers, it reads only the first.
fn written_text(syscall: Sysno, arguments: Arguments, memory: &Memory) -> Option<String> {
    let [_, pointer, length, ..] = arguments;
    let iovec = match syscall {
        Sysno::write | Sysno::pwrite64 | Sysno::sendto => {
            return Some(argument::read_text(memory, pointer, Some(length)));
        }
        Sysno::sendmsg => memory.word(pointer.wrapping_add(MSGHDR_IOVECS_OFFSET))?,
        _ => pointer,
    };
    let buffer = memory.word(iovec)?;
    let length = memory.word(iovec.wrapping_add(IOVEC_LENGTH_OFFSET))?;
    Some(argument::read_text(memory, buffer, Some(length)))
}

impl SyscallProfile {
    fn add(
        &mut self,
        name: String,
        call: PendingSyscall,
        latency: Option<Duration>,
        result: Result<usize, Errno>,
    ) {
        let stats = self.by_name.entry(name).or_default();
        stats.calls += 1;
        if let Some(latency) = latency {
            stats.nanoseconds += latency.as_nanos() as u64;
            self.latencies.add(latency.as_nanos() as u64);
        }
        if let Err(errno) = result {
            let name = errno.name().map_or_else(|| errno.into_raw().to_string(), str::to_owned);
            counts::add(&mut stats.errors, name, 1);
        }
        if let Some(path) = call.path {
            let transfers = stats.files.entry(counts::bounded_key(&stats.files, path)).or_default();
            transfers.calls += 1;
            if let Ok(bytes) = result {
                transfers.bytes += bytes as u64;
                self.transfer_sizes.add(bytes as u64);
            }
        }
        if let Some(value) = call.argument_value {
            counts::add(&mut self.argument_values, value, 1);
        }
        if let Some(text) = call.written_text {
            counts::add(&mut self.written_texts, text, 1);
        }
    }

    /// Returns the system calls by name, the commonest first.
    pub fn commonest(&self) -> Vec<(&String, &SyscallStats)> {
        let mut sorted = Vec::from_iter(&self.by_name);
        sorted.sort_by_key(|(_, stats)| Reverse(stats.calls));
        sorted
    }

    pub fn summary(&self, elapsed: Duration) -> ProbeSummary {
        let total: u64 = self.by_name.values().map(|stats| stats.calls).sum();
        let failed: u64 = self.by_name.values().map(SyscallStats::failures).sum();
        let headline = format!(
            "{}, {} per second, of which {} failed",
            count(total as usize, "system call"),
            grouped((total as f64 / elapsed.as_secs_f64()) as i64),
            grouped(failed as i64)
        );
        let by_argument =
            counts::share_table("By argument", "calls", "value", &self.argument_values, total);
        let by_text =
            counts::share_table("Written text", "calls", "text", &self.written_texts, total);
        ProbeSummary {
            probe: "syscalls",
            unit: "call",
            headline,
            totals: vec![("calls", total), ("failed", failed)],
            tables: vec![
                ("syscalls", self.name_table()),
                ("errors", self.error_table()),
                ("files", self.file_table()),
                ("sizes", self.transfer_sizes.table("Reads and writes by size", Cell::Bytes)),
                ("latencies", self.latencies.table("By latency", Cell::Time)),
                ("values", by_argument),
                ("written", by_text),
            ],
            notes: Vec::new(),
        }
    }

    fn name_table(&self) -> Table {
        let rows = self.commonest().into_iter().map(|(name, stats)| {
            Row::new([
                Cell::Count(stats.calls),
                Cell::Count(stats.failures()),
                Cell::Time(stats.nanoseconds),
                Cell::text(name),
            ])
        });
        Table::new("By name", &["calls", "failed", "time", "syscall"], "syscall", rows.collect())
    }

    fn error_table(&self) -> Table {
        let mut errors = Vec::new();
        for (name, stats) in self.commonest() {
            errors.extend(stats.errors.iter().map(|(errno, &calls)| (calls, name, errno)));
        }
        errors.sort_by_key(|&(calls, ..)| Reverse(calls));
        let rows = errors.into_iter().map(|(calls, name, errno)| {
            Row::new([Cell::Count(calls), Cell::text(name), Cell::text(errno)])
        });
        Table::new("Failures", &["calls", "syscall", "errno"], "errno", rows.collect())
    }

    fn file_table(&self) -> Table {
        let mut files = Vec::new();
        for (name, stats) in self.commonest() {
            files.extend(stats.files.iter().map(|(path, transfers)| (transfers, name, path)));
        }
        files.sort_by_key(|(transfers, ..)| Reverse(transfers.calls));
        let rows = files.into_iter().map(|(&Transfers { calls, bytes }, name, path)| {
            Row::new([Cell::Count(calls), Cell::Bytes(bytes), Cell::text(name), Cell::text(path)])
        });
        let columns = ["calls", "bytes", "syscall", "path"];
        Table::new("Reads and writes by file", &columns, "path", rows.collect())
    }
}
