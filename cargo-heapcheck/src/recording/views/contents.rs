//! Makes the views `processes` and `snapshots`, which list what a recording holds.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use anyhow::Result;

use super::cells::DEFAULT_LIMIT;
use super::view::View;
use crate::model::table::{Cell, Row, Table};
use crate::model::units::{count, duration};
use crate::recording::allocation::Totals;
use crate::recording::schema::{ProcessRow, Time};
use crate::recording::select::Selection;

const PROCESS_COLUMNS: [&str; 9] =
    ["process", "pid", "exit", "started", "ended", "allocations", "bytes", "peak", "check"];
const SNAPSHOT_COLUMNS: [&str; 5] = ["snapshot", "time", "processes", "count", "bytes"];

const DEFAULT_SNAPSHOT_LIMIT: usize = 100;

pub fn processes(selection: &Selection) -> Result<Table> {
    let recording = selection.recording;
    let mut totals: BTreeMap<u32, Totals> = BTreeMap::new();
    for (site, site_totals) in selection.totals_by_site()? {
        totals.entry(site.process).or_default().add(site_totals);
    }
    let query = "SELECT process, max(max(peak), 0) FROM timeline GROUP BY process";
    let peaks: BTreeMap<u32, u64> = recording.rows(query, [])?.into_iter().collect();

    let mut processes: Vec<&ProcessRow> = selection.processes.values().collect();
    let limit = selection.filter.limit_or(DEFAULT_LIMIT);
    if processes.len() > limit {
        selection.note(&format!(
            "these have the highest peaks of {}",
            count(processes.len(), "process")
        ));
        processes.sort_by_key(|process| Reverse(peaks.get(&process.id)));
        processes.truncate(limit);
    }
    let rows = processes.into_iter().map(|process| {
        let totals = totals.get(&process.id).copied().unwrap_or_default();
        process_row(process, totals, peaks.get(&process.id).copied().unwrap_or(0))
    });
    let title = format!(
        "{}, for {} from {}",
        recording.command,
        duration(recording.duration),
        recording.started
    );
    Ok(Table::new(title, &PROCESS_COLUMNS, "process", rows.collect()))
}

fn process_row(process: &ProcessRow, totals: Totals, peak: u64) -> Row {
    let cells = [
        Cell::text(&process.name),
        Cell::Number(process.pid.into()),
        process.exit.map(|status| Cell::Number(status.into())).into(),
        Cell::Time(process.started),
        process.ended.map(Cell::Time).into(),
        Cell::Count(totals.allocations),
        Cell::Bytes(totals.bytes),
        Cell::Bytes(peak),
        Cell::text(&process.check),
    ];
    Row::new(cells).with_link(View::Footprint.link([("process", process.pid.to_string())]))
}

pub fn snapshots(selection: &Selection) -> Result<Table> {
    let query = "SELECT name, max(time) FROM snapshots GROUP BY name ORDER BY 2";
    let snapshots: Vec<(String, Time)> = selection.recording.rows(query, [])?;
    let limit = selection.filter.limit_or(DEFAULT_SNAPSHOT_LIMIT);
    if snapshots.len() > limit {
        selection.note(&format!("these are the first of {}", count(snapshots.len(), "snapshot")));
    }
    let mut rows = Vec::new();
    for (name, time) in snapshots.into_iter().take(limit) {
        let processes = selection.snapshot_parts(&name)?.len() as u64;
        if processes == 0 {
            continue;
        }
        let live = selection.live_total(&name)?;
        let cells = [
            Cell::text(&name),
            Cell::Time(time),
            Cell::Count(processes),
            Cell::Count(live.allocations),
            Cell::Bytes(live.bytes),
        ];
        rows.push(Row::new(cells).with_link(View::Types.link([("snapshot", name)])));
    }
    Ok(Table::new("Snapshots", &SNAPSHOT_COLUMNS, "snapshot", rows))
}
