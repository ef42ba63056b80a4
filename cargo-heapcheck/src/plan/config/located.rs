//! Keeps the place of a value in `heapcheck.toml`, so that errors and reports can point at it.

use std::cmp::Ordering;

use serde::{Deserialize, Deserializer};

use crate::model::budget::Budget;
use crate::plan::source::Source;

/// A value, and where it is written. It compares by the value alone.
///
/// It stands in for `toml::Spanned`, which has no JSON schema.
pub struct Located<T> {
    pub value: T,
    /// The byte offset of its start.
    pub offset: usize,
}

impl<T> Located<T> {
    /// Returns a budget that is set at this value's place.
    pub fn budget(&self, limit: u64, source: &Source) -> Budget {
        Budget { limit, set_at: source.place(self.offset) }
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Located<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let spanned = toml::Spanned::<T>::deserialize(deserializer)?;
        Ok(Self { offset: spanned.span().start, value: spanned.into_inner() })
    }
}

impl<T: Ord> Ord for Located<T> {
    fn cmp(&self, other: &Self) -> Ordering {
        self.value.cmp(&other.value)
    }
}

impl<T: Ord> PartialOrd for Located<T> {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl<T: Ord> PartialEq for Located<T> {
    fn eq(&self, other: &Self) -> bool {
        self.value == other.value
    }
}

impl<T: Ord> Eq for Located<T> {}
