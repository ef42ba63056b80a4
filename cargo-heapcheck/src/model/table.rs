//! Holds the result of a view, a query or a probe as a table, which any output format can show.

use std::fmt;

use serde::Serialize;

use super::stack::Frame;
use super::units::{duration, grouped, size};

/// A value in a table. Its variant gives its unit.
#[derive(Clone, Debug, PartialEq)]
pub enum Cell {
    Empty,
    Text(String),
    /// A whole number that is shown without separators, such as a pid.
    Number(i64),
    Real(f64),
    Count(u64),
    Bytes(u64),
    /// A difference between two counts.
    CountChange(i64),
    /// A difference between two sizes.
    BytesChange(i64),
    /// A fraction from 0 to 1.
    Share(f64),
    /// A time or a duration in nanoseconds.
    Time(u64),
    /// A number of bytes times a number of seconds.
    Weight(f64),
    Address(u64),
}

impl Cell {
    pub fn text(text: impl Into<String>) -> Self {
        Self::Text(text.into())
    }

    /// Returns `part` as a share of `whole`, or an empty cell if `whole` is zero.
    pub fn share(part: f64, whole: f64) -> Self {
        if whole > 0.0 { Self::Share(part / whole) } else { Self::Empty }
    }

    /// Tells whether the cell is aligned as a number. An address is.
    pub fn is_number(&self) -> bool {
        !matches!(self, Self::Empty | Self::Text(_))
    }

    /// Returns the cell's value for drawing a bar, if that is a finite quantity.
    pub fn quantity(&self) -> Option<f64> {
        let quantity = match *self {
            Self::Empty | Self::Text(_) | Self::Address(_) => return None,
            Self::Count(number) | Self::Bytes(number) | Self::Time(number) => number as f64,
            Self::Number(number) | Self::CountChange(number) | Self::BytesChange(number) => {
                number as f64
            }
            Self::Real(number) | Self::Share(number) | Self::Weight(number) => number,
        };
        quantity.is_finite().then_some(quantity)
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

/// A frame of a recorded stack, together with its line of source code.
#[derive(Clone, Debug, Serialize)]
pub struct Location {
    #[serde(flatten)]
    pub frame: Frame,
    /// The text of the frame's line.
    pub source: Option<String>,
    /// The address of the call within its module.
    #[serde(skip)]
    pub offset: u64,
}

impl Location {
    /// Tells whether a stack shows this frame. Those of the runtime and the allocator are shown
    /// only with `all_frames`.
    pub fn is_shown(&self, all_frames: bool) -> bool {
        all_frames || !(self.frame.is_runtime() || self.frame.is_allocator())
    }
}

/// A call that allocated, reallocated or freed a block.
#[derive(Clone, Debug)]
pub struct BlockEvent {
    pub kind: BlockEventKind,
    /// The time in nanoseconds since the recording began.
    pub time: u64,
    pub size: u64,
    pub address: u64,
    /// The line of the user's code that made the call.
    pub place: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BlockEventKind {
    Allocated,
    Reallocated,
    Freed,
}

impl BlockEventKind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Allocated => "allocated",
            Self::Reallocated => "reallocated",
            Self::Freed => "freed",
        }
    }
}

/// A link from a row to a view that has more detail on it.
#[derive(Clone, Debug)]
pub struct Link {
    /// The name of the view.
    pub view: String,
    /// The names and values of the filters to set.
    pub parameters: Vec<(&'static str, String)>,
}

/// A row of a table, with the details that can be shown below it.
#[derive(Clone, Debug, Default)]
pub struct Row {
    pub cells: Vec<Cell>,
    /// The row's depth in a tree, by which the main column is indented.
    pub depth: Option<usize>,
    /// Whether the row adds up others, as TOTAL and OTHER do.
    pub is_sum: bool,
    pub link: Option<Link>,
    pub stack: Vec<Location>,
    pub events: Vec<BlockEvent>,
    /// A rule for `heapcheck.toml` that gives the row's blocks a type.
    pub rule: Option<String>,
}

impl Row {
    pub fn new(cells: impl IntoIterator<Item = Cell>) -> Self {
        Self { cells: cells.into_iter().collect(), ..Self::default() }
    }

    /// Makes a row that adds up others.
    pub fn sum(cells: impl IntoIterator<Item = Cell>) -> Self {
        Self { is_sum: true, ..Self::new(cells) }
    }

    pub fn with_link(self, link: Link) -> Self {
        Self { link: Some(link), ..self }
    }
}

/// A table with a title and named columns.
#[derive(Clone, Debug, Default)]
pub struct Table {
    pub title: String,
    pub columns: Vec<String>,
    /// The index of the column that names each row.
    pub main_column: usize,
    pub rows: Vec<Row>,
    /// Caveats that a reader should know of, such as what the figures leave out.
    pub notes: Vec<String>,
}

impl Table {
    /// The index of the value in a row of a graph or a histogram. The two cells before it give the
    /// range that the row covers.
    pub const VALUE_COLUMN: usize = 2;

    pub fn new(
        title: impl Into<String>,
        columns: &[&str],
        main_column: &str,
        rows: Vec<Row>,
    ) -> Self {
        Self {
            title: title.into(),
            columns: columns.iter().map(|&name| name.to_owned()).collect(),
            main_column: columns.iter().position(|&name| name == main_column).unwrap_or(0),
            rows,
            notes: Vec::new(),
        }
    }

    /// Tells whether any row has a number in this column.
    pub fn is_numeric(&self, column: usize) -> bool {
        self.rows.iter().any(|row| row.cells.get(column).is_some_and(Cell::is_number))
    }
}
