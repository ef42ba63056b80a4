//! Lists of single allocations.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use anyhow::Result;

use super::{LIST_LENGTH, View, moment_words, site_cells};
use crate::model::error::usage;
use crate::model::units::{Bytes, count, size};
use crate::recording::filter::Order;
use crate::recording::life::{Life, State, Totals};
use crate::recording::select::{ONLY_NOTABLE, Scope, Selection};
use crate::recording::table::{Cell, Event, Row, Table};
use crate::recording::{END_SNAPSHOT, NOTABLE};

const COLUMNS: [&str; 8] =
    ["address", "size", "allocated", "lifespan", "weight", "type", "function", "place"];

/// The first of what it is given, in an order.
struct Top {
    order: Order,
    length: usize,
    /// The last comes first.
    lives: BTreeMap<(u64, Reverse<u64>), (Life, Vec<State>)>,
    seen: usize,
}

impl Top {
    fn new(selection: &Selection, default: Order) -> Self {
        let (order, length) =
            (selection.filter.by.unwrap_or(default), selection.filter.length(LIST_LENGTH));
        Self { order, length, lives: BTreeMap::new(), seen: 0 }
    }

    fn add(&mut self, life: &Life, earlier: &[State]) -> Result<()> {
        let value = if self.order == Order::Count {
            life.reallocations.into()
        } else {
            self.order.of(&Totals::of(life))
        };
        let key = (value.to_bits(), Reverse(life.id));
        self.seen += 1;
        if self.lives.len() < self.length
            || self.lives.first_key_value().is_some_and(|(last, _)| *last < key)
        {
            self.lives.insert(key, (*life, earlier.to_vec()));
        }
        if self.lives.len() > self.length {
            self.lives.pop_first();
        }
        Ok(())
    }

    /// Whether the recording has its candidates at hand.
    fn is_notable(&self, selection: &Selection) -> bool {
        let filter = selection.filter;
        let is_usual = filter.is_about_processes_alone()
            && filter.process.is_none()
            && self.order != Order::Count;
        is_usual && self.length <= NOTABLE && selection.recording.is_complete
    }

    fn table(self, selection: &Selection, title: String, has_events: bool) -> Result<Table> {
        let mut rows = Vec::new();
        for (life, earlier) in self.lives.into_values().rev() {
            let site = selection.site(life.site)?;
            let figures = [
                Cell::Address(life.address),
                Cell::Bytes(life.size),
                Cell::Time(life.allocated),
                Cell::Time(life.lifespan),
                Cell::Weight(life.weight),
            ];
            let pid = selection
                .processes
                .get(&site.process)
                .filter(|_| selection.processes.len() > 1)
                .map(|it| ("process", it.pid.to_string()));
            let moment = ["allocated-from", "allocated-to"]
                .map(|name| (name, format!("{}ns", life.allocated)));
            let link =
                [("of", format!("{:#x}", life.address))].into_iter().chain(pid).chain(moment);
            let row = Row::new(figures.into_iter().chain(site_cells(selection, site)))
                .to(View::Block, link);
            let events = if has_events { events(selection, &life, &earlier)? } else { Vec::new() };
            rows.push(Row { stack: selection.stack(site)?, events, ..row });
        }
        Ok(Table::new(title, &COLUMNS, "address", rows))
    }
}

/// Its whole life, whatever moment the view is of.
fn events(selection: &Selection, life: &Life, earlier: &[State]) -> Result<Vec<Event>> {
    let query = "SELECT site, address, size FROM allocations WHERE id = ?";
    let (site, address, size) =
        selection.recording.file.query_row(query, [life.id], |row| row.try_into())?;
    let last = Life { site, address, size, ..*life }.state(earlier);
    let mut events = Vec::new();
    for state in earlier.iter().chain([&last]) {
        let place = selection.lead(selection.site(state.site)?).map(|lead| {
            crate::report::frames::short_place(&lead.frame)
                .unwrap_or_else(|| lead.frame.to_string())
        });
        let event = if events.is_empty() { "allocated" } else { "reallocated" };
        events.push(Event {
            event,
            time: state.since,
            size: state.size,
            address: format!("{:#x}", state.address),
            place,
        });
    }
    let freed = Event {
        event: "freed",
        time: life.end(),
        size,
        address: format!("{address:#x}"),
        place: None,
    };
    events.extend(life.is_freed.then_some(freed));
    Ok(events)
}

pub fn top(selection: &Selection) -> Result<Table> {
    let mut top = Top::new(selection, Order::Weight);
    let condition = if top.is_notable(selection) { ONLY_NOTABLE } else { "" };
    selection.each_selected(condition, |life, earlier| top.add(life, earlier))?;
    selection.note_short_left_out()?;
    let title = format!("Allocations, by {}", top.order.name());
    top.table(selection, title, true)
}

/// Their number, from the sums where only the notable ones were read.
fn never_freed(selection: &Selection, top: &mut Top) -> Result<Totals> {
    if top.is_notable(selection) {
        selection.each_selected(&format!("{ONLY_NOTABLE} AND NOT is_freed"), |life, earlier| {
            top.add(life, earlier)
        })?;
        return Ok(selection
            .live_by_site(Some(END_SNAPSHOT))?
            .into_iter()
            .map(|(_, totals)| totals)
            .sum());
    }
    let mut all = Totals::default();
    selection.each_selected("NOT is_freed", |life, earlier| {
        all.add(Totals::of(life));
        top.add(life, earlier)
    })?;
    Ok(all)
}

pub fn leaks(selection: &Selection) -> Result<Table> {
    let mut top = Top::new(selection, Order::Size);
    let all = never_freed(selection, &mut top)?;
    let (bytes, blocks) = (size(all.bytes as f64), count(all.allocations as usize, "block"));
    let title = format!("Never freed: {bytes} in {blocks}, by {}", top.order.name());
    top.table(selection, title, true)
}

pub fn blocks(selection: &Selection, of: Option<&str>) -> Result<Table> {
    let wanted = of
        .map(|text| text.replace(',', "").parse().map_err(usage))
        .transpose()?
        .map(|Bytes(bytes)| bytes);
    let (name, mut top) = (selection.snapshot_name()?, Top::new(selection, Order::Size));
    if wanted.is_none() && name == Some(END_SNAPSHOT) && selection.filter.snapshot.is_none() {
        top.seen = never_freed(selection, &mut top)?.allocations as usize;
    } else {
        let exact = wanted.filter(|_| selection.filter.align.is_none());
        let condition = exact
            .map(|size| format!("reallocations OR size = {}", size as i64))
            .unwrap_or_default();
        let snapshot = selection.snapshot(name)?;
        let scope = Scope { condition: &condition, snapshot: snapshot.as_ref() };
        selection.each_life(scope, |life, earlier| {
            if wanted.is_none_or(|size| size == life.size) {
                top.add(life, earlier)
            } else {
                Ok(())
            }
        })?;
    }
    let of = wanted
        .map(|wanted| format!(" of {} B", crate::model::units::grouped(wanted as i64)))
        .unwrap_or_default();
    let title = format!("Live {}: {}{of}", moment_words(name), count(top.seen, "block"));
    top.table(selection, title, false)
}

/// In the view's moment or, if nothing is there then, at any time.
pub fn block(selection: &Selection, of: Option<&str>) -> Result<Table> {
    let text = of.unwrap_or_default().trim();
    let address = u64::from_str_radix(text.trim_start_matches("0x").trim_start_matches("0X"), 16)
        .ok()
        .filter(|&it| it < 1 << 62);
    let address = address.ok_or_else(|| usage(format!("`block` needs an address, and `{text}` is none\nhelp: write one as `blocks` shows it, such as 0x55d0c0de0000")))?;
    let condition = format!("reallocations OR {address} BETWEEN address AND address + size");
    let is_around = |start: u64, size: u64| address.wrapping_sub(start) < size.max(1);
    let (name, mut top) = (selection.snapshot_name()?, Top::new(selection, Order::Weight));
    let snapshot = selection.snapshot(name)?;
    let scope = Scope { condition: &condition, snapshot: snapshot.as_ref() };
    selection.each_life(scope, |life, earlier| {
        if is_around(life.address, life.size) { top.add(life, earlier) } else { Ok(()) }
    })?;
    let mut title = format!("The block at {address:#x} {}", moment_words(name));
    if top.seen == 0 {
        selection.each_life(Scope { snapshot: None, ..scope }, |life, earlier| {
            let was_there = is_around(life.address, life.size)
                || earlier.iter().any(|it| is_around(it.address, it.size));
            if was_there { top.add(life, earlier) } else { Ok(()) }
        })?;
        title = format!(
            "No block is at {address:#x} {}; {} there at other times",
            moment_words(name),
            match top.seen {
                1 => "1 was".to_owned(),
                seen => format!("{seen} were"),
            }
        );
    }
    top.table(selection, title, true)
}
