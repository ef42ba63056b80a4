//! Counts the system calls of processes that should be at rest, and finds out why one is not.

use std::time::Duration;

use anyhow::Result;

use super::binaries::Binaries;
use super::pace::Pace;
use super::stacks::Stacks;
use super::syscalls::{Interest, Syscalls};
use super::target::Target;
use super::{cpu, tables};
use crate::model::idle::{Diagnosis, IdleProbe, Syscall, SyscallCounts};
use crate::observe::symbols::Symbols;

const MOST_STACKS: usize = 3;
const MOST_CALLS: usize = 5;

/// Probes the processes of a loop for its idle budgets.
pub struct Prober<'a> {
    pub symbols: &'a Symbols,
}

impl IdleProbe for Prober<'_> {
    fn count_syscalls(&self, pids: &[u32], time: Duration) -> Result<SyscallCounts> {
        let mut target = Target::running(pids)?;
        let binaries = Binaries::new(self.symbols);
        let (interest, mut pace, mut stacks) =
            (Interest::default(), Pace::new(Some(time), None), Stacks::new(&binaries, None));
        let counts = Syscalls::watch(&interest, &mut target, &mut pace, &mut stacks)?.by_root;
        Ok(SyscallCounts { by_process: counts, elapsed: pace.elapsed })
    }

    fn diagnose(&self, pid: u32, time: Duration) -> Result<Diagnosis> {
        diagnose(pid, time, self.symbols)
    }
}

fn diagnose(pid: u32, time: Duration, symbols: &Symbols) -> Result<Diagnosis> {
    let (mut target, interest) = (Target::running(&[pid])?, Interest::default());
    let binaries = Binaries::new(symbols);
    let [mut sampled, mut calling] = [(); 2].map(|()| Stacks::new(&binaries, None));
    let mut pace = Pace::new(Some(time), None);
    cpu::probe(&mut target, &mut pace, &mut sampled)?;
    let calls = Syscalls::watch(&interest, &mut target, &mut pace, &mut calling)?;
    let syscalls = calls.commonest().into_iter().take(MOST_CALLS).map(|(name, tally)| Syscall {
        name: name.clone(),
        calls: tally.calls,
        errno: tables::commonest(&tally.errors)
            .next()
            .filter(|&(_, failed)| failed * 2 > tally.calls)
            .map(|(name, _)| name.clone()),
        path: tally.files.iter().max_by_key(|(_, [calls, _])| calls).map(|(path, _)| path.clone()),
    });
    let syscalls = syscalls.collect();
    let most = |stacks: &Stacks| stacks.merged().into_iter().take(MOST_STACKS).collect();
    Ok(Diagnosis {
        samples: sampled.total(),
        hottest: most(&sampled),
        syscalls,
        calling: most(&calling),
    })
}
