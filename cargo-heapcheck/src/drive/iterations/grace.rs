//! Gives a test's other threads time to give back what looks like a leak.
//!
//! Thousands of iterations can fit between two rounds of a thread that cleans up by the clock.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use super::Repetition;
use crate::judge::growth::GrowthVerdict;
use crate::judge::parts::GrowthByGroup;
use crate::model::error::MeasureError;
use crate::model::history::History;
use crate::model::units::SiteId;
use crate::os::interrupt::{self, TICK};

/// For a pool, and for threads that pile up.
const GRACE: Duration = Duration::from_secs(1);
const GRACE_FOR_NEW_THREADS: Duration = Duration::from_secs(5);

impl Repetition<'_> {
    /// Waits for such a round, leaves out the sites that it empties, and tells whether there were any.
    pub(super) fn forget_what_comes_back(
        &mut self,
        ruling: &GrowthByGroup,
    ) -> Result<bool, MeasureError> {
        if self.settler.threads <= 1 {
            return Ok(false);
        }
        let grace = if self.settler.threads > self.threads_at_first {
            GRACE_FOR_NEW_THREADS
        } else {
            GRACE
        };
        let (start, early) = (Instant::now(), (self.gauge.history.iterations / 16).clamp(1, 16));
        // Each leaking site, and what it held early on.
        let leaking = |(ruling, history): (&GrowthByGroup, &History)| match ruling.overall() {
            GrowthVerdict::Leak(growth, _) => Vec::from_iter(
                growth.sites.into_keys().map(|it| (it, history.sites[&it].at(early).weight())),
            ),
            _ => Vec::new(),
        };
        let resources =
            ruling.resources.iter().map(|(kind, own)| (own, &self.gauge.tallies.histories[kind]));
        let mut kept =
            Vec::from_iter(resources.chain([(ruling, &self.gauge.history)]).flat_map(leaking));
        let at_first = kept.len();
        while !kept.is_empty() && start.elapsed() < grace {
            interrupt::check()?;
            std::thread::sleep(TICK * 5);
            let mut live: BTreeMap<SiteId, i64> =
                self.heap()?.live()?.into_iter().map(|(site, it)| (site, it.weight())).collect();
            // This look is no iteration's, so it must leave no trace.
            let before = self.holdings.clone();
            self.held()?.iter().for_each(|held| *live.entry(held.site).or_default() += 1);
            self.holdings = before;
            kept.extract_if(.., |(site, before)| live.get(site).unwrap_or(&0) <= before)
                .for_each(|(site, _)| self.gauge.forget(site));
        }
        if kept.len() < at_first {
            self.notes.push("what piled up was given back by other threads when the test paused, and is not counted".to_owned());
        }
        Ok(kept.len() < at_first)
    }
}
