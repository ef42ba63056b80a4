//! Creates a recording's file, and opens for reading a file that cannot be trusted.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use rusqlite::config::DbConfig;
use rusqlite::{Connection, ErrorCode, OpenFlags, Params, Row};

use super::schema::{CREATE_TABLES, NO_ROWS, Time};
use crate::model::error::usage;
use crate::model::text::with_suffix;
use crate::os::{files, interrupt};

/// The number that marks an SQLite file as a recording. It spells "hpck".
const APPLICATION_ID: u32 = 0x6870_636b;
const VERSION: u32 = 1;

const SQLITE_MAGIC: &[u8] = b"SQLite format 3\0";
const HEADER_BYTES: usize = 100;

/// The number of SQLite's instructions between two checks of the deadline.
const PROGRESS_INTERVAL: i32 = 10_000;

/// The header of an SQLite file. It is filled up with zeroes if the file is shorter.
struct Header([u8; HEADER_BYTES]);

impl Header {
    const EMPTY: Self = Self([0; HEADER_BYTES]);

    fn read(path: &Path) -> io::Result<Self> {
        let mut bytes = Vec::new();
        File::open(path)?.take(HEADER_BYTES as u64).read_to_end(&mut bytes)?;
        let mut header = Self::EMPTY;
        header.0[..bytes.len()].copy_from_slice(&bytes);
        Ok(header)
    }

    fn number_at(&self, offset: usize) -> u32 {
        u32::from_be_bytes(std::array::from_fn(|index| self.0[offset + index]))
    }

    fn is_sqlite(&self) -> bool {
        self.0.starts_with(SQLITE_MAGIC)
    }

    fn is_recording(&self) -> bool {
        self.is_sqlite() && self.number_at(68) == APPLICATION_ID
    }

    fn version(&self) -> u32 {
        self.number_at(60)
    }

    fn expected_file_size(&self) -> u64 {
        let page_size = self.number_at(16) >> 16;
        let pages = self.number_at(28);
        u64::from(page_size) * u64::from(pages)
    }
}

fn connect(path: &Path, flags: OpenFlags) -> Result<Connection> {
    // SQLite would take a relative path that begins with `file:` for a URI.
    let path = std::path::absolute(path)?;
    Ok(Connection::open_with_flags(path, flags | OpenFlags::SQLITE_OPEN_NO_MUTEX)?)
}

/// Tells whether there is a recording at this path.
pub fn is_recording(path: &Path) -> bool {
    path.is_file() && Header::read(path).is_ok_and(|header| header.is_recording())
}

/// Makes the folder for a recording, and fails where [`create`] would. It changes no file.
pub fn prepare(path: &Path) -> Result<()> {
    if let Ok(old) = path.metadata() {
        let is_replaceable =
            old.is_file() && (old.len() == 0 || Header::read(path)?.is_recording());
        ensure!(
            is_replaceable,
            "something that is not a recording has that name\nhelp: choose another, or remove it"
        );
    }
    let path = std::path::absolute(path)?;
    let names_folder = path.as_os_str().as_encoded_bytes().ends_with(b"/");
    let folder = path.parent().filter(|_| !names_folder).context("that is the name of a folder")?;
    std::fs::create_dir_all(folder)?;
    tempfile::tempfile_in(folder)?;
    Ok(())
}

/// Creates an empty recording. It replaces an earlier recording, but no other file.
///
/// Until [`close`], a write-ahead log lies beside the file, so it can be read while it is written.
pub fn create(path: &Path, is_private: bool) -> Result<Connection> {
    prepare(path)?;
    for suffix in ["", "-wal", "-shm"] {
        files::remove(&with_suffix(path, suffix))?;
    }
    let mode = if is_private { 0o600 } else { 0o666 };
    File::options().write(true).create_new(true).mode(mode).open(path)?;
    let connection = connect(path, OpenFlags::SQLITE_OPEN_READ_WRITE)?;
    connection.execute_batch(&format!(
        "PRAGMA page_size = 16384; PRAGMA synchronous = OFF; PRAGMA foreign_keys = OFF; BEGIN;
         PRAGMA application_id = {APPLICATION_ID}; PRAGMA user_version = {VERSION}; {CREATE_TABLES} COMMIT;
         PRAGMA journal_mode = WAL; PRAGMA cache_size = -32768"
    ))?;
    Ok(connection)
}

/// Moves the write-ahead log into the file, and closes the file.
pub fn close(connection: Connection) -> Result<()> {
    connection.execute_batch("PRAGMA wal_checkpoint(TRUNCATE)")?;
    // A reader can make this fail. The file is complete all the same.
    let _ = connection.execute_batch("PRAGMA journal_mode = DELETE");
    connection.close().map_err(|(_, error)| error.into())
}

/// A recording that is open for reading, with the values of its table `recording`.
pub struct RecordingReader {
    pub path: PathBuf,
    pub connection: Connection,
    pub command: String,
    pub started: String,
    pub duration: Time,
    pub threshold: Time,
    pub has_contents: bool,
    pub is_complete: bool,
}

impl RecordingReader {
    /// Opens a recording. Rows that are written after this are not seen. A query is interrupted at
    /// the `deadline`, and on Ctrl-C.
    pub fn open(path: &Path, deadline: Option<Instant>) -> Result<Self> {
        validate_header(path)?;
        Self::begin_reading(path, deadline).map_err(|error| explain_damage(error, path))
    }

    fn begin_reading(path: &Path, deadline: Option<Instant>) -> Result<Self> {
        let connection = connect(path, OpenFlags::SQLITE_OPEN_READ_ONLY)?;
        connection.set_db_config(DbConfig::SQLITE_DBCONFIG_TRUSTED_SCHEMA, false)?;
        connection.set_db_config(DbConfig::SQLITE_DBCONFIG_DEFENSIVE, true)?;
        // A recording has no SQL views, and one in place of a table could run for ever.
        connection.set_db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_VIEW, false)?;
        let must_stop = move || {
            interrupt::check().is_err()
                || deadline.is_some_and(|deadline| Instant::now() > deadline)
        };
        connection.progress_handler(PROGRESS_INTERVAL, Some(must_stop))?;
        connection.execute_batch("BEGIN")?;
        let query = "SELECT command, started, duration, threshold, has_contents, is_complete FROM recording";
        let (command, started, duration, threshold, has_contents, is_complete) =
            connection.query_row(query, [], |row| row.try_into())?;
        Ok(Self {
            path: path.to_owned(),
            connection,
            command,
            started,
            duration,
            threshold,
            has_contents,
            is_complete,
        })
    }

    /// Tells whether it has rows for single allocations, which that of a watch has not.
    pub fn has_rows(&self) -> bool {
        self.threshold != NO_ROWS
    }

    /// Tells whether it has a table that the recordings of earlier releases lack.
    pub fn has_table(&self, name: &str) -> Result<bool> {
        Ok(self.connection.table_exists(None, name)?)
    }

    pub fn file_name(&self) -> String {
        self.path.file_name().unwrap_or_default().display().to_string()
    }

    /// Runs a query, and calls `visit` with each of its rows.
    pub fn for_each_row(
        &self,
        query: &str,
        values: impl Params,
        mut visit: impl FnMut(&Row) -> Result<()>,
    ) -> Result<()> {
        let mut statement = self.connection.prepare_cached(query)?;
        let mut rows = statement.query(values)?;
        while let Some(row) = rows.next()? {
            visit(row)?;
        }
        Ok(())
    }

    /// Runs a query, and returns its rows as tuples.
    pub fn rows<T>(&self, query: &str, values: impl Params) -> Result<Vec<T>>
    where
        T: for<'r> TryFrom<&'r Row<'r>, Error = rusqlite::Error>,
    {
        let mut statement = self.connection.prepare_cached(query)?;
        let rows = statement.query_map(values, |row| row.try_into())?;
        Ok(rows.collect::<Result<_, _>>()?)
    }
}

/// Fails with a usage error unless the file is a whole recording in the current format.
fn validate_header(path: &Path) -> Result<()> {
    let name = path.display();
    let help = "help: pass a file that --record wrote";
    let unreadable = |error: io::Error| usage(format!("cannot read {name}: {error}\n{help}"));
    let metadata = path.metadata().map_err(unreadable)?;
    let header =
        if metadata.is_file() { Header::read(path).map_err(unreadable)? } else { Header::EMPTY };

    let length = metadata.len();
    let lacks_header = header.is_sqlite() && length < HEADER_BYTES as u64;
    let lacks_pages = header.is_recording()
        && length < header.expected_file_size()
        && !with_suffix(path, "-wal").exists();
    if lacks_header || lacks_pages {
        return Err(usage(format!(
            "{name} is truncated after {length} bytes\nhelp: copy or download it again"
        )));
    }
    if !header.is_recording() {
        return Err(usage(format!("{name} is not a heapcheck recording\n{help}")));
    }
    let version = header.version();
    if version != VERSION {
        return Err(usage(format!(
            "{name} is a recording in a newer format (version {version}) than this heapcheck reads ({VERSION})\nhelp: update cargo-heapcheck"
        )));
    }
    Ok(())
}

/// Tells whether a query failed because of its deadline or of Ctrl-C.
pub fn was_interrupted(error: &anyhow::Error) -> bool {
    let code = error.downcast_ref().and_then(rusqlite::Error::sqlite_error_code);
    code == Some(ErrorCode::OperationInterrupted)
}

/// Reports the failure of one of heapcheck's own queries as damage to the file, which is the only
/// thing that can cause it. Other errors are returned as they are.
pub fn explain_damage(error: anyhow::Error, path: &Path) -> anyhow::Error {
    let is_from_query = error.is::<rusqlite::Error>() || error.is::<MissingRow>();
    if !is_from_query || was_interrupted(&error) {
        return error;
    }
    usage(format!(
        "{} is damaged: {error}\nhelp: copy it again, or make a new recording",
        path.display()
    ))
}

/// The error that the named table lacks a row to which another row refers.
#[derive(Debug)]
pub struct MissingRow(pub &'static str);

impl std::fmt::Display for MissingRow {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(out, "its table `{}` lacks a row", self.0)
    }
}

impl std::error::Error for MissingRow {}
