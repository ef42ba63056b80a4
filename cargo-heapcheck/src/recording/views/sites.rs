//! Makes the view `sites`, which lists the lines that allocate most.

use anyhow::Result;
use rustc_hash::FxHashMap;

use super::cells::{DEFAULT_LIMIT, SiteLabel, TOTALS_COLUMNS, split_at_limit, totals_cells};
use super::view::View;
use crate::model::table::{Cell, Link, Row, Table};
use crate::recording::allocation::Totals;
use crate::recording::filter::Order;
use crate::recording::select::{RecordedSite, Selection};

/// The sites that allocate one type through one line of the user's code.
struct SiteGroup<'a> {
    totals: Totals,
    /// The site that ranks highest. Its stack is shown for the group.
    top_site: &'a RecordedSite,
    top_figure: f64,
}

pub fn top(selection: &Selection) -> Result<Table> {
    let order = selection.filter.by.unwrap_or_default();
    let groups = ranked_groups(selection, order)?;
    let sum = |groups: &[SiteGroup]| groups.iter().map(|group| group.totals).sum::<Totals>();
    let all = sum(&groups);
    let cells = |totals: Totals, label: SiteLabel| {
        let share = Cell::share(order.key(&totals), order.key(&all));
        totals_cells(totals, share).into_iter().chain(label.into_cells())
    };

    let (top, rest) = split_at_limit(&groups, selection.filter.limit_or(DEFAULT_LIMIT));
    let mut rows = vec![Row::sum(cells(all, SiteLabel::of_sum("TOTAL")))];
    for group in top {
        let site = group.top_site;
        let mut row = Row::new(cells(group.totals, SiteLabel::of(selection, site)));
        row.link = Some(allocations_link(selection, site));
        row.stack = selection.stack(site)?;
        rows.push(row);
    }
    if !rest.is_empty() {
        rows.push(Row::sum(cells(sum(rest), SiteLabel::of_sum("OTHER"))));
    }
    let columns = [&TOTALS_COLUMNS[..], &["type", "function", "place"]].concat();
    Ok(Table::new(format!("Sites, by {}", order.name()), &columns, "function", rows))
}

fn ranked_groups<'a>(selection: &'a Selection, order: Order) -> Result<Vec<SiteGroup<'a>>> {
    let mut groups = FxHashMap::default();
    for (site, totals) in selection.totals_by_site()? {
        let lead = selection.lead(site).map(|location| &location.frame);
        let line = lead.map(|frame| (&frame.function, &frame.file, frame.line, frame.address));
        let empty = SiteGroup { totals: Totals::default(), top_site: site, top_figure: 0.0 };
        let group = groups.entry((line, &site.type_name)).or_insert(empty);
        group.totals.add(totals);
        let figure = order.key(&totals);
        if figure > group.top_figure {
            group.top_site = site;
            group.top_figure = figure;
        }
    }
    let mut groups: Vec<SiteGroup> = groups.into_values().collect();
    groups.sort_by(|left, right| {
        let highest_first = order.key(&right.totals).total_cmp(&order.key(&left.totals));
        highest_first.then(left.top_site.frame.cmp(&right.top_site.frame))
    });
    Ok(groups)
}

fn allocations_link(selection: &Selection, site: &RecordedSite) -> Link {
    let mut parameters = vec![("type", site.type_name.to_string())];
    if let Some(lead) = selection.lead(site) {
        parameters.push(("stack", lead.frame.place().unwrap_or_else(|| lead.frame.plain_name())));
    }
    View::Allocations.link(parameters)
}
