//! `probe cpu`: where the time goes, from sampled stacks.

mod kernel;
mod polling;

use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::Result;
use rustc_hash::FxHashMap;

use self::polling::Poller;
use super::Answer;
use super::pace::Pace;
use super::space::Space;
use super::stacks::{self, Stacks};
use super::tables::{self, Counts};
use super::target::{self, Target};
use crate::model::units::{count, duration};
use crate::os::arch::Position;
use crate::os::interrupt::TICK;
use crate::os::perf::{Sample, Sampler, Sampling};
use crate::os::process;
use crate::recording::table::{Cell, Row, Table};

/// Not a round number, so that samples do not fall in step with a program's timers.
const PERIOD: Duration = Duration::from_micros(5_021);

enum Source {
    Perf(Sampler),
    Polling(Poller),
}

struct Samples<'a, 'b, 'c> {
    stacks: &'b mut Stacks<'a>,
    pace: &'b mut Pace<'c>,
    spaces: FxHashMap<u32, Space<'a>>,
    kernel: Counts<Vec<u64>>,
    /// Of processes that had ended before their code was known.
    late: u64,
}

impl Samples<'_, '_, '_> {
    fn add(&mut self, pid: u32, position: Position, copy: Option<&[u8]>, number: u64) -> bool {
        let space = match self.spaces.entry(pid) {
            Entry::Occupied(known) => Ok(known.into_mut()),
            Entry::Vacant(new) => Space::open(pid, self.stacks.binaries).map(|it| new.insert(it)),
        };
        let Ok(calls) = space.map(|it| it.calls(position, copy)) else {
            self.late += number;
            return false;
        };
        let name = calls.first().and_then(|call| self.stacks.binaries.symbols.function(call));
        let counts = self.stacks.add(calls, number);
        if counts {
            self.pace.count(name.as_deref().unwrap_or("(unnamed)"), number);
        }
        counts
    }

    fn add_sample(&mut self, Sample { pid, position, stack, kernel }: Sample) {
        if self.add(pid, position, Some(stack), 1) && !kernel.is_empty() {
            *self.kernel.entry(kernel).or_default() += 1;
        }
    }
}

pub fn probe(target: &mut Target, pace: &mut Pace, stacks: &mut Stacks) -> Result<Answer> {
    let (mut notes, is_command) = (Vec::new(), target.is_command());
    let mut samples =
        Samples { stacks, pace, spaces: FxHashMap::default(), kernel: Counts::new(), late: 0 };
    let unstarted = is_command.then(|| target.times());
    let mut source = target.begin(|pids| {
        for &pid in pids.iter().filter(|_| !is_command) {
            let mut space = Space::open(pid, samples.stacks.binaries)
                .map_err(|cause| target::refusal(pid, &cause))?;
            space.refresh();
            samples.spaces.insert(pid, space);
        }
        Ok(choose_source(pids, is_command, &mut notes))
    })?;
    let before = unstarted.unwrap_or_else(|| target.times());
    let (mut latest, mut goes_on) = (before, true);
    samples.pace.begin();
    for round in 0u64.. {
        match &mut source {
            Source::Perf(sampler) => sampler.drain(|sample| samples.add_sample(sample)),
            Source::Polling(poller) => poller.poll(target, |pid, position, number| {
                samples.add(pid, position, None, number);
            })?,
        }
        if !goes_on || round % 25 == 0 {
            let now = target.times();
            latest = [latest[0].max(now[0]), latest[1].max(now[1])];
            samples.spaces.retain(|&pid, _| !goes_on || process::Identity::of(pid).is_some());
        }
        if !goes_on {
            break;
        }
        std::thread::sleep(if matches!(source, Source::Perf(_)) { TICK } else { PERIOD });
        goes_on = samples.pace.goes_on() && target.is_running();
    }
    let lost = samples.late + if let Source::Perf(sampler) = &source { sampler.lost } else { 0 };
    notes.extend((lost > 0).then(|| {
        format!("{} came too fast or too late to be read", count(lost as usize, "sample"))
    }));
    Ok(answer(&samples, [latest[0] - before[0], latest[1] - before[1]], notes))
}

fn choose_source(pids: &[u32], starts_at_exec: bool, notes: &mut Vec<String>) -> Source {
    let threads = Vec::from_iter(pids.iter().flat_map(|&pid| process::threads(pid)));
    let open = |has_kernel| {
        Sampler::open(&threads, Sampling { period: PERIOD, has_kernel, starts_at_exec })
    };
    let setting =
        std::fs::read_to_string("/proc/sys/kernel/perf_event_paranoid").unwrap_or_default();
    let setting = format!("`kernel.perf_event_paranoid` is {}", setting.trim());
    let without_kernel = |_| {
        open(false).inspect(|_| {
            notes
                .push(format!("time in the kernel is in the total, but has no samples ({setting})"))
        })
    };
    open(true).or_else(without_kernel).map(Source::Perf).unwrap_or_else(|cause| {
        notes.push(format!("`perf_event_open` failed ({cause}; {setting}), so each sample stopped its thread for a moment, and there are no kernel stacks"));
        Source::Polling(Poller::new(&threads))
    })
}

fn answer(samples: &Samples, [user, kernel]: [Duration; 2], notes: Vec<String>) -> Answer {
    let (mut modules, mut functions) = (Counts::new(), BTreeMap::<String, [u64; 2]>::new());
    for (calls, count) in samples.stacks.all() {
        let frames = samples.stacks.binaries.symbols.stack(calls).0;
        let Some(innermost) = frames.first() else { continue };
        tables::add(&mut modules, stacks::module(innermost).to_owned(), count);
        functions.entry(stacks::function(innermost)).or_default()[0] += count;
        for name in BTreeSet::from_iter(frames.iter().map(stacks::function)) {
            functions.entry(name).or_default()[1] += count;
        }
    }
    let total = samples.stacks.total();
    let mut functions = Vec::from_iter(functions);
    functions.sort_by_key(|&(_, counts)| std::cmp::Reverse(counts));
    let share = |count: u64| Cell::share(count as f64, total as f64);
    let rows = functions.into_iter().map(|(name, [own, within])| {
        Row::new([Cell::Count(own), share(own), share(within), name.into()])
    });
    let nanoseconds = |time: Duration| time.as_nanos() as u64;
    let load = Cell::share((user + kernel).as_secs_f64(), samples.pace.elapsed.as_secs_f64());
    Answer {
        headline: format!(
            "{load} of a core: {} in user code and {} in the kernel, with {}",
            duration(nanoseconds(user)),
            duration(nanoseconds(kernel)),
            count(total as usize, "sample")
        ),
        totals: vec![
            ("samples", total),
            ("user", nanoseconds(user)),
            ("kernel", nanoseconds(kernel)),
        ],
        tables: vec![
            ("modules", tables::shares("By module", ["samples", "module"], &modules, total)),
            (
                "functions",
                Table::new(
                    "By function",
                    &["samples", "share", "within", "function"],
                    "function",
                    rows.collect(),
                ),
            ),
            (
                "kernel_stacks",
                tables::shares(
                    "In the kernel",
                    ["samples", "stack"],
                    &kernel::named(&samples.kernel),
                    total,
                ),
            ),
        ],
        notes,
    }
}
