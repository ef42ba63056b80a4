//! The views of a recording. Each is a table.

mod allocations;
pub mod diff;
pub mod graphs;
mod moment;
mod overview;
mod sites;
pub mod trees;

use anyhow::Result;
use clap::ValueEnum;

use super::file::{self, Recording};
use super::filter::Filter;
use super::select::{Selection, Site};
use super::table::{Cell, Table};

const LIST_LENGTH: usize = 20;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum)]
pub enum View {
    /// What was recorded
    #[default]
    #[value(alias = "summary")]
    Processes,
    /// The moments at which the live heap was noted
    Snapshots,
    /// Live blocks by type
    Types,
    /// Live blocks that have no type, by stack, with a rule to paste
    #[value(alias = "uncategorised")]
    Uncategorized,
    /// Live blocks by size
    Sizes,
    /// The live blocks of one size, or the largest
    Blocks,
    /// The block at an address, or around it, with its stack
    Block,
    /// The top lines that allocate
    Sites,
    /// The same by stack, from the root
    Tree,
    /// The top single allocations, and their lives
    Allocations,
    /// The allocations that were never freed
    Leaks,
    /// A graph of live bytes over time
    Footprint,
    /// A graph of allocations by lifespan
    Lifespans,
    /// A graph of allocations by the time at which they were made
    #[value(alias = "allocation-times")]
    Times,
    /// A graph of their weight by that time
    Weights,
    /// A flame graph
    #[value(alias = "flamegraph")]
    Flame,
}

impl View {
    pub fn name(self) -> String {
        self.to_possible_value().map(|value| value.get_name().to_owned()).unwrap_or_default()
    }

    pub fn is_graph(self) -> bool {
        matches!(self, Self::Footprint | Self::Lifespans | Self::Times | Self::Weights)
    }
}

/// Runs `read` on what the filter selects, and tells of damage as such.
pub(super) fn with_selection<T>(
    recording: &Recording,
    filter: &Filter,
    read: impl FnOnce(&Selection) -> Result<T>,
) -> Result<(T, Vec<String>)> {
    let result = Selection::new(recording, filter).and_then(|it| Ok((read(&it)?, it.notes.take())));
    result.map_err(|error| file::explain(error, &recording.path))
}

/// `of` is the size for `blocks`, or the address for `block`.
pub fn table(
    recording: &Recording,
    view: View,
    of: Option<&str>,
    filter: &Filter,
) -> Result<Table> {
    if let Some(of) = of.filter(|_| !matches!(view, View::Blocks | View::Block)) {
        return Err(crate::model::error::usage(format!(
            "the view `{}` takes no argument such as `{of}`\nhelp: --help lists the filters",
            view.name()
        )));
    }
    let (table, notes) = with_selection(recording, filter, |selection| match view {
        View::Processes => overview::processes(selection),
        View::Snapshots => overview::snapshots(selection),
        View::Types => moment::types(selection),
        View::Uncategorized => trees::uncategorized(selection),
        View::Sizes => moment::sizes(selection),
        View::Blocks => allocations::blocks(selection, of),
        View::Block => allocations::block(selection, of),
        View::Sites => sites::top(selection),
        View::Tree | View::Flame => trees::from_root(selection),
        View::Allocations => allocations::top(selection),
        View::Leaks => allocations::leaks(selection),
        View::Footprint | View::Lifespans | View::Times | View::Weights => {
            graphs::table(selection, view)
        }
    })?;
    Ok(Table { notes, ..table })
}

/// A site's type, function and place.
fn site_cells(selection: &Selection, site: &Site) -> [Cell; 3] {
    let lead = selection.lead(site).map(|lead| &lead.frame);
    let function =
        lead.map(|it| if it.function.is_some() { it.plain_name() } else { it.to_string() });
    [
        Cell::text(&*site.type_name),
        function.into(),
        lead.and_then(crate::report::frames::short_place).into(),
    ]
}

/// "at the end", "in the snapshot `last`".
fn moment_words(snapshot: Option<&str>) -> String {
    match snapshot {
        Some(super::END_SNAPSHOT) => "at the end".to_owned(),
        Some(name) => format!("in the snapshot `{name}`"),
        None => "at some moment in the window".to_owned(),
    }
}
