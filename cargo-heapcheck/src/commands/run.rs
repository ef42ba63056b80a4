//! `cargo heapcheck run`.

use std::time::Instant;

use anyhow::Result;

use crate::commands::cli::RunOptions;
use crate::commands::record::Recording;
use crate::drive::run::{self, Run};
use crate::drive::scratch::Scratch;
use crate::model::error::usage;
use crate::model::status::Status;
use crate::observe::symbols::Symbols;
use crate::plan::cargo::Cargo;
use crate::plan::config::{self, Config};
use crate::plan::launch::Launch;
use crate::plan::loop_spec::CargoTarget;
use crate::plan::program;
use crate::plan::settings::{DEFAULT_TIME, Denial};
use crate::plan::workspace::Workspace;
use crate::report::json::Report;
use crate::report::outputs::Outputs;
use crate::report::schema::{Check, Kind, Verdict};
use crate::report::terminal::Terminal;

pub fn perform(options: &RunOptions, terminal: &Terminal) -> Result<Status> {
    if options.budgets.growth.is_some() {
        return Err(usage(
            "growth is per iteration, and a run has only one\nhelp: --live limits what it keeps",
        ));
    }
    let mut outputs = Outputs::create(&options.output)?;
    let cargo = Cargo { build: &options.build, output: &options.output.appearance };
    let target = target(options);
    let root = if target.is_some() {
        Workspace::find(cargo)?.root
    } else {
        std::env::current_dir().unwrap_or_default()
    };
    let folder = if target.is_some() { root.clone() } else { config::nearest_folder() };
    let config = Config::find(options.config_file.as_deref(), &folder)?;
    let (name, launch, arguments) = match (&target, options.command.as_slice()) {
        (Some(target), arguments) => {
            (target.name.clone(), program::build(cargo, target)?, arguments)
        }
        (None, []) => return Err(usage("name a program after `--`, or use --bin or --example")),
        (None, _) if options.package.is_some() || !options.build.compilation_flags().is_empty() => {
            return Err(usage("cargo's build flags apply only with --bin or --example"));
        }
        (None, [program, arguments @ ..]) => {
            (program.to_string_lossy().into_owned(), Ok(Launch::here(program.clone())), arguments)
        }
    };
    // The entries of a workspace's file may well be for its tests or loops.
    let tries_every_rule = config.loops.is_empty()
        && (options.config_file.is_some() || !folder.join("Cargo.toml").exists());
    let start = Instant::now();
    let check = match launch {
        Ok(launch) => {
            let (time, budgets) = (options.time.unwrap_or(DEFAULT_TIME), options.budgets.given());
            let run = Run {
                name,
                launch,
                arguments,
                time,
                budgets,
                denies_lost: options
                    .deny
                    .iter()
                    .chain(config.defaults.entry.deny.iter().flatten())
                    .any(|&it| it == Denial::Lost),
                rules: &config.rules,
                tries_every_rule,
            };
            let recording = Recording::create(&options.record)?;
            let (scratch, symbols) = (Scratch::new(&[])?, Symbols::new(&root));
            let (check, recorded) =
                recording.during(scratch.path(), &symbols, &config.rules, |sinks| {
                    let feed = sinks.for_check(&run.name, None);
                    run::check(&run, &scratch, &symbols, feed, |it| terminal.status("Waiting", it))
                });
            outputs.note_recording(recorded);
            check?
        }
        Err(error) => Check::error(&name, Kind::Run, error),
    };
    if tries_every_rule && check.verdict != Verdict::Error {
        config.rules.unused().iter().for_each(|warning| terminal.warning(warning));
    }
    let report = Report::new(vec![check], start.elapsed());
    outputs.conclude(&report, &root, terminal, Status::of(&report.checks))
}

fn target(options: &RunOptions) -> Option<CargoTarget> {
    let flags = [("--bin", &options.bin), ("--example", &options.example)];
    let (flag, name) = flags.into_iter().find_map(|(flag, name)| Some((flag, name.clone()?)))?;
    Some(CargoTarget { flag, name, package: options.package.clone() })
}
