//! Tells growth from the turnover of blocks that are older than the tracer.
//!
//! After attaching, a full cache seems to grow until each of its entries has been replaced. What
//! gives it away is that as many older blocks are freed as it gains.

use crate::judge::trend::Trend;
use crate::model::history::History;
use crate::model::series::Series;
use crate::model::units::SiteId;

/// A series that has gained fewer blocks than this grows by their sizes, as a container does.
const FEWEST_BLOCKS: i64 = 8;

/// The gains and the older blocks need not be counted at the same instant.
const MARGIN: f64 = 1.02;

/// A gain of fewer bytes is lost in the noise of resident memory.
const LEAST_VISIBLE: i64 = 1 << 20;

/// What the older blocks that were freed can explain.
pub struct Turnover {
    /// Those of the second half of the run, and those of all of it.
    freed: i64,
    freed_in_all: i64,
}

impl Turnover {
    pub fn of(history: &History) -> Self {
        let older = &history.older_freed;
        let freed = (older.last() - older.at(history.iterations.div_ceil(2))).blocks;
        Self { freed, freed_in_all: older.last().blocks }
    }

    /// Whether a series may be nothing but turnover, which is under way or is dying down.
    pub fn may_explain(&self, trend: &Trend) -> bool {
        let (late, all) = (trend.blocks_gained_late(), trend.blocks_gained());
        let is_under_way = self.is_under_way() && late >= FEWEST_BLOCKS;
        let has_been = all >= FEWEST_BLOCKS * FEWEST_BLOCKS && covers(self.freed_in_all, all);
        (is_under_way || has_been) && covers(self.freed, late)
    }

    /// Whether all those that may be are so together.
    pub fn explains_its_share<'t>(&self, rising: impl Iterator<Item = &'t Trend<'t>>) -> bool {
        let explained = rising.filter(|trend| self.may_explain(trend));
        covers(self.freed, explained.map(Trend::blocks_gained_late).sum())
    }

    /// Returns the sites whose blocks have only taken the places of older ones.
    pub fn replaced_sites(&self, history: &History) -> Vec<SiteId> {
        let sites = history.sites.iter().filter(|_| self.freed_in_all > 0);
        let trends = sites.map(|(&site, series)| (site, Trend::of(series, history.iterations)));
        let mut replaced = Vec::from_iter(trends.filter(|(_, trend)| self.may_explain(trend)));
        if !self.explains_its_share(replaced.iter().map(|(_, trend)| trend)) {
            replaced.clear();
        }
        replaced.into_iter().map(|(site, _)| site).collect()
    }

    /// Whether resident memory shows that the new blocks outweigh the older ones, of which only the
    /// number is known.
    pub fn is_outweighed(&self, history: &History, resident: &Series) -> bool {
        let middle = history.iterations.div_ceil(2);
        let gain = |series: &Series| (series.last() - series.at(middle)).bytes;
        let live = gain(&history.total);
        self.is_under_way() && live >= LEAST_VISIBLE && gain(resident) * 2 >= live
    }

    /// Whether it is still going on.
    pub fn is_under_way(&self) -> bool {
        self.freed >= FEWEST_BLOCKS
    }
}

fn covers(freed: i64, gained: i64) -> bool {
    gained as f64 <= (freed + FEWEST_BLOCKS) as f64 * MARGIN
}
