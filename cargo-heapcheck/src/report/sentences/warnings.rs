//! Says what is wrong with a selection of checks, or with the rules, as a whole.

use std::time::Duration;

use super::errors::{self, Explanation};
use super::{phrases, reasons};
use crate::model::checks::Skip;
use crate::model::error::MeasureError;
use crate::model::note::ProcessName;
use crate::model::resource_kinds::BUILT_IN;
use crate::model::rules::UnusedRule;
use crate::model::units::{count, grouped};

pub fn unused_rule(rule: &UnusedRule) -> String {
    match rule {
        UnusedRule::Test { place } => format!("the [[test]] entry at {place} matches no test"),
        UnusedRule::Type { place } => format!("the [[type]] entry at {place} matches no site"),
        UnusedRule::Allow { place } => format!("the [[allow]] entry at {place} matches no growth"),
        UnusedRule::Resource { name, place } => format!(
            "the [[resource]] entry at {place} is for `{name}`, which no program has acquired; built in are {}",
            BUILT_IN.join(", ")
        ),
    }
}

/// Says that nothing was selected but checks that are skipped, of which this is the first.
pub fn only_skipped(check: &str, why: &Skip) -> String {
    let help = match why {
        Skip::Ignored => format!("`{check}` is ignored; add --include-ignored"),
        _ => format!("`{check}` is skipped: {}", reasons::skip(why)),
    };
    format!("no check was selected\nhelp: {help}")
}

/// Says how long a run is going to wait for the processes that outlive its first.
pub fn waiting(limit: Duration, stragglers: &[ProcessName]) -> String {
    format!("up to {} for {}", humantime::format_duration(limit), phrases::processes(stragglers))
}

/// Says what a run is likely to end with, while it goes on.
pub fn unmeasurable(error: &MeasureError) -> String {
    let Explanation { reason, help } = errors::explain(error);
    format!("this run is likely to end in an error: {reason}; {help}")
}

/// Says how many of the planned checks have no verdict, because the command was stopped.
pub fn unfinished(missing: usize, planned: usize) -> String {
    format!("{} of {} did not finish", grouped(missing as i64), count(planned, "check"))
}

pub fn doctests_left_out(doctests: usize) -> String {
    format!(
        "this leaves out {}; `cargo heapcheck test --doc` checks those",
        count(doctests, "doctest")
    )
}
