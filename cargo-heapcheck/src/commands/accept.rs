//! `cargo heapcheck accept` writes baselines, and removes those whose checks are gone.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::checker::Reference;
use super::cli::AcceptOptions;
use super::suite;
use super::test::{Project, Scope};
use crate::judge::baseline::compare;
use crate::model::baseline::{BaselineFile, BaselineMode};
use crate::model::checks::NotRun;
use crate::model::error::usage;
use crate::model::settings::Settings;
use crate::model::status::Status;
use crate::os::files;
use crate::plan::baselines::{self, StaleBaseline};
use crate::plan::selection::Plan;
use crate::plan::source;
use crate::report::outputs::Outputs;
use crate::report::terminal::Terminal;

pub fn perform(options: &AcceptOptions, terminal: &Terminal) -> Result<Status> {
    let AcceptOptions { prune, checks: options } = options;
    let is_unfiltered = options.selection().is_unfiltered();
    if *prune && !is_unfiltered {
        return Err(usage(
            "--prune needs to see every check, and this run is filtered or partitioned\nhelp: run `cargo heapcheck accept --prune` without filters, or with --workspace",
        ));
    }
    if options.execution.base.is_some() {
        return Err(usage(
            "--base compares with another revision, and writes no baselines\nhelp: leave out `accept` or --base",
        ));
    }
    let mut outputs = Outputs::create_if(options.execution.runs_checks(), options.output.paths())?;
    let project = Project::build(options, Scope::TestsAndLoops, terminal)?;
    if options.execution.no_run {
        return project.finish_building(terminal);
    }
    let suite = &project.suite;
    let mut plan = project.plan(terminal)?;
    plan.loops.retain(|check| check.baseline.is_some());
    plan.tests.retain(|test| test.baseline.is_some());
    plan.not_run.retain(NotRun::is_error);
    plan.is_whole = false;
    if options.execution.list {
        return Ok(suite::list(&plan, terminal));
    }
    // The tests of a target that did not build are unknown, not gone.
    let knows_every_check = is_unfiltered && plan.not_run.is_empty();
    let mut stale = if knows_every_check { stale_baselines(&project, &plan) } else { Vec::new() };
    if plan.is_empty()
        && plan.not_run.is_empty()
        && stale.is_empty()
        && options.execution.partition.is_none()
    {
        return Err(usage(
            "no selected check has a baseline\nhelp: set `baseline = true` in heapcheck.toml, under [defaults] or in a [[test]] entry",
        ));
    }
    if *prune && !plan.not_run.is_empty() {
        terminal.warning("nothing is pruned, since not all tests could be listed");
    }
    let files = plan
        .tests
        .iter()
        .map(|test| &test.baseline)
        .chain(plan.loops.iter().map(|check| &check.baseline));
    let new = Vec::from_iter(files.flatten().filter(|file| !file.path.exists()).cloned());
    let report = suite.check(plan, Reference::Baselines(BaselineMode::Accept), &mut outputs)?;
    follow_renames(&new, &mut stale, terminal)?;
    for check in report.checks.iter().filter(|check| check.baseline.is_none()) {
        terminal
            .warning(&format!("no baseline was written for `{}`: {}", check.name, check.reason));
    }
    prune_or_warn(&stale, *prune, terminal)?;
    // A check that could run only once has still had its baseline written, which is a success.
    let status = match suite::status(&report.checks) {
        Status::Unmeasured if report.checks.iter().all(|check| check.baseline.is_some()) => {
            Status::Clean
        }
        status => status,
    };
    outputs.conclude(&report, suite.root(), terminal, status)
}

/// Returns the baseline files that belong to no check of a complete plan.
fn stale_baselines(project: &Project, plan: &Plan) -> Vec<StaleBaseline> {
    let mut stale = Vec::new();
    if let Some(workspace) = &project.suite.workspace {
        stale = baselines::stale_of_tests(&project.built, &project.cargo, workspace, &plan.known);
    }
    stale.extend(baselines::stale_of_loops(&project.suite.config));
    // A file that was renamed along with its check still has the old name in its header.
    let of_tests = plan.tests.iter().filter_map(|check| check.baseline.as_ref());
    let of_loops = plan.loops.iter().filter_map(|check| check.baseline.as_ref());
    let in_use: HashSet<&PathBuf> = of_tests.chain(of_loops).map(|file| &file.path).collect();
    stale.retain(|baseline| !in_use.contains(&baseline.path));
    stale
}

/// Removes each stale baseline whose figures are now in the `new` file of a check with another name.
fn follow_renames(
    new: &[BaselineFile],
    stale: &mut Vec<StaleBaseline>,
    terminal: &Terminal,
) -> Result<()> {
    for file in new {
        let Ok(Some(lines)) = baselines::read(file, BaselineMode::Compare) else { continue };
        let tolerance = Settings::default().tolerance;
        if let Some(index) =
            stale.iter().position(|old| compare::are_alike(&old.lines, &lines, tolerance))
        {
            let old = stale.remove(index);
            remove(&old.path)?;
            terminal.status(
                "Renamed",
                &format!("{} to {}", source::shown(&old.path).display(), file.shown),
            );
        }
    }
    Ok(())
}

fn remove(baseline: &Path) -> Result<()> {
    files::remove(baseline)
        .and_then(|()| files::remove(&baselines::pending(baseline)))
        .with_context(|| format!("cannot remove {}", source::shown(baseline).display()))
}

fn prune_or_warn(stale: &[StaleBaseline], prune: bool, terminal: &Terminal) -> Result<()> {
    for StaleBaseline { path, check, .. } in stale {
        let name = source::shown(path).display().to_string();
        if prune {
            remove(path)?;
            terminal.status("Removed", &name);
        } else {
            terminal.warning(&format!(
                "{name} is for `{check}`, which no longer exists; --prune removes it"
            ));
        }
    }
    Ok(())
}
