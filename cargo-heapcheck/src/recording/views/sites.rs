//! The lines that allocate most.

use anyhow::Result;
use rustc_hash::FxHashMap;

use super::{LIST_LENGTH, View, site_cells};
use crate::recording::life::Totals;
use crate::recording::select::{Selection, Site};
use crate::recording::table::{Cell, Row, Table};

pub const FIGURES: [&str; 5] = ["weight", "allocations", "bytes", "longest", "share"];

pub fn figures(totals: Totals, share: Cell) -> [Cell; 5] {
    [
        Cell::Weight(totals.weight),
        Cell::Count(totals.allocations),
        Cell::Bytes(totals.bytes),
        Cell::Time(totals.longest),
        share,
    ]
}

/// The stacks that make one type through one line are added up, and the heaviest stands for all.
pub fn top(selection: &Selection) -> Result<Table> {
    let order = selection.filter.by.unwrap_or_default();
    let mut lines: FxHashMap<_, (Totals, &Site, f64)> = FxHashMap::default();
    for (site, totals) in selection.totals_by_site()? {
        let lead = selection
            .lead(site)
            .map(|it| (&it.frame.function, &it.frame.file, it.frame.line, it.frame.address));
        let (sum, heaviest, most) =
            lines.entry((lead, &site.type_name)).or_insert((Totals::default(), site, 0.0));
        sum.add(totals);
        if order.of(&totals) > *most {
            (*heaviest, *most) = (site, order.of(&totals));
        }
    }
    let mut lines = Vec::from_iter(lines.into_values());
    lines.sort_by(|a, b| order.of(&b.0).total_cmp(&order.of(&a.0)).then(a.1.frame.cmp(&b.1.frame)));
    let all: Totals = lines.iter().map(|line| line.0).sum();
    let cells = |totals: Totals| {
        figures(totals, Cell::share(order.of(&totals), order.of(&all))).into_iter()
    };
    let sum = |name: &str, totals| {
        Row::sum(cells(totals).chain([Cell::text(name), Cell::Empty, Cell::Empty]))
    };
    let (top, rest) = lines.split_at(lines.len().min(selection.filter.length(LIST_LENGTH)));
    let mut rows = vec![sum("TOTAL", all)];
    for &(totals, site, _) in top {
        let lead = selection
            .lead(site)
            .map(|it| it.frame.place().unwrap_or_else(|| it.frame.plain_name()));
        let settings =
            [("type", site.type_name.to_string())].into_iter().chain(lead.map(|it| ("stack", it)));
        let row = Row::new(cells(totals).chain(site_cells(selection, site)))
            .to(View::Allocations, settings);
        rows.push(Row { stack: selection.stack(site)?, ..row });
    }
    rows.extend((!rest.is_empty()).then(|| sum("OTHER", rest.iter().map(|line| line.0).sum())));
    let columns = [&FIGURES[..], &["type", "function", "place"]].concat();
    Ok(Table::new(format!("Sites, by {}", order.name()), &columns, "function", rows))
}
