//! Compares two snapshots, of one recording or of two.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use anyhow::Result;

use super::cells::{DEFAULT_LIMIT, SiteLabel, split_at_limit, when_live};
use crate::model::table::{Cell, Row, Table};
use crate::recording::allocation::Totals;
use crate::recording::file::RecordingReader;
use crate::recording::filter::Filter;
use crate::recording::select::with_selection;

const COLUMNS: [&str; 8] = ["by", "bytes", "count", "before", "after", "type", "function", "place"];

/// One of the two snapshots that are compared.
#[derive(Clone, Copy)]
pub struct Side<'a> {
    pub recording: &'a RecordingReader,
    /// The name of the snapshot. Without one, it is the snapshot that the views show by default.
    pub snapshot: Option<&'a str>,
}

/// The live blocks of one type or one site on both sides.
#[derive(Default)]
struct Change {
    label: SiteLabel,
    before: Totals,
    after: Totals,
}

impl Change {
    fn sum(name: &str, changes: &[Self]) -> Self {
        Self {
            label: SiteLabel::of_sum(name),
            before: changes.iter().map(|change| change.before).sum(),
            after: changes.iter().map(|change| change.after).sum(),
        }
    }

    fn bytes(&self) -> i64 {
        (self.after.bytes as i64).wrapping_sub(self.before.bytes as i64)
    }

    fn blocks(&self) -> i64 {
        (self.after.allocations as i64).wrapping_sub(self.before.allocations as i64)
    }

    fn cells(&self, grouping: &str) -> impl Iterator<Item = Cell> {
        let figures = [
            Cell::text(grouping),
            Cell::BytesChange(self.bytes()),
            Cell::CountChange(self.blocks()),
            Cell::Bytes(self.before.bytes),
            Cell::Bytes(self.after.bytes),
        ];
        figures.into_iter().chain(self.label.clone().into_cells())
    }
}

#[derive(Default)]
struct Comparison {
    by_type: BTreeMap<String, Change>,
    /// The key is a type and a function. It has no line, since lines move between builds.
    by_site: BTreeMap<(String, String), Change>,
    notes: Vec<String>,
}

impl Comparison {
    /// Adds one side's blocks to the totals that `totals_of` picks, and returns the side's name.
    fn add_side(
        &mut self,
        side: Side,
        filter: &Filter,
        totals_of: fn(&mut Change) -> &mut Totals,
    ) -> Result<String> {
        let (name, notes) = with_selection(side.recording, filter, |selection| {
            let snapshot = side.snapshot.or(selection.snapshot_name()?);
            for (site, totals) in selection.live_by_site(snapshot)? {
                let mut label = SiteLabel::of(selection, site);
                let of_type = self.by_type.entry(label.type_name.clone()).or_default();
                of_type.label.type_name.clone_from(&label.type_name);
                totals_of(of_type).add(totals);

                let function = label.function.get_or_insert_default().clone();
                let of_site = self.by_site.entry((label.type_name.clone(), function)).or_default();
                totals_of(of_site).add(totals);
                of_site.label = label;
            }
            Ok(format!("{} {}", side.recording.file_name(), when_live(snapshot)))
        })?;
        for note in notes {
            if !self.notes.contains(&note) {
                self.notes.push(note);
            }
        }
        Ok(name)
    }
}

/// Makes a table of what has changed, by type and then by site.
pub fn table(before: Side, after: Side, filter: &Filter) -> Result<Table> {
    let mut comparison = Comparison::default();
    let before_name = comparison.add_side(before, filter, |change| &mut change.before)?;
    let after_name = comparison.add_side(after, filter, |change| &mut change.after)?;
    let by_type: Vec<Change> = comparison.by_type.into_values().collect();
    let by_site: Vec<Change> = comparison.by_site.into_values().collect();

    let mut rows = vec![Row::sum(Change::sum("TOTAL", &by_type).cells(""))];
    for (grouping, mut changes) in [("type", by_type), ("site", by_site)] {
        changes.retain(|change| change.before != change.after);
        changes.sort_by_key(|change| Reverse(change.bytes().unsigned_abs()));
        let (top, rest) = split_at_limit(&changes, filter.limit_or(DEFAULT_LIMIT));
        rows.extend(top.iter().map(|change| Row::new(change.cells(grouping))));
        if !rest.is_empty() {
            rows.push(Row::sum(Change::sum("OTHER", rest).cells(grouping)));
        }
    }
    let table = Table::new(format!("From {before_name} to {after_name}"), &COLUMNS, "type", rows);
    Ok(Table { notes: comparison.notes, ..table })
}
