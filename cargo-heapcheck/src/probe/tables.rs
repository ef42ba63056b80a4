//! Counts, and the tables that probes make of them.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use crate::recording::table::{Cell, Row, Table};

/// Beyond these, a probe's memory would grow with the time that it runs.
const MOST_KEYS: usize = 100_000;
const OTHERS: &str = "(others)";

pub type Counts<K> = BTreeMap<K, u64>;

/// The key under which to count a text.
pub fn key<V>(map: &BTreeMap<String, V>, text: String) -> String {
    if map.len() < MOST_KEYS || map.contains_key(&text) { text } else { OTHERS.to_owned() }
}

pub fn add(counts: &mut Counts<String>, text: String, number: u64) {
    *counts.entry(key(counts, text)).or_default() += number;
}

pub fn commonest<K>(counts: &Counts<K>) -> impl Iterator<Item = (&K, u64)> {
    let mut sorted = Vec::from_iter(counts.iter().map(|(key, &count)| (key, count)));
    sorted.sort_by_key(|&(_, count)| Reverse(count));
    sorted.into_iter()
}

/// Each name's count and its share of `total`, the commonest first.
pub fn shares(title: &str, [unit, name]: [&str; 2], counts: &Counts<String>, total: u64) -> Table {
    let row = |(name, count): (&String, u64)| {
        Row::new([Cell::Count(count), Cell::share(count as f64, total as f64), Cell::text(name)])
    };
    Table::new(title, &[unit, "share", name], name, commonest(counts).map(row).collect())
}

/// Counts by powers of two.
#[derive(Default)]
pub struct Histogram(Counts<u32>);

impl Histogram {
    pub fn add(&mut self, value: u64) {
        *self.0.entry(u64::BITS - value.leading_zeros()).or_default() += 1;
    }

    pub fn table(&self, title: &str, cell: fn(u64) -> Cell) -> Table {
        let end = |class: u32| 1u64.checked_shl(class).unwrap_or(u64::MAX);
        let row = |(&class, &count): (&u32, &u64)| {
            Row::new([cell(end(class) / 2), cell(end(class)), Cell::Count(count)])
        };
        Table::new(title, &["from", "below", "calls"], "from", self.0.iter().map(row).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_lies_within_its_row() {
        let mut histogram = Histogram::default();
        [0, 1, 4, 7, 8].into_iter().for_each(|value| histogram.add(value));
        let rows = histogram.table("", Cell::Count).rows.into_iter().map(|row| row.cells);
        let expected = [[0, 1, 1], [1, 2, 1], [4, 8, 2], [8, 16, 1]];
        assert_eq!(Vec::from_iter(rows), expected.map(|row| row.map(Cell::Count)));
    }
}
