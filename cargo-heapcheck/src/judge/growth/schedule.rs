//! Says how many iterations each conclusion about growth needs.

use std::time::Duration;

use crate::model::history::History;
use crate::model::units::Iteration;

/// The time that a clean test may take for the sake of a surer pass.
pub const AFFORDABLE: Duration = Duration::from_millis(160);

/// The same for a test that has kept nothing at all, whose repeats can only find a rare leak.
const AFFORDABLE_IF_EMPTY: Duration = Duration::from_millis(40);

/// A test that takes this long is not repeated if its first iteration has kept nothing.
const SLOW_ENOUGH_FOR_ONE: Duration = Duration::from_millis(250);

/// Standing still for this long is a pass when no more iterations can be had.
pub const STILL: Iteration = 4;

/// The fewest iterations in which a leak can gain more often than a cache does.
const SHORTEST_PROOF: Iteration = 1280;

/// A site that keeps up to this many blocks may be a pool, from which a leak could take one in each
/// iteration unseen.
const LARGEST_POOL: i64 = 256;

/// A bounded pool of up to this many threads, as tokio's for blocking work is, is no leak.
const LARGEST_THREAD_POOL: i64 = 512;

/// The number of scans over which lost blocks must increase. It is one fewer when no more
/// iterations can be had.
pub const LOSING_SCANS: usize = 4;

/// How many iterations each conclusion needs.
#[derive(Clone, Copy, Debug)]
pub struct Schedule {
    /// The iterations without which there is no pass at all.
    pub least: Iteration,
    /// The iterations that are run before a pass, if they can be had.
    pub patience: Iteration,
    /// The iterations needed to pass, if the process has kept nothing in any of them.
    pub empty: Option<Iteration>,
    /// The iterations needed to pass by standing still.
    pub still: Iteration,
    /// The same, when no more iterations can be had.
    pub still_at_last: Iteration,
    /// The iterations needed to pass while going up and down, or growing within the budget.
    pub noisy: Iteration,
    /// The iterations needed to fail, having gained more often than a cache has entries.
    pub proof: Iteration,
    /// A steady gain beyond this fails sooner than that, since no pool is so large.
    pub largest_pool: Option<i64>,
    /// The iterations needed to fail, however rare the gains.
    pub long_proof: Iteration,
    /// The iterations needed to fail when no more are allowed.
    pub last_resort: Iteration,
    /// The iterations needed to fail, having lost blocks in each.
    pub lost_proof: Iteration,
    /// Whether doubts are followed up, such as other sites that grow beside lost blocks.
    pub is_thorough: bool,
    /// Whether the process is measured in the middle of its work, and so is never at rest.
    pub is_under_load: bool,
}

impl Schedule {
    /// Returns the schedule for a test that runs `affordable` iterations in [`AFFORDABLE`].
    pub fn for_test(affordable: Iteration) -> Self {
        let still = affordable.clamp(2, 16);
        Self {
            least: 1,
            patience: 1,
            empty: None,
            still,
            still_at_last: STILL,
            noisy: still * 8,
            proof: if still == 16 { 2048 } else { SHORTEST_PROOF },
            largest_pool: None,
            long_proof: 16_384,
            last_resort: 256,
            lost_proof: still.clamp(LOSING_SCANS as Iteration, 8),
            is_thorough: still == 16,
            is_under_load: false,
        }
    }

    /// Shortens the schedule for a test that has kept nothing, and whose quickest iteration has taken
    /// `fastest`. With `needs_repeat`, one iteration is never enough.
    pub fn for_empty_test(self, fastest: Duration, needs_repeat: bool) -> Self {
        let affordable = AFFORDABLE_IF_EMPTY.div_duration_f64(fastest) as Iteration;
        let least = if fastest >= SLOW_ENOUGH_FOR_ONE && !needs_repeat { 1 } else { 2 };
        Self { empty: Some(affordable.clamp(least, self.still)), ..self }
    }

    /// Returns the schedule for threads, which are too heavy to pile up by the thousand.
    pub fn for_threads(self) -> Self {
        Self { largest_pool: Some(LARGEST_THREAD_POOL), ..self }
    }

    /// Makes a pass wait, for up to `affordable` iterations, where a leak may yet be about to begin.
    pub fn with_patience_for(self, history: &History, affordable: Iteration) -> Self {
        let kept = history.sites.values().map(|series| series.at(1).blocks);
        let pool = kept.filter(|blocks| (2..=LARGEST_POOL).contains(blocks)).max();
        let mut patience =
            pool.map_or(1, |blocks| blocks as Iteration + self.still).min(affordable);
        // What happens only in some iterations may leak only in some. That is so in most tests with
        // threads, so it gets half the time.
        if history.iterations_differ {
            patience = patience.max(self.noisy.min(affordable / 2));
        }
        Self { patience, ..self }
    }

    /// Returns the schedule for a loop after `last` iterations. A loop has few, and a leak in a
    /// server can pause for dozens, so standing still counts as a share of the whole run.
    pub fn for_loop(last: Iteration) -> Self {
        Self {
            still: (last / 4).max(2),
            still_at_last: (last / 2).max(STILL),
            noisy: 2 * STILL,
            proof: SHORTEST_PROOF,
            last_resort: 192,
            lost_proof: Iteration::MAX,
            ..Self::for_test(0)
        }
    }

    pub fn for_watch(last: Iteration) -> Self {
        Self { is_under_load: true, ..Self::for_loop(last) }
    }
}
