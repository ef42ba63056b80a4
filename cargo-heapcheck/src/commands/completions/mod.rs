//! `cargo heapcheck completions` prints a completion script for a shell.
//!
//! clap's scripts are for `cargo-heapcheck`, and people type `cargo heapcheck`. Cargo's script for
//! zsh passes the one on to the other. For bash and fish, a few more lines do.

use std::io;

use anyhow::Result;
use clap::Command;
use clap_complete::aot;

use super::cli::{self, Shell};
use super::stdout::to_standard_output;
use crate::model::status::Status;

const PROGRAM: &str = "cargo-heapcheck";

/// The program's name in the script for bash, which finds no subcommand if the name has a dash.
const PROGRAM_FOR_BASH: &str = "cargo_heapcheck";

pub fn perform(shell: Shell) -> Result<Status> {
    let (generator, program, cargo_forwarding) = match shell {
        Shell::Bash => (aot::Shell::Bash, PROGRAM_FOR_BASH, include_str!("behind-cargo.bash")),
        Shell::Fish => (aot::Shell::Fish, PROGRAM, include_str!("behind-cargo.fish")),
        Shell::Zsh => (aot::Shell::Zsh, PROGRAM, ""),
    };
    // clap panics if a write fails.
    let mut script = Vec::new();
    aot::generate(generator, &mut without_filters(), program, &mut script);
    script.extend(cargo_forwarding.bytes());
    to_standard_output(io::stdout(), |out| Ok(out.write_all(&script)?))?;
    Ok(Status::Clean)
}

/// Returns the command line without the bare command's filters. zsh would take a subcommand's name
/// for a filter, and complete nothing after it.
fn without_filters() -> Command {
    let whole = cli::definition();
    Command::new(PROGRAM)
        .version(env!("CARGO_PKG_VERSION"))
        .args(whole.get_arguments().filter(|argument| !argument.is_positional()))
        .subcommands(whole.get_subcommands())
}
