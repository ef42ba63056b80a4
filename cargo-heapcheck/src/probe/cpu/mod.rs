//! Runs `probe cpu`, which samples stacks to show where the CPU time goes.

mod polling;
mod tables;

use std::collections::hash_map::Entry;
use std::time::Duration;

use anyhow::Result;
use rustc_hash::FxHashMap;

use self::polling::PollingSampler;
use super::address_space::AddressSpace;
use super::counts::Counts;
use super::stack_counts::StackCounts;
use super::summary::ProbeSummary;
use super::target::{self, CpuUsage, Target};
use super::timer::ProbeTimer;
use crate::model::table::Cell;
use crate::model::units::{count, duration};
use crate::os::arch::Position;
use crate::os::interrupt::TICK;
use crate::os::perf::{Sample, Sampler, Sampling};
use crate::os::probing::kernel;
use crate::os::process::{self, Identity};

/// The CPU time between two samples. It is not a round number, so that samples do not fall in step
/// with a program's timers.
const PERIOD: Duration = Duration::from_micros(5_021);

/// The number of reads of samples after which the CPU time and the list of processes are updated.
const READS_PER_UPDATE: u64 = 25;

enum SampleSource {
    Perf(Sampler),
    Polling(PollingSampler),
}

impl SampleSource {
    /// Opens the best source that the system allows, and adds a note if that is not the best of all.
    fn open(pids: &[u32], starts_at_exec: bool, notes: &mut Vec<String>) -> Self {
        let threads: Vec<u32> = pids.iter().flat_map(|&pid| process::threads(pid)).collect();
        let open_perf = |has_kernel| {
            Sampler::open(&threads, Sampling { period: PERIOD, has_kernel, starts_at_exec })
        };
        if let Ok(sampler) = open_perf(true) {
            return Self::Perf(sampler);
        }
        let setting = format!("`kernel.perf_event_paranoid` is {}", kernel::perf_event_paranoid());
        match open_perf(false) {
            Ok(sampler) => {
                notes.push(format!(
                    "time in the kernel is in the total, but has no samples ({setting})"
                ));
                Self::Perf(sampler)
            }
            Err(cause) => {
                notes.push(format!("`perf_event_open` failed ({cause}; {setting}), so each sample stopped its thread for a moment, and there are no kernel stacks"));
                Self::Polling(PollingSampler::new(&threads, PERIOD))
            }
        }
    }

    fn read(&mut self, target: &mut Target, probe: &mut CpuProbe) -> Result<()> {
        match self {
            Self::Perf(sampler) => sampler.drain(|sample| probe.add_perf_sample(sample)),
            Self::Polling(sampler) => sampler.poll(target, |pid, position, samples| {
                probe.add_samples(pid, position, None, samples);
            })?,
        }
        Ok(())
    }

    fn time_between_reads(&self) -> Duration {
        match self {
            Self::Perf(_) => TICK,
            Self::Polling(_) => PERIOD,
        }
    }

    fn lost_samples(&self) -> u64 {
        match self {
            Self::Perf(sampler) => sampler.lost,
            Self::Polling(_) => 0,
        }
    }
}

struct CpuProbe<'a, 'b, 'c> {
    stacks: &'b mut StackCounts<'a>,
    timer: &'b mut ProbeTimer<'c>,
    spaces: FxHashMap<u32, AddressSpace<'a>>,
    kernel_stacks: Counts<Vec<u64>>,
    /// The number of samples of processes that had ended before their mappings could be read.
    late_samples: u64,
}

pub fn run(
    target: &mut Target,
    timer: &mut ProbeTimer,
    stacks: &mut StackCounts,
) -> Result<ProbeSummary> {
    let mut probe = CpuProbe {
        stacks,
        timer,
        spaces: FxHashMap::default(),
        kernel_stacks: Counts::new(),
        late_samples: 0,
    };
    let mut notes = Vec::new();
    let is_command = target.is_command();
    // All of a command's time counts, but that of a running process only once it is sampled.
    let before_command = if is_command { Some(target.cpu_usage()) } else { None };
    let mut source = target.begin(|pids| {
        if !is_command {
            probe.open_spaces(pids)?;
        }
        Ok(SampleSource::open(pids, is_command, &mut notes))
    })?;
    let before = before_command.unwrap_or_else(|| target.cpu_usage());
    let after = probe.sample_until_end(&mut source, target, before)?;

    let lost = probe.late_samples + source.lost_samples();
    if lost > 0 {
        notes.push(format!(
            "{} came too fast or too late to be read",
            count(lost as usize, "sample")
        ));
    }
    let used = CpuUsage { user: after.user - before.user, kernel: after.kernel - before.kernel };
    Ok(probe.summary(used, notes))
}

impl CpuProbe<'_, '_, '_> {
    fn open_spaces(&mut self, pids: &[u32]) -> Result<()> {
        for &pid in pids {
            let mut space = AddressSpace::open(pid, self.stacks.binaries)
                .map_err(|cause| target::attach_error(pid, &cause))?;
            space.refresh();
            self.spaces.insert(pid, space);
        }
        Ok(())
    }

    /// Takes samples until the probe ends, and returns the highest CPU time that was seen. That is
    /// read along the way, since the time of a process that ends may be lost.
    fn sample_until_end(
        &mut self,
        source: &mut SampleSource,
        target: &mut Target,
        mut highest: CpuUsage,
    ) -> Result<CpuUsage> {
        let mut update_usage = |target: &mut Target| {
            let now = target.cpu_usage();
            highest.user = highest.user.max(now.user);
            highest.kernel = highest.kernel.max(now.kernel);
        };
        self.timer.start();
        for reads in 0u64.. {
            source.read(target, self)?;
            if reads % READS_PER_UPDATE == 0 {
                update_usage(target);
                self.spaces.retain(|&pid, _| Identity::of(pid).is_some());
            }
            std::thread::sleep(source.time_between_reads());
            if !self.timer.tick() || !target.is_running() {
                break;
            }
        }
        source.read(target, self)?;
        update_usage(target);
        Ok(highest)
    }

    /// Unwinds a stack and counts it so many times. Tells whether it was counted.
    fn add_samples(
        &mut self,
        pid: u32,
        position: Position,
        stack_copy: Option<&[u8]>,
        samples: u64,
    ) -> bool {
        let space = match self.spaces.entry(pid) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => {
                let Ok(space) = AddressSpace::open(pid, self.stacks.binaries) else {
                    self.late_samples += samples;
                    return false;
                };
                new.insert(space)
            }
        };
        let calls = space.unwind(position, stack_copy);
        let function = calls.first().and_then(|call| self.stacks.binaries.symbols.function(call));
        let is_counted = self.stacks.add(calls, samples);
        if is_counted {
            self.timer.count(function.as_deref().unwrap_or("(unnamed)"), samples);
        }
        is_counted
    }

    fn add_perf_sample(&mut self, Sample { pid, position, stack, kernel }: Sample) {
        let is_counted = self.add_samples(pid, position, Some(stack), 1);
        if is_counted && !kernel.is_empty() {
            *self.kernel_stacks.entry(kernel).or_default() += 1;
        }
    }

    fn summary(&self, used: CpuUsage, notes: Vec<String>) -> ProbeSummary {
        let total = self.stacks.total();
        let load =
            Cell::share((used.user + used.kernel).as_secs_f64(), self.timer.elapsed.as_secs_f64());
        let user = used.user.as_nanos() as u64;
        let kernel = used.kernel.as_nanos() as u64;
        ProbeSummary {
            probe: "cpu",
            unit: "sample",
            headline: format!(
                "{load} of a core: {} in user code and {} in the kernel, with {}",
                duration(user),
                duration(kernel),
                count(total as usize, "sample")
            ),
            totals: vec![("samples", total), ("user", user), ("kernel", kernel)],
            tables: tables::all(self.stacks, &self.kernel_stacks),
            notes,
        }
    }
}
