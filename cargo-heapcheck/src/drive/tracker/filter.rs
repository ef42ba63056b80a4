//! Decides which of a process's sites are measured.

use rustc_hash::{FxHashMap, FxHashSet};

use crate::drive::session::Context;
use crate::model::harness::{Attribution, Harness};
use crate::model::units::SiteId;
use crate::model::{library_internals, std_internals};
use crate::observe::harness;

pub struct SiteFilter<'a> {
    context: &'a Context<'a>,
    /// What runs the process's tests, whose own sites are left out.
    harness: Option<Harness>,
    attributions: FxHashMap<SiteId, Attribution>,
    thread_records: FxHashMap<SiteId, bool>,
    rings: FxHashMap<SiteId, bool>,
    /// The sites whose blocks other threads free in their own time.
    freed_later: FxHashSet<SiteId>,
}

impl<'a> SiteFilter<'a> {
    pub fn new(context: &'a Context<'a>, harness: Option<Harness>) -> Self {
        Self {
            context,
            harness,
            attributions: FxHashMap::default(),
            thread_records: FxHashMap::default(),
            rings: FxHashMap::default(),
            freed_later: FxHashSet::default(),
        }
    }

    /// Whether a site is the doing of the code under test. Without a harness, every site is.
    pub fn is_counted(&mut self, site: SiteId) -> bool {
        let (Some(harness), context) = (self.harness, self.context) else { return true };
        let attribute =
            || harness::attribute(harness, &context.calls.calls(site), context.session.symbols);
        self.attributions.entry(site).or_insert_with(attribute).is_counted()
    }

    /// Whether a site that has been asked about was attributed like this.
    pub fn has_seen(&self, attribution: Attribution) -> bool {
        self.attributions.values().any(|&seen| seen == attribution)
    }

    /// Whether the scheduler has a say in what is allocated, as it has between a server and its
    /// clients too.
    pub fn has_threads(&self) -> bool {
        self.harness.is_none() || self.has_seen(Attribution::Threads)
    }

    pub fn bears_on_growth(&mut self, site: SiteId) -> bool {
        self.is_counted(site) && !self.freed_later.contains(&site)
    }

    /// Leaves a site out of growth from now on.
    pub fn note_freed_later(&mut self, site: SiteId) {
        self.freed_later.insert(site);
    }

    /// Whether a site makes the ring of a bounded channel.
    pub fn is_ring(&mut self, site: SiteId) -> bool {
        let makes_ring = || self.context.has_function(site, library_internals::makes_ring);
        *self.rings.entry(site).or_insert_with(makes_ring)
    }

    /// Whether a site maps the stack for signals that std gives each thread. That is no second leak
    /// beside the thread.
    pub fn is_thread_record(&mut self, site: SiteId) -> bool {
        *self.thread_records.entry(site).or_insert_with(|| {
            let calls = self.context.calls.calls(site);
            let innermost =
                calls.first().and_then(|call| self.context.session.symbols.function(call));
            innermost.is_some_and(|name| std_internals::is_record_of_threads(&name))
        })
    }
}
