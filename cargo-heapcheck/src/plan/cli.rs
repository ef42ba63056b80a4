//! The command line.

use std::ffi::OsString;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Duration;

use clap::error::ErrorKind;
use clap::{Args, ColorChoice, CommandFactory, Parser, Subcommand};

use super::partition::Partition;
use crate::check::Cause;
use crate::quantity::{Bytes, Iteration, parse_duration};

const AFTER_HELP: &str = "\
Each test runs many times in one process, side effects included.

Exit status: 0 no check failed, 1 a check failed, 2 wrong command line or configuration, 3 something could not be measured.";

/// Finds memory that grows in your tests, and the line that keeps it
#[derive(Parser)]
#[command(name = "cargo-heapcheck", bin_name = "cargo heapcheck", version, after_help = AFTER_HELP)]
#[command(args_conflicts_with_subcommands = true)]
struct Cli {
    #[command(subcommand)]
    job: Option<Job>,
    #[command(flatten)]
    checks: TestOptions,
}

#[derive(Subcommand)]
pub enum Job {
    /// Repeat each test, and judge whether its memory grows
    #[command(after_help = AFTER_HELP)]
    Test(TestOptions),
    /// Run a program once, and show what is live when each of its processes ends
    Run(RunOptions),
    /// Measure the checks that have `baseline = true`, and write their baselines
    Accept(AcceptOptions),
    /// Give one verdict from the reports of several partitions
    Merge(MergeOptions),
    /// Write a heapcheck.toml to start from
    Init(InitOptions),
}

impl Job {
    pub fn appearance(&self) -> &Appearance {
        match self {
            Self::Test(options) => &options.output.appearance,
            Self::Run(options) => &options.output.appearance,
            Self::Accept(options) => &options.checks.output.appearance,
            Self::Merge(options) => &options.output.appearance,
            Self::Init(options) => &options.appearance,
        }
    }
}

#[derive(Args)]
pub struct AcceptOptions {
    /// Also remove the baselines of checks that no longer exist
    #[arg(long)]
    pub prune: bool,
    #[command(flatten)]
    pub checks: TestOptions,
}

#[derive(Args)]
pub struct MergeOptions {
    /// The files that --report wrote
    #[arg(value_name = "REPORT", required = true)]
    pub reports: Vec<PathBuf>,
    #[command(flatten)]
    pub output: OutputOptions,
}

#[derive(Args)]
pub struct InitOptions {
    /// Also write a workflow for GitHub Actions
    #[arg(long, aliases = ["ci", "github"])]
    pub workflow: bool,
    /// The path of Cargo.toml
    #[arg(long, value_name = "PATH")]
    pub manifest_path: Option<String>,
    #[command(flatten)]
    pub appearance: Appearance,
}

#[derive(Args)]
pub struct TestOptions {
    #[command(flatten)]
    pub filter: Filter,
    /// Print the names of the selected checks, and run none
    #[arg(long)]
    pub list: bool,
    /// Check one of N shares of the selection: hash:M/N or slice:M/N, as in nextest
    #[arg(long, value_name = "SHARE")]
    pub partition: Option<Partition>,
    /// How many tests to check at once [default: the number of processors]
    #[arg(long, value_name = "N", env = "RUST_TEST_THREADS", hide_env_values = true)]
    pub test_threads: Option<NonZeroUsize>,
    #[command(flatten)]
    pub limits: Limits,
    #[command(flatten)]
    pub output: OutputOptions,
    #[command(flatten)]
    pub packages: Packages,
    #[command(flatten)]
    pub targets: Targets,
    #[command(flatten)]
    pub build: Build,
}

#[derive(Args)]
pub struct RunOptions {
    /// The program and its arguments; with --bin or --example, the arguments alone
    #[arg(value_name = "CMD", trailing_var_arg = true, required_unless_present_any = ["bin", "example"])]
    pub command: Vec<OsString>,
    /// Build and run this binary of the workspace
    #[arg(long, value_name = "NAME", conflicts_with = "example")]
    pub bin: Option<String>,
    /// Build and run this example of the workspace
    #[arg(long, value_name = "NAME")]
    pub example: Option<String>,
    /// The package that has the binary or example
    #[arg(short, long, value_name = "SPEC")]
    pub package: Option<String>,
    /// How long to wait for processes that outlive the first [default: 30s]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    pub time: Option<Duration>,
    /// Read types and allowed sites from this file, in place of the nearest heapcheck.toml
    #[arg(long, value_name = "FILE")]
    pub config_file: Option<PathBuf>,
    #[command(flatten)]
    pub budgets: BudgetFlags,
    #[command(flatten)]
    pub output: OutputOptions,
    #[command(flatten)]
    pub build: Build,
}

#[derive(Args)]
#[command(next_help_heading = "Budgets for each process")]
pub struct BudgetFlags {
    /// The most bytes that may be live at its end
    #[arg(long, value_name = "SIZE")]
    pub live: Option<Bytes>,
    /// The most bytes that may be live at once
    #[arg(long, value_name = "SIZE")]
    pub peak: Option<Bytes>,
    /// The most bytes that it may request
    #[arg(long, value_name = "SIZE")]
    pub allocated: Option<Bytes>,
    /// The most blocks that it may request
    #[arg(long, value_name = "N")]
    pub allocations: Option<u64>,
    #[arg(long, hide = true, value_name = "SIZE", value_parser = no_growth)]
    growth: Option<Bytes>,
}

fn no_growth(_: &str) -> Result<Bytes, &'static str> {
    Err("growth is per iteration, and a run has only one; --live limits what it keeps")
}

#[derive(Args, Default)]
pub struct Filter {
    /// Check only tests whose name contains one of these
    #[arg(value_name = "FILTER")]
    pub patterns: Vec<String>,
    /// Match filters against whole names
    #[arg(long)]
    pub exact: bool,
    /// Leave out tests whose name contains this
    #[arg(long, value_name = "FILTER")]
    pub skip: Vec<String>,
    /// Check only ignored tests
    #[arg(long, conflicts_with = "include_ignored")]
    pub ignored: bool,
    /// Check ignored tests as well
    #[arg(long)]
    pub include_ignored: bool,
}

#[derive(Args, Default)]
#[command(next_help_heading = "Judging")]
pub struct Limits {
    /// Read settings from this file, in place of the workspace's heapcheck.toml
    #[arg(long, value_name = "FILE")]
    pub config_file: Option<PathBuf>,
    /// The most that a growing check may spend on further iterations [default: 30s]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    pub time: Option<Duration>,
    /// The most iterations of one check [default: 65536]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(Iteration).range(1..=1 << 30))]
    pub max_iterations: Option<Iteration>,
    /// Fail checks that are inconclusive for this cause
    #[arg(long, value_name = "CAUSE", value_delimiter = ',')]
    pub deny: Vec<Cause>,
}

#[derive(Args)]
#[command(next_help_heading = "Output")]
pub struct OutputOptions {
    /// Write the results to this file as JSON
    #[arg(long, value_name = "FILE")]
    pub report: Option<PathBuf>,
    /// Write the results to this file as JUnit XML
    #[arg(long, value_name = "FILE")]
    pub junit: Option<PathBuf>,
    /// Write a summary to this file as Markdown
    #[arg(long, value_name = "FILE")]
    pub summary: Option<PathBuf>,
    #[command(flatten)]
    pub appearance: Appearance,
}

#[derive(Args)]
#[command(next_help_heading = "Output")]
pub struct Appearance {
    /// When to use colours
    #[arg(
        long,
        value_name = "WHEN",
        env = "CARGO_TERM_COLOR",
        hide_env_values = true,
        default_value = "auto"
    )]
    pub color: ColorChoice,
    /// Show only failures, errors and the summary
    #[arg(short, long, conflicts_with = "verbose")]
    pub quiet: bool,
    /// Show every check, whole stacks, and why tests cannot repeat; twice, cargo's commands too
    #[arg(short, long, action = clap::ArgAction::Count)]
    pub verbose: u8,
}

#[derive(Args, Default)]
#[command(next_help_heading = "Package selection")]
pub struct Packages {
    /// Check this package
    #[arg(short, long, value_name = "SPEC")]
    pub package: Vec<String>,
    /// Check all packages of the workspace
    #[arg(long, alias = "all")]
    pub workspace: bool,
    /// Leave this package out
    #[arg(long, value_name = "SPEC", requires = "workspace")]
    pub exclude: Vec<String>,
}

#[derive(Args, Default)]
#[command(next_help_heading = "Target selection")]
pub struct Targets {
    /// Check the library's tests
    #[arg(long)]
    pub lib: bool,
    /// Check this binary's tests
    #[arg(long, value_name = "NAME")]
    pub bin: Vec<String>,
    /// Check the tests of all binaries
    #[arg(long)]
    pub bins: bool,
    /// Check this example's tests
    #[arg(long, value_name = "NAME")]
    pub example: Vec<String>,
    /// Check the tests of all examples
    #[arg(long)]
    pub examples: bool,
    /// Check this test target
    #[arg(long, value_name = "NAME")]
    pub test: Vec<String>,
    /// Check all targets that have `test = true`
    #[arg(long)]
    pub tests: bool,
    /// Check this bench target's tests
    #[arg(long, value_name = "NAME")]
    pub bench: Vec<String>,
    /// Check the tests of all targets that have `bench = true`
    #[arg(long)]
    pub benches: bool,
    /// Check the tests of all targets
    #[arg(long)]
    pub all_targets: bool,
}

#[derive(Args, Default)]
#[command(next_help_heading = "Building")]
pub struct Build {
    /// Features to activate, separated by spaces or commas
    #[arg(short = 'F', long, value_name = "FEATURES")]
    pub features: Vec<String>,
    /// Activate all features
    #[arg(long)]
    pub all_features: bool,
    /// Do not activate the `default` feature
    #[arg(long)]
    pub no_default_features: bool,
    /// Build with the release profile
    #[arg(short, long, conflicts_with = "profile")]
    pub release: bool,
    /// Build with this profile
    #[arg(long, value_name = "NAME")]
    pub profile: Option<String>,
    /// Build for this target
    #[arg(long, value_name = "TRIPLE")]
    pub target: Option<String>,
    /// The folder for build products
    #[arg(long, value_name = "DIRECTORY")]
    pub target_dir: Option<String>,
    /// The path of Cargo.toml
    #[arg(long, value_name = "PATH")]
    pub manifest_path: Option<String>,
    /// Require Cargo.lock to stay as it is
    #[arg(long)]
    pub locked: bool,
    /// Do not use the network
    #[arg(long)]
    pub offline: bool,
    /// Both --locked and --offline
    #[arg(long)]
    pub frozen: bool,
    /// How many build jobs to run at once
    #[arg(short, long, value_name = "N", allow_negative_numbers = true)]
    pub jobs: Option<String>,
    /// Override one of cargo's configuration values
    #[arg(long, value_name = "KEY=VALUE|PATH")]
    pub config: Vec<String>,
    /// One of nightly cargo's unstable flags
    #[arg(short = 'Z', value_name = "FLAG")]
    pub unstable: Vec<String>,
}

/// Parses the whole command line, the program's name included.
pub fn parse(mut words: Vec<OsString>) -> Result<Job, clap::Error> {
    // Cargo passes the subcommand's name on.
    if words.get(1).is_some_and(|word| word == "heapcheck") {
        words.remove(1);
    }
    // In `cargo test -- --ignored` the dashes divide cargo's flags from libtest's. Here both are ours.
    let dashes = words.iter().position(|word| word == "--");
    let before_dashes = words[..dashes.unwrap_or(words.len())].to_vec();
    if let Some(dashes) = dashes.filter(|_| words.get(1).is_none_or(|word| word != "run")) {
        words.remove(dashes);
    }
    let cli = Cli::try_parse_from(words)?;
    let is_misplaced_job = |word: &&String| {
        Cli::command().find_subcommand(word).is_some()
            && before_dashes.iter().any(|given| given == word.as_str())
    };
    if let Some(job) = cli.checks.filter.patterns.iter().find(is_misplaced_job) {
        let message = format!(
            "`{job}` must come first, as in `cargo heapcheck {job} [OPTIONS]`; to use it as a filter, put `--` before it"
        );
        return Err(Cli::command().error(ErrorKind::InvalidSubcommand, message));
    }
    Ok(cli.job.unwrap_or(Job::Test(cli.checks)))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parsed(line: &str) -> Result<Job, clap::Error> {
        parse(line.split(' ').map(OsString::from).collect())
    }

    #[test]
    fn libtests_flags_may_follow_two_dashes() {
        let Ok(Job::Test(options)) = parsed("cargo-heapcheck heapcheck --lib -- --ignored run")
        else {
            panic!()
        };
        assert!(options.targets.lib && options.filter.ignored);
        assert_eq!(options.filter.patterns, ["run"]);
    }

    #[test]
    fn a_programs_flags_are_its_own() {
        let Ok(Job::Run(options)) = parsed("cargo-heapcheck run -q -- ls -v -- x") else {
            panic!()
        };
        assert_eq!(options.command, ["ls", "-v", "--", "x"]);
    }

    #[test]
    fn a_subcommand_after_a_flag_is_not_taken_for_a_filter() {
        let error = parsed("cargo-heapcheck -q test").err().unwrap();
        assert!(error.to_string().contains("`test` must come first"), "{error}");
    }
}
