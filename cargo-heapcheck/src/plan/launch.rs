//! How cargo would start a binary: its working directory and its whole environment.
//!
//! Rebuilding those from cargo's rules would miss `[env]`, build scripts' variables, library paths
//! and whatever comes next. So cargo is told to use this command as the target's runner, and the
//! runner prints what it was given.

use std::ffi::OsString;
use std::io::Write;
use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::cargo;
use crate::os::child::{Errors, Output};

/// The runner's first argument, and the start of the line that it prints.
pub const DESCRIBE: &str = "--describe-launch";

const RUNNER: &str = "CARGO_TARGET_X86_64_UNKNOWN_LINUX_GNU_RUNNER";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Launch {
    pub program: OsString,
    folder: OsString,
    environment: Vec<(OsString, OsString)>,
}

impl Launch {
    /// In this process's own working directory and environment.
    pub fn here(program: OsString) -> Self {
        Self { program, folder: ".".into(), environment: std::env::vars_os().collect() }
    }

    pub fn path(&self) -> PathBuf {
        PathBuf::from_iter([&self.folder, &self.program])
    }

    /// What to execute from any folder: a whole path, or a name to look up.
    pub fn executable(&self) -> OsString {
        if self.program.as_encoded_bytes().contains(&b'/') {
            self.path().into()
        } else {
            self.program.clone()
        }
    }

    pub fn environment(&self) -> &[(OsString, OsString)] {
        &self.environment
    }

    pub fn variable(&self, name: &str) -> Option<&OsString> {
        self.environment.iter().find(|(key, _)| key == name).map(|(_, value)| value)
    }

    pub fn command(&self) -> Command {
        let mut command = Command::new(&self.program);
        command
            .current_dir(&self.folder)
            .env_clear()
            .envs(self.environment.iter().map(|(name, value)| (name, value)));
        command
    }
}

/// The runner's side.
pub fn describe(program: OsString) -> Result<()> {
    let launch = Launch { folder: std::env::current_dir()?.into(), ..Launch::here(program) };
    Ok(writeln!(std::io::stdout(), "{DESCRIBE} {}", serde_json::to_string(&launch)?)?)
}

/// Runs `cargo test` or `cargo run`, and gives what it would have started.
pub fn ask(cargo: &mut Command, errors: Errors) -> Result<(Vec<Launch>, Output)> {
    // Cargo splits the runner at spaces, and this path has none.
    cargo.env(RUNNER, format!("/proc/{}/exe {DESCRIBE}", std::process::id()));
    let output = cargo::run(cargo, errors)?;
    let mut launches = Vec::new();
    for line in output.stdout.lines().filter_map(|line| line.strip_prefix(DESCRIBE)) {
        let mut launch: Launch = serde_json::from_str(line)?;
        launch.environment.retain(|(name, _)| name != RUNNER);
        launch.environment.extend(std::env::var_os(RUNNER).map(|own| (RUNNER.into(), own)));
        launches.push(launch);
    }
    Ok((launches, output))
}
