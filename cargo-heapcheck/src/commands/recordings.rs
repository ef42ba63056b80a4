//! Runs the subcommands for recordings: `show`, `diff`, `sql`, `serve`, `export` and `snapshot`.

use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::Instant;

use anyhow::{Result, bail};

use super::cli::recordings::{
    DiffOptions, ExportOptions, RecordingCommand, ServeOptions, ShowOptions, SnapshotOptions,
    SqlOptions, TableFormat,
};
use super::stdout::to_standard_output;
use crate::model::error::usage;
use crate::model::snapshot::FIRST_SNAPSHOT;
use crate::model::status::Status;
use crate::model::table::{Cell, Table};
use crate::os::files;
use crate::recording::export::{Export, ExportFormat};
use crate::recording::file::{self, RecordingReader};
use crate::recording::serve::Server;
use crate::recording::views::diff::{self, Side};
use crate::recording::views::{self, View, trees};
use crate::recording::{control, sql};
use crate::report::table::text::{self, TextOptions};
use crate::report::table::{csv, json};
use crate::report::terminal::Terminal;

pub fn perform(command: &RecordingCommand, terminal: &Terminal) -> Result<Status> {
    match command {
        RecordingCommand::Show(options) => show(options, terminal)?,
        RecordingCommand::Diff(options) => diff(options, terminal)?,
        RecordingCommand::Serve(options) => serve(options, terminal)?,
        RecordingCommand::Sql(options) => sql(options, terminal)?,
        RecordingCommand::Export(options) => export(options, terminal)?,
        RecordingCommand::Snapshot(options) => snapshot(options, terminal)?,
    }
    Ok(Status::Clean)
}

/// Writes a table to standard output, and its notes to standard error.
fn print(
    table: &Table,
    format: TableFormat,
    options: TextOptions,
    terminal: &Terminal,
) -> Result<()> {
    to_standard_output(anstream::stdout().lock(), |out| {
        match format {
            TableFormat::Text => text::write(out, table, options)?,
            TableFormat::Json => json::write(out, table)?,
            TableFormat::Csv => csv::write(out, table)?,
        }
        Ok(())
    })?;
    for note in &table.notes {
        terminal.note(note);
    }
    Ok(())
}

fn show(options: &ShowOptions, terminal: &Terminal) -> Result<()> {
    let view = options.view;
    let format = options.output.format();
    let recording = RecordingReader::open(&options.file, None)?;
    let mut table = views::table(&recording, view, options.of.as_deref(), &options.filter)?;
    // Printing can block, and an open reader keeps a running recorder from removing its log.
    drop(recording);
    match (format, view) {
        (TableFormat::Text, View::Flame) => table = trees::as_flame_graph(table),
        (TableFormat::Text, View::Lifespans) => {
            table.rows.retain(|row| row.cells[Table::VALUE_COLUMN] != Cell::Count(0))
        }
        _ => {}
    }
    let text_options = TextOptions {
        all_details: view == View::Block || options.output.appearance.verbose > 0,
        bar_column: view.is_graph().then_some(Table::VALUE_COLUMN),
    };
    print(&table, format, text_options, terminal)
}

/// An argument of `diff`: `FILE`, `FILE:SNAPSHOT` or `:SNAPSHOT`.
struct DiffArgument<'a> {
    /// The recording's path, which is empty if the argument names none.
    file: &'a Path,
    snapshot: Option<String>,
}

impl<'a> DiffArgument<'a> {
    /// Splits the argument at the last colon that follows the name of a file. An argument that is
    /// itself the name of a file is not split.
    fn parse(argument: &'a Path) -> Self {
        let bytes = argument.as_os_str().as_bytes();
        if !argument.exists() {
            for colon in (0..bytes.len()).rev().filter(|&index| bytes[index] == b':') {
                let file = Path::new(OsStr::from_bytes(&bytes[..colon]));
                if colon == 0 || file.is_file() {
                    let snapshot = String::from_utf8_lossy(&bytes[colon + 1..]).into_owned();
                    return Self { file, snapshot: Some(snapshot) };
                }
            }
        }
        Self { file: argument, snapshot: None }
    }
}

fn diff(options: &DiffOptions, terminal: &Terminal) -> Result<()> {
    let first = DiffArgument::parse(&options.before);
    let second = DiffArgument::parse(options.after.as_deref().unwrap_or(Path::new("")));
    let first_recording = RecordingReader::open(first.file, None)?;
    let second_recording;
    let mut before = Side { recording: &first_recording, snapshot: first.snapshot.as_deref() };
    let mut after = Side { recording: &first_recording, snapshot: second.snapshot.as_deref() };
    if second.file.as_os_str().is_empty() {
        if !options.filter.has_live_window() {
            before.snapshot.get_or_insert(FIRST_SNAPSHOT);
        }
    } else {
        second_recording = RecordingReader::open(second.file, None)?;
        after.recording = &second_recording;
    }
    let table = diff::table(before, after, &options.filter)?;
    let all_details = options.output.appearance.verbose > 0;
    print(&table, options.output.format(), TextOptions { all_details, bar_column: None }, terminal)
}

fn sql(options: &SqlOptions, terminal: &Terminal) -> Result<()> {
    let recording = RecordingReader::open(&options.file, Some(Instant::now() + options.timeout))?;
    match sql::query(recording, &options.query, usize::MAX) {
        Ok(table) => print(&table, options.output.format(), TextOptions::default(), terminal),
        Err(error) if file::was_interrupted(&error) => bail!(
            "the query was stopped after {}\nhelp: narrow it, or raise --timeout",
            humantime::format_duration(options.timeout)
        ),
        Err(error) => Err(error),
    }
}

fn serve(options: &ServeOptions, terminal: &Terminal) -> Result<()> {
    let server = Server { path: options.file.clone(), timeout: options.timeout };
    server.run(options.port, |port| {
        let file = options.file.display();
        terminal.status("Serving", &format!("{file} at http://127.0.0.1:{port}/ until Ctrl-C"));
    })
}

fn export(options: &ExportOptions, terminal: &Terminal) -> Result<()> {
    let export = Export {
        recording: &RecordingReader::open(&options.file, None)?,
        format: chosen_format(options).unwrap_or(ExportFormat::Html),
        view: options.view,
        with_contents: options.contents,
        filter: &options.filter,
    };
    let notes = match &options.output {
        None => to_standard_output(io::stdout().lock(), |out| export.write(out))?,
        Some(path) => {
            let notes = export_to_file(&export, path)?;
            terminal.status("Written", &path.display().to_string());
            notes
        }
    };
    for note in notes.iter().chain(&note_on_extension(options)) {
        terminal.note(note);
    }
    Ok(())
}

/// Returns a note if HTML is written only because the output's extension stands for no format.
fn note_on_extension(options: &ExportOptions) -> Option<String> {
    let extension = options.output.as_deref()?.extension()?.display();
    chosen_format(options).is_none().then(|| {
        format!("that file is HTML, since `.{extension}` stands for no format; --format chooses another, and each view takes --json and --csv")
    })
}

/// Returns the format that is asked for, or else the one that the other flags imply.
fn chosen_format(options: &ExportOptions) -> Option<ExportFormat> {
    let by_extension = options.output.as_deref().and_then(ExportFormat::from_extension);
    options.format.or(by_extension).or(options.view.map(|_| ExportFormat::Svg))
}

fn export_to_file(export: &Export, path: &Path) -> Result<Vec<String>> {
    files::replace_with(path, |out| export.write(out)).map_err(|error| {
        match error.downcast_ref::<io::Error>() {
            Some(cause) => usage(format!("cannot write {}: {cause}", path.display())),
            None => error,
        }
    })
}

fn snapshot(options: &SnapshotOptions, terminal: &Terminal) -> Result<()> {
    for (process, name) in control::request_snapshot(options.pid, &options.name, options.holders)? {
        let subject = format!("the snapshot `{name}` of {} (pid {})", process.name(), process.pid);
        terminal.status("Recorded", &subject);
    }
    Ok(())
}
