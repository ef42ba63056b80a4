//! Runs a command such as cargo to its end, without the tracer, and collects its output.

#![forbid(unsafe_code)]

use std::process::{Command, ExitStatus, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, bail};

use super::capture::Capture;
use super::child::Child;
use super::process::Identity;
use super::watchdog::{self, Message, Watchdog};

/// How a command ended, and what it printed.
pub struct Output {
    pub status: ExitStatus,
    pub stdout: String,
    /// The end of its standard error, which is empty if that was shown to the user.
    pub stderr: String,
}

/// Where a command's standard error goes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Errors {
    Shown,
    Captured,
}

/// Runs a command to its end. If heapcheck ends first, even by `SIGKILL`, the command is killed with
/// its descendants.
pub fn output(command: &mut Command, errors: Errors, limit: Duration) -> Result<Output> {
    let program = command.get_program().to_string_lossy().into_owned();
    let (stdout, stderr) = (Capture::new()?, Capture::new()?);
    command.stdin(Stdio::null()).stdout(stdout.stdio()?);
    if errors == Errors::Captured {
        command.stderr(stderr.stdio()?);
    }
    let watchdog = Watchdog::start().context("cannot start a helper process")?;
    let mut child = Child::spawn(command).with_context(|| format!("cannot start `{program}`"))?;
    let process = Identity::of(child.pid());
    if let Some(process) = process {
        watchdog.tell(&Message::Process(process));
    }
    let status = child.wait(limit);
    if !matches!(status, Ok(Some(_))) {
        // Cargo could otherwise start another compiler while its descendants are being killed.
        watchdog::stop_with_descendants(Vec::from_iter(process));
    }
    let Some(status) = status? else {
        bail!("`{program}` did not end within {}", humantime::format_duration(limit));
    };
    Ok(Output { status, stdout: stdout.all()?, stderr: stderr.tail()? })
}
