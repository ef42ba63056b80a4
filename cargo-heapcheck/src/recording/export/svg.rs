//! Draws the graphs and the flame graph.

use std::num::NonZeroUsize;

use anyhow::Result;
use inferno::flamegraph::{self, Direction, Palette, TextTruncateDirection};
use plotters::prelude::*;

use crate::model::error::usage;
use crate::model::units::duration;
use crate::recording::file::Recording;
use crate::recording::filter::Filter;
use crate::recording::table::{Cell, Table};
use crate::recording::views::trees::Forest;
use crate::recording::views::{self, View, with_selection};

const WIDTH: u32 = 1200;
const HEIGHT: u32 = 400;
const STEPS: NonZeroUsize = NonZeroUsize::new(240).unwrap();

/// The room around the plot. `page.js` gets these to turn a drag into a window.
pub const LEFT: u32 = 110;
pub const RIGHT: u32 = 40;

/// The page's style sheet replaces these two in the dark.
const INK: RGBColor = RGBColor(0x33, 0x3a, 0x44);
const GRID: RGBColor = RGBColor(0xdd, 0xe1, 0xe6);
const FILL: RGBColor = RGBColor(0x3b, 0x82, 0xd6);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Setting {
    /// A file of its own, with a title and a background.
    Alone,
    InPage,
}

/// Also gives the table that it shows. A flame graph's has no rows.
pub fn of(
    recording: &Recording,
    view: View,
    filter: &Filter,
    setting: Setting,
) -> Result<(String, Table)> {
    if view == View::Flame {
        let ((image, title), notes) =
            with_selection(recording, filter, |it| flame(&Forest::from_root(it)?, setting))?;
        return Ok((image, Table { title, notes, ..Table::default() }));
    } else if !view.is_graph() {
        return Err(usage(format!(
            "`{}` is not a graph\nhelp: choose footprint, lifespans, times, weights or flame",
            view.name()
        )));
    }
    let table =
        views::table(recording, view, None, &Filter { limit: Some(STEPS), ..filter.clone() })?;
    Ok((graph(&table, view, setting)?, table))
}

/// Each row is a bar of the same width, so lifespans are on a logarithmic scale.
fn graph(table: &Table, view: View, setting: Setting) -> Result<String> {
    let values =
        Vec::from_iter(table.rows.iter().map(|row| row.cells[2].exact().as_f64().unwrap_or(0.0)));
    let highest = values.iter().copied().fold(0.0, f64::max).max(f64::MIN_POSITIVE);
    let bounds = table.bounds();
    let places =
        Vec::from_iter((0..).zip(&bounds).map(|(step, &time)| {
            if view == View::Lifespans { f64::from(step) } else { time as f64 }
        }));
    let (first, last) =
        places.first().zip(places.last()).map_or((0.0, 1.0), |(&first, &last)| (first, last));
    let time = |place: &f64| match view {
        View::Lifespans => bounds
            .get(*place as usize)
            .filter(|_| place.fract() == 0.0)
            .map(|&it| duration(it))
            .unwrap_or_default(),
        _ if last >= 1e9 => format!("{} s", place.round() / 1e9),
        _ => format!("{} ms", place.round() / 1e6),
    };
    // Marks are round numbers of the unit in which they are written.
    let is_count =
        matches!(table.rows.first().map(|row| &row.cells[2]), Some(Cell::Count(_)) | None);
    let unit = if is_count || highest < 10_000.0 {
        1.0
    } else {
        1024f64.powi((highest.log2() / 10.0) as i32)
    };
    let value = |value: &f64| match table.rows.first().map(|row| &row.cells[2]) {
        Some(Cell::Weight(_)) => Cell::Weight(value * unit).to_string(),
        _ if (value * unit).fract() > 0.0 && unit == 1.0 => String::new(),
        Some(Cell::Bytes(_)) => Cell::Bytes((value * unit) as u64).to_string(),
        _ => Cell::Count(*value as u64).to_string(),
    };
    let mut image = String::new();
    {
        let area = SVGBackend::with_string(&mut image, (WIDTH, HEIGHT)).into_drawing_area();
        let (mut builder, font) =
            (ChartBuilder::on(&area), |size| ("sans-serif", size).into_font().color(&INK));
        if setting == Setting::Alone {
            area.fill(&WHITE)?;
            builder.caption(&table.title, font(22));
        }
        builder.margin_top(14).margin_right(RIGHT).y_label_area_size(LEFT).x_label_area_size(36);
        let top = if highest > f64::MIN_POSITIVE { highest / unit * 1.05 } else { 1.0 };
        let mut chart = builder.build_cartesian_2d(first..last, 0.0..top)?;
        let mut mesh = chart.configure_mesh();
        mesh.disable_x_mesh()
            .max_light_lines(0)
            .bold_line_style(GRID)
            .axis_style(INK)
            .label_style(font(16));
        mesh.x_labels(9).y_labels(6).x_label_formatter(&time).y_label_formatter(&value).draw()?;
        let corners = values.iter().enumerate().flat_map(|(step, value)| {
            [(places[step], value / unit), (places[step + 1], value / unit)]
        });
        chart.draw_series(AreaSeries::new(corners, 0.0, FILL.mix(0.6)).border_style(FILL))?;
        area.present()?;
    }
    Ok(image)
}

/// Also gives its title. Without a stack there is no image.
fn flame(forest: &Forest, setting: Setting) -> Result<(String, String)> {
    let title = format!(
        "Flame graph, by {}",
        forest.samples.clone().unwrap_or_else(|| forest.order.name())
    );
    let lines = Vec::from_iter(forest.folded());
    if lines.is_empty() {
        return match setting {
            Setting::Alone => Err(usage("there is no stack to draw\nhelp: widen the filters")),
            Setting::InPage => Ok((String::new(), title)),
        };
    }
    let mut options = flamegraph::Options::default();
    options.title = if setting == Setting::Alone { title.clone() } else { String::new() };
    (options.count_name, options.deterministic) = (forest.unit().to_owned(), true);
    (options.direction, options.text_truncate_direction) =
        (Direction::Inverted, TextTruncateDirection::Left);
    options.colors = "aqua".parse::<Palette>().map_err(anyhow::Error::msg)?;
    (options.min_width, options.frame_height) = (0.1, 20);
    if setting == Setting::InPage {
        (options.no_javascript, options.image_width) = (true, Some(WIDTH as usize));
    }
    let mut image = Vec::new();
    flamegraph::from_lines(&mut options, lines.iter().map(String::as_str), &mut image)?;
    let image = String::from_utf8(image)?;
    Ok((if setting == Setting::InPage { without_script(&image) } else { image }, title))
}

/// Even without its script, a flame graph sets that script's variables and calls it. Names are
/// escaped, so none can look like these.
fn without_script(image: &str) -> String {
    let image = image[image.find("<svg").unwrap_or(0)..].replacen(" onload=\"init(evt)\"", "", 1);
    match image.split_once("<script").zip(image.split_once("</script>")) {
        Some(((before, _), (_, after))) => format!("{before}{after}"),
        None => image,
    }
}
