//! Runs any program once, and measures what is live when each of its processes ends.

mod outcome;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::Path;
use std::rc::Rc;
use std::sync::atomic::Ordering::Acquire;
use std::time::{Duration, Instant};

use anyhow::Result;
use heapcheck_tracer::ledger::Reader;
use heapcheck_tracer::protocol::TracerOptions;
use rustix::process::Signal;

use super::account::Account;
use super::family::{Family, Image};
use super::gauge::{Gauge, Terms};
use super::inbox::Inbox;
use super::scratch::Scratch;
use super::{exits, wording};
use crate::judge::rules::Rules;
use crate::model::budget::Budgets;
use crate::model::error::MeasureError;
use crate::observe::ledger::LedgerSink;
use crate::observe::symbols::{Symbols, module_name};
use crate::observe::{allocator, executable};
use crate::os::interrupt;
use crate::os::orphans::Orphans;
use crate::plan::launch::Launch;
use crate::report::schema::{Check, Finding, Kind, Process};

/// A terminal sends Ctrl-C to the program too. If it is still there after this, it gets ours.
const BEFORE_FORWARDING: Duration = Duration::from_millis(500);
const BEFORE_KILLING: Duration = Duration::from_secs(3);

/// Short enough that a busy process seldom finds its ring of events full.
const BETWEEN_EVENTS: Duration = Duration::from_micros(200);

/// How long a process may wait at its exit before it is noticed.
const AMONG_MANY: Duration = Duration::from_millis(1);
const ALONE: Duration = Duration::from_millis(5);

/// A wait for stragglers that takes longer than this is announced.
const NOTICEABLE: Duration = Duration::from_secs(1);

/// Each takes a few KiB in the report.
const MOST_SITES: usize = 1_000_000;

pub struct Run<'a> {
    pub name: String,
    pub launch: Launch,
    pub arguments: &'a [OsString],
    /// How long to wait for processes that outlive the first.
    pub time: Duration,
    /// For each process.
    pub budgets: Budgets,
    pub denies_lost: bool,
    pub rules: &'a Rules,
    pub tries_every_rule: bool,
}

/// Runs it. `waiting` is told the processes that keep the run from ending.
pub fn check(
    run: &Run,
    scratch: &Scratch,
    symbols: &Symbols,
    feed: Option<Rc<dyn LedgerSink>>,
    waiting: impl Fn(&str),
) -> Result<Check> {
    let (start, program) = (Instant::now(), Path::new(&run.launch.program));
    if let Some(error) =
        executable::locate(&run.launch.program).and_then(|path| executable::inspect(&path).err())
    {
        return Ok(Check::error(&run.name, Kind::Run, error));
    }
    let terms = Terms {
        symbols,
        rules: run.rules,
        budgets: &run.budgets,
        has_baseline: false,
        allowed: None,
        harness: None,
    };
    let inbox = Inbox::open(
        scratch,
        TracerOptions { wait_at_exit: true, resources: false, ..terms.orders() },
        feed,
    )?;
    let mut command = run.launch.command();
    command.args(run.arguments).env("LD_PRELOAD", inbox.preload(run.launch.variable("LD_PRELOAD")));
    let family = match Family::start(&mut command, inbox, Some(Orphans::adopt()?)) {
        Ok(family) => family,
        Err(error) => {
            let error = MeasureError::new(
                format!("cannot start `{}`: {error}", program.display()),
                "check its path and that it is executable; a file in this folder needs `./` before its name",
            );
            return Ok(Check::error(&run.name, Kind::Run, error));
        }
    };
    let mut watch = Watch {
        family,
        terms,
        tries_every_rule: run.tries_every_rule,
        denies_lost: run.denies_lost,
        gauges: BTreeMap::new(),
        processes: Vec::new(),
        errors: Vec::new(),
        notes: Vec::new(),
    };
    watch.until(|family| Ok(family.first.status().is_some() || interrupt::check().is_err()))?;
    watch.await_stragglers(run.time, waiting)?;
    watch.stop()?;
    Ok(Check {
        seconds: start.elapsed().as_secs_f64(),
        ..watch.conclude(&run.name, &module_name(program))
    })
}

struct Watch<'a> {
    family: Family,
    terms: Terms<'a>,
    tries_every_rule: bool,
    denies_lost: bool,
    /// Those of the images that were followed or scanned, by their arrival.
    gauges: BTreeMap<usize, Gauge<'a>>,
    processes: Vec<Ended>,
    errors: Vec<MeasureError>,
    notes: Vec<String>,
}

struct Ended {
    /// Its place in the order of starting.
    order: usize,
    was_replaced: bool,
    process: Process,
    findings: Vec<Finding>,
    /// What is missing for want of a scan.
    unscanned: Option<String>,
}

impl Watch<'_> {
    fn until(&mut self, mut is_done: impl FnMut(&mut Family) -> Result<bool>) -> Result<()> {
        while !is_done(&mut self.family)? {
            self.family.tend()?;
            self.measure_ended();
            self.see_off();
            if self.follow() { std::thread::sleep(BETWEEN_EVENTS) } else { self.pause() }
        }
        Ok(())
    }

    /// The newest process is the likeliest to exit next. Any other waits a deadline longer.
    fn pause(&mut self) {
        let limit = if self.family.arrivals > 1 { AMONG_MANY } else { ALONE };
        let newest = self.family.running().max_by_key(|image| image.arrival);
        match newest.map(|image| &image.heap.ledger).filter(|ledger| ledger.exit().is_none()) {
            Some(ledger) => {
                exits::listen(ledger, ledger.header().handshake.wakeup_futex.load(Acquire), limit)
            }
            None => self.family.pause_for(limit),
        }
    }

    fn see_off(&mut self) {
        for Image { pid, heap, arrival, .. } in
            self.family.running().filter(|it| exits::is_waiting(&it.heap.ledger))
        {
            let gauge = self
                .gauges
                .entry(*arrival)
                .or_insert_with(|| Gauge::new(self.terms, heap.stacks()));
            self.errors.extend(exits::see_off(*pid, heap, gauge).err());
        }
    }

    /// Tells whether any process had events.
    fn follow(&mut self) -> bool {
        let mut has_events = false;
        for Image { heap, arrival, .. } in
            self.family.running().filter(|_| self.terms.need_events())
        {
            let gauge = self
                .gauges
                .entry(*arrival)
                .or_insert_with(|| Gauge::new(self.terms, heap.stacks()));
            match gauge.follow(heap, false) {
                Ok(were_taken) => has_events |= were_taken,
                Err(error) => {
                    heap.ledger.decline_events(Reader::Judge);
                    self.errors.truncate(1);
                    self.errors.push(error);
                }
            }
        }
        has_events
    }

    fn until_all_end(&mut self, limit: Duration, heeds_interrupt: bool) -> Result<bool> {
        let start = Instant::now();
        let gives_up =
            || start.elapsed() >= limit || (heeds_interrupt && interrupt::check().is_err());
        self.until(|family| Ok(family.has_ended()? || gives_up()))?;
        self.family.has_ended()
    }

    fn stragglers(&mut self) -> String {
        let names = self
            .family
            .processes()
            .into_iter()
            .map(|process| format!("{} (pid {})", process.name(), process.pid));
        Vec::from_iter(names.take(5)).join(", ")
    }

    fn await_stragglers(&mut self, time: Duration, waiting: impl Fn(&str)) -> Result<()> {
        if self.until_all_end(time.min(NOTICEABLE), true)? || interrupt::check().is_err() {
            return Ok(());
        }
        waiting(&format!("up to {} for {}", humantime::format_duration(time), self.stragglers()));
        if !self.until_all_end(time.saturating_sub(NOTICEABLE), true)? {
            let stragglers = self.stragglers();
            self.notes
                .push(format!("these outlived the first process and were stopped: {stragglers}"));
        }
        Ok(())
    }

    fn stop(&mut self) -> Result<()> {
        let interruption = interrupt::check()
            .err()
            .and_then(|interrupted| Signal::from_named_raw(interrupted.signal));
        if !self.until_all_end(interruption.map_or(Duration::ZERO, |_| BEFORE_FORWARDING), false)? {
            self.family.signal(interruption.unwrap_or(Signal::TERM));
            self.until_all_end(BEFORE_KILLING, false)?;
        }
        self.family.kill();
        self.measure_ended();
        Ok(())
    }

    fn measure_ended(&mut self) {
        for mut image in self.family.take_ended() {
            let ledger = &image.heap.ledger;
            let process = Process {
                name: module_name(&ledger.program()),
                pid: image.pid,
                exit: ledger.exit(),
                ..Process::default()
            };
            let (order, was_replaced) = (image.order, image.was_replaced);
            let mut ended =
                Ended { order, was_replaced, process, findings: Vec::new(), unscanned: None };
            if (!was_replaced || self.terms.need_samples())
                && let Err(error) = self.measure(&mut image, &mut ended)
            {
                self.errors.push(error);
            }
            // A program that has executed another matters only for what it did before.
            self.processes.extend((!was_replaced || !ended.findings.is_empty()).then_some(ended));
        }
    }

    fn measure(
        &mut self,
        Image { heap, arrival, .. }: &mut Image,
        ended: &mut Ended,
    ) -> Result<(), MeasureError> {
        let mut gauge =
            self.gauges.remove(arrival).unwrap_or_else(|| Gauge::new(self.terms, heap.stacks()));
        gauge.record(if ended.was_replaced { BTreeMap::new() } else { heap.live()? });
        if gauge.history.sites.len() > MOST_SITES {
            return Err(MeasureError::new(
                format!(
                    "`{}` has live blocks from more than a million stacks, too many to list",
                    ended.process.name
                ),
                "check a shorter run, or a smaller input",
            ));
        }
        if !ended.was_replaced {
            allocator::inspect(heap, self.terms.symbols)?;
        }
        let mut samples = Vec::new();
        if self.terms.need_samples() {
            gauge.follow(heap, true)?;
            samples.push(gauge.sample(&heap.new_allocations()?));
        }
        if self.tries_every_rule {
            gauge.try_unused_types(heap)?;
        }
        if gauge.reach.is_none() && !ended.was_replaced && gauge.history.total.last().blocks > 0 {
            let cause = if heap.ledger.exit().is_some() {
                "it did not wait at its exit"
            } else {
                "it did not exit normally"
            };
            gauge.unscanned.get_or_insert_with(|| cause.to_owned());
            ended.unscanned = wording::unscanned(&gauge);
        }
        let reach = gauge.reach.clone();
        let mut account = Account::new(&mut gauge, ended.process.clone(), 0);
        let allowed = account.list_live();
        let lost = reach.map(|reach| account.list_lost(&reach));
        samples.iter_mut().for_each(|sample| sample.leave_out_of_live(&allowed));
        ended.findings = account.hold_to_budgets(&samples);
        ended.findings.extend(lost.into_iter().flatten());
        ended.process = account.process;
        Ok(())
    }
}
