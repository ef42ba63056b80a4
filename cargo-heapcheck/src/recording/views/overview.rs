//! Makes the view `overview`: what has grown or is held, where, and by whom.

use std::cmp::Reverse;

use anyhow::Result;
use rusqlite::OptionalExtension;

use super::cells::{SiteLabel, split_at_limit};
use super::changes::{self, Change};
use super::lines;
use super::view::View;
use crate::model::names;
use crate::model::snapshot::{FIRST_SNAPSHOT, SHUTDOWN_SNAPSHOT};
use crate::model::table::{Cell, Row, Table};
use crate::model::units::size;
use crate::recording::schema::END_SNAPSHOT;
use crate::recording::select::{Moment, RecordedSite, Selection};

const COLUMNS: [&str; 7] = ["growth", "bytes", "count", "type", "function", "place", "held by"];

const DEFAULT_LIMIT: usize = 10;

/// A peak of more than so many times what is shown, and of more than so many bytes, gets a note.
const NOTABLE_PEAK: (u64, u64) = (4, 64 << 10);

pub fn table(selection: &Selection) -> Result<Table> {
    let (from, to) = moments(selection)?;
    let before = from.as_ref().map(|moment| (selection, moment));
    let mut changes = changes::by_line(before, (selection, &to))?;
    let all = Change::sum("TOTAL", &changes);
    changes.retain(|change| change.after.allocations > 0);
    changes.sort_by_key(|change| Reverse((change.bytes().max(0), change.after.bytes)));

    // Without an earlier moment there is no growth to show.
    let skipped = usize::from(from.is_none());
    let cells = |change: &Change, holder: Option<String>| {
        let (growth, live) = (Cell::BytesChange(change.bytes()), change.after);
        let figures = [growth, Cell::Bytes(live.bytes), Cell::Count(live.allocations)];
        let type_name = names::without_modules(&change.label.type_name);
        let label = SiteLabel { type_name, ..change.label.clone() }.into_cells();
        figures.into_iter().skip(skipped).chain(label).chain([holder.into()])
    };
    let (top, rest) = split_at_limit(&changes, selection.filter.limit_or(DEFAULT_LIMIT));
    let mut rows = vec![Row::sum(cells(&all, None))];
    for change in top {
        let Some((_, site)) = change.site else { continue };
        let cells = cells(change, holder(selection, site)?);
        rows.push(lines::row(selection, site, View::Footprint, cells)?);
    }
    if !rest.is_empty() {
        rows.push(Row::sum(cells(&Change::sum("OTHER", rest), None)));
    }
    add_notes(selection, all.after.bytes)?;

    let mut title = format!("Live {to}: {}", size(all.after.bytes as f64));
    if let Some(resident) = resident(selection, &to)? {
        title += &format!(", with {} resident", size(resident as f64));
    }
    if let Some(from) = from {
        title += &format!("; growth since what was live {from}");
    }
    Ok(Table::new(title, &COLUMNS[skipped..], "function", rows))
}

/// Returns the moment that growth is counted from, if there is one, and the moment to show.
fn moments(selection: &Selection) -> Result<(Option<Moment>, Moment)> {
    let (filter, mut to) = (selection.filter, selection.moment()?);
    let is_default = filter.snapshot.is_none() && !filter.has_live_window();
    // A graceful shutdown drops what the user has come to see.
    if is_default
        && to == Moment::named(END_SNAPSHOT)
        && selection.has_snapshot(SHUTDOWN_SNAPSHOT)?
    {
        to = Moment::named(SHUTDOWN_SNAPSHOT);
    }
    let from = match filter.live_from {
        Some(time) => Some(selection.moment_at(time)?),
        None if filter.has_live_window() || !selection.has_snapshot(FIRST_SNAPSHOT)? => None,
        None => Some(Moment::named(FIRST_SNAPSHOT)),
    };
    Ok((from.filter(|from| *from != to), to))
}

/// Says who held a site's blocks at the latest scan that found any.
fn holder(selection: &Selection, site: &RecordedSite) -> Result<Option<String>> {
    if !selection.recording.has_table("holders")? {
        return Ok(None);
    }
    let query =
        "SELECT path, is_approximate, lost FROM holders WHERE site = ? ORDER BY time DESC LIMIT 1";
    let found: Option<(String, bool, u64)> = selection
        .recording
        .connection
        .query_row(query, [site.id], |row| row.try_into())
        .optional()?;
    Ok(found.and_then(|(path, is_approximate, lost)| {
        let path = if is_approximate { path + " (approximate)" } else { path };
        match (path.is_empty(), lost) {
            (true, 0) => None,
            (true, _) => Some("nothing; it is lost".to_owned()),
            (false, 0) => Some(path),
            (false, _) => Some(format!("{path}; {} is lost", size(lost as f64))),
        }
    }))
}

/// Adds up each process's last figure for resident memory before a moment.
fn resident(selection: &Selection, moment: &Moment) -> Result<Option<u64>> {
    if !selection.recording.has_table("resident")? {
        return Ok(None);
    }
    let query =
        "SELECT bytes FROM resident WHERE process = ? AND time <= ? ORDER BY time DESC LIMIT 1";
    let mut figures = Vec::new();
    for (process, part) in selection.parts(moment)? {
        figures.extend(selection.recording.rows::<(u64,)>(query, (process, part.time))?);
    }
    Ok(figures.into_iter().map(|(bytes,)| bytes).reduce(u64::saturating_add))
}

fn add_notes(selection: &Selection, live: u64) -> Result<()> {
    let recording = selection.recording;
    let has_any = |table: &str| -> Result<bool> {
        let query = format!("SELECT 1 FROM {table} LIMIT 1");
        Ok(recording.has_table(table)? && !recording.rows::<(u8,)>(&query, [])?.is_empty())
    };
    if has_any("samples")? {
        selection.note("a probe has made this recording, so only `tree` and `flame` show anything");
    } else if live > 0 && !has_any("holders")? {
        selection.note("no scan is recorded, so the holders are not known; `cargo heapcheck snapshot PID --holders` makes one while the program runs");
    }
    let peak: Vec<(u64,)> =
        recording.rows("SELECT max(coalesce(max(peak), 0), 0) FROM timeline", [])?;
    let (times, least) = NOTABLE_PEAK;
    if let [(peak,)] = peak[..]
        && selection.filter.description().is_none()
        && peak > live.saturating_mul(times).max(least)
    {
        let peak = size(peak as f64);
        selection.note(&format!("{peak} was live at another moment, which the view `peak` shows"));
    }
    Ok(())
}
