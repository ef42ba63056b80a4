//! Checks the tests and loops of a plan, several at once.

use std::cell::Cell;
use std::io::Write;
use std::num::NonZeroUsize;
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use anyhow::Result;

use super::checker::{Checker, Reference};
use super::cli::{ExecutionFlags, Limits, RecordOptions};
use super::record::Recording;
use crate::drive::{Concurrency, Event, Scratch, Session};
use crate::judge::base::Base;
use crate::judge::{self, Assessment};
use crate::model::baseline::BaselineMode;
use crate::model::checks::{LoopCheck, NotRun, Planned, TestCheck};
use crate::model::error::usage;
use crate::model::idle::IdleProbe;
use crate::model::outcome::Outcome;
use crate::model::settings::Settings;
use crate::model::status::Status;
use crate::model::std_internals;
use crate::model::units::count;
use crate::model::verdict::Verdict;
use crate::observe::symbols::Symbols;
use crate::os::parallel;
use crate::plan::binaries::Built;
use crate::plan::cargo::Cargo;
use crate::plan::config::Config;
use crate::plan::project_config;
use crate::plan::selection::Plan;
use crate::plan::threads;
use crate::plan::workspace::Workspace;
use crate::report;
use crate::report::json::{Report, ReportPartition};
use crate::report::outputs::Outputs;
use crate::report::schema::Check;
use crate::report::sentences::{errors, warnings};
use crate::report::terminal::Terminal;

/// Without a limit on threads, so many tests per processor may run while most of them sleep.
const SLEEPERS: usize = 8;

/// So many may on any machine, since waiting takes no processor.
const LEAST_SLEEPERS: usize = 32;

pub struct Suite<'a> {
    pub execution: &'a ExecutionFlags,
    pub terminal: &'a Terminal,
    pub workspace: Option<Workspace>,
    pub config: Config,
    /// The most checks at once, if the user has set that.
    pub thread_limit: Option<NonZeroUsize>,
    /// Whether a flag asks for what the tests print.
    pub shows_output: bool,
    pub start: Instant,
}

impl<'a> Suite<'a> {
    pub fn new(
        workspace: Option<Workspace>,
        limits: &Limits,
        execution: &'a ExecutionFlags,
        terminal: &'a Terminal,
    ) -> Result<Self> {
        let config = project_config::read(limits.config_file.as_deref(), workspace.as_ref())?;
        let thread_limit = threads::limit(execution.test_threads, &Built::default())?;
        Ok(Self {
            execution,
            terminal,
            workspace,
            config,
            thread_limit,
            shows_output: false,
            start: Instant::now(),
        })
    }

    /// Returns how many checks may work at once.
    pub fn threads(&self) -> usize {
        let threads = self.thread_limit.or_else(|| std::thread::available_parallelism().ok());
        threads.map_or(1, NonZeroUsize::get)
    }

    /// Loops need no Cargo project.
    pub fn without_tests(
        cargo: &Cargo,
        limits: &Limits,
        execution: &'a ExecutionFlags,
        terminal: &'a Terminal,
    ) -> Result<Self> {
        let workspace = Workspace::find_if_any(cargo)?;
        Self::new(workspace, limits, execution, terminal)
    }

    /// Where relative source paths start.
    pub fn root(&self) -> &Path {
        self.workspace.as_ref().map_or(&self.config.folder, |workspace| &workspace.root)
    }

    /// `otherwise` is the message for a plan with nothing to do.
    pub fn check_and_report(
        &self,
        plan: Plan,
        base: Option<&Base>,
        mut outputs: Outputs,
        otherwise: &str,
    ) -> Result<Status> {
        let has_other_shares = self.execution.partition.is_some() && plan.selected > 0;
        if plan.is_empty() && !plan.not_run.iter().any(NotRun::is_error) && !has_other_shares {
            let message = match plan.not_run.first() {
                Some(NotRun { name, why: Ok(skip), .. }) => warnings::only_skipped(name, skip),
                _ => otherwise.to_owned(),
            };
            outputs.write(&Report::new(not_run(&plan), self.start.elapsed()), self.root())?;
            return Err(usage(message));
        }
        let baselines = if is_ci() { BaselineMode::Compare } else { BaselineMode::Propose };
        let reference = base.map_or(Reference::Baselines(baselines), Reference::Base);
        let report = self.check(plan, reference, &mut outputs)?;
        outputs.conclude(&report, self.root(), self.terminal, status(&report.checks))
    }

    pub fn check(&self, plan: Plan, reference: Reference, outputs: &mut Outputs) -> Result<Report> {
        let recording = Recording::create(&self.execution.record)?;
        let share = self.execution.partition.map(|share| format!(" ({share})")).unwrap_or_default();
        self.terminal.status("Checking", &format!("{}{share}", extent(&plan)));
        let not_run = not_run(&plan);
        for check in &not_run {
            self.terminal.verdict(check);
        }
        let rules = &self.config.rules;
        let (scratch, symbols) =
            (Scratch::new(&rules.resources.functions)?, Symbols::new(self.root()));
        let prober = idle_probe(&symbols);
        let finished = Mutex::default();
        let (checked, recorded) = recording.during(scratch.path(), &symbols, rules, |sinks| {
            let checker = Checker {
                session: Session::new(&scratch, &symbols, self.concurrency(), prober.as_deref()),
                rules,
                sinks,
                reference,
                tries_every_rule: plan.is_whole,
                used: Mutex::default(),
            };
            self.check_tests(&plan.tests, &checker, &finished)?;
            self.check_loops(&plan.loops, &checker, &finished)?;
            anyhow::Ok(parallel::lock(&checker.used).clone())
        });
        outputs.note_recording(recorded);
        let mut outcomes = std::mem::take(&mut *parallel::lock(&finished));
        let used = match checked {
            Ok(used) => used,
            Err(error) => {
                self.show_unfinished(outcomes, plan.tests.len() + plan.loops.len());
                return Err(error);
            }
        };
        if let Some(error) = judge::suite::require_declared_functions(rules, &used, &mut outcomes) {
            self.terminal.error(&errors::explain(&error).reason);
        }
        let mut checks = Vec::from_iter(outcomes.into_iter().map(report::check).chain(not_run));
        checks.sort_by(|a, b| a.name.cmp(&b.name));
        if plan.is_whole && checks.iter().all(|check| check.verdict != Verdict::Error) {
            for rule in rules.unused(&used) {
                self.terminal.warning(&warnings::unused_rule(&rule));
            }
        }
        let partition = self
            .execution
            .partition
            .map(|partition| ReportPartition { partition, selection: plan.fingerprint });
        Ok(Report { partition, ..Report::new(checks, self.start.elapsed()) })
    }

    /// Does `work` for each check of another revision, whose sources are below `root`, and shows only
    /// the progress.
    pub fn for_each_check<T: Send>(
        &self,
        plan: &Plan,
        root: &Path,
        reference: Reference,
        work: impl Fn(&Checker, Planned) -> Result<T> + Sync,
    ) -> Result<Vec<T>> {
        let rules = &self.config.rules;
        let (scratch, symbols) = (Scratch::new(&rules.resources.functions)?, Symbols::new(root));
        let checks = Vec::from_iter(plan.checks());
        self.terminal.begin(checks.len() as u64);
        let results = Mutex::new(Vec::new());
        let (done, _) = Recording::create(&RecordOptions::default())?.during(
            scratch.path(),
            &symbols,
            rules,
            |sinks| {
                let session = Session::new(&scratch, &symbols, self.concurrency(), None);
                let checker = Checker {
                    session,
                    rules,
                    sinks,
                    reference,
                    tries_every_rule: false,
                    used: Mutex::default(),
                };
                let run = |&&check: &&Planned| {
                    let result = checker.session.slots.with_slot(|| {
                        self.terminal.during(check.name(), || work(&checker, check))
                    })?;
                    self.terminal.advance();
                    parallel::lock(&results).push(result);
                    Ok(())
                };
                in_parallel(
                    &checks,
                    self.concurrency().started,
                    |check| check.settings().serial,
                    run,
                )
            },
        );
        self.terminal.end_progress();
        done.map(|()| std::mem::take(&mut *parallel::lock(&results)))
    }

    /// Shows what the checks that have finished have found, when the others are not going to.
    fn show_unfinished(&self, outcomes: Vec<Outcome>, planned: usize) {
        let mut checks = Vec::from_iter(outcomes.into_iter().map(report::check));
        checks.sort_by(|a, b| a.name.cmp(&b.name));
        if !checks.is_empty() {
            self.terminal.conclude(&checks, self.root(), self.start.elapsed(), Status::Unmeasured);
            self.terminal.warning(&warnings::unfinished(planned - checks.len(), planned));
        }
    }

    fn concurrency(&self) -> Concurrency {
        let working = self.threads();
        let with_sleepers = LEAST_SLEEPERS.max(working * SLEEPERS);
        let started = if self.thread_limit.is_some() { working } else { with_sleepers };
        Concurrency { working, started }
    }

    /// Gives a check its final verdict, shows that, and adds it to those that have `finished`.
    fn conclude(
        &self,
        assessment: Assessment,
        settings: &Settings,
        finished: &Mutex<Vec<Outcome>>,
    ) {
        let outcome = assessment.conclude(&settings.deny);
        self.terminal.verdict(&report::check(outcome.clone()));
        parallel::lock(finished).push(outcome);
    }

    fn check_tests(
        &self,
        tests: &[TestCheck],
        checker: &Checker,
        finished: &Mutex<Vec<Outcome>>,
    ) -> Result<()> {
        self.terminal.begin(tests.len() as u64);
        let check = |test: &&TestCheck| {
            let notify = |event| self.show_output(test, event);
            let assess =
                || self.terminal.during(&test.name, || checker.check(Planned::Test(test), &notify));
            let assessment = checker.session.slots.with_slot(assess)?;
            self.terminal.advance();
            self.conclude(assessment, &test.settings, finished);
            Ok(())
        };
        in_parallel(tests, self.concurrency().started, |test| test.settings.serial, check)
    }

    /// Shows what a test has printed, if a flag or libtest's variable asks for that.
    fn show_output(&self, test: &TestCheck, event: Event) {
        let variable = test.binary.launch.variable("RUST_TEST_NOCAPTURE");
        if let Event::Output(output) = event
            && (self.shows_output || variable.is_some_and(|value| value != "0"))
        {
            self.terminal.test_output(&test.name, std_internals::printed_by_test(&output));
        }
    }

    fn check_loops(
        &self,
        loops: &[LoopCheck],
        checker: &Checker,
        finished: &Mutex<Vec<Outcome>>,
    ) -> Result<()> {
        self.terminal.begin(loops.iter().map(LoopCheck::steps).sum());
        let check = |check: &&LoopCheck| {
            let done = Cell::new(0);
            let on_step = |_: Event| {
                if done.replace(done.get() + 1) >= check.steps() {
                    self.terminal.lengthen();
                }
                self.terminal.advance();
            };
            let assessment = self
                .terminal
                .during(&check.name, || checker.check(Planned::Loop(check), &on_step))?;
            self.conclude(assessment, &check.settings, finished);
            Ok(())
        };
        in_parallel(loops, self.threads(), |check| check.settings.serial, check)
    }
}

/// Does `work` for each item. Those that are serial come last, one at a time.
fn in_parallel<T: Sync>(
    items: &[T],
    threads: usize,
    is_serial: impl Fn(&T) -> bool,
    work: impl Fn(&&T) -> Result<()> + Sync,
) -> Result<()> {
    let (alone, together): (Vec<&T>, Vec<&T>) = items.iter().partition(|item| is_serial(item));
    parallel::map(&together, threads, &work)?;
    parallel::map(&alone, 1, &work)?;
    Ok(())
}

pub fn status(checks: &[Check]) -> Status {
    judge::suite::status(checks.iter().map(|check| check.verdict))
}

fn not_run(plan: &Plan) -> Vec<Check> {
    plan.not_run.iter().map(|check| report::check(judge::suite::not_run(check))).collect()
}

#[cfg(feature = "probe")]
fn idle_probe(symbols: &Symbols) -> Option<Box<dyn IdleProbe + '_>> {
    Some(Box::new(crate::probe::idle::Prober { symbols }))
}

#[cfg(not(feature = "probe"))]
fn idle_probe(_: &Symbols) -> Option<Box<dyn IdleProbe + '_>> {
    None
}

fn is_ci() -> bool {
    std::env::var_os("CI")
        .is_some_and(|value| !["", "0", "false"].iter().any(|no| value.eq_ignore_ascii_case(no)))
}

pub fn extent(plan: &Plan) -> String {
    let binaries = plan.tests.chunk_by(|a, b| Arc::ptr_eq(&a.binary, &b.binary)).count();
    let tests = format!("{} in {}", count(plan.tests.len(), "test"), count(binaries, "binary"));
    match (plan.tests.len(), plan.loops.len()) {
        (_, 0) => tests,
        (0, loops) => count(loops, "loop"),
        (_, loops) => format!("{tests}, and {}", count(loops, "loop")),
    }
}

pub fn list(plan: &Plan, terminal: &Terminal) -> Status {
    let names =
        plan.tests.iter().map(|test| &test.name).chain(plan.loops.iter().map(|check| &check.name));
    // A reader such as `head` may stop early.
    let _ = std::io::stdout()
        .write_all(String::from_iter(names.map(|name| format!("{name}\n"))).as_bytes());
    show_not_run(plan, terminal)
}

/// Shows the checks that would not be run, and returns the status that they amount to.
pub fn show_not_run(plan: &Plan, terminal: &Terminal) -> Status {
    let not_run = not_run(plan);
    for check in &not_run {
        terminal.verdict(check);
    }
    status(&not_run)
}
