//! What the checks of one command share, and what the measurement of one check has at hand.

use std::cell::Cell;
use std::rc::Rc;
use std::time::{Duration, Instant};

use super::scratch::Scratch;
use crate::judge::progress::Policy;
use crate::model::doctest;
use crate::model::error::MeasureError;
use crate::model::idle::IdleProbe;
use crate::model::note::ProcessName;
use crate::model::stack::Stack;
use crate::model::stacks::Stacks;
use crate::model::units::SiteId;
use crate::observe::sink::LedgerSink;
use crate::observe::sites::CallTree;
use crate::observe::symbols::Symbols;
use crate::os::job_slots::JobSlots;
use crate::os::memory_limit;

pub struct Session<'a> {
    pub scratch: &'a Scratch,
    pub symbols: &'a Symbols,
    /// They limit how many tests work at once. A test that mostly sleeps releases its own.
    pub slots: JobSlots,
    /// There is none in a build without the `probe` feature.
    pub idle_probe: Option<&'a dyn IdleProbe>,
    /// The bytes of memory that the machine, or its container, has.
    pub memory: u64,
    /// The bytes that each test may gain while others do. To gain more it must hold the one slot
    /// for large tests, so that together they stay within the memory.
    pub(super) memory_share: i64,
    pub(super) slot_for_large: JobSlots,
}

/// How many checks may work at once, and how many may be under way, sleeping ones included.
#[derive(Clone, Copy)]
pub struct Concurrency {
    pub working: usize,
    pub started: usize,
}

impl<'a> Session<'a> {
    pub fn new(
        scratch: &'a Scratch,
        symbols: &'a Symbols,
        concurrency: Concurrency,
        idle_probe: Option<&'a dyn IdleProbe>,
    ) -> Self {
        let memory = memory_limit::bytes();
        Self {
            scratch,
            symbols,
            slots: JobSlots::new(concurrency.working),
            idle_probe,
            memory,
            memory_share: (memory / 4 / concurrency.started as u64) as i64,
            slot_for_large: JobSlots::new(1),
        }
    }
}

/// Something that happens during a measurement, and that a user may like to see.
pub enum Event {
    /// A test, or a section of it, has printed this in its first iteration.
    Output(String),
    /// A loop has finished a step.
    Step,
    /// A run is likely to end in this error, by what its program has done so far.
    Unmeasurable(MeasureError),
    /// A run waits, up to `limit`, for processes that outlive its first.
    Waiting { limit: Duration, stragglers: Vec<ProcessName> },
}

/// All that one measurement of one check needs. It also knows the stacks of that measurement's sites.
pub struct Context<'a> {
    pub(super) session: &'a Session<'a>,
    pub(super) policy: &'a Policy<'a>,
    /// The recorder, if the check is recorded.
    pub(super) sink: Option<Rc<dyn LedgerSink>>,
    pub(super) notify: &'a dyn Fn(Event),
    /// The stacks of all the check's processes.
    pub(super) calls: CallTree,
    /// The name of the check's test, if that is a doctest.
    pub doctest: Option<&'a str>,
    waited: Cell<Duration>,
}

impl<'a> Context<'a> {
    pub fn new(
        session: &'a Session<'a>,
        policy: &'a Policy<'a>,
        sink: Option<Rc<dyn LedgerSink>>,
        notify: &'a dyn Fn(Event),
    ) -> Self {
        Self {
            session,
            policy,
            sink,
            notify,
            calls: CallTree::default(),
            doctest: None,
            waited: Cell::default(),
        }
    }

    /// Whether a site's stack has a wanted function, to judge by the symbol tables alone.
    pub fn has_function(&self, site: SiteId, is_wanted: impl Fn(&str) -> bool) -> bool {
        let calls = self.calls.calls(site);
        calls
            .iter()
            .filter_map(|call| self.session.symbols.function(call))
            .any(|name| is_wanted(&name))
    }

    /// Returns how long the check has waited for its turn.
    pub fn waited(&self) -> Duration {
        self.waited.get()
    }

    /// Waits for one of some slots, unless the check holds one.
    pub(super) fn acquire(&self, slots: &JobSlots) {
        let start = Instant::now();
        slots.acquire();
        self.waited.set(self.waited.get() + start.elapsed());
    }
}

impl Stacks for Context<'_> {
    fn stack(&self, site: SiteId) -> Stack {
        let mut stack = self.session.symbols.stack(&self.calls.calls(site));
        if let Some(name) = self.doctest {
            doctest::name_frames(&mut stack, name);
        }
        stack
    }
}
