//! The flags that are cargo's.

use clap::Args;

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
