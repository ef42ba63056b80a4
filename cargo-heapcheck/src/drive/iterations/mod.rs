//! Repeats a test or a section of it in one process, measuring after each iteration, until the judge has an answer.

mod grace;
mod resetting;
mod sampling;
mod scanning;

use std::rc::Rc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

pub use self::sampling::MOST_SAMPLES;
use super::bench::Bench;
use super::exits;
use super::failure::Failure;
use super::gauge::Gauge;
use super::proofs::Signature;
use super::settle::Settler;
use super::test_process::{Ending, TestProcess};
use crate::judge::growth::{self, Deadline, Evidence, Growth, GrowthVerdict, Schedule};
use crate::judge::parts::GrowthByGroup;
use crate::model::error::MeasureError;
use crate::model::harness::Harness;
use crate::model::reach::Reach;
use crate::model::sample::Sample;
use crate::model::units::Iteration;
use crate::observe::allocator;
use crate::observe::contents::Contents;
use crate::observe::heap::Heap;
use crate::observe::resources::{HeldResource, ResourceWatcher};
use crate::plan::tests::Test;

/// What a clean test may take for the sake of a surer pass.
const AFFORDABLE: Duration = Duration::from_millis(160);

/// A test that has gained this much is stopped before it takes the machine down.
pub const MOST_GAINED: i64 = 1 << 30;

/// After the first, an iteration hangs once it has outlasted `time`, this, and so many of the slowest.
const SHORTEST_HANG: Duration = Duration::from_secs(10);
const HANG_FACTOR: u32 = 20;

pub enum Conclusion {
    Judged(GrowthByGroup, Deadline),
    /// It grows only at sites that this other check has shown to leak.
    Witnessed(GrowthByGroup, String),
    RanOnce,
    /// The test has called the library's `iterate`, and waits there.
    HasSections,
    /// With the ruling on the iterations before, if there were any.
    Failed(Failure, Option<GrowthByGroup>),
}

pub struct Repetition<'a> {
    test: &'a Test<'a>,
    bench: &'a Bench<'a>,
    pub process: &'a mut TestProcess,
    /// Whether it is a section that repeats, and not the whole test.
    is_section: bool,
    pub gauge: Gauge<'a>,
    /// The iterations that the conclusion rests on. Those that were sampled follow them.
    pub judged: Iteration,
    /// Those of warm iterations or, failing that, of the first. None if nothing needs them.
    pub samples: Vec<Sample>,
    pub is_warm: bool,
    pub notes: Vec<String>,
    /// What the first iteration has left, if anything.
    pub first_reach: Option<Rc<Reach>>,
    /// The iteration after which the heap was last scanned.
    scanned: Iteration,
    holdings: ResourceWatcher,
    resets: resetting::Resets,
    settler: Settler,
    threads_at_first: usize,
    contents: Option<Contents>,
    /// Measured by the fastest iteration, so that a busy machine changes the schedule little.
    fastest: Duration,
    slowest: Duration,
}

impl<'a> Repetition<'a> {
    pub fn new(
        test: &'a Test,
        bench: &'a Bench,
        process: &'a mut TestProcess,
        gauge: Gauge<'a>,
    ) -> Self {
        Self {
            test,
            bench,
            settler: Settler::new(process.pid()),
            is_section: matches!(process.last_ending, Ending::SectionBegins),
            process,
            gauge,
            judged: 0,
            samples: Vec::new(),
            is_warm: false,
            notes: Vec::new(),
            first_reach: None,
            scanned: 0,
            holdings: ResourceWatcher::default(),
            resets: resetting::Resets::default(),
            threads_at_first: 1,
            contents: None,
            fastest: Duration::MAX,
            slowest: Duration::ZERO,
        }
    }

    pub fn conclude(&mut self) -> Result<Conclusion, MeasureError> {
        let conclusion = self.repeat()?;
        self.judged = self.gauge.history.iterations;
        let (pid, kinds) = (self.process.pid(), &self.bench.rules.resources);
        if let Some(heap) = &mut self.process.heap {
            self.gauge.find_declared(pid, heap);
            self.gauge.tallies.explain(pid, heap, &mut self.holdings, kinds)?;
        }
        match &conclusion {
            Conclusion::Judged(_, Deadline::Exhausted) => self.samples.clear(),
            Conclusion::Judged(ruling, _) => self.sample_warm(&ruling.established())?,
            Conclusion::Witnessed(ruling, _) => self.sample_warm(&ruling.growing())?,
            Conclusion::RanOnce | Conclusion::HasSections | Conclusion::Failed(..) => {}
        }
        if let Some(heap) = self.process.heap.as_mut().filter(|_| self.bench.tries_every_rule) {
            self.gauge.try_unused_types(heap)?;
        }
        Ok(conclusion)
    }

    fn repeat(&mut self) -> Result<Conclusion, MeasureError> {
        let failure = self.iterate(self.test.settings.timeout, true)?;
        if let Ending::SectionBegins = self.process.last_ending {
            return Ok(Conclusion::HasSections);
        }
        if failure.as_ref().is_none_or(Failure::is_clean_exit) {
            self.inspect_first_iteration()?;
            if failure.is_some() {
                let changes = self.heap()?.changes()?;
                self.gauge.record(changes);
                self.scanned = 1;
            }
            self.scan_first()?;
            self.sample_first()?;
        }
        if let Some(failure) = failure {
            return Ok(Conclusion::Failed(failure, None));
        }
        if !self.test.settings.repeat && !self.is_section {
            return Ok(Conclusion::RanOnce);
        }
        let mut start = Instant::now();
        loop {
            let deadline = self.deadline(start.elapsed());
            if (deadline != Deadline::Ahead || growth::is_checkpoint(self.gauge.history.iterations))
                && let Some(conclusion) = self.judge(deadline)?
            {
                return Ok(conclusion);
            }
            start += self.take_turn();
            if let Some(failure) = self.iterate(self.hang_limit(), false)? {
                let deadline = if failure.exhausted().is_some() {
                    Deadline::Exhausted
                } else {
                    Deadline::Reached
                };
                let ruling = self.ruling(deadline);
                if matches!(ruling.overall(), GrowthVerdict::Leak(..))
                    && matches!(failure.ending, Ending::Returned(_))
                {
                    self.scan()?;
                }
                return Ok(Conclusion::Failed(failure, Some(ruling)));
            }
        }
    }

    /// A test that sleeps needs no seat. Gives how long it has waited for one.
    fn take_turn(&self) -> Duration {
        let (start, slots) = (Instant::now(), &self.bench.slots);
        if self.process.mostly_sleeps() {
            slots.release()
        } else {
            slots.acquire()
        }
        start.elapsed()
    }

    /// A test that waits for ever on its second run should not cost the whole `timeout`.
    fn hang_limit(&self) -> Duration {
        let settings = &self.test.settings;
        let slow = Duration::from_secs(self.slowest.saturating_mul(HANG_FACTOR).as_secs());
        settings.timeout.min(settings.time.max(SHORTEST_HANG).max(slow))
    }

    fn heap(&mut self) -> Result<&mut Heap, MeasureError> {
        self.process
            .heap
            .as_mut()
            .ok_or_else(|| MeasureError::Untraced { program: self.test.binary.target.name.clone() })
    }

    fn iterate(
        &mut self,
        limit: Duration,
        is_sampled: bool,
    ) -> Result<Option<Failure>, MeasureError> {
        self.reset_statics()?;
        let (start, has_events) = (Instant::now(), is_sampled && self.gauge.terms.need_events());
        let mut ending = self.process.iterate(limit, has_events.then_some(&mut self.gauge))?;
        if let (Ending::Leaving, pid, Some(heap)) =
            (ending, self.process.pid(), &mut self.process.heap)
        {
            exits::see_off(pid, heap, &mut self.gauge)?;
            ending = self.process.wait(limit, has_events.then_some(&mut self.gauge))?;
        }
        (self.fastest, self.slowest) =
            (self.fastest.min(start.elapsed()), self.slowest.max(start.elapsed()));
        self.heap()?.ledger.validate()?;
        let iteration = self.gauge.history.iterations + 1;
        if let Some(failure) =
            Failure::of(ending, self.test.harness, iteration, self.process.output.tail()?)
        {
            return Ok(Some(failure));
        }
        self.settler.settle();
        let changes = self.heap()?.changes()?;
        self.gauge.record(changes);
        let held = self.held()?;
        self.gauge.record_resources(held);
        if self.gauge.terms.rules.mention_types()
            && (is_sampled || growth::is_checkpoint(iteration))
            && let (pid, Some(heap)) = (self.process.pid(), &mut self.process.heap)
        {
            self.gauge.learn_classes(pid, heap)?;
        }
        Ok(None)
    }

    fn held(&mut self) -> Result<Vec<HeldResource>, MeasureError> {
        let (pid, kinds) = (self.process.pid(), &self.bench.rules.resources);
        self.process
            .heap
            .as_mut()
            .map_or(Ok(Vec::new()), |heap| self.holdings.look(pid, heap, kinds))
    }

    fn inspect_first_iteration(&mut self) -> Result<(), MeasureError> {
        let (symbols, is_libtest) = (self.bench.symbols, self.test.harness == Harness::Libtest);
        if is_libtest {
            allocator::inspect_test(self.heap()?)?;
        } else {
            allocator::inspect(self.heap()?, symbols)?;
        }
        if is_libtest
            && self.heap()?.ledger.header().handshake.harness_allocations.load(Relaxed) == 0
        {
            return Err(MeasureError::new(
                "libtest did not start the test in the way that heapcheck knows",
                "update cargo-heapcheck, or check with a toolchain that its README names",
            ));
        }
        self.threads_at_first = self.settler.threads;
        match Contents::open(self.process.pid()) {
            Ok(contents) => self.contents = Some(contents),
            Err(_) if matches!(self.process.last_ending, Ending::Exited(_)) => {}
            Err(error) => self.notes.push(format!("the system does not let its memory be read ({error}), so growth into spare capacity would not be seen")),
        }
        Ok(())
    }

    fn deadline(&self, spent: Duration) -> Deadline {
        let (settings, history) = (&self.test.settings, &self.gauge.history);
        let (last, total) = (history.iterations, &history.total);
        let kept_for_sample = Iteration::from(self.gauge.terms.need_samples());
        // Only a check that is growing is held to `time`. One that stands still is about to pass.
        let has_never_grown = total.steps().iter().all(|step| step.from == 1) && last <= 4;
        if last >= 4 && history.gained() > MOST_GAINED {
            Deadline::Exhausted
        } else if last + kept_for_sample >= settings.max_iterations
            || (spent >= settings.time && !has_never_grown)
        {
            Deadline::Reached
        } else {
            Deadline::Ahead
        }
    }

    fn schedule(&self) -> Schedule {
        // A baseline of something that changes must not depend on the machine's speed.
        if self.gauge.terms.has_baseline && !self.gauge.history.changed_sites().is_empty() {
            return Schedule::for_test(Iteration::MAX);
        }
        Schedule::for_test(AFFORDABLE.div_duration_f64(self.fastest) as Iteration)
    }

    fn ruling(&mut self, deadline: Deadline) -> GrowthByGroup {
        self.gauge.ruling(self.schedule(), deadline)
    }

    fn judge(&mut self, deadline: Deadline) -> Result<Option<Conclusion>, MeasureError> {
        if let (Some(contents), Some(heap)) = (&mut self.contents, &mut self.process.heap) {
            let written = contents.first_writes(heap, |site| self.gauge.bears_on_growth(site))?;
            self.gauge.history.record_first_writes(written);
            self.gauge.history.sees_all_writes = contents.is_complete && self.process.fills_blocks;
        }
        self.scan_for_losses()?;
        let mut ruling = self.ruling(deadline);
        let is_thorough = self.schedule().is_thorough;
        let is_open =
            |ruling: &GrowthByGroup| GrowthByGroup::any_is_open([ruling].into_iter(), is_thorough);
        if ruling.has_leak() && !is_open(&ruling) && self.forget_what_comes_back(&ruling)? {
            ruling = self.ruling(deadline);
        }
        let witness = |this: &Self, ruling: &GrowthByGroup| match ruling.overall() {
            GrowthVerdict::Open(growth) if !ruling.has_growing_resource() => this.witness(&growth),
            _ => None,
        };
        if (!is_open(&ruling) || witness(self, &ruling).is_some())
            && !ruling.growing().sites.is_empty()
        {
            self.scan()?;
            // The rules may say something else of a site now.
            ruling = self.ruling(deadline);
        }
        if is_open(&ruling) {
            return Ok(witness(self, &ruling).map(|witness| Conclusion::Witnessed(ruling, witness)));
        }
        // A resource can leak while the verdict on blocks is open.
        if ruling.is_open() {
            ruling.parts.clear();
        }
        Ok(Some(Conclusion::Judged(ruling, deadline)))
    }

    fn witness(&self, growth: &Growth) -> Option<String> {
        if !growth.awaits_proof || self.bench.proofs.is_empty() {
            return None;
        }
        // A test that can afford a conclusive run does not rest on another's doubtful one.
        let can_prove =
            self.fastest.saturating_mul(self.schedule().proof) < self.test.settings.time;
        self.bench.proofs.witness(
            &self.signatures(growth),
            if can_prove { Evidence::Conclusive } else { Evidence::UntilTheEnd },
        )
    }

    pub fn signatures(&self, growth: &Growth) -> Vec<Signature> {
        growth
            .sites
            .keys()
            .map(|&site| Signature::of(&self.gauge.stack(site), &self.test.name))
            .collect()
    }
}
