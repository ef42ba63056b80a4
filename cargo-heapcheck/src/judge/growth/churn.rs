//! Tells churn from growth by the ages of blocks, which is sooner than the total can.
//!
//! A leak leaves some block of each iteration for good. Deferred freeing leaves only recent ones. So
//! does a backlog, or a copy that is larger each time, but those never return to an earlier low.

use crate::judge::trend::Trend;
use crate::model::history::History;
use crate::model::series::Series;
use crate::model::units::SiteId;

/// Whether the sites that are `judged`, whose sum has this `trend`, only replace their blocks.
pub fn is_churn(history: &History, trend: &Trend, judged: impl Fn(SiteId) -> bool) -> bool {
    let Some(oldest_births) = &history.oldest_births else { return false };
    let last = history.iterations;
    let keeps_only_recent = |(site, series): (&SiteId, &Series)| {
        let own = Trend::of(series, last);
        let is_recent = |&birth| birth == last || (birth > last / 2 && own.has_fallen());
        own.has_plateaued() || oldest_births.get(site).is_none_or(is_recent)
    };
    trend.returns_to_a_low()
        && history.sites.iter().filter(|&(&site, _)| judged(site)).all(keeps_only_recent)
}

#[cfg(test)]
mod tests {
    use std::collections::VecDeque;

    use super::*;
    use crate::model::units::{Amount, Iteration};

    /// Runs a queue to which each iteration adds and from which it then takes so many blocks, and
    /// returns the iterations after which it is taken to churn. It also loses `leaked` blocks in each.
    fn churns_at(steps: impl IntoIterator<Item = (usize, usize)>, leaked: i64) -> Vec<Iteration> {
        let (mut history, mut queue, mut found) = (History::default(), VecDeque::new(), Vec::new());
        for (now, (added, taken)) in (1..).zip(steps) {
            queue.extend(vec![now; added]);
            queue.drain(..taken);
            let blocks = added as i64 - taken as i64 + leaked;
            history.record([(SiteId(0), Amount { bytes: 8 * blocks, blocks })]);
            let oldest = if leaked > 0 { Some(&2) } else { queue.iter().find(|&&birth| birth > 1) };
            history.oldest_births = Some(oldest.map(|&at| (SiteId(0), at)).into_iter().collect());
            if now >= 4 && is_churn(&history, &Trend::of(&history.total, now), |_| true) {
                found.push(now);
            }
        }
        found
    }

    const GARBAGE: [(usize, usize); 5] = [(50, 0), (90, 50), (70, 90), (40, 70), (80, 40)];

    #[test]
    fn garbage_that_the_next_iteration_collects_is_churn() {
        assert_eq!(churns_at(GARBAGE, 0), [4, 5]);
    }

    #[test]
    fn a_block_that_stays_among_it_is_not() {
        assert_eq!(churns_at(GARBAGE, 1), [0; 0]);
    }

    #[test]
    fn a_queue_that_is_drained_a_little_too_slowly_is_not() {
        assert_eq!(churns_at([(100, 99); 300], 0), [0; 0]);
        let in_batches = (1..2000).map(|now| (1, if now % 50 == 0 { 48 } else { 0 }));
        assert_eq!(churns_at(in_batches, 0), [0; 0]);
    }
}
