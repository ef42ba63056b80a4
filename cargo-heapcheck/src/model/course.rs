//! Describes what happens within one run of a test, which its teardown then undoes.

use std::collections::BTreeSet;
use std::ops::Range;
use std::rc::Rc;

use super::reach::Reach;
use super::units::{Amount, SiteId};

/// The least size of a container whose spare capacity is worth a warning.
pub const LARGE_BLOCK: u64 = 1 << 20;

/// An allocation or a release, as the tracer reports it.
#[derive(Clone, Copy, Debug)]
pub struct Change {
    pub kind: ChangeKind,
    pub site: SiteId,
    pub thread: u32,
    pub address: u64,
    pub size: u64,
    /// The number of its kind, if it is a resource and not a block. Its size is then 1.
    pub resource: Option<u8>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ChangeKind {
    Acquired,
    Released,
    /// `realloc` has released the block. The same thread's next new block replaces it.
    Moving,
}

impl Change {
    /// Returns what it adds to the live bytes of its site.
    pub fn bytes(&self) -> i64 {
        if self.kind == ChangeKind::Acquired { self.size as i64 } else { -(self.size as i64) }
    }
}

/// The course of one iteration. Its clock is the number of allocations so far, less each thread's
/// first few, so no machine's speed changes it.
#[derive(Clone, Debug, Default)]
pub struct Course {
    pub allocations: u64,
    /// The highest climb of each site that has had one.
    pub climbs: Vec<Climb>,
    /// The blocks of [`LARGE_BLOCK`] or more, largest first.
    pub large_blocks: Vec<LargeBlock>,
    /// The sites that have allocated alike, and often enough to be in a loop.
    pub loops: Vec<Activity>,
}

impl Course {
    /// Counts the passes of the loop that a climb goes along with. Most lines of a loop allocate once
    /// in each pass, so that is the commonest count among the sites that were active all along, or
    /// the least of several.
    pub fn passes_during(&self, climb: &Climb) -> Option<u64> {
        let (began, ended) = (climb.began(), climb.ended());
        let margin = (ended - began) / 4;
        let is_along =
            |site: &&Activity| site.first <= began + margin && site.last + margin >= ended;
        let mut counts =
            Vec::from_iter(self.loops.iter().filter(is_along).map(|site| site.allocations));
        counts.sort_unstable();
        let commonest = counts.chunk_by(u64::eq).rev().max_by_key(|same| same.len())?;
        (commonest.len() * 4 >= counts.len()).then_some(commonest[0])
    }
}

/// How often a site has allocated, and the clock at the first time and the last.
#[derive(Clone, Debug, Default)]
pub struct Activity {
    pub allocations: u64,
    first: u64,
    last: u64,
    first_size: u64,
    /// Whether its blocks have become many times larger, as those of growing containers do.
    pub is_growing: bool,
}

impl Activity {
    pub fn add(&mut self, clock: u64, size: u64) {
        if self.allocations == 0 {
            (self.first, self.first_size) = (clock, size);
        }
        self.is_growing |= size > 8 * self.first_size.max(8);
        (self.allocations, self.last) = (self.allocations + 1, clock);
    }
}

/// A time in which a site's live bytes reached one new high after another, and never fell by half.
#[derive(Clone, Debug, Default)]
pub struct Climb {
    /// The site, and those that have reallocated its blocks.
    pub sites: BTreeSet<SiteId>,
    /// The number of its kind, if it is a climb of resources.
    pub resource: Option<u8>,
    pub top: Amount,
    /// The number of its new highs.
    pub steps: u64,
    /// The number of those, in a row at its end, that were a third or more above the one before.
    pub doublings: u64,
    /// The passes of the loop that it goes along with, if they can be counted.
    pub passes: Option<u64>,
    /// The clock and the live bytes at some of its steps, among them the first and the last.
    pub points: Vec<(u64, i64)>,
    /// The numbers of events in the iteration before its first step, and before its last.
    pub events: Range<u64>,
    /// Whether most of it is still live when the iteration ends.
    pub outlives_test: bool,
}

impl Climb {
    /// Whether it is a container that has doubled a few times, and not a count of blocks.
    pub fn is_doubling(&self) -> bool {
        self.doublings * 2 > self.steps
    }

    pub fn began(&self) -> u64 {
        self.points.first().map_or(0, |&(clock, _)| clock)
    }

    pub fn ended(&self) -> u64 {
        self.points.last().map_or(0, |&(clock, _)| clock)
    }

    /// Returns its live bytes at evenly spaced times, from its first step to its last.
    pub fn outline(&self, length: u64) -> Vec<i64> {
        let length = length.min(self.ended() - self.began() + 1);
        let at = |index: u64| {
            let clock = self.began() + index * (self.ended() - self.began()) / (length - 1).max(1);
            self.points.iter().rfind(|point| point.0 <= clock).map_or(0, |&(_, bytes)| bytes)
        };
        (0..length).map(at).collect()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LargeBlock {
    pub site: SiteId,
    pub size: u64,
    /// Whether it has taken the place of a smaller one.
    pub has_grown: bool,
    /// How many blocks of its size were released before it, or `None` if it outlives the test.
    pub released_after: Option<u64>,
}

/// What a test's runs give reason to warn of, each with a scan from before its teardown.
#[derive(Default)]
pub struct Suspects {
    pub climbs: Vec<Climb>,
    /// `None` if the test could not be run again to be stopped there.
    pub at_top: Option<Rc<Reach>>,
    pub large_blocks: Vec<(LargeBlock, Rc<Reach>)>,
    /// The scans from before each shutdown of a runtime that had tasks of the code under test.
    pub at_shutdowns: Vec<Rc<Reach>>,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_passes_of_a_loop_are_the_count_that_most_of_its_sites_share() {
        let passes = |counts: &[u64]| {
            let along = counts.iter().map(|&allocations| Activity {
                allocations,
                first: 110,
                last: 9000,
                ..Activity::default()
            });
            let before =
                vec![Activity { allocations: 23, first: 1, last: 90, ..Activity::default() }; 9];
            let course = Course { loops: along.chain(before).collect(), ..Course::default() };
            course.passes_during(&Climb { points: vec![(100, 1), (9010, 2)], ..Climb::default() })
        };
        assert_eq!(passes(&[31, 500, 500, 500, 1500]), Some(500));
        assert_eq!(passes(&[100, 100, 300, 300]), Some(100));
        assert_eq!(passes(&[20, 31, 45, 77, 90]), None);
        assert_eq!(passes(&[]), None);
    }
}
