//! `cargo heapcheck run`.

use std::path::Path;
use std::sync::Mutex;
use std::time::Instant;

use anyhow::Result;

use super::checker::{Checker, Reference};
use super::cli::RunOptions;
use super::record::Recording;
use super::suite;
use crate::drive::{Concurrency, Event, Scratch, Session};
use crate::judge::{self};
use crate::model::baseline::BaselineMode;
use crate::model::checks::{NotRun, RunCheck};
use crate::model::error::usage;
use crate::model::loop_spec::CargoTarget;
use crate::model::outcome::Outcome;
use crate::model::settings::Settings;
use crate::model::status::Status;
use crate::model::verdict::{Kind, Verdict};
use crate::observe::symbols::Symbols;
use crate::os::launch;
use crate::plan::config::Config;
use crate::plan::workspace::Workspace;
use crate::plan::{program, project_config};
use crate::report;
use crate::report::json::Report;
use crate::report::outputs::Outputs;
use crate::report::sentences::warnings;
use crate::report::terminal::Terminal;

pub fn perform(options: &RunOptions, terminal: &Terminal) -> Result<Status> {
    if options.budgets.growth.is_some() {
        return Err(usage(
            "growth is per iteration, and a run has only one\nhelp: --live limits what it keeps",
        ));
    }
    let mut outputs = Outputs::create(options.output.paths())?;
    let cargo = &options.build.cargo(&options.output.appearance);
    let target = target(options);
    let workspace = if target.is_some() { Some(Workspace::find(cargo)?) } else { None };
    let config = project_config::read(options.config_file.as_deref(), workspace.as_ref())?;
    let root = match workspace {
        Some(workspace) => workspace.root,
        None => std::env::current_dir().unwrap_or_default(),
    };
    let (name, launch, arguments) = match (&target, options.command.as_slice()) {
        (Some(target), arguments) => {
            (target.name.clone(), program::build(cargo, &config, target)?, arguments)
        }
        (None, []) => return Err(usage("name a program after `--`, or use --bin or --example")),
        (None, _) if options.package.is_some() || !cargo.compilation_flags.is_empty() => {
            return Err(usage("cargo's build flags apply only with --bin or --example"));
        }
        (None, [program, arguments @ ..]) => {
            (program.to_string_lossy().into_owned(), Ok(launch::here(program.clone())), arguments)
        }
    };
    // The entries of a workspace's file may well be for its tests or loops.
    let tries_every_rule = config.loops.is_empty()
        && (options.config_file.is_some() || !config.folder.join("Cargo.toml").exists());
    let start = Instant::now();
    let outcome = match launch {
        Ok(launch) => {
            let settings = settings(options, &config);
            let run = RunCheck { name, launch, arguments: arguments.to_vec(), settings };
            let runner = Runner { config: &config, root: &root, tries_every_rule, terminal };
            runner.check(&run, Recording::create(&options.record)?, &mut outputs)?
        }
        Err(error) => judge::suite::not_run(&NotRun::error(&name, Kind::Run, error)),
    };
    let report = Report::new(vec![report::check(outcome)], start.elapsed());
    outputs.conclude(&report, &root, terminal, suite::status(&report.checks))
}

/// Of the defaults in `heapcheck.toml`, only `deny` applies to a run.
fn settings(options: &RunOptions, config: &Config) -> Settings {
    let defaults = Settings::default();
    let denied = options.deny.iter().chain(config.defaults.deny.iter().flatten());
    Settings {
        time: options.time.unwrap_or(defaults.time),
        budgets: options.budgets.given(),
        deny: denied.copied().collect(),
        ..defaults
    }
}

struct Runner<'a> {
    config: &'a Config,
    /// Where relative source paths start.
    root: &'a Path,
    tries_every_rule: bool,
    terminal: &'a Terminal,
}

impl Runner<'_> {
    fn check(
        &self,
        run: &RunCheck,
        recording: Recording,
        outputs: &mut Outputs,
    ) -> Result<Outcome> {
        let (rules, scratch, symbols) =
            (&self.config.rules, Scratch::new(&[])?, Symbols::new(self.root));
        let (assessment, recorded) = recording.during(scratch.path(), &symbols, rules, |sinks| {
            let checker = Checker {
                session: Session::new(
                    &scratch,
                    &symbols,
                    Concurrency { working: 1, started: 1 },
                    None,
                ),
                rules,
                sinks,
                reference: Reference::Baselines(BaselineMode::Compare),
                tries_every_rule: self.tries_every_rule,
                used: Mutex::default(),
            };
            checker.run(run, &|event| {
                if let Event::Waiting { limit, stragglers } = event {
                    self.terminal.status("Waiting", &warnings::waiting(limit, &stragglers));
                }
            })
        });
        outputs.note_recording(recorded);
        let assessment = assessment?;
        let unused = rules.unused(&assessment.used);
        let outcome = assessment.conclude(&run.settings.deny);
        if self.tries_every_rule && outcome.decision().verdict != Verdict::Error {
            for rule in &unused {
                self.terminal.warning(&warnings::unused_rule(rule));
            }
        }
        Ok(outcome)
    }
}

fn target(options: &RunOptions) -> Option<CargoTarget> {
    let flags = [("--bin", &options.bin), ("--example", &options.example)];
    let (flag, name) = flags.into_iter().find_map(|(flag, name)| Some((flag, name.clone()?)))?;
    Some(CargoTarget { flag, name, package: options.package.clone() })
}
