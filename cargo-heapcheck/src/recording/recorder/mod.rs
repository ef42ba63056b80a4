//! Writes a recording while the checks run.
//!
//! One thread follows the events of all processes, and a second names their stacks and writes the
//! file, so that neither debug info nor the disk holds up a program. The checks only hand it ledgers.

mod catalogue;
mod draft;
mod follower;
mod live;
mod notable;
mod outlet;
mod samples;
mod store;
mod sums;
mod watch;

use std::path::Path;
use std::sync::Arc;
use std::sync::mpsc::{self, Sender};

use anyhow::{Context, Result};

pub use self::draft::RecordingWriter;
use super::control::Listener;
use crate::judge::rules::Rules;
use crate::model::harness::Harness;
use crate::observe::ledger::{Ledger, LedgerSink};
use crate::observe::symbols::Symbols;

/// Batches of rows that may wait for the disk, before the programs do.
const MOST_WAITING: usize = 256;

pub struct Recorder<'a> {
    /// `None` if nothing is to be recorded.
    pub draft: Option<RecordingWriter>,
    /// Where it listens for `cargo heapcheck snapshot`.
    pub scratch: &'a Path,
    pub symbols: &'a Symbols,
    pub rules: &'a Rules,
}

impl Recorder<'_> {
    /// Also tells what was recorded. `work` must not keep the tap.
    pub fn record<T>(
        self,
        work: impl FnOnce(Option<RecorderHandle>) -> T,
    ) -> (T, Option<Result<String>>) {
        let Self { draft, scratch, symbols, rules } = self;
        let Some(draft) = draft else { return (work(None), None) };
        let (path, settings) = (draft.path.display().to_string(), draft.settings);
        let listener = match Listener::open(scratch) {
            Ok(listener) => listener,
            Err(error) => return (work(None), Some(Err(error))),
        };
        let ((tap, requests), (rows, written)) =
            (mpsc::channel(), mpsc::sync_channel(MOST_WAITING));
        std::thread::scope(|scope| {
            scope.spawn(move || watch::run(settings, symbols, &requests, &listener, rows));
            let writer = scope.spawn(move || store::write(draft, symbols, rules, written));
            let result = work(Some(RecorderHandle(tap)));
            let recorded = writer.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
            let help =
                "check the room on that disk; a higher --record-threshold makes the file smaller";
            let recorded = recorded.map_err(|error| anyhow::anyhow!("{error:#}\nhelp: {help}"));
            (result, Some(recorded.with_context(|| format!("cannot write the recording {path}"))))
        })
    }
}

/// Whose processes they are.
struct Subject {
    check: String,
    /// Its sites are left out.
    harness: Option<Harness>,
}

enum Request {
    Add(Arc<Subject>, u32, Ledger),
    /// The sender is dropped when it is done.
    Snapshot(Arc<Subject>, String, Sender<()>),
}

/// The way to the recorder, which finishes when this and all its feeds are gone.
pub struct RecorderHandle(Sender<Request>);

impl RecorderHandle {
    pub fn feed(&self, check: &str, harness: Option<Harness>) -> LedgerSender {
        LedgerSender(self.0.clone(), Arc::new(Subject { check: check.to_owned(), harness }))
    }
}

/// The same for one check.
#[derive(Clone)]
pub struct LedgerSender(Sender<Request>, Arc<Subject>);

impl LedgerSink for LedgerSender {
    fn add(&self, pid: u32, ledger: Ledger) {
        // The recorder outlives its feeds.
        let _ = self.0.send(Request::Add(Arc::clone(&self.1), pid, ledger));
    }

    fn snapshot(&self, name: &str) {
        let (done, wait) = mpsc::channel();
        let _ = self.0.send(Request::Snapshot(Arc::clone(&self.1), name.to_owned(), done));
        let _ = wait.recv();
    }
}
