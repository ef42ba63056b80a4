//! The four graphs, as rows of a span and a value.

use anyhow::Result;

use super::View;
use crate::recording::filter::Filter;
use crate::recording::life::{LIFESPAN_CLASSES, Time, least_of_class, lifespan_class};
use crate::recording::select::Selection;
use crate::recording::table::{Cell, Row, Table};

const STEPS: usize = 40;
const MOST_STEPS: usize = 10_000;

/// A filtered footprint is looked at this often in each step.
const LOOKS: usize = 32;

/// A span of time in equal steps.
#[derive(Clone, Copy)]
struct Axis {
    from: Time,
    to: Time,
    steps: usize,
}

impl Axis {
    /// The first step that ends after the time.
    fn step(self, time: Time) -> usize {
        let within = u128::from(time.clamp(self.from, self.to) - self.from);
        ((within * self.steps as u128 / u128::from(self.to - self.from)) as usize)
            .min(self.steps - 1)
    }

    fn start(self, step: usize) -> Time {
        self.from
            + (u128::from(self.to - self.from) * step as u128).div_ceil(self.steps as u128) as Time
    }
}

pub fn table(selection: &Selection, view: View) -> Result<Table> {
    if view == View::Lifespans {
        return lifespans(selection);
    }
    let filter = selection.filter;
    let window = if view == View::Footprint { filter.live() } else { filter.allocated() };
    let started = selection.processes.values().map(|it| it.started).min().unwrap_or(0);
    let ended = selection
        .processes
        .values()
        .map(|it| it.ended.unwrap_or(selection.recording.duration))
        .max();
    let from = filter.graph_from.unwrap_or(started.max(*window.start())).min(1 << 62);
    let to = filter.graph_to.unwrap_or(ended.unwrap_or(0).min(*window.end())).max(from + 1);
    let axis =
        Axis { from, to, steps: filter.length(STEPS).min(MOST_STEPS).min((to - from) as usize) };
    // Within its own window, that window selects everything.
    let rest = match view {
        _ if !window.contains(&from) || !window.contains(&(to - 1)) => filter.clone(),
        View::Footprint => Filter { live_from: None, live_to: None, ..filter.clone() },
        _ => Filter { allocated_from: None, allocated_to: None, ..filter.clone() },
    };
    let is_summed = rest.is_about_processes_alone();
    if !is_summed {
        selection.note_short_left_out()?;
    }
    let (title, column, values) = match view {
        View::Footprint if is_summed => {
            ("Live bytes over time", "bytes", whole_footprint(selection, axis)?)
        }
        View::Footprint => ("Live bytes over time", "bytes", filtered_footprint(selection, axis)?),
        View::Times => (
            "Allocations, by when they were made",
            "allocations",
            made(selection, axis, view, is_summed)?,
        ),
        _ => {
            ("Weight, by when it was allocated", "weight", made(selection, axis, view, is_summed)?)
        }
    };
    let row = |(step, value): (usize, f64)| {
        let value = match view {
            View::Footprint => Cell::Bytes(value as u64),
            View::Times => Cell::Count(value as u64),
            _ => Cell::Weight(value),
        };
        Row::new([Cell::Time(axis.start(step)), Cell::Time(axis.start(step + 1)), value])
    };
    Ok(Table::new(
        title,
        &["from", "to", column],
        "from",
        values.into_iter().enumerate().map(row).collect(),
    ))
}

/// The most that all processes held together in each step.
fn whole_footprint(selection: &Selection, axis: Axis) -> Result<Vec<f64>> {
    let mut changes: Vec<(Time, f64)> = Vec::new();
    for (id, process) in &selection.processes {
        let (mut before, end) = (0.0, process.ended.unwrap_or(Time::MAX));
        let query =
            "SELECT since, until, live, peak FROM timeline WHERE process = ? ORDER BY since";
        for (since, until, live, peak) in
            selection.recording.all::<(Time, Time, f64, f64)>(query, [id])?
        {
            changes.extend([(since, peak - before), (until.min(end), live - peak)]);
            before = live;
        }
        changes.push((end, -before));
    }
    changes.sort_by_key(|&(time, _)| time);
    let (mut values, mut now) = (vec![0.0f64; axis.steps], 0.0);
    for (index, &(time, change)) in changes.iter().enumerate() {
        now += change;
        let until = changes.get(index + 1).map_or(Time::MAX, |next| next.0);
        if time < until && time <= axis.to && until > axis.from {
            values[axis.step(time)..=axis.step(until - 1)]
                .iter_mut()
                .for_each(|value| *value = value.max(now));
        }
    }
    Ok(values)
}

fn filtered_footprint(selection: &Selection, axis: Axis) -> Result<Vec<f64>> {
    let fine = Axis { steps: axis.steps * LOOKS, ..axis };
    let first_look = |time: Time| {
        if time <= fine.from {
            0
        } else if time > fine.to {
            fine.steps
        } else {
            fine.step(time - 1) + 1
        }
    };
    let mut changes = vec![0.0; fine.steps + 1];
    selection.each_selected("", |life, earlier| {
        for state in earlier.iter().chain([&life.state(earlier)]) {
            let size = selection.filter.aligned(state.size) as f64;
            changes[first_look(state.since)] += size;
            changes[first_look(state.until)] -= size;
        }
        Ok(())
    })?;
    let mut now = 0.0;
    let highest = |looks: &[f64]| {
        looks.iter().fold(0.0, |most: f64, change| {
            now += change;
            most.max(now)
        })
    };
    Ok(changes.chunks_exact(LOOKS).map(highest).collect())
}

fn made(selection: &Selection, axis: Axis, view: View, is_summed: bool) -> Result<Vec<f64>> {
    let mut values = vec![0.0; axis.steps];
    // What was made over a span is spread over the steps that it touches.
    let mut add = |since: Time, until: Time, allocations: f64, weight: f64| {
        let value = if view == View::Times { allocations } else { weight };
        let until = until.max(since + 1);
        let first = axis.step(since);
        for (step, sum) in (first..).zip(&mut values[first..=axis.step(until - 1)]) {
            let shared =
                until.min(axis.start(step + 1)).saturating_sub(since.max(axis.start(step)));
            *sum += value * shared as f64 / (until - since) as f64;
        }
        Ok(())
    };
    if is_summed {
        for (id, process) in &selection.processes {
            let end = process.ended.unwrap_or(selection.recording.duration);
            let query =
                "SELECT since, min(until, ?), allocations, weight FROM timeline WHERE process = ?";
            selection.recording.each(query, (end, id), |row| {
                add(row.get(0)?, row.get(1)?, row.get(2)?, row.get(3)?)
            })?;
        }
    } else {
        selection
            .each_selected("", |life, _| add(life.allocated, life.allocated, 1.0, life.weight))?;
    }
    // Counts are rounded so that they still add up.
    let mut sum = 0.0f64;
    for value in values.iter_mut().filter(|_| view == View::Times) {
        (*value, sum) = ((sum + *value).round() - sum.round(), sum + *value);
    }
    Ok(values)
}

fn lifespans(selection: &Selection) -> Result<Table> {
    let (mut classes, wanted) = ([0u64; LIFESPAN_CLASSES], selection.filter.lifespans());
    let mut add = |lifespan: Time, count: u64| {
        let class = &mut classes[lifespan_class(lifespan)];
        *class = class.saturating_add(count);
        Ok(())
    };
    // The sums can answer for bounds that are those of classes, which is what dragging gives.
    let is_bound = |time: Time| time == 0 || least_of_class(lifespan_class(time)) == time;
    let is_whole = is_bound(*wanted.start()) && is_bound(wanted.end().wrapping_add(1));
    let rest = Filter { min_lifespan: None, max_lifespan: None, ..selection.filter.clone() };
    if is_whole && rest.is_about_processes_alone() {
        for id in selection.processes.keys() {
            let rows = selection.recording.all::<(Time, u64)>(
                "SELECT least, allocations FROM lifespans WHERE process = ?",
                [id],
            )?;
            rows.into_iter()
                .filter(|(least, _)| wanted.contains(least))
                .try_for_each(|(least, count)| add(least, count))?;
        }
    } else {
        selection.note_short_left_out()?;
        selection.each_selected("", |life, _| add(life.lifespan, 1))?;
    }
    let used = classes.iter().position(|&it| it > 0).zip(classes.iter().rposition(|&it| it > 0));
    let row = |class| {
        Row::new([
            Cell::Time(least_of_class(class)),
            Cell::Time(least_of_class(class + 1)),
            Cell::Count(classes[class]),
        ])
    };
    let rows = used.into_iter().flat_map(|(first, last)| first..=last).map(row).collect();
    Ok(Table::new("Allocations, by lifespan", &["from", "to", "allocations"], "from", rows))
}
