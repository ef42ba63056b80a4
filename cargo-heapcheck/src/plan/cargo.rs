//! Starts cargo, with the user's flags passed on.

use std::process::Command;
use std::time::Duration;

use anyhow::Result;

use crate::os::child::{self, Errors, Output};

/// How the user wants cargo to be run: the flags to pass on, and what they mean for a plan.
#[derive(Default)]
pub struct Cargo {
    /// The flags that every cargo subcommand takes, such as `--manifest-path`.
    pub manifest_flags: Vec<String>,
    /// The flags that say what to compile and how, such as `--release`.
    pub compilation_flags: Vec<String>,
    /// The flags for colour and verbosity.
    pub output_flags: Vec<String>,
    pub has_manifest_path: bool,
    /// The profile, if a flag chooses one.
    pub profile: Option<String>,
    /// The target triple, if a flag chooses one.
    pub target: Option<String>,
    /// The features that flags add and remove, as `+name` and `-name`, sorted.
    pub feature_changes: Vec<String>,
}

impl Cargo {
    /// Returns the command for a cargo subcommand that builds nothing.
    pub fn command(&self, subcommand: &str) -> Command {
        let mut command = Command::new(std::env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
        command.arg(subcommand).args(&self.manifest_flags);
        command
    }

    /// Returns the command for a build whose messages heapcheck reads.
    pub fn captured_build(&self, subcommand: &str) -> Command {
        let mut command = self.command(subcommand);
        command.args(&self.compilation_flags);
        command
    }

    /// Returns the command for a build whose messages the user sees.
    pub fn visible_build(&self, subcommand: &str) -> Command {
        let mut command = self.captured_build(subcommand);
        command.args(&self.output_flags);
        command
    }

    /// Returns the flags that another invocation needs to get the same build.
    pub fn build_flags(&self) -> Vec<String> {
        [self.manifest_flags.as_slice(), &self.compilation_flags].concat()
    }

    pub fn profile_name(&self) -> &str {
        self.profile.as_deref().unwrap_or("test")
    }
}

/// Runs cargo to its end, without a time limit.
pub fn run(command: &mut Command, errors: Errors) -> Result<Output> {
    child::output(command, errors, Duration::MAX)
}
