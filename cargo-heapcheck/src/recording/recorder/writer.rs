//! Begins, commits and finishes the file of a recording.

use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use anyhow::Result;
use rusqlite::{Connection, Params};

use super::settings::RecorderSettings;
use crate::model::error::usage;
use crate::model::units::size;
use crate::recording::file;
use crate::recording::schema::Time;

/// The user's choices for a new recording.
pub struct WriterOptions<'a> {
    pub path: &'a Path,
    /// The lifespan below which allocations are kept only as sums. By default it rises with time.
    pub threshold: Option<Duration>,
    /// Whether the contents of the blocks in each snapshot are recorded.
    pub with_contents: bool,
}

/// A recording whose clock runs, and whose file is not yet created. An earlier recording at its
/// path stays until there is something to put in its place.
pub struct PendingRecording {
    pub(super) path: PathBuf,
    pub(super) settings: RecorderSettings,
    started: SystemTime,
}

impl PendingRecording {
    /// Checks that the file can be created, and starts the clock. A failure is a usage error.
    pub fn new(options: &WriterOptions) -> Result<Self> {
        let path = options.path;
        file::prepare(path).map_err(|error| {
            usage(format!("cannot write the recording {}: {error:#}", path.display()))
        })?;
        let threshold = options.threshold.map(|threshold| threshold.as_nanos() as Time);
        let settings = RecorderSettings::start(threshold, options.with_contents);
        Ok(Self { path: path.to_owned(), settings, started: SystemTime::now() })
    }

    /// No allocation gets a row of its own then.
    pub fn of_samples(self) -> Self {
        Self { settings: self.settings.of_samples(), ..self }
    }

    /// Creates the file, in place of any earlier recording.
    pub(super) fn begin(self) -> Result<RecordingWriter> {
        let Self { path, settings, started } = self;
        // The contents of blocks may be secrets, so such a file is private.
        let connection = file::create(&path, settings.with_contents)?;
        connection.execute(
            "INSERT INTO recording VALUES (?, ?, ?, 0, ?, ?, 0)",
            (
                env!("CARGO_PKG_VERSION"),
                command_line(),
                humantime::format_rfc3339_seconds(started).to_string(),
                settings.threshold(0),
                settings.with_contents,
            ),
        )?;
        connection.execute_batch("BEGIN")?;
        Ok(RecordingWriter { path, connection, settings })
    }
}

/// A recording that is open for writing. A transaction is always in progress.
pub(super) struct RecordingWriter {
    path: PathBuf,
    pub connection: Connection,
    settings: RecorderSettings,
}

impl RecordingWriter {
    pub(super) fn execute(&self, statement: &str, values: impl Params) -> Result<()> {
        self.connection.prepare_cached(statement)?.execute(values)?;
        Ok(())
    }

    /// Makes what has been written so far visible to readers.
    pub(super) fn commit(&self, threshold: Time) -> Result<()> {
        let update = "UPDATE recording SET duration = ?, threshold = ?";
        self.connection.execute(update, [self.settings.now(), threshold])?;
        Ok(self.connection.execute_batch("COMMIT; BEGIN")?)
    }

    /// Marks the recording as complete and closes it. Returns `contents` with the file's name and size.
    pub(super) fn finish(self, contents: &str) -> Result<String> {
        let update = "UPDATE recording SET is_complete = 1, duration = coalesce((SELECT max(ended) FROM processes), ?)";
        self.connection.execute(update, [self.settings.now()])?;
        self.connection.execute_batch("COMMIT")?;
        file::close(self.connection)?;
        let file_size = size(self.path.metadata()?.len() as f64);
        Ok(format!("{contents} in {} ({file_size})", self.path.display()))
    }
}

/// Returns this command's own command line, as a user would type it.
fn command_line() -> String {
    let words: Vec<String> =
        std::env::args_os().skip(1).map(|word| word.to_string_lossy().into_owned()).collect();
    let words = words.iter().map(String::as_str).skip_while(|&word| word == "heapcheck");
    format!("cargo heapcheck {}", shlex::try_join(words).unwrap_or_default())
}
