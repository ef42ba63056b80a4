//! Tells growth from the turnover of blocks that are older than the tracer.
//!
//! After attaching, a full cache seems to grow until each of its entries has been replaced. What
//! gives it away is that as many older blocks are freed as it gains.

use crate::judge::trend::Trend;
use crate::model::history::History;

/// A series that has gained fewer blocks than this grows by their sizes, as a container does.
const FEWEST_BLOCKS: i64 = 8;

/// The gains and the older blocks need not be counted at the same instant.
const MARGIN: f64 = 1.02;

/// What the older blocks that were freed in the second half of a run can explain.
pub struct Turnover {
    freed: i64,
}

impl Turnover {
    pub fn of(history: &History) -> Self {
        let older = &history.older_freed;
        Self { freed: (older.last() - older.at(history.iterations.div_ceil(2))).blocks }
    }

    fn covers(&self, blocks: i64) -> bool {
        self.freed >= FEWEST_BLOCKS && blocks as f64 <= (self.freed + FEWEST_BLOCKS) as f64 * MARGIN
    }

    /// Whether a series may be nothing but turnover.
    pub fn may_explain(&self, trend: &Trend) -> bool {
        let gained = trend.blocks_gained_late();
        gained >= FEWEST_BLOCKS && self.covers(gained)
    }

    /// Whether all those that may be are so together.
    pub fn explains_its_share<'t>(&self, rising: impl Iterator<Item = &'t Trend<'t>>) -> bool {
        self.covers(
            rising.filter(|trend| self.may_explain(trend)).map(Trend::blocks_gained_late).sum(),
        )
    }

    /// Whether it is still going on.
    pub fn is_under_way(&self) -> bool {
        self.freed >= FEWEST_BLOCKS
    }
}
