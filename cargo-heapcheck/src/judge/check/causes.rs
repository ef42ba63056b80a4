//! Finds the growth in one process of a loop that goes in step with another's leak of handles.

use crate::judge::assessment::Assessment;
use crate::model::finding::{Effect, Finding, FindingKind, Problem};
use crate::model::outcome::Details;
use crate::model::reason::Reason;
use crate::model::resource_kinds::BUILT_IN;
use crate::model::resource_report::ResourceRef;
use crate::model::units::Rate;

/// Rates that were measured over a few hundred iterations agree this well.
const TOLERANCE: f64 = 0.1;

/// An object in a server is made of at most this many blocks from one site.
const MOST_BLOCKS: f64 = 16.0;

/// Links each such growth to its cause, and puts the causes first among the findings.
pub fn link(assessment: &mut Assessment) {
    let details = &mut assessment.details;
    for effect in 0..details.findings.len() {
        let found = details.findings.iter().enumerate().find_map(|(index, cause)| {
            Some((index, effect_of(details, cause, &details.findings[effect])?))
        });
        if let Some((cause, (resource, growth))) = found {
            details.findings[effect].caused_by = Some(resource);
            details.findings[cause].effects.push(growth);
        }
    }
    details.findings.sort_by_key(|finding| finding.effects.is_empty());
    if let Some(first) = details.findings.first().filter(|first| !first.effects.is_empty()) {
        let reason = Reason::Finding(Box::new(first.clone()));
        assessment.set_reason(reason);
    }
}

/// Returns the leaking resource of `cause` and what it does to another process, if `growth` is that.
fn effect_of(
    details: &Details,
    cause: &Finding,
    growth: &Finding,
) -> Option<(ResourceRef, Effect)> {
    let (Problem::ResourceLeak { resource, .. } | Problem::ResourceOverBudget { resource, .. }) =
        &cause.problem
    else {
        return None;
    };
    // Of the kinds that are built in, only a descriptor can stand for something in another process.
    if BUILT_IN[1..].contains(&&*resource.name) || growth.kind() != FindingKind::Growth {
        return None;
    }
    let other = growth.sites.first()?.process;
    let leaked = details.processes[resource.process]
        .resources
        .iter()
        .find(|kind| kind.name == resource.name)?;
    let handles: f64 =
        leaked.sites.iter().filter(|site| site.leaks()).map(|site| site.growth).sum();
    let sites = &details.processes[other].sites;
    let rates: Vec<Rate> =
        growth.sites.iter().filter_map(|share| sites[share.site].growth).collect();
    if other == resource.process || !is_in_step(handles, &rates) {
        return None;
    }
    let bytes = rates.into_iter().sum::<Rate>().bytes;
    let process = details.processes[other].name.clone();
    Some((
        resource.clone(),
        Effect { process, bytes_per_iteration: bytes, bytes_per_handle: bytes / handles },
    ))
}

/// Whether most of the growth is at sites that gain a whole number of blocks for each handle. Tables
/// that hold those blocks grow along with them, and gain none.
fn is_in_step(handles: f64, sites: &[Rate]) -> bool {
    let matches = |rate: &&Rate| {
        let each = rate.blocks / handles;
        (1.0..=MOST_BLOCKS).contains(&each.round()) && (each - each.round()).abs() <= TOLERANCE
    };
    let bytes = |rates: &mut dyn Iterator<Item = &Rate>| rates.map(|rate| rate.bytes).sum::<f64>();
    let matching = bytes(&mut sites.iter().filter(matches));
    matching > 0.0 && matching * 2.0 >= bytes(&mut sites.iter().filter(|rate| rate.blocks > 0.0))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn blocks_must_come_in_whole_numbers_for_each_handle() {
        let rate = |bytes, blocks| Rate { bytes, blocks };
        assert!(is_in_step(1.0, &[rate(4000.0, 1.0), rate(32.0, 2.0), rate(9000.0, 0.0)]));
        assert!(is_in_step(0.25, &[rate(100.0, 0.26)]));
        assert!(!is_in_step(1.0, &[rate(100.0, 0.25)]));
        assert!(!is_in_step(2.0, &[rate(4000.0, 3.0), rate(32.0, 2.0)]));
        assert!(!is_in_step(1.0, &[rate(8.0, 0.0)]));
    }
}
