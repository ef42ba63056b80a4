//! `cargo heapcheck test`.

use std::io::Write;
use std::num::NonZeroUsize;
use std::time::Instant;

use anyhow::Result;

use crate::check::{Check, Verdict};
use crate::drive::baseline::Mode;
use crate::drive::bench::Bench;
use crate::drive::proofs::Proofs;
use crate::drive::scratch::Scratch;
use crate::drive::test::{self, Checked};
use crate::observe::symbols::Symbols;
use crate::plan::binaries::{self, Built};
use crate::plan::cargo::Cargo;
use crate::plan::cli::TestOptions;
use crate::plan::config::Config;
use crate::plan::tests::{self, Plan, Test};
use crate::plan::workspace::Workspace;
use crate::quantity::count;
use crate::report::json::{Report, Share};
use crate::report::outputs::Outputs;
use crate::report::terminal::Terminal;
use crate::status::{Status, usage};
use crate::system::parallel;

pub fn perform(options: &TestOptions, terminal: &Terminal) -> Result<Status> {
    let outputs = if options.list { Outputs::default() } else { Outputs::create(&options.output)? };
    let suite = Suite::build(options, terminal)?;
    let plan = suite.plan()?;
    if options.list {
        return Ok(list(&plan, terminal));
    }
    let has_other_shares = options.partition.is_some() && plan.selected > 0;
    if plan.tests.is_empty()
        && plan.settled.iter().all(|it| it.verdict == Verdict::Skipped)
        && !has_other_shares
    {
        let message = nothing_selected(&plan, options);
        outputs.write(&Report::new(plan.settled, suite.start.elapsed()), &suite.workspace.root)?;
        return Err(usage(message));
    }
    let report = suite.check(plan, if is_ci() { Mode::Compare } else { Mode::Propose })?;
    let status = Status::of(&report.checks);
    outputs.conclude(&report, &suite.workspace.root, terminal, status)
}

fn is_ci() -> bool {
    std::env::var_os("CI")
        .is_some_and(|value| !["", "0", "false"].iter().any(|no| value.eq_ignore_ascii_case(no)))
}

/// The built tests of a workspace.
pub struct Suite<'a> {
    options: &'a TestOptions,
    terminal: &'a Terminal,
    pub workspace: Workspace,
    config: Config,
    pub built: Built,
    threads: usize,
    start: Instant,
}

impl<'a> Suite<'a> {
    pub fn build(options: &'a TestOptions, terminal: &'a Terminal) -> Result<Self> {
        let cargo = Cargo { build: &options.build, output: &options.output.appearance };
        let workspace = Workspace::find(cargo)?;
        let config = Config::find(options.limits.config_file.as_deref(), &workspace.root)?;
        let threads = options.test_threads.or_else(|| std::thread::available_parallelism().ok());
        let built = binaries::build(cargo, &workspace, options)?;
        let threads = threads.map_or(1, NonZeroUsize::get);
        Ok(Self { options, terminal, workspace, config, built, threads, start: Instant::now() })
    }

    pub fn plan(&self) -> Result<Plan<'_>> {
        let plan =
            tests::plan(&self.built, &self.workspace, &self.config, self.options, self.threads)?;
        plan.warnings.iter().for_each(|warning| self.terminal.warning(warning));
        Ok(plan)
    }

    pub fn check(&self, plan: Plan, baselines: Mode) -> Result<Report> {
        let (tests, binaries) =
            (count(plan.tests.len(), "test"), count(binaries_of(&plan.tests), "binary"));
        let share = self.options.partition.map(|it| format!(" ({it})")).unwrap_or_default();
        self.terminal.status("Checking", &format!("{tests} in {binaries}{share}"));
        plan.settled.iter().for_each(|check| self.terminal.verdict(check));
        let bench = Bench {
            scratch: Scratch::new()?,
            symbols: Symbols::new(&self.workspace.root),
            rules: &self.config.rules,
            proofs: Proofs::default(),
            baselines,
            tries_every_rule: plan.is_whole,
        };
        let mut checks = check_all(&plan.tests, &bench, self.threads, self.terminal)?;
        checks.extend(plan.settled);
        checks.sort_by(|a, b| a.name.cmp(&b.name));
        if plan.is_whole && checks.iter().all(|check| check.verdict != Verdict::Error) {
            bench.rules.unused().iter().for_each(|warning| self.terminal.warning(warning));
        }
        let partition = self
            .options
            .partition
            .map(|partition| Share { partition, selection: plan.fingerprint });
        Ok(Report { partition, ..Report::new(checks, self.start.elapsed()) })
    }
}

fn binaries_of(tests: &[Test]) -> usize {
    tests.chunk_by(|a, b| a.binary.target == b.binary.target).count()
}

fn check_all(
    tests: &[Test],
    bench: &Bench,
    threads: usize,
    terminal: &Terminal,
) -> Result<Vec<Check>> {
    terminal.begin(tests.len());
    let finish = |checked: Checked, test: &Test| {
        let check = checked.finish(test, bench);
        terminal.verdict(&check);
        check
    };
    // One that awaits another's proof is finished last, so that the order does not decide its verdict.
    let check = |test: &&Test| {
        let checked = terminal.during(&test.full_name, || test::check(test, bench))?;
        Ok(if checked.awaiting.is_empty() { Ok(finish(checked, test)) } else { Err(checked) })
    };
    let (alone, together): (Vec<&Test>, Vec<&Test>) =
        tests.iter().partition(|test| test.settings.serial);
    let mut results = parallel::map(&together, threads, check)?;
    results.extend(parallel::map(&alone, 1, check)?);
    let results = results.into_iter().zip(together.into_iter().chain(alone));
    Ok(results
        .map(|(result, test)| result.unwrap_or_else(|awaiting| finish(awaiting, test)))
        .collect())
}

pub fn list(plan: &Plan, terminal: &Terminal) -> Status {
    let names: String = plan.tests.iter().map(|test| format!("{}\n", test.full_name)).collect();
    // A reader such as `head` may stop early.
    let _ = std::io::stdout().write_all(names.as_bytes());
    plan.settled.iter().for_each(|check| terminal.verdict(check));
    Status::of(&plan.settled)
}

fn nothing_selected(plan: &Plan, options: &TestOptions) -> String {
    let help = match plan.settled.first() {
        Some(check) if check.reason == "ignored" => format!("`{}` is ignored; add --include-ignored", check.name),
        Some(check) => format!("`{}` is skipped: {}", check.name, check.reason),
        None if options.filter.patterns.is_empty() && options.filter.skip.is_empty() && !options.filter.ignored => {
            "the selected targets have no tests (doctests are not checked); try --workspace or --all-features".to_owned()
        }
        None => "no test matches the filters; `cargo heapcheck --list` shows the names".to_owned(),
    };
    format!("no check was selected\nhelp: {help}")
}
