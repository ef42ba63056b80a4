//! The files that a command writes its results to.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};

use super::details::Details;
use super::json::Report;
use super::terminal::Terminal;
use super::{github, junit, markdown};
use crate::commands::cli::OutputOptions;
use crate::model::error::usage;
use crate::model::status::Status;

#[derive(Default)]
pub struct Outputs {
    report: OutputFile,
    junit: OutputFile,
    summary: OutputFile,
    /// What was recorded, in words.
    recorded: Option<Result<String>>,
}

impl Outputs {
    /// Opens the files before any work is done. A bad path then costs nothing, and an earlier
    /// run's results cannot be mistaken for this one's.
    pub fn create(options: &OutputOptions) -> Result<Self> {
        Ok(Self {
            report: OutputFile::create(options.report.as_deref(), "the report")?,
            junit: OutputFile::create(options.junit.as_deref(), "the JUnit report")?,
            summary: OutputFile::create(options.summary.as_deref(), "the summary")?,
            recorded: None,
        })
    }

    /// `--list` has no results, and leaves the files of an earlier run alone.
    pub fn create_unless_listing(options: &OutputOptions, is_listing: bool) -> Result<Self> {
        if is_listing { Ok(Self::default()) } else { Self::create(options) }
    }

    pub fn note_recording(&mut self, recorded: Option<Result<String>>) {
        self.recorded = recorded;
    }

    /// Gives the results to everyone who reads them, and passes `status` on. A recording that could
    /// not be written costs no verdict.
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
    /// A command that ends early leaves no empty file for a script to trip over.
    fn drop(&mut self) {
        let is_plain = |path: &Path| path.symlink_metadata().is_ok_and(|file| file.is_file());
        if let Some((path, _)) = self.0.as_ref().filter(|(path, _)| is_plain(path)) {
            let _ = std::fs::remove_file(path);
        }
    }
}
