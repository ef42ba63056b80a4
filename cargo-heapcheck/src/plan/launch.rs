//! Finds out how cargo would start a binary: its working directory and its whole environment.
//!
//! Rebuilding those from cargo's rules would miss `[env]`, build scripts' variables, library paths
//! and whatever comes next. So cargo is told to use this command as the target's runner, and the
//! runner prints what it was given.

use std::ffi::{OsStr, OsString};
use std::io::Write;
use std::process::Command;

use anyhow::Result;

use super::cargo::{self, Cargo};
use crate::model::launch::Launch;
use crate::model::platform::TARGET;
use crate::os::launch;
use crate::os::untraced::{Errors, Output};

/// The runner's first argument, and the start of the line that it prints.
pub const DESCRIBE: &str = "--describe-launch";

/// Acts as cargo's runner: prints how `program` would have been started, and does not start it.
pub fn describe(program: OsString) -> Result<()> {
    Ok(writeln!(std::io::stdout(), "{DESCRIBE} {}", serde_json::to_string(&here(program)?)?)?)
}

/// Returns the launch of a program in this process's folder and environment.
pub fn here(program: OsString) -> Result<Launch> {
    Ok(Launch { folder: std::env::current_dir()?.into(), ..launch::here(program) })
}

/// Reads the launches that runners have printed.
pub fn described(output: &str) -> Result<Vec<Launch>> {
    let descriptions = output.lines().filter_map(|line| line.strip_prefix(DESCRIBE));
    Ok(descriptions.map(serde_json::from_str).collect::<Result<_, _>>()?)
}

/// Runs `cargo test` or `cargo run`, and returns what it would have started, with cargo's output.
/// `arguments` are for the program, in case a runner is not used after all.
pub fn query(
    cargo: &Cargo,
    subcommand: &str,
    flags: &[impl AsRef<OsStr>],
    arguments: &[&str],
) -> Result<(Vec<Launch>, Output)> {
    let output = with_runner(cargo, subcommand, flags, arguments, |_| {})?;
    Ok((described(&output.stdout)?, output))
}

/// Runs cargo with this command as its runner, once `prepare` has added to its command line.
pub fn with_runner(
    cargo: &Cargo,
    subcommand: &str,
    flags: &[impl AsRef<OsStr>],
    arguments: &[&str],
    prepare: impl Fn(&mut Command),
) -> Result<Output> {
    // The last `--config` outranks every other way to set a runner.
    let run_with = |runner: String| {
        let mut command = cargo.captured_build(subcommand);
        command.args(flags).arg("--color=never");
        prepare(&mut command);
        command.arg("--config").arg(format!("target.{TARGET}.runner={runner}"));
        cargo::run(command.arg("--").args(arguments), Errors::Captured)
    };
    // Cargo splits a string at spaces, and this path has none.
    let program = launch::own_executable();
    let mut output = run_with(format!("'{program} {DESCRIBE}'"))?;
    // If the user's runner is a list, cargo lets only a list replace it.
    if !output.status.success() && output.stderr.contains("failed to merge") {
        output = run_with(format!("['{program}', '{DESCRIBE}']"))?;
    }
    Ok(output)
}
