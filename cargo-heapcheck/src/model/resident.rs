//! Describes a process's resident memory, as the kernel counts it and without the tracer's own.

use std::collections::BTreeMap;
use std::ops::AddAssign;

use serde::{Deserialize, Serialize};

use super::allocators::Allocator;
use super::series::Series;
use super::units::SiteId;

/// Resident bytes, by what they are for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Parts {
    pub total: u64,
    /// The live blocks, as far as their pages have been touched.
    pub live: u64,
    /// What the allocator holds beyond those: free space, and its own records.
    pub allocator: u64,
    /// The program's own mappings without a file.
    pub mapped: u64,
    pub stacks: u64,
    pub files: u64,
}

impl AddAssign for Parts {
    fn add_assign(&mut self, other: Self) {
        self.total += other.total;
        self.live += other.live;
        self.allocator += other.allocator;
        self.mapped += other.mapped;
        self.stacks += other.stacks;
        self.files += other.files;
    }
}

/// What a look at the pages of some processes has found.
#[derive(Clone, Debug, Default)]
pub struct Residence {
    pub parts: Parts,
    /// The allocator, if it is a well-known one.
    pub allocator: Option<Allocator>,
    /// Whether a process has blocks from before a fork or an attachment, which look like free space.
    pub has_older_blocks: bool,
    /// The free bytes that each site's blocks keep the allocator from giving back.
    pub pinned: BTreeMap<SiteId, u64>,
}

impl Residence {
    /// Adds what was found in another process of the same role.
    pub fn join(&mut self, other: Self) {
        self.parts += other.parts;
        self.has_older_blocks |= other.has_older_blocks;
        self.allocator = self.allocator.or(other.allocator);
        for (site, bytes) in other.pinned {
            *self.pinned.entry(site).or_default() += bytes;
        }
    }
}

/// The resident memory of a process in a loop or a run.
#[derive(Default)]
pub struct ResidentMeasurement {
    /// What it had at the end, if that could be seen.
    pub at_end: Option<Residence>,
    /// In a loop, the total after each iteration.
    pub totals: Series,
}

/// The same as the JSON report has it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ResidentReport {
    #[serde(flatten)]
    pub parts: Parts,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub allocator_name: Option<Allocator>,
    /// In a loop, the total at evenly spaced iterations.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub series: Vec<i64>,
}
