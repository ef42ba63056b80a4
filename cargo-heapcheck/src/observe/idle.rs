//! Measures how much CPU time some processes use, and how often they wake.

#![forbid(unsafe_code)]

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use crate::model::error::Interrupted;
use crate::model::idle::Idle;
use crate::os::interrupt::{self, TICK};
use crate::os::usage;

/// A process's counters at one moment.
struct Reading {
    cpu_time: Duration,
    sleeps_by_thread: BTreeMap<u32, u64>,
}

fn read(pid: u32) -> Option<Reading> {
    Some(Reading { cpu_time: usage::time(pid)?, sleeps_by_thread: usage::sleeps(pid) })
}

/// Watches named processes for `time`. One that ends meanwhile is left out.
pub fn measure(processes: Vec<(String, u32)>, time: Duration) -> Result<Vec<Idle>, Interrupted> {
    let readings = Vec::from_iter(processes.iter().map(|&(_, pid)| read(pid)));
    let start = Instant::now();
    while start.elapsed() < time {
        interrupt::check()?;
        std::thread::sleep(TICK);
    }
    let mut measured = Vec::new();
    for ((process, pid), before) in processes.into_iter().zip(readings) {
        let (Some(before), Some(after)) = (before, read(pid)) else { continue };
        let seconds = start.elapsed().as_secs_f64();
        let new_sleeps = after.sleeps_by_thread.iter().map(|(thread, count)| {
            count.saturating_sub(*before.sleeps_by_thread.get(thread).unwrap_or(&0))
        });
        measured.push(Idle {
            process,
            pid,
            cpu: after.cpu_time.saturating_sub(before.cpu_time).as_secs_f64() / seconds,
            wakeups: new_sleeps.sum::<u64>() as f64 / seconds,
            syscalls: None,
            diagnosis: None,
        });
    }
    Ok(measured)
}
