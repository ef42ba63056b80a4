//! A view, as the templates take it.

use anyhow::Result;
use serde::Serialize;

use super::Address;
use crate::model::stack::Origin;
use crate::recording::export::svg::{self, Setting};
use crate::recording::file::Recording;
use crate::recording::filter::Filter;
use crate::recording::table::{self, Cell, Table};
use crate::recording::views::{self, View};
use crate::report::frames::short_place;

#[derive(Serialize)]
pub struct Section {
    pub name: String,
    title: String,
    /// Each with whether it has numbers.
    columns: Vec<(String, bool)>,
    main: usize,
    rows: Vec<Row>,
    notes: Vec<String>,
    /// SVG of our own making, which is not escaped again.
    image: Option<String>,
    drag: Option<Drag>,
}

/// What dragging on a graph sets.
#[derive(Serialize)]
struct Drag {
    settings: &'static str,
    /// In nanoseconds: where each bar begins, and where the last ends.
    bounds: String,
    left: u32,
    right: u32,
}

#[derive(Serialize)]
struct Row {
    /// Each with its share, if it is one, as a percentage.
    cells: Vec<(String, Option<u32>)>,
    depth: usize,
    is_sum: bool,
    href: Option<String>,
    stack: Vec<Frame>,
    events: Vec<String>,
    rule: Option<String>,
}

#[derive(Serialize)]
struct Frame {
    function: String,
    place: Option<String>,
    source: Option<String>,
    is_own: bool,
}

impl Section {
    pub fn of_view(
        recording: &Recording,
        view: View,
        filter: &Filter,
        address: Option<&Address>,
    ) -> Result<Self> {
        if !view.is_graph() && view != View::Flame {
            let of = address.and_then(|address| address.get("of"));
            return Ok(Self::of_table(
                &view.name(),
                &views::table(recording, view, of, filter)?,
                address,
            ));
        }
        let (image, table) = svg::of(recording, view, filter, Setting::InPage)?;
        let drag = Drag {
            settings: match view {
                View::Footprint => "live-from live-to",
                View::Lifespans => "min-lifespan max-lifespan",
                _ => "allocated-from allocated-to",
            },
            bounds: Vec::from_iter(table.bounds().iter().map(ToString::to_string)).join(" "),
            left: svg::LEFT,
            right: svg::RIGHT,
        };
        let drag = (address.is_some() && !table.rows.is_empty()).then_some(drag);
        Ok(Self {
            image: Some(image).filter(|it| !it.is_empty()),
            drag,
            ..Self::of_table(&view.name(), &table, address)
        })
    }

    pub fn of_table(name: &str, table: &Table, address: Option<&Address>) -> Self {
        Self {
            name: name.to_owned(),
            title: table.title.clone(),
            columns: table
                .columns
                .iter()
                .enumerate()
                .map(|(index, it)| (it.clone(), table.is_numeric(index)))
                .collect(),
            main: table.main,
            rows: table.rows.iter().map(|row| Row::of(row, address)).collect(),
            notes: table.notes.clone(),
            image: None,
            drag: None,
        }
    }
}

impl Row {
    fn of(row: &table::Row, address: Option<&Address>) -> Self {
        let cell = |cell: &Cell| {
            (
                cell.to_string(),
                if let Cell::Share(share) = cell {
                    Some((share * 100.0).round() as u32)
                } else {
                    None
                },
            )
        };
        let frame = |it: &crate::recording::stacks::Location| Frame {
            function: it.frame.to_string(),
            place: short_place(&it.frame).or(it.frame.module.as_deref().map(str::to_owned)),
            source: it.source.clone(),
            is_own: it.frame.origin == Origin::User,
        };
        Self {
            cells: row.cells.iter().map(cell).collect(),
            depth: row.depth.unwrap_or(0),
            is_sum: row.is_sum,
            href: address.zip(row.link.as_ref()).map(|(address, link)| address.of_link(link)),
            stack: row.stack.iter().map(frame).collect(),
            events: row.events.iter().map(ToString::to_string).collect(),
            rule: row.rule.clone(),
        }
    }
}
