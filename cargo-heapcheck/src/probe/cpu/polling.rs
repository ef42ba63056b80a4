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
    times: BTreeMap<u32, ThreadTime>,
}

#[derive(Clone, Copy, Default)]
struct ThreadTime {
    /// The CPU time that a thread had used at the latest poll.
    used: Duration,
    /// The part of that which samples have been taken for.
    sampled: Duration,
}

impl PollingSampler {
    pub fn new(threads: &[u32], period: Duration) -> Self {
        let times = threads.iter().filter_map(|&thread| Some((thread, thread_time(thread)?)));
        let times = times.map(|(thread, used)| (thread, ThreadTime { used, sampled: used }));
        Self { period, times: times.collect() }
    }

    /// Samples the running threads that have used a period or more since their last sample. `visit`
    /// gets a pid, the position of a stopped thread, and the number of samples that this is worth.
    pub fn poll(
        &mut self,
        target: &mut Target,
        mut visit: impl FnMut(u32, Position, u64),
    ) -> Result<()> {
        // Building the map anew drops the threads that have ended.
        let before = std::mem::take(&mut self.times);
        for pid in target.processes().into_iter().map(|process| process.pid) {
            for thread in process::threads(pid) {
                let ThreadTime { used: used_before, sampled } =
                    before.get(&thread).copied().unwrap_or_default();
                let used = thread_time(thread).unwrap_or_default();
                let time = self.times.entry(thread).or_insert(ThreadTime { used, sampled });
                let samples = used.saturating_sub(sampled).div_duration_f64(self.period) as u32;
                // A thread that has woken and waits for a processor is still where it has slept.
                if samples == 0 || used == used_before || !process::thread_is_running(pid, thread) {
                    continue;
                }
                let stopped =
                    Stopped::one(pid, thread).map_err(|cause| target::attach_error(pid, &cause))?;
                for (_, registers) in &stopped.threads {
                    visit(pid, Position::of(registers), samples.into());
                    time.sampled += self.period * samples;
                }
            }
        }
        Ok(())
    }
}
