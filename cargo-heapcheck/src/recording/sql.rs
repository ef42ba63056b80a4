//! Runs a user's query on a recording. The query can change nothing, and can read no other file.

use anyhow::{Result, ensure};
use rusqlite::Connection;
use rusqlite::hooks::{AuthAction, AuthContext, Authorization};
use rusqlite::limits::Limit;
use rusqlite::types::ValueRef;

use super::file::{self, RecordingReader};
use crate::model::error::usage;
use crate::model::table::{Cell, Row, Table};
use crate::model::units::{count, size};

const MAX_VALUE_BYTES: i32 = 16 << 20;

/// The limit on the memory of the result, and separately on SQLite's own.
const MAX_MEMORY: usize = 256 << 20;

/// The pragmas that only describe the schema.
const SCHEMA_PRAGMAS: [&str; 5] =
    ["table_info", "table_xinfo", "table_list", "index_list", "foreign_key_list"];

fn authorise(AuthContext { action, .. }: AuthContext) -> Authorization {
    let is_allowed = match action {
        AuthAction::Select
        | AuthAction::Read { .. }
        | AuthAction::Function { .. }
        | AuthAction::Recursive => true,
        AuthAction::Pragma { pragma_name: "user_version", pragma_value } => pragma_value.is_none(),
        AuthAction::Pragma { pragma_name, .. } => SCHEMA_PRAGMAS.contains(&pragma_name),
        _ => false,
    };
    if is_allowed { Authorization::Allow } else { Authorization::Deny }
}

/// Runs one `SELECT`, and returns at most `max_rows` of its rows.
pub fn query(mut recording: RecordingReader, query: &str, max_rows: usize) -> Result<Table> {
    let connection = &mut recording.connection;
    connection.execute_batch(&format!(
        "PRAGMA hard_heap_limit = {MAX_MEMORY}; PRAGMA temp_store = MEMORY"
    ))?;
    connection.set_limit(Limit::SQLITE_LIMIT_LENGTH, MAX_VALUE_BYTES)?;
    connection.set_limit(Limit::SQLITE_LIMIT_ATTACHED, 0)?;
    connection.authorizer(Some(authorise))?;
    read_table(connection, query, max_rows).map_err(explain)
}

fn explain(error: anyhow::Error) -> anyhow::Error {
    if file::was_interrupted(&error) {
        return error;
    }
    let text = error.to_string();
    let help = if text.contains("authoriz") {
        "a recording is only read: give one SELECT"
    } else if text.contains("out of memory") {
        "it needs too much memory; add a WHERE or a LIMIT"
    } else {
        "give one SELECT; `SELECT sql FROM sqlite_schema` shows the tables"
    };
    usage(format!("the query cannot be run: {text}\nhelp: {help}"))
}

fn read_table(connection: &Connection, query: &str, max_rows: usize) -> Result<Table> {
    let mut statement = connection.prepare(query)?;
    ensure!(statement.readonly(), "not authorized");
    ensure!(statement.column_count() > 0, "it selects nothing");
    let mut table = Table { columns: distinct_names(statement.column_names()), ..Table::default() };
    let mut rows = statement.query([])?;
    let mut memory = 0;
    while let Some(row) = rows.next()? {
        if table.rows.len() == max_rows {
            table.notes.push(format!("only the first {} are shown", count(max_rows, "row")));
            break;
        }
        let cells: Vec<Cell> = (0..table.columns.len())
            .map(|column| row.get_ref(column).map(cell))
            .collect::<Result<_, _>>()?;
        memory += size_of::<Row>() + cells.iter().map(memory_of).sum::<usize>();
        ensure!(
            memory <= MAX_MEMORY,
            "out of memory, with a result of more than {}",
            size(MAX_MEMORY as f64)
        );
        table.rows.push(Row::new(cells));
    }
    Ok(table)
}

/// Adds a number to each name that repeats an earlier one, since the names become keys in JSON.
fn distinct_names<'a>(names: impl IntoIterator<Item = &'a str>) -> Vec<String> {
    let mut distinct = Vec::new();
    for name in names {
        let mut candidate = name.to_owned();
        let mut number = 1;
        while distinct.contains(&candidate) {
            number += 1;
            candidate = format!("{name}:{number}");
        }
        distinct.push(candidate);
    }
    distinct
}

fn memory_of(cell: &Cell) -> usize {
    match cell {
        Cell::Text(text) => size_of::<Cell>() + text.len(),
        _ => size_of::<Cell>(),
    }
}

fn cell(value: ValueRef) -> Cell {
    match value {
        ValueRef::Null => Cell::Empty,
        ValueRef::Integer(number) => Cell::Number(number),
        ValueRef::Real(number) => Cell::Real(number),
        ValueRef::Text(text) => Cell::text(String::from_utf8_lossy(text)),
        ValueRef::Blob(bytes) => {
            Cell::Text(bytes.iter().map(|byte| format!("{byte:02x}")).collect())
        }
    }
}
