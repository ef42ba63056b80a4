//! Writes a table for a terminal, with aligned columns.

use std::io::{self, Write};

use anstyle::Style;

use crate::model::table::{BlockEvent, BlockEventKind, Location, Row, Table};
use crate::model::units::{duration, size};
use crate::report::frames::frame_line;
use crate::report::style::{FAINT, STRONG, inert, paint};

/// The length of the longest bar, in characters.
const BAR_WIDTH: usize = 50;

/// The number of events that a row shows unless all details are wanted.
const MAX_EVENTS: usize = 6;

/// The width beyond which a cell does not widen its column. It pushes the rest of its row aside.
const MAX_COLUMN_WIDTH: usize = 60;

/// The optional parts of a table's text.
#[derive(Clone, Copy, Default)]
pub struct TextOptions {
    /// Whether each row is followed by its stack and by all of its events.
    pub all_details: bool,
    /// The column whose values are also drawn as bars.
    pub bar_column: Option<usize>,
}

struct ColumnLayout {
    width: usize,
    is_numeric: bool,
}

/// Writes the table without its notes.
pub fn write(out: &mut dyn Write, table: &Table, options: TextOptions) -> io::Result<()> {
    let header: Vec<String> = table.columns.iter().map(|name| inert(name)).collect();
    let rows: Vec<Vec<String>> =
        table.rows.iter().map(|row| cell_texts(row, table.main_column)).collect();
    let layout = lay_out(table, &header, &rows);
    let bar_value = |row: &Row| row.cells.get(options.bar_column?)?.quantity();
    let highest = table.rows.iter().filter_map(bar_value).fold(0.0, f64::max);

    if !table.title.is_empty() {
        writeln!(out, "{}\n", paint(STRONG, &table.title))?;
    }
    writeln!(out, "{}", paint(FAINT, &aligned(&header, &layout)))?;
    for (row, cells) in table.rows.iter().zip(&rows) {
        let style = if row.is_sum { STRONG } else { Style::new() };
        write!(out, "{}", paint(style, &aligned(cells, &layout)))?;
        match bar_value(row) {
            Some(value) if value > 0.0 => writeln!(out, "  {}", bar(value / highest))?,
            _ => writeln!(out)?,
        }
        write_events(out, &row.events, options.all_details)?;
        if options.all_details {
            write_stack(out, &row.stack)?;
        }
    }
    if let Some(rule) = table.rows.iter().find_map(|row| row.rule.as_ref()) {
        writeln!(
            out,
            "\nTo name the largest, add this to heapcheck.toml; --path goes further down:\n"
        )?;
        for line in rule.lines() {
            writeln!(out, "{}", inert(line))?;
        }
    }
    Ok(())
}

/// Describes an event in one line.
pub fn event_line(event: &BlockEvent) -> String {
    let mut line = format!("{} at {}", event.kind.name(), duration(event.time));
    if event.kind != BlockEventKind::Freed {
        line += &format!(": {} at {:#x}", size(event.size as f64), event.address);
        if let Some(place) = &event.place {
            line += &format!(" in {place}");
        }
    }
    line
}

fn cell_texts(row: &Row, main_column: usize) -> Vec<String> {
    let mut texts: Vec<String> = row.cells.iter().map(|cell| inert(&cell.to_string())).collect();
    if let (Some(depth), Some(text)) = (row.depth, texts.get_mut(main_column)) {
        text.insert_str(0, &"  ".repeat(depth));
    }
    texts
}

fn lay_out(table: &Table, header: &[String], rows: &[Vec<String>]) -> Vec<ColumnLayout> {
    let mut layout = Vec::new();
    for (column, name) in header.iter().enumerate() {
        let texts = rows.iter().filter_map(|row| row.get(column)).chain([name]);
        let widths = texts.map(|text| text.chars().count());
        let width = widths.filter(|&width| width <= MAX_COLUMN_WIDTH).max().unwrap_or(0);
        layout.push(ColumnLayout { width, is_numeric: table.is_numeric(column) });
    }
    layout
}

fn aligned(cells: &[String], layout: &[ColumnLayout]) -> String {
    let mut padded = Vec::with_capacity(cells.len());
    for (cell, &ColumnLayout { width, is_numeric }) in cells.iter().zip(layout) {
        padded.push(if is_numeric { format!("{cell:>width$}") } else { format!("{cell:width$}") });
    }
    padded.join("  ").trim_end().to_owned()
}

fn bar(share: f64) -> String {
    let eighths = ((share * (BAR_WIDTH * 8) as f64).round() as usize).max(1);
    "█".repeat(eighths / 8) + ["", "▏", "▎", "▍", "▌", "▋", "▊", "▉"][eighths % 8]
}

/// Writes all events, or only the first and the last few.
fn write_events(out: &mut dyn Write, events: &[BlockEvent], shows_all: bool) -> io::Result<()> {
    let mut lines: Vec<String> = Vec::new();
    if shows_all || events.len() <= MAX_EVENTS {
        lines.extend(events.iter().map(event_line));
    } else {
        lines.extend(events[..MAX_EVENTS / 2].iter().map(event_line));
        lines.push(format!("({} more with -v)", events.len() - MAX_EVENTS));
        lines.extend(events[events.len() - MAX_EVENTS / 2..].iter().map(event_line));
    }
    for line in lines {
        writeln!(out, "    {}", paint(FAINT, &line))?;
    }
    Ok(())
}

fn write_stack(out: &mut dyn Write, stack: &[Location]) -> io::Result<()> {
    for location in stack {
        writeln!(out, "    {}", frame_line(&location.frame))?;
        if let Some(source) = &location.source {
            writeln!(out, "      | {}", inert(source))?;
        }
    }
    Ok(())
}
