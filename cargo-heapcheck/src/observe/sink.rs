//! Lets a check hand its processes to the recorder, which it does not know.

use super::ledger::Ledger;
use super::sites::Call;
use crate::model::reach::Holding;

/// A second reader of a check's ledgers, such as the recorder.
pub trait LedgerSink {
    /// Takes a mapping of its own of a process's ledger.
    fn add(&self, pid: u32, ledger: Ledger);

    /// Takes a snapshot of the processes that are running, and returns when that is done.
    fn snapshot(&self, name: &str);

    /// Takes what a scan of a process has found, by the calls of each site.
    fn holders(&self, pid: u32, holders: Vec<(Vec<Call>, Holding)>);

    /// Whether it follows every allocation. Otherwise it only looks at the ledgers now and then.
    fn needs_events(&self) -> bool;
}
