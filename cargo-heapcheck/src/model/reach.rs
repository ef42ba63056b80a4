//! Describes what a scan has found: which blocks are reachable and through what, and which are
//! lost.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::units::{Amount, SiteId};

/// One block on a path from a root.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Link {
    /// A block from this site.
    Site(SiteId),
    /// A block from before a fork.
    Inherited,
    /// The middle of a very long path.
    Omitted,
}

/// One way in which a site's blocks are held.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Path {
    /// The name of what holds the path's first pointer.
    pub root: Arc<str>,
    /// The links from the root to the block that points to the site's. A list or a tree is one
    /// link.
    pub through: Vec<Link>,
    /// How much of the site is held in this way.
    pub amount: Amount,
}

/// The lost blocks whose retainers come from one site. A retainer is a lost block that holds the
/// others, and that no lost block outside its own cycle points to.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Loss {
    /// The site of the retainers.
    pub retainer: SiteId,
    /// The lost amount at each site, including the retainers' own.
    pub sites: BTreeMap<SiteId, Amount>,
    /// The sites on the shortest way from a retainer back to itself. It is empty if there is no
    /// such way.
    pub cycle: Vec<SiteId>,
    /// The sites with a block that, read as an `Rc`, counts more references than there are
    /// pointers.
    pub overcounted: Vec<SiteId>,
}

/// The reachable and the lost blocks of a process, by site.
#[derive(Clone, Debug, Default)]
pub struct Reach {
    pub reachable: BTreeMap<SiteId, Amount>,
    pub lost: BTreeMap<SiteId, Amount>,
    /// Each reachable site's heaviest paths.
    pub paths: BTreeMap<SiteId, Vec<Path>>,
    pub losses: Vec<Loss>,
}

impl Reach {
    /// Adds what was found in another process of the same role.
    pub fn join(&mut self, other: Self) {
        for (site, amount) in other.reachable {
            *self.reachable.entry(site).or_default() += amount;
        }
        for (site, amount) in other.lost {
            *self.lost.entry(site).or_default() += amount;
        }
        for (site, paths) in other.paths {
            self.paths.entry(site).or_default().extend(paths);
        }
        self.losses.extend(other.losses);
    }

    /// Whether the greater part of what a site has `gained` is reachable, or `None` if the scan
    /// found none of its blocks. A stale pointer can keep the newest of many lost blocks reachable.
    pub fn is_reachable(&self, site: SiteId, gained: Amount) -> Option<bool> {
        match (self.reachable.contains_key(&site), self.lost.get(&site)) {
            (true, Some(lost)) => Some(lost.weight().saturating_mul(2) < gained.weight()),
            (true, None) => Some(true),
            (false, Some(_)) => Some(false),
            (false, None) => None,
        }
    }
}
