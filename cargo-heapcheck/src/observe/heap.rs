//! Reads live blocks from a ledger's block table: all of them, or what has changed since the last
//! time.
//!
//! The table is the only record of what is live. The tracer keeps no running sums, which makes a
//! release one store, and leaves nothing half-updated when a process is killed.

#![forbid(unsafe_code)]

use std::collections::BTreeMap;
use std::collections::hash_map::Entry;
use std::sync::atomic::Ordering::{Acquire, Relaxed};

use heapcheck_tracer::ledger::{EventKind, Page, PageKind, Reader, Site, slot};
use rustc_hash::FxHashMap;

use super::births::Births;
use super::events;
use super::events::Event;
use super::ledger::{LabelIds, Ledger};
use super::sites::{Call, CallTree, Sites};
use crate::model::course::{Change, ChangeKind};
use crate::model::error::MeasureError;
use crate::model::units::{Amount, Iteration, SiteId};

/// A copy of a page's slots, two to a word, including its two spare slots.
type PageWords = [u64; slot::PER_PAGE / 2 + 1];

const EMPTY_PAGE: PageWords = [0; size_of::<PageWords>() / 8];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Block {
    pub address: u64,
    pub size: u64,
    /// The ledger's own number for its site, which is one thread's.
    pub ledger_site: u32,
}

/// What has been allocated at each of a ledger's own sites.
#[derive(Default)]
pub struct Allocated(FxHashMap<u32, Amount>);

impl Allocated {
    pub fn total(&self) -> Amount {
        self.0.values().copied().sum()
    }

    #[cfg(feature = "recording")]
    pub fn into_sites(self) -> impl Iterator<Item = (u32, Amount)> {
        self.0.into_iter()
    }

    /// Returns what has been added since an `earlier` reading.
    pub fn since(mut self, earlier: &Self) -> Self {
        for (site, amount) in &mut self.0 {
            *amount = *amount - earlier.0.get(site).copied().unwrap_or_default();
        }
        self
    }
}

/// The blocks and sites of one process, as its ledger has them.
pub struct Heap {
    pub ledger: Ledger,
    sites: Sites,
    /// Each block page as [`Heap::changes`] last saw it, by its index.
    seen: FxHashMap<usize, Box<PageWords>>,
    /// What each site had allocated at the last call of [`Heap::new_allocations`].
    allocated_before: BTreeMap<SiteId, Amount>,
    /// The sum of all changes after the first, by the ledger's own sites. It is `None` before the
    /// first.
    gains: Option<FxHashMap<u32, Amount>>,
    births: Option<Births>,
}

impl Heap {
    /// Reads a ledger, whose sites are to be merged into `stacks`.
    pub fn new(ledger: Ledger, stacks: &CallTree) -> Self {
        Self {
            ledger,
            sites: Sites::new(stacks),
            seen: FxHashMap::default(),
            allocated_before: BTreeMap::new(),
            gains: None,
            births: None,
        }
    }

    /// Has [`Heap::changes`] note when blocks appear, with its next call as the first iteration.
    pub fn note_births(&mut self) {
        self.births = Some(Births::default());
    }

    /// Returns, for each site with live blocks from after the first iteration, the earliest
    /// iteration that one of them is from.
    pub fn oldest_births(&mut self) -> Result<BTreeMap<SiteId, Iteration>, MeasureError> {
        let mut by_ledger_site = BTreeMap::new();
        for (page, position, birth) in self.births.iter().flat_map(Births::slots) {
            if let Some(block) = self.seen.get(&page).and_then(|seen| decode(seen, position)) {
                let oldest = by_ledger_site.entry(block.site).or_insert(birth);
                *oldest = birth.min(*oldest);
            }
        }
        let mut by_site = BTreeMap::new();
        for (ledger_site, birth) in by_ledger_site {
            let oldest = by_site.entry(self.site_of(ledger_site)?).or_insert(birth);
            *oldest = birth.min(*oldest);
        }
        Ok(by_site)
    }

    /// Lists a site's calls, innermost first.
    pub fn calls(&self, site: SiteId) -> Vec<Call> {
        self.sites.stacks.calls(site)
    }

    /// Takes the events that are waiting, in order.
    pub fn take_events(&mut self, has_ended: bool) -> Result<Vec<Change>, MeasureError> {
        let events = events::take(&self.ledger, Reader::Judge, has_ended);
        self.ledger.catch_up()?;
        let mut changes = Vec::with_capacity(events.len());
        for Event { kind: event, thread, site, address, size, .. } in events {
            let kind = match event {
                EventKind::Acquired | EventKind::Opened => ChangeKind::Acquired,
                EventKind::Moving => ChangeKind::Moving,
                EventKind::Released | EventKind::Closed => ChangeKind::Released,
                EventKind::Snapshot | EventKind::Exiting => continue,
            };
            let mut change =
                Change { kind, site: SiteId(site), thread, address, size, resource: None };
            if let EventKind::Opened | EventKind::Closed = event {
                (change.site, change.size) = (self.site_of_node(site)?, 1);
                change.resource = Some(size as u8);
            }
            changes.push(change);
        }
        let of_blocks = changes.iter_mut().filter(|change| change.resource.is_none());
        self.merge_sites(of_blocks.map(|change| &mut change.site))?;
        Ok(changes)
    }

    /// Discards the events that are waiting, and returns whether there were any.
    pub fn skip_events(&self) -> bool {
        !events::take(&self.ledger, Reader::Judge, false).is_empty()
    }

    /// Counts the allocations since the process began.
    pub fn allocation_count(&mut self) -> Result<u64, MeasureError> {
        self.ledger.catch_up()?;
        let sites = self.ledger.pages().iter().flat_map(Page::finished::<Site>);
        Ok(sites.fold(0, |sum, site| sum.wrapping_add(site.allocations.load(Relaxed))))
    }

    /// Returns the merged site for one of the ledger's own sites.
    pub fn site_of(&mut self, ledger_site: u32) -> Result<SiteId, MeasureError> {
        self.sites.resolve(self.ledger.pages(), ledger_site)
    }

    /// Returns the site whose innermost frame is a node of the ledger.
    pub fn site_of_node(&mut self, node: u32) -> Result<SiteId, MeasureError> {
        self.sites.of_node(self.ledger.pages(), node)
    }

    /// Sums what [`Heap::changes`] has returned after its first call, by site and by labels.
    pub fn gains_by_labels(&mut self) -> Result<Vec<(SiteId, LabelIds, Amount)>, MeasureError> {
        let pages = self.ledger.pages();
        let mut labelled = Vec::new();
        for (&ledger_site, &gain) in self.gains.iter().flatten() {
            if gain.bytes != 0 {
                let site = self.sites.resolve(pages, ledger_site)?;
                labelled.push((site, self.sites.labels(pages, ledger_site)?, gain));
            }
        }
        Ok(labelled)
    }

    /// Replaces the ledger's own numbers for sites by the ids of the merged sites.
    pub fn merge_sites<'a>(
        &mut self,
        sites: impl Iterator<Item = &'a mut SiteId>,
    ) -> Result<(), MeasureError> {
        let mut known: FxHashMap<SiteId, SiteId> = FxHashMap::default();
        for site in sites {
            *site = match known.entry(*site) {
                Entry::Occupied(merged) => *merged.get(),
                Entry::Vacant(new) => *new.insert(self.sites.resolve(self.ledger.pages(), site.0)?),
            };
        }
        Ok(())
    }

    /// Visits the live blocks in the order of their addresses. Those that `Traced` reports are in a
    /// second table, and may be out of that order.
    pub fn each_block(&mut self, mut visit: impl FnMut(Block)) -> Result<(), MeasureError> {
        self.ledger.catch_up()?;
        let mut pages = Vec::from_iter(
            block_pages(&self.ledger).map(|(_, page)| (page.base.load(Relaxed), page)),
        );
        pages.sort_by_key(|&(base, _)| base);
        for (base, page) in pages.into_iter().filter(|(_, page)| !is_empty(page)) {
            let granule_bits = page.count.load(Relaxed).min(16);
            let words = copy_page(page);
            for position in changed_slots(&EMPTY_PAGE, &words) {
                if let Some(block) = decode(&words, position) {
                    let offset =
                        (position as u64 * 2 + u64::from(block.upper_half)) << granule_bits >> 1;
                    visit(Block {
                        // Whatever the ledger says, the address plus the size cannot overflow.
                        address: base.wrapping_add(offset) % (1 << 48),
                        size: block.size,
                        ledger_site: block.site,
                    });
                }
            }
        }
        // A running process may have added the sites of those blocks meanwhile.
        self.ledger.catch_up()
    }

    /// Sums the live blocks of each site that has any.
    pub fn live(&mut self) -> Result<BTreeMap<SiteId, Amount>, MeasureError> {
        let mut sums: FxHashMap<u32, Amount> = FxHashMap::default();
        self.each_block(|block| {
            *sums.entry(block.ledger_site).or_default() += Amount::block(block.size)
        })?;
        self.by_site(sums)
    }

    /// Returns whether more than `limit` sites have live blocks. It merges none, since that takes
    /// seconds for each million.
    pub fn has_more_live_sites_than(&mut self, limit: usize) -> Result<bool, MeasureError> {
        self.ledger.validate()?;
        if self.ledger.header().site_ids.load(Relaxed) as usize <= limit {
            return Ok(false);
        }
        let mut is_live = vec![false; slot::MAX_SITE as usize + 1];
        self.each_block(|block| is_live[block.ledger_site as usize] = true)?;
        let live = (0..).zip(is_live).filter(|&(_, is_live)| is_live).map(|(site, _)| site);
        self.sites.are_more_than(self.ledger.pages(), live, limit)
    }

    /// Returns what each site has allocated since the process began.
    pub fn allocated(&mut self) -> Result<BTreeMap<SiteId, Amount>, MeasureError> {
        let allocated = self.allocated_by_thread()?;
        self.merged(allocated)
    }

    /// Returns the same by the ledger's own sites, which takes no look at their stacks.
    pub fn allocated_by_thread(&mut self) -> Result<Allocated, MeasureError> {
        self.ledger.catch_up()?;
        let sites = self.ledger.pages().iter().flat_map(Page::finished::<Site>);
        let amount = |site: &Site| Amount {
            bytes: site.allocated.load(Relaxed) as i64,
            blocks: site.allocations.load(Relaxed) as i64,
        };
        let sums = sites.map(|site| (site.id.load(Relaxed), amount(site))).collect();
        self.ledger.catch_up()?;
        Ok(Allocated(sums))
    }

    /// Adds up the ledger's sites that have the same stack.
    pub fn merged(
        &mut self,
        allocated: Allocated,
    ) -> Result<BTreeMap<SiteId, Amount>, MeasureError> {
        self.by_site(allocated.0)
    }

    /// Returns what each site has allocated since the last call.
    pub fn new_allocations(&mut self) -> Result<BTreeMap<SiteId, Amount>, MeasureError> {
        let now = self.allocated()?;
        let mut new = BTreeMap::new();
        for (&site, &amount) in &now {
            let since = amount - self.allocated_before.get(&site).copied().unwrap_or_default();
            if since.blocks > 0 {
                new.insert(site, since);
            }
        }
        self.allocated_before = now;
        Ok(new)
    }

    /// Discards all that came before, so that the next [`Heap::changes`] returns all that is live.
    pub fn start_afresh(&mut self) -> Result<(), MeasureError> {
        self.seen.clear();
        self.gains = None;
        self.skip_events();
        self.new_allocations()?;
        Ok(())
    }

    /// Returns how each site's live amount has changed since the last call, where it has.
    pub fn changes(&mut self) -> Result<BTreeMap<SiteId, Amount>, MeasureError> {
        self.ledger.catch_up()?;
        let mut sums: FxHashMap<u32, Amount> = FxHashMap::default();
        if let Some(births) = &mut self.births {
            births.next_iteration();
        }
        for (index, page) in block_pages(&self.ledger) {
            let seen = self.seen.entry(index).or_insert_with(|| Box::new(EMPTY_PAGE));
            if page.body.iter().zip(seen.iter()).all(|(word, &seen)| word.load(Relaxed) == seen) {
                continue;
            }
            let words = copy_page(page);
            for position in changed_slots(seen, &words) {
                let (before, now) = (decode(seen, position), decode(&words, position));
                if before == now {
                    continue;
                }
                if let Some(block) = before {
                    let released = Amount::default() - Amount::block(block.size);
                    *sums.entry(block.site).or_default() += released;
                }
                if let Some(block) = now {
                    *sums.entry(block.site).or_default() += Amount::block(block.size);
                    if let Some(births) = &mut self.births {
                        births.note(index, position);
                    }
                }
            }
            **seen = words;
        }
        self.add_gains(&sums);
        self.ledger.catch_up()?;
        self.by_site(sums)
    }

    /// Adds changes to the gains, unless they are the first, which hold all that is live.
    fn add_gains(&mut self, changes: &FxHashMap<u32, Amount>) {
        let Some(gains) = &mut self.gains else {
            self.gains = Some(FxHashMap::default());
            return;
        };
        for (&ledger_site, &change) in changes {
            *gains.entry(ledger_site).or_default() += change;
        }
    }

    /// Turns sums by the ledger's sites into sums by merged sites, and leaves out those of zero.
    fn by_site(
        &mut self,
        sums: FxHashMap<u32, Amount>,
    ) -> Result<BTreeMap<SiteId, Amount>, MeasureError> {
        self.ledger.validate()?;
        // Sites are merged in the order in which they first allocated, so their ids tell that too.
        let ordered = BTreeMap::from_iter(
            sums.into_iter().filter(|(_, amount)| *amount != Amount::default()),
        );
        let mut sites: BTreeMap<SiteId, Amount> = BTreeMap::new();
        for (ledger_site, amount) in ordered {
            *sites.entry(self.site_of(ledger_site)?).or_default() += amount;
        }
        sites.retain(|_, amount| *amount != Amount::default());
        Ok(sites)
    }
}

/// Lists the pages of the block table, each with its index among all pages.
fn block_pages(ledger: &Ledger) -> impl Iterator<Item = (usize, &Page)> {
    ledger
        .pages()
        .iter()
        .enumerate()
        .filter(|(_, page)| page.kind.load(Acquire) == PageKind::Blocks as u32)
}

fn is_empty(page: &Page) -> bool {
    page.body[..EMPTY_PAGE.len()].iter().all(|word| word.load(Relaxed) == 0)
}

fn copy_page(page: &Page) -> PageWords {
    std::array::from_fn(|index| page.body[index].load(Acquire))
}

/// Lists the slots at which a block may differ: those of a changed word, and those of the word
/// before it, whose size may overflow into it.
fn changed_slots<'a>(old: &'a PageWords, new: &'a PageWords) -> impl Iterator<Item = usize> + 'a {
    let words = (0..slot::PER_PAGE / 2)
        .filter(|&word| old[word] != new[word] || old[word + 1] != new[word + 1]);
    words.flat_map(|word| [word * 2, word * 2 + 1])
}

/// Decodes the block that starts at a slot, if one does.
fn decode(words: &PageWords, position: usize) -> Option<slot::Block> {
    let slot = |position: usize| (words[position / 2] >> (position % 2 * 32)) as u32;
    slot::Block::decode([slot(position), slot(position + 1), slot(position + 2)])
}
