//! Makes the cells and the phrases that several views have in common.

use crate::model::table::Cell;
use crate::recording::allocation::Totals;
use crate::recording::select::{RecordedSite, Selection};
use crate::report::frames::short_place;

/// The number of rows in a list, unless `--limit` is given.
pub const DEFAULT_LIMIT: usize = 20;

/// The names of the columns that [`totals_cells`] fills.
pub const TOTALS_COLUMNS: [&str; 5] = ["weight", "allocations", "bytes", "longest", "share"];

pub fn totals_cells(totals: Totals, share: Cell) -> Vec<Cell> {
    vec![
        Cell::Weight(totals.weight),
        Cell::Count(totals.allocations),
        Cell::Bytes(totals.bytes),
        Cell::Time(totals.longest),
        share,
    ]
}

/// The texts by which a view names a site.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct SiteLabel {
    pub type_name: String,
    pub function: Option<String>,
    pub place: Option<String>,
}

impl SiteLabel {
    pub fn of(selection: &Selection, site: &RecordedSite) -> Self {
        let lead = selection.lead(site).map(|location| &location.frame);
        let function =
            lead.map(
                |frame| {
                    if frame.function.is_some() { frame.plain_name() } else { frame.to_string() }
                },
            );
        Self { type_name: site.type_name.to_string(), function, place: lead.and_then(short_place) }
    }

    /// Returns the label of a row that adds up several sites, such as TOTAL.
    pub fn of_sum(name: &str) -> Self {
        Self { type_name: name.to_owned(), ..Self::default() }
    }

    /// Returns the cells for the columns `type`, `function` and `place`.
    pub fn into_cells(self) -> impl Iterator<Item = Cell> {
        [self.type_name.into(), self.function.into(), self.place.into()].into_iter()
    }
}

/// Splits a sorted list into the items that get rows of their own, and those that OTHER adds up.
pub fn split_at_limit<T>(items: &[T], limit: usize) -> (&[T], &[T]) {
    items.split_at(items.len().min(limit))
}
