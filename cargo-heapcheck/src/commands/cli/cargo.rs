//! Declares the flags that are cargo's, and prepares them to be passed on.

use clap::{Args, ColorChoice, ValueEnum};

use super::flag_list::FlagList;
use super::groups::Appearance;
use crate::plan::cargo::{Cargo, Messages};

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
    /// Check the library's doctests, with one run of each
    #[arg(long, conflicts_with_all = ["lib", "bin", "bins", "example", "examples", "test", "tests", "bench", "benches", "all_targets"])]
    pub doc: bool,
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
    /// Build even if a package asks for a newer Rust
    #[arg(long)]
    pub ignore_rust_version: bool,
    /// Have cargo write a report of the build's timings
    #[arg(long)]
    pub timings: bool,
    /// Have cargo report what a later Rust will refuse
    #[arg(long)]
    pub future_incompat_report: bool,
    /// The format of the compiler's messages; JSON goes to standard output
    #[arg(long, value_name = "FMT", value_delimiter = ',', ignore_case = true)]
    pub message_format: Vec<MessageFormat>,
    /// Override one of cargo's configuration values
    #[arg(long, value_name = "KEY=VALUE|PATH")]
    pub config: Vec<String>,
    /// One of nightly cargo's unstable flags
    #[arg(short = 'Z', value_name = "FLAG")]
    pub unstable: Vec<String>,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum MessageFormat {
    Human,
    Short,
    Json,
    JsonDiagnosticShort,
    JsonDiagnosticRenderedAnsi,
    JsonRenderDiagnostics,
}

impl Packages {
    pub fn flags(&self) -> Vec<String> {
        FlagList::default()
            .values("--package", &self.package)
            .switch("--workspace", self.workspace)
            .values("--exclude", &self.exclude)
            .into_words()
    }
}

impl Targets {
    pub fn flags(&self) -> Vec<String> {
        FlagList::default()
            .switch("--lib", self.lib)
            .values("--bin", &self.bin)
            .switch("--bins", self.bins)
            .values("--example", &self.example)
            .switch("--examples", self.examples)
            .values("--test", &self.test)
            .switch("--tests", self.tests)
            .values("--bench", &self.bench)
            .switch("--benches", self.benches)
            .switch("--all-targets", self.all_targets)
            .switch("--doc", self.doc)
            .into_words()
    }
}

impl Build {
    /// Returns how cargo is to be run with these flags.
    pub fn cargo(&self, appearance: &Appearance) -> Cargo {
        Cargo {
            users_flags: None,
            folder: None,
            manifest_flags: self.manifest_flags(),
            compilation_flags: self.compilation_flags(),
            output_flags: self.output_flags(appearance),
            messages: self.messages(),
            has_manifest_path: self.manifest_path.is_some(),
            profile: if self.release { Some("release".to_owned()) } else { self.profile.clone() },
            target: self.target.clone(),
            feature_changes: self.feature_changes(),
        }
    }

    fn manifest_flags(&self) -> Vec<String> {
        FlagList::default()
            .values("--manifest-path", &self.manifest_path)
            .switch("--locked", self.locked)
            .switch("--offline", self.offline)
            .switch("--frozen", self.frozen)
            .values("--config", &self.config)
            .values("-Z", &self.unstable)
            .into_words()
    }

    fn compilation_flags(&self) -> Vec<String> {
        FlagList::default()
            .values("--features", &self.features)
            .switch("--all-features", self.all_features)
            .switch("--no-default-features", self.no_default_features)
            .switch("--release", self.release)
            .values("--profile", &self.profile)
            .values("--target", &self.target)
            .values("--target-dir", &self.target_dir)
            .values("--jobs", &self.jobs)
            .switch("--ignore-rust-version", self.ignore_rust_version)
            .into_words()
    }

    /// Returns the features that the flags add and remove, as `+name` and `-name`, sorted.
    fn feature_changes(&self) -> Vec<String> {
        let names = self.features.iter().flat_map(|list| list.split([',', ' ']));
        let mut changes: Vec<String> =
            names.filter(|name| !name.is_empty()).map(|name| format!("+{name}")).collect();
        if self.all_features {
            changes.push("+all".to_owned());
        }
        if self.no_default_features {
            changes.push("-default".to_owned());
        }
        changes.sort();
        changes.dedup();
        changes
    }

    /// Returns the flags for cargo's reports, and those that make its output match heapcheck's.
    fn output_flags(&self, appearance: &Appearance) -> Vec<String> {
        FlagList::default()
            .switch(&format!("--color={}", appearance.color), appearance.color != ColorChoice::Auto)
            .switch("--quiet", appearance.quiet)
            .switch("--verbose", appearance.verbose > 1)
            .switch("--timings", self.timings)
            .switch("--future-incompat-report", self.future_incompat_report)
            .into_words()
    }

    fn messages(&self) -> Messages {
        use MessageFormat::*;
        let has = |format| self.message_format.contains(&format);
        let shows_json = self.message_format.iter().any(|format| !matches!(format, Human | Short));
        Messages {
            shows_json,
            keeps_diagnostics_in_json: shows_json && !has(JsonRenderDiagnostics),
            is_short: has(Short) || has(JsonDiagnosticShort),
            has_colours_in_json: has(JsonDiagnosticRenderedAnsi),
        }
    }
}
