//! Snapshots of all that the command says about the fixtures: the terminal output, what `-v` changes
//! in it, and the JSON report.
//!
//! The command runs one check at a time, so that the order of its lines is fixed. A test that grows
//! gets a `max-iterations` unless it runs to a proof, so that its figures do not depend on speed.

mod report;
mod terminal;

mod baselines;
mod library;
mod loops;
mod runs;
mod tests;

use crate::command::{Heapcheck, Outcome, heapcheck};

/// Runs the command, requires its exit status, and compares what it says with the snapshot `name`.
#[track_caller]
fn pin(name: &str, command: Heapcheck, status: i32) -> Outcome {
    let folder = command.command.get_current_dir().unwrap().to_owned();
    let outcome = command.exits(status);
    // `merge` prints the same measurements again, which saves a second run.
    let verbose = heapcheck(&folder, "merge -v").arg(outcome.report_path()).exits(status);

    let default = terminal::normalise(&outcome.stderr, &outcome.report);
    let verbose = terminal::normalise(&verbose.stderr, &outcome.report);
    let snapshot = format!(
        "# Terminal\n{default}\n# Changes with -v\n{}\n# Report\n{}",
        terminal::changes(&default, &verbose),
        report::outline(&outcome.report)
    );
    let config = outcome.scratch.path().join("heapcheck.toml");
    let snapshot = snapshot
        .replace(config.to_str().unwrap(), "[config]")
        .replace(folder.to_str().unwrap(), "[folder]");

    let mut settings = insta::Settings::clone_current();
    settings.set_prepend_module_to_snapshot(false);
    settings.set_omit_expression(true);
    settings.bind(|| insta::assert_snapshot!(name, terminal::hide_varying_numbers(&snapshot)));
    outcome
}
