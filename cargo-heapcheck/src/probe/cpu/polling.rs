//! Takes samples without `perf_event_open`, by stopping each thread that is running.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::Result;

use crate::os::arch::Position;
use crate::os::process;
use crate::os::ptrace::Stopped;
use crate::os::usage::thread_time;
use crate::probe::target::{self, Target};

/// Gives each thread one sample for each period of CPU time that it uses.
pub struct PollingSampler {
    period: Duration,
    /// The part of each thread's CPU time that samples have been taken for.
    sampled_time: BTreeMap<u32, Duration>,
}

impl PollingSampler {
    pub fn new(threads: &[u32], period: Duration) -> Self {
        let times = threads.iter().filter_map(|&thread| Some((thread, thread_time(thread)?)));
        Self { period, sampled_time: times.collect() }
    }

    /// Samples the running threads that have used a period or more since their last sample. `visit`
    /// gets a pid, the position of a stopped thread, and the number of samples that this is worth.
    pub fn poll(
        &mut self,
        target: &mut Target,
        mut visit: impl FnMut(u32, Position, u64),
    ) -> Result<()> {
        // Building the map anew drops the threads that have ended.
        let before = std::mem::take(&mut self.sampled_time);
        for pid in target.processes().into_iter().map(|process| process.pid) {
            for thread in process::threads(pid) {
                let sampled_before = before.get(&thread).copied().unwrap_or_default();
                let sampled = self.sampled_time.entry(thread).or_insert(sampled_before);
                let unsampled = thread_time(thread).unwrap_or_default().saturating_sub(*sampled);
                let samples = unsampled.div_duration_f64(self.period) as u32;
                if samples == 0 || !process::thread_is_running(pid, thread) {
                    continue;
                }
                let stopped =
                    Stopped::one(pid, thread).map_err(|cause| target::attach_error(pid, &cause))?;
                for (_, registers) in &stopped.threads {
                    visit(pid, Position::of(registers), samples.into());
                    *sampled += self.period * samples;
                }
            }
        }
        Ok(())
    }
}
