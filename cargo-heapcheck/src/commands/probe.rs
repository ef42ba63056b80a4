//! `cargo heapcheck probe`.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};

use super::recordings::to_standard_output;
use crate::commands::cli::RecordOptions;
use crate::commands::cli::probes::Probe;
use crate::model::error::usage;
use crate::model::exit::{describe_end, exit_code};
use crate::model::status::Status;
use crate::observe::symbols::Symbols;
use crate::os::files;
use crate::probe::binaries::Binaries;
use crate::probe::pace::Pace;
use crate::probe::stacks::Stacks;
use crate::probe::syscalls::{Interest, Syscalls};
use crate::probe::target::Target;
use crate::probe::{Answer, calls, cpu};
use crate::recording::recorder::RecordingWriter;
use crate::report::probe::Report;
use crate::report::terminal::Terminal;

const DEFAULT_TIME: Duration = Duration::from_secs(5);

const BREAKPOINT_RISKS: &str = "this sets breakpoints in the process. Ctrl-C removes them, but if the probe is killed with SIGKILL, the process dies at the next one. A thread that hits one while it blocks SIGTRAP costs the process its own handler for that signal";

pub fn perform(probe: &Probe, terminal: &Terminal) -> Result<Status> {
    let options = probe.options();
    let mut target = if options.pid.is_empty() {
        Target::command(&options.command)
    } else {
        Target::running(&options.pid)?
    };
    if let Some(path) = &options.report {
        clear(path).map_err(|cause| {
            usage(format!("cannot write the report {}: {cause}", path.display()))
        })?;
    }
    let draft = RecordingWriter::create(&RecordOptions {
        record: options.record.clone(),
        record_threshold: None,
        record_contents: false,
    })?;
    let symbols =
        Symbols::new(&std::env::current_dir().context("cannot read the working directory")?);
    let say = |line: &str| terminal.status("Second", line);
    let time = options.time.or((!target.is_command()).then_some(DEFAULT_TIME));
    let mut pace = Pace::new(time, options.each_second.then_some(&say));
    if !target.is_command() {
        pace.end_on_signals().context("cannot handle signals")?;
    }
    if matches!(probe, Probe::Calls { .. }) && !target.is_command() {
        terminal.warning(BREAKPOINT_RISKS);
    }
    let binaries = Binaries::new(&symbols);
    let mut stacks = Stacks::new(&binaries, options.stack.as_deref());
    let (name, unit, mut answer) = ask(probe, &mut target, &mut pace, &mut stacks, terminal)?;
    let status = target.status();
    drop(target);

    answer.notes.extend(binaries.notes());
    answer.notes.extend(
        status.filter(|it| !it.success()).map(|it| format!("the command {}", describe_end(it))),
    );
    let report = Report {
        name,
        unit,
        exit: status.map(exit_code),
        stacks: stacks.merged(),
        pace: &pace,
        answer,
    };
    if let Some(path) = &options.report {
        files::replace(path, &report.json())
            .with_context(|| format!("cannot write the report {}", path.display()))?;
    }
    to_standard_output(anstream::stdout().lock(), |out| {
        Ok(report.write(out, options.top.get(), options.appearance.verbose > 0)?)
    })?;
    report.answer.notes.iter().for_each(|note| terminal.note(note));
    if let Some(draft) = draft {
        terminal.status("Recorded", &draft.record_samples(&symbols, unit, stacks.all())?);
    }
    Ok(Status::Clean)
}

/// Shows that a report can be written, and removes an earlier one, which could be taken for it.
/// Links, pipes and devices stay.
fn clear(path: &Path) -> std::io::Result<()> {
    if path.metadata().is_ok_and(|it| !it.is_file() && !it.is_dir()) {
        return Ok(());
    }
    files::replace(path, "")?;
    if path.is_symlink() { Ok(()) } else { files::remove(path) }
}

/// Also gives the probe's name, and what it counts.
fn ask(
    probe: &Probe,
    target: &mut Target,
    pace: &mut Pace,
    stacks: &mut Stacks,
    terminal: &Terminal,
) -> Result<(&'static str, &'static str, Answer)> {
    Ok(match probe {
        Probe::Cpu(_) => ("cpu", "sample", cpu::probe(target, pace, stacks)?),
        Probe::Calls { pattern, argument, .. } => {
            let warn = |message: &str| terminal.warning(message);
            (
                "calls",
                "call",
                calls::probe(pattern, argument.chosen(), target, pace, stacks, &warn)?,
            )
        }
        Probe::Syscalls { only, failed, path, written, argument, .. } => {
            let interest = Interest {
                only: only.clone(),
                only_failed: *failed,
                path: path.clone(),
                argument: argument.chosen(),
                has_written_text: *written,
            };
            ("syscalls", "call", Syscalls::watch(&interest, target, pace, stacks)?.answer(pace))
        }
    })
}
