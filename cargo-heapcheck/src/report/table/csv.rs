//! Writes a table as CSV, with exact values.

use std::io::{self, Write};

use serde_json::Value;

use super::json::exact_value;
use crate::model::table::{Cell, Table};
use crate::report::style::inert;

/// Writes the columns and the rows. A tree gets one more column, for the depth.
pub fn write(out: &mut dyn Write, table: &Table) -> io::Result<()> {
    let is_tree = table.rows.iter().any(|row| row.depth.is_some());
    let mut writer = csv::WriterBuilder::new().flexible(true).from_writer(out);
    let mut record: Vec<String> = table.columns.iter().map(|name| escape(name)).collect();
    if is_tree {
        record.push("depth".to_owned());
    }
    writer.write_record(&record)?;
    for row in &table.rows {
        record.clear();
        record.extend(row.cells.iter().map(field));
        if is_tree {
            record.push(row.depth.map(|depth| depth.to_string()).unwrap_or_default());
        }
        writer.write_record(&record)?;
    }
    writer.flush()
}

fn field(cell: &Cell) -> String {
    match exact_value(cell) {
        Value::Null => String::new(),
        Value::String(text) => escape(&text),
        number => number.to_string(),
    }
}

/// Escapes control characters, and marks as text what a spreadsheet would run as a formula.
fn escape(text: &str) -> String {
    let is_formula = text.trim_start().starts_with(['=', '+', '-', '@']);
    let escaped = text.split('\n').map(inert).collect::<Vec<_>>().join("\n");
    if is_formula { format!("'{escaped}") } else { escaped }
}

#[cfg(test)]
mod tests {
    use crate::report::table::tests::written;

    #[test]
    fn csv_has_exact_values_and_no_formulas() {
        insta::assert_snapshot!("csv", written(super::write));
    }
}
