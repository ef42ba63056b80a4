//! Declares the command line, and parses it.
//!
//! A doc comment on an item that derives one of clap's traits is the user's help text.

mod cargo;
mod flag_list;
mod groups;
#[cfg(all(test, feature = "recording", feature = "probe"))]
mod manual;
#[cfg(feature = "probe")]
pub mod probes;
#[cfg(feature = "recording")]
pub mod recordings;
#[cfg(all(test, feature = "recording", feature = "probe"))]
mod reference;
mod unsupported;

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use clap::error::ErrorKind;
use clap::{ArgGroup, Args, ColorChoice, Command, CommandFactory, Parser, ValueEnum};

pub use self::cargo::{Build, Packages, Targets};
pub use self::groups::{
    Appearance, BudgetFlags, ExecutionFlags, FilterFlags, HarnessFlags, HarnessFormat, Limits,
    LoopFlags, OutputOptions, RecordOptions,
};
use super::features::Feature;
use crate::model::settings::Denial;
use crate::model::units::parse_duration;
use crate::plan::selection::Selection;

const ABOUT: &str = "\
Finds memory that grows in your tests, and the line that keeps it

  cargo heapcheck                          Find a leak in your tests
  cargo heapcheck --base origin/main       Fail only what your branch has made worse
  cargo heapcheck watch --pid PID          See what grows in a running service
  cargo heapcheck loop                     Check a server, as heapcheck.toml declares it";

const AFTER_HELP: &str = "\
Most tests run many times in one process, side effects included.

Exit status: 0 no check failed, 1 a check failed, 2 wrong command line or configuration, 3 something could not be measured.";

const COMPLETION_SETUP: &str = "\
bash: end ~/.bashrc with `source <(cargo heapcheck completions bash)`
zsh:  save it as `_cargo-heapcheck` in a folder of $fpath, beside cargo's `_cargo`
fish: save it as ~/.config/fish/conf.d/cargo-heapcheck.fish";

const BISECT: &str = "bisect";
const WATCH: &str = "watch";

/// The subcommands after which `--` ends the flags, as it usually does.
const KEEP_DASHES: [&str; 7] = ["run", "probe", "show", "diff", "serve", "sql", "export"];

#[derive(Parser)]
#[command(name = "cargo-heapcheck", bin_name = "cargo heapcheck", version, after_help = AFTER_HELP)]
#[command(about = ABOUT, args_conflicts_with_subcommands = true)]
struct Cli {
    #[command(subcommand)]
    subcommand: Option<Subcommand>,
    #[command(flatten)]
    checks: TestOptions,
}

impl Cli {
    fn into_subcommand(self) -> Subcommand {
        let mut subcommand = match self.subcommand {
            // Without a revision, the word selects tests by name.
            Some(Subcommand::Bisect(BisectOptions { good: None, mut checks })) => {
                checks.filter.patterns.push(BISECT.to_owned());
                Subcommand::All(checks)
            }
            given => given.unwrap_or(Subcommand::All(self.checks)),
        };
        if let Subcommand::All(checks)
        | Subcommand::Test(checks)
        | Subcommand::Accept(AcceptOptions { checks, .. }) = &mut subcommand
        {
            checks.output.appearance.quiet |= checks.harness.format == Some(HarnessFormat::Terse);
        }
        subcommand
    }
}

// A command line that begins with `--` has no subcommand, whatever its first filter is called.
#[derive(Parser)]
#[command(name = "cargo-heapcheck", bin_name = "cargo heapcheck", version, after_help = AFTER_HELP)]
struct BareCli {
    #[command(flatten)]
    checks: TestOptions,
}

#[derive(clap::Subcommand)]
pub enum Subcommand {
    /// Repeat each test, and judge whether its memory grows
    #[command(after_help = AFTER_HELP)]
    Test(TestOptions),
    /// Start servers, repeat a step against them, and judge whether their memory grows
    Loop(LoopOptions),
    #[command(skip)]
    All(TestOptions),
    /// Follow a program or a running process under its own load, and judge what grows
    Watch(WatchOptions),
    /// Run a program once, and show what is live when each of its processes ends
    Run(RunOptions),
    /// Write a heapcheck.toml to start from
    Init(InitOptions),
    /// Measure the checks that have `baseline = true`, and write their baselines
    Accept(AcceptOptions),
    /// Name the first commit after GOOD at which a check is worse
    Bisect(BisectOptions),
    /// Give one verdict from the reports of several partitions
    Merge(MergeOptions),
    /// Find out what a process is busy with
    #[cfg(feature = "probe")]
    #[command(subcommand)]
    Probe(probes::ProbeCommand),
    #[cfg(feature = "recording")]
    #[command(flatten)]
    Recording(recordings::RecordingCommand),
    /// Print the JSON schema of heapcheck.toml, for editors
    Schema,
    /// Print a script that completes this command in a shell
    #[command(after_help = COMPLETION_SETUP)]
    Completions {
        /// The shell that will read it
        shell: Shell,
    },
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Shell {
    Bash,
    Zsh,
    Fish,
}

impl Subcommand {
    pub fn appearance(&self) -> &Appearance {
        match self {
            Self::Test(options) | Self::All(options) => &options.output.appearance,
            Self::Loop(options) => &options.output.appearance,
            Self::Run(options) => &options.program.output.appearance,
            Self::Watch(options) => &options.program.output.appearance,
            Self::Accept(options) => &options.checks.output.appearance,
            Self::Bisect(options) => &options.checks.output.appearance,
            Self::Merge(options) => &options.output.appearance,
            Self::Init(options) => &options.appearance,
            #[cfg(feature = "probe")]
            Self::Probe(command) => &command.options().appearance,
            #[cfg(feature = "recording")]
            Self::Recording(command) => command.appearance(),
            Self::Schema | Self::Completions { .. } => {
                &Appearance { color: ColorChoice::Auto, quiet: false, verbose: 0 }
            }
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
pub struct BisectOptions {
    /// A git revision at which the checks were still as they should be
    #[arg(value_name = "GOOD")]
    pub good: Option<String>,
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
    /// Have that workflow install heapcheck from this git repository, and not from crates.io
    #[arg(long, value_name = "URL", requires = "workflow")]
    pub git: Option<String>,
    /// The path of Cargo.toml
    #[arg(long, value_name = "PATH")]
    pub manifest_path: Option<String>,
    #[command(flatten)]
    pub appearance: Appearance,
}

#[derive(Args)]
pub struct TestOptions {
    #[command(flatten)]
    pub filter: FilterFlags,
    #[command(flatten)]
    pub execution: ExecutionFlags,
    #[command(flatten)]
    pub limits: Limits,
    #[command(flatten)]
    pub output: OutputOptions,
    #[command(flatten)]
    pub harness: HarnessFlags,
    #[command(flatten)]
    pub packages: Packages,
    #[command(flatten)]
    pub targets: Targets,
    #[command(flatten)]
    pub build: Build,
}

impl TestOptions {
    pub fn selection(&self) -> Selection {
        let target_flags = self.targets.flags();
        Selection {
            filter: self.filter.filter(),
            partition: self.execution.partition,
            package_flags: self.packages.flags(),
            names_packages: !self.packages.package.is_empty(),
            excludes_packages: !self.packages.exclude.is_empty(),
            narrows_targets: !self.targets.all_targets && !target_flags.is_empty(),
            target_flags,
        }
    }
}

#[derive(Args)]
pub struct LoopOptions {
    /// Loops of heapcheck.toml [default: all]
    #[arg(value_name = "NAME", conflicts_with = "start")]
    pub names: Vec<String>,
    #[command(flatten)]
    pub execution: ExecutionFlags,
    #[command(flatten)]
    pub flags: LoopFlags,
    #[command(flatten)]
    pub limits: Limits,
    #[command(flatten)]
    pub output: OutputOptions,
    #[command(flatten)]
    pub build: Build,
}

#[derive(Args)]
pub struct RunOptions {
    /// How long to wait for processes that outlive the first [default: 30s]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    pub time: Option<Duration>,
    #[command(flatten)]
    pub program: ProgramOptions,
}

#[derive(Args)]
#[command(group(ArgGroup::new("subject").required(true).multiple(true).args(["pid", "command", "bin", "example"])))]
pub struct WatchOptions {
    /// Attach to this running process, and leave it running
    #[arg(long, value_name = "PID", conflicts_with_all = ["command", "bin", "example", "package"])]
    pub pid: Option<u32>,
    /// End the watch after so long [default: on Ctrl-C, or when the program ends]
    #[arg(long = "for", value_name = "DURATION", value_parser = parse_duration)]
    pub duration: Option<Duration>,
    /// The time between samples, which doubles whenever there are 1,024 [default: 100ms, or less in a short watch]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    pub every: Option<Duration>,
    /// Attach although the process has a seccomp filter of its own
    #[arg(long, requires = "pid")]
    pub ignore_seccomp: bool,
    #[command(flatten)]
    pub program: ProgramOptions,
}

#[derive(Args)]
pub struct ProgramOptions {
    /// The program and its arguments; with --bin or --example, the arguments alone
    #[arg(value_name = "CMD", trailing_var_arg = true)]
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
    /// Read types and allowed sites from this file, in place of the nearest heapcheck.toml
    #[arg(long, value_name = "FILE")]
    pub config_file: Option<PathBuf>,
    /// Fail if a process leaves `lost` blocks, or a container with `slack`
    #[arg(long, value_name = "CAUSE", value_delimiter = ',')]
    pub deny: Vec<Denial>,
    #[command(flatten)]
    pub budgets: BudgetFlags,
    #[command(flatten)]
    pub record: RecordOptions,
    #[command(flatten)]
    pub output: OutputOptions,
    #[command(flatten)]
    pub build: Build,
}

/// Returns clap's description of the whole command line.
pub fn definition() -> Command {
    Cli::command()
}

/// Parses the whole command line, the program's name included.
pub fn parse(mut words: Vec<OsString>) -> Result<Subcommand, clap::Error> {
    // Cargo passes the subcommand's name on.
    if words.get(1).is_some_and(|word| word == "heapcheck") {
        words.remove(1);
    }
    let dashes = words.iter().position(|word| word == "--");
    let before_dashes = words[..dashes.unwrap_or(words.len())].to_vec();
    require_feature(&before_dashes)?;
    if words.get(1).is_some_and(|word| word == WATCH) {
        if names_what_to_watch(&words[2..]) {
            return Ok(Cli::try_parse_from(words)?.into_subcommand());
        }
        // Without a program, the word selects tests by name.
        if let Some(dashes) = dashes {
            words.remove(dashes);
        }
        return Ok(Subcommand::All(
            BareCli::try_parse_from(words).map_err(unsupported::explain)?.checks,
        ));
    }
    if words.get(1).is_some_and(|word| KEEP_DASHES.iter().any(|name| word == name)) {
        return Ok(Cli::try_parse_from(words)?.into_subcommand());
    }
    // In `cargo test -- --ignored` the dashes divide cargo's flags from libtest's. Here both are ours.
    if let Some(dashes) = dashes {
        words.remove(dashes);
    }
    let cli = if dashes == Some(1) {
        Cli {
            subcommand: None,
            checks: BareCli::try_parse_from(words).map_err(unsupported::explain)?.checks,
        }
    } else {
        Cli::try_parse_from(words).map_err(unsupported::explain)?
    };
    if let Ok(start) = Cli::try_parse_from(before_dashes) {
        refuse_misplaced_subcommand(&start.checks.filter.patterns)?;
    }
    Ok(cli.into_subcommand())
}

/// Whether the words after `watch` have a program or a flag of that subcommand.
fn names_what_to_watch(words: &[OsString]) -> bool {
    const OWN: [&str; 8] =
        ["--pid", "--bin", "--example", "--for", "--every", "--ignore-seccomp", "--help", "-h"];
    let is_own = |word: &OsString| {
        OWN.contains(&word.to_string_lossy().split('=').next().unwrap_or_default())
    };
    let is_program =
        |pair: &[OsString]| pair[0] == "--" && !pair[1].as_encoded_bytes().starts_with(b"-");
    words.iter().any(is_own) || words.windows(2).any(is_program)
}

/// Refuses a subcommand that comes after a flag, where clap has taken it for a filter.
fn refuse_misplaced_subcommand(filters: &[String]) -> Result<(), clap::Error> {
    for name in filters.iter().filter(|name| ![BISECT, WATCH].contains(&name.as_str())) {
        if Cli::command().find_subcommand(name).is_some() || Feature::missing_for(name).is_some() {
            let message = format!(
                "`{name}` must come first, as in `cargo heapcheck {name} [OPTIONS]`; to use it as a filter, put `--` before it"
            );
            return Err(Cli::command().error(ErrorKind::InvalidSubcommand, message));
        }
    }
    Ok(())
}

/// Fails if the subcommand belongs to a feature that this build lacks. clap does not know such a
/// subcommand, and would take it for a filter.
fn require_feature(words: &[OsString]) -> Result<(), clap::Error> {
    let subcommand = words.iter().skip(1).find(|word| *word != "help");
    let name = subcommand.and_then(|word| word.to_str()).unwrap_or_default();
    let Some(feature) = Feature::missing_for(name) else { return Ok(()) };
    let message = feature.needed_by(&format!("`cargo heapcheck {name}`"));
    Err(clap::Error::raw(ErrorKind::InvalidSubcommand, message + "\n"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parsed(line: &str) -> Result<Subcommand, clap::Error> {
        parse(line.split(' ').map(OsString::from).collect())
    }

    #[test]
    fn libtests_flags_may_follow_two_dashes() {
        let Ok(Subcommand::All(options)) =
            parsed("cargo-heapcheck heapcheck --lib -- --ignored run")
        else {
            panic!()
        };
        assert!(options.targets.lib && options.filter.ignored);
        assert_eq!(options.filter.patterns, ["run"]);
    }

    #[test]
    fn after_two_dashes_a_subcommands_name_is_a_filter() {
        for name in ["show", "run", "test", "probe", "help"] {
            for before in ["", "-q ", &format!("--test {name} ")] {
                let line = format!("cargo-heapcheck heapcheck {before}-- {name} --exact");
                let Ok(Subcommand::All(options)) = parsed(&line) else { panic!("{line}") };
                assert_eq!(options.filter.patterns, [name]);
                assert!(options.filter.exact);
            }
        }
    }

    #[test]
    fn the_flags_that_cargo_and_libtest_share_may_be_given_to_both() {
        let line = "cargo-heapcheck test -q --color always -- -q --color never";
        assert_eq!(parsed(line).unwrap().appearance().color, ColorChoice::Never);
        assert!(parsed("cargo-heapcheck -- --format terse").unwrap().appearance().quiet);
    }

    #[test]
    fn a_flag_of_cargo_test_without_a_meaning_here_is_explained() {
        let cases = [
            ("test -- --logfile=log", "--report"),
            ("-- --format json", "--report"),
            ("-- -Zunstable-options --shuffle", "order"),
            ("--docs", "unexpected argument"),
        ];
        for (words, explanation) in cases {
            let error = parsed(&format!("cargo-heapcheck {words}")).err().unwrap();
            assert!(error.exit_code() == 2 && error.to_string().contains(explanation), "{error}");
        }
    }

    #[test]
    fn bisect_without_a_revision_is_a_filter() {
        for line in ["cargo-heapcheck bisect --lib", "cargo-heapcheck --lib bisect"] {
            let Ok(Subcommand::All(options)) = parsed(line) else { panic!("{line}") };
            assert_eq!(options.filter.patterns, ["bisect"]);
        }
        let Ok(Subcommand::Bisect(options)) = parsed("cargo-heapcheck bisect v1 parser") else {
            panic!()
        };
        assert_eq!(
            (options.good.unwrap(), options.checks.filter.patterns),
            ("v1".into(), vec!["parser".into()])
        );
    }

    #[test]
    fn watch_without_a_program_is_a_filter() {
        for words in ["watch", "watch --lib", "--lib watch", "watch -- --exact"] {
            let Ok(Subcommand::All(options)) = parsed(&format!("cargo-heapcheck {words}")) else {
                panic!("{words}")
            };
            assert_eq!(options.filter.patterns, ["watch"]);
        }
        for words in ["--pid=7", "--for 1s -- ls -l", "--bin app"] {
            assert!(matches!(
                parsed(&format!("cargo-heapcheck watch {words}")),
                Ok(Subcommand::Watch(_))
            ));
        }
    }

    #[test]
    fn a_programs_flags_are_its_own() {
        let Ok(Subcommand::Run(options)) = parsed("cargo-heapcheck run -q -- ls -v -- x") else {
            panic!()
        };
        assert_eq!(options.program.command, ["ls", "-v", "--", "x"]);
    }

    #[test]
    fn the_subcommand_of_a_feature_is_never_taken_for_a_filter() {
        let cases = [
            ("show heap.db --json", "recording", cfg!(feature = "recording")),
            ("probe cpu -- ls", "probe", cfg!(feature = "probe")),
        ];
        for (line, feature, is_enabled) in cases {
            match parsed(&format!("cargo-heapcheck heapcheck {line}")) {
                Ok(job) => assert!(is_enabled && !matches!(job, Subcommand::All(_))),
                Err(error) => {
                    assert!(!is_enabled && error.exit_code() == 2, "{error}");
                    assert!(error.to_string().contains(&format!("--features {feature}")));
                }
            }
        }
        assert!(parsed("cargo-heapcheck -q show heap.db").is_err());
    }

    #[test]
    fn a_subcommand_after_a_flag_is_not_taken_for_a_filter() {
        let error = parsed("cargo-heapcheck -q test").err().unwrap();
        assert!(error.to_string().contains("`test` must come first"), "{error}");
    }
}
