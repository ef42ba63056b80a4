//! Defines the subcommands for recordings, and their flags.

use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, Subcommand, ValueEnum};

use super::groups::Appearance;
use crate::model::units::parse_duration;
use crate::recording::export::ExportFormat;
use crate::recording::filter::Filter;
use crate::recording::views::View;

#[derive(Subcommand)]
pub enum RecordingCommand {
    /// Show a view of a recording
    Show(ShowOptions),
    /// Compare two snapshots or two recordings, by type and by site
    Diff(DiffOptions),
    /// Serve a recording's views to a browser
    Serve(ServeOptions),
    /// Run a read-only query on a recording
    Sql(SqlOptions),
    /// Write a recording as HTML, SVG, pprof, folded stacks or a trace-malloc dump
    Export(ExportOptions),
    /// Add a snapshot of the live heap to a recording that is being made
    Snapshot(SnapshotOptions),
}

impl RecordingCommand {
    pub fn appearance(&self) -> &Appearance {
        match self {
            Self::Show(options) => &options.output.appearance,
            Self::Diff(options) => &options.output.appearance,
            Self::Serve(options) => &options.appearance,
            Self::Sql(options) => &options.output.appearance,
            Self::Export(options) => &options.appearance,
            Self::Snapshot(options) => &options.appearance,
        }
    }
}

#[derive(Clone, Copy, ValueEnum)]
pub enum TableFormat {
    Text,
    Json,
    Csv,
}

#[derive(Args)]
#[command(next_help_heading = "Output")]
pub struct TableOutput {
    /// How to write the table
    #[arg(long, value_name = "FORMAT", default_value = "text", conflicts_with_all = ["json", "csv"])]
    format: TableFormat,
    /// The same as --format json
    #[arg(long, conflicts_with = "csv")]
    json: bool,
    /// The same as --format csv
    #[arg(long)]
    csv: bool,
    #[command(flatten)]
    pub appearance: Appearance,
}

impl TableOutput {
    pub fn format(&self) -> TableFormat {
        if self.json {
            TableFormat::Json
        } else if self.csv {
            TableFormat::Csv
        } else {
            self.format
        }
    }
}

#[derive(Args)]
pub struct ShowOptions {
    /// A file that --record wrote
    pub file: PathBuf,
    /// What to show
    #[arg(default_value = "processes")]
    pub view: View,
    /// The size for `blocks`, or the address for `block`
    #[arg(value_name = "SIZE|ADDRESS")]
    pub of: Option<String>,
    #[command(flatten)]
    pub filter: Filter,
    #[command(flatten)]
    pub output: TableOutput,
}

#[derive(Args)]
pub struct DiffOptions {
    /// FILE or FILE:SNAPSHOT. Alone, a loop's recording is compared from `first` to `last`
    #[arg(value_name = "A")]
    pub before: PathBuf,
    /// FILE, FILE:SNAPSHOT or :SNAPSHOT
    #[arg(value_name = "B")]
    pub after: Option<PathBuf>,
    #[command(flatten)]
    pub filter: Filter,
    #[command(flatten)]
    pub output: TableOutput,
}

#[derive(Args)]
pub struct SqlOptions {
    /// A file that --record wrote
    pub file: PathBuf,
    /// One SELECT; `SELECT sql FROM sqlite_schema` shows the tables
    pub query: String,
    /// Stop it after this long
    #[arg(long, value_name = "DURATION", value_parser = parse_duration, default_value = "1min")]
    pub timeout: Duration,
    #[command(flatten)]
    pub output: TableOutput,
}

#[derive(Args)]
pub struct ServeOptions {
    /// A file that --record wrote
    pub file: PathBuf,
    /// The port on loopback; 0 takes any that is free
    #[arg(long, default_value_t = 1969)]
    pub port: u16,
    /// Stop a view or a query after this long
    #[arg(long, value_name = "DURATION", value_parser = parse_duration, default_value = "15s")]
    pub timeout: Duration,
    #[command(flatten)]
    pub appearance: Appearance,
}

#[derive(Args)]
pub struct ExportOptions {
    /// A file that --record wrote
    pub file: PathBuf,
    /// The file to write [default: standard output]
    #[arg(short, long, value_name = "FILE")]
    pub output: Option<PathBuf>,
    /// What to write [default: by the output's extension, or else html]
    #[arg(long, value_name = "FORMAT")]
    pub format: Option<ExportFormat>,
    /// For SVG: footprint, lifespans, times, weights or flame [default: footprint]
    #[arg(long, value_name = "GRAPH", alias = "graph", hide_possible_values = true)]
    pub view: Option<View>,
    /// For trace-malloc: also what is in the blocks, which may be secrets
    #[arg(long)]
    pub contents: bool,
    #[command(flatten)]
    pub filter: Filter,
    #[command(flatten)]
    pub appearance: Appearance,
}

#[derive(Args)]
pub struct SnapshotOptions {
    /// A process that is being recorded, or the command that records
    pub pid: u32,
    /// What to call it; a name that is taken gets a number
    #[arg(long, default_value = "snapshot")]
    pub name: String,
    /// Also find who holds the blocks, which pauses the process for a scan
    #[arg(long)]
    pub holders: bool,
    #[command(flatten)]
    pub appearance: Appearance,
}
