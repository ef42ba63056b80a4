//! What the checks of one command share.

use super::baseline::Mode;
use super::proofs::Proofs;
use super::scratch::Scratch;
use crate::judge::rules::Rules;
use crate::observe::symbols::Symbols;
use crate::os::job_slots::JobSlots;
use crate::recording::recorder::RecorderHandle;

pub struct Bench<'a> {
    pub scratch: &'a Scratch,
    pub symbols: &'a Symbols,
    pub tap: Option<RecorderHandle>,
    pub rules: &'a Rules,
    pub proofs: Proofs,
    /// A test that mostly sleeps gives up its own.
    pub slots: JobSlots,
    pub baselines: Mode,
    /// Whether to find out which rules match nothing, which can take reading all debug info.
    pub tries_every_rule: bool,
}
