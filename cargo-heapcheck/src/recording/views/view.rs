//! Names the views.

use clap::ValueEnum;

use crate::model::table::Link;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum)]
pub enum View {
    /// What has grown or is held, where, and by whom
    Overview,
    /// What was live when a process held most
    Peak,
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
    /// A graph of resident memory over time
    Resident,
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

    /// Tells whether the view is a bar graph. The flame graph is not.
    pub fn is_graph(self) -> bool {
        matches!(
            self,
            Self::Footprint | Self::Resident | Self::Lifespans | Self::Times | Self::Weights
        )
    }

    /// Returns a link to this view that sets these filters.
    pub(super) fn link(self, parameters: impl IntoIterator<Item = (&'static str, String)>) -> Link {
        Link { view: self.name(), parameters: parameters.into_iter().collect() }
    }
}
