//! Repeats a test or a section of it, measuring after each iteration, until the judge needs no more.

use std::time::{Duration, Instant};

use super::children::Lasting;
use super::deferred_free::DeferredFree;
use super::once;
use super::process::TestProcess;
use super::settle::Settler;
use super::statics::{self, Resets};
use super::workload::Workload;
use crate::drive::exit;
use crate::drive::session::{Context, Event};
use crate::drive::tracker::Tracker;
use crate::judge::progress::{self, Outlook, Spent};
use crate::model::checks::TestCheck;
use crate::model::course::{Course, Suspects};
use crate::model::error::MeasureError;
use crate::model::failure::{Ending, TestFailure};
use crate::model::harness::Harness;
use crate::model::measurement::{Deadline, Repetition, StopReason};
use crate::model::note::Note;
use crate::model::reach::Loss;
use crate::model::units::Iteration;
use crate::observe::allocator;
use crate::observe::events::{self, HoldPoint};
use crate::observe::scan::Depth;
use crate::observe::statics::Static;
use crate::os::usage;

/// A repeat counts as hung once it has outlasted `time`, this, and so many of the slowest iteration.
const SHORTEST_HANG: Duration = Duration::from_secs(10);
const HANG_FACTOR: u32 = 20;

/// A slow test can pass after so few.
const FEW_ITERATIONS: Iteration = 2;

pub struct Repeater<'r, 'a> {
    pub(super) test: &'r TestCheck,
    pub(super) context: &'a Context<'a>,
    pub(super) process: &'r mut TestProcess<'a>,
    pub(super) tracker: Tracker<'a>,
    /// Whether it is a section that repeats, and not the whole test.
    is_section: bool,
    pub(super) lasting: Lasting<'a>,
    resets: Resets,
    pub(super) settler: Settler,
    workload: Workload,
    /// The iterations that a verdict is likely to need, by the judge's latest answer.
    pub(super) worth_running_to: Option<Iteration>,
    pub(super) deferred_free: DeferredFree,
    pub(super) can_read_contents: bool,
    /// Whether new blocks must be told from those whose places they take.
    pub(super) needs_ages: bool,
    /// The iteration after which the heap was last scanned, and how deeply.
    pub(super) scanned: Iteration,
    pub(super) depth: Depth,
    pub(super) fastest: Duration,
    slowest: Duration,
    /// The judge's last answer, if it needed no more iterations then.
    pub(super) outlook: Option<Outlook>,
    pub(super) first_losses: Option<Vec<Loss>>,
    pub(super) notes: Vec<Note>,
}

impl<'r, 'a> Repeater<'r, 'a> {
    /// `statics` are reset before each repeat.
    pub fn new(
        test: &'r TestCheck,
        process: &'r mut TestProcess<'a>,
        tracker: Tracker<'a>,
        statics: Vec<Static>,
        context: &'a Context<'a>,
    ) -> Self {
        Self {
            test,
            context,
            settler: Settler::new(process.pid()),
            is_section: process.last_ending == Ending::SectionBegins,
            process,
            tracker,
            lasting: Lasting::default(),
            resets: Resets::new(statics),
            workload: Workload::default(),
            worth_running_to: None,
            deferred_free: DeferredFree::new(1),
            can_read_contents: false,
            needs_ages: false,
            scanned: 0,
            depth: Depth::Words,
            fastest: Duration::MAX,
            slowest: Duration::ZERO,
            outlook: None,
            first_losses: None,
            notes: Vec::new(),
        }
    }

    /// If the test calls `iterate` in its first iteration, this stops there, having judged none.
    pub fn run(mut self) -> Result<Repetition, MeasureError> {
        if !self.is_section {
            self.tracker.begin_course();
        }
        let stop = self.first_iteration()?;
        let course = self.tracker.take_course();
        let stop = match stop {
            Some(stop) => stop,
            None => self.repeat()?,
        };
        let judged = self.iterations();
        self.tracker.describe_resources(self.process.require_traced()?)?;
        let (lasting, cost) = (std::mem::take(&mut self.lasting), self.cost());
        let children = match &self.outlook {
            Some(outlook) => lasting.stop(&mut self.process.tree, outlook.deadline, cost)?,
            None => Vec::new(),
        };
        let failed_call = match &stop {
            StopReason::Failed(failure) if failure.iteration > 1 => once::failed_call(
                &mut self.process.require_traced()?.heap,
                &self.tracker,
                self.context,
            )?,
            _ => None,
        };
        let is_clean = self.outlook.as_ref().is_some_and(|outlook| !outlook.has_suspect_blocks());
        let is_warm = match self.outlook.take() {
            Some(outlook) if outlook.deadline == Deadline::Exhausted => {
                self.tracker.measurement.samples.clear();
                false
            }
            Some(outlook) => self.sample_warm(&outlook)?,
            None => false,
        };
        let suspects = match stop {
            // A leak that has been proved needs no warning beside it.
            StopReason::Decided if !is_clean => Suspects::default(),
            _ if self.process.last_ending == Ending::SectionBegins => Suspects::default(),
            _ => self.find_suspects(&course, is_clean)?,
        };
        self.tracker.list_allocating_sites(self.process.require_traced()?)?;
        let (first_losses, notes) = (self.first_losses, self.notes);
        Ok(Repetition {
            process: self.tracker.finish(),
            stop,
            judged,
            is_warm,
            first_losses,
            suspects,
            children,
            failed_call,
            notes,
        })
    }

    pub(super) fn iterations(&self) -> Iteration {
        self.tracker.history().iterations
    }

    /// Runs the first iteration, and measures it as if it were to be the only one.
    fn first_iteration(&mut self) -> Result<Option<StopReason>, MeasureError> {
        let failure = self.iterate(self.test.settings.timeout, true)?;
        (self.context.notify)(Event::Output(self.process.output.tail()?));
        if self.process.last_ending == Ending::SectionBegins {
            return Ok(Some(StopReason::RanOnce));
        }
        if failure.as_ref().is_none_or(TestFailure::is_clean_exit) {
            self.inspect()?;
            if failure.is_some() {
                // It was scanned at its exit.
                self.tracker.record(self.process.require_traced()?.heap.live()?);
                self.scanned = 1;
            }
            self.find_first_losses()?;
            self.sample_first()?;
        }
        Ok(match failure {
            Some(failure) => Some(StopReason::Failed(failure)),
            None if !self.test.settings.repeat && !self.is_section => Some(StopReason::RanOnce),
            None => None,
        })
    }

    fn repeat(&mut self) -> Result<StopReason, MeasureError> {
        let (start, waited) = (Instant::now(), self.context.waited());
        loop {
            let history = self.tracker.history();
            let spent = Spent {
                iterations: history.iterations,
                time: start.elapsed().saturating_sub(self.context.waited() - waited),
                gained: history.gained(),
                worth_running_to: self.worth_running_to,
            };
            let deadline = spent.deadline_of_test(
                self.context.policy,
                &self.tracker.measurement.budgets,
                history,
            );
            if (deadline != Deadline::Ahead || progress::is_checkpoint(self.iterations()))
                && let Some(stop) = self.ask_judge(deadline)?
            {
                return Ok(stop);
            }
            self.take_turn();
            if self.needs_ages {
                self.process.next_generation()?;
            }
            if let Some(failure) = self.iterate(self.hang_limit(), false)? {
                let is_exhausted = failure.exhausted(self.tracker.history().gained()).is_some();
                let outlook = self.outlook(if is_exhausted {
                    Deadline::Exhausted
                } else {
                    Deadline::Reached
                });
                self.tracker.stop_at(&outlook);
                if outlook.has_leaking_blocks() && matches!(failure.ending, Ending::Returned(_)) {
                    self.scan(Depth::Types)?;
                }
                return Ok(StopReason::Failed(failure));
            }
        }
    }

    /// Runs one more iteration, with a hold if one is given, and returns its course. Returns `None`
    /// if the test may not run again, or has failed.
    pub(super) fn follow_iteration(
        &mut self,
        hold: Option<HoldPoint>,
    ) -> Result<Option<Course>, MeasureError> {
        if self.iterations() >= self.test.settings.max_iterations
            || self.process.last_ending != Ending::Returned(0)
        {
            return Ok(None);
        }
        events::ask_for_hold(&self.process.require_traced()?.heap.ledger, hold);
        self.tracker.begin_course();
        let failure = self.iterate(self.hang_limit(), false)?;
        events::ask_for_hold(&self.process.require_traced()?.heap.ledger, None);
        let course = self.tracker.take_course();
        Ok(failure.is_none().then_some(course))
    }

    /// Waits for a job slot, which a test that mostly sleeps does not need.
    fn take_turn(&self) {
        let session = self.context.session;
        if self.tracker.history().gained() > session.memory_share
            && !session.slot_for_large.is_held()
        {
            // The test that holds that slot may need this one's.
            session.slots.release();
            self.context.acquire(&session.slot_for_large);
        }
        if self.process.mostly_sleeps() {
            session.slots.release();
        } else {
            self.context.acquire(&session.slots);
        }
    }

    /// A test that waits for ever on its second run should not cost the whole `timeout`.
    pub(super) fn hang_limit(&self) -> Duration {
        let settings = &self.test.settings;
        let slow = Duration::from_secs(self.slowest.saturating_mul(HANG_FACTOR).as_secs());
        settings.timeout.min(settings.time.max(SHORTEST_HANG).max(slow))
    }

    /// Runs one iteration, and measures it if the test has passed.
    pub(super) fn iterate(
        &mut self,
        limit: Duration,
        is_sampled: bool,
    ) -> Result<Option<TestFailure>, MeasureError> {
        self.reset_statics()?;
        let has_events =
            self.tracker.follows_course() || (is_sampled && self.tracker.needs_events());
        let start = Instant::now();
        let queued = self.time_in_queue();
        let mut ending = self.process.iterate(limit, has_events.then_some(&mut self.tracker))?;
        if ending == Ending::WaitsAtExit {
            exit::scan_at_exit(self.process.require_traced()?, &mut self.tracker, Depth::Words)?;
            ending = self.process.wait(limit, has_events.then_some(&mut self.tracker))?;
        }
        let queued = self.time_in_queue().saturating_sub(queued);
        let time = start.elapsed();
        self.fastest = self.fastest.min(time.saturating_sub(queued));
        self.slowest = self.slowest.max(time);
        self.process.require_traced()?.heap.ledger.validate()?;
        let (iteration, output) = (self.iterations() + 1, self.process.output.tail()?);
        if let Some(failure) = self.failure(ending, iteration, output)? {
            return Ok(Some(failure));
        }
        self.settler.settle(time);
        if iteration == 1 {
            self.process.require_traced()?.heap.note_births();
        }
        self.tracker.end_iteration(&mut self.process.traced)?;
        if iteration == 1 {
            self.lasting = Lasting::find(&self.process.children, &mut self.process.tree);
        }
        self.lasting.end_iteration(&mut self.process.tree, time)?;
        if self.context.policy.needs_classes() && (is_sampled || progress::is_checkpoint(iteration))
        {
            self.tracker.find_classes(self.process.require_traced()?)?;
        }
        Ok(None)
    }

    /// Returns how long the test has waited for a processor, which must not make it count as slow.
    /// Only the first iterations need that, since the fastest of many has hardly waited.
    fn time_in_queue(&self) -> Duration {
        let is_needed = self.iterations() < FEW_ITERATIONS;
        is_needed.then(|| usage::time_in_queue(self.process.pid())).flatten().unwrap_or_default()
    }

    /// Tells whether the test has failed in the iteration that has ended, or has passed in a way
    /// that measures nothing.
    fn failure(
        &mut self,
        ending: Ending,
        iteration: Iteration,
        output: String,
    ) -> Result<Option<TestFailure>, MeasureError> {
        let harness = self.test.binary.harness;
        if !ending.is_pass(harness, &output) {
            // Another thread may have printed so much since that libtest's summary is out of sight.
            let is_buried = ending == Ending::Returned(0)
                && ending.is_pass(harness, &self.process.output.all()?);
            if !is_buried {
                return Ok(Some(TestFailure { ending, iteration, output }));
            }
        }
        let traced = self.process.require_traced()?;
        if self.workload.differs(iteration, &mut traced.heap)? {
            self.tracker.measurement.observed.history.iterations_differ = true;
        }
        if self.is_section {
            return Ok(None);
        }
        if iteration == 2 && harness == Harness::Libtest {
            allocator::inspect_test(&traced.heap)?;
        }
        let losses = self.first_losses.as_deref().unwrap_or_default();
        let ending =
            if self.workload.has_panicked_elsewhere(iteration, &self.test.test_name, &output) {
                Ending::PanickedElsewhere
            } else if iteration == 2
                && self.workload.has_skipped_body(
                    traced,
                    &mut self.tracker,
                    losses,
                    self.context,
                )?
            {
                Ending::SkippedBody
            } else {
                return Ok(None);
            };
        Ok(Some(TestFailure { ending, iteration, output }))
    }

    /// Where the statics cannot be reset, the test fails again and a note says why.
    fn reset_statics(&mut self) -> Result<(), MeasureError> {
        if self.resets.is_empty() || self.iterations() == 0 {
            return Ok(());
        }
        if self.resets.needs_scan(&self.tracker) {
            if self.resets.replace_logger() {
                self.scan(Depth::Types)?;
                statics::forget_logger(&mut self.tracker);
            }
            self.scan(Depth::Words)?;
            self.resets.spare_holders(&mut self.tracker);
        }
        let symbols = self.context.session.symbols;
        if let Err(failure) = self.resets.write(self.test, &self.tracker, symbols) {
            self.notes.push(Note::StaticsNotReset(failure));
        }
        Ok(())
    }

    /// Checks, after the first iteration, that the test can be measured.
    fn inspect(&mut self) -> Result<(), MeasureError> {
        let has_exited = matches!(self.process.last_ending, Ending::Exited(_));
        let traced = self.process.require_traced()?;
        if self.test.binary.harness == Harness::Libtest {
            allocator::inspect_test(&traced.heap)?;
            let history = &mut self.tracker.measurement.observed.history;
            // That takes a look at every block, and a test that keeps any is repeated anyway.
            if history.sites.is_empty() {
                history.allocator_may_recycle = allocator::may_recycle(&mut traced.heap)?;
            }
        } else {
            allocator::inspect(&mut traced.heap, self.context.session.symbols)?;
        }
        self.deferred_free = DeferredFree::new(self.settler.threads);
        match self.tracker.open_contents(traced) {
            Ok(()) => self.can_read_contents = true,
            Err(_) if has_exited => {}
            Err(error) => self.notes.push(Note::ContentsUnreadable { cause: error.to_string() }),
        }
        Ok(())
    }
}
