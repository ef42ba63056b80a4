//! Pairs the live blocks of two moments, line by line.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;

use super::cells::SiteLabel;
use super::lines;
use crate::recording::allocation::Totals;
use crate::recording::filter::Order;
use crate::recording::select::{Moment, RecordedSite, Selection};

/// The live blocks of one line, or of several, at both moments.
#[derive(Clone, Default)]
pub struct Change<'a> {
    pub label: SiteLabel,
    pub before: Totals,
    pub after: Totals,
    /// The line's largest site, at the later moment if it has one there.
    pub site: Option<(&'a Selection<'a>, &'a RecordedSite)>,
}

impl Change<'_> {
    pub fn sum(name: &str, changes: &[Self]) -> Self {
        Self {
            label: SiteLabel::of_sum(name),
            before: changes.iter().map(|change| change.before).sum(),
            after: changes.iter().map(|change| change.after).sum(),
            site: None,
        }
    }

    pub fn bytes(&self) -> i64 {
        (self.after.bytes as i64).wrapping_sub(self.before.bytes as i64)
    }

    pub fn blocks(&self) -> i64 {
        (self.after.allocations as i64).wrapping_sub(self.before.allocations as i64)
    }
}

/// Returns every line that has blocks at either moment. The lines of a function that differs
/// between two recordings cannot be paired, so they are added up.
pub fn by_line<'a>(
    before: Option<(&'a Selection<'a>, &Moment)>,
    after: (&'a Selection<'a>, &Moment),
) -> Result<Vec<Change<'a>>> {
    let edited = match before {
        Some((earlier, _)) if !std::ptr::eq(earlier.recording, after.0.recording) => {
            edited_functions(earlier, after.0)
        }
        _ => BTreeSet::new(),
    };
    let mut changes: BTreeMap<SiteLabel, Change> = BTreeMap::new();
    for (side, is_after) in [(before, false), (Some(after), true)] {
        let Some((selection, moment)) = side else { continue };
        let sites = selection.live_by_site(&selection.parts(moment)?)?;
        // The largest comes last, so that it names a row of several lines.
        for line in lines::ranked(selection, sites, Order::Size).into_iter().rev() {
            let label = SiteLabel::of(selection, line.top_site);
            let place = label.place.clone().filter(|_| !edited.contains(&label.function));
            let change = changes.entry(SiteLabel { place, ..label.clone() }).or_default();
            let totals = if is_after { &mut change.after } else { &mut change.before };
            totals.add(line.totals);
            (change.label, change.site) = (label, Some((selection, line.top_site)));
        }
    }
    Ok(changes.into_values().collect())
}

/// The number and the text of each line that allocates, by function.
type AllocatingLines<'a> = BTreeMap<Option<String>, BTreeSet<(Option<String>, Option<&'a str>)>>;

fn allocating_lines<'a>(selection: &'a Selection) -> AllocatingLines<'a> {
    let mut functions = AllocatingLines::new();
    for site in selection.sites() {
        let SiteLabel { function, place, .. } = SiteLabel::of(selection, site);
        let source = selection.lead(site).and_then(|lead| lead.source.as_deref());
        functions.entry(function).or_default().insert((place, source));
    }
    functions
}

/// Returns the functions in which each recording has a line that the other has not.
fn edited_functions(before: &Selection, after: &Selection) -> BTreeSet<Option<String>> {
    let (before, mut after) = (allocating_lines(before), allocating_lines(after));
    after.retain(|function, lines| {
        before.get(function).is_some_and(|old| !old.is_subset(lines) && !lines.is_subset(old))
    });
    after.into_keys().collect()
}
