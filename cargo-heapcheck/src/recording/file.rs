//! Makes a recording's file, and opens one that may be anything.

use std::io::Read;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::{Result, ensure};
use rusqlite::config::DbConfig;
use rusqlite::{Connection, ErrorCode, OpenFlags, Row};

use super::life::Time;
use crate::model::error::usage;
use crate::os::{files, interrupt};

/// "hpck".
const APPLICATION_ID: u32 = 0x6870_636b;
pub const VERSION: u32 = 1;

const MAGIC: &[u8] = b"SQLite format 3\0";

/// The fields of SQLite's header that say what a file is.
struct Header([u8; 100]);

impl Header {
    fn read(path: &Path) -> std::io::Result<Self> {
        let mut start = Vec::new();
        std::fs::File::open(path)?.take(100).read_to_end(&mut start)?;
        start.resize(100, 0);
        Ok(Self(start.try_into().unwrap_or([0; 100])))
    }

    fn number(&self, offset: usize) -> u32 {
        u32::from_be_bytes(std::array::from_fn(|index| self.0[offset + index]))
    }

    fn is_recording(&self) -> bool {
        self.0.starts_with(MAGIC) && self.number(68) == APPLICATION_ID
    }

    fn length(&self) -> u64 {
        u64::from(self.number(16) >> 16) * u64::from(self.number(28))
    }
}

fn companion(path: &Path, suffix: &str) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(suffix);
    name.into()
}

/// SQLite would take a relative name that begins with `file:` for an address.
fn connect(path: &Path, flags: OpenFlags) -> Result<Connection> {
    Ok(Connection::open_with_flags(
        std::path::absolute(path)?,
        flags | OpenFlags::SQLITE_OPEN_NO_MUTEX,
    )?)
}

/// It replaces an earlier recording, and no other file. Until [`seal`], it can be read while it is
/// written, and a log lies beside it.
pub fn create(path: &Path, is_private: bool) -> Result<Connection> {
    if let Ok(old) = path.metadata() {
        let is_ours = old.is_file() && (old.len() == 0 || Header::read(path)?.is_recording());
        ensure!(
            is_ours,
            "something that is not a recording has that name\nhelp: choose another, or remove it"
        );
    }
    ["", "-wal", "-shm"].iter().try_for_each(|suffix| files::remove(&companion(path, suffix)))?;
    path.parent().map_or(Ok(()), std::fs::create_dir_all)?;
    let mode = if is_private { 0o600 } else { 0o666 };
    std::fs::File::options().write(true).create_new(true).mode(mode).open(path)?;
    let file = connect(path, OpenFlags::SQLITE_OPEN_READ_WRITE)?;
    file.execute_batch(&format!(
        "PRAGMA page_size = 16384; PRAGMA synchronous = OFF; PRAGMA foreign_keys = OFF; BEGIN;
         PRAGMA application_id = {APPLICATION_ID}; PRAGMA user_version = {VERSION}; {} COMMIT;
         PRAGMA journal_mode = WAL; PRAGMA cache_size = -32768",
        include_str!("schema.sql")
    ))?;
    Ok(file)
}

/// Moves the log into the file.
pub fn seal(file: Connection) -> Result<()> {
    file.execute_batch("PRAGMA wal_checkpoint(TRUNCATE)")?;
    // A reader can keep this from happening. The file is whole all the same.
    let _ = file.execute_batch("PRAGMA journal_mode = DELETE");
    file.close().map_err(|(_, error)| error.into())
}

pub struct Recording {
    pub path: PathBuf,
    pub file: Connection,
    pub command: String,
    pub started: String,
    pub duration: Time,
    pub threshold: Time,
    pub has_contents: bool,
    pub is_complete: bool,
}

impl Recording {
    /// Reading stops at the `deadline`, and on Ctrl-C. Everything is read as of now.
    pub fn open(path: &Path, deadline: Option<Instant>) -> Result<Self> {
        inspect(path)?;
        let open = || {
            let mut file = connect(path, OpenFlags::SQLITE_OPEN_READ_ONLY)?;
            file.set_db_config(DbConfig::SQLITE_DBCONFIG_TRUSTED_SCHEMA, false)?;
            file.set_db_config(DbConfig::SQLITE_DBCONFIG_DEFENSIVE, true)?;
            // A recording has no views, and one in place of a table could run for ever.
            file.set_db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_VIEW, false)?;
            let is_over = move || {
                interrupt::check().is_err() || deadline.is_some_and(|it| Instant::now() > it)
            };
            file.progress_handler(10_000, Some(is_over))?;
            file.execute_batch("BEGIN")?;
            let facts = "SELECT command, started, duration, threshold, has_contents, is_complete FROM recording";
            let (command, started, duration, threshold, has_contents, is_complete) =
                file.query_row(facts, [], |row| row.try_into())?;
            Ok(Self {
                path: path.to_owned(),
                file,
                command,
                started,
                duration,
                threshold,
                has_contents,
                is_complete,
            })
        };
        open().map_err(|error| explain(error, path))
    }

    pub fn each(
        &self,
        query: &str,
        values: impl rusqlite::Params,
        mut visit: impl FnMut(&Row) -> Result<()>,
    ) -> Result<()> {
        let mut statement = self.file.prepare_cached(query)?;
        let mut rows = statement.query(values)?;
        while let Some(row) = rows.next()? {
            visit(row)?;
        }
        Ok(())
    }

    /// The rows as tuples.
    pub fn all<T>(&self, query: &str, values: impl rusqlite::Params) -> Result<Vec<T>>
    where
        T: for<'r> TryFrom<&'r Row<'r>, Error = rusqlite::Error>,
    {
        Ok(self
            .file
            .prepare_cached(query)?
            .query_map(values, |row| row.try_into())?
            .collect::<Result<_, _>>()?)
    }
}

fn inspect(path: &Path) -> Result<()> {
    let (name, help) = (path.display(), "help: pass a file that --record wrote");
    let unreadable = |error: std::io::Error| usage(format!("cannot read {name}: {error}\n{help}"));
    let file = path.metadata().map_err(unreadable)?;
    let header =
        if file.is_file() { Header::read(path).map_err(unreadable)? } else { Header([0; _]) };
    let is_cut = header.0.starts_with(MAGIC) && file.len() < 100
        || header.is_recording()
            && file.len() < header.length()
            && !companion(path, "-wal").exists();
    let message = match header.number(60) {
        _ if is_cut => format!(
            "{name} is truncated after {} bytes\nhelp: copy or download it again",
            file.len()
        ),
        _ if !header.is_recording() => format!("{name} is not a heapcheck recording\n{help}"),
        VERSION => return Ok(()),
        version => format!(
            "{name} is a recording in a newer format (version {version}) than this heapcheck reads ({VERSION})\nhelp: update cargo-heapcheck"
        ),
    };
    Err(usage(message))
}

pub fn was_stopped(error: &anyhow::Error) -> bool {
    let code = error.downcast_ref().and_then(rusqlite::Error::sqlite_error_code);
    code == Some(ErrorCode::OperationInterrupted)
}

/// Our own queries fail only on a file that is not as it was written.
pub fn explain(error: anyhow::Error, path: &Path) -> anyhow::Error {
    if was_stopped(&error) || !(error.is::<rusqlite::Error>() || error.is::<Damage>()) {
        return error;
    }
    usage(format!(
        "{} is damaged: {error}\nhelp: copy it again, or make a new recording",
        path.display()
    ))
}

/// A row that refers to one which is not there.
#[derive(Debug)]
pub struct Damage(pub &'static str);

impl std::fmt::Display for Damage {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(out, "its table `{}` lacks a row", self.0)
    }
}

impl std::error::Error for Damage {}
