//! Defines the result that every kind of probe has.

use crate::model::table::Table;

/// The figures that a probe has gathered, apart from its stacks.
pub struct ProbeSummary {
    /// The name of the probe's subcommand.
    pub probe: &'static str,
    /// The name of what the probe counts, in the singular.
    pub unit: &'static str,
    pub headline: String,
    /// The totals, each with its key in the JSON report.
    pub totals: Vec<(&'static str, u64)>,
    /// The tables, each with its key in the JSON report.
    pub tables: Vec<(&'static str, Table)>,
    pub notes: Vec<String>,
}
