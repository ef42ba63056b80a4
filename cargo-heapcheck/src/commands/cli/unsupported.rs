//! Explains the flags of `cargo test` and libtest that heapcheck does not take.

use clap::error::{ContextKind, ErrorKind};

/// Replaces clap's error for such a flag by one that gives the way out.
pub fn explain(error: clap::Error) -> clap::Error {
    let context = |kind| error.get(kind).map(ToString::to_string).unwrap_or_default();
    let (argument, value) = (context(ContextKind::InvalidArg), context(ContextKind::InvalidValue));
    let flag = match error.kind() {
        ErrorKind::UnknownArgument => argument,
        ErrorKind::InvalidValue if argument.starts_with("--format ") => format!("--format {value}"),
        _ => return error,
    };
    match help_for(&flag) {
        Some(help) => {
            clap::Error::raw(error.kind(), format!("heapcheck has no `{flag}`\nhelp: {help}\n"))
        }
        None => error,
    }
}

fn help_for(flag: &str) -> Option<&'static str> {
    Some(match flag {
        "--logfile" | "--format json" => "--report FILE writes the results as JSON",
        "--format junit" => "--junit FILE writes the results as JUnit XML",
        "--fail-fast" | "--keep-going" => {
            "every selected check that builds is run; leave the flag out"
        }
        "--shuffle" | "--shuffle-seed" => {
            "each test has a process of its own, so there is no order within one to change; leave the flag out"
        }
        "--report-time" => "-v shows the time of every check",
        "--ensure-time" => "`timeout` in heapcheck.toml limits the time of an iteration",
        "--exclude-should-panic" => "--skip leaves tests out by name",
        "--force-run-in-process" => "build the tests without -Zpanic-abort-tests",
        "--unit-graph" => "`cargo test --unit-graph` shows the same build",
        _ => return None,
    })
}
