//! Follows a container from the site that made its first block to the site that reallocates it.

use std::collections::BTreeMap;

use super::series::Series;
use super::units::{Iteration, SiteId};

/// Returns pairs of sites of which the second has taken over the only block of the first, as when a
/// `Vec` from `with_capacity` is full. The pairs are in the order in which that happened.
pub fn successions(sites: &BTreeMap<SiteId, Series>) -> Vec<(SiteId, SiteId)> {
    let mut emptied: BTreeMap<Iteration, Vec<(i64, SiteId)>> = BTreeMap::new();
    for (&site, series) in sites {
        if let [.., before, last] = series.segments()
            && (before.amount.blocks, last.amount.blocks) == (1, 0)
        {
            emptied.entry(last.from).or_default().push((before.amount.bytes, site));
        }
    }
    let mut successions = Vec::new();
    for (&site, series) in sites {
        let Some(first) = series.segments().first().filter(|first| first.amount.blocks == 1) else {
            continue;
        };
        let Some(candidates) = emptied.get_mut(&first.from) else { continue };
        let smaller = candidates.iter().copied().filter(|&(bytes, _)| bytes < first.amount.bytes);
        if let Some((_, earlier)) = smaller.max() {
            candidates.retain(|&(_, candidate)| candidate != earlier);
            successions.push((first.from, earlier, site));
        }
    }
    successions.sort_unstable();
    successions.into_iter().map(|(_, earlier, later)| (earlier, later)).collect()
}
