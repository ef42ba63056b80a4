//! Selects loops, and builds the programs that they start.

use std::path::PathBuf;

use anyhow::Result;

use super::baselines::{self, BaselineFile};
use super::cargo::Cargo;
use super::config::{Config, Layer, LoopEntry};
use super::launch::Launch;
use super::loop_spec::{self, LoopSpec, ProcessSpec, Ready, ReadyPort, Settle, Start};
use super::program;
use super::settings::Settings;
use super::tests::Plan;
use crate::commands::cli::{Limits, LoopFlags};
use crate::model::error::MeasureError;
use crate::model::partition::{self, Partition};
use crate::report::schema::{Check, Kind, Verdict};

/// The name of the loop that flags describe.
const UNNAMED: &str = "loop";

pub struct Loop {
    pub name: String,
    /// Each process has the loop's budgets under its own.
    pub spec: LoopSpec,
    /// For each process, its program and its environment; `sh` for a command.
    pub launches: Vec<Launch>,
    pub folder: PathBuf,
    pub settings: Settings,
    /// The arguments that select it alone, quoted for a shell. Flags describe one that has none.
    pub selection: Option<String>,
    pub baseline: Option<BaselineFile>,
}

impl Loop {
    /// Those that always run.
    pub fn steps(&self) -> u64 {
        u64::from(self.spec.warmup)
            + u64::from(self.spec.iterations.min(self.settings.max_iterations))
    }
}

pub struct Planner<'a> {
    pub cargo: Cargo<'a>,
    pub config: &'a Config,
    pub limits: &'a Limits,
    pub partition: Option<Partition>,
}

impl Planner<'_> {
    /// Adds this partition's share of `entries` to the plan.
    pub fn add(&self, plan: &mut Plan, entries: &[&LoopEntry]) -> Result<()> {
        let names = entries.iter().map(|entry| entry.name.as_str());
        plan.fingerprint =
            partition::fingerprint([plan.fingerprint.as_str()].into_iter().chain(names));
        for (entry, position) in entries.iter().zip(plan.selected as u64..) {
            if self.partition.is_some_and(|share| !share.has(&entry.name, position)) {
                continue;
            }
            let settings = Settings::for_loop(self.config, self.limits, &entry.layer);
            match &settings.skip {
                Some(reason) => {
                    plan.settled.push(Check::new(&entry.name, Kind::Loop, Verdict::Skipped, reason))
                }
                None => match self.launches(&entry.spec)? {
                    Ok(launches) => plan.loops.push(self.prepare(entry, settings, launches)),
                    Err(error) => plan.settled.push(Check::error(&entry.name, Kind::Loop, error)),
                },
            }
        }
        plan.selected += entries.len();
        Ok(())
    }

    fn launches(&self, spec: &LoopSpec) -> Result<Result<Vec<Launch>, MeasureError>> {
        let launch = |process: &ProcessSpec| match &process.start {
            Start::Shell(_) => Ok(Ok(Launch::here("sh".into()))),
            Start::Target(target, _) => program::build(self.cargo, target),
        };
        Ok(spec.processes.iter().map(launch).collect::<Result<Vec<_>>>()?.into_iter().collect())
    }

    fn prepare(&self, entry: &LoopEntry, mut settings: Settings, launches: Vec<Launch>) -> Loop {
        let mut spec = entry.spec.clone();
        for process in &mut spec.processes {
            process.budgets =
                settings.budgets.clone().into_iter().chain(process.budgets.clone()).collect();
        }
        if settings.max_iterations == Settings::default().max_iterations {
            settings.max_iterations = settings.max_iterations.max(spec.iterations.min(1 << 30));
        }
        settings.serial |= spec.has_fixed_port();
        let is_declared = self.config.loops.iter().any(|declared| std::ptr::eq(declared, entry));
        let build = self.cargo.build;
        let words = [
            build.manifest_flags(),
            build.compilation_flags(),
            self.limits.flags(),
            vec![entry.name.clone()],
        ]
        .concat();
        let is_built =
            spec.processes.iter().any(|process| matches!(process.start, Start::Target(..)));
        let baseline =
            baselines::of_loop(&self.config.folder, &entry.name, is_built.then_some(build));
        Loop {
            name: entry.name.clone(),
            spec,
            launches,
            folder: if is_declared { self.config.folder.clone() } else { ".".into() },
            selection: shlex::try_join(words.iter().map(String::as_str))
                .ok()
                .filter(|_| is_declared),
            baseline: (settings.baseline && is_declared).then_some(baseline),
            settings,
        }
    }
}

/// The loop that `--start` and `--step` describe, if they are given.
pub fn from_flags(flags: &LoopFlags) -> Option<LoopEntry> {
    let mut processes: Vec<ProcessSpec> = Vec::new();
    for command in &flags.start {
        let start = Start::Shell(command.clone());
        let mut name = start.name();
        if processes.iter().any(|earlier| earlier.name == name) {
            name += &format!("-{}", processes.len() + 1);
        }
        processes.push(ProcessSpec {
            name,
            start,
            env: [].into(),
            ready: Ready::default(),
            budgets: [].into(),
        });
    }
    processes.last_mut()?.ready = Ready {
        output: flags.ready_output.clone(),
        command: flags.ready_command.clone(),
        port: flags
            .ready_port
            .map(|port| port.map_or(ReadyPort::Given, |it| ReadyPort::Fixed(it.get()))),
        timeout: None,
    };
    let spec = LoopSpec {
        step: flags.step.clone()?,
        warmup: flags.warmup.unwrap_or(loop_spec::DEFAULT_WARMUP),
        iterations: flags
            .iterations
            .map_or(loop_spec::DEFAULT_ITERATIONS, std::num::NonZeroU32::get),
        env: [].into(),
        idle: None,
        settle: Settle { quiet: flags.settle, ..Settle::default() },
        processes,
    };
    let layer = Layer { budgets: flags.budgets.given(), ..Layer::default() };
    Some(LoopEntry { name: UNNAMED.to_owned(), spec: spec.with_obvious_readiness(), layer })
}
