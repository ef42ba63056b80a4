//! The processes and the snapshots that a recording has.

use std::collections::BTreeMap;

use anyhow::Result;

use super::{LIST_LENGTH, View};
use crate::model::units::{count, duration};
use crate::recording::life::Totals;
use crate::recording::select::Selection;
use crate::recording::table::{Cell, Row, Table};

pub fn processes(selection: &Selection) -> Result<Table> {
    let recording = selection.recording;
    let mut totals: BTreeMap<u32, Totals> = BTreeMap::new();
    selection
        .totals_by_site()?
        .into_iter()
        .for_each(|(site, sum)| totals.entry(site.process).or_default().add(sum));
    let peaks: BTreeMap<u32, u64> = recording
        .all("SELECT process, max(max(peak), 0) FROM timeline GROUP BY process", [])?
        .into_iter()
        .collect();
    let mut processes = Vec::from_iter(&selection.processes);
    let length = selection.filter.length(LIST_LENGTH);
    if processes.len() > length {
        selection.note(&format!(
            "these have the highest peaks of {}",
            count(processes.len(), "process")
        ));
        processes.sort_by_key(|(id, _)| std::cmp::Reverse(peaks.get(id)));
    }
    let rows = processes.into_iter().take(length).map(|(id, it)| {
        let Totals { allocations, bytes, .. } = totals.get(id).copied().unwrap_or_default();
        let names = [
            Cell::text(&it.name),
            Cell::Number(it.pid.into()),
            it.exit.map(|it| Cell::Number(it.into())).into(),
        ];
        let times = [Cell::Time(it.started), it.ended.map(Cell::Time).into()];
        let figures = [
            Cell::Count(allocations),
            Cell::Bytes(bytes),
            Cell::Bytes(peaks.get(id).copied().unwrap_or(0)),
            Cell::text(&it.check),
        ];
        Row::new(names.into_iter().chain(times).chain(figures))
            .to(View::Footprint, [("process", it.pid.to_string())])
    });
    let title = format!(
        "{}, for {} from {}",
        recording.command,
        duration(recording.duration),
        recording.started
    );
    let columns =
        ["process", "pid", "exit", "started", "ended", "allocations", "bytes", "peak", "check"];
    Ok(Table::new(title, &columns, "process", rows.collect()))
}

pub fn snapshots(selection: &Selection) -> Result<Table> {
    let query = "SELECT name, max(time) FROM snapshots GROUP BY name ORDER BY 2";
    let (mut rows, length) = (Vec::new(), selection.filter.length(5 * LIST_LENGTH));
    let snapshots: Vec<(String, u64)> = selection.recording.all(query, [])?;
    if snapshots.len() > length {
        selection.note(&format!("these are the first of {}", count(snapshots.len(), "snapshot")));
    }
    for (name, time) in snapshots.into_iter().take(length) {
        let processes = selection.moments(&name)?.len() as u64;
        if processes > 0 {
            let sum: Totals =
                selection.live_by_site(Some(&name))?.into_iter().map(|(_, it)| it).sum();
            let cells = [
                Cell::text(&name),
                Cell::Time(time),
                Cell::Count(processes),
                Cell::Count(sum.allocations),
                Cell::Bytes(sum.bytes),
            ];
            rows.push(Row::new(cells).to(View::Types, [("snapshot", name)]));
        }
    }
    Ok(Table::new(
        "Snapshots",
        &["snapshot", "time", "processes", "count", "bytes"],
        "snapshot",
        rows,
    ))
}
