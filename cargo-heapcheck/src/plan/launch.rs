//! Finds out how cargo would start a binary: its working directory and its whole environment.
//!
//! Rebuilding those from cargo's rules would miss `[env]`, build scripts' variables, library paths
//! and whatever comes next. So cargo is told to use this command as the target's runner, and the
//! runner prints what it was given.

use std::ffi::OsString;
use std::io::Write;
use std::process::Command;

use anyhow::Result;

use super::cargo;
use crate::model::launch::Launch;
use crate::os::launch;
use crate::os::untraced::{Errors, Output};

/// The runner's first argument, and the start of the line that it prints.
pub const DESCRIBE: &str = "--describe-launch";

const RUNNER: &str = "CARGO_TARGET_X86_64_UNKNOWN_LINUX_GNU_RUNNER";

/// Acts as cargo's runner: prints how `program` would have been started, and does not start it.
pub fn describe(program: OsString) -> Result<()> {
    let launch = Launch { folder: std::env::current_dir()?.into(), ..launch::here(program) };
    Ok(writeln!(std::io::stdout(), "{DESCRIBE} {}", serde_json::to_string(&launch)?)?)
}

/// Runs `cargo test` or `cargo run`, and returns what it would have started, with cargo's output.
pub fn query(cargo: &mut Command, errors: Errors) -> Result<(Vec<Launch>, Output)> {
    // Cargo splits the runner at spaces, and this path has none.
    cargo.env(RUNNER, format!("{} {DESCRIBE}", launch::own_executable()));
    let output = cargo::run(cargo, errors)?;
    let mut launches = Vec::new();
    for line in output.stdout.lines().filter_map(|line| line.strip_prefix(DESCRIBE)) {
        let mut launch: Launch = serde_json::from_str(line)?;
        launch.environment.retain(|(name, _)| name != RUNNER);
        if let Some(users_runner) = std::env::var_os(RUNNER) {
            launch.environment.push((RUNNER.into(), users_runner));
        }
        launches.push(launch);
    }
    Ok((launches, output))
}
