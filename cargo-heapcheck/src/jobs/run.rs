//! `cargo heapcheck run`.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Instant;

use anyhow::Result;

use crate::check::{Check, Kind, Obstacle};
use crate::drive::run::{self, Run};
use crate::drive::scratch::Scratch;
use crate::judge::budget::{Budget, Budgets};
use crate::observe::executable;
use crate::observe::symbols::Symbols;
use crate::plan::binaries;
use crate::plan::cargo::{self, Cargo};
use crate::plan::cli::{BudgetFlags, RunOptions};
use crate::plan::config::{self, Config};
use crate::plan::launch::{self, Launch};
use crate::plan::settings::DEFAULT_TIME;
use crate::plan::workspace::Workspace;
use crate::quantity::Figure;
use crate::report::json::Report;
use crate::report::outputs::Outputs;
use crate::report::terminal::Terminal;
use crate::status::{Status, usage};
use crate::system::child::Errors;

pub fn perform(options: &RunOptions, terminal: &Terminal) -> Result<Status> {
    let outputs = Outputs::create(&options.output)?;
    let cargo = Cargo { build: &options.build, output: &options.output.appearance };
    let target = options
        .bin
        .as_ref()
        .map(|name| ("--bin", name))
        .or(options.example.as_ref().map(|name| ("--example", name)));
    let (root, name, launch, arguments): (PathBuf, String, _, &[OsString]) =
        match (target, options.command.as_slice()) {
            (Some((flag, name)), arguments) => (
                Workspace::find(cargo)?.root,
                name.clone(),
                build(cargo, options, flag, name)?,
                arguments,
            ),
            (None, [program, arguments @ ..]) => {
                if options.package.is_some() || !options.build.compilation_flags().is_empty() {
                    return Err(usage("cargo's build flags apply only with --bin or --example"));
                }
                let name = program.to_string_lossy().into_owned();
                (
                    std::env::current_dir().unwrap_or_default(),
                    name,
                    Ok(Launch::here(program.clone())),
                    arguments,
                )
            }
            (None, []) => {
                return Err(usage("name a program after `--`, or use --bin or --example"));
            }
        };
    let folder = if target.is_some() { root.clone() } else { config::nearest_folder() };
    let config = Config::find(options.config_file.as_deref(), &folder)?;
    let start = Instant::now();
    let check = match launch {
        Ok(launch) => {
            let (time, budgets) = (options.time.unwrap_or(DEFAULT_TIME), budgets(&options.budgets));
            let run = Run { name, launch, arguments, time, budgets, rules: &config.rules };
            run::check(&run, &Scratch::new()?, &Symbols::new(&root), |subject| {
                terminal.status("Waiting", subject)
            })?
        }
        Err(obstacle) => Check::error(&name, Kind::Run, obstacle),
    };
    let report = Report::new(vec![check], start.elapsed());
    let status = Status::of(&report.checks);
    outputs.conclude(&report, &root, terminal, status)
}

fn budgets(flags: &BudgetFlags) -> Budgets {
    let sizes = [
        (Figure::Live, flags.live),
        (Figure::Peak, flags.peak),
        (Figure::Allocated, flags.allocated),
    ];
    let limits = sizes.map(|(figure, size)| (figure, size.map(|size| size.0)));
    let budget = |(figure, limit): (Figure, Option<u64>)| {
        Some((figure, Budget { limit: limit?, set_at: format!("--{figure}") }))
    };
    limits
        .into_iter()
        .chain([(Figure::Allocations, flags.allocations)])
        .filter_map(budget)
        .collect()
}

/// Builds a binary or an example, and gives how `cargo run` would start it.
fn build(
    cargo: Cargo,
    options: &RunOptions,
    flag: &str,
    name: &str,
) -> Result<Result<Launch, Obstacle>> {
    let selection: Vec<&str> = options
        .package
        .iter()
        .flat_map(|package| ["--package", package])
        .chain([flag, name])
        .collect();
    let built = cargo::run(
        cargo.building("build").args(&selection).arg("--message-format=json-render-diagnostics"),
        Errors::Shown,
    )?;
    // For another platform the runner would be the user's, and really run the program.
    if let Some(path) = binaries::executable_named(&built.stdout, name)
        && let Err(obstacle) = executable::inspect(&path)
    {
        return Ok(Err(obstacle));
    }
    let (launches, output) = launch::ask(
        cargo.silently_building("run").args(&selection).arg("--color=never"),
        Errors::Captured,
    )?;
    if binaries::is_about_the_selection(&binaries::first_error(&output.stderr)) {
        return Err(usage("cargo refused the selection; its message is above"));
    }
    let failure = || {
        Obstacle::new(
            format!("the build failed{}", binaries::first_error(&output.stderr)),
            "fix the build; cargo's messages are above",
        )
    };
    Ok(launches.into_iter().next().ok_or_else(failure))
}
