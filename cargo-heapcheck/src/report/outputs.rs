//! Writes a command's results to the files that the user has asked for.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};

use super::details::Details;
use super::json::Report;
use super::terminal::Terminal;
use super::{github, junit, markdown};
use crate::model::error::usage;
use crate::model::status::Status;

/// Where each format is to be written, if anywhere.
#[derive(Clone, Copy)]
pub struct OutputPaths<'a> {
    pub report: Option<&'a Path>,
    pub junit: Option<&'a Path>,
    pub summary: Option<&'a Path>,
}

/// The open files that wait for a command's results.
#[derive(Default)]
pub struct Outputs {
    report: OutputFile,
    junit: OutputFile,
    summary: OutputFile,
    /// A description of the recording, or the error that ended it.
    recorded: Option<Result<String>>,
}

impl Outputs {
    /// Opens the files before any work is done. A bad path then costs nothing, and an earlier
    /// run's results cannot be mistaken for this one's.
    pub fn create(paths: OutputPaths) -> Result<Self> {
        Ok(Self {
            report: OutputFile::create(paths.report, "the report")?,
            junit: OutputFile::create(paths.junit, "the JUnit report")?,
            summary: OutputFile::create(paths.summary, "the summary")?,
            recorded: None,
        })
    }

    /// Opens the files if the command runs checks. A `--list` or a `--no-run` has no results, and
    /// leaves the files of an earlier run alone.
    pub fn create_if(runs_checks: bool, paths: OutputPaths) -> Result<Self> {
        if runs_checks { Self::create(paths) } else { Ok(Self::default()) }
    }

    /// Keeps the outcome of the recording, to be shown after the results.
    pub fn note_recording(&mut self, recorded: Option<Result<String>>) {
        self.recorded = recorded;
    }

    /// Writes the results to the terminal, the files and GitHub, and returns `status`. A recording
    /// that could not be written is an error, unless a check has failed.
    pub fn conclude(
        mut self,
        report: &Report,
        root: &Path,
        terminal: &Terminal,
        status: Status,
    ) -> Result<Status> {
        terminal.conclude(&report.checks, root, Duration::from_secs_f64(report.seconds), status);
        let recorded = self.recorded.take();
        self.write(report, root)?;
        if let Err(error) = github::publish(report, Details { root, verbose: false }) {
            terminal.warning(&format!("{error:#}"));
        }
        match recorded {
            Some(Ok(words)) => terminal.status("Recorded", &words),
            Some(Err(error)) if status == Status::Failed => terminal.error(&format!("{error:#}")),
            Some(Err(error)) => return Err(error),
            None => {}
        }
        Ok(status)
    }

    /// Writes the results to the files alone.
    pub fn write(self, report: &Report, root: &Path) -> Result<()> {
        let details = Details { root, verbose: false };
        self.report.write(|out| {
            serde_json::to_writer_pretty(&mut *out, report)?;
            writeln!(out)
        })?;
        self.junit
            .write(|out| junit::of(report, details).serialize(out).map_err(io::Error::other))?;
        self.summary
            .write(|out| out.write_all(markdown::of(report, details, markdown::LONGEST).as_bytes()))
    }
}

/// A file that has been created and not yet written, or nothing if none was asked for.
#[derive(Default)]
struct OutputFile(Option<(PathBuf, File)>);

impl OutputFile {
    fn create(path: Option<&Path>, what: &str) -> Result<Self> {
        let Some(path) = path else { return Ok(Self(None)) };
        let file =
            path.parent().map_or(Ok(()), std::fs::create_dir_all).and_then(|()| File::create(path));
        let file = file.map_err(|error| {
            usage(format!("cannot write {what} to {}: {error}", path.display()))
        })?;
        Ok(Self(Some((path.to_owned(), file))))
    }

    fn write(mut self, write: impl FnOnce(&mut BufWriter<File>) -> io::Result<()>) -> Result<()> {
        let Some((path, file)) = self.0.take() else { return Ok(()) };
        let mut out = BufWriter::new(file);
        write(&mut out)
            .and_then(|()| out.flush())
            .with_context(|| format!("cannot write to {}", path.display()))
    }
}

impl Drop for OutputFile {
    /// Removes a file that was never written, so that no script takes it for a result.
    fn drop(&mut self) {
        let is_plain = |path: &Path| path.symlink_metadata().is_ok_and(|file| file.is_file());
        if let Some((path, _)) = &self.0
            && is_plain(path)
        {
            let _ = std::fs::remove_file(path);
        }
    }
}
