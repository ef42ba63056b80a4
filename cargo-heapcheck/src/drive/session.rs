//! What the checks of one command share, and what the measurement of one check has at hand.

use std::rc::Rc;
use std::sync::{Mutex, MutexGuard};
use std::time::Duration;

use super::scratch::Scratch;
use crate::judge::progress::{KnownLeaks, Policy};
use crate::model::idle::IdleProbe;
use crate::model::note::ProcessName;
use crate::model::stack::Stack;
use crate::model::stacks::Stacks;
use crate::model::units::SiteId;
use crate::observe::ledger::LedgerSink;
use crate::observe::sites::CallTree;
use crate::observe::symbols::Symbols;
use crate::os::job_slots::JobSlots;
use crate::os::parallel::lock;

pub struct Session<'a> {
    pub scratch: &'a Scratch,
    pub symbols: &'a Symbols,
    /// They limit how many tests work at once. A test that mostly sleeps releases its own.
    pub slots: JobSlots,
    /// There is none in a build without the `probe` feature.
    pub idle_probe: Option<&'a dyn IdleProbe>,
    known_leaks: Mutex<KnownLeaks>,
}

impl<'a> Session<'a> {
    pub fn new(
        scratch: &'a Scratch,
        symbols: &'a Symbols,
        jobs: usize,
        idle_probe: Option<&'a dyn IdleProbe>,
    ) -> Self {
        Self {
            scratch,
            symbols,
            slots: JobSlots::new(jobs),
            idle_probe,
            known_leaks: Mutex::default(),
        }
    }

    /// Returns the leaks that the checks have shown so far.
    pub fn known_leaks(&self) -> MutexGuard<'_, KnownLeaks> {
        lock(&self.known_leaks)
    }
}

/// Something that happens during a measurement, and that a user may like to see.
pub enum Event {
    /// A test, or a section of it, has printed this in its first iteration.
    Output(String),
    /// A loop has finished a step.
    Step,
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
}

impl<'a> Context<'a> {
    pub fn new(
        session: &'a Session<'a>,
        policy: &'a Policy<'a>,
        sink: Option<Rc<dyn LedgerSink>>,
        notify: &'a dyn Fn(Event),
    ) -> Self {
        Self { session, policy, sink, notify, calls: CallTree::default() }
    }
}

impl Stacks for Context<'_> {
    fn stack(&self, site: SiteId) -> Stack {
        self.session.symbols.stack(&self.calls.calls(site))
    }
}
