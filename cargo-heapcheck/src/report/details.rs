//! Says how much the paragraphs show, and where they find source files.

use std::path::Path;

use super::frames::Extent;

/// The settings that every paragraph is written with.
#[derive(Clone, Copy)]
pub struct Details<'a> {
    /// The folder where relative source paths start.
    pub root: &'a Path,
    pub verbose: bool,
}

impl Details<'_> {
    /// Returns how many items of a list to show: `most`, or all of them with `-v`.
    pub fn limit(self, most: usize) -> usize {
        if self.verbose { usize::MAX } else { most }
    }

    /// Returns how much of a stack to show.
    pub fn extent(self) -> Extent {
        if self.verbose { Extent::Whole } else { Extent::Relevant }
    }
}
