//! Lists the sites that a test's runs give reason to warn of, and makes a finding of each leak.

use std::collections::BTreeMap;
use std::rc::Rc;

use super::holders;
use super::paths::PathNames;
use super::sites::{Listing, PLOT_POINTS};
use crate::model::course::{Climb, LARGE_BLOCK, Suspects};
use crate::model::finding::{Finding, Problem, Share};
use crate::model::measurement::Observations;
use crate::model::process_report::Site;
use crate::model::reach::Reach;
use crate::model::units::{Amount, SiteId};

/// A container has slack if it uses less than this part of its block.
const USED_PART: u64 = 10;

pub fn findings(listing: &mut Listing, suspects: &Suspects) -> Vec<Finding> {
    let mut findings = buildups(listing, &suspects.climbs, suspects.at_top.clone());
    for (block, reach) in &suspects.large_blocks {
        let live = reach.reachable.get(&block.site).copied().unwrap_or_default();
        if has_slack(live, reach.used.get(&block.site).copied()) {
            let scan = Observations { reach: Some(Rc::clone(reach)), ..Observations::default() };
            let site = scanned_site(listing, &scan, block.site, live);
            listing.report.sites.push(site);
            findings.extend(slack(listing, listing.report.sites.len() - 1));
        }
    }
    findings
}

fn has_slack(live: Amount, used: Option<u64>) -> bool {
    let bytes = live.bytes as u64;
    bytes >= LARGE_BLOCK * live.blocks.max(1) as u64
        && used.is_some_and(|used| used * USED_PART < bytes)
}

/// Returns the finding for the listed site at `index`, if it is a container with slack.
pub fn slack(listing: &Listing, index: usize) -> Option<Finding> {
    let site = &listing.report.sites[index];
    let used = site.used.filter(|_| site.allowed.is_none() && has_slack(site.live, site.used))?;
    let problem = Problem::Slack { bytes: site.live.bytes, used, from: site.stack.lead().cloned() };
    let share = Share { process: listing.index, site: index, value: site.live.bytes as f64 };
    Some(Finding { sites: vec![share], ..Finding::new(problem) })
}

/// Returns a site as a scan within the test has found it.
fn scanned_site(listing: &mut Listing, scan: &Observations, id: SiteId, live: Amount) -> Site {
    let mut site = Site { live, allowed: listing.allowance(id), ..listing.site(id) };
    if let Some(reach) = scan.reach.as_ref().filter(|reach| reach.paths.contains_key(&id)) {
        site.reachable = Some(true);
        site.tasks = reach.tasks.get(&id).cloned().unwrap_or_default();
        site.used = reach.used.get(&id).copied();
        PathNames::new(scan).enter(&mut listing.classifier, id, &mut site);
    }
    site
}

/// Returns a finding for each climb that no other drags along.
fn buildups(listing: &mut Listing, climbs: &[Climb], reach: Option<Rc<Reach>>) -> Vec<Finding> {
    let scan = Observations { reach, ..Observations::default() };
    let held = |site: &SiteId| scan.reach.as_ref()?.reachable.get(site).copied();
    let (mut listed, mut by_index) = (BTreeMap::new(), BTreeMap::new());
    for climb in climbs {
        let Some(&id) = climb.sites.iter().max_by_key(|site| held(site)) else { continue };
        let series = climb.outline(PLOT_POINTS.into());
        // The scan comes a little before the top, so its figures are not the site's.
        let site = Site { series, used: None, ..scanned_site(listing, &scan, id, climb.top) };
        listed.insert(id, listing.report.sites.len());
        by_index.insert(listing.report.sites.len(), climb);
        listing.report.sites.push(site);
    }
    let sites = &mut listing.report.sites;
    holders::enter_retainers(&mut listing.classifier, &scan, &listed, sites, |site| {
        site.allowed.is_none()
    });

    // Where no scan has shown who holds what, the sites of one line are taken for one leak.
    let line_of =
        |index: usize| sites[sites[index].retainer.unwrap_or(index)].stack.lead().cloned();
    let mut by_line: BTreeMap<Option<String>, Vec<usize>> = BTreeMap::new();
    for &index in by_index.keys().filter(|&&index| sites[index].allowed.is_none()) {
        by_line.entry(line_of(index).map(|lead| lead.location())).or_default().push(index);
    }
    let finding = |indices: Vec<usize>| {
        let share = |&index: &usize| Share {
            process: listing.index,
            site: index,
            value: sites[index].live.bytes as f64,
        };
        let longest = indices.iter().map(|index| by_index[index]).max_by_key(|climb| climb.steps);
        let problem = Problem::Buildup {
            bytes: indices.iter().map(|&index| sites[index].live.bytes).sum(),
            steps: longest.map_or(0, |climb| climb.steps),
            is_doubling: longest.is_some_and(Climb::is_doubling),
            from: line_of(indices[0]),
        };
        Finding { sites: indices.iter().map(share).collect(), ..Finding::new(problem) }
    };
    by_line.into_values().map(finding).collect()
}
