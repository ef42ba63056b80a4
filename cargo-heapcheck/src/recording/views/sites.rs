//! Makes the view `sites`, which lists the lines that allocate most.

use anyhow::Result;

use super::cells::{DEFAULT_LIMIT, SiteLabel, TOTALS_COLUMNS, split_at_limit, totals_cells};
use super::lines;
use super::view::View;
use crate::model::table::{Cell, Row, Table};
use crate::recording::allocation::Totals;
use crate::recording::select::Selection;

pub fn top(selection: &Selection) -> Result<Table> {
    let order = selection.filter.by.unwrap_or_default();
    let ranked = lines::ranked(selection, selection.totals_by_site()?, order);
    let all = lines::sum(&ranked);
    let cells = |totals: Totals, label: SiteLabel| {
        let share = Cell::share(order.key(&totals), order.key(&all));
        totals_cells(totals, share).into_iter().chain(label.into_cells())
    };

    let (top, rest) = split_at_limit(&ranked, selection.filter.limit_or(DEFAULT_LIMIT));
    let mut rows = vec![Row::sum(cells(all, SiteLabel::of_sum("TOTAL")))];
    for line in top {
        let cells = cells(line.totals, SiteLabel::of(selection, line.top_site));
        rows.push(lines::row(selection, line.top_site, View::Allocations, cells)?);
    }
    if !rest.is_empty() {
        rows.push(Row::sum(cells(lines::sum(rest), SiteLabel::of_sum("OTHER"))));
    }
    let columns = [&TOTALS_COLUMNS[..], &["type", "function", "place"]].concat();
    Ok(Table::new(format!("Sites, by {}", order.name()), &columns, "function", rows))
}
