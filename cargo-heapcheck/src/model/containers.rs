//! Follows a container from the site that made its first block to the site that reallocates it.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use super::series::{Segment, Series};
use super::units::{Amount, Iteration, SiteId};

/// A container's next block is larger by a factor in this range.
const FACTORS: RangeInclusive<f64> = 1.33..=2.2;

/// A site that comes to hold a container, or stops to: the iteration, the block's size, the site, and
/// whether that is the site's first or last change.
type Handover = (Iteration, i64, SiteId, bool);

/// Returns each site whose only block another has taken over, as when a `Vec` from `with_capacity` is
/// full, with the site that has had the container last. It may go back and forth between two stacks
/// through one line, as it does among the ways in which an executor polls a task.
pub fn successions(sites: &BTreeMap<SiteId, Series>) -> Vec<(SiteId, SiteId)> {
    let (mut emptied, mut filled): (BTreeMap<Iteration, Vec<Handover>>, Vec<Handover>) =
        Default::default();
    for (&site, series) in sites.iter().filter(|(_, series)| is_one_container(series)) {
        let segments = series.segments();
        for (index, segment) in segments.iter().enumerate() {
            let before = index.checked_sub(1).map(|before| segments[before]);
            let lasts = segments.get(index + 1).is_none_or(|next| next.from > segment.from + 1);
            match (
                before.unwrap_or(Segment { from: 0, amount: Amount::default() }),
                segment.amount.blocks,
            ) {
                (before, 0)
                    if before.amount.blocks == 1 && (lasts || index + 1 == segments.len()) =>
                {
                    let handover =
                        (segment.from, before.amount.bytes, site, index + 1 == segments.len());
                    emptied.entry(segment.from).or_default().push(handover);
                }
                (before, 1) if before.amount.blocks == 0 && (lasts || index == 0) => {
                    filled.push((segment.from, segment.amount.bytes, site, index == 0));
                }
                _ => {}
            }
        }
    }
    filled.sort_unstable();
    let mut latest: BTreeMap<SiteId, SiteId> = BTreeMap::new();
    for (at, bytes, site, is_first) in filled {
        let Some(candidates) = emptied.get_mut(&at) else { continue };
        let fits = |&&(_, old, _, is_last): &&Handover| {
            (old < bytes && is_first && is_last) || FACTORS.contains(&(bytes as f64 / old as f64))
        };
        if let Some(&(_, _, earlier, _)) = candidates.iter().filter(fits).max() {
            candidates.retain(|&(_, _, candidate, _)| candidate != earlier);
            let joined = [earlier, site].map(|own| *latest.entry(own).or_insert(own));
            latest
                .values_mut()
                .filter(|holder| joined.contains(holder))
                .for_each(|holder| *holder = site);
        }
    }
    latest.into_iter().filter(|(earlier, later)| earlier != later).collect()
}

/// Whether a site has only ever had one block, and a larger one each time. A site that leaks many
/// blocks, or serves one request after another, also gains and loses single blocks by chance.
fn is_one_container(series: &Series) -> bool {
    let amounts = || series.segments().iter().map(|segment| segment.amount);
    let sizes = amounts().filter(|amount| amount.blocks == 1).map(|amount| amount.bytes);
    // A sample under load can find a hash table with its old block and its new one.
    amounts().all(|amount| amount.blocks <= 2) && sizes.is_sorted_by(|size, next| size < next)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_container_that_goes_back_and_forth_belongs_to_its_last_site() {
        let mut sites: BTreeMap<SiteId, Series> = BTreeMap::new();
        for (power, site) in (2..).zip([1, 2, 1, 3, 2]) {
            for series in sites.values_mut() {
                series.change(1 << power, Amount::default() - series.last());
            }
            sites.entry(SiteId(site)).or_default().change(1 << power, Amount::block(8 << power));
        }
        assert_eq!(successions(&sites), [(SiteId(1), SiteId(2)), (SiteId(3), SiteId(2))]);
    }

    #[test]
    fn neither_a_leak_nor_a_requests_block_is_taken_for_a_container() {
        let series = |changes: &[(Iteration, i64)]| {
            let mut series = Series::default();
            for &(at, bytes) in changes {
                series.change(at, Amount { bytes, blocks: bytes.signum() });
            }
            series
        };
        let earlier = series(&[(1, 32), (4, -32)]);
        let leak = series(&[(4, 48), (8, 48), (12, 48)]);
        let request = series(&[(4, 48), (8, -48), (12, 48)]);
        for later in [leak, request] {
            assert_eq!(successions(&[(SiteId(1), earlier.clone()), (SiteId(2), later)].into()), []);
        }
    }
}
