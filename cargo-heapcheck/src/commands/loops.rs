//! `cargo heapcheck loop` checks the loops of `heapcheck.toml`, or one that flags describe.

use std::num::NonZeroU32;

use anyhow::Result;

use super::cli::{LoopFlags, LoopOptions};
use super::revisions::Revisions;
use super::suite::{self, Suite};
use crate::model::budget::Budgets;
use crate::model::error::usage;
use crate::model::loop_spec::{
    self, LoopSpec, ProcessSpec, Ready, ReadyPort, Settle, Start, Variables,
};
use crate::model::status::Status;
use crate::plan::config::{self, Config, Layer, LoopEntry};
use crate::plan::loops::LoopPlanner;
use crate::plan::selection::Plan;
use crate::report::outputs::Outputs;
use crate::report::terminal::Terminal;

/// The name of the loop that flags describe.
const UNNAMED: &str = "loop";

pub fn perform(options: &LoopOptions, terminal: &Terminal) -> Result<Status> {
    let LoopOptions { names, execution, limits, .. } = options;
    let outputs = Outputs::create_if(execution.runs_checks(), options.output.paths())?;
    let cargo = options.build.cargo(&options.output.appearance);
    let suite = Suite::without_tests(&cargo, limits, execution, terminal)?;
    let unnamed = loop_from_flags(&options.flags);
    let entries = match &unnamed {
        Some(entry) => vec![entry],
        None => select(&suite.config, names)?,
    };
    let has_every_loop = unnamed.is_none() && names.is_empty() && execution.partition.is_none();
    let mut plan =
        Plan { is_whole: has_every_loop && suite.workspace.is_none(), ..Plan::default() };
    let overrides = &limits.overrides();
    let planner = LoopPlanner {
        cargo: &cargo,
        config: &suite.config,
        overrides,
        partition: execution.partition,
    };
    planner.add(&mut plan, &entries)?;
    if execution.no_run {
        return Ok(suite::show_not_run(&plan, terminal));
    }
    if execution.list {
        return Ok(suite::list(&plan, terminal));
    }
    let base = Revisions { suite: &suite, cargo: &cargo, overrides, tests: None, loops: entries }
        .base_for(&plan)?;
    suite.check_and_report(plan, base.as_ref(), outputs, "no loop was selected")
}

/// Returns the declared loops that have these names, or all of them if no name is given.
fn select<'a>(config: &'a Config, names: &[String]) -> Result<Vec<&'a LoopEntry>> {
    if config.loops.is_empty() {
        return Err(usage(format!(
            "no loop is declared\nhelp: add a [loop.NAME] table to {}, or describe one with --start and --step",
            config::FILE_NAME
        )));
    }
    if let Some(unknown) =
        names.iter().find(|name| config.loops.iter().all(|entry| entry.name != **name))
    {
        let known = Vec::from_iter(config.loops.iter().map(|entry| format!("`{}`", entry.name)));
        return Err(usage(format!(
            "there is no loop `{unknown}`\nhelp: the loops are {}",
            known.join(", ")
        )));
    }
    Ok(config
        .loops
        .iter()
        .filter(|entry| names.is_empty() || names.contains(&entry.name))
        .collect())
}

/// Returns the loop that `--start` and `--step` describe, if they are given.
fn loop_from_flags(flags: &LoopFlags) -> Option<LoopEntry> {
    let mut processes = shell_processes(&flags.start);
    processes.last_mut()?.ready = Ready {
        output: flags.ready_output.clone(),
        command: flags.ready_command.clone(),
        port: flags.ready_port.map(|number| match number {
            Some(number) => ReadyPort::Fixed(number.get()),
            None => ReadyPort::Given,
        }),
        timeout: None,
    };
    let spec = LoopSpec {
        step: flags.step.clone()?,
        warmup: flags.warmup.unwrap_or(loop_spec::DEFAULT_WARMUP),
        iterations: flags.iterations.map_or(loop_spec::DEFAULT_ITERATIONS, NonZeroU32::get),
        env: Variables::new(),
        idle: None,
        settle: Settle { quiet: flags.settle, ..Settle::default() },
        processes,
    };
    let layer = Layer { budgets: flags.budgets.given(), ..Layer::default() };
    Some(LoopEntry { name: UNNAMED.to_owned(), spec: spec.with_default_readiness(), layer })
}

/// Returns a process for each shell command. One whose name is taken gets its position added.
fn shell_processes(commands: &[String]) -> Vec<ProcessSpec> {
    let mut processes: Vec<ProcessSpec> = Vec::new();
    for command in commands {
        let start = Start::Shell(command.clone());
        let mut name = start.name();
        if processes.iter().any(|earlier| earlier.name == name) {
            name += &format!("-{}", processes.len() + 1);
        }
        processes.push(ProcessSpec {
            name,
            start,
            env: Variables::new(),
            ready: Ready::default(),
            budgets: Budgets::new(),
        });
    }
    processes
}
