//! Reads live blocks from a ledger's block table: all of them, or what changed since the last look.
//!
//! The table is the only record of what is live. The tracer keeps no running sums, which makes a
//! release one store, and leaves nothing half-updated when a process is killed.

#![forbid(unsafe_code)]

use std::collections::BTreeMap;
use std::collections::hash_map::Entry;
use std::sync::atomic::Ordering::{Acquire, Relaxed};

use heapcheck_tracer::ledger::{EventKind, Page, PageKind, Reader, Site, slot};
use rustc_hash::FxHashMap;

use super::events::{self, Event};
use super::ledger::Ledger;
use super::sites::{Call, CallTree, Sites};
use crate::model::error::MeasureError;
use crate::model::units::{Amount, SiteId};

/// A page's slots, with the two spare ones, two to a word.
type Words = [u64; slot::PER_PAGE / 2 + 1];

const EMPTY: Words = [0; _];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Block {
    pub address: u64,
    pub size: u64,
    /// The ledger's own number for its site, which is one thread's.
    pub ledger_site: u32,
}

pub struct Heap {
    pub ledger: Ledger,
    sites: Sites,
    /// Each block page as [`Heap::changes`] last saw it, by its index.
    seen: FxHashMap<usize, Box<Words>>,
    /// What [`Heap::new_allocations`] has given so far.
    counted: BTreeMap<SiteId, Amount>,
    /// The changes after the first, by the ledger's own sites. `None` before that.
    gains: Option<FxHashMap<u32, Amount>>,
}

impl Heap {
    pub fn new(ledger: Ledger, stacks: &CallTree) -> Self {
        Self {
            ledger,
            sites: Sites::among(stacks),
            seen: FxHashMap::default(),
            counted: BTreeMap::new(),
            gains: None,
        }
    }

    pub fn calls(&self, site: SiteId) -> Vec<Call> {
        self.sites.stacks.calls(site)
    }

    /// Takes the events that are waiting, as each site's changes in bytes, in order.
    pub fn take_events(&mut self, has_ended: bool) -> Result<Vec<(SiteId, i64)>, MeasureError> {
        let change = |event: Event| {
            let bytes = event.size as i64;
            (SiteId(event.site), if event.kind == EventKind::Acquired { bytes } else { -bytes })
        };
        let mut events = Vec::from_iter(
            events::take(&self.ledger, Reader::Judge, has_ended).into_iter().map(change),
        );
        self.ledger.catch_up()?;
        self.merge_sites(events.iter_mut().map(|(site, _)| site))?;
        Ok(events)
    }

    /// Discards the events that are waiting, and tells whether there were any.
    pub fn skip_events(&self) -> bool {
        !events::take(&self.ledger, Reader::Judge, false).is_empty()
    }

    /// Since the process began.
    pub fn allocation_count(&mut self) -> Result<u64, MeasureError> {
        self.ledger.catch_up()?;
        let sites = self.ledger.pages().iter().flat_map(Page::finished::<Site>);
        Ok(sites.fold(0, |sum, site| sum.wrapping_add(site.allocations.load(Relaxed))))
    }

    pub fn site_of(&mut self, ledger_site: u32) -> Result<SiteId, MeasureError> {
        self.sites.resolve(self.ledger.pages(), ledger_site)
    }

    pub fn site_of_node(&mut self, node: u32) -> Result<SiteId, MeasureError> {
        self.sites.of_node(self.ledger.pages(), node)
    }

    /// What [`Heap::changes`] has given after its first call, by site and by the ids of its labels.
    pub fn gains_by_labels(&mut self) -> Result<Vec<(SiteId, [u32; 2], Amount)>, MeasureError> {
        let (pages, gains) = (self.ledger.pages(), self.gains.iter().flatten());
        let labelled = |(&site, &gain)| {
            Ok((self.sites.resolve(pages, site)?, self.sites.labels(pages, site)?, gain))
        };
        gains.filter(|(_, gain)| gain.bytes != 0).map(labelled).collect()
    }

    /// Replaces the ledger's own numbers by sites.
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

    /// In the order of their addresses, but for those that `Traced` reports.
    pub fn each_block(&mut self, mut visit: impl FnMut(Block)) -> Result<(), MeasureError> {
        self.ledger.catch_up()?;
        let mut pages = Vec::from_iter(
            block_pages(&self.ledger).map(|(_, page)| (page.base.load(Relaxed), page)),
        );
        pages.sort_by_key(|&(base, _)| base);
        for (base, page) in pages {
            let granule = page.count.load(Relaxed).clamp(1, 16);
            let words = read(page);
            for position in differing(&EMPTY, &words) {
                if let Some(block) = decode(&words, position) {
                    let offset =
                        (position as u64 * 2 + u64::from(block.upper_half)) << (granule - 1);
                    visit(Block {
                        // Whatever the ledger says, its end can be computed.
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

    /// What is live at each site that has a block.
    pub fn live(&mut self) -> Result<BTreeMap<SiteId, Amount>, MeasureError> {
        let mut sums: FxHashMap<u32, Amount> = FxHashMap::default();
        self.each_block(|block| {
            *sums.entry(block.ledger_site).or_default() += Amount::block(block.size)
        })?;
        self.by_site(sums)
    }

    /// What each site has allocated since the process began.
    pub fn allocated(&mut self) -> Result<BTreeMap<SiteId, Amount>, MeasureError> {
        self.ledger.catch_up()?;
        let sites = self.ledger.pages().iter().flat_map(Page::finished::<Site>);
        let amount = |site: &Site| Amount {
            bytes: site.allocated.load(Relaxed) as i64,
            blocks: site.allocations.load(Relaxed) as i64,
        };
        let sums = sites.map(|site| (site.id.load(Relaxed), amount(site))).collect();
        self.ledger.catch_up()?;
        self.by_site(sums)
    }

    /// What each site has allocated since the last call.
    pub fn new_allocations(&mut self) -> Result<BTreeMap<SiteId, Amount>, MeasureError> {
        let now = self.allocated()?;
        let since = |(&site, &amount): (&SiteId, &Amount)| {
            (site, amount - self.counted.get(&site).copied().unwrap_or_default())
        };
        let new = now.iter().map(since).filter(|(_, amount)| amount.blocks > 0).collect();
        self.counted = now;
        Ok(new)
    }

    /// Has the next [`Heap::changes`] give all that is live, and discards what came before.
    pub fn start_afresh(&mut self) -> Result<(), MeasureError> {
        self.seen.clear();
        self.gains = None;
        self.skip_events();
        self.new_allocations().map(drop)
    }

    /// The sites whose live amount differs from that at the last call.
    pub fn changes(&mut self) -> Result<BTreeMap<SiteId, Amount>, MeasureError> {
        self.ledger.catch_up()?;
        let mut sums: FxHashMap<u32, Amount> = FxHashMap::default();
        for (index, page) in block_pages(&self.ledger) {
            let seen = self.seen.entry(index).or_insert_with(|| Box::new(EMPTY));
            if page.body.iter().zip(seen.iter()).all(|(word, &seen)| word.load(Relaxed) == seen) {
                continue;
            }
            let words = read(page);
            for position in differing(seen, &words) {
                if let Some(block) = decode(seen, position) {
                    *sums.entry(block.site).or_default() +=
                        Amount::default() - Amount::block(block.size);
                }
                if let Some(block) = decode(&words, position) {
                    *sums.entry(block.site).or_default() += Amount::block(block.size);
                }
            }
            **seen = words;
        }
        match &mut self.gains {
            Some(gains) => {
                sums.iter().for_each(|(&site, &change)| *gains.entry(site).or_default() += change)
            }
            none => *none = Some(FxHashMap::default()),
        }
        self.ledger.catch_up()?;
        self.by_site(sums)
    }

    fn by_site(
        &mut self,
        sums: FxHashMap<u32, Amount>,
    ) -> Result<BTreeMap<SiteId, Amount>, MeasureError> {
        self.ledger.validate()?;
        let mut sites: BTreeMap<SiteId, Amount> = BTreeMap::new();
        // In the order in which they first allocated, so that the sites' numbers tell that too.
        let sums = BTreeMap::from_iter(
            sums.into_iter().filter(|(_, amount)| *amount != Amount::default()),
        );
        for (ledger_site, amount) in sums {
            *sites.entry(self.sites.resolve(self.ledger.pages(), ledger_site)?).or_default() +=
                amount;
        }
        sites.retain(|_, amount| *amount != Amount::default());
        Ok(sites)
    }
}

fn block_pages(ledger: &Ledger) -> impl Iterator<Item = (usize, &Page)> {
    ledger
        .pages()
        .iter()
        .enumerate()
        .filter(|(_, page)| page.kind.load(Acquire) == PageKind::Blocks as u32)
}

fn read(page: &Page) -> Words {
    std::array::from_fn(|index| page.body[index].load(Acquire))
}

/// The slots at which a block may differ: those of a changed word, and of the word before it,
/// whose size may overflow into it.
fn differing<'a>(old: &'a Words, new: &'a Words) -> impl Iterator<Item = usize> + 'a {
    let words = (0..slot::PER_PAGE / 2)
        .filter(|&word| old[word] != new[word] || old[word + 1] != new[word + 1]);
    words.flat_map(|word| [word * 2, word * 2 + 1])
}

fn decode(words: &Words, position: usize) -> Option<slot::Block> {
    let slot = |position: usize| (words[position / 2] >> (position % 2 * 32)) as u32;
    slot::Block::decode([slot(position), slot(position + 1), slot(position + 2)])
}
