//! Pins the formats with a table that has every kind of cell and of detail.

use std::io::{self, Write};

use super::json;
use super::text::{self, TextOptions};
use crate::model::stack::{Frame, Origin};
use crate::model::table::{BlockEvent, BlockEventKind, Cell, Location, Row, Table};

fn row_with_details() -> Row {
    let frame = Frame {
        function: Some("app::load".into()),
        file: Some("src/load.rs".into()),
        line: Some(7),
        module: Some("app".into()),
        address: None,
        origin: Origin::User,
        detail: None,
    };
    let event = |kind, time, place: Option<&str>| BlockEvent {
        kind,
        time,
        size: 64,
        address: 0x40,
        place: place.map(str::to_owned),
    };
    Row {
        depth: Some(0),
        stack: vec![Location { frame, source: Some("read(path)".to_owned()), offset: 16 }],
        events: vec![
            event(BlockEventKind::Allocated, 1_500, Some("src/load.rs:7")),
            event(BlockEventKind::Reallocated, 2_000_000, None),
            event(BlockEventKind::Freed, 3_000_000_000, None),
        ],
        rule: Some("[[type]]\nname = \"TODO\"".to_owned()),
        ..Row::new([
            Cell::Bytes(1 << 20),
            Cell::share(1.0, 3.0),
            Cell::text("=cmd, \"quoted\""),
            Cell::Address(0x40),
        ])
    }
}

fn table() -> Table {
    let total =
        Row::sum([Cell::Bytes(3 << 20), Cell::Share(1.0), Cell::text("TOTAL"), Cell::Empty]);
    let mut rows = vec![total, row_with_details()];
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

/// Returns what `write` makes of the table, without colours.
pub fn written(write: impl FnOnce(&mut dyn Write, &Table) -> io::Result<()>) -> String {
    let mut output = Vec::new();
    write(&mut output, &table()).unwrap();
    anstream::adapter::strip_str(str::from_utf8(&output).unwrap()).to_string()
}

#[test]
fn text_is_aligned_and_escaped() {
    let text = |options| written(|out, table| text::write(out, table, options));
    let detailed = TextOptions { all_details: true, bar_column: Some(0) };
    insta::assert_snapshot!("text", text(TextOptions::default()) + &text(detailed));
}

#[test]
fn json_has_exact_values_and_all_details() {
    insta::assert_snapshot!("json", written(json::write));
}
