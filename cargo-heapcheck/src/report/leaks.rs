//! Gathers sites by the user's line, so that a line is shown once however many stacks and checks
//! pass through it.

use std::collections::{BTreeMap, BTreeSet};

use super::frames;
use crate::check::{Check, FindingKind, Site, Verdict};
use crate::quantity::{Amount, Rate, size};
use crate::stack::Frame;

const MOST_TYPES: usize = 4;

/// The sites of one process that have the same leading frame, heaviest first.
pub struct Line<'a> {
    pub lead: Option<&'a Frame>,
    pub sites: Vec<&'a Site>,
}

impl Line<'_> {
    pub fn growth(&self) -> Rate {
        self.sites.iter().filter_map(|site| site.growth).sum()
    }

    pub fn live(&self) -> Amount {
        self.sites.iter().map(|site| site.live).sum()
    }

    pub fn series(&self) -> Vec<i64> {
        let point = |index| self.sites.iter().filter_map(|site| site.series.get(index)).sum();
        (0..self.sites[0].series.len()).map(point).collect()
    }

    /// One site for each of the heaviest types.
    pub fn types(&self) -> Vec<&Site> {
        let mut seen = BTreeSet::new();
        self.sites
            .iter()
            .copied()
            .filter(|site| seen.insert(&site.type_name))
            .take(MOST_TYPES)
            .collect()
    }

    pub fn headline(&self, check: &Check) -> String {
        let (name, series, growth) = (frames::name(self.lead), self.series(), self.growth());
        if series.first() == series.last() {
            format!("{name} made a block that fills by {} per iteration", size(growth.bytes))
        } else if check.cause.is_some() {
            format!("{name} has so far kept {growth} per iteration")
        } else {
            format!("{name} keeps {growth} per iteration")
        }
    }

    /// What `heapcheck.toml` needs to accept its growth. A function of the runtime would accept any.
    pub fn allow_entry(&self) -> Option<String> {
        let lead = self.lead.filter(|lead| !lead.is_runtime())?;
        // Code without a name would be the whole module, so the nearest function that has one stands for it.
        let is_named = |frame: &&Frame| frame.function.is_some() && !frame.is_runtime();
        let named = self.sites[0]
            .stack
            .essence()
            .into_iter()
            .find(is_named)
            .filter(|_| lead.function.is_none());
        let name = serde_json::to_string(&named.unwrap_or(lead).plain_name()).ok()?;
        let function = if named.is_some() { format!("\"...\", {name}") } else { name };
        Some(format!("[[allow]]\nstack = [{function}]\nreason = \"TODO: say why\""))
    }
}

/// By a leak, or by a denied doubt of one.
pub fn has_failed_for_growth(check: &Check) -> bool {
    check.has_finding(FindingKind::Growth)
        || (check.verdict == Verdict::Fail && check.findings.is_empty())
}

type Key = Option<String>;

fn key(lead: Option<&Frame>) -> Key {
    lead.map(Frame::spot)
}

/// Heaviest first.
pub fn lines<'a>(sites: impl Iterator<Item = &'a Site>) -> Vec<Line<'a>> {
    let mut lines: BTreeMap<Key, Line> = BTreeMap::new();
    for site in sites {
        let lead = site.stack.lead();
        lines.entry(key(lead)).or_insert(Line { lead, sites: Vec::new() }).sites.push(site);
    }
    let mut lines: Vec<Line> = lines.into_values().collect();
    lines.sort_by(|a, b| {
        b.growth().bytes.total_cmp(&a.growth().bytes).then(b.live().cmp(&a.live()))
    });
    lines
}

/// A line that grows, in every check where it does. The check with the longest run comes first.
pub type Leak<'a> = Vec<(&'a Check, Line<'a>)>;

/// In the order of the checks, and within one check heaviest first.
pub fn leaks<'a>(checks: impl Iterator<Item = &'a Check>) -> Vec<Leak<'a>> {
    let mut positions: BTreeMap<Key, usize> = BTreeMap::new();
    let mut leaks: Vec<Leak> = Vec::new();
    for check in checks {
        let growing =
            check.processes.iter().map(|it| it.sites.iter().filter(|site| site.grows_unaccepted()));
        for line in growing.flat_map(lines) {
            let position = *positions.entry(key(line.lead)).or_insert_with(|| {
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
