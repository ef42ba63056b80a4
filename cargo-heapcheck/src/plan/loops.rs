//! Selects loops, and builds the programs that they start.

use anyhow::Result;

use super::baselines;
use super::cargo::Cargo;
use super::config::{Config, Layer, LoopEntry};
use super::program;
use super::selection::Plan;
use super::settings;
use crate::commands::cli::{Limits, LoopFlags};
use crate::model::checks::{LoopCheck, NotRun, Skip};
use crate::model::error::MeasureError;
use crate::model::launch::Launch;
use crate::model::loop_spec::{self, LoopSpec, ProcessSpec, Ready, ReadyPort, Settle, Start};
use crate::model::partition::{self, Partition};
use crate::model::settings::Settings;
use crate::model::verdict::Kind;
use crate::os::launch;

/// The name of the loop that flags describe.
const UNNAMED: &str = "loop";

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
            let settings = settings::for_loop(self.config, self.limits, &entry.layer);
            match &settings.skip {
                Some(reason) => plan.not_run.push(NotRun::skipped(
                    &entry.name,
                    Kind::Loop,
                    Skip::Configured(reason.clone()),
                )),
                None => match self.launches(&entry.spec)? {
                    Ok(launches) => plan.loops.push(self.prepare(entry, settings, launches)),
                    Err(error) => plan.not_run.push(NotRun::error(&entry.name, Kind::Loop, error)),
                },
            }
        }
        plan.selected += entries.len();
        Ok(())
    }

    fn launches(&self, spec: &LoopSpec) -> Result<Result<Vec<Launch>, MeasureError>> {
        let launch = |process: &ProcessSpec| match &process.start {
            Start::Shell(_) => Ok(Ok(launch::here("sh".into()))),
            Start::Target(target, _) => program::build(self.cargo, target),
        };
        Ok(spec.processes.iter().map(launch).collect::<Result<Vec<_>>>()?.into_iter().collect())
    }

    fn prepare(
        &self,
        entry: &LoopEntry,
        mut settings: Settings,
        launches: Vec<Launch>,
    ) -> LoopCheck {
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
        let selection =
            shlex::try_join(words.iter().map(String::as_str)).ok().filter(|_| is_declared);
        let baseline = selection.as_ref().filter(|_| settings.baseline).map(|selection| {
            let accept = format!("cargo heapcheck accept --exact {selection}");
            baselines::of_loop(&self.config.folder, &entry.name, is_built.then_some(build), accept)
        });
        LoopCheck {
            name: entry.name.clone(),
            spec,
            launches,
            folder: if is_declared { self.config.folder.clone() } else { ".".into() },
            rerun: selection.map(|selection| format!("cargo heapcheck loop {selection}")),
            baseline,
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
