//! A table for a terminal, as JSON and as CSV.

use std::io::{self, Write};

use serde_json::{Map, Value, json};

use super::table::{Cell, Row, Table};
use crate::report::frames::frame_line;
use crate::report::style::{FAINT, STRONG, inert, paint};

const BAR: usize = 50;
const MOST_EVENTS: usize = 6;

/// A longer text pushes the rest of its own row aside, and widens no other.
const WIDEST_COLUMN: usize = 60;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    #[default]
    Text,
    Json,
    Csv,
}

#[derive(Clone, Copy, Default)]
pub struct Extras {
    pub has_stacks: bool,
    /// A bar after each row, as long as this column's value.
    pub bars: Option<usize>,
}

pub fn write(out: &mut dyn Write, table: &Table, format: Format, extras: Extras) -> io::Result<()> {
    match format {
        Format::Text => text(out, table, extras),
        Format::Json => {
            serde_json::to_writer_pretty(&mut *out, &json(table))?;
            writeln!(out)
        }
        Format::Csv => csv(out, table),
    }
}

fn text(out: &mut dyn Write, table: &Table, extras: Extras) -> io::Result<()> {
    let shown = |row: &Row| {
        let indent = |column| if column == table.main { row.depth.unwrap_or(0) * 2 } else { 0 };
        let cells = row.cells.iter().enumerate();
        Vec::from_iter(cells.map(|(column, cell)| {
            format!("{:1$}{2}", "", indent(column), inert(&cell.to_string()))
        }))
    };
    let (header, rows) = (
        Vec::from_iter(table.columns.iter().map(|it| inert(it))),
        Vec::from_iter(table.rows.iter().map(shown)),
    );
    let width = |column: usize| {
        let widths = [&header]
            .into_iter()
            .chain(&rows)
            .filter_map(|row| Some(row.get(column)?.chars().count()));
        (
            widths.filter(|&width| width <= WIDEST_COLUMN).max().unwrap_or(0),
            table.is_numeric(column),
        )
    };
    let widths = Vec::from_iter((0..header.len()).map(width));
    let line = |cells: &[String]| {
        let pad = |(cell, &(width, is_numeric)): (&String, _)| {
            if is_numeric { format!("{cell:>width$}") } else { format!("{cell:width$}") }
        };
        Vec::from_iter(cells.iter().zip(&widths).map(pad)).join("  ").trim_end().to_owned()
    };
    let value = |row: &Row| extras.bars.and_then(|column| row.cells.get(column)?.exact().as_f64());
    let highest = table.rows.iter().filter_map(value).fold(0.0, f64::max);
    if !table.title.is_empty() {
        writeln!(out, "{}\n", paint(STRONG, &table.title))?;
    }
    writeln!(out, "{}", paint(FAINT, &line(&header)))?;
    for (row, cells) in table.rows.iter().zip(&rows) {
        let style = if row.is_sum { STRONG } else { anstyle::Style::new() };
        let bar = value(row)
            .filter(|&value| value > 0.0)
            .map(|value| format!("  {}", bar(value / highest)));
        writeln!(out, "{}{}", paint(style, &line(cells)), bar.unwrap_or_default())?;
        details(out, row, extras.has_stacks)?;
    }
    let depths = table.rows.iter().filter(|row| row.rule.is_some());
    if let Some(rule) = depths.map(|row| &row.rule).next().and_then(Option::as_ref) {
        writeln!(
            out,
            "\nTo name the largest, add this to heapcheck.toml; --path goes further down:\n"
        )?;
        rule.lines().try_for_each(|line| writeln!(out, "{}", inert(line)))?;
    }
    Ok(())
}

fn bar(share: f64) -> String {
    let eighths = ((share * (BAR * 8) as f64).round() as usize).max(1);
    "█".repeat(eighths / 8) + ["", "▏", "▎", "▍", "▌", "▋", "▊", "▉"][eighths % 8]
}

fn details(out: &mut dyn Write, row: &Row, is_whole: bool) -> io::Result<()> {
    let hidden = if is_whole { 0 } else { row.events.len().saturating_sub(MOST_EVENTS) };
    for (index, event) in row.events.iter().enumerate() {
        match index.checked_sub(MOST_EVENTS / 2).filter(|&within| within < hidden) {
            None => writeln!(out, "    {}", paint(FAINT, &event.to_string()))?,
            Some(0) => writeln!(out, "    {}", paint(FAINT, &format!("({hidden} more with -v)")))?,
            Some(_) => {}
        }
    }
    for location in row.stack.iter().filter(|_| is_whole) {
        writeln!(out, "    {}", frame_line(&location.frame))?;
        location.source.iter().try_for_each(|source| writeln!(out, "      | {}", inert(source)))?;
    }
    Ok(())
}

fn json(table: &Table) -> Value {
    let row = |row: &Row| {
        let mut object =
            Map::from_iter(table.columns.iter().cloned().zip(row.cells.iter().map(Cell::exact)));
        let extras = [
            ("depth", row.depth.map(Value::from)),
            ("rule", row.rule.clone().map(Value::from)),
            ("events", (!row.events.is_empty()).then(|| json!(row.events))),
            ("stack", (!row.stack.is_empty()).then(|| json!(row.stack))),
        ];
        object
            .extend(extras.into_iter().filter_map(|(name, value)| Some((name.to_owned(), value?))));
        object
    };
    json!({ "version": 1, "title": table.title, "columns": table.columns, "rows": Vec::from_iter(table.rows.iter().map(row)), "notes": table.notes })
}

fn csv(out: &mut dyn Write, table: &Table) -> io::Result<()> {
    let is_tree = table.rows.iter().any(|row| row.depth.is_some());
    let mut writer = csv::WriterBuilder::new().flexible(true).from_writer(out);
    writer.write_record(
        table.columns.iter().map(|name| as_text(name)).chain(is_tree.then(|| "depth".to_owned())),
    )?;
    for row in &table.rows {
        let field = |cell: &Cell| match cell.exact() {
            Value::Null => String::new(),
            Value::String(text) => as_text(&text),
            number => number.to_string(),
        };
        let depth = is_tree.then(|| row.depth.map(|depth| depth.to_string()).unwrap_or_default());
        writer.write_record(row.cells.iter().map(field).chain(depth))?;
    }
    writer.flush()
}

/// A spreadsheet would run it as a formula.
fn as_text(text: &str) -> String {
    let is_formula = text.trim_start().starts_with(['=', '+', '-', '@']);
    let lines = Vec::from_iter(text.split('\n').map(inert));
    format!("{}{}", if is_formula { "'" } else { "" }, lines.join("\n"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::stack::{Frame, Origin};
    use crate::recording::stacks::Location;
    use crate::recording::table::Event;

    fn table() -> Table {
        let frame = Frame {
            function: Some("app::load".into()),
            file: Some("src/load.rs".into()),
            line: Some(7),
            module: Some("app".into()),
            address: None,
            origin: Origin::User,
            detail: None,
        };
        let event = |event, time, place: Option<&str>| Event {
            event,
            time,
            size: 64,
            address: "0x40".to_owned(),
            place: place.map(str::to_owned),
        };
        let total =
            Row::sum([Cell::Bytes(3 << 20), Cell::Share(1.0), Cell::text("TOTAL"), Cell::Empty]);
        let detailed = Row {
            depth: Some(0),
            stack: vec![Location { frame, source: Some("read(path)".to_owned()), offset: 16 }],
            events: vec![
                event("allocated", 1_500, Some("src/load.rs:7")),
                event("reallocated", 2_000_000, None),
                event("freed", 3_000_000_000, None),
            ],
            rule: Some("[[type]]\nname = \"TODO\"".to_owned()),
            ..Row::new([
                Cell::Bytes(1 << 20),
                Cell::share(1.0, 3.0),
                Cell::text("=cmd, \"quoted\""),
                Cell::Address(0x40),
            ])
        };
        let mut rows = vec![total, detailed];
        let others = [
            ("escape \x1b[2J\nand a second line".to_owned(), Cell::Count(12_345)),
            ("long ".repeat(14), Cell::Number(-12_345)),
            ("real".to_owned(), Cell::Real(0.25)),
            ("more blocks".to_owned(), Cell::CountChange(1_000)),
            ("fewer bytes".to_owned(), Cell::BytesChange(-20_480)),
            ("time".to_owned(), Cell::Time(1_234_567)),
            ("weight".to_owned(), Cell::Weight(20_480.5)),
        ];
        for (name, value) in others {
            let row = Row::new([Cell::Bytes(100), Cell::share(0.0, 0.0), Cell::Text(name), value]);
            rows.push(Row { depth: Some(1), ..row });
        }
        let table =
            Table::new("Every kind of cell", &["bytes", "share", "name", "value"], "name", rows);
        Table { notes: vec!["a note".to_owned()], ..table }
    }

    fn written(format: Format, extras: Extras) -> String {
        let mut output = Vec::new();
        write(&mut output, &table(), format, extras).unwrap();
        anstream::adapter::strip_str(str::from_utf8(&output).unwrap()).to_string()
    }

    #[test]
    fn text_is_aligned_and_escaped() {
        let detailed = written(Format::Text, Extras { has_stacks: true, bars: Some(0) });
        insta::assert_snapshot!("text", written(Format::Text, Extras::default()) + &detailed);
    }

    #[test]
    fn json_has_exact_values_and_all_details() {
        insta::assert_snapshot!("json", written(Format::Json, Extras::default()));
    }

    #[test]
    fn csv_has_exact_values_and_no_formulas() {
        insta::assert_snapshot!("csv", written(Format::Csv, Extras::default()));
    }
}
