//! Takes samples without `perf_event_open`, by stopping each thread that is running.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::Result;

use super::PERIOD;
use crate::os::arch::Position;
use crate::os::ptrace::Stopped;
use crate::os::{process, usage};
use crate::probe::target::{self, Target};

/// For each thread, the part of its CPU time that has its samples.
pub struct Poller(BTreeMap<u32, Duration>);

impl Poller {
    pub fn new(threads: &[u32]) -> Self {
        Self(threads.iter().filter_map(|&it| Some((it, usage::thread_time(it)?))).collect())
    }

    /// Gives a process, where one of its threads stands, and how many samples that is worth. A
    /// thread that only waits for a processor gets none.
    pub fn poll(
        &mut self,
        target: &mut Target,
        mut visit: impl FnMut(u32, Position, u64),
    ) -> Result<()> {
        let before = std::mem::take(&mut self.0);
        for pid in target.members().into_iter().map(|process| process.pid) {
            for thread in process::threads(pid) {
                let sampled = self
                    .0
                    .entry(thread)
                    .or_insert(before.get(&thread).copied().unwrap_or_default());
                let owed = usage::thread_time(thread).unwrap_or_default().saturating_sub(*sampled);
                let number = owed.div_duration_f64(PERIOD) as u32;
                if number == 0 || !process::thread_is_running(pid, thread) {
                    continue;
                }
                let stopped =
                    Stopped::one(pid, thread).map_err(|cause| target::refusal(pid, &cause))?;
                for (_, registers) in &stopped.threads {
                    visit(pid, Position::of(registers), number.into());
                    *sampled += PERIOD * number;
                }
            }
        }
        Ok(())
    }
}
