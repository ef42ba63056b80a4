//! Carries ledgers and requests for snapshots from the checks to the recorder's thread.

use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};

use crate::model::harness::Harness;
use crate::observe::ledger::{Ledger, LedgerSink};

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
    /// The recorder takes a snapshot of the check's processes, and then drops `done`.
    Snapshot {
        check: Arc<RecordedCheck>,
        name: String,
        done: Sender<()>,
    },
}

/// A connection to the recorder, which finishes when this and all its senders have been dropped.
pub struct RecorderHandle(Sender<Request>);

impl RecorderHandle {
    pub(super) fn new() -> (Self, Receiver<Request>) {
        let (sender, receiver) = mpsc::channel();
        (Self(sender), receiver)
    }

    /// Returns the sender for the ledgers of one check.
    pub fn sender(&self, check: &str, harness: Option<Harness>) -> LedgerSender {
        let check = Arc::new(RecordedCheck { name: check.to_owned(), harness });
        LedgerSender { requests: self.0.clone(), check }
    }
}

/// Sends the ledgers of one check to the recorder.
pub struct LedgerSender {
    requests: Sender<Request>,
    check: Arc<RecordedCheck>,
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
