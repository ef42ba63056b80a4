//! The limits that a user sets on figures.

use std::collections::BTreeMap;

use super::units::Figure;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Budget {
    pub limit: u64,
    /// Where it is set: `file:line`, or a flag.
    pub set_at: String,
}

pub type Budgets = BTreeMap<Figure, Budget>;
