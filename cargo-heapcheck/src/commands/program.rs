//! What `run` and `watch` share: one program, its settings, and the way from its check to a report.

use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::Mutex;
use std::time::Instant;

use anyhow::Result;

use super::checker::{Checker, Reference};
use super::cli::ProgramOptions;
use super::record::Recording;
use super::suite;
use crate::drive::{CheckSpec, Concurrency, Event, Scratch, Session};
use crate::judge::{self};
use crate::model::baseline::BaselineMode;
use crate::model::checks::NotRun;
use crate::model::error::{MeasureError, usage};
use crate::model::launch::Launch;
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

pub struct Program<'a> {
    options: &'a ProgramOptions,
    terminal: &'a Terminal,
    outputs: Outputs,
    config: Config,
    /// Where relative source paths start.
    pub root: PathBuf,
}

impl<'a> Program<'a> {
    pub fn open(options: &'a ProgramOptions, terminal: &'a Terminal) -> Result<Self> {
        let outputs = Outputs::create(options.output.paths())?;
        let cargo = &options.build.cargo(&options.output.appearance);
        let workspace =
            if target(options).is_some() { Some(Workspace::find(cargo)?) } else { None };
        let config = project_config::read(options.config_file.as_deref(), workspace.as_ref())?;
        let root = match workspace {
            Some(workspace) => workspace.root,
            None => std::env::current_dir().unwrap_or_default(),
        };
        Ok(Self { options, terminal, outputs, config, root })
    }

    /// Builds the program if it is a Cargo target. Returns its name, its launch and its arguments.
    pub fn launch(&self) -> Result<(String, Result<Launch, MeasureError>, Vec<OsString>)> {
        let options = self.options;
        let cargo = &options.build.cargo(&options.output.appearance);
        match (target(options), options.command.as_slice()) {
            (Some(target), arguments) => Ok((
                target.name.clone(),
                program::build(cargo, &self.config, &target)?,
                arguments.to_vec(),
            )),
            (None, []) => Err(usage("name a program after `--`, or use --bin or --example")),
            (None, _) if options.package.is_some() || !cargo.compilation_flags.is_empty() => {
                Err(usage("cargo's build flags apply only with --bin or --example"))
            }
            (None, [program, arguments @ ..]) => {
                let name = program.to_string_lossy().into_owned();
                Ok((name, Ok(launch::here(program.clone())), arguments.to_vec()))
            }
        }
    }

    /// Of the defaults in `heapcheck.toml`, only `deny` applies.
    pub fn settings(&self) -> Settings {
        let denied = self.options.deny.iter().chain(self.config.defaults.deny.iter().flatten());
        Settings {
            budgets: self.options.budgets.given(),
            deny: denied.copied().collect(),
            ..Settings::default()
        }
    }

    /// Measures and reports the check, or the error that keeps it from being run.
    pub fn check(
        mut self,
        name: &str,
        kind: Kind,
        check: Result<CheckSpec, &MeasureError>,
    ) -> Result<Status> {
        let start = Instant::now();
        let outcome = match check {
            Ok(check) => self.outcome(check, kind)?,
            Err(error) => judge::suite::not_run(&NotRun::error(name, kind, error.clone())),
        };
        let report = Report::new(vec![report::check(outcome)], start.elapsed());
        if kind == Kind::Watch {
            self.terminal.verdict(&report.checks[0]);
        }
        self.outputs.conclude(&report, &self.root, self.terminal, suite::status(&report.checks))
    }

    fn outcome(&mut self, check: CheckSpec, kind: Kind) -> Result<Outcome> {
        let (config, terminal) = (&self.config, self.terminal);
        // The entries of a workspace's file may well be for its tests or loops.
        let tries_every_rule = kind == Kind::Run
            && config.loops.is_empty()
            && (self.options.config_file.is_some() || !config.folder.join("Cargo.toml").exists());
        let recording = Recording::create(&self.options.record)?;
        let recording = if kind == Kind::Watch { recording.of_samples() } else { recording };
        let (rules, scratch, symbols) =
            (&config.rules, Scratch::new(&[])?, Symbols::new(&self.root));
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
                tries_every_rule,
                used: Mutex::default(),
            };
            checker.once(check, &|event| match event {
                Event::Waiting { limit, stragglers } => {
                    terminal.status("Waiting", &warnings::waiting(limit, &stragglers));
                }
                Event::Unmeasurable(error) => terminal.warning(&warnings::unmeasurable(&error)),
                Event::Output(_) | Event::Step => {}
            })
        });
        self.outputs.note_recording(recorded);
        let assessment = assessment?;
        let unused = rules.unused(&assessment.used);
        let outcome = assessment.conclude(&self.settings().deny);
        if tries_every_rule && outcome.decision().verdict != Verdict::Error {
            for rule in &unused {
                terminal.warning(&warnings::unused_rule(rule));
            }
        }
        Ok(outcome)
    }
}

fn target(options: &ProgramOptions) -> Option<CargoTarget> {
    let flags = [("--bin", &options.bin), ("--example", &options.example)];
    let (flag, name) = flags.into_iter().find_map(|(flag, name)| Some((flag, name.clone()?)))?;
    Some(CargoTarget { flag, name, package: options.package.clone() })
}
