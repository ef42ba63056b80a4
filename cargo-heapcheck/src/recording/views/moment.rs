//! The blocks that are live at one moment, by type and by size.

use std::cmp::Reverse;

use anyhow::Result;
use rustc_hash::FxHashMap;

use super::{LIST_LENGTH, View, moment_words};
use crate::judge::rules::UNKNOWN_TYPE;
use crate::recording::life::Totals;
use crate::recording::select::Selection;
use crate::recording::table::{Cell, Row, Table};

pub fn types(selection: &Selection) -> Result<Table> {
    let (snapshot, mut types) = (selection.snapshot_name()?, FxHashMap::<&str, Totals>::default());
    for (site, totals) in selection.live_by_site(snapshot)? {
        types.entry(&site.type_name).or_default().add(totals);
    }
    let rows = ranked(selection, types, |name, figures| {
        let row = Row::new([Cell::text(name)].into_iter().chain(figures));
        if name == UNKNOWN_TYPE {
            row.to(View::Uncategorized, [])
        } else {
            row.to(View::Sizes, [("type", name.to_owned())])
        }
    });
    Ok(Table::new(
        format!("Live {}, by type", moment_words(snapshot)),
        &["type", "count", "bytes", "share"],
        "type",
        rows,
    ))
}

pub fn sizes(selection: &Selection) -> Result<Table> {
    let (snapshot, mut sizes) = (selection.snapshot_name()?, FxHashMap::<u64, Totals>::default());
    selection.each_size(snapshot, |_, size, blocks| {
        sizes.entry(size).or_default().add(Totals {
            allocations: blocks,
            bytes: size.saturating_mul(blocks),
            ..Totals::default()
        });
        Ok(())
    })?;
    let rows = ranked(selection, sizes, |size, figures| {
        Row::new([Cell::Count(size)].into_iter().chain(figures))
            .to(View::Blocks, [("of", size.to_string())])
    });
    Ok(Table::new(
        format!("Live {}, by block size", moment_words(snapshot)),
        &["size", "count", "total", "share"],
        "size",
        rows,
    ))
}

/// TOTAL, those with the most bytes, and OTHER.
fn ranked<K: Ord + Copy>(
    selection: &Selection,
    groups: FxHashMap<K, Totals>,
    row: impl Fn(K, [Cell; 3]) -> Row,
) -> Vec<Row> {
    let by_count = selection.filter.by == Some(crate::recording::filter::Order::Count);
    let mut groups = Vec::from_iter(groups);
    groups.sort_unstable_by_key(|&(key, it)| {
        (Reverse(if by_count { it.allocations } else { it.bytes }), key)
    });
    let sum = |groups: &[(K, Totals)]| groups.iter().map(|(_, totals)| *totals).sum::<Totals>();
    let (all, (top, rest)) =
        (sum(&groups), groups.split_at(groups.len().min(selection.filter.length(LIST_LENGTH))));
    let figures = |it: Totals| {
        [
            Cell::Count(it.allocations),
            Cell::Bytes(it.bytes),
            Cell::share(it.bytes as f64, all.bytes as f64),
        ]
    };
    let named =
        |name: &str, totals| Row::sum([Cell::text(name)].into_iter().chain(figures(totals)));
    let top = top.iter().map(|&(key, totals)| row(key, figures(totals)));
    [named("TOTAL", all)]
        .into_iter()
        .chain(top)
        .chain((!rest.is_empty()).then(|| named("OTHER", sum(rest))))
        .collect()
}
