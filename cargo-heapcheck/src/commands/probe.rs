//! Runs `cargo heapcheck probe`.

use std::io;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};

use super::cli::RecordOptions;
use super::cli::probes::{ProbeCommand, ProbeOptions};
use super::record::Recording;
use super::stdout::to_standard_output;
use crate::model::error::usage;
use crate::model::exit::{describe_end, exit_code};
use crate::model::status::Status;
use crate::observe::binaries::Binaries;
use crate::observe::symbols::Symbols;
use crate::os::files;
use crate::probe::report::ProbeReport;
use crate::probe::stack_counts::StackCounts;
use crate::probe::summary::ProbeSummary;
use crate::probe::syscalls::{self, SyscallOptions};
use crate::probe::target::Target;
use crate::probe::timer::ProbeTimer;
use crate::probe::{calls, cpu};
use crate::report::terminal::Terminal;

/// The time for which running processes are probed, unless `--time` is given.
const DEFAULT_TIME: Duration = Duration::from_secs(5);

const BREAKPOINT_WARNING: &str = "this sets breakpoints in the process. Ctrl-C removes them, but if the probe is killed with SIGKILL, the process dies at the next one. A thread that hits one while it blocks SIGTRAP costs the process its own handler for that signal";

pub fn perform(command: &ProbeCommand, terminal: &Terminal) -> Result<Status> {
    let options = command.options();
    let target = if options.pid.is_empty() {
        Target::command(&options.command)
    } else {
        Target::running(&options.pid)?
    };
    if let Some(path) = &options.report {
        prepare_report_file(path).map_err(|cause| {
            usage(format!("cannot write the report {}: {cause}", path.display()))
        })?;
    }
    let recording = Recording::create(&RecordOptions {
        record: options.record.clone(),
        record_threshold: None,
        record_contents: false,
    })?;
    let folder = std::env::current_dir().context("cannot read the working directory")?;
    let symbols = Symbols::new(&folder);
    let binaries = Binaries::new(&symbols);
    let mut stacks = StackCounts::new(&binaries, options.stack.as_deref());

    let report = measure(command, target, &mut stacks, terminal)?;
    write_report(&report, options, terminal)?;
    if let Some(summary) = recording.write_samples(&symbols, report.summary.unit, stacks.iter()) {
        terminal.status("Recorded", &summary?);
    }
    Ok(Status::Clean)
}

/// Checks that the report can be written, and removes an earlier one, which could be mistaken for
/// the new one. Links, pipes and devices stay in place.
fn prepare_report_file(path: &Path) -> io::Result<()> {
    if path.metadata().is_ok_and(|metadata| !metadata.is_file() && !metadata.is_dir()) {
        return Ok(());
    }
    files::replace(path, "")?;
    if path.is_symlink() { Ok(()) } else { files::remove(path) }
}

/// Runs the probe, and ends the target's command if that is still running afterwards.
fn measure(
    command: &ProbeCommand,
    mut target: Target,
    stacks: &mut StackCounts,
    terminal: &Terminal,
) -> Result<ProbeReport> {
    let options = command.options();
    let print_second = |line: &str| terminal.status("Second", line);
    let default_time = if target.is_command() { None } else { Some(DEFAULT_TIME) };
    let mut timer = ProbeTimer::new(
        options.time.or(default_time),
        options.each_second.then_some(&print_second),
    );
    if !target.is_command() {
        timer.end_on_signals().context("cannot handle signals")?;
        if matches!(command, ProbeCommand::Calls { .. }) {
            terminal.warning(BREAKPOINT_WARNING);
        }
    }
    let mut summary = run_probe(command, &mut target, &mut timer, stacks, terminal)?;
    let status = target.exit_status();
    drop(target);

    summary.notes.extend(stacks.binaries.notes());
    if let Some(status) = status
        && !status.success()
    {
        summary.notes.push(format!("the command {}", describe_end(status)));
    }
    Ok(ProbeReport {
        summary,
        stacks: stacks.merged(),
        elapsed: timer.elapsed,
        by_second: timer.by_second(),
        exit: status.map(exit_code),
    })
}

fn run_probe(
    command: &ProbeCommand,
    target: &mut Target,
    timer: &mut ProbeTimer,
    stacks: &mut StackCounts,
    terminal: &Terminal,
) -> Result<ProbeSummary> {
    match command {
        ProbeCommand::Cpu(_) => cpu::run(target, timer, stacks),
        ProbeCommand::Calls { pattern, argument, .. } => {
            let warn = |message: &str| terminal.warning(message);
            calls::run(pattern, argument.chosen(), target, timer, stacks, &warn)
        }
        ProbeCommand::Syscalls { only, failed, path, written, argument, .. } => {
            let options = SyscallOptions {
                only: only.clone(),
                only_failed: *failed,
                path: path.clone(),
                argument: argument.chosen(),
                counts_written_text: *written,
            };
            let profile = syscalls::run(&options, target, timer, stacks)?;
            Ok(profile.summary(timer.elapsed))
        }
    }
}

fn write_report(report: &ProbeReport, options: &ProbeOptions, terminal: &Terminal) -> Result<()> {
    if let Some(path) = &options.report {
        files::replace(path, &report.to_json())
            .with_context(|| format!("cannot write the report {}", path.display()))?;
    }
    to_standard_output(anstream::stdout().lock(), |out| {
        Ok(report.write_text(out, options.top.get(), options.appearance.verbose > 0)?)
    })?;
    for note in &report.summary.notes {
        terminal.note(note);
    }
    Ok(())
}
