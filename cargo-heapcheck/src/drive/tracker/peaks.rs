//! Replays allocations and releases to find each group's peak. Maxima do not add, so every group
//! needs a running sum of its own.

use rustc_hash::FxHashMap;

use crate::model::sample::{Group, Weight};
use crate::model::units::SiteId;

/// The running sums of all groups and sites in one iteration.
#[derive(Default)]
pub struct Peaks {
    /// The number of changes so far, which serves as the time.
    clock: u64,
    groups: Vec<GroupPeak>,
    group_indices: FxHashMap<Group, usize>,
    sites: FxHashMap<SiteId, SiteState>,
}

#[derive(Default)]
struct GroupPeak {
    now: i64,
    highest: i64,
    /// The time at which `highest` was reached.
    reached: u64,
}

struct SiteState {
    now: i64,
    /// The time of the site's latest change.
    changed: u64,
    shares: Vec<Share>,
}

/// What a site held at the peak of one of its groups. It is saved only when the site changes after
/// that peak, so a new peak costs nothing.
struct Share {
    /// The index of the group.
    group: usize,
    saved: i64,
}

impl Peaks {
    /// Adds `bytes` to what a site holds. `groups` is called once for each site.
    pub fn change(&mut self, site: SiteId, bytes: i64, groups: impl FnOnce() -> Vec<Group>) {
        let state = self.sites.entry(site).or_insert_with(|| {
            let share = |group| {
                let index = *self.group_indices.entry(group).or_insert(self.groups.len());
                self.groups.resize_with(self.group_indices.len(), GroupPeak::default);
                Share { group: index, saved: 0 }
            };
            SiteState { now: 0, changed: 0, shares: groups().into_iter().map(share).collect() }
        });
        self.clock += 1;
        for share in &mut state.shares {
            let peak = &mut self.groups[share.group];
            if state.changed <= peak.reached {
                share.saved = state.now;
            }
            peak.now = peak.now.wrapping_add(bytes);
            if peak.now > peak.highest {
                peak.highest = peak.now;
                peak.reached = self.clock;
            }
        }
        state.now = state.now.wrapping_add(bytes);
        state.changed = self.clock;
    }

    /// Returns the most that each group held above its start, and the sites that held it.
    pub fn finish(self) -> impl Iterator<Item = (Group, Weight)> {
        let weight = |peak: &GroupPeak| Weight { total: peak.highest as f64, shares: Vec::new() };
        let mut weights: Vec<Weight> = self.groups.iter().map(weight).collect();
        for (site, state) in self.sites {
            for Share { group, saved } in state.shares {
                let held =
                    if state.changed <= self.groups[group].reached { state.now } else { saved };
                if held != 0 {
                    weights[group].shares.push((site, held as f64));
                }
            }
        }
        let groups = self.group_indices.into_iter();
        groups
            .map(move |(group, index)| (group, std::mem::take(&mut weights[index])))
            .filter(|(_, weight)| weight.total > 0.0)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    fn peaks(changes: &[(u32, i64)]) -> BTreeMap<Group, Weight> {
        let mut peaks = Peaks::default();
        for &(site, bytes) in changes {
            peaks
                .change(SiteId(site), bytes, || vec![Group::Whole, Group::Type(site as usize % 2)]);
        }
        peaks.finish().collect()
    }

    #[test]
    fn maxima_do_not_add() {
        let peaks = peaks(&[(0, 100), (0, -100), (2, 30), (1, 80), (2, -30), (1, 5), (3, 10)]);
        assert_eq!(peaks[&Group::Whole].total, 110.0);
        assert_eq!(peaks[&Group::Whole].heaviest(), [(SiteId(1), 80.0), (SiteId(2), 30.0)]);
        assert_eq!(peaks[&Group::Type(0)].heaviest(), [(SiteId(0), 100.0)]);
        assert_eq!(peaks[&Group::Type(1)].total, 95.0);
    }

    #[test]
    fn replacing_an_older_block_is_no_peak() {
        assert!(peaks(&[(0, -64), (0, 64)]).is_empty());
    }
}
