//! Makes the views of a recording. Each view is a table.

mod allocations;
mod cells;
mod changes;
mod contents;
pub mod diff;
pub mod graphs;
mod lines;
mod live;
mod overview;
mod peak;
mod sites;
pub mod stack_tree;
pub mod trees;
mod view;

use anyhow::Result;

use self::graphs::TimeGraph;
pub use self::view::View;
use super::file::RecordingReader;
use super::filter::Filter;
use super::select::with_selection;
use crate::model::error::usage;
use crate::model::table::Table;

/// Makes the table of a view. `argument` is the size for `blocks`, or the address for `block`.
pub fn table(
    recording: &RecordingReader,
    view: View,
    argument: Option<&str>,
    filter: &Filter,
) -> Result<Table> {
    if let Some(argument) = argument
        && !matches!(view, View::Blocks | View::Block)
    {
        return Err(usage(format!(
            "the view `{}` takes no argument such as `{argument}`\nhelp: --help lists the filters",
            view.name()
        )));
    }
    // The peak is a moment of its own.
    let snapshot = filter.snapshot.clone().filter(|_| view != View::Peak);
    let filter = &Filter { snapshot, ..filter.clone() };
    let (table, notes) = with_selection(recording, filter, |selection| match view {
        View::Overview => overview::table(selection),
        View::Peak => peak::table(selection),
        View::Processes => contents::processes(selection),
        View::Snapshots => contents::snapshots(selection),
        View::Types => live::by_type(selection),
        View::Uncategorized => trees::uncategorized(selection),
        View::Sizes => live::by_size(selection),
        View::Blocks => allocations::blocks(selection, argument),
        View::Block => allocations::block(selection, argument),
        View::Sites => sites::top(selection),
        View::Tree | View::Flame => trees::from_root(selection),
        View::Allocations => allocations::top(selection),
        View::Leaks => allocations::leaks(selection),
        View::Footprint => graphs::over_time(selection, TimeGraph::Footprint),
        View::Resident => graphs::resident(selection),
        View::Times => graphs::over_time(selection, TimeGraph::Allocations),
        View::Weights => graphs::over_time(selection, TimeGraph::Weight),
        View::Lifespans => graphs::lifespans(selection),
    })?;
    Ok(Table { notes, ..table })
}
