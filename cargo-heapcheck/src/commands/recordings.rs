//! `cargo heapcheck show`, `diff`, `sql`, `serve`, `export` and `snapshot`.

use std::io::{self, BufWriter, ErrorKind, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::Result;

use crate::commands::cli::recordings::{
    DiffOptions, ExportOptions, ServeOptions, ShowOptions, SnapshotOptions, SqlOptions, TableOutput,
};
use crate::model::error::usage;
use crate::model::snapshot::FIRST_SNAPSHOT;
use crate::model::status::Status;
use crate::os::files;
use crate::recording::export::{Export, Format};
use crate::recording::file::{self, Recording};
use crate::recording::serve::Server;
use crate::recording::table::{Cell, Table};
use crate::recording::text::{self, Extras};
use crate::recording::views::{self, View, diff};
use crate::recording::{control, sql};
use crate::report::terminal::Terminal;

/// A reader such as `head` may stop early.
pub fn to_standard_output<T: Default>(
    out: impl Write,
    write: impl FnOnce(&mut dyn Write) -> Result<T>,
) -> Result<T> {
    let mut out = BufWriter::new(out);
    match write(&mut out).and_then(|result| Ok(out.flush().map(|()| result)?)) {
        Err(error)
            if error
                .downcast_ref::<io::Error>()
                .is_some_and(|it| it.kind() == ErrorKind::BrokenPipe) =>
        {
            Ok(T::default())
        }
        result => result,
    }
}

fn print(
    table: &Table,
    output: &TableOutput,
    extras: Extras,
    terminal: &Terminal,
) -> Result<Status> {
    to_standard_output(anstream::stdout().lock(), |out| {
        Ok(text::write(out, table, output.format(), extras)?)
    })?;
    table.notes.iter().for_each(|note| terminal.note(note));
    Ok(Status::Clean)
}

pub fn show(options: &ShowOptions, terminal: &Terminal) -> Result<Status> {
    let (view, output) = (options.view, &options.output);
    let mut table = views::table(
        &Recording::open(&options.file, None)?,
        view,
        options.of.as_deref(),
        &options.filter,
    )?;
    if view == View::Flame && output.format() == text::Format::Text {
        table = views::trees::as_flames(table);
    }
    if view == View::Lifespans && output.format() == text::Format::Text {
        table.rows.retain(|row| row.cells[2] != Cell::Count(0));
    }
    let extras = Extras {
        has_stacks: view == View::Block || output.appearance.verbose > 0,
        bars: view.is_graph().then_some(2),
    };
    print(&table, output, extras, terminal)
}

/// A name that is a file is taken whole, colons and all.
fn file_and_snapshot(side: &Path) -> (PathBuf, Option<String>) {
    let bytes = side.as_os_str().as_bytes();
    let split = |at: usize| {
        (
            PathBuf::from(std::ffi::OsStr::from_bytes(&bytes[..at])),
            Some(String::from_utf8_lossy(&bytes[at + 1..]).into_owned()),
        )
    };
    let mut splits = (0..bytes.len()).rev().filter(|&at| bytes[at] == b':').map(split);
    let found =
        splits.find(|(file, _)| !side.exists() && (file.is_file() || file.as_os_str().is_empty()));
    found.unwrap_or((side.to_owned(), None))
}

pub fn diff(options: &DiffOptions, terminal: &Terminal) -> Result<Status> {
    let (first_file, first) = file_and_snapshot(&options.before);
    let (second_file, second) = options.after.as_deref().map(file_and_snapshot).unwrap_or_default();
    let before = Recording::open(&first_file, None)?;
    let after = (!second_file.as_os_str().is_empty())
        .then(|| Recording::open(&second_file, None))
        .transpose()?;
    let first = first.as_deref().or(after.is_none().then_some(FIRST_SNAPSHOT));
    let table = diff::table(
        [(&before, first), (after.as_ref().unwrap_or(&before), second.as_deref())],
        &options.filter,
    )?;
    print(&table, &options.output, Extras::default(), terminal)
}

pub fn sql(options: &SqlOptions, terminal: &Terminal) -> Result<Status> {
    let recording = Recording::open(&options.file, Some(Instant::now() + options.timeout))?;
    match sql::query(recording, &options.query, usize::MAX) {
        Err(error) if file::was_stopped(&error) => {
            anyhow::bail!(
                "the query was stopped after {}\nhelp: narrow it, or raise --timeout",
                humantime::format_duration(options.timeout)
            )
        }
        table => print(&table?, &options.output, Extras::default(), terminal),
    }
}

pub fn serve(options: &ServeOptions, terminal: &Terminal) -> Result<Status> {
    let announce = |port| {
        terminal.status(
            "Serving",
            &format!("{} at http://127.0.0.1:{port}/ until Ctrl-C", options.file.display()),
        )
    };
    Server { path: options.file.clone(), timeout: options.timeout }.run(options.port, announce)?;
    Ok(Status::Clean)
}

pub fn export(options: &ExportOptions, terminal: &Terminal) -> Result<Status> {
    let recording = &Recording::open(&options.file, None)?;
    let implied =
        options.output.as_deref().and_then(Format::of_name).or(options.view.map(|_| Format::Svg));
    let format = options.format.or(implied).unwrap_or(Format::Html);
    let export = Export {
        recording,
        format,
        view: options.view,
        has_contents: options.contents,
        filter: &options.filter,
    };
    let notes = match &options.output {
        None => to_standard_output(io::stdout().lock(), |out| export.write(out))?,
        Some(path) if path.canonicalize().ok() == options.file.canonicalize().ok() => {
            return Err(usage("the output would replace the recording\nhelp: choose another name"));
        }
        Some(path) => {
            let refusal = |error: anyhow::Error| match error.downcast_ref::<io::Error>() {
                Some(cause) => usage(format!("cannot write {}: {cause}", path.display())),
                None => error,
            };
            let notes = files::replace_with(path, |out| export.write(out)).map_err(refusal)?;
            terminal.status("Written", &path.display().to_string());
            notes
        }
    };
    notes.iter().for_each(|note| terminal.note(note));
    Ok(Status::Clean)
}

pub fn snapshot(options: &SnapshotOptions, terminal: &Terminal) -> Result<Status> {
    for (process, name) in control::snapshot(options.pid, &options.name)? {
        terminal.status(
            "Recorded",
            &format!("the snapshot `{name}` of {} (pid {})", process.name(), process.pid),
        );
    }
    Ok(Status::Clean)
}
