//! Runs a user's query on a recording, which it can neither change nor leave.

use anyhow::Result;
use rusqlite::hooks::{AuthAction, AuthContext, Authorization};
use rusqlite::limits::Limit;
use rusqlite::types::ValueRef;

use super::file::{self, Recording};
use super::table::{Cell, Row, Table};
use crate::model::error::usage;
use crate::model::units::{count, size};

const LONGEST_VALUE: i32 = 16 << 20;

/// Of the result, and of what SQLite needs to make it.
const MOST_MEMORY: usize = 256 << 20;

const DESCRIBING: [&str; 5] =
    ["table_info", "table_xinfo", "table_list", "index_list", "foreign_key_list"];

fn authorise(AuthContext { action, .. }: AuthContext) -> Authorization {
    match action {
        AuthAction::Select
        | AuthAction::Read { .. }
        | AuthAction::Function { .. }
        | AuthAction::Recursive => Authorization::Allow,
        AuthAction::Pragma { pragma_name, .. } if DESCRIBING.contains(&pragma_name) => {
            Authorization::Allow
        }
        AuthAction::Pragma { pragma_name: "user_version", pragma_value: None } => {
            Authorization::Allow
        }
        _ => Authorization::Deny,
    }
}

pub fn query(mut recording: Recording, query: &str, most_rows: usize) -> Result<Table> {
    let file = &mut recording.file;
    file.execute_batch(&format!(
        "PRAGMA hard_heap_limit = {MOST_MEMORY}; PRAGMA temp_store = MEMORY"
    ))?;
    file.set_limit(Limit::SQLITE_LIMIT_LENGTH, LONGEST_VALUE)?;
    file.set_limit(Limit::SQLITE_LIMIT_ATTACHED, 0)?;
    file.authorizer(Some(authorise))?;
    read(file, query, most_rows).map_err(|error| {
        let text = error.to_string();
        let help = match text.as_str() {
            _ if file::was_stopped(&error) => return error,
            text if text.contains("authoriz") => "a recording is only read: give one SELECT",
            text if text.contains("out of memory") => {
                "it needs too much memory; add a WHERE or a LIMIT"
            }
            _ => "give one SELECT; `SELECT sql FROM sqlite_schema` shows the tables",
        };
        usage(format!("the query cannot be run: {text}\nhelp: {help}"))
    })
}

fn read(file: &rusqlite::Connection, query: &str, most_rows: usize) -> Result<Table> {
    let mut statement = file.prepare(query)?;
    anyhow::ensure!(statement.readonly(), "not authorized");
    anyhow::ensure!(statement.column_count() > 0, "it selects nothing");
    let mut table = Table::default();
    for name in statement.column_names() {
        let mut names =
            [name.to_owned()].into_iter().chain((2..).map(|number| format!("{name}:{number}")));
        table.columns.extend(names.find(|name| !table.columns.contains(name)));
    }
    let (mut rows, mut memory) = (statement.query([])?, 0);
    while let Some(row) = rows.next()? {
        if table.rows.len() == most_rows {
            table.notes.push(format!("only the first {} are shown", count(most_rows, "row")));
            break;
        }
        let cells: Vec<Cell> = (0..table.columns.len())
            .map(|column| row.get_ref(column).map(cell))
            .collect::<Result<_, _>>()?;
        let length = |cell: &Cell| if let Cell::Text(text) = cell { text.len() } else { 0 };
        memory += size_of::<Row>()
            + cells.iter().map(|cell| size_of::<Cell>() + length(cell)).sum::<usize>();
        anyhow::ensure!(
            memory <= MOST_MEMORY,
            "out of memory, with a result of more than {}",
            size(MOST_MEMORY as f64)
        );
        table.rows.push(Row::new(cells));
    }
    Ok(table)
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
