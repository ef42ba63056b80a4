//! Compares two moments, of one recording or of two.

use std::cmp::Reverse;

use anyhow::Result;

use super::cells::{DEFAULT_LIMIT, split_at_limit};
use super::changes::{self, Change};
use super::lines;
use super::view::View;
use crate::model::table::{Cell, Row, Table};
use crate::recording::file::RecordingReader;
use crate::recording::filter::Filter;
use crate::recording::select::{Moment, Selection, with_selection};

const COLUMNS: [&str; 8] = ["by", "bytes", "count", "before", "after", "type", "function", "place"];

/// One of the two moments that are compared.
#[derive(Clone, Copy)]
pub struct Side<'a> {
    pub recording: &'a RecordingReader,
    /// The name of a snapshot. Without one, the side is an edge of the filter's live window, or else
    /// the moment that the views show by default.
    pub snapshot: Option<&'a str>,
}

/// Makes a table of what has changed, by type and then by line. What has grown comes first.
pub fn table(before: Side, after: Side, filter: &Filter) -> Result<Table> {
    // A window that gives a moment must not also leave out blocks.
    let has_both_names = before.snapshot.is_some() && after.snapshot.is_some();
    let rest = if has_both_names { filter.clone() } else { filter.without_live_window() };
    let moment = |selection: &Selection, side: Side, edge: Option<u64>| match (side.snapshot, edge)
    {
        (Some(name), _) => Ok(Moment::named(name)),
        (None, Some(time)) => selection.moment_at(time),
        (None, None) => selection.moment(),
    };
    let (start, end) = if std::ptr::eq(before.recording, after.recording) {
        (filter.has_live_window().then(|| *filter.live_window().start()), filter.live_to)
    } else {
        (filter.live_to, filter.live_to)
    };
    let ((table, later_notes), mut notes) = with_selection(before.recording, &rest, |earlier| {
        let from = moment(earlier, before, start)?;
        with_selection(after.recording, &rest, |later| {
            let to = moment(later, after, end)?;
            if from == to && start != end && !later.recording.has_rows() {
                later.note("a watch records only snapshots, and this one is the nearest to both edges of the window; `snapshots` lists their times");
            }
            let changes = changes::by_line(Some((earlier, &from)), (later, &to))?;
            let (old, new) = (before.recording.file_name(), after.recording.file_name());
            let rows = rows(changes, filter.limit_or(DEFAULT_LIMIT))?;
            Ok(Table::new(format!("From {old} {from} to {new} {to}"), &COLUMNS, "type", rows))
        })
    })?;
    notes.retain(|note| !later_notes.contains(note));
    notes.extend(later_notes);
    Ok(Table { notes, ..table })
}

fn rows(by_line: Vec<Change>, limit: usize) -> Result<Vec<Row>> {
    let of_types = by_line.chunk_by(|line, next| line.label.type_name == next.label.type_name);
    let by_type =
        Vec::from_iter(of_types.map(|lines| Change::sum(&lines[0].label.type_name, lines)));

    let mut rows = vec![Row::sum(cells(&Change::sum("TOTAL", &by_type), ""))];
    for (grouping, mut changes) in [("type", by_type), ("site", by_line)] {
        changes.retain(|change| change.before != change.after);
        changes.sort_by_key(|change| (change.bytes() <= 0, Reverse(change.bytes().unsigned_abs())));
        let (top, rest) = split_at_limit(&changes, limit);
        for change in top {
            let cells = cells(change, grouping);
            rows.push(match change.site {
                Some((selection, site)) => lines::row(selection, site, View::Footprint, cells)?,
                None => Row::new(cells),
            });
        }
        if !rest.is_empty() {
            rows.push(Row::sum(cells(&Change::sum("OTHER", rest), grouping)));
        }
    }
    Ok(rows)
}

fn cells(change: &Change, grouping: &str) -> impl Iterator<Item = Cell> {
    let figures = [
        Cell::text(grouping),
        Cell::BytesChange(change.bytes()),
        Cell::CountChange(change.blocks()),
        Cell::Bytes(change.before.bytes),
        Cell::Bytes(change.after.bytes),
    ];
    figures.into_iter().chain(change.label.clone().into_cells())
}
