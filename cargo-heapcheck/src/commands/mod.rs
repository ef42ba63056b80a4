//! One file for each subcommand, and the start and end that they share.

#![forbid(unsafe_code)]

mod accept;
mod bisect;
mod checker;
pub mod cli;
mod completions;
mod destinations;
mod features;
mod init;
mod loops;
mod merge;
#[cfg(feature = "probe")]
mod probe;
mod program;
mod record;
#[cfg(feature = "recording")]
mod recordings;
mod revisions;
mod run;
mod schema;
mod stdout;
mod suite;
mod test;
mod watch;

use std::ffi::OsString;
use std::process::ExitCode;

use anyhow::Result;

use self::cli::Subcommand;
use crate::drive;
use crate::model::error::UsageError;
use crate::model::status::Status;
use crate::os::{guard, interrupt, supervisor, watchdog};
use crate::plan::{doctests, launch};
use crate::report::terminal::Terminal;

pub fn main() -> ExitCode {
    let words: Vec<OsString> = std::env::args_os().collect();
    if let Some(outcome) = serve_command(&words) {
        return outcome.map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS);
    }
    let subcommand = cli::parse(words).unwrap_or_else(|error| error.exit());
    let terminal = Terminal::new(subcommand.appearance().terminal());
    let result = perform(&subcommand, &terminal);
    terminal.end_progress();
    if let Err(interrupted) = interrupt::check() {
        if result.is_err() {
            terminal.error("interrupted");
        }
        // Dying of the signal, now that all is cleaned up, lets a calling shell stop as well.
        let _ = signal_hook::low_level::emulate_default_handler(interrupted.signal);
        return ExitCode::from(128 + interrupted.signal as u8);
    }
    let status = result.unwrap_or_else(|error| {
        terminal.error(&format!("{error:#}"));
        if error.is::<UsageError>() { Status::Usage } else { Status::Unmeasured }
    });
    ExitCode::from(status as u8)
}

/// The command starts itself in these roles too.
fn serve_command(words: &[OsString]) -> Option<Result<()>> {
    if let Some(folder) = std::env::var_os(doctests::FOLDER) {
        return Some(doctests::serve(folder.as_ref(), words.get(2)));
    }
    Some(match words.get(1..)? {
        [role, program, ..] if role == launch::DESCRIBE => launch::describe(program.clone()),
        [role] if role == supervisor::ARGUMENT => supervisor::serve().map_err(Into::into),
        [role] if role == watchdog::ARGUMENT => watchdog::serve().map_err(Into::into),
        [role, process] if role == guard::ARGUMENT => {
            drive::serve_as_guard(&process.to_string_lossy())
        }
        _ => return None,
    })
}

fn perform(subcommand: &Subcommand, terminal: &Terminal) -> Result<Status> {
    interrupt::install()?;
    destinations::validate(subcommand)?;
    match subcommand {
        Subcommand::All(options) => test::perform(options, test::Scope::TestsAndLoops, terminal),
        Subcommand::Test(options) => test::perform(options, test::Scope::Tests, terminal),
        Subcommand::Loop(options) => loops::perform(options, terminal),
        Subcommand::Run(options) => run::perform(options, terminal),
        Subcommand::Watch(options) => watch::perform(options, terminal),
        Subcommand::Accept(options) => accept::perform(options, terminal),
        Subcommand::Bisect(options) => bisect::perform(options, terminal),
        Subcommand::Merge(options) => merge::perform(options, terminal),
        Subcommand::Init(options) => init::perform(options, terminal),
        #[cfg(feature = "probe")]
        Subcommand::Probe(command) => probe::perform(command, terminal),
        #[cfg(feature = "recording")]
        Subcommand::Recording(command) => recordings::perform(command, terminal),
        Subcommand::Schema => schema::perform(),
        Subcommand::Completions { shell } => completions::perform(*shell),
    }
}
