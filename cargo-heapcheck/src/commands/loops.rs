//! `cargo heapcheck loop`.

use anyhow::Result;

use super::suite::{self, Suite};
use crate::commands::cli::LoopOptions;
use crate::model::error::usage;
use crate::model::status::Status;
use crate::plan::cargo::Cargo;
use crate::plan::config::{self, Config, LoopEntry};
use crate::plan::loops::{self, Planner};
use crate::plan::selection::Plan;
use crate::report::outputs::Outputs;
use crate::report::terminal::Terminal;

pub fn perform(options: &LoopOptions, terminal: &Terminal) -> Result<Status> {
    let (schedule, limits) = (&options.schedule, &options.limits);
    let outputs = Outputs::create_unless_listing(&options.output, schedule.list)?;
    let cargo = Cargo { build: &options.build, output: &options.output.appearance };
    let suite = Suite::without_tests(cargo, limits, schedule, terminal)?;
    let unnamed = loops::from_flags(&options.flags);
    let entries = unnamed
        .as_ref()
        .map_or_else(|| select(&suite.config, &options.names), |entry| Ok(vec![entry]))?;
    let is_whole = unnamed.is_none() && options.names.is_empty() && schedule.partition.is_none();
    let mut plan = Plan { is_whole: is_whole && suite.workspace.is_none(), ..Plan::default() };
    Planner { cargo, config: &suite.config, limits, partition: schedule.partition }
        .add(&mut plan, &entries)?;
    if schedule.list {
        return Ok(suite::list(&plan, terminal));
    }
    suite.check_and_report(plan, outputs, "no loop was selected")
}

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
