//! What the checks of one command share.

use std::rc::Rc;

use super::baseline::Mode;
use super::proofs::Proofs;
use super::scratch::Scratch;
use crate::judge::rules::Rules;
use crate::model::harness::Harness;
use crate::observe::ledger::LedgerSink;
use crate::observe::symbols::Symbols;
use crate::os::job_slots::JobSlots;

/// Returns the sink for the ledgers of a check, if they are recorded.
type SinkForCheck<'a> = dyn Fn(&str, Option<Harness>) -> Option<Rc<dyn LedgerSink>> + Sync + 'a;

pub struct Bench<'a> {
    pub scratch: &'a Scratch,
    pub symbols: &'a Symbols,
    pub sink_for_check: &'a SinkForCheck<'a>,
    pub rules: &'a Rules,
    pub proofs: Proofs,
    /// A test that mostly sleeps gives up its own.
    pub slots: JobSlots,
    pub baselines: Mode,
    /// Whether to find out which rules match nothing, which can take reading all debug info.
    pub tries_every_rule: bool,
}
