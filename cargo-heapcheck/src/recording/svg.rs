//! Draws the bar graphs and the flame graph as SVG.

use std::num::NonZeroUsize;

use anyhow::Result;
use inferno::flamegraph::{self, Direction, Palette, TextTruncateDirection};
use plotters::prelude::*;
use serde::Serialize;

use super::file::RecordingReader;
use super::filter::Filter;
use super::schema::Time;
use super::select::with_selection;
use super::views::stack_tree::StackTree;
use super::views::{self, View, graphs};
use crate::model::error::usage;
use crate::model::table::{Cell, Table};
use crate::model::units::duration;
use crate::report::style::inert;

const BARS: NonZeroUsize = NonZeroUsize::new(240).unwrap();

/// The measures of a bar graph, in pixels.
#[derive(Clone, Copy, Serialize)]
pub struct Layout {
    name: &'static str,
    width: u32,
    height: u32,
    /// The room left and right of the plot, which `page.js` needs to turn a drag into a range of time.
    left: u32,
    right: u32,
    time_labels: usize,
}

pub const WIDE: Layout =
    Layout { name: "wide", width: 1200, height: 400, left: 110, right: 40, time_labels: 9 };
pub const NARROW: Layout =
    Layout { name: "narrow", width: 400, height: 220, left: 90, right: 28, time_labels: 4 };

// In dark mode, the page's style sheet replaces the colours of the text and the grid.
const TEXT_COLOUR: RGBColor = RGBColor(0x33, 0x3a, 0x44);
const GRID_COLOUR: RGBColor = RGBColor(0xdd, 0xe1, 0xe6);
const BAR_COLOUR: RGBColor = RGBColor(0x3b, 0x82, 0xd6);

/// The place where a drawing will be shown.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Placement {
    /// A file of its own needs a title and a background.
    OwnFile,
    InPage,
}

/// A graph as SVG, together with its data.
pub struct Drawing {
    /// The markup, which is empty for a flame graph without stacks.
    pub svg: String,
    /// The table that was drawn. That of a flame graph has a title and notes, but no rows.
    pub table: Table,
}

/// Draws a view. It is a usage error if the view is neither a bar graph nor the flame graph.
pub fn draw(
    recording: &RecordingReader,
    view: View,
    filter: &Filter,
    placement: Placement,
) -> Result<Drawing> {
    if view == View::Flame {
        let (mut drawing, notes) = with_selection(recording, filter, |selection| {
            draw_flame_graph(&StackTree::from_root(selection)?, filter, placement)
        })?;
        drawing.table.notes = notes;
        return Ok(drawing);
    }
    if !view.is_graph() {
        return Err(usage(format!(
            "`{}` is not a graph\nhelp: choose footprint, lifespans, times, weights or flame",
            view.name()
        )));
    }
    let table =
        views::table(recording, view, None, &Filter { limit: Some(BARS), ..filter.clone() })?;
    let caption = (placement == Placement::OwnFile).then(|| caption(&table, filter));
    Ok(Drawing { svg: draw_bar_graph(&table, view, caption.as_deref(), WIDE)?, table })
}

/// Returns the title of a file of its own, which must say what it leaves out.
fn caption(table: &Table, filter: &Filter) -> String {
    match filter.description() {
        Some(filters) => format!("{}, {}", table.title, inert(&filters)),
        None => table.title.clone(),
    }
}

/// The horizontal axis of a bar graph.
struct TimeAxis {
    /// The times at which the bars begin and end.
    edges: Vec<Time>,
    /// The coordinates of those edges.
    positions: Vec<f64>,
    is_logarithmic: bool,
}

impl TimeAxis {
    fn new(table: &Table, view: View) -> Self {
        let edges = graphs::bar_edges(table);
        // Each class of lifespans gets a bar of the same width.
        let is_logarithmic = view == View::Lifespans;
        let positions = if is_logarithmic {
            (0..edges.len()).map(|index| index as f64).collect()
        } else {
            edges.iter().map(|&time| time as f64).collect()
        };
        Self { edges, positions, is_logarithmic }
    }

    fn range(&self) -> std::ops::Range<f64> {
        match (self.positions.first(), self.positions.last()) {
            (Some(&first), Some(&last)) => first..last,
            _ => 0.0..1.0,
        }
    }

    fn label(&self, position: f64) -> String {
        if self.is_logarithmic {
            match self.edges.get(position as usize) {
                Some(&time) if position.fract() == 0.0 => duration(time),
                _ => String::new(),
            }
        } else if self.range().end >= 1e9 {
            format!("{} s", position.round() / 1e9)
        } else {
            format!("{} ms", position.round() / 1e6)
        }
    }
}

/// The vertical axis of a bar graph.
struct ValueAxis<'a> {
    /// One of the values, which tells what kind they are.
    example: Option<&'a Cell>,
    /// The value at the coordinate 1. It is a power of 1,024, so that the labels are round sizes.
    unit: f64,
    top: f64,
}

impl<'a> ValueAxis<'a> {
    fn new(table: &'a Table, values: &[f64]) -> Self {
        let example = table.rows.first().map(|row| &row.cells[Table::VALUE_COLUMN]);
        let highest = values.iter().copied().fold(0.0, f64::max);
        let is_count = matches!(example, Some(Cell::Count(_)) | None);
        let unit = if is_count || highest < 10_000.0 {
            1.0
        } else {
            1024f64.powi((highest.log2() / 10.0) as i32)
        };
        let top = if highest > f64::MIN_POSITIVE { highest / unit * 1.05 } else { 1.0 };
        Self { example, unit, top }
    }

    fn label(&self, position: f64) -> String {
        let value = position * self.unit;
        match self.example {
            Some(Cell::Weight(_)) => Cell::Weight(value).to_string(),
            _ if self.unit == 1.0 && value.fract() > 0.0 => String::new(),
            Some(Cell::Bytes(_)) => Cell::Bytes(value as u64).to_string(),
            _ => Cell::Count(position as u64).to_string(),
        }
    }
}

/// Draws the table of a bar graph. With a caption, it also gets a background.
pub fn draw_bar_graph(
    table: &Table,
    view: View,
    caption: Option<&str>,
    layout: Layout,
) -> Result<String> {
    let values: Vec<f64> = table
        .rows
        .iter()
        .map(|row| row.cells[Table::VALUE_COLUMN].quantity().unwrap_or(0.0))
        .collect();
    let time_axis = TimeAxis::new(table, view);
    let value_axis = ValueAxis::new(table, &values);
    let mut corners = Vec::new();
    for (value, edges) in values.iter().zip(time_axis.positions.windows(2)) {
        corners.extend(edges.iter().map(|&edge| (edge, value / value_axis.unit)));
    }
    let font = |size| ("sans-serif", size).into_font().color(&TEXT_COLOUR);

    let mut svg = String::new();
    {
        let area =
            SVGBackend::with_string(&mut svg, (layout.width, layout.height)).into_drawing_area();
        let mut builder = ChartBuilder::on(&area);
        if let Some(caption) = caption {
            area.fill(&WHITE)?;
            builder.caption(caption, font(22));
        }
        builder
            .margin_top(14)
            .margin_right(layout.right)
            .y_label_area_size(layout.left)
            .x_label_area_size(36);
        let mut chart = builder.build_cartesian_2d(time_axis.range(), 0.0..value_axis.top)?;
        chart
            .configure_mesh()
            .disable_x_mesh()
            .max_light_lines(0)
            .bold_line_style(GRID_COLOUR)
            .axis_style(TEXT_COLOUR)
            .label_style(font(16))
            .x_labels(layout.time_labels)
            .y_labels(6)
            .x_label_formatter(&|&position| time_axis.label(position))
            .y_label_formatter(&|&position| value_axis.label(position))
            .draw()?;
        chart.draw_series(
            AreaSeries::new(corners, 0.0, BAR_COLOUR.mix(0.6)).border_style(BAR_COLOUR),
        )?;
        area.present()?;
    }
    Ok(svg)
}

fn draw_flame_graph(tree: &StackTree, filter: &Filter, placement: Placement) -> Result<Drawing> {
    let table =
        Table { title: format!("Flame graph, by {}", tree.ranked_by()), ..Table::default() };
    let lines: Vec<String> = tree.folded_lines().collect();
    if lines.is_empty() {
        return match placement {
            Placement::OwnFile => Err(usage("there is no stack to draw\nhelp: widen the filters")),
            Placement::InPage => Ok(Drawing { svg: String::new(), table }),
        };
    }
    let mut options = flamegraph::Options::default();
    options.count_name = tree.folded_unit().to_owned();
    options.deterministic = true;
    options.direction = Direction::Inverted;
    options.text_truncate_direction = TextTruncateDirection::Left;
    options.colors = "aqua".parse::<Palette>().map_err(anyhow::Error::msg)?;
    options.min_width = 0.1;
    options.frame_height = 20;
    match placement {
        Placement::OwnFile => options.title = caption(&table, filter),
        Placement::InPage => {
            options.title = String::new();
            options.no_javascript = true;
            options.image_width = Some(WIDE.width as usize);
        }
    }
    let mut bytes = Vec::new();
    flamegraph::from_lines(&mut options, lines.iter().map(String::as_str), &mut bytes)?;
    let mut svg = String::from_utf8(bytes)?;
    if placement == Placement::InPage {
        svg = without_script(&svg);
    }
    Ok(Drawing { svg, table })
}

/// Removes the XML prologue, and the variables and the call of the script that inferno writes even
/// with `no_javascript`. Names of functions are escaped, so none can be taken for those.
fn without_script(svg: &str) -> String {
    let svg = svg[svg.find("<svg").unwrap_or(0)..].replacen(" onload=\"init(evt)\"", "", 1);
    match (svg.split_once("<script"), svg.split_once("</script>")) {
        (Some((before, _)), Some((_, after))) => format!("{before}{after}"),
        _ => svg,
    }
}
