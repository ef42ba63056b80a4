//! Writes a table as JSON, with exact values.

use std::io::{self, Write};

use serde_json::{Map, Value, json};

use crate::model::table::{BlockEvent, Cell, Row, Table};

const VERSION: u32 = 1;

pub fn write(out: &mut dyn Write, table: &Table) -> io::Result<()> {
    let document = json!({
        "version": VERSION,
        "title": table.title,
        "columns": table.columns,
        "rows": rows(table),
        "notes": table.notes,
    });
    serde_json::to_writer_pretty(&mut *out, &document)?;
    writeln!(out)
}

/// Returns an array with an object for each row, whose keys are the names of the columns.
pub fn rows(table: &Table) -> Value {
    table.rows.iter().map(|row| row_object(&table.columns, row)).collect()
}

/// Returns a cell's exact value: in bytes, nanoseconds or bytes times seconds, or as a share of 1.
pub fn exact_value(cell: &Cell) -> Value {
    match *cell {
        Cell::Empty => Value::Null,
        Cell::Text(ref text) => text.as_str().into(),
        Cell::Count(number) | Cell::Bytes(number) | Cell::Time(number) => number.into(),
        Cell::Number(number) | Cell::CountChange(number) | Cell::BytesChange(number) => {
            number.into()
        }
        Cell::Real(number) | Cell::Share(number) | Cell::Weight(number) => number.into(),
        Cell::Address(_) => cell.to_string().into(),
    }
}

fn row_object(columns: &[String], row: &Row) -> Map<String, Value> {
    let mut object: Map<_, _> =
        columns.iter().cloned().zip(row.cells.iter().map(exact_value)).collect();
    if let Some(depth) = row.depth {
        object.insert("depth".to_owned(), json!(depth));
    }
    if let Some(rule) = &row.rule {
        object.insert("rule".to_owned(), json!(rule));
    }
    if !row.events.is_empty() {
        object.insert("events".to_owned(), row.events.iter().map(event_object).collect());
    }
    if !row.stack.is_empty() {
        object.insert("stack".to_owned(), json!(row.stack));
    }
    object
}

fn event_object(event: &BlockEvent) -> Value {
    json!({
        "event": event.kind.name(),
        "time": event.time,
        "size": event.size,
        "address": format!("{:#x}", event.address),
        "place": event.place,
    })
}
