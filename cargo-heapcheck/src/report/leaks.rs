//! Gathers sites by the user's line, so that a line is shown once however many stacks and checks
//! pass through it.

use std::collections::{BTreeMap, BTreeSet};

use super::schema::{Check, Process};
use super::{frames, plot};
use crate::model::finding::FindingKind;
use crate::model::process_report::Site;
use crate::model::stack::{Frame, Stack};
use crate::model::units::{Amount, Rate, size};
use crate::model::verdict::Verdict;

const MOST_TYPES: usize = 4;

/// The sites of one process that have the same leading frame, heaviest first, and after them those
/// that they drag along.
pub struct Line<'a> {
    pub lead: Option<&'a Frame>,
    pub sites: Vec<&'a Site>,
}

impl<'a> Line<'a> {
    fn is_own(&self, site: &Site) -> bool {
        key(site.stack.lead()) == key(self.lead)
    }

    pub fn own_sites(&self) -> usize {
        self.sites.iter().filter(|site| self.is_own(site)).count()
    }

    pub fn dragged(&self) -> Vec<Self> {
        lines(self.sites.iter().copied().filter(|site| !self.is_own(site)))
    }

    pub fn heaviest(&self) -> &Site {
        let weight = |site: &&&Site| (site.growth.unwrap_or_default().bytes as i64, site.live);
        self.sites.iter().rev().max_by_key(weight).unwrap_or(&self.sites[0])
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

    /// One site for each of the heaviest types.
    pub fn types(&self) -> Vec<&Site> {
        let mut seen = BTreeSet::new();
        self.sites
            .iter()
            .copied()
            .filter(|site| self.is_own(site) && seen.insert(&site.type_name))
            .take(MOST_TYPES)
            .collect()
    }

    pub fn headline(&self, check: &Check) -> String {
        let (name, series, growth) = (frames::name(self.lead), self.series(), self.growth());
        if self.sites[0].growth.is_none() {
            format!("{name} has lost {}", self.live())
        } else if series.first() == series.last() {
            format!("{name} made a block that fills by {} per iteration", size(growth.bytes))
        } else if check.cause.is_some() {
            format!("{name} has so far kept {growth} per iteration")
        } else {
            format!("{name} keeps {growth} per iteration")
        }
    }

    /// What `heapcheck.toml` needs to accept it. Lost blocks of one run are accepted with their retainer.
    pub fn allow_entries(&self) -> Option<String> {
        let dragged = if self.sites[0].growth.is_some() { self.dragged() } else { Vec::new() };
        let mut entries = Vec::new();
        for line in [self].into_iter().chain(&dragged) {
            entries.extend(
                Some(allow_entry(&line.sites[0].stack)?).filter(|entry| !entries.contains(entry)),
            );
        }
        Some(entries.join("\n"))
    }
}

/// None for a function of the runtime, which would accept anything.
pub fn allow_entry(stack: &Stack) -> Option<String> {
    let lead = stack.lead().filter(|lead| !lead.is_runtime())?;
    // Code without a name would be the whole module, so the nearest function that has one stands for it.
    let is_named = |frame: &&Frame| frame.function.is_some() && !frame.is_runtime();
    let named =
        stack.relevant_frames().into_iter().find(is_named).filter(|_| lead.function.is_none());
    let name = serde_json::to_string(&named.unwrap_or(lead).plain_name()).ok()?;
    let function = if named.is_some() { format!("\"...\", {name}") } else { name };
    Some(format!("[[allow]]\nstack = [{function}]\nreason = \"TODO: say why\""))
}

/// By a leak, or by a denied doubt of one.
pub fn has_failed_for_growth(check: &Check) -> bool {
    check.has_finding(FindingKind::Growth)
        || (check.verdict == Verdict::Fail && !check.has_failing_finding())
}

type Key = Option<String>;

fn key(lead: Option<&Frame>) -> Key {
    lead.map(Frame::location)
}

/// Heaviest first.
pub fn lines<'a>(sites: impl Iterator<Item = &'a Site>) -> Vec<Line<'a>> {
    lines_of_retainers(sites.map(|site| (site, site)))
}

/// Each site comes with the one under whose line it goes.
fn lines_of_retainers<'a>(sites: impl Iterator<Item = (&'a Site, &'a Site)>) -> Vec<Line<'a>> {
    let mut lines: BTreeMap<Key, Line> = BTreeMap::new();
    for (site, retainer) in sites {
        let lead = retainer.stack.lead();
        lines.entry(key(lead)).or_insert(Line { lead, sites: Vec::new() }).sites.push(site);
    }
    let mut lines: Vec<Line> = lines.into_values().collect();
    for line in &mut lines {
        let own = key(line.lead);
        line.sites.sort_by_cached_key(|site| key(site.stack.lead()) != own);
    }
    lines.sort_by(|a, b| {
        b.growth().bytes.total_cmp(&a.growth().bytes).then(b.live().cmp(&a.live()))
    });
    lines
}

/// A line that leaks, in every check where it does. The check with the longest run comes first.
pub type Leak<'a> = Vec<(&'a Check, Line<'a>)>;

/// Whether these are the lost blocks of a single run, and not accepted.
pub fn is_lost(site: &Site) -> bool {
    site.growth.is_none() && site.reachable == Some(false) && site.allowed.is_none()
}

/// The checks whose lost blocks fail them, or else those whose do not.
pub fn losing(checks: &[Check], are_denied: bool) -> impl Iterator<Item = &Check> {
    checks.iter().filter(move |check| {
        check.findings.iter().any(|it| it.kind == FindingKind::Lost && it.is_denied == are_denied)
    })
}

/// In the order of the checks, and within one check heaviest first.
pub fn leaks<'a>(
    checks: impl Iterator<Item = &'a Check>,
    is_leaking: fn(&Site) -> bool,
) -> Vec<Leak<'a>> {
    // One line can feed two containers, each with a fix of its own.
    let mut positions: BTreeMap<(Key, Option<&String>), usize> = BTreeMap::new();
    let mut leaks: Vec<Leak> = Vec::new();
    for check in checks {
        let leaking = check.processes.iter().map(|Process { sites, .. }| {
            let with_retainer =
                |site: &'a Site| (site, site.retainer.and_then(|it| sites.get(it)).unwrap_or(site));
            sites.iter().filter(|site| is_leaking(site)).map(with_retainer)
        });
        for line in leaking.flat_map(lines_of_retainers) {
            let position = *positions
                .entry((key(line.lead), line.sites[0].held_by.first()))
                .or_insert_with(|| {
                    leaks.push(Vec::new());
                    leaks.len() - 1
                });
            leaks[position].push((check, line));
        }
    }
    for leak in &mut leaks {
        leak.sort_by_key(|(check, _)| std::cmp::Reverse(check.iterations));
    }
    leaks
}
