//! Holds a process's resident memory to its budget, and notices when live blocks do not explain it.

use super::sites::{Listing, PLOT_POINTS};
use crate::model::error::MeasureError;
use crate::model::finding::{Breach, Finding, Problem};
use crate::model::resident::{Parts, ResidentReport};
use crate::model::sample::Weight;
use crate::model::units::Figure;

/// Less than this is what any allocator keeps at hand.
const LEAST_KEPT: u64 = 16 << 20;

/// Less growth than this is what code and stacks take as they are first used.
const LEAST_GROWTH: i64 = 8 << 20;

/// A site is named if it pins this part of what the allocator keeps.
const LEAST_PINNED_PART: u64 = 20;

/// Enters the figures into the report, and returns the findings on them.
pub fn findings(listing: &mut Listing) -> Result<Vec<Finding>, MeasureError> {
    let process = listing.process;
    let budget = process.budgets.get(&Figure::Resident);
    let Some(at_end) = &process.resident.at_end else {
        let error = MeasureError::ResidentUnknown { program: process.name.clone() };
        return if budget.is_some() { Err(error) } else { Ok(Vec::new()) };
    };
    let (parts, totals, history) =
        (at_end.parts, &process.resident.totals, &process.observed.history);
    let is_loop = totals.last().bytes > 0;
    let series = if is_loop { totals.outline(history.iterations, PLOT_POINTS) } else { Vec::new() };
    // An allocator that gives pages back now and then may just not have done so yet.
    let latest = totals.changes().filter(|&(at, _)| at * 4 > history.iterations * 3);
    let lowest = latest.map(|(at, _)| totals.at(at).bytes).fold(parts.total as i64, i64::min);
    listing.report.resident =
        Some(ResidentReport { parts, allocator_name: at_end.allocator, series });

    let (first, gained) = (totals.at(1).bytes, history.total.last() - history.total.at(1));
    let has_grown = first > 0 && outgrows(lowest - first, gained.bytes);
    let has_stayed = lowest as u64 + parts.allocator / 2 >= parts.total;
    let mut findings = Vec::new();
    let is_kept = is_kept(parts) && has_stayed && !at_end.has_older_blocks;
    if has_grown || is_kept {
        let pinned = at_end.pinned.iter().map(|(&site, &bytes)| (site, bytes as f64));
        let weight = Weight { total: parts.allocator as f64, shares: pinned.collect() };
        let mut sites = if is_kept { listing.list_heaviest(&weight) } else { Vec::new() };
        sites.retain(|share| share.value as u64 * LEAST_PINNED_PART >= parts.allocator);
        let problem = Problem::Resident { parts, first: has_grown.then_some(first as u64) };
        findings.push(Finding { sites, ..Finding::new(problem) });
    }
    if let Some(budget) = budget.filter(|budget| parts.total > budget.limit) {
        let breach = Breach::of(Figure::Resident, parts.total as f64, budget);
        findings.push(Finding::new(Problem::OverBudget { type_name: None, breach }));
    }
    Ok(findings
        .into_iter()
        .map(|finding| Finding { process: Some(listing.index), ..finding })
        .collect())
}

/// Whether the allocator keeps much, and more than is live.
fn is_kept(parts: Parts) -> bool {
    parts.allocator >= LEAST_KEPT && parts.allocator > parts.live
}

/// Whether resident memory has grown by much, and by more than twice what live blocks have.
fn outgrows(resident: i64, live: i64) -> bool {
    resident >= LEAST_GROWTH && resident > live.saturating_mul(2)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn free_space_matters_only_if_it_is_large_and_outweighs_the_blocks() {
        let kept = |allocator: u64, live: u64| {
            is_kept(Parts { allocator: allocator << 20, live: live << 20, ..Parts::default() })
        };
        assert!(kept(50, 1) && !kept(15, 1) && !kept(50, 200));
    }

    #[test]
    fn growth_that_live_blocks_explain_is_left_to_their_verdict() {
        assert!(outgrows(20 << 20, -100) && !outgrows(20 << 20, 12 << 20) && !outgrows(1 << 20, 0));
    }
}
