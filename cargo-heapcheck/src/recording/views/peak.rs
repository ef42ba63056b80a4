//! Makes the view `peak`, which lists the lines whose blocks were live when a process held most.

use anyhow::Result;

use super::cells::{DEFAULT_LIMIT, SiteLabel, split_at_limit};
use super::lines;
use super::view::View;
use crate::model::table::{Cell, Row, Table};
use crate::model::units::{count, duration};
use crate::recording::allocation::Totals;
use crate::recording::filter::{Filter, Order};
use crate::recording::schema::{SiteRowId, Time};
use crate::recording::select::{RecordedSite, Scope, Selection, with_selection};

const COLUMNS: [&str; 6] = ["bytes", "count", "share", "type", "function", "place"];

/// The step of a process's timeline that has its peak.
struct Step {
    process: u32,
    since: Time,
    until: Time,
    peak: i64,
}

type LiveSites<'a> = Vec<(&'a RecordedSite, Totals)>;

pub fn table(selection: &Selection) -> Result<Table> {
    let Some(step) = highest_step(selection)? else {
        return Ok(Table::new("Live at the peak", &COLUMNS, "function", Vec::new()));
    };
    if selection.processes.len() > 1 {
        let processes = count(selection.processes.len(), "process");
        selection.note(&format!(
            "this is the highest peak of {processes}; the filter `process` chooses another"
        ));
    }
    let (when, sites) = live_at_peak(selection, &step)?;
    let order = if selection.filter.by == Some(Order::Count) { Order::Count } else { Order::Size };
    let ranked = lines::ranked(selection, sites, order);
    let all = lines::sum(&ranked);
    let cells = |totals: Totals, label: SiteLabel| {
        let share = Cell::share(totals.bytes as f64, all.bytes as f64);
        let figures = [Cell::Bytes(totals.bytes), Cell::Count(totals.allocations), share];
        figures.into_iter().chain(label.into_cells())
    };

    let (top, rest) = split_at_limit(&ranked, selection.filter.limit_or(DEFAULT_LIMIT));
    let mut rows = vec![Row::sum(cells(all, SiteLabel::of_sum("TOTAL")))];
    for line in top {
        let cells = cells(line.totals, SiteLabel::of(selection, line.top_site));
        rows.push(lines::row(selection, line.top_site, View::Footprint, cells)?);
    }
    if !rest.is_empty() {
        rows.push(Row::sum(cells(lines::sum(rest), SiteLabel::of_sum("OTHER"))));
    }
    let name = &selection.processes[&step.process].name;
    let within = if selection.filter.has_live_window() { " within the window" } else { "" };
    Ok(Table::new(
        format!("Live at the peak of `{name}`{within}, {when}"),
        &COLUMNS,
        "function",
        rows,
    ))
}

/// Finds the highest step within the live window. A step lasts until the next one begins.
fn highest_step(selection: &Selection) -> Result<Option<Step>> {
    let (from, to) = selection.filter.live_window().into_inner();
    let query = "SELECT since, until, live, peak FROM timeline WHERE process = ? ORDER BY since";
    let mut highest: Option<Step> = None;
    for &process in selection.processes.keys().filter(|&&id| from <= selection.end_of(id)) {
        let steps: Vec<(Time, Time, i64, i64)> = selection.recording.rows(query, [process])?;
        let earlier = steps.iter().rfind(|&&(_, until, ..)| until <= from);
        let at_start = earlier.map(|&(_, _, live, _)| (from, from, live, live));
        let within =
            steps.iter().copied().filter(|&(since, until, ..)| since <= to && until > from);
        for (since, until, _, peak) in at_start.into_iter().chain(within) {
            if highest.as_ref().is_none_or(|highest| peak > highest.peak) {
                highest =
                    Some(Step { process, since: since.max(from), until: until.min(to), peak });
            }
        }
    }
    Ok(highest)
}

/// Returns the words for the moment of the peak, and what was live then.
fn live_at_peak<'a>(selection: &'a Selection, step: &Step) -> Result<(String, LiveSites<'a>)> {
    let (filter, recording) = (selection.filter, selection.recording);
    let stored: Vec<(SiteRowId, Time, u64, u64)> = if recording.has_table("peaks")? {
        recording
            .rows("SELECT site, time, bytes, blocks FROM peaks WHERE process = ?", [step.process])?
    } else {
        Vec::new()
    };
    let stored_time = stored.first().map(|&(_, time, ..)| time);
    let stored_time = stored_time.filter(|time| filter.live_window().contains(time));
    if let Some(time) = stored_time
        && filter.without_live_window().selects_whole_sites()
    {
        let mut sites = Vec::new();
        for (site, _, bytes, allocations) in stored {
            sites.push((selection.site(site)?, Totals { allocations, bytes, ..Totals::default() }));
        }
        sites.retain(|(site, _)| site.is_selected);
        return Ok((format!("at {}", duration(time)), sites));
    }
    let time = match stored_time {
        Some(time) => time,
        None => time_of_peak(selection, step)?,
    };
    let moment = selection.moment_at(time)?;
    let mut parts = selection.parts(&moment)?;
    parts.retain(|&process, _| process == step.process);
    Ok((moment.to_string(), selection.live_by_site(&parts)?))
}

/// Finds the time within a step at which the allocations that have rows were highest.
fn time_of_peak(selection: &Selection, step: &Step) -> Result<Time> {
    let window =
        Filter { live_from: Some(step.since), live_to: Some(step.until), ..Filter::default() };
    let mut changes: Vec<(Time, i64)> = Vec::new();
    with_selection(selection.recording, &window, |all| {
        all.for_each_allocation(Scope::default(), |allocation, earlier| {
            if all.site(allocation.site)?.process == step.process {
                for state in earlier.iter().chain([&allocation.last_state(earlier)]) {
                    let edges =
                        [(state.since, state.size as i64), (state.until, -(state.size as i64))];
                    changes.extend(
                        edges
                            .into_iter()
                            .filter(|&(time, _)| step.since < time && time <= step.until),
                    );
                }
            }
            Ok(())
        })
    })?;
    changes.sort_unstable();
    let (mut live, mut highest) = (0i64, (0, step.since));
    for (time, change) in changes {
        live = live.saturating_add(change);
        if live > highest.0 {
            highest = (live, time);
        }
    }
    Ok(highest.1)
}
