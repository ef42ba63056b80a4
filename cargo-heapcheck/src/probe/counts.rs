//! Counts names and values, and makes tables of the counts.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use crate::model::table::{Cell, Row, Table};

/// The number of texts that are counted apart. Without a limit, a probe's memory would grow with
/// the time that it runs.
const MAX_KEYS: usize = 100_000;
const OVERFLOW_KEY: &str = "(others)";

pub type Counts<K> = BTreeMap<K, u64>;

/// Returns the key under which to count a text: the text itself, unless the map is full.
pub fn bounded_key<V>(map: &BTreeMap<String, V>, text: String) -> String {
    if map.len() < MAX_KEYS || map.contains_key(&text) { text } else { OVERFLOW_KEY.to_owned() }
}

pub fn add(counts: &mut Counts<String>, text: String, number: u64) {
    *counts.entry(bounded_key(counts, text)).or_default() += number;
}

/// Returns the keys with their counts, the commonest first.
pub fn commonest<K>(counts: &Counts<K>) -> impl Iterator<Item = (&K, u64)> {
    let mut sorted: Vec<(&K, u64)> = counts.iter().map(|(key, &count)| (key, count)).collect();
    sorted.sort_by_key(|&(_, count)| Reverse(count));
    sorted.into_iter()
}

/// Makes a table of each key's count and its share of `total`, the commonest first.
pub fn share_table(
    title: &str,
    count_column: &str,
    key_column: &str,
    counts: &Counts<String>,
    total: u64,
) -> Table {
    let rows = commonest(counts).map(|(key, count)| {
        Row::new([Cell::Count(count), Cell::share(count as f64, total as f64), Cell::text(key)])
    });
    Table::new(title, &[count_column, "share", key_column], key_column, rows.collect())
}

/// Counts values in buckets whose bounds are powers of two. A bucket's key is a number of bits.
#[derive(Default)]
pub struct Histogram(Counts<u32>);

impl Histogram {
    pub const COLUMNS: [&str; 3] = ["from", "below", "calls"];

    pub fn add(&mut self, value: u64) {
        *self.0.entry(u64::BITS - value.leading_zeros()).or_default() += 1;
    }

    /// Makes a table of the buckets that are not empty. `bound_cell` gives the bounds their unit.
    pub fn table(&self, title: &str, bound_cell: fn(u64) -> Cell) -> Table {
        let rows = self.0.iter().map(|(&bits, &count)| {
            let end = 1u64.checked_shl(bits).unwrap_or(u64::MAX);
            Row::new([bound_cell(end / 2), bound_cell(end), Cell::Count(count)])
        });
        Table::new(title, &Self::COLUMNS, "from", rows.collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_lies_within_its_row() {
        let mut histogram = Histogram::default();
        for value in [0, 1, 4, 7, 8] {
            histogram.add(value);
        }
        let rows = histogram.table("", Cell::Count).rows.into_iter().map(|row| row.cells);
        let expected = [[0, 1, 1], [1, 2, 1], [4, 8, 2], [8, 16, 1]];
        assert_eq!(Vec::from_iter(rows), expected.map(|row| row.map(Cell::Count)));
    }
}
