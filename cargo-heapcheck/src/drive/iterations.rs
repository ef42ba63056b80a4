//! Repeats a test in one process, measuring after each iteration, until the judge has an answer.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;

use super::failure::Failure;
use super::proofs::Signature;
use super::settle::Settler;
use super::test::Bench;
use super::test_process::{Ending, TestProcess};
use crate::check::Obstacle;
use crate::judge::growth::{self, Evidence, Growth, Judgement, Moment, Schedule};
use crate::judge::history::History;
use crate::observe::contents::Contents;
use crate::observe::heap::Heap;
use crate::observe::{allocator, executable, harness};
use crate::plan::tests::Test;
use crate::quantity::{Amount, Iteration, SiteId};
use crate::stack::Stack;
use crate::system::interrupt::{self, TICK};

/// What a clean test may take for the sake of a surer pass.
const AFFORDABLE: Duration = Duration::from_millis(160);

/// A test that has gained this much is stopped before it takes the machine down.
pub const MOST_GAINED: i64 = 1 << 30;

/// How long other threads get to give back what looks like a leak: a pool, and threads that pile up.
const GRACE: Duration = Duration::from_secs(1);
const GRACE_FOR_NEW_THREADS: Duration = Duration::from_secs(5);

pub enum Conclusion {
    Judged(Judgement, Moment),
    /// It grows only at sites that this other check has shown to leak.
    Witnessed(Growth, String),
    RanOnce,
    /// With the judgement on the iterations before, if there were any.
    Failed(Failure, Option<Judgement>),
}

pub struct Repetition<'a> {
    test: &'a Test<'a>,
    bench: &'a Bench<'a>,
    pub process: TestProcess,
    pub history: History,
    pub last_ending: Ending,
    pub notes: Vec<String>,
    settler: Settler,
    threads_at_first: usize,
    contents: Option<Contents>,
    is_left_out: FxHashMap<SiteId, bool>,
    /// Measured by the fastest iteration, so that a busy machine changes the schedule little.
    fastest: Duration,
    slowest: Duration,
}

impl<'a> Repetition<'a> {
    pub fn new(test: &'a Test, bench: &'a Bench, process: TestProcess) -> Self {
        Self {
            test,
            bench,
            settler: Settler::new(process.pid()),
            process,
            history: History::default(),
            last_ending: Ending::TimedOut(Duration::ZERO),
            notes: Vec::new(),
            threads_at_first: 1,
            contents: None,
            is_left_out: FxHashMap::default(),
            fastest: Duration::MAX,
            slowest: Duration::ZERO,
        }
    }

    pub fn conclude(&mut self) -> Result<Conclusion, Obstacle> {
        if let Some(failure) = self.iterate(self.test.settings.timeout)? {
            return Ok(Conclusion::Failed(failure, None));
        }
        self.inspect_first_iteration()?;
        if !self.test.settings.repeat {
            return Ok(Conclusion::RanOnce);
        }
        let start = Instant::now();
        loop {
            let moment = self.moment(start.elapsed());
            if (moment != Moment::Midway || growth::is_checkpoint(self.history.iterations))
                && let Some(conclusion) = self.judge(moment)?
            {
                return Ok(conclusion);
            }
            // A test that waits for ever on its second run should not cost the whole `timeout`.
            let settings = &self.test.settings;
            let limit = settings
                .timeout
                .min(settings.time.max(Duration::from_secs(5 + 20 * self.slowest.as_secs() + 5)));
            if let Some(failure) = self.iterate(limit)? {
                let moment =
                    if failure.exhausted().is_some() { Moment::Exhausted } else { Moment::Last };
                return Ok(Conclusion::Failed(failure, Some(self.judgement(moment))));
            }
        }
    }

    fn heap(&mut self) -> Result<&mut Heap, Obstacle> {
        self.process
            .heap
            .as_mut()
            .ok_or_else(|| executable::untraced(&self.test.binary.target.name))
    }

    fn iterate(&mut self, limit: Duration) -> Result<Option<Failure>, Obstacle> {
        let start = Instant::now();
        self.last_ending = self.process.iterate(limit)?;
        (self.fastest, self.slowest) =
            (self.fastest.min(start.elapsed()), self.slowest.max(start.elapsed()));
        self.heap()?.ledger.vouch()?;
        if let Some(failure) = Failure::of(
            self.last_ending,
            self.history.iterations + 1,
            self.process.output.tail().map_err(anyhow::Error::from)?,
        ) {
            return Ok(Some(failure));
        }
        self.settler.settle();
        let changes = self.changes()?;
        self.history.record(changes);
        Ok(None)
    }

    fn changes(&mut self) -> Result<BTreeMap<SiteId, Amount>, Obstacle> {
        let mut changes = self.heap()?.changes()?;
        changes.retain(|&site, _| !self.is_left_out(site));
        Ok(changes)
    }

    fn is_left_out(&mut self, site: SiteId) -> bool {
        let is_harness = || {
            self.process
                .heap
                .as_ref()
                .is_some_and(|heap| harness::is_harness(&heap.calls(site), self.bench.symbols))
        };
        *self.is_left_out.entry(site).or_insert_with(is_harness)
    }

    fn inspect_first_iteration(&mut self) -> Result<(), Obstacle> {
        allocator::inspect_test(self.heap()?)?;
        if self.heap()?.ledger.header().handshake.harness_allocations.load(Relaxed) == 0 {
            return Err(Obstacle::new(
                "libtest did not start the test in the way that heapcheck knows",
                "update cargo-heapcheck, or check with a toolchain that its README names",
            ));
        }
        self.threads_at_first = self.settler.threads;
        match Contents::open(self.process.pid()) {
            Ok(contents) => self.contents = Some(contents),
            Err(error) => self.notes.push(format!("the system does not let its memory be read ({error}), so growth into spare capacity would not be seen")),
        }
        Ok(())
    }

    fn moment(&self, spent: Duration) -> Moment {
        let (settings, last, total) =
            (&self.test.settings, self.history.iterations, &self.history.total);
        // Only a check that is growing is held to `time`. One that stands still is about to pass.
        let has_never_grown = total.steps().iter().all(|step| step.from == 1) && last <= 4;
        if last >= 4 && (total.last() - total.at(1)).bytes > MOST_GAINED {
            Moment::Exhausted
        } else if last >= settings.max_iterations || (spent >= settings.time && !has_never_grown) {
            Moment::Last
        } else {
            Moment::Midway
        }
    }

    fn schedule(&self) -> Schedule {
        Schedule::for_test(AFFORDABLE.div_duration_f64(self.fastest) as Iteration)
    }

    fn judgement(&self, moment: Moment) -> Judgement {
        growth::judge(&self.history, self.test.settings.growth, self.schedule(), moment)
    }

    fn judge(&mut self, moment: Moment) -> Result<Option<Conclusion>, Obstacle> {
        if let (Some(contents), Some(heap)) = (&mut self.contents, &mut self.process.heap) {
            let mut written = contents.first_writes(heap)?;
            written.retain(|&(site, _), _| !self.is_left_out(site));
            self.history.record_first_writes(written);
        }
        let mut judgement = self.judgement(moment);
        if let Judgement::Leak(growth, _) = &judgement
            && self.forget_what_comes_back(growth)?
        {
            judgement = self.judgement(moment);
        }
        Ok(match judgement {
            Judgement::Open(growth) => {
                self.witness(&growth).map(|witness| Conclusion::Witnessed(growth, witness))
            }
            judgement => Some(Conclusion::Judged(judgement, moment)),
        })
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
        growth.sites.keys().map(|&site| Signature::of(&self.stack(site), &self.test.name)).collect()
    }

    pub fn stack(&self, site: SiteId) -> Stack {
        self.process
            .heap
            .as_ref()
            .map(|heap| self.bench.symbols.stack(&heap.calls(site)))
            .unwrap_or_default()
    }

    /// Thousands of iterations can fit between two rounds of a thread that cleans up by the clock.
    /// This waits for such a round, and leaves out the sites that it empties.
    fn forget_what_comes_back(&mut self, growth: &Growth) -> Result<bool, Obstacle> {
        if self.settler.threads <= 1 {
            return Ok(false);
        }
        let grace = if self.settler.threads > self.threads_at_first {
            GRACE_FOR_NEW_THREADS
        } else {
            GRACE
        };
        let (start, early) = (Instant::now(), (self.history.iterations / 16).clamp(1, 16));
        let mut kept: Vec<SiteId> = growth.sites.keys().copied().collect();
        while !kept.is_empty() && start.elapsed() < grace {
            interrupt::check().map_err(anyhow::Error::from)?;
            std::thread::sleep(TICK * 5);
            let live = self.heap()?.live()?;
            let is_back = |site: &mut SiteId| {
                live.get(site).map_or(0, |live| live.weight())
                    <= self.history.sites[site].at(early).weight()
            };
            for site in kept.extract_if(.., is_back).collect::<Vec<_>>() {
                self.history.forget(site);
                self.is_left_out.insert(site, true);
            }
        }
        let has_forgotten = kept.len() < growth.sites.len();
        if has_forgotten {
            self.notes.push("memory that piled up was given back by other threads when the test paused, and is not counted".to_owned());
        }
        Ok(has_forgotten)
    }
}
