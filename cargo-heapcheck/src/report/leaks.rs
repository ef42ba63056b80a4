//! Groups sites by the user's line of source, so that a line is shown once however many stacks and
//! checks pass through it.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use super::schema::{Check, Finding, Process};
use super::style::Severity;
use super::{frames, plot};
use crate::model::finding::FindingKind;
use crate::model::process_report::{Site, Tasks};
use crate::model::stack::Frame;
use crate::model::units::{Amount, Rate};
use crate::model::verdict::Verdict;

const MOST_TYPES: usize = 4;

/// The sites of one process that have the same leading frame, and the sites that they retain.
pub struct SiteGroup<'a> {
    pub lead: Option<&'a Frame>,
    /// The group's own sites, heaviest first, and after them the retained ones.
    pub sites: Vec<&'a Site>,
}

impl<'a> SiteGroup<'a> {
    /// Makes the group for the sites of one leak, if there are any.
    pub fn of_one_leak(mut sites: Vec<&'a Site>) -> Option<Self> {
        sites.sort_by_key(|site| site.retainer.is_some());
        Some(Self { lead: sites.first()?.stack.lead(), sites })
    }

    fn is_own(&self, site: &Site) -> bool {
        location(site.stack.lead()) == location(self.lead)
    }

    /// Returns the number of sites that have the group's leading frame.
    pub fn own_sites(&self) -> usize {
        self.sites.iter().filter(|site| self.is_own(site)).count()
    }

    /// Returns the other sites, grouped by their own leading frames.
    pub fn retained(&self) -> Vec<Self> {
        groups(self.sites.iter().copied().filter(|site| !self.is_own(site)))
    }

    /// Returns the site that grows fastest or, among equals, the first that holds most.
    pub fn heaviest(&self) -> &Site {
        let weight = |site: &&&Site| (site.growth.unwrap_or_default().bytes as i64, site.live);
        self.sites.iter().rev().max_by_key(weight).unwrap_or(&self.sites[0])
    }

    /// Returns the heaviest site that no other retains.
    pub fn retainer(&self) -> &'a Site {
        self.sites.iter().find(|site| site.retainer.is_none()).unwrap_or(&self.sites[0])
    }

    /// Returns the tasks that the group's own line has spawned, the most numerous first.
    pub fn tasks(&self) -> Vec<Tasks> {
        let mut all = Vec::new();
        for site in self.sites.iter().filter(|site| self.is_own(site)) {
            site.tasks.iter().for_each(|tasks| tasks.clone().add_to(&mut all));
        }
        all
    }

    pub fn growth(&self) -> Rate {
        self.sites.iter().filter_map(|site| site.growth).sum()
    }

    pub fn live(&self) -> Amount {
        self.sites.iter().map(|site| site.live).sum()
    }

    pub fn series(&self) -> Vec<i64> {
        plot::sum(self.sites.iter().map(|site| &site.series))
    }

    /// Returns one site for each of the heaviest types.
    pub fn types(&self) -> Vec<&Site> {
        let mut seen = BTreeSet::new();
        self.sites
            .iter()
            .copied()
            .filter(|site| self.is_own(site) && seen.insert(&site.type_name))
            .take(MOST_TYPES)
            .collect()
    }

    /// Returns the names of the heaviest types, separated by commas.
    pub fn type_names(&self) -> String {
        Vec::from_iter(self.types().iter().map(|site| site.type_name.as_str())).join(", ")
    }

    pub fn headline(&self, check: &Check) -> String {
        let (name, series, growth) = (frames::name(self.lead), self.series(), self.growth());
        let per = check.period();
        if self.sites[0].growth.is_none() {
            format!("{name} has lost {}", self.live())
        } else if series.first() == series.last() {
            format!("{name} made a block that fills by {}", per.size(growth.bytes))
        } else if check.cause.is_some() {
            format!("{name} has so far kept {}", per.rate(growth))
        } else {
            format!("{name} keeps {}", per.rate(growth))
        }
    }
}

/// Whether a check has failed for a leak, or because `deny` forbids its inconclusive verdict.
pub fn has_failed_for_growth(check: &Check) -> bool {
    check.has_finding(FindingKind::Growth)
        || (check.verdict == Verdict::Fail && !check.has_failing_finding())
}

/// What sites are grouped by: the location of their leading frame, if they have one.
type Location = Option<String>;

fn location(lead: Option<&Frame>) -> Location {
    lead.map(Frame::location)
}

/// Groups sites by their own leading frames. The heaviest group comes first.
pub fn groups<'a>(sites: impl Iterator<Item = &'a Site>) -> Vec<SiteGroup<'a>> {
    group_by(sites, |site| site.stack.lead())
}

fn group_by<'a>(
    sites: impl Iterator<Item = &'a Site>,
    lead_of: impl Fn(&'a Site) -> Option<&'a Frame>,
) -> Vec<SiteGroup<'a>> {
    let mut groups: BTreeMap<Location, SiteGroup> = BTreeMap::new();
    for site in sites {
        let lead = lead_of(site);
        let group = groups.entry(location(lead)).or_insert(SiteGroup { lead, sites: Vec::new() });
        group.sites.push(site);
    }
    for (own, group) in &mut groups {
        group.sites.sort_by_cached_key(|site| location(site.stack.lead()) != *own);
    }
    let mut groups: Vec<SiteGroup> = groups.into_values().collect();
    groups.sort_by(|left, right| {
        right.growth().bytes.total_cmp(&left.growth().bytes).then(right.live().cmp(&left.live()))
    });
    groups
}

/// Groups the leaking sites of a process, each under the leading frame of its retainer.
fn groups_by_retainer(process: &Process, is_leaking: fn(&Site) -> bool) -> Vec<SiteGroup<'_>> {
    group_by(process.sites.iter().filter(|site| is_leaking(site)), |site| {
        let retainer = site.retainer.and_then(|index| process.sites.get(index));
        retainer.unwrap_or(site).stack.lead()
    })
}

/// A line of source that leaks, in every check where it does. The longest run comes first.
pub type Leak<'a> = Vec<Occurrence<'a>>;

/// The sites that a leak has in one check.
pub struct Occurrence<'a> {
    pub check: &'a Check,
    pub group: SiteGroup<'a>,
}

impl Occurrence<'_> {
    fn is_old_warning(&self) -> bool {
        let old = self.check.findings.iter().filter(|finding| finding.is_old_warning());
        let mut sites = old.flat_map(|finding| self.check.sites_of(finding));
        sites.any(|(site, _)| std::ptr::eq(site, self.group.retainer()))
    }
}

/// Returns the growth of these checks that nothing accepts.
pub fn growing<'a>(checks: impl Iterator<Item = &'a Check>) -> Vec<Leak<'a>> {
    leaks(checks, Site::grows_unaccepted)
}

/// Returns the lost blocks of this severity. They are errors where they are denied. A line whose
/// growth has failed another check needs no warning beside that.
pub fn lost(checks: &[Check], severity: Severity) -> Vec<Leak<'_>> {
    let is_denied = severity == Severity::Error;
    let is_wanted =
        |finding: &Finding| finding.kind == FindingKind::Lost && finding.is_denied == is_denied;
    let mut lost =
        leaks(checks.iter().filter(|check| check.findings.iter().any(is_wanted)), Site::is_lost);
    lost.retain(|leak| !leak.iter().all(Occurrence::is_old_warning));
    if !is_denied {
        let failed = growing(checks.iter().filter(|check| has_failed_for_growth(check)));
        let line = |leak: &Leak| location(leak[0].group.lead);
        let is_lost_too = |leak: &&Leak| leak[0].group.retainer().reachable == Some(false);
        let proved = BTreeSet::from_iter(failed.iter().filter(is_lost_too).filter_map(line));
        lost.retain(|leak| line(leak).is_none_or(|line| !proved.contains(&line)));
    }
    lost
}

/// Returns the leaks in the order of the checks, and within one check heaviest first.
fn leaks<'a>(
    checks: impl Iterator<Item = &'a Check>,
    is_leaking: fn(&Site) -> bool,
) -> Vec<Leak<'a>> {
    // The root is part of the key, because one line can feed two containers that need two fixes.
    let mut positions: BTreeMap<(Location, Option<&String>), usize> = BTreeMap::new();
    let mut leaks: Vec<Leak> = Vec::new();
    for check in checks {
        for process in &check.processes {
            for group in groups_by_retainer(process, is_leaking) {
                let key = (location(group.lead), group.sites[0].held_by.first());
                let position = *positions.entry(key).or_insert(leaks.len());
                if position == leaks.len() {
                    leaks.push(Vec::new());
                }
                leaks[position].push(Occurrence { check, group });
            }
        }
    }
    for leak in &mut leaks {
        leak.sort_by_key(|occurrence| Reverse(occurrence.check.iterations));
    }
    leaks
}
