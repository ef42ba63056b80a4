//! Runs any program once, and measures what is live when each of its processes ends.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::Result;
use heapcheck_tracer::ledger::{Occasion, Reader};
use heapcheck_tracer::protocol::TracerOptions;
use rustix::process::Signal;

use super::exit;
use super::listener::LedgerListener;
use super::process_tree::{Containment, ProcessTree, TracedProcess};
use super::session::{Context, Event};
use super::tracker::{Subject, Tracker};
use crate::judge::progress;
use crate::model::checks::RunCheck;
use crate::model::error::{AccessFailure, MeasureError};
use crate::model::exit::exit_code;
use crate::model::measurement::{
    Body, EndedProcess, Measurement, ProcessMeasurement, RunMeasurement,
};
use crate::model::note::{Note, ProcessName};
use crate::model::snapshot::SHUTDOWN_SNAPSHOT;
use crate::model::stacks::Stacks;
use crate::model::verdict::Kind;
use crate::observe::scan::Depth;
use crate::observe::symbols::module_name;
use crate::observe::{allocator, executable};
use crate::os::interrupt;
use crate::os::orphans::Orphans;

/// A terminal sends Ctrl-C to the program too. If the program is still there after this, it gets ours.
const BEFORE_FORWARDING: Duration = Duration::from_millis(500);
const BEFORE_KILLING: Duration = Duration::from_secs(3);

/// This is short enough that a busy process seldom finds its ring of events full.
const BETWEEN_EVENTS: Duration = Duration::from_micros(200);

/// How long a process may wait at its exit before it is noticed.
const AMONG_MANY: Duration = Duration::from_millis(1);
const ALONE: Duration = Duration::from_millis(5);

/// A wait for stragglers that takes longer than this is announced.
const NOTICEABLE: Duration = Duration::from_secs(1);

/// By then a program has usually allocated.
const START_UP: Duration = Duration::from_secs(2);

const MOST_STRAGGLERS_NAMED: usize = 5;

/// The most sites of one process. Each takes a few KiB in the report.
const MOST_SITES: usize = 1_000_000;

/// Runs the program, and meanwhile reads the debug info that the scan at its exit needs.
pub fn measure(run: &RunCheck, context: &Context) -> Result<Measurement> {
    let symbols = context.session.symbols;
    let path = executable::locate(&run.launch.program).and_then(|path| path.canonicalize().ok());
    std::thread::scope(|scope| {
        if let Some(binary) = path.and_then(|path| symbols.binary(&path)) {
            scope.spawn(move || symbols.prepare_program(&binary));
        }
        follow(run, context)
    })
}

fn follow(run: &RunCheck, context: &Context) -> Result<Measurement> {
    let measurement =
        |body, notes| Measurement { name: run.name.clone(), kind: Kind::Run, body, notes };
    let unmeasured =
        |error: MeasureError| Ok(measurement(Body::Unmeasured(error.into()), Vec::new()));
    let program = Path::new(&run.launch.program);
    if let Some(Err(error)) =
        executable::locate(&run.launch.program).map(|path| executable::inspect(&path))
    {
        return unmeasured(error);
    }
    let events = context.policy.needs_events(&run.settings.budgets);
    let options = TracerOptions { events, wait_at_exit: true, ..TracerOptions::default() };
    let listener = LedgerListener::open(context, options)?;
    let mut command = run.launch.command();
    command
        .args(&run.arguments)
        .env("LD_PRELOAD", listener.preload(run.launch.variable("LD_PRELOAD")));
    let tree =
        match ProcessTree::start(&mut command, listener, Containment::Subreaper(Orphans::adopt()?))
        {
            Ok(tree) => tree,
            Err(error) => {
                return unmeasured(MeasureError::CannotStartProgram {
                    path: program.into(),
                    cause: error.to_string(),
                });
            }
        };
    let mut runner = Runner {
        tree,
        context,
        trackers: BTreeMap::new(),
        before_shutdown: BTreeMap::new(),
        ended: Vec::new(),
        errors: Vec::new(),
        notes: Vec::new(),
    };
    let is_over =
        |tree: &mut ProcessTree| tree.first.status().is_some() || interrupt::check().is_err();
    let start = Instant::now();
    runner.follow_until(|tree| Ok(is_over(tree) || start.elapsed() >= START_UP))?;
    if !is_over(&mut runner.tree) {
        runner.warn_of_hidden_allocator();
    }
    runner.follow_until(|tree| Ok(is_over(tree)))?;
    runner.await_stragglers(run.settings.time)?;
    runner.stop()?;
    let (measured, notes) = runner.finish(module_name(program));
    Ok(measurement(Body::Run(measured), notes))
}

struct Runner<'a> {
    tree: ProcessTree,
    context: &'a Context<'a>,
    /// The trackers of the running processes that have had events or a scan, by their arrival.
    trackers: BTreeMap<usize, Tracker<'a>>,
    /// What each running process had when it was told to stop, by its arrival.
    before_shutdown: BTreeMap<usize, ProcessMeasurement>,
    /// Each process that has ended, with its place in the order of starting.
    ended: Vec<(usize, EndedProcess)>,
    errors: Vec<MeasureError>,
    notes: Vec<Note>,
}

fn new_tracker<'a>(process: &TracedProcess, context: &'a Context<'a>) -> Tracker<'a> {
    let subject = Subject {
        name: module_name(&process.heap.ledger.program()),
        pid: process.pid,
        role: None,
        budgets: context.policy.settings.budgets.clone(),
        harness: None,
    };
    Tracker::new(subject, context)
}

fn look_before_shutdown(
    process: &mut TracedProcess,
    context: &Context,
) -> Result<ProcessMeasurement, MeasureError> {
    if let Some(sink) = context.sink.as_ref().filter(|_| !process.is_wrapper()) {
        sink.snapshot(SHUTDOWN_SNAPSHOT);
    }
    let mut tracker = new_tracker(process, context);
    tracker.record(process.heap.live()?);
    tracker.scan([process], Depth::Types)?;
    Ok(tracker.finish())
}

impl Runner<'_> {
    fn follow_until(
        &mut self,
        mut is_done: impl FnMut(&mut ProcessTree) -> Result<bool>,
    ) -> Result<()> {
        while !is_done(&mut self.tree)? {
            self.tree.poll()?;
            self.measure_ended();
            self.scan_exiting();
            if self.take_events() {
                std::thread::sleep(BETWEEN_EVENTS);
            } else {
                self.pause();
            }
        }
        Ok(())
    }

    /// Sleeps until the newest process, which is the likeliest to exit next, needs attention. Any
    /// other waits a moment longer.
    fn pause(&mut self) {
        let limit = if self.tree.arrivals > 1 { AMONG_MANY } else { ALONE };
        let newest = self.tree.running().max_by_key(|process| process.arrival);
        match newest.filter(|process| process.heap.ledger.exit().is_none()) {
            Some(process) => exit::await_wakeup(process, exit::wakeups(process), limit),
            None => self.tree.pause_for(limit),
        }
    }

    /// Only a program's own allocations show whether its allocator can be measured. A long run should
    /// not leave that for its end.
    fn warn_of_hidden_allocator(&mut self) {
        let symbols = self.context.session.symbols;
        let mut running = self.tree.running();
        if let Some(error) =
            running.find_map(|process| allocator::inspect(&mut process.heap, symbols).err())
        {
            (self.context.notify)(Event::Unmeasurable(error));
        }
    }

    fn scan_exiting(&mut self) {
        for process in self.tree.running().filter(|process| exit::is_waiting(process)) {
            // A process that is going to be refused is not worth a scan.
            if !matches!(process.heap.has_more_live_sites_than(MOST_SITES), Ok(false)) {
                exit::resume_exit(process.heap.ledger.header());
                continue;
            }
            let tracker = self
                .trackers
                .entry(process.arrival)
                .or_insert_with(|| new_tracker(process, self.context));
            let looked = exit::hold(process, |process| {
                let occasion = exit::occasion(process);
                if occasion == Occasion::Shutdown {
                    if let Entry::Vacant(entry) = self.before_shutdown.entry(process.arrival) {
                        entry.insert(look_before_shutdown(process, self.context)?);
                    }
                    return Ok(());
                }
                // The allocator may have given its free pages back since an earlier look.
                if tracker.measurement.resident.at_end.is_none() {
                    tracker.measure_resident([&mut *process])?;
                }
                if occasion == Occasion::Exit {
                    tracker.scan([process], Depth::Types)
                } else {
                    Ok(())
                }
            });
            self.errors.extend(looked.err());
        }
    }

    /// Tells whether any process had events.
    fn take_events(&mut self) -> bool {
        let policy = self.context.policy;
        if !policy.needs_events(&policy.settings.budgets) {
            return false;
        }
        let mut has_events = false;
        for process in self.tree.running() {
            let tracker = self
                .trackers
                .entry(process.arrival)
                .or_insert_with(|| new_tracker(process, self.context));
            match tracker.take_events(process, false) {
                Ok(were_taken) => has_events |= were_taken,
                Err(error) => {
                    process.heap.ledger.decline_events(Reader::Judge);
                    // It recurs at every look, and only the first error is reported.
                    self.errors.truncate(1);
                    self.errors.push(error);
                }
            }
        }
        has_events
    }

    /// Follows the processes for up to `limit`, and tells whether all have ended.
    fn follow_to_end(&mut self, limit: Duration, heeds_interrupt: bool) -> Result<bool> {
        let start = Instant::now();
        let gives_up =
            || start.elapsed() >= limit || (heeds_interrupt && interrupt::check().is_err());
        self.follow_until(|tree| Ok(tree.has_ended()? || gives_up()))?;
        self.tree.has_ended()
    }

    fn stragglers(&mut self) -> Vec<ProcessName> {
        let processes = self.tree.processes().into_iter().take(MOST_STRAGGLERS_NAMED);
        processes.map(|process| ProcessName { program: process.name(), pid: process.pid }).collect()
    }

    fn await_stragglers(&mut self, limit: Duration) -> Result<()> {
        if self.follow_to_end(limit.min(NOTICEABLE), true)? || interrupt::check().is_err() {
            return Ok(());
        }
        (self.context.notify)(Event::Waiting { limit, stragglers: self.stragglers() });
        if !self.follow_to_end(limit.saturating_sub(NOTICEABLE), true)? {
            let stragglers = self.stragglers();
            self.notes.push(Note::StragglersStopped(stragglers));
        }
        Ok(())
    }

    fn stop(&mut self) -> Result<()> {
        let received = interrupt::check()
            .err()
            .and_then(|interrupted| Signal::from_named_raw(interrupted.signal));
        let patience = if received.is_some() { BEFORE_FORWARDING } else { Duration::ZERO };
        if !self.follow_to_end(patience, false)? {
            // A program that takes its signals from a descriptor, or has no handler, does not wait.
            for process in
                self.tree.running().filter(|process| received.is_some() && process.is_running())
            {
                if let Entry::Vacant(entry) = self.before_shutdown.entry(process.arrival)
                    && let Ok(false) = process.heap.has_more_live_sites_than(MOST_SITES)
                {
                    match look_before_shutdown(process, self.context) {
                        Ok(measured) => _ = entry.insert(measured),
                        Err(error) => self.errors.push(error),
                    }
                }
            }
            self.tree.signal(received.unwrap_or(Signal::TERM));
            self.follow_to_end(BEFORE_KILLING, false)?;
        }
        self.tree.kill();
        self.measure_ended();
        Ok(())
    }

    fn measure_ended(&mut self) {
        for mut process in self.tree.take_ended() {
            let known = self.trackers.remove(&process.arrival);
            let mut tracker = known.unwrap_or_else(|| new_tracker(&process, self.context));
            // A program that has executed another matters only for the budgets that it has broken.
            if process.was_replaced && !tracker.needs_samples() {
                continue;
            }
            if let Err(error) = self.measure_end(&mut process, &mut tracker) {
                self.errors.push(error);
                tracker = new_tracker(&process, self.context);
            }
            tracker.measurement.exit = process.heap.ledger.exit();
            let ended = EndedProcess {
                process: tracker.finish(),
                was_replaced: process.was_replaced,
                before_shutdown: self.before_shutdown.remove(&process.arrival),
            };
            // The rest of the run may overwrite the program, or delete its split debug info.
            for site in progress::sites_to_name(&ended.process) {
                self.context.stack(site);
            }
            self.ended.push((process.order, ended));
        }
    }

    fn measure_end(
        &self,
        process: &mut TracedProcess,
        tracker: &mut Tracker,
    ) -> Result<(), MeasureError> {
        if process.was_replaced {
            tracker.record(BTreeMap::new());
        } else {
            if process.heap.has_more_live_sites_than(MOST_SITES)? {
                return Err(MeasureError::TooManyStacks {
                    program: tracker.measurement.name.clone(),
                });
            }
            tracker.record(process.heap.live()?);
            allocator::inspect(&mut process.heap, self.context.session.symbols)?;
        }
        if tracker.needs_samples() {
            tracker.take_events(process, true)?;
            tracker.measurement.samples = vec![tracker.sample([&mut *process])?];
        }
        tracker.list_allocating_sites(process)?;
        if tracker.observed().reach.is_none() && tracker.history().total.last().blocks > 0 {
            tracker.measurement.unscanned.get_or_insert(match process.heap.ledger.exit() {
                Some(_) => AccessFailure::DidNotWaitAtExit,
                None => AccessFailure::DidNotExitNormally,
            });
        } else {
            tracker.measurement.unscanned = None;
        }
        Ok(())
    }

    /// Accounts for the programs that were executed and have handed in no ledger.
    fn note_untraced(&mut self) {
        for (pid, path) in self.tree.untraced_launches() {
            // What the process held before it executed that program is gone.
            self.ended.retain(|(_, ended)| ended.process.pid != pid || ended.was_replaced);
            let program = module_name(&path);
            match executable::locate(path.as_os_str()).map(|path| executable::inspect(&path)) {
                Some(Ok(())) => self.notes.push(Note::EndedUntraced(ProcessName { program, pid })),
                Some(Err(error)) => self.errors.push(error),
                None => self.errors.push(MeasureError::Untraced { program }),
            }
        }
        if self.tree.untraced_forks > 0 {
            self.errors.push(MeasureError::UntracedForks { count: self.tree.untraced_forks });
        }
    }

    fn finish(mut self, program: String) -> (RunMeasurement, Vec<Note>) {
        self.note_untraced();
        let (pid, status) = (self.tree.first.pid(), self.tree.first.status());
        self.ended
            .sort_by_key(|(order, ended)| (ended.process.pid != pid, *order, ended.was_replaced));
        let mut processes = Vec::from_iter(self.ended.into_iter().map(|(_, ended)| ended));
        for EndedProcess { process, .. } in &mut processes {
            process.exit = self.tree.status_of(process.pid).map(exit_code).or(process.exit);
        }
        let was_interrupted = interrupt::check().is_err();
        (
            RunMeasurement {
                program,
                pid,
                status,
                was_interrupted,
                processes,
                errors: self.errors,
            },
            self.notes,
        )
    }
}
