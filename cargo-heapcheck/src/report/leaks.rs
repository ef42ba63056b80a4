//! Gathers sites by the user's line, so that a line is shown once however many stacks and checks
//! pass through it.

use std::collections::BTreeMap;

use crate::check::{Check, Process, Site};
use crate::quantity::{Amount, Rate};
use crate::stack::Frame;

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
}

/// The same line, whichever binary it is compiled into.
type Key<'a> = Option<(Option<String>, &'a str, Option<u64>)>;

fn key(lead: Option<&Frame>) -> Key<'_> {
    lead.map(|frame| {
        (frame.place(), if frame.line.is_some() { "" } else { frame.name() }, frame.address)
    })
}

/// Heaviest first.
pub fn lines(process: &Process) -> Vec<Line<'_>> {
    let mut lines: BTreeMap<Key, Line> = BTreeMap::new();
    for site in &process.sites {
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
        for line in check.processes.iter().flat_map(lines) {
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
