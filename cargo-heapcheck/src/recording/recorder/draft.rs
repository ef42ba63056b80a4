//! A recording that is being made: its file, its clock and its threshold.

use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use anyhow::Result;
use rusqlite::{Connection, params};
use rustix::time::{ClockId, clock_gettime};

use crate::commands::cli::RecordOptions;
use crate::model::error::usage;
use crate::model::units::size;
use crate::recording::file;
use crate::recording::life::Time;

/// Unless the user sets it, the threshold rises with the rows that have been written: a small program
/// gets detail, and a busy one a file that is still small.
const THRESHOLDS: [Time; 3] = [1_000_000, 10_000_000, 100_000_000];
const ROWS_PER_THRESHOLD: u64 = 100_000;

#[derive(Clone, Copy)]
pub struct Settings {
    /// On the clock of the events.
    start: u64,
    threshold: Option<Time>,
    pub has_contents: bool,
}

fn clock() -> u64 {
    Duration::try_from(clock_gettime(ClockId::Monotonic)).unwrap_or_default().as_nanos() as u64
}

impl Settings {
    #[inline]
    pub fn threshold(self, rows: u64) -> Time {
        let step = ((rows / ROWS_PER_THRESHOLD) as usize).min(THRESHOLDS.len() - 1);
        self.threshold.unwrap_or(THRESHOLDS[step])
    }

    pub fn since_start(self, nanoseconds: u64) -> Time {
        nanoseconds.saturating_sub(self.start) % (1 << 62)
    }

    pub fn now(self) -> Time {
        self.since_start(clock())
    }
}

pub struct RecordingWriter {
    pub path: PathBuf,
    pub file: Connection,
    pub(super) settings: Settings,
}

impl RecordingWriter {
    pub fn create(options: &RecordOptions) -> Result<Option<Self>> {
        let Some(path) = options.record.clone() else { return Ok(None) };
        let threshold = options.record_threshold.map(|threshold| threshold.as_nanos() as Time);
        let settings =
            Settings { start: clock(), threshold, has_contents: options.record_contents };
        let words = Vec::from_iter(
            std::env::args_os().skip(1).map(|word| word.to_string_lossy().into_owned()),
        );
        let words = words.iter().map(String::as_str).skip_while(|&word| word == "heapcheck");
        let command = format!("cargo heapcheck {}", shlex::try_join(words).unwrap_or_default());
        let started = humantime::format_rfc3339_seconds(SystemTime::now()).to_string();
        let file = file::create(&path, settings.has_contents).and_then(|file| {
            let facts = params![
                env!("CARGO_PKG_VERSION"),
                command,
                started,
                settings.threshold(0),
                settings.has_contents
            ];
            file.execute("INSERT INTO recording VALUES (?, ?, ?, 0, ?, ?, 0)", facts)?;
            file.execute_batch("BEGIN")?;
            Ok(file)
        });
        let file = file.map_err(|error| {
            usage(format!("cannot write the recording {}: {error:#}", path.display()))
        })?;
        Ok(Some(Self { path, file, settings }))
    }

    pub(super) fn commit(&self, threshold: Time) -> Result<()> {
        self.file.execute(
            "UPDATE recording SET duration = ?, threshold = ?",
            [self.settings.now(), threshold],
        )?;
        Ok(self.file.execute_batch("COMMIT; BEGIN")?)
    }

    /// Says what it holds, and where.
    pub fn finish(self, contents: &str) -> Result<String> {
        let last = "coalesce((SELECT max(ended) FROM processes), ?)";
        self.file.execute(
            &format!("UPDATE recording SET is_complete = 1, duration = {last}"),
            [self.settings.now()],
        )?;
        self.file.execute_batch("COMMIT")?;
        file::seal(self.file)?;
        Ok(format!(
            "{contents} in {} ({})",
            self.path.display(),
            size(self.path.metadata()?.len() as f64)
        ))
    }
}
