//! Carries ledgers and requests for snapshots from the checks to the recorder's thread.

use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};

use crate::model::harness::Harness;
use crate::model::reach::Holding;
use crate::observe::ledger::Ledger;
use crate::observe::sink::LedgerSink;
use crate::observe::sites::Call;

/// The check that some recorded processes belong to.
pub(super) struct RecordedCheck {
    pub name: String,
    /// The test harness, whose own allocations are not recorded.
    pub harness: Option<Harness>,
}

/// A message to the recorder's thread.
pub(super) enum Request {
    AddProcess {
        check: Arc<RecordedCheck>,
        pid: u32,
        ledger: Ledger,
    },
    Holders {
        pid: u32,
        holders: Vec<(Vec<Call>, Holding)>,
        done: Sender<()>,
    },
    /// The recorder takes a snapshot of the check's processes, and then drops `done`.
    Snapshot {
        check: Arc<RecordedCheck>,
        name: String,
        done: Sender<()>,
    },
}

/// A connection to the recorder, which finishes when this and all its senders have been dropped.
pub struct RecorderHandle {
    requests: Sender<Request>,
    needs_events: bool,
}

impl RecorderHandle {
    pub(super) fn new(needs_events: bool) -> (Self, Receiver<Request>) {
        let (requests, receiver) = mpsc::channel();
        (Self { requests, needs_events }, receiver)
    }

    /// Returns the sender for the ledgers of one check.
    pub fn sender(&self, check: &str, harness: Option<Harness>) -> LedgerSender {
        let check = Arc::new(RecordedCheck { name: check.to_owned(), harness });
        LedgerSender { requests: self.requests.clone(), check, needs_events: self.needs_events }
    }
}

/// Sends the ledgers of one check to the recorder.
pub struct LedgerSender {
    requests: Sender<Request>,
    check: Arc<RecordedCheck>,
    needs_events: bool,
}

impl LedgerSender {
    fn send(&self, request: Request) {
        // The recorder's thread runs for as long as there is a sender.
        let _ = self.requests.send(request);
    }
}

impl LedgerSink for LedgerSender {
    fn add(&self, pid: u32, ledger: Ledger) {
        self.send(Request::AddProcess { check: Arc::clone(&self.check), pid, ledger });
    }

    fn needs_events(&self) -> bool {
        self.needs_events
    }

    fn holders(&self, pid: u32, holders: Vec<(Vec<Call>, Holding)>) {
        let (done, until_done) = mpsc::channel();
        self.send(Request::Holders { pid, holders, done });
        let _ = until_done.recv();
    }

    fn snapshot(&self, name: &str) {
        let (done, until_done) = mpsc::channel();
        self.send(Request::Snapshot {
            check: Arc::clone(&self.check),
            name: name.to_owned(),
            done,
        });
        let _ = until_done.recv();
    }
}
