//! The JSON report.

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde::Serialize;

use super::summary::Summary;
use crate::check::Check;
use crate::status::usage;

const VERSION: u32 = 1;

#[derive(Serialize)]
struct Report<'a> {
    version: u32,
    summary: Summary,
    checks: &'a [Check],
}

pub struct ReportFile(Option<(PathBuf, std::fs::File)>);

impl ReportFile {
    /// Opens the file before any work is done. A bad path then costs nothing, and an earlier
    /// run's report cannot be mistaken for this one's.
    pub fn create(path: Option<&Path>) -> Result<Self> {
        let create = |path: &Path| {
            path.parent().map_or(Ok(()), std::fs::create_dir_all)?;
            Ok((path.to_owned(), std::fs::File::create(path)?))
        };
        let opened = path.map(|path| {
            create(path).map_err(|error: std::io::Error| {
                usage(format!("cannot write the report to {}: {error}", path.display()))
            })
        });
        Ok(Self(opened.transpose()?))
    }

    pub fn write(mut self, checks: &[Check]) -> Result<()> {
        let Some((path, file)) = self.0.take() else { return Ok(()) };
        let mut out = std::io::BufWriter::new(file);
        let written = serde_json::to_writer_pretty(
            &mut out,
            &Report { version: VERSION, summary: Summary::of(checks), checks },
        );
        written
            .map_err(std::io::Error::from)
            .and_then(|()| writeln!(out))
            .and_then(|()| out.flush())
            .with_context(|| format!("cannot write the report to {}", path.display()))
    }
}

impl Drop for ReportFile {
    /// A command that ends early leaves no empty file for a script to trip over.
    fn drop(&mut self) {
        if let Some((path, _)) = self
            .0
            .as_ref()
            .filter(|(path, _)| path.symlink_metadata().is_ok_and(|file| file.is_file()))
        {
            let _ = std::fs::remove_file(path);
        }
    }
}
