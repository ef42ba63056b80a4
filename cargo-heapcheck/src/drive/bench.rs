//! What the checks of one command share.

use super::baseline::Mode;
use super::proofs::Proofs;
use super::scratch::Scratch;
use crate::judge::rules::Rules;
use crate::observe::symbols::Symbols;

pub struct Bench<'a> {
    pub scratch: Scratch,
    pub symbols: Symbols,
    pub rules: &'a Rules,
    pub proofs: Proofs,
    pub baselines: Mode,
    /// Whether to find out which rules match nothing, which can take reading all debug info.
    pub tries_every_rule: bool,
}
