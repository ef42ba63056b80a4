//! Counts the system calls of processes that should be idle, and finds out why one is not.

use std::time::Duration;

use anyhow::Result;

use super::stack_counts::StackCounts;
use super::syscalls::{self, SyscallOptions, SyscallStats};
use super::target::Target;
use super::timer::ProbeTimer;
use super::{counts, cpu};
use crate::model::idle::{Counted, Diagnosis, IdleProbe, Syscall, SyscallCounts};
use crate::observe::binaries::Binaries;
use crate::observe::symbols::Symbols;

const MAX_STACKS: usize = 3;
const MAX_SYSCALLS: usize = 5;

/// Probes the processes of a loop for its idle budgets.
pub struct Prober<'a> {
    pub symbols: &'a Symbols,
}

impl IdleProbe for Prober<'_> {
    fn count_syscalls(&self, pids: &[u32], time: Duration) -> Result<SyscallCounts> {
        let mut target = Target::running(pids)?;
        let binaries = Binaries::new(self.symbols);
        let mut timer = ProbeTimer::new(Some(time), None);
        let mut stacks = StackCounts::new(&binaries, None);
        let profile =
            syscalls::run(&SyscallOptions::default(), &mut target, &mut timer, &mut stacks)?;
        Ok(SyscallCounts { by_process: profile.by_root, elapsed: timer.elapsed })
    }

    fn diagnose(&self, pid: u32, time: Duration) -> Result<Diagnosis> {
        let mut target = Target::running(&[pid])?;
        let binaries = Binaries::new(self.symbols);
        let mut timer = ProbeTimer::new(Some(time), None);
        let mut cpu_stacks = StackCounts::new(&binaries, None);
        cpu::run(&mut target, &mut timer, &mut cpu_stacks)?;
        let mut syscall_stacks = StackCounts::new(&binaries, None);
        let profile = syscalls::run(
            &SyscallOptions::default(),
            &mut target,
            &mut timer,
            &mut syscall_stacks,
        )?;
        let commonest = profile.commonest().into_iter().take(MAX_SYSCALLS);
        Ok(Diagnosis {
            samples: cpu_stacks.total(),
            hottest: top_stacks(&cpu_stacks),
            syscalls: commonest.map(|(name, stats)| describe(name, stats)).collect(),
            calling: top_stacks(&syscall_stacks),
        })
    }
}

fn top_stacks(stacks: &StackCounts) -> Vec<Counted> {
    stacks.merged().into_iter().take(MAX_STACKS).collect()
}

fn describe(name: &str, stats: &SyscallStats) -> Syscall {
    let errno = match counts::commonest(&stats.errors).next() {
        Some((errno, failed)) if failed * 2 > stats.calls => Some(errno.clone()),
        _ => None,
    };
    let busiest_file = stats.files.iter().max_by_key(|(_, transfers)| transfers.calls);
    let path = busiest_file.map(|(path, _)| path.clone());
    Syscall { name: name.to_owned(), calls: stats.calls, errno, path }
}
