//! How far a figure may move from its baseline without that being a change.

use super::figures::{Figures, Lines, Range};
use crate::model::units::Figure;

/// A new line that has more than this matters however large the check is.
const MOST_OF_A_NEW_LINE: Allowance = Allowance { bytes: 256.0, blocks: 8.0 };

/// The room for scheduling. A thread that happens to wait allocates a little more than one that
/// does not.
const SCHEDULING: Allowance = Allowance { bytes: 512.0, blocks: 8.0 };

/// The bytes that any line may gain which scheduling has no say in.
const EXACT: f64 = 64.0;

/// A margin in both of the units that figures have.
struct Allowance {
    bytes: f64,
    blocks: f64,
}

impl Allowance {
    fn of(&self, figure: Figure) -> f64 {
        if figure == Figure::Allocations { self.blocks } else { self.bytes }
    }
}

/// How far a figure may be from its baseline without counting as a change.
pub struct Margins {
    /// The tolerance, as a fraction.
    pub tolerance: f64,
    pub has_threads: bool,
    /// Whether a line may always gain [`EXACT`] bytes, as it does when a text gets longer.
    pub is_lenient: bool,
}

impl Margins {
    /// Returns the room that a figure gets for scheduling.
    fn slack(&self, figure: Figure) -> f64 {
        if self.has_threads && figure != Figure::Growth { SCHEDULING.of(figure) } else { 0.0 }
    }

    /// Returns the most that a figure may be. A range is only a sample of what the figure can be,
    /// so it gets its own width again.
    pub fn ceiling(&self, figure: Figure, was: Range) -> f64 {
        let high = was.high + (was.high - was.low);
        let is_size = matches!(figure, Figure::Live | Figure::Peak | Figure::Allocated);
        let least = if self.is_lenient && is_size { EXACT } else { 0.0 };
        (high * (1.0 + self.tolerance)).max(high + self.slack(figure).max(least))
    }

    /// Returns the most bytes that a line may request which scheduling has no say in.
    pub fn ceiling_of_exact(&self, was: f64) -> f64 {
        (was * (1.0 + self.tolerance)).max(was + EXACT)
    }

    /// Returns the value below which a figure has fallen.
    pub fn floor(&self, figure: Figure, was: Range) -> f64 {
        // All iterations of a process have much the same `live`, so its range rests on few values.
        let low = if figure == Figure::Live { was.low - (was.high - was.low) } else { was.low };
        (low * (1.0 - self.tolerance)).min(low - self.slack(figure))
    }

    /// Returns the first figure of a line that has stayed below its floor.
    pub fn first_fallen(&self, was: &Figures<Range>, now: &Figures<Range>) -> Option<Figure> {
        Figure::ALL
            .into_iter()
            .find(|&figure| now[figure as usize].high < self.floor(figure, was[figure as usize]))
    }

    /// Returns the most that a line may have which is not in the baseline.
    pub fn ceiling_of_new(&self, figure: Figure, baseline: &Lines) -> f64 {
        let total: f64 = baseline.values().map(|line| line[figure as usize].high).sum();
        let share = if figure == Figure::Allocations { f64::MAX } else { total * self.tolerance };
        share.min(MOST_OF_A_NEW_LINE.of(figure)).max(self.slack(figure))
    }
}
