//! What a scan has found: which blocks are reachable and through what, and which are lost.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::units::{Amount, SiteId};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Link {
    Site(SiteId),
    /// A block from before a fork.
    Inherited,
    /// The middle of a very long path.
    Omitted,
}

/// One way in which a site's blocks are held.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Path {
    pub root: Arc<str>,
    /// From the root to the block that points to them. A list or a tree is in it once.
    pub through: Vec<Link>,
    pub amount: Amount,
}

/// The lost blocks that hang on those of one site.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Loss {
    pub owner: SiteId,
    /// The owner is among them.
    pub sites: BTreeMap<SiteId, Amount>,
    /// The shortest way from an owner back to itself, if there is one.
    pub cycle: Vec<SiteId>,
    /// The sites with a block that, read as an `Rc`, counts more references than there are pointers.
    pub overcounted: Vec<SiteId>,
}

#[derive(Clone, Debug, Default)]
pub struct Reach {
    pub reachable: BTreeMap<SiteId, Amount>,
    pub lost: BTreeMap<SiteId, Amount>,
    /// Each reachable site's heaviest paths.
    pub paths: BTreeMap<SiteId, Vec<Path>>,
    pub losses: Vec<Loss>,
}

impl Reach {
    /// Adds another process of the same role.
    pub fn join(&mut self, other: Self) {
        for (ours, theirs) in [(&mut self.reachable, other.reachable), (&mut self.lost, other.lost)]
        {
            theirs.into_iter().for_each(|(site, amount)| *ours.entry(site).or_default() += amount);
        }
        other
            .paths
            .into_iter()
            .for_each(|(site, paths)| self.paths.entry(site).or_default().extend(paths));
        self.losses.extend(other.losses);
    }

    /// Whether what a site has `gained` is reachable, by its greater part. A stale pointer can keep
    /// the newest of a pile of lost blocks.
    pub fn is_reachable(&self, site: SiteId, gained: Amount) -> Option<bool> {
        match (self.reachable.contains_key(&site), self.lost.get(&site)) {
            (true, Some(lost)) => Some(lost.weight().saturating_mul(2) < gained.weight()),
            (false, None) => None,
            (is_reachable, _) => Some(is_reachable),
        }
    }
}
