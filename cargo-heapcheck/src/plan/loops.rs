//! Selects loops, and builds the programs that they start.

use std::path::PathBuf;

use anyhow::Result;

use super::baselines::{self, BaselineFile};
use super::cargo::Cargo;
use super::cli::{Limits, LoopFlags};
use super::config::{Config, Layer, LoopEntry};
use super::launch::Launch;
use super::partition::{self, Partition};
use super::program;
use super::recipe::{self, Declared, Ready, ReadyPort, Recipe, Settle, Start};
use super::settings::Settings;
use super::tests::Plan;
use crate::check::{Check, Kind, Obstacle, Verdict};

/// The name of the loop that flags describe.
const UNNAMED: &str = "loop";

pub struct Loop {
    pub name: String,
    /// Each process has the loop's budgets under its own.
    pub recipe: Recipe,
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
        u64::from(self.recipe.warmup)
            + u64::from(self.recipe.iterations.min(self.settings.max_iterations))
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
                None => match self.launches(&entry.recipe)? {
                    Ok(launches) => plan.loops.push(self.prepare(entry, settings, launches)),
                    Err(obstacle) => {
                        plan.settled.push(Check::error(&entry.name, Kind::Loop, obstacle))
                    }
                },
            }
        }
        plan.selected += entries.len();
        Ok(())
    }

    fn launches(&self, recipe: &Recipe) -> Result<Result<Vec<Launch>, Obstacle>> {
        let launch = |process: &Declared| match &process.start {
            Start::Shell(_) => Ok(Ok(Launch::here("sh".into()))),
            Start::Target(target, _) => program::build(self.cargo, target),
        };
        Ok(recipe.processes.iter().map(launch).collect::<Result<Vec<_>>>()?.into_iter().collect())
    }

    fn prepare(&self, entry: &LoopEntry, mut settings: Settings, launches: Vec<Launch>) -> Loop {
        let mut recipe = entry.recipe.clone();
        for process in &mut recipe.processes {
            process.budgets =
                settings.budgets.clone().into_iter().chain(process.budgets.clone()).collect();
        }
        if settings.max_iterations == Settings::default().max_iterations {
            settings.max_iterations = settings.max_iterations.max(recipe.iterations.min(1 << 30));
        }
        settings.serial |= recipe.has_fixed_port();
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
            recipe.processes.iter().any(|process| matches!(process.start, Start::Target(..)));
        let baseline =
            baselines::of_loop(&self.config.folder, &entry.name, is_built.then_some(build));
        Loop {
            name: entry.name.clone(),
            recipe,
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
    let mut processes: Vec<Declared> = Vec::new();
    for command in &flags.start {
        let start = Start::Shell(command.clone());
        let mut name = start.name();
        if processes.iter().any(|earlier| earlier.name == name) {
            name += &format!("-{}", processes.len() + 1);
        }
        processes.push(Declared {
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
    let recipe = Recipe {
        step: flags.step.clone()?,
        warmup: flags.warmup.unwrap_or(recipe::DEFAULT_WARMUP),
        iterations: flags.iterations.map_or(recipe::DEFAULT_ITERATIONS, std::num::NonZeroU32::get),
        env: [].into(),
        idle: None,
        settle: Settle { quiet: flags.settle, ..Settle::default() },
        processes,
    };
    let layer = Layer { budgets: flags.budgets.given(), ..Layer::default() };
    Some(LoopEntry { name: UNNAMED.to_owned(), recipe: recipe.with_obvious_readiness(), layer })
}
