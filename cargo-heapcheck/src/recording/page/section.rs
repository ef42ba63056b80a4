//! Turns a view into the values that the template `section.html` takes.

use anyhow::Result;
use serde::Serialize;

use super::url::PageUrl;
use crate::model::stack::Origin;
use crate::model::table::{Cell, Location, Row, Table};
use crate::recording::file::RecordingReader;
use crate::recording::filter::Filter;
use crate::recording::svg::{self, Drawing, Layout, NARROW, Placement, WIDE};
use crate::recording::views::{self, View, graphs};
use crate::report::frames::short_place;
use crate::report::table::text::event_line;

/// The part of a page that shows one view.
#[derive(Serialize)]
pub struct Section {
    pub name: String,
    title: String,
    columns: Vec<HtmlColumn>,
    main_column: usize,
    rows: Vec<HtmlRow>,
    notes: Vec<String>,
    /// A bar graph is drawn twice, and the style sheet shows the one that fits.
    figures: Vec<Figure>,
    drag: Option<Drag>,
}

#[derive(Serialize)]
struct Figure {
    /// The template does not escape this, so it must be heapcheck's own.
    svg: String,
    layout: Layout,
}

/// The values that `page.js` needs to turn a drag on a graph into a filter.
#[derive(Serialize)]
struct Drag {
    /// The names of the two parameters that a drag sets.
    parameters: &'static str,
    /// The edges of the bars in nanoseconds, with spaces between them.
    bounds: String,
}

#[derive(Serialize)]
struct HtmlColumn {
    name: String,
    is_numeric: bool,
}

#[derive(Serialize)]
struct HtmlRow {
    cells: Vec<HtmlCell>,
    depth: usize,
    is_sum: bool,
    href: Option<String>,
    stack: Vec<HtmlFrame>,
    events: Vec<String>,
    rule: Option<String>,
}

#[derive(Serialize)]
struct HtmlCell {
    text: String,
    /// The length of the bar behind a share.
    percent: Option<u32>,
}

#[derive(Serialize)]
struct HtmlFrame {
    function: String,
    place: Option<String>,
    source: Option<String>,
    is_user_code: bool,
}

impl Section {
    /// Makes the section of a view. Without a `url` it is for a file, and has no links.
    pub fn of_view(
        recording: &RecordingReader,
        view: View,
        filter: &Filter,
        url: Option<&PageUrl>,
    ) -> Result<Self> {
        if !view.is_graph() && view != View::Flame {
            let argument = url.and_then(|url| url.get("of"));
            let table = views::table(recording, view, argument, filter)?;
            return Ok(Self::of_table(&view.name(), &table, url));
        }
        let Drawing { svg, table } = svg::draw(recording, view, filter, Placement::InPage)?;
        let mut section = Self::of_table(&view.name(), &table, url);
        if !svg.is_empty() {
            section.figures.push(Figure { svg, layout: WIDE });
        }
        if view.is_graph() {
            let svg = svg::draw_bar_graph(&table, view, None, NARROW)?;
            section.figures.push(Figure { svg, layout: NARROW });
        }
        if url.is_some() && !table.rows.is_empty() {
            section.drag = Some(Drag::new(view, &table));
        }
        Ok(section)
    }

    pub fn of_table(name: &str, table: &Table, url: Option<&PageUrl>) -> Self {
        let columns = table.columns.iter().enumerate().map(|(index, name)| HtmlColumn {
            name: name.clone(),
            is_numeric: table.is_numeric(index),
        });
        Self {
            name: name.to_owned(),
            title: table.title.clone(),
            columns: columns.collect(),
            main_column: table.main_column,
            rows: table.rows.iter().map(|row| HtmlRow::new(row, url)).collect(),
            notes: table.notes.clone(),
            figures: Vec::new(),
            drag: None,
        }
    }
}

impl Drag {
    fn new(view: View, graph: &Table) -> Self {
        let parameters = match view {
            View::Footprint | View::Resident => "live-from live-to",
            View::Lifespans => "min-lifespan max-lifespan",
            _ => "allocated-from allocated-to",
        };
        let edges: Vec<String> = graphs::bar_edges(graph).iter().map(u64::to_string).collect();
        Self { parameters, bounds: edges.join(" ") }
    }
}

impl HtmlRow {
    fn new(row: &Row, url: Option<&PageUrl>) -> Self {
        Self {
            cells: row.cells.iter().map(HtmlCell::new).collect(),
            depth: row.depth.unwrap_or(0),
            is_sum: row.is_sum,
            href: url.zip(row.link.as_ref()).map(|(url, link)| url.href_of_link(link)),
            stack: row.stack.iter().map(HtmlFrame::new).collect(),
            events: row.events.iter().map(event_line).collect(),
            rule: row.rule.clone(),
        }
    }
}

impl HtmlCell {
    fn new(cell: &Cell) -> Self {
        let percent = match cell {
            Cell::Share(share) => Some((share * 100.0).round() as u32),
            _ => None,
        };
        Self { text: cell.to_string(), percent }
    }
}

impl HtmlFrame {
    fn new(Location { frame, source, .. }: &Location) -> Self {
        Self {
            function: frame.to_string(),
            place: short_place(frame).or(frame.module.as_deref().map(str::to_owned)),
            source: source.clone(),
            is_user_code: frame.origin == Origin::User,
        }
    }
}
