//! Describes what a scan has found: which blocks are reachable and through what, and which are
//! lost.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::pointer::Pointer;
use super::process_report::Tasks;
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

/// What a recording keeps of a scan, for one site.
#[derive(Clone, Debug)]
pub struct Holding {
    /// The main path to its reachable blocks, in short.
    pub path: Vec<String>,
    pub is_approximate: bool,
    /// The bytes of its lost blocks.
    pub lost: i64,
}

/// One way in which a site's blocks are held.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Path {
    /// The name of what holds the path's first pointer.
    pub root: Arc<str>,
    /// The links from the root to the block that points to the site's. A list or a tree is one
    /// link.
    pub through: Vec<Link>,
    /// The pointer in the root, and then the one in each link.
    pub pointers: Vec<Arc<Pointer>>,
    /// Whether some word on the way only looks like a pointer.
    pub is_approximate: bool,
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
    /// The sites on the shortest way from a retainer back to itself, each with its pointer to the
    /// next. It is empty if there is no such way.
    pub cycle: Vec<(SiteId, Arc<Pointer>)>,
    /// The sites with a block that, read as an `Rc`, counts more references than there are
    /// pointers.
    pub overcounted: Vec<SiteId>,
}

/// Why a task is not going to end.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Stuck {
    /// Nothing that can run has a waker for it.
    ForEver,
    /// Only its own timers wake it, and all else that it shared anything with is gone.
    Orphaned,
}

/// The reachable and the lost blocks of a process, by site.
#[derive(Clone, Debug, Default)]
pub struct Reach {
    pub reachable: BTreeMap<SiteId, Amount>,
    pub lost: BTreeMap<SiteId, Amount>,
    /// Each reachable site's heaviest paths.
    pub paths: BTreeMap<SiteId, Vec<Path>>,
    pub losses: Vec<Loss>,
    /// The cycles that keep themselves alive, and to which a weak reference or the like still leads.
    pub reachable_cycles: Vec<Loss>,
    /// The bytes that hold elements, at each site whose blocks are the buffers of containers.
    pub used: BTreeMap<SiteId, u64>,
    /// What the blocks are doing, at each site whose blocks are tasks.
    pub tasks: BTreeMap<SiteId, Vec<Tasks>>,
    /// Those of the tasks that are stuck.
    pub stuck: BTreeMap<(SiteId, Stuck), Vec<Tasks>>,
    /// Whether the debug info has lines, and no types.
    pub lacks_types: bool,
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
        self.lacks_types |= other.lacks_types;
        self.reachable_cycles.extend(other.reachable_cycles);
        for (site, bytes) in other.used {
            *self.used.entry(site).or_default() += bytes;
        }
        for (site, all) in other.tasks {
            all.into_iter().for_each(|tasks| tasks.add_to(self.tasks.entry(site).or_default()));
        }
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
