//! Makes the views `types` and `sizes`, which group the blocks that are live at one moment.

use std::cmp::Reverse;

use anyhow::Result;
use rustc_hash::FxHashMap;

use super::cells::{DEFAULT_LIMIT, split_at_limit};
use super::view::View;
use crate::judge::rules::UNKNOWN_TYPE;
use crate::model::table::{Cell, Link, Row, Table};
use crate::recording::allocation::Totals;
use crate::recording::filter::{Filter, Order};
use crate::recording::select::Selection;

pub fn by_type(selection: &Selection) -> Result<Table> {
    let moment = selection.moment()?;
    let mut types = FxHashMap::<&str, Totals>::default();
    for (site, totals) in selection.live_by_site(&selection.parts(&moment)?)? {
        types.entry(&site.type_name).or_default().add(totals);
    }
    let rows = ranked_rows(selection.filter, types, |name| {
        let link = if name == UNKNOWN_TYPE {
            View::Uncategorized.link([])
        } else {
            View::Sizes.link([("type", name.to_owned())])
        };
        (Cell::text(name), link)
    });
    let title = format!("Live {moment}, by type");
    Ok(Table::new(title, &["type", "count", "bytes", "share"], "type", rows))
}

pub fn by_size(selection: &Selection) -> Result<Table> {
    let moment = selection.moment()?;
    let mut sizes = FxHashMap::<u64, Totals>::default();
    selection.for_each_size(&selection.parts(&moment)?, |_, size, blocks| {
        sizes.entry(size).or_default().add(Totals::of_blocks(size, blocks));
        Ok(())
    })?;
    let rows = ranked_rows(selection.filter, sizes, |size| {
        (Cell::Count(size), View::Blocks.link([("of", size.to_string())]))
    });
    let title = format!("Live {moment}, by block size");
    Ok(Table::new(title, &["size", "count", "total", "share"], "size", rows))
}

/// Returns the row TOTAL, a row for each of the largest groups, and the row OTHER for the rest.
/// `label` gives the first cell and the link of a group's row.
fn ranked_rows<K: Ord + Copy>(
    filter: &Filter,
    groups: FxHashMap<K, Totals>,
    label: impl Fn(K) -> (Cell, Link),
) -> Vec<Row> {
    let by_count = filter.by == Some(Order::Count);
    let mut groups = Vec::from_iter(groups);
    groups.sort_unstable_by_key(|&(key, totals)| {
        (Reverse(if by_count { totals.allocations } else { totals.bytes }), key)
    });
    let sum = |groups: &[(K, Totals)]| groups.iter().map(|&(_, totals)| totals).sum::<Totals>();
    let all = sum(&groups);
    let cells = |name: Cell, totals: Totals| {
        let share = Cell::share(totals.bytes as f64, all.bytes as f64);
        [name, Cell::Count(totals.allocations), Cell::Bytes(totals.bytes), share]
    };

    let (top, rest) = split_at_limit(&groups, filter.limit_or(DEFAULT_LIMIT));
    let mut rows = vec![Row::sum(cells(Cell::text("TOTAL"), all))];
    for &(key, totals) in top {
        let (name, link) = label(key);
        rows.push(Row::new(cells(name, totals)).with_link(link));
    }
    if !rest.is_empty() {
        rows.push(Row::sum(cells(Cell::text("OTHER"), sum(rest))));
    }
    rows
}
