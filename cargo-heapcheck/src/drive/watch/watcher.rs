//! Takes the samples of one watch, and the last look at its processes.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::Result;
use heapcheck_tracer::ledger::Occasion;
use rustix::process::Signal;

use super::roles::Roles;
use super::samples::Samples;
use super::subject::Subject;
use super::viewer::{Request, Viewer};
use crate::drive::exit;
use crate::drive::process_tree::TracedProcess;
use crate::drive::session::Context;
use crate::drive::tracker::{Tracker, Watch};
use crate::judge::progress;
use crate::model::checks::WatchCheck;
use crate::model::error::MeasureError;
use crate::model::measurement::{
    Body, LoopMeasurement, Measurement, ProcessMeasurement, RoleMeasurement, Watched,
};
use crate::model::note::Note;
use crate::model::resident::{Parts, Residence};
use crate::model::snapshot::{FIRST_SNAPSHOT, LAST_SNAPSHOT};
use crate::model::units::Iteration;
use crate::model::verdict::Kind;
use crate::observe::allocator;
use crate::observe::scan::Depth;
use crate::os::{interrupt, process};

/// The bounds of the first interval, unless the user sets it.
const SHORTEST: Duration = Duration::from_millis(10);
const LONGEST: Duration = Duration::from_millis(100);

/// A look at resident memory costs most of a sample, so it is taken only now and then.
const SAMPLES_PER_RESIDENT: u32 = 10;
const LONGEST_FOR_RESIDENT: Duration = Duration::from_secs(1);

/// The samples that a watch with an end aims at.
const AIMED_AT: u32 = 600;

/// Samples and views each take at most one part in so many of the time.
const RESTING: u32 = 20;

/// So many samples may take more, since a verdict needs them.
const FIRST_SAMPLES: Iteration = 300;

/// A program that was started may drop everything and exit at any time, so it is scanned after so
/// many samples if it grows, and again after four times as long.
const FIRST_SCAN: Iteration = 48;

/// Why a watch is over.
#[derive(Clone, Copy, PartialEq, Eq)]
enum End {
    /// The user has ended it, or its time has. A program that was started gets this signal.
    Asked(Signal),
    /// Someone else has told the program to stop, and it waits for the last look.
    ShuttingDown,
    /// The program has ended, or is exiting.
    Exited,
}

struct Watcher<'a> {
    check: &'a WatchCheck,
    context: &'a Context<'a>,
    viewer: &'a dyn Viewer,
    subject: Subject<'a>,
    roles: Roles<'a>,
    start: Instant,
    interval: Duration,
    samples: Samples,
    /// The allocations that each process has made, by its arrival, and those of all together.
    allocations: (BTreeMap<usize, u64>, u64),
    next_scan: Duration,
    longest_scan: Duration,
    notes: Vec<Note>,
}

pub fn measure(check: &WatchCheck, viewer: &dyn Viewer, context: &Context) -> Result<Measurement> {
    let watch = || {
        let subject = Subject::open(&check.program, viewer.needs_terminal(), context)?;
        let usual =
            check.duration.map_or(LONGEST, |time| (time / AIMED_AT).clamp(SHORTEST, LONGEST));
        let interval = check.every.unwrap_or(usual);
        Watcher {
            check,
            context,
            viewer,
            subject,
            roles: Roles::new(context),
            start: Instant::now(),
            interval,
            samples: Samples::default(),
            allocations: Default::default(),
            next_scan: interval * FIRST_SCAN,
            longest_scan: Duration::ZERO,
            notes: Vec::new(),
        }
        .run()
    };
    let measured = watch();
    viewer.end();
    Ok(measured.unwrap_or_else(|error: MeasureError| Measurement {
        name: check.name.clone(),
        kind: Kind::Watch,
        body: Body::Unmeasured(error.into()),
        notes: Vec::new(),
    }))
}

impl<'a> Watcher<'a> {
    fn run(mut self) -> Result<Measurement, MeasureError> {
        let pause = match &self.subject {
            Subject::Attached(attachment) => Some(attachment.pause),
            Subject::Started { .. } => None,
        };
        self.viewer.begin(self.subject.pid(), pause);
        let end = self.follow()?;
        self.viewer.end();
        if end != End::Exited {
            self.sample()?;
            self.snapshot(LAST_SNAPSHOT);
            self.last_look(true)?;
        }
        // A program may delete a library that it has loaded when it stops.
        self.context.session.symbols.open(&self.context.calls);
        let signal = if let End::Asked(signal) = end { Some(signal) } else { None };
        if !self.subject.release(signal)? {
            self.notes.push(Note::TracerLeftBehind);
        }
        self.finish(end)
    }

    fn follow(&mut self) -> Result<End, MeasureError> {
        let (mut next_sample, mut next_view) = (Duration::ZERO, Duration::ZERO);
        loop {
            for mut process in self.subject.poll()? {
                self.allocations.0.remove(&process.arrival);
                self.roles.remove(&mut process)?;
            }
            let request = self.viewer.request();
            if let Some(end) = self.end(request)? {
                return Ok(end);
            }
            let now = self.start.elapsed();
            if now >= next_sample {
                self.sample()?;
                let resting = match self.check.every {
                    Some(_) => 1,
                    None if self.samples.count() < FIRST_SAMPLES => RESTING / 5,
                    None => RESTING,
                };
                next_sample =
                    (next_sample + self.interval).max(now + (self.start.elapsed() - now) * resting);
                self.scan_in_passing()?;
            }
            if request == Some(Request::Scan) {
                self.scan()?;
                next_view = Duration::ZERO;
            }
            if now >= next_view && self.samples.count() > 1 {
                let (began, measurement) = (Instant::now(), self.so_far());
                self.viewer.show(
                    &measurement,
                    self.context.policy,
                    self.context,
                    &self.subject.output(),
                );
                // The first view reads the debug info, and says little of what later ones cost.
                let resting = (began.elapsed() * RESTING).min(now / 4);
                next_view = self.start.elapsed() + self.viewer.interval(now).max(resting);
            }
            self.subject.pause(next_sample.saturating_sub(self.start.elapsed()));
        }
    }

    /// Tells whether the watch is over, and lets any other process go on that waits for a look.
    fn end(&mut self, request: Option<Request>) -> Result<Option<End>, MeasureError> {
        // The first signal only ends the watch, which then has its verdict and its exit status.
        if let Some(signal) = interrupt::take() {
            let signal = Signal::from_named_raw(signal).filter(|&signal| signal == Signal::INT);
            return Ok(Some(End::Asked(signal.unwrap_or(Signal::TERM))));
        }
        if request == Some(Request::Stop) {
            return Ok(Some(End::Asked(Signal::INT)));
        }
        if self.check.duration.is_some_and(|duration| self.start.elapsed() >= duration) {
            return Ok(Some(End::Asked(Signal::TERM)));
        }
        let running = self.subject.running();
        let is_last = running.iter().filter(|process| !process.is_wrapper()).count() <= 1;
        let mut end = None;
        for process in running.into_iter().filter(|process| exit::is_waiting(process)) {
            match exit::occasion(process) {
                Occasion::Shutdown if self.roles.is_main(process) && exit::take_hold(process) => {
                    end = Some(End::ShuttingDown);
                }
                _ if is_last
                    && self.roles.is_main(process)
                    && self.start.elapsed() > self.interval * 8 =>
                {
                    end = exit::take_hold(process).then_some(End::Exited);
                }
                _ => exit::resume_exit(process.heap.ledger.header()),
            }
        }
        if end == Some(End::Exited) {
            let is_whole = self.is_whole()?;
            self.last_look(is_whole)?;
        }
        Ok(if self.subject.has_ended()? { Some(End::Exited) } else { end })
    }

    fn each_role(
        &mut self,
        work: impl FnMut(&mut Tracker<'a>, &mut [&mut TracedProcess]) -> Result<(), MeasureError>,
    ) -> Result<(), MeasureError> {
        self.roles.each(self.subject.running(), work)
    }

    fn sample(&mut self) -> Result<(), MeasureError> {
        let mut running = self.subject.running();
        self.roles.admit(&mut running, self.samples.count());
        if self.roles.all.is_empty() {
            return Ok(());
        }
        let (each, all) = &mut self.allocations;
        for process in running {
            let count = process.heap.allocation_count()?;
            *all += count.saturating_sub(each.insert(process.arrival, count).unwrap_or(0));
        }
        self.samples.add(self.start.elapsed(), *all);
        let looks_into_blocks = progress::is_checkpoint(self.samples.count());
        let between_resident = (self.interval * SAMPLES_PER_RESIDENT).min(LONGEST_FOR_RESIDENT);
        self.each_role(|tracker, members| {
            tracker.end_iteration(reborrow(members))?;
            tracker.note_highest();
            tracker.sample_resident(between_resident, members.iter().map(|process| process.pid));
            if looks_into_blocks {
                tracker.look_at_contents(reborrow(members), Watch::Gaining)?;
            }
            Ok(())
        })?;
        if self.samples.count() == 1 {
            self.snapshot(FIRST_SNAPSHOT);
        }
        if let Some(kept) = self.samples.thin() {
            self.interval *= 2;
            self.roles.all.iter_mut().for_each(|tracker| tracker.keep_only(&kept));
        }
        Ok(())
    }

    fn snapshot(&self, name: &str) {
        if let Some(sink) = &self.context.sink {
            sink.snapshot(name);
        }
    }

    fn scan_in_passing(&mut self) -> Result<(), MeasureError> {
        if matches!(self.subject, Subject::Attached(_)) || self.start.elapsed() < self.next_scan {
            return Ok(());
        }
        self.next_scan = self.start.elapsed() * 4;
        let watched = self.watched(self.samples.count());
        let grows = self.roles.all.iter_mut().any(|tracker| tracker.is_suspect_in(&watched));
        if grows { self.scan() } else { Ok(()) }
    }

    fn scan(&mut self) -> Result<(), MeasureError> {
        self.scan_where(|_| true)
    }

    fn scan_where(
        &mut self,
        mut is_wanted: impl FnMut(&mut Tracker) -> bool,
    ) -> Result<(), MeasureError> {
        if let Subject::Attached(attachment) = &self.subject {
            attachment.find_files();
        }
        let (context, mut longest) = (self.context, self.longest_scan);
        self.each_role(|tracker, members| {
            if members.is_empty() || !is_wanted(tracker) {
                return Ok(());
            }
            context.session.symbols.prepare_types(&context.calls.modules());
            let start = Instant::now();
            tracker.scan(reborrow(members), Depth::Types)?;
            longest = longest.max(start.elapsed());
            Ok(())
        })?;
        self.longest_scan = longest;
        Ok(())
    }

    /// Whether the processes still have most of what they had at the latest sample.
    fn is_whole(&mut self) -> Result<bool, MeasureError> {
        let (mut then, mut now) = (0, 0);
        self.each_role(|tracker, members| {
            then += tracker.history().total.last().bytes;
            for process in members {
                now += process.heap.live()?.values().map(|live| live.bytes).sum::<i64>();
            }
            Ok(())
        })?;
        Ok(now * 2 >= then)
    }

    /// Takes all that a report needs of the processes. Unless they are whole, a scan says nothing.
    fn last_look(&mut self, is_whole: bool) -> Result<(), MeasureError> {
        let (symbols, policy) = (self.context.session.symbols, self.context.policy);
        let is_patched =
            matches!(&self.subject, Subject::Attached(attachment) if !attachment.is_glibc);
        let has_work = self.samples.has_work() || matches!(self.subject, Subject::Started { .. });
        self.each_role(|tracker, members| {
            tracker.measure_resident(reborrow(members))?;
            for process in members.iter_mut() {
                if !is_patched && has_work {
                    allocator::inspect(&mut process.heap, symbols)?;
                }
                tracker.describe_resources(process)?;
                tracker.list_allocating_sites(process)?;
                if policy.needs_classes() {
                    tracker.find_classes(process)?;
                }
            }
            tracker.sample_whole_watch(reborrow(members))
        })?;
        if is_whole && self.samples.count() > 0 {
            let watched = self.watched(self.samples.count());
            let is_recorded = self.context.sink.is_some();
            self.scan_where(|tracker| {
                is_recorded || tracker.has_large_block() || tracker.is_suspect_in(&watched)
            })?;
        }
        for process in self.subject.running().into_iter().filter(|process| exit::is_held(process)) {
            exit::resume_exit(process.heap.ledger.header());
        }
        Ok(())
    }

    /// Describes the watch up to the sample with a number.
    fn watched(&self, last: Iteration) -> Watched {
        Watched {
            judged: self.samples.judged(last),
            time: self.samples.time_until(last),
            error: None,
        }
    }

    fn so_far(&self) -> Measurement {
        let watched = self.watched(self.samples.count());
        let mut roles = Vec::from_iter(self.roles.all.iter().map(|tracker| tracker.over(&watched)));
        // Dividing resident memory into its parts is left for the end.
        for ProcessMeasurement { resident, .. } in &mut roles {
            let parts = Parts { total: resident.totals.last().bytes as u64, ..Parts::default() };
            resident.at_end.get_or_insert(Residence { parts, ..Residence::default() });
        }
        self.measurement(roles, watched)
    }

    fn measurement(&self, roles: Vec<ProcessMeasurement>, watched: Watched) -> Measurement {
        let iterations = watched.judged.len() as Iteration;
        let roles = roles.into_iter().map(|process| RoleMeasurement { process, is_wrapper: false });
        let measured = LoopMeasurement {
            roles: roles.collect(),
            iterations,
            judged: iterations,
            idle: None,
            watched: Some(watched),
        };
        let (name, notes) = (self.check.name.clone(), self.notes.clone());
        Measurement { name, kind: Kind::Watch, body: Body::Loop(measured), notes }
    }

    fn finish(mut self, end: End) -> Result<Measurement, MeasureError> {
        let error = match &mut self.subject {
            Subject::Started { tree, .. } if end == End::Exited => {
                let failure = tree.first.status().filter(|status| !status.success());
                failure.map(|status| MeasureError::ProgramFailed {
                    program: self.check.name.clone(),
                    status,
                })
            }
            _ => None,
        };
        if self.samples.count() < 2 {
            return Err(error.unwrap_or(MeasureError::WatchTooShort));
        }
        self.add_notes(end);
        let totals = self.roles.all.iter().map(|tracker| &tracker.history().total);
        let last = match end {
            End::Exited => progress::before_teardown(totals, self.samples.count()),
            End::Asked(_) | End::ShuttingDown => self.samples.count(),
        };
        let watched = Watched { error, ..self.watched(last) };
        let roles = std::mem::take(&mut self.roles.all)
            .into_iter()
            .map(|tracker| tracker.finish_watch(&watched));
        let roles = roles.collect();
        Ok(self.measurement(roles, watched))
    }

    fn add_notes(&mut self, end: End) {
        if !self.samples.has_work() {
            self.notes.push(Note::NoLoad);
        }
        let Subject::Attached(attachment) = &self.subject else { return };
        let children = process::children(attachment.process.pid).len();
        if end == End::Exited {
            self.notes.push(Note::EndedWhileWatched);
        } else if children > 0 {
            self.notes.push(Note::ChildrenNotWatched(children));
        }
        if !self.longest_scan.is_zero() {
            self.notes.push(Note::PausedForScan(self.longest_scan));
        }
    }
}

fn reborrow<'m>(members: &'m mut [&mut TracedProcess]) -> Vec<&'m mut TracedProcess> {
    members.iter_mut().map(|process| &mut **process).collect()
}
