//! What every view comes to, whichever way it is then shown.

use std::fmt;

use serde::Serialize;

use super::life::Time;
use super::stacks::Location;
use crate::model::units::{duration, grouped, size};

#[derive(Clone, Debug, PartialEq)]
pub enum Cell {
    Empty,
    Text(String),
    Number(i64),
    Real(f64),
    Count(u64),
    Bytes(u64),
    /// A difference in the number of blocks, or in bytes.
    CountChange(i64),
    BytesChange(i64),
    /// From 0 to 1.
    Share(f64),
    Time(Time),
    Weight(f64),
    Address(u64),
}

impl Cell {
    pub fn text(text: impl Into<String>) -> Self {
        Self::Text(text.into())
    }

    pub fn share(part: f64, whole: f64) -> Self {
        if whole > 0.0 { Self::Share(part / whole) } else { Self::Empty }
    }

    pub fn is_number(&self) -> bool {
        !matches!(self, Self::Empty | Self::Text(_))
    }

    /// For programs: bytes, nanoseconds, bytes times seconds, and shares of 1.
    pub fn exact(&self) -> serde_json::Value {
        match *self {
            Self::Empty => serde_json::Value::Null,
            Self::Text(ref text) => text.as_str().into(),
            Self::Count(number) | Self::Bytes(number) | Self::Time(number) => number.into(),
            Self::Number(number) | Self::CountChange(number) | Self::BytesChange(number) => {
                number.into()
            }
            Self::Real(number) | Self::Share(number) | Self::Weight(number) => number.into(),
            Self::Address(_) => self.to_string().into(),
        }
    }
}

impl<T: Into<Cell>> From<Option<T>> for Cell {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Empty, Into::into)
    }
}

impl From<String> for Cell {
    fn from(text: String) -> Self {
        Self::Text(text)
    }
}

impl fmt::Display for Cell {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let plus = |change: i64| if change > 0 { "+" } else { "" };
        match *self {
            Self::Empty => Ok(()),
            Self::Text(ref text) => out.write_str(text),
            Self::Number(number) => write!(out, "{number}"),
            Self::Real(number) => write!(out, "{number}"),
            Self::Count(count) => out.write_str(&grouped(count as i64)),
            Self::Bytes(bytes) => out.write_str(&size(bytes as f64)),
            Self::CountChange(change) => write!(out, "{}{}", plus(change), grouped(change)),
            Self::BytesChange(change) => write!(out, "{}{}", plus(change), size(change as f64)),
            Self::Share(share) => write!(out, "{:.1} %", share * 100.0),
            Self::Time(time) => out.write_str(&duration(time)),
            Self::Weight(weight) => write!(out, "{}·s", size(weight)),
            Self::Address(address) => write!(out, "{address:#x}"),
        }
    }
}

/// Something that happened to an allocation.
#[derive(Clone, Debug, Serialize)]
pub struct Event {
    /// `allocated`, `reallocated` or `freed`.
    pub event: &'static str,
    pub time: Time,
    pub size: u64,
    pub address: String,
    /// The user's line.
    pub place: Option<String>,
}

impl fmt::Display for Event {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{} at {}", self.event, duration(self.time))?;
        match self.event {
            "freed" => Ok(()),
            _ => write!(
                out,
                ": {} at {}{}",
                size(self.size as f64),
                self.address,
                self.place.as_ref().map(|it| format!(" in {it}")).unwrap_or_default()
            ),
        }
    }
}

/// Another view, and the filters to set for it.
#[derive(Clone, Debug)]
pub struct Link {
    pub view: super::views::View,
    pub settings: Vec<(&'static str, String)>,
}

#[derive(Clone, Debug, Default)]
pub struct Row {
    pub cells: Vec<Cell>,
    /// In a tree. It indents the table's main column.
    pub depth: Option<usize>,
    /// TOTAL and OTHER.
    pub is_sum: bool,
    pub link: Option<Link>,
    pub stack: Vec<Location>,
    pub events: Vec<Event>,
    /// What to paste into `heapcheck.toml`.
    pub rule: Option<String>,
}

impl Row {
    pub fn new(cells: impl IntoIterator<Item = Cell>) -> Self {
        Self { cells: cells.into_iter().collect(), ..Self::default() }
    }

    pub fn sum(cells: impl IntoIterator<Item = Cell>) -> Self {
        Self { is_sum: true, ..Self::new(cells) }
    }

    pub fn to(
        self,
        view: super::views::View,
        settings: impl IntoIterator<Item = (&'static str, String)>,
    ) -> Self {
        Self { link: Some(Link { view, settings: settings.into_iter().collect() }), ..self }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Table {
    pub title: String,
    pub columns: Vec<String>,
    /// The column that names a row.
    pub main: usize,
    pub rows: Vec<Row>,
    pub notes: Vec<String>,
}

impl Table {
    pub fn new(title: impl Into<String>, columns: &[&str], main: &str, rows: Vec<Row>) -> Self {
        Self {
            title: title.into(),
            columns: columns.iter().map(|&it| it.to_owned()).collect(),
            main: columns.iter().position(|&it| it == main).unwrap_or(0),
            rows,
            notes: Vec::new(),
        }
    }

    /// For a graph: where each of its rows begins, and where the last ends.
    pub fn bounds(&self) -> Vec<Time> {
        let cells = self
            .rows
            .iter()
            .map(|row| &row.cells[0])
            .chain(self.rows.last().map(|row| &row.cells[1]));
        cells.filter_map(|cell| cell.exact().as_u64()).collect()
    }

    pub fn is_numeric(&self, column: usize) -> bool {
        self.rows.iter().any(|row| row.cells.get(column).is_some_and(Cell::is_number))
    }
}
