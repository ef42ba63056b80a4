//! `cargo heapcheck accept`.

use std::collections::HashSet;
use std::path::PathBuf;

use anyhow::{Context, Result};

use super::suite;
use super::test::{Project, Scope};
use crate::commands::cli::AcceptOptions;
use crate::model::baseline::BaselineMode;
use crate::model::checks::NotRun;
use crate::model::error::usage;
use crate::model::status::Status;
use crate::os::files;
use crate::plan::{baselines, source, tests};
use crate::report::outputs::Outputs;
use crate::report::terminal::Terminal;

pub fn perform(
    AcceptOptions { prune, checks: options }: &AcceptOptions,
    terminal: &Terminal,
) -> Result<Status> {
    let is_unfiltered = tests::is_unfiltered(options);
    if *prune && !is_unfiltered {
        return Err(usage(
            "--prune needs to see every check, and this run is filtered or partitioned\nhelp: run `cargo heapcheck accept --prune` without filters, or with --workspace",
        ));
    }
    let mut outputs = Outputs::create_unless_listing(&options.output, options.schedule.list)?;
    let project = Project::build(options, Scope::TestsAndLoops, terminal)?;
    let (suite, mut plan) = (&project.suite, project.plan(terminal)?);
    plan.loops.retain(|plan| plan.baseline.is_some());
    plan.tests.retain(|test| test.baseline.is_some());
    plan.not_run.retain(NotRun::is_error);
    plan.is_whole = false;
    if options.schedule.list {
        return Ok(suite::list(&plan, terminal));
    }
    // The tests of a target that did not build are unknown, not gone.
    let mut orphans = Vec::new();
    if is_unfiltered && plan.not_run.is_empty() {
        let of_tests =
            |workspace| baselines::orphans(&project.built, &options.build, workspace, &plan.known);
        orphans.extend(
            suite
                .workspace
                .iter()
                .flat_map(of_tests)
                .chain(baselines::orphans_of_loops(&suite.config)),
        );
        // A file that was renamed along with its check still has the old name in its header.
        let files = plan
            .tests
            .iter()
            .map(|it| &it.baseline)
            .chain(plan.loops.iter().map(|it| &it.baseline));
        let wanted: HashSet<&PathBuf> = files.flatten().map(|file| &file.path).collect();
        orphans.retain(|(path, _)| !wanted.contains(path));
    }
    if plan.is_empty()
        && plan.not_run.is_empty()
        && orphans.is_empty()
        && options.schedule.partition.is_none()
    {
        return Err(usage(
            "no selected check has a baseline\nhelp: set `baseline = true` in heapcheck.toml, under [defaults] or in a [[test]] entry",
        ));
    }
    if *prune && !plan.not_run.is_empty() {
        terminal.warning("nothing is pruned, since not all tests could be listed");
    }
    let report = suite.check(plan, BaselineMode::Accept, &mut outputs)?;
    for check in report.checks.iter().filter(|check| check.baseline.is_none()) {
        terminal
            .warning(&format!("no baseline was written for `{}`: {}", check.name, check.reason));
    }
    dispose(&orphans, *prune, terminal)?;
    // A baseline of one run is as much accepted as any other.
    let status = match suite::status(&report.checks) {
        Status::Unmeasured if report.checks.iter().all(|check| check.baseline.is_some()) => {
            Status::Clean
        }
        status => status,
    };
    outputs.conclude(&report, suite.root(), terminal, status)
}

fn dispose(orphans: &[(PathBuf, String)], prune: bool, terminal: &Terminal) -> Result<()> {
    for (path, check) in orphans {
        let name = source::shown(path).display().to_string();
        if prune {
            files::remove(path)
                .and_then(|()| files::remove(&baselines::pending(path)))
                .with_context(|| format!("cannot remove {name}"))?;
            terminal.status("Removed", &name);
        } else {
            terminal.warning(&format!(
                "{name} is for `{check}`, which no longer exists; --prune removes it"
            ));
        }
    }
    Ok(())
}
