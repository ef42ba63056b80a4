//! Makes the bar graphs, as tables in which each row has a range of time and a value.

use std::ops::RangeInclusive;

use anyhow::Result;

use crate::model::table::{Cell, Row, Table};
use crate::recording::filter::Filter;
use crate::recording::schema::{LIFESPAN_CLASSES, Time, class_start, lifespan_class};
use crate::recording::select::{MomentPart, Scope, Selection};

const DEFAULT_BINS: usize = 40;
const MAX_BINS: usize = 10_000;

/// The number of times in each bin at which a filtered footprint is evaluated.
const POINTS_PER_BIN: usize = 32;

const TIMELINE: &str =
    "SELECT since, until, live, peak FROM timeline WHERE process = ? ORDER BY since";
const RESIDENT: &str =
    "SELECT time, time, bytes, bytes FROM resident WHERE process = ? ORDER BY time";

/// A graph whose axis is the time of the recording.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum TimeGraph {
    /// This graph shows the most bytes that were live in each bin.
    Footprint,
    /// This graph shows the number of allocations that were made in each bin.
    Allocations,
    /// This graph shows the weight of those allocations.
    Weight,
}

impl TimeGraph {
    /// Returns the window of the filter that also bounds this graph.
    fn window(self, filter: &Filter) -> RangeInclusive<Time> {
        match self {
            Self::Footprint => filter.live_window(),
            Self::Allocations | Self::Weight => filter.allocation_window(),
        }
    }

    /// Tells whether the table `timeline` has all that this graph needs.
    fn can_use_timeline(self, filter: &Filter, axis: Axis) -> bool {
        let window = self.window(filter);
        let mut filter = filter.clone();
        // A window that covers the whole axis leaves out nothing that the graph would show.
        if window.contains(&axis.from) && window.contains(&(axis.to - 1)) {
            filter = match self {
                Self::Footprint => filter.without_live_window(),
                Self::Allocations | Self::Weight => {
                    Filter { allocated_from: None, allocated_to: None, ..filter }
                }
            };
        }
        filter.selects_whole_processes()
    }

    fn cell(self, value: f64) -> Cell {
        match self {
            Self::Footprint => Cell::Bytes(value as u64),
            Self::Allocations => Cell::Count(value as u64),
            Self::Weight => Cell::Weight(value),
        }
    }
}

/// A range of time that is divided into bins of equal length.
#[derive(Clone, Copy)]
struct Axis {
    from: Time,
    to: Time,
    bins: usize,
}

impl Axis {
    /// Returns the axis that the filter asks for. By default it covers the time within the window
    /// in which the selected processes ran.
    fn new(selection: &Selection, window: RangeInclusive<Time>) -> Self {
        let filter = selection.filter;
        let processes = || selection.processes.values();
        let started = processes().map(|process| process.started).min().unwrap_or(0);
        let ends = processes().map(|process| process.ended.unwrap_or(selection.recording.duration));
        let ended = ends.max().unwrap_or(0);
        let from = filter.graph_from.unwrap_or(started.max(*window.start())).min(1 << 62);
        let to = filter.graph_to.unwrap_or(ended.min(*window.end())).max(from + 1);
        let bins = filter.limit_or(DEFAULT_BINS).min(MAX_BINS).min((to - from) as usize);
        Self { from, to, bins }
    }

    /// Returns a graph with a value for each bin.
    fn table(self, title: &str, column: &'static str, values: impl Iterator<Item = Cell>) -> Table {
        let rows = values.enumerate().map(|(bin, value)| {
            Row::new([Cell::Time(self.start_of(bin)), Cell::Time(self.start_of(bin + 1)), value])
        });
        Table::new(title, &["from", "to", column], "from", rows.collect())
    }

    /// Returns the bin that contains a time, or else the nearest bin.
    fn bin_at(self, time: Time) -> usize {
        let offset = u128::from(time.clamp(self.from, self.to) - self.from);
        let bin = offset * self.bins as u128 / u128::from(self.to - self.from);
        (bin as usize).min(self.bins - 1)
    }

    fn start_of(self, bin: usize) -> Time {
        let length = u128::from(self.to - self.from);
        self.from + (length * bin as u128).div_ceil(self.bins as u128) as Time
    }

    /// Returns the first bin that begins at or after a time, or the number of bins if none does.
    fn first_bin_from(self, time: Time) -> usize {
        if time <= self.from {
            0
        } else if time > self.to {
            self.bins
        } else {
            self.bin_at(time - 1) + 1
        }
    }
}

/// Returns the times at which the bars of a graph begin, and the time at which the last one ends.
pub fn bar_edges(graph: &Table) -> Vec<Time> {
    let starts = graph.rows.iter().map(|row| &row.cells[0]);
    let end = graph.rows.last().map(|row| &row.cells[1]);
    let time = |cell: &Cell| match *cell {
        Cell::Time(time) => Some(time),
        _ => None,
    };
    starts.chain(end).filter_map(time).collect()
}

/// Makes one of the views `footprint`, `times` and `weights`.
pub(super) fn over_time(selection: &Selection, graph: TimeGraph) -> Result<Table> {
    let axis = Axis::new(selection, graph.window(selection.filter));
    let uses_timeline = graph.can_use_timeline(selection.filter, axis);
    if !uses_timeline {
        selection.note_short_left_out()?;
    }
    let values = match graph {
        TimeGraph::Footprint if uses_timeline => {
            highest_per_bin(selection, axis, |id| selection.recording.rows(TIMELINE, [id]))?
        }
        TimeGraph::Footprint if !selection.recording.has_rows() => {
            highest_per_bin(selection, axis, |id| steps_from_snapshots(selection, id))?
        }
        TimeGraph::Footprint => footprint_from_allocations(selection, axis)?,
        TimeGraph::Allocations | TimeGraph::Weight => {
            allocated_per_bin(selection, axis, graph, uses_timeline)?
        }
    };
    let (title, column) = match graph {
        TimeGraph::Footprint => ("Live bytes over time", "bytes"),
        TimeGraph::Allocations => ("Allocations, by when they were made", "allocations"),
        TimeGraph::Weight => ("Weight, by when it was allocated", "weight"),
    };
    Ok(axis.table(title, column, values.into_iter().map(|value| graph.cell(value))))
}

/// Makes the view `resident`. Of the filters, only those of processes and of time apply to it.
pub(super) fn resident(selection: &Selection) -> Result<Table> {
    const TITLE: &str = "Resident memory of whole processes over time";
    let axis = Axis::new(selection, selection.filter.live_window());
    if !selection.recording.has_table("resident")? {
        selection.note("the release that made this recording did not record resident memory");
        return Ok(axis.table(TITLE, "bytes", std::iter::empty()));
    }
    let cells = highest_per_bin(selection, axis, |id| selection.recording.rows(RESIDENT, [id]))?
        .into_iter()
        .map(|bytes| Cell::Bytes(bytes as u64));
    Ok(axis.table(TITLE, "bytes", cells))
}

/// The start and the end of an interval, and the bytes at its end and at its peak.
type Step = (Time, Time, f64, f64);

/// Returns the selected bytes in each snapshot of a process, which is all that a watch has by site.
fn steps_from_snapshots(selection: &Selection, process: u32) -> Result<Vec<Step>> {
    selection.note("a watch knows its sites only at its snapshots");
    let query = "SELECT id, time FROM snapshots WHERE process = ? ORDER BY time";
    let mut steps = Vec::new();
    for (snapshot, time) in selection.recording.rows(query, [process])? {
        let mut bytes = 0.0;
        selection.for_each_size(
            &[(process, MomentPart { snapshot, time })].into(),
            |_, size, blocks| {
                bytes += size as f64 * blocks as f64;
                Ok(())
            },
        )?;
        steps.push((time, time, bytes, bytes));
    }
    Ok(steps)
}

/// Returns for each bin the most bytes that the selected processes held together.
fn highest_per_bin(
    selection: &Selection,
    axis: Axis,
    steps_of: impl Fn(u32) -> Result<Vec<Step>>,
) -> Result<Vec<f64>> {
    let mut changes: Vec<(Time, f64)> = Vec::new();
    for (id, process) in &selection.processes {
        let end = process.ended.unwrap_or(Time::MAX);
        let mut before = 0.0;
        for (since, until, live, peak) in steps_of(*id)? {
            changes.push((since, peak - before));
            changes.push((until.min(end), live - peak));
            before = live;
        }
        changes.push((end, -before));
    }
    changes.sort_by_key(|&(time, _)| time);

    let mut peaks = vec![0.0f64; axis.bins];
    let mut live = 0.0;
    for (index, &(time, change)) in changes.iter().enumerate() {
        live += change;
        let until = changes.get(index + 1).map_or(Time::MAX, |&(next_time, _)| next_time);
        if time < until && time <= axis.to && until > axis.from {
            for peak in &mut peaks[axis.bin_at(time)..=axis.bin_at(until - 1)] {
                *peak = peak.max(live);
            }
        }
    }
    Ok(peaks)
}

/// Returns for each bin the most bytes that the selected allocations held at any of its points.
fn footprint_from_allocations(selection: &Selection, axis: Axis) -> Result<Vec<f64>> {
    let points = Axis { bins: axis.bins * POINTS_PER_BIN, ..axis };
    let mut changes = vec![0.0; points.bins + 1];
    selection.for_each_selected(Scope::default(), |allocation, earlier| {
        for state in earlier.iter().chain([&allocation.last_state(earlier)]) {
            let size = selection.filter.aligned(state.size) as f64;
            changes[points.first_bin_from(state.since)] += size;
            changes[points.first_bin_from(state.until)] -= size;
        }
        Ok(())
    })?;

    let mut peaks = vec![0.0f64; axis.bins];
    let mut live = 0.0;
    for (peak, changes) in peaks.iter_mut().zip(changes.chunks_exact(POINTS_PER_BIN)) {
        for change in changes {
            live += change;
            *peak = peak.max(live);
        }
    }
    Ok(peaks)
}

/// Returns for each bin the number or the weight of the allocations that were made in it.
fn allocated_per_bin(
    selection: &Selection,
    axis: Axis,
    graph: TimeGraph,
    uses_timeline: bool,
) -> Result<Vec<f64>> {
    let is_count = graph == TimeGraph::Allocations;
    let mut values = vec![0.0; axis.bins];
    if uses_timeline {
        let query =
            "SELECT since, min(until, ?), allocations, weight FROM timeline WHERE process = ?";
        for (id, process) in &selection.processes {
            let end = process.ended.unwrap_or(selection.recording.duration);
            selection.recording.for_each_row(query, (end, id), |row| {
                let (since, until, allocations, weight) = row.try_into()?;
                spread(
                    &mut values,
                    axis,
                    since,
                    until,
                    if is_count { allocations } else { weight },
                );
                Ok(())
            })?;
        }
    } else {
        selection.for_each_selected(Scope::default(), |allocation, _| {
            let value = if is_count { 1.0 } else { allocation.weight };
            spread(&mut values, axis, allocation.allocated, allocation.allocated, value);
            Ok(())
        })?;
    }
    if is_count {
        round_keeping_sum(&mut values);
    }
    Ok(values)
}

/// Adds to each bin the part of `value` that matches its overlap with a range of time.
fn spread(bins: &mut [f64], axis: Axis, since: Time, until: Time, value: f64) {
    let until = until.max(since + 1);
    let first = axis.bin_at(since);
    for (bin, sum) in (first..).zip(&mut bins[first..=axis.bin_at(until - 1)]) {
        let overlap =
            until.min(axis.start_of(bin + 1)).saturating_sub(since.max(axis.start_of(bin)));
        *sum += value * overlap as f64 / (until - since) as f64;
    }
}

/// Rounds the values to whole numbers that still add up to the same total.
fn round_keeping_sum(values: &mut [f64]) {
    let mut sum = 0.0f64;
    for value in values {
        let before = sum;
        sum += *value;
        *value = sum.round() - before.round();
    }
}

/// Makes the view `lifespans`, with a row for each class from the first that is used to the last.
pub(super) fn lifespans(selection: &Selection) -> Result<Table> {
    selection.note_missing_rows();
    let counts = count_by_lifespan(selection)?;
    let mut rows = Vec::new();
    if let Some(first) = counts.iter().position(|&count| count > 0)
        && let Some(last) = counts.iter().rposition(|&count| count > 0)
    {
        for (class, &count) in (first..).zip(&counts[first..=last]) {
            rows.push(Row::new([
                Cell::Time(class_start(class)),
                Cell::Time(class_start(class + 1)),
                Cell::Count(count),
            ]));
        }
    }
    Ok(Table::new("Allocations, by lifespan", &["from", "to", "allocations"], "from", rows))
}

fn count_by_lifespan(selection: &Selection) -> Result<[u64; LIFESPAN_CLASSES]> {
    let mut counts = [0u64; LIFESPAN_CLASSES];
    let mut add = |lifespan: Time, allocations: u64| {
        let count = &mut counts[lifespan_class(lifespan)];
        *count = count.saturating_add(allocations);
    };
    // The stored sums suffice for a range of whole classes, which dragging on the graph selects.
    let wanted = selection.filter.lifespans();
    let starts_class = |time: Time| time == 0 || class_start(lifespan_class(time)) == time;
    let has_whole_classes =
        starts_class(*wanted.start()) && starts_class(wanted.end().wrapping_add(1));
    let other_filters =
        Filter { min_lifespan: None, max_lifespan: None, ..selection.filter.clone() };
    if has_whole_classes && other_filters.selects_whole_processes() {
        let query = "SELECT least, allocations FROM lifespans WHERE process = ?";
        for id in selection.processes.keys() {
            for (least, allocations) in selection.recording.rows::<(Time, u64)>(query, [id])? {
                if wanted.contains(&least) {
                    add(least, allocations);
                }
            }
        }
    } else {
        selection.note_short_left_out()?;
        selection.for_each_selected(Scope::default(), |allocation, _| {
            add(allocation.lifespan, 1);
            Ok(())
        })?;
    }
    Ok(counts)
}
