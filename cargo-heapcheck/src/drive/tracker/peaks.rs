//! Replays allocations and releases to find each group's peak. Maxima do not add, so every group
//! needs a running sum of its own.

use rustc_hash::FxHashMap;

use crate::model::sample::{Group, Weight};
use crate::model::units::SiteId;

#[derive(Default)]
pub struct Peaks {
    /// Counts the changes.
    clock: u64,
    groups: Vec<GroupPeak>,
    group_indices: FxHashMap<Group, usize>,
    sites: FxHashMap<SiteId, SiteState>,
}

#[derive(Default)]
struct GroupPeak {
    now: i64,
    highest: i64,
    reached: u64,
}

struct SiteState {
    now: i64,
    changed: u64,
    /// Each group's index, and what the site held at that group's peak. That is saved only when
    /// the site changes afterwards, so a new peak costs nothing.
    shares: Vec<(usize, i64)>,
}

impl Peaks {
    /// `groups` is asked once for each site.
    pub fn change(&mut self, site: SiteId, bytes: i64, groups: impl FnOnce() -> Vec<Group>) {
        let state = self.sites.entry(site).or_insert_with(|| {
            let share = |group| {
                let index = *self.group_indices.entry(group).or_insert(self.groups.len());
                self.groups.resize_with(self.group_indices.len(), GroupPeak::default);
                (index, 0)
            };
            SiteState { now: 0, changed: 0, shares: groups().into_iter().map(share).collect() }
        });
        self.clock += 1;
        for (index, share) in &mut state.shares {
            let peak = &mut self.groups[*index];
            if state.changed <= peak.reached {
                *share = state.now;
            }
            peak.now = peak.now.wrapping_add(bytes);
            if peak.now > peak.highest {
                (peak.highest, peak.reached) = (peak.now, self.clock);
            }
        }
        (state.now, state.changed) = (state.now.wrapping_add(bytes), self.clock);
    }

    /// The most that each group held above its start, and who held it.
    pub fn finish(self) -> impl Iterator<Item = (Group, Weight)> {
        let weight = |peak: &GroupPeak| Weight { total: peak.highest as f64, shares: Vec::new() };
        let mut weights: Vec<Weight> = self.groups.iter().map(weight).collect();
        for (site, state) in self.sites {
            for (index, saved) in state.shares {
                let share =
                    if state.changed <= self.groups[index].reached { state.now } else { saved };
                weights[index].shares.extend((share != 0).then_some((site, share as f64)));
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
