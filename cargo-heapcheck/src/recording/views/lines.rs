//! Adds up the sites that allocate one type through one line of the user's code.

use anyhow::Result;
use rustc_hash::FxHashMap;

use super::view::View;
use crate::model::table::{Cell, Row};
use crate::recording::allocation::Totals;
use crate::recording::filter::Order;
use crate::recording::select::{RecordedSite, Selection};

pub struct Line<'a> {
    pub totals: Totals,
    /// The site that ranks highest. Its stack is shown for the line.
    pub top_site: &'a RecordedSite,
    top_figure: f64,
}

/// Returns the lines of some sites, the highest first.
pub fn ranked<'a>(
    selection: &Selection,
    sites: Vec<(&'a RecordedSite, Totals)>,
    order: Order,
) -> Vec<Line<'a>> {
    let mut lines = FxHashMap::default();
    for (site, totals) in sites {
        let lead = selection.lead(site).map(|location| &location.frame);
        let place = lead.map(|frame| (&frame.function, &frame.file, frame.line, frame.address));
        let empty = Line { totals: Totals::default(), top_site: site, top_figure: 0.0 };
        let line = lines.entry((place, &site.type_name)).or_insert(empty);
        line.totals.add(totals);
        let figure = order.key(&totals);
        if figure > line.top_figure {
            line.top_site = site;
            line.top_figure = figure;
        }
    }
    let mut lines: Vec<Line> = lines.into_values().collect();
    lines.sort_by(|left, right| {
        let highest_first = order.key(&right.totals).total_cmp(&order.key(&left.totals));
        highest_first.then(left.top_site.frame.cmp(&right.top_site.frame))
    });
    lines
}

pub fn sum(lines: &[Line]) -> Totals {
    lines.iter().map(|line| line.totals).sum()
}

/// Makes a row with the stack of a site, and a link to its line in another view.
pub fn row(
    selection: &Selection,
    site: &RecordedSite,
    view: View,
    cells: impl IntoIterator<Item = Cell>,
) -> Result<Row> {
    let mut parameters = vec![("type", site.type_name.to_string())];
    if let Some(lead) = selection.lead(site) {
        parameters.push(("stack", lead.frame.place().unwrap_or_else(|| lead.frame.plain_name())));
    }
    Ok(Row { stack: selection.stack(site)?, ..Row::new(cells) }.with_link(view.link(parameters)))
}
