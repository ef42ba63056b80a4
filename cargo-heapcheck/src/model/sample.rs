//! Defines the groups of sites that figures are summed over, and the figures of one iteration.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::baseline::LineName;
use super::units::{Figure, SiteId};

/// A set of sites whose figures are added up.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Group {
    /// Every site of the process.
    Whole,
    /// The sites whose type the `[[type]]` entry with this index names.
    Type(usize),
    /// The sites that one line of a baseline stands for.
    Line(Arc<LineName>),
}

/// A group's figure, and each site's part in it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Weight {
    pub total: f64,
    pub shares: Vec<(SiteId, f64)>,
}

impl Weight {
    /// Returns the positive shares, largest first.
    pub fn heaviest(&self) -> Vec<(SiteId, f64)> {
        let mut shares: Vec<_> =
            self.shares.iter().copied().filter(|&(_, value)| value > 0.0).collect();
        shares.sort_by(|(site, value), (other_site, other_value)| {
            other_value.total_cmp(value).then(site.cmp(other_site))
        });
        shares
    }
}

/// The figures of one iteration. A figure that is absent is zero.
#[derive(Clone, Debug, Default)]
pub struct Sample(pub BTreeMap<(Group, Figure), Weight>);

impl Sample {
    /// Adds a site's value to one figure of each of its groups.
    pub fn add(&mut self, groups: &[Group], figure: Figure, site: SiteId, value: f64) {
        if value == 0.0 {
            return;
        }
        for group in groups {
            let weight = self.0.entry((group.clone(), figure)).or_default();
            weight.total += value;
            weight.shares.push((site, value));
        }
    }

    /// Takes some sites out of every group's `live` figure.
    pub fn leave_out_of_live(&mut self, sites: &[SiteId]) {
        let sites = BTreeSet::from_iter(sites);
        for (_, weight) in self.0.iter_mut().filter(|((_, figure), _)| *figure == Figure::Live) {
            weight.shares.retain(|(site, _)| !sites.contains(site));
            weight.total = weight.shares.iter().map(|(_, bytes)| bytes).sum();
        }
    }

    pub fn weight(&self, group: &Group, figure: Figure) -> Option<&Weight> {
        self.0.get(&(group.clone(), figure))
    }

    pub fn total(&self, group: &Group, figure: Figure) -> f64 {
        self.weight(group, figure).map_or(0.0, |weight| weight.total)
    }

    /// Returns the sites that have a part in any figure, some of them several times.
    pub fn sites(&self) -> impl Iterator<Item = SiteId> {
        self.0.values().flat_map(|weight| &weight.shares).map(|&(site, _)| site)
    }

    /// Whether both samples have the same figures, apart from what is live at the `growing` sites.
    pub fn agrees_with(&self, other: &Self, growing: &BTreeSet<SiteId>) -> bool {
        self.totals_without(growing).eq(other.totals_without(growing))
    }

    fn totals_without(
        &self,
        growing: &BTreeSet<SiteId>,
    ) -> impl Iterator<Item = (&(Group, Figure), f64)> {
        self.0.iter().map(|(key, weight)| match key {
            (_, Figure::Live) => {
                let steady = weight.shares.iter().filter(|(site, _)| !growing.contains(site));
                (key, steady.map(|(_, bytes)| bytes).sum())
            }
            _ => (key, weight.total),
        })
    }
}
