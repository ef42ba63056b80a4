//! Declares the groups of flags that are heapcheck's own, and turns them into plain options.

use std::num::{NonZeroU16, NonZeroU32, NonZeroUsize};
use std::path::PathBuf;
use std::time::Duration;

use clap::builder::PossibleValue;
use clap::{ArgGroup, Args, ColorChoice, ValueEnum};

use super::flag_list::FlagList;
use crate::model::budget::{Budget, Budgets};
use crate::model::partition::Partition;
use crate::model::settings::{Denial, MOST_ITERATIONS};
use crate::model::units::{Bytes, Figure, Iteration, parse_duration};
use crate::plan::filter::{Filter, IgnoredTests};
use crate::plan::settings::Overrides;
use crate::plan::variables;
use crate::report::outputs::OutputPaths;
use crate::report::terminal::TerminalOptions;

#[derive(Args)]
pub struct ExecutionFlags {
    /// Print the names of the selected checks, and run none
    #[arg(long)]
    pub list: bool,
    /// Build what the selected checks need, and run none
    #[arg(long, conflicts_with = "list")]
    pub no_run: bool,
    /// Go on after a check has failed, as heapcheck always does
    #[arg(long)]
    pub no_fail_fast: bool,
    /// Measure the same checks where HEAD has branched off from this git revision, and fail only what has become worse
    #[arg(long, value_name = "REV")]
    pub base: Option<String>,
    /// Check one of N shares of the selection: hash:M/N or slice:M/N, as in nextest
    #[arg(long, value_name = "SHARE")]
    pub partition: Option<Partition>,
    /// How many checks to run at once [default: RUST_TEST_THREADS, also from cargo's `[env]`, or else the number of processors]
    #[arg(long, value_name = "N")]
    pub test_threads: Option<NonZeroUsize>,
    #[command(flatten)]
    pub record: RecordOptions,
}

#[derive(Args, Default)]
pub struct RecordOptions {
    /// Record every allocation in this file, for `show`, `serve`, `sql` and `export`
    #[arg(long, value_name = "FILE", help_heading = "Recording")]
    pub record: Option<PathBuf>,
    /// Keep only sums of the allocations that live less long than this [default: 1ms, rising to 100ms as the file grows]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration, requires = "record", help_heading = "Recording")]
    pub record_threshold: Option<Duration>,
    /// Also record what is in the blocks of each snapshot, which may be secrets
    #[arg(long, requires = "record", help_heading = "Recording")]
    pub record_contents: bool,
}

#[derive(Args)]
pub struct FilterFlags {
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

#[derive(Args)]
#[command(next_help_heading = "Output")]
pub struct HarnessFlags {
    /// Show what each test prints in its first iteration
    #[arg(long, visible_alias = "nocapture")]
    pub no_capture: bool,
    /// The same as --no-capture
    #[arg(long)]
    pub show_output: bool,
    /// As in libtest; `terse` is the same as --quiet
    #[arg(long, value_name = "FORMAT")]
    pub format: Option<HarnessFormat>,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum HarnessFormat {
    Pretty,
    Terse,
}

#[derive(Args)]
#[command(next_help_heading = "Judging")]
pub struct Limits {
    /// Read settings from this file, in place of the workspace's heapcheck.toml
    #[arg(long, value_name = "FILE")]
    pub config_file: Option<PathBuf>,
    /// The most that a growing check may spend on further iterations [default: 30s, or up to 5min for steady growth]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    pub time: Option<Duration>,
    /// Pass no check before this many iterations
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(Iteration).range(1..=i64::from(MOST_ITERATIONS)))]
    pub min_iterations: Option<Iteration>,
    /// The most iterations of one check [default: 65536]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(Iteration).range(1..=i64::from(MOST_ITERATIONS)))]
    pub max_iterations: Option<Iteration>,
    /// Fail checks that are inconclusive for this cause, lose blocks in a single run, or have this warning
    #[arg(long, value_name = "CAUSE", value_delimiter = ',')]
    pub deny: Vec<Denial>,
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
        default_value = "auto",
        overrides_with = "color"
    )]
    pub color: ColorChoice,
    /// Show only failures, errors and the summary
    #[arg(short, long, conflicts_with = "verbose", overrides_with = "quiet")]
    pub quiet: bool,
    /// Show every check, whole stacks, and why tests cannot repeat; twice, cargo's commands too
    #[arg(short, long, action = clap::ArgAction::Count)]
    pub verbose: u8,
}

#[derive(Args)]
#[command(next_help_heading = "A loop without a file")]
#[command(group(ArgGroup::new("details").multiple(true).requires("start").args([
    "step", "ready_output", "ready_command", "ready_port", "warmup", "iterations", "settle",
    "growth", "live", "peak", "allocated", "allocations",
])))]
pub struct LoopFlags {
    /// A shell command that starts a process to watch; several are started in order
    #[arg(long, value_name = "CMD", requires = "step")]
    pub start: Vec<String>,
    /// The shell command to repeat
    #[arg(long, value_name = "CMD")]
    pub step: Option<String>,
    /// The last process is ready when its output matches; named groups become variables
    #[arg(long, value_name = "REGEX", value_parser = variables::output_pattern)]
    pub ready_output: Option<regex::Regex>,
    /// It is ready when this command succeeds
    #[arg(long, value_name = "CMD")]
    pub ready_command: Option<String>,
    /// It is ready when this port, or $HEAPCHECK_PORT, accepts connections
    #[arg(long, value_name = "PORT")]
    pub ready_port: Option<Option<NonZeroU16>>,
    /// Steps that are not judged [default: 10]
    #[arg(long, value_name = "N")]
    pub warmup: Option<Iteration>,
    /// Steps that always run after those [default: 200]
    #[arg(long, value_name = "N")]
    pub iterations: Option<NonZeroU32>,
    /// How long nothing must allocate before a sample is taken [default: 30ms]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    pub settle: Option<Duration>,
    #[command(flatten)]
    pub budgets: BudgetFlags,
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
    /// The most live bytes that it may gain per iteration of a loop, or per hour of a watch
    #[arg(long, value_name = "SIZE")]
    pub growth: Option<Bytes>,
    /// The most resident memory that it may have at its end
    #[arg(long, value_name = "SIZE")]
    pub resident: Option<Bytes>,
}

impl ExecutionFlags {
    /// Returns whether the command is going to have results.
    pub fn runs_checks(&self) -> bool {
        !self.list && !self.no_run
    }
}

impl FilterFlags {
    pub fn filter(&self) -> Filter {
        let ignored = if self.ignored {
            IgnoredTests::Only
        } else if self.include_ignored {
            IgnoredTests::Include
        } else {
            IgnoredTests::Skip
        };
        Filter {
            patterns: self.patterns.clone(),
            skip: self.skip.clone(),
            exact: self.exact,
            ignored,
        }
    }
}

impl Limits {
    pub fn overrides(&self) -> Overrides {
        let flags = FlagList::default()
            .values("--config-file", self.config_file.as_ref().map(|path| path.display()))
            .values("--time", self.time.map(humantime::format_duration))
            .values("--min-iterations", self.min_iterations)
            .values("--max-iterations", self.max_iterations)
            .values("--deny", self.deny.iter().map(|denial| denial.name()))
            .into_words();
        Overrides {
            time: self.time,
            min_iterations: self.min_iterations,
            max_iterations: self.max_iterations,
            deny: self.deny.clone(),
            shows_figures: false,
            flags,
        }
    }
}

impl OutputOptions {
    pub fn paths(&self) -> OutputPaths<'_> {
        OutputPaths {
            report: self.report.as_deref(),
            junit: self.junit.as_deref(),
            summary: self.summary.as_deref(),
        }
    }
}

impl Appearance {
    pub fn terminal(&self) -> TerminalOptions {
        let color = match self.color {
            ColorChoice::Auto => anstream::ColorChoice::Auto,
            ColorChoice::Always => anstream::ColorChoice::Always,
            ColorChoice::Never => anstream::ColorChoice::Never,
        };
        TerminalOptions { color, quiet: self.quiet, verbose: self.verbose > 0 }
    }
}

impl BudgetFlags {
    /// Returns the budgets whose flags are given.
    pub fn given(&self) -> Budgets {
        let bytes = |size: Option<Bytes>| size.map(|size| size.0);
        let limits = [
            (Figure::Live, bytes(self.live)),
            (Figure::Peak, bytes(self.peak)),
            (Figure::Allocated, bytes(self.allocated)),
            (Figure::Allocations, self.allocations),
            (Figure::Growth, bytes(self.growth)),
            (Figure::Resident, bytes(self.resident)),
        ];
        let mut budgets = Budgets::new();
        for (figure, limit) in limits {
            if let Some(limit) = limit {
                budgets.insert(figure, Budget { limit, set_at: format!("--{figure}") });
            }
        }
        budgets
    }
}

impl ValueEnum for Denial {
    fn value_variants<'a>() -> &'a [Self] {
        &[
            Self::StillGrowing,
            Self::TooSlow,
            Self::CannotRepeat,
            Self::Lost,
            Self::Buildup,
            Self::Task,
            Self::Slack,
            Self::Warnings,
        ]
    }

    fn to_possible_value(&self) -> Option<PossibleValue> {
        Some(PossibleValue::new(self.name()).help(match self {
            Self::StillGrowing => {
                "It was growing when its time ran out, too early to tell from a cache"
            }
            Self::TooSlow => "Too few iterations fitted into its time",
            Self::CannotRepeat => "It works only once in a process",
            Self::Lost => "A single run has left blocks that nothing points to",
            Self::Buildup => "Memory climbed for as long as a test worked",
            Self::Task => "Async tasks are left that are not going to end",
            Self::Slack => "A large container has been emptied, and keeps its capacity",
            Self::Warnings => "Any kind of warning",
        }))
    }
}
