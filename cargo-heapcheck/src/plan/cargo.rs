//! Starts cargo, with the user's flags passed on.

use std::ffi::OsStr;
use std::io::Write;
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use anyhow::Result;

use crate::model::std_internals;
use crate::os::untraced::{self, Errors, Output};

/// How the user wants cargo to be run: the flags to pass on, and what they mean for a plan.
#[derive(Clone, Default)]
pub struct Cargo {
    /// The folder to run it in, if that is not the working directory.
    pub folder: Option<PathBuf>,
    /// The user's own [build flags](Self::build_flags), if these have been changed for a checkout.
    pub users_flags: Option<Vec<String>>,
    /// The flags that every cargo subcommand takes, such as `--manifest-path`.
    pub manifest_flags: Vec<String>,
    /// The flags that say what to compile and how, such as `--release`.
    pub compilation_flags: Vec<String>,
    /// The flags for colour, verbosity and cargo's own reports.
    pub output_flags: Vec<String>,
    pub messages: Messages,
    pub has_manifest_path: bool,
    /// The profile, if a flag chooses one.
    pub profile: Option<String>,
    /// The target triple, if a flag chooses one.
    pub target: Option<String>,
    /// The features that flags add and remove, as `+name` and `-name`, sorted.
    pub feature_changes: Vec<String>,
}

/// How the user wants to see the messages of a build. heapcheck itself always needs them as JSON.
#[derive(Clone, Default)]
pub struct Messages {
    /// Whether cargo's JSON is passed on to standard output.
    pub shows_json: bool,
    /// Whether the compiler's diagnostics are in that JSON, and not on standard error.
    pub keeps_diagnostics_in_json: bool,
    pub is_short: bool,
    pub has_colours_in_json: bool,
}

impl Messages {
    fn flag(&self) -> String {
        let modifiers = [
            (",json-render-diagnostics", !self.keeps_diagnostics_in_json),
            (",json-diagnostic-short", self.is_short),
            (",json-diagnostic-rendered-ansi", self.has_colours_in_json),
        ];
        let modifiers = modifiers.into_iter().filter(|&(_, is_on)| is_on).map(|(text, _)| text);
        format!("--message-format=json{}", String::from_iter(modifiers))
    }
}

impl Cargo {
    /// Returns the command for a cargo subcommand that builds nothing.
    pub fn command(&self, subcommand: &str) -> Command {
        let mut command = self.program();
        command.arg(subcommand).args(&self.manifest_flags);
        command
    }

    /// Returns the `N` of version 1.`N`, unless cargo is a wrapper that does not tell it.
    pub fn minor_version(&self) -> Result<Option<u32>> {
        let output = run(self.program().arg("--version"), Errors::Captured)?;
        Ok(std_internals::minor_version(&output.stdout, "cargo"))
    }

    fn program(&self) -> Command {
        let mut command = Command::new(std::env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
        if let Some(folder) = &self.folder {
            command.current_dir(folder);
        }
        command
    }

    /// Returns the value of a flag that is passed on.
    pub fn flag(&self, name: &str) -> Option<&str> {
        let mut pairs = self.manifest_flags.windows(2).chain(self.compilation_flags.windows(2));
        pairs.find(|pair| pair[0] == name).map(|pair| pair[1].as_str())
    }

    /// Changes the value of such a flag, or adds it to those for compiling.
    pub fn set_flag(&mut self, name: &str, value: &str) {
        let words = self.manifest_flags.iter_mut().chain(&mut self.compilation_flags);
        match words.skip_while(|word| *word != name).nth(1) {
            Some(old) => value.clone_into(old),
            None => self.compilation_flags.extend([name.to_owned(), value.to_owned()]),
        }
    }

    /// Returns the command for a build whose messages heapcheck reads.
    pub fn captured_build(&self, subcommand: &str) -> Command {
        let mut command = self.command(subcommand);
        command.args(&self.compilation_flags);
        command
    }

    /// Runs a build whose messages the user sees, and returns cargo's JSON as its output.
    pub fn visible_build(&self, subcommand: &str, flags: &[impl AsRef<OsStr>]) -> Result<Output> {
        let mut command = self.captured_build(subcommand);
        command.args(&self.output_flags).args(flags).arg(self.messages.flag());
        let output = run(&mut command, Errors::Shown)?;
        if self.messages.shows_json {
            // A reader such as `head` may stop early.
            let _ = std::io::stdout().write_all(output.stdout.as_bytes());
        }
        Ok(output)
    }

    /// Returns the flags that another invocation needs to get the same build.
    pub fn build_flags(&self) -> Vec<String> {
        let own = || [self.manifest_flags.as_slice(), &self.compilation_flags].concat();
        self.users_flags.clone().unwrap_or_else(own)
    }

    pub fn profile_name(&self) -> &str {
        self.profile.as_deref().unwrap_or("test")
    }
}

/// Runs cargo to its end, without a time limit.
pub fn run(command: &mut Command, errors: Errors) -> Result<Output> {
    untraced::output(command, errors, Duration::MAX)
}
