//! Checks the tests and loops of a plan, several at once.

use std::io::Write;
use std::num::NonZeroUsize;
use std::path::Path;
use std::time::Instant;

use anyhow::Result;

use crate::commands::cli::{Limits, Schedule};
use crate::commands::record::Recording;
use crate::drive::baseline::Mode;
use crate::drive::bench::Bench;
use crate::drive::proofs::Proofs;
use crate::drive::scratch::Scratch;
use crate::drive::test::{self, Checked};
use crate::drive::{loops, resources};
use crate::model::error::usage;
use crate::model::status::Status;
use crate::model::units::count;
use crate::observe::symbols::Symbols;
use crate::os::job_slots::JobSlots;
use crate::os::parallel;
use crate::plan::cargo::Cargo;
use crate::plan::config::{self, Config};
use crate::plan::loops::Loop;
use crate::plan::tests::{Plan, Test};
use crate::plan::workspace::Workspace;
use crate::report::json::{Report, Share};
use crate::report::outputs::Outputs;
use crate::report::schema::{Check, Verdict};
use crate::report::terminal::Terminal;

/// Without `--test-threads`, so many tests per processor may run while most of them sleep.
const SLEEPERS: usize = 8;

pub struct Suite<'a> {
    schedule: &'a Schedule,
    terminal: &'a Terminal,
    pub workspace: Option<Workspace>,
    pub config: Config,
    pub threads: usize,
    pub start: Instant,
}

impl<'a> Suite<'a> {
    pub fn new(
        workspace: Option<Workspace>,
        limits: &Limits,
        schedule: &'a Schedule,
        terminal: &'a Terminal,
    ) -> Result<Self> {
        let folder = workspace.as_ref().map_or_else(config::nearest_folder, |it| it.root.clone());
        let config = Config::find(limits.config_file.as_deref(), &folder)?;
        let threads = schedule.test_threads.or_else(|| std::thread::available_parallelism().ok());
        let threads = threads.map_or(1, NonZeroUsize::get);
        Ok(Self { schedule, terminal, workspace, config, threads, start: Instant::now() })
    }

    /// Loops need no Cargo project.
    pub fn without_tests(
        cargo: Cargo,
        limits: &Limits,
        schedule: &'a Schedule,
        terminal: &'a Terminal,
    ) -> Result<Self> {
        let workspace = Workspace::at_hand(cargo)?;
        Self::new(workspace, limits, schedule, terminal)
    }

    /// Where relative source paths start.
    pub fn root(&self) -> &Path {
        self.workspace.as_ref().map_or(&self.config.folder, |workspace| &workspace.root)
    }

    /// `otherwise` is the message for a plan with nothing to do.
    pub fn check_and_report(
        &self,
        plan: Plan,
        mut outputs: Outputs,
        otherwise: &str,
    ) -> Result<Status> {
        let has_other_shares = self.schedule.partition.is_some() && plan.selected > 0;
        if plan.is_empty()
            && plan.settled.iter().all(|it| it.verdict == Verdict::Skipped)
            && !has_other_shares
        {
            let help = plan.settled.first().map(|check| match &*check.reason {
                "ignored" => format!(
                    "no check was selected\nhelp: `{}` is ignored; add --include-ignored",
                    check.name
                ),
                reason => {
                    format!("no check was selected\nhelp: `{}` is skipped: {reason}", check.name)
                }
            });
            outputs.write(&Report::new(plan.settled, self.start.elapsed()), self.root())?;
            return Err(usage(help.as_deref().unwrap_or(otherwise)));
        }
        let report =
            self.check(plan, if is_ci() { Mode::Compare } else { Mode::Propose }, &mut outputs)?;
        outputs.conclude(&report, self.root(), self.terminal, Status::of(&report.checks))
    }

    pub fn check(&self, plan: Plan, baselines: Mode, outputs: &mut Outputs) -> Result<Report> {
        let recording = Recording::create(&self.schedule.record)?;
        let share = self.schedule.partition.map(|it| format!(" ({it})")).unwrap_or_default();
        self.terminal.status("Checking", &format!("{}{share}", extent(&plan)));
        plan.settled.iter().for_each(|check| self.terminal.verdict(check));
        let (scratch, symbols, rules) = (
            &Scratch::new(&self.config.rules.resources.functions)?,
            &Symbols::new(self.root()),
            &self.config.rules,
        );
        let (checks, recorded) = recording.during(scratch.path(), symbols, rules, |sinks| {
            let (proofs, tries_every_rule) = (Proofs::default(), plan.is_whole);
            let bench = Bench {
                scratch,
                symbols,
                sink_for_check: &|name, harness| sinks.for_check(name, harness),
                rules,
                proofs,
                slots: JobSlots::new(self.threads),
                baselines,
                tries_every_rule,
            };
            let mut checks = self.check_tests(&plan.tests, &bench)?;
            checks.extend(self.check_loops(&plan.loops, &bench)?);
            anyhow::Ok(checks)
        });
        outputs.note_recording(recorded);
        let mut checks = checks?;
        if let Some(error) = resources::require_found(&rules.resources, &mut checks) {
            self.terminal.error(&crate::report::sentences::errors::explain(&error).reason);
        }
        checks.extend(plan.settled);
        checks.sort_by(|a, b| a.name.cmp(&b.name));
        if plan.is_whole && checks.iter().all(|check| check.verdict != Verdict::Error) {
            rules.unused().iter().for_each(|warning| self.terminal.warning(warning));
        }
        let partition = self
            .schedule
            .partition
            .map(|partition| Share { partition, selection: plan.fingerprint });
        Ok(Report { partition, ..Report::new(checks, self.start.elapsed()) })
    }

    /// Those that are `serial` come last, one at a time.
    fn each<'i, T: Sync, R: Send>(
        &self,
        items: &'i [T],
        threads: usize,
        is_serial: impl Fn(&T) -> bool,
        work: impl Fn(&&T) -> Result<R> + Sync,
    ) -> Result<Vec<(R, &'i T)>> {
        let (alone, together): (Vec<&T>, Vec<&T>) = items.iter().partition(|item| is_serial(item));
        let mut results = parallel::map(&together, threads, &work)?;
        results.extend(parallel::map(&alone, 1, &work)?);
        Ok(results.into_iter().zip(together.into_iter().chain(alone)).collect())
    }

    fn check_tests(&self, tests: &[Test], bench: &Bench) -> Result<Vec<Check>> {
        self.terminal.begin(tests.len() as u64);
        let finish = |checked: Checked, test: &Test| {
            let check = checked.finish(test, bench);
            self.terminal.verdict(&check);
            check
        };
        // One that awaits another's proof is finished last, so that the order does not decide its verdict.
        let check = |test: &&Test| {
            let check = || self.terminal.during(&test.full_name, || test::check(test, bench));
            let checked = bench.slots.with_slot(check)?;
            self.terminal.advance(false);
            Ok(if checked.awaiting.is_empty() { Ok(finish(checked, test)) } else { Err(checked) })
        };
        let threads =
            self.threads * if self.schedule.test_threads.is_some() { 1 } else { SLEEPERS };
        let results = self.each(tests, threads, |test| test.settings.serial, check)?.into_iter();
        Ok(results
            .map(|(result, test)| result.unwrap_or_else(|awaiting| finish(awaiting, test)))
            .collect())
    }

    fn check_loops(&self, loops: &[Loop], bench: &Bench) -> Result<Vec<Check>> {
        self.terminal.begin(loops.iter().map(Loop::steps).sum());
        let check = |plan: &&Loop| {
            let done = std::cell::Cell::new(0);
            let progress = || self.terminal.advance(done.replace(done.get() + 1) >= plan.steps());
            let check =
                self.terminal.during(&plan.name, || loops::check(plan, bench, &progress))?;
            self.terminal.verdict(&check);
            Ok(check)
        };
        Ok(self
            .each(loops, self.threads, |plan| plan.settings.serial, check)?
            .into_iter()
            .map(|(check, _)| check)
            .collect())
    }
}

fn is_ci() -> bool {
    std::env::var_os("CI")
        .is_some_and(|value| !["", "0", "false"].iter().any(|no| value.eq_ignore_ascii_case(no)))
}

fn extent(plan: &Plan) -> String {
    let binaries = plan.tests.chunk_by(|a, b| a.binary.target == b.binary.target).count();
    let tests = format!("{} in {}", count(plan.tests.len(), "test"), count(binaries, "binary"));
    match (plan.tests.len(), plan.loops.len()) {
        (_, 0) => tests,
        (0, loops) => count(loops, "loop"),
        (_, loops) => format!("{tests}, and {}", count(loops, "loop")),
    }
}

pub fn list(plan: &Plan, terminal: &Terminal) -> Status {
    let names =
        plan.tests.iter().map(|test| &test.full_name).chain(plan.loops.iter().map(|it| &it.name));
    // A reader such as `head` may stop early.
    let _ = std::io::stdout()
        .write_all(String::from_iter(names.map(|name| format!("{name}\n"))).as_bytes());
    plan.settled.iter().for_each(|check| terminal.verdict(check));
    Status::of(&plan.settled)
}
