//! Starts cargo, with the user's flags passed on.

use std::process::Command;
use std::time::Duration;

use anyhow::Result;
use clap::ColorChoice;

use crate::commands::cli::{Appearance, Build, Limits, Packages, Targets};
use crate::os::child::{self, Errors, Output};

#[derive(Clone, Copy)]
pub struct Cargo<'a> {
    pub build: &'a Build,
    pub output: &'a Appearance,
}

impl Cargo<'_> {
    /// `cargo VERB`, with the flags that every verb takes.
    pub fn command(self, verb: &str) -> Command {
        let mut command = Command::new(std::env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
        command.arg(verb).args(self.build.manifest_flags());
        command
    }

    /// `cargo VERB` for a verb that builds, in the user's sight.
    pub fn building(self, verb: &str) -> Command {
        let mut command = self.silently_building(verb);
        match self.output.color {
            ColorChoice::Auto => &mut command,
            choice => command.arg(format!("--color={choice}")),
        };
        command
            .args(self.output.quiet.then_some("--quiet"))
            .args((self.output.verbose > 1).then_some("--verbose"));
        command
    }

    pub fn silently_building(self, verb: &str) -> Command {
        let mut command = self.command(verb);
        command.args(self.build.compilation_flags());
        command
    }
}

pub fn run(command: &mut Command, errors: Errors) -> Result<Output> {
    child::output(command, errors, Duration::MAX)
}

#[derive(Default)]
struct Flags(Vec<String>);

impl Flags {
    fn switch(mut self, name: &str, is_on: bool) -> Self {
        self.0.extend(is_on.then(|| name.to_owned()));
        self
    }

    fn values<'a>(mut self, name: &str, values: impl IntoIterator<Item = &'a String>) -> Self {
        self.0.extend(values.into_iter().flat_map(|value| [name.to_owned(), value.clone()]));
        self
    }
}

impl Build {
    pub fn manifest_flags(&self) -> Vec<String> {
        let flags = Flags::default()
            .values("--manifest-path", &self.manifest_path)
            .switch("--locked", self.locked)
            .switch("--offline", self.offline)
            .switch("--frozen", self.frozen)
            .values("--config", &self.config)
            .values("-Z", &self.unstable);
        flags.0
    }

    pub fn profile_name(&self) -> &str {
        self.profile.as_deref().unwrap_or(if self.release { "release" } else { "test" })
    }

    /// The features that flags add and take away, as `+name` and `-name`.
    pub fn feature_flags(&self) -> Vec<String> {
        let named = self
            .features
            .iter()
            .flat_map(|list| list.split([',', ' ']))
            .filter(|it| !it.is_empty());
        let mut flags = Vec::from_iter(
            named.chain(self.all_features.then_some("all")).map(|it| format!("+{it}")),
        );
        flags.extend(self.no_default_features.then(|| "-default".to_owned()));
        flags.sort();
        flags.dedup();
        flags
    }

    pub fn compilation_flags(&self) -> Vec<String> {
        let flags = Flags::default()
            .values("--features", &self.features)
            .switch("--all-features", self.all_features)
            .switch("--no-default-features", self.no_default_features)
            .switch("--release", self.release)
            .values("--profile", &self.profile)
            .values("--target", &self.target)
            .values("--target-dir", &self.target_dir)
            .values("--jobs", &self.jobs);
        flags.0
    }
}

impl Limits {
    /// Heapcheck's own flags that bear on a verdict.
    pub fn flags(&self) -> Vec<String> {
        let flags = Flags::default()
            .values(
                "--config-file",
                &self.config_file.as_ref().map(|path| path.display().to_string()),
            )
            .values("--time", &self.time.map(|time| humantime::format_duration(time).to_string()))
            .values("--max-iterations", &self.max_iterations.map(|most| most.to_string()))
            .values(
                "--deny",
                &Vec::from_iter(self.deny.iter().map(|denial| denial.name().to_owned())),
            );
        flags.0
    }
}

impl Packages {
    pub fn flags(&self) -> Vec<String> {
        Flags::default()
            .values("--package", &self.package)
            .switch("--workspace", self.workspace)
            .values("--exclude", &self.exclude)
            .0
    }
}

impl Targets {
    pub fn flags(&self) -> Vec<String> {
        let flags = Flags::default()
            .switch("--lib", self.lib)
            .values("--bin", &self.bin)
            .switch("--bins", self.bins)
            .values("--example", &self.example)
            .switch("--examples", self.examples)
            .values("--test", &self.test)
            .switch("--tests", self.tests)
            .values("--bench", &self.bench)
            .switch("--benches", self.benches)
            .switch("--all-targets", self.all_targets);
        flags.0
    }
}
