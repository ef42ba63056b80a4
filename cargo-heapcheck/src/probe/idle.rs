//! Measures processes that should be at rest, and finds out why one is not.

use std::time::{Duration, Instant};

use anyhow::Result;

use super::binaries::Binaries;
use super::pace::Pace;
use super::stacks::Stacks;
use super::syscalls::{Interest, Syscalls};
use super::target::Target;
use super::{cpu, tables};
use crate::check::idle::{Diagnosis, Idle, Syscall};
use crate::observe::symbols::Symbols;
use crate::system::interrupt::{self, TICK};
use crate::system::usage;

const MOST_STACKS: usize = 3;
const MOST_CALLS: usize = 5;

/// Leaves out a process that ends meanwhile.
pub fn measure(
    processes: Vec<(String, u32)>,
    time: Duration,
    counts_calls: bool,
    symbols: &Symbols,
) -> Result<Vec<Idle>> {
    let read = |pid| Some((usage::time(pid)?, usage::sleeps(pid)));
    let (before, start) =
        (Vec::from_iter(processes.iter().map(|&(_, pid)| read(pid))), Instant::now());
    while start.elapsed() < time {
        interrupt::check()?;
        std::thread::sleep(TICK);
    }
    let figures = |((process, pid), before): ((String, u32), Option<_>)| {
        let ((cpu, sleeps), (cpu_before, sleeps_before)): (_, (Duration, tables::Counts<u32>)) =
            (read(pid)?, before?);
        let since = |(thread, count): (&u32, &u64)| {
            count.saturating_sub(*sleeps_before.get(thread).unwrap_or(&0))
        };
        let seconds = start.elapsed().as_secs_f64();
        let (cpu, wakeups) = (
            cpu.saturating_sub(cpu_before).as_secs_f64() / seconds,
            sleeps.iter().map(since).sum::<u64>() as f64 / seconds,
        );
        Some(Idle { process, pid, cpu, wakeups, syscalls: None, diagnosis: None })
    };
    let mut measured = Vec::from_iter(processes.into_iter().zip(before).filter_map(figures));
    // Counting calls costs CPU time and wake-ups, so it has a window of its own.
    if counts_calls {
        let mut target = Target::running(&Vec::from_iter(measured.iter().map(|it| it.pid)))?;
        let binaries = Binaries::new(symbols);
        let (interest, mut pace, mut stacks) =
            (Interest::default(), Pace::new(Some(time), None), Stacks::new(&binaries, None));
        let counts = Syscalls::watch(&interest, &mut target, &mut pace, &mut stacks)?.by_root;
        for idle in &mut measured {
            idle.syscalls =
                Some(*counts.get(&idle.pid).unwrap_or(&0) as f64 / pace.elapsed.as_secs_f64());
        }
    }
    Ok(measured)
}

pub fn diagnose(pid: u32, time: Duration, symbols: &Symbols) -> Result<Diagnosis> {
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
