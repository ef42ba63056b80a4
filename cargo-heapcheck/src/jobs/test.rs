//! `cargo heapcheck test`.

use std::io::Write;
use std::num::NonZeroUsize;
use std::time::Instant;

use anyhow::Result;

use crate::check::{Check, Verdict};
use crate::drive::proofs::Proofs;
use crate::drive::scratch::Scratch;
use crate::drive::test::{self, Bench, Checked};
use crate::observe::symbols::Symbols;
use crate::plan::binaries;
use crate::plan::cargo::Cargo;
use crate::plan::cli::TestOptions;
use crate::plan::config::Config;
use crate::plan::tests::{self, Plan, Test};
use crate::plan::workspace::Workspace;
use crate::quantity::count;
use crate::report::json::ReportFile;
use crate::report::terminal::Terminal;
use crate::status::{Status, usage};
use crate::system::parallel;

pub fn perform(options: &TestOptions, terminal: &Terminal) -> Result<Status> {
    let report = ReportFile::create(options.output.report.as_deref().filter(|_| !options.list))?;
    let cargo = Cargo { build: &options.build, output: &options.output };
    let workspace = Workspace::find(cargo)?;
    let config = Config::find(options.limits.config_file.as_deref(), &workspace.root)?;
    let threads = options
        .test_threads
        .or_else(|| std::thread::available_parallelism().ok())
        .map_or(1, NonZeroUsize::get);
    let built = binaries::build(cargo, &workspace, options)?;
    let start = Instant::now();
    let plan = tests::plan(&built, &workspace, &config, options, threads)?;
    plan.warnings.iter().for_each(|warning| terminal.warning(warning));
    if options.list {
        return Ok(list(&plan, terminal));
    }
    if plan.tests.is_empty() && plan.settled.iter().all(|check| check.verdict == Verdict::Skipped) {
        report.write(&plan.settled)?;
        return Err(usage(nothing_selected(&plan, options)));
    }
    terminal.status(
        "Checking",
        &format!(
            "{} in {}",
            count(plan.tests.len(), "test"),
            count(binaries_of(&plan.tests), "binary")
        ),
    );
    plan.settled.iter().for_each(|check| terminal.verdict(check));
    let mut checks = check_all(&plan.tests, &Symbols::new(&workspace.root), threads, terminal)?;
    checks.extend(plan.settled);
    checks.sort_by(|a, b| a.name.cmp(&b.name));
    terminal.conclude(&checks, &workspace.root, start.elapsed());
    report.write(&checks)?;
    Ok(Status::of(&checks))
}

fn binaries_of(tests: &[Test]) -> usize {
    tests.chunk_by(|a, b| a.binary.target == b.binary.target).count()
}

fn check_all(
    tests: &[Test],
    symbols: &Symbols,
    threads: usize,
    terminal: &Terminal,
) -> Result<Vec<Check>> {
    let bench = Bench { scratch: &Scratch::new()?, symbols, proofs: Proofs::default() };
    terminal.begin(tests.len());
    let finish = |checked: Checked, test: &Test| {
        let check = checked.finish(test, &bench);
        terminal.verdict(&check);
        check
    };
    // One that awaits another's proof is finished last, so that the order does not decide its verdict.
    let check = |test: &&Test| {
        let checked = terminal.during(&test.full_name, || test::check(test, &bench))?;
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

fn list(plan: &Plan, terminal: &Terminal) -> Status {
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
