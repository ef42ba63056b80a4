//! Lists the sites that a test's runs give reason to warn of, and makes a finding of each leak.

use std::collections::BTreeMap;
use std::rc::Rc;

use super::holders;
use super::paths::PathNames;
use super::sites::{Listing, PLOT_POINTS};
use crate::judge::suspects;
use crate::model::course::{Climb, LARGE_BLOCK, Suspects};
use crate::model::finding::{Finding, Pace, Problem, Share};
use crate::model::measurement::Observations;
use crate::model::process_report::Site;
use crate::model::reach::{Reach, Stuck};
use crate::model::stack::Frame;
use crate::model::units::{Amount, SiteId};

/// A container has slack if it uses less than this part of its block.
const USED_PART: u64 = 10;

/// `test` is the name of the test, whose own code is not under test.
pub fn findings(listing: &mut Listing, suspects: &Suspects, test: &str) -> Vec<Finding> {
    let (of_resources, of_blocks): (Vec<&Climb>, Vec<&Climb>) =
        suspects.climbs.iter().partition(|climb| climb.resource.is_some());
    let mut findings = buildups(listing, &of_blocks, suspects.at_top.clone(), test);
    findings.extend(of_resources.into_iter().filter_map(|climb| resource_buildup(listing, climb)));
    // A task of one runtime is still there when another shuts down.
    let mut tasks = BTreeMap::new();
    for reach in &suspects.at_shutdowns {
        tasks.extend(stuck_tasks(listing, reach, test));
    }
    for ((_, why), site) in tasks {
        let (count, from) = (site.live.blocks as u64, site.stack.lead().cloned());
        findings.extend(warn_of(listing, site, Problem::StuckTasks { count, why, from }));
    }
    for (block, reach) in &suspects.large_blocks {
        findings.extend(list_slack(listing, reach, block.site));
    }
    findings
}

/// Returns a finding for each container that has slack in the latest scan of a process.
pub fn slack_at_end(listing: &mut Listing) -> Vec<Finding> {
    let Some(reach) = &listing.process.observed.reach else { return Vec::new() };
    reach.used.keys().filter_map(|&site| list_slack(listing, reach, site)).collect()
}

/// Lists a site and returns its finding, if a scan has found it to be a container with slack.
fn list_slack(listing: &mut Listing, reach: &Rc<Reach>, id: SiteId) -> Option<Finding> {
    let live = *reach.reachable.get(&id)?;
    if !has_slack(live, reach.used.get(&id).copied()) {
        return None;
    }
    let scan = Observations { reach: Some(Rc::clone(reach)), ..Observations::default() };
    let site = scanned_site(listing, &scan, id, live);
    listing.report.sites.push(site);
    slack(listing, listing.report.sites.len() - 1)
}

/// Lists a site, and returns a finding for it unless it is allowed.
fn warn_of(listing: &mut Listing, site: Site, problem: Problem) -> Option<Finding> {
    let (index, value) = (listing.report.sites.len(), site.live.bytes as f64);
    let sites = vec![Share { process: listing.index, site: index, value }];
    let finding = site.allowed.is_none().then(|| Finding { sites, ..Finding::new(problem) });
    listing.report.sites.push(site);
    finding
}

/// Returns a site for each line that has spawned tasks which are stuck for one reason.
fn stuck_tasks(
    listing: &mut Listing,
    reach: &Reach,
    test: &str,
) -> BTreeMap<(Option<String>, Stuck), Site> {
    let mut by_line = BTreeMap::new();
    for (&(id, why), tasks) in &reach.stuck {
        let stack = listing.stack(id);
        if !suspects::spawns_under_test(&stack, test)
            || (why == Stuck::Orphaned && !suspects::belongs_to_value(&stack, test))
        {
            continue;
        }
        let site =
            by_line.entry((stack.lead().map(Frame::location), why)).or_insert_with(|| Site {
                live: Amount::default(),
                reachable: Some(true),
                allowed: listing.allowance(id),
                ..listing.site(id)
            });
        let all = reach.reachable.get(&id).copied().unwrap_or_default();
        for tasks in tasks {
            let blocks = tasks.count as i64;
            site.live += Amount { bytes: all.bytes / all.blocks.max(1) * blocks, blocks };
            tasks.clone().add_to(&mut site.tasks);
        }
    }
    by_line
}

/// The site of such a finding has the kind as its type, and counts resources as blocks of no size.
fn resource_buildup(listing: &mut Listing, climb: &Climb) -> Option<Finding> {
    let kinds = listing.policy.resource_kinds();
    let kind = &kinds.entries.get(usize::from(climb.resource?))?.name;
    let id = *climb.sites.first().filter(|_| kinds.is_on(kind))?;
    let site = Site {
        type_name: kind.to_string(),
        live: Amount { bytes: 0, blocks: climb.top.blocks },
        series: climb.outline(PLOT_POINTS.into()),
        stack: listing.stack(id),
        allowed: listing.allowance(id),
        ..Site::default()
    };
    let (top, from) = (climb.top.blocks, site.stack.lead().cloned());
    warn_of(
        listing,
        site,
        Problem::Buildup { top, resource: Some(kind.clone()), pace: pace(climb), from },
    )
}

fn pace(climb: &Climb) -> Pace {
    match climb.passes {
        Some(passes) => Pace::Passes(passes),
        None if climb.is_doubling() => Pace::Doublings(climb.steps - 1),
        None => Pace::Steps(climb.steps),
    }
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
fn buildups(
    listing: &mut Listing,
    climbs: &[&Climb],
    reach: Option<Rc<Reach>>,
    test: &str,
) -> Vec<Finding> {
    let scan = Observations { reach, ..Observations::default() };
    let held = |site: &SiteId| scan.reach.as_ref()?.reachable.get(site).copied();
    let (mut listed, mut by_index) = (BTreeMap::new(), BTreeMap::new());
    for &climb in climbs {
        let Some(&id) = climb.sites.iter().max_by_key(|site| held(site)) else { continue };
        let path = scan.reach.as_ref().and_then(|reach| reach.paths.get(&id)?.first());
        let holder = path.filter(|path| {
            path.through.is_empty() && climb.is_doubling() && climb.passes.is_none()
        });
        if holder.is_some_and(|path| suspects::is_scratch(&listing.stack(id), &path.root, test)) {
            continue;
        }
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
    let is_queued = |index: usize| {
        suspects::have_not_started(&sites[sites[index].retainer.unwrap_or(index)].tasks)
    };
    for &index in
        by_index.keys().filter(|&&index| sites[index].allowed.is_none() && !is_queued(index))
    {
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
            top: indices.iter().map(|&index| sites[index].live.bytes).sum(),
            resource: None,
            pace: longest.map_or(Pace::Steps(1), pace),
            from: line_of(indices[0]),
        };
        Finding { sites: indices.iter().map(share).collect(), ..Finding::new(problem) }
    };
    by_line.into_values().map(finding).collect()
}
