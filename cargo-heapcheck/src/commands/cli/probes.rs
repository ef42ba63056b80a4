//! Defines the subcommands and flags of `cargo heapcheck probe`.

use std::ffi::OsString;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Duration;

use clap::{ArgGroup, Args, Subcommand, value_parser};
use syscalls::Sysno;

use super::groups::Appearance;
use crate::model::units::parse_duration;
use crate::probe::argument::Argument;

#[derive(Subcommand)]
pub enum ProbeCommand {
    /// Sample stacks, and show where the CPU time goes
    Cpu(ProbeOptions),
    /// Count and time the calls of some functions
    Calls {
        /// NAME or MODULE:NAME, with `*` for any text
        pattern: String,
        #[command(flatten)]
        argument: ArgumentFlags,
        #[command(flatten)]
        options: ProbeOptions,
    },
    /// Count system calls, with their failures, files and latencies
    Syscalls {
        /// Count only these system calls
        #[arg(long, value_name = "NAME", value_delimiter = ',', value_parser = parse_syscall)]
        only: Vec<Sysno>,
        /// Count only those that fail
        #[arg(long)]
        failed: bool,
        /// Count only reads and writes of files with this in their path
        #[arg(long, value_name = "TEXT")]
        path: Option<String>,
        /// Count the texts that are written; they may be secrets
        #[arg(long)]
        written: bool,
        #[command(flatten)]
        argument: ArgumentFlags,
        #[command(flatten)]
        options: ProbeOptions,
    },
}

impl ProbeCommand {
    pub fn options(&self) -> &ProbeOptions {
        let (Self::Cpu(options) | Self::Calls { options, .. } | Self::Syscalls { options, .. }) =
            self;
        options
    }
}

#[derive(Args)]
#[command(group = ArgGroup::new("target").required(true))]
pub struct ProbeOptions {
    /// Processes that are running
    #[arg(long, value_name = "PID", value_delimiter = ',', group = "target")]
    pub pid: Vec<u32>,
    /// A program to start, and its arguments
    #[arg(value_name = "CMD", last = true, group = "target")]
    pub command: Vec<OsString>,
    /// How long to watch; a command is then ended [default: 5s for --pid, else until it ends]
    #[arg(long, alias = "duration", value_name = "DURATION", value_parser = parse_duration)]
    pub time: Option<Duration>,
    /// Print a summary of each second
    #[arg(long)]
    pub each_second: bool,
    /// Count only stacks with this in a function, file or module
    #[arg(long, value_name = "TEXT")]
    pub stack: Option<String>,
    /// How many rows to show of each list
    #[arg(long, value_name = "N", default_value = "10")]
    pub top: NonZeroUsize,
    /// Write every row and stack to a JSON file
    #[arg(long, value_name = "FILE")]
    pub report: Option<PathBuf>,
    /// Write the stacks to a recording, for its tree and its flame graph
    #[arg(long, value_name = "FILE")]
    pub record: Option<PathBuf>,
    #[command(flatten)]
    pub appearance: Appearance,
}

#[derive(Args)]
pub struct ArgumentFlags {
    /// Count the values of this argument, from 0 to 5
    #[arg(long, value_name = "N", value_parser = value_parser!(u8).range(..6), conflicts_with = "string")]
    value: Option<u8>,
    /// Count the strings that this argument points to
    #[arg(long, value_name = "N", value_parser = value_parser!(u8).range(..6))]
    string: Option<u8>,
    /// The argument that has the string's length, as for a `&str`
    #[arg(long, value_name = "N", value_parser = value_parser!(u8).range(..6), requires = "string")]
    length: Option<u8>,
}

impl ArgumentFlags {
    /// Returns the argument that the flags ask to count, if any.
    pub fn chosen(&self) -> Option<Argument> {
        if let Some(index) = self.value {
            return Some(Argument::Value { index: index.into() });
        }
        let index = self.string?.into();
        Some(Argument::Text { index, length_index: self.length.map(usize::from) })
    }
}

fn parse_syscall(name: &str) -> Result<Sysno, &'static str> {
    name.parse().map_err(
        |()| "no system call has that name; write it as the probe shows it, such as `openat`",
    )
}
