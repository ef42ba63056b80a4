//! Takes one check from its plan to its assessment: measures it, judges it, tries it again in
//! another way where that may help, and holds it to its baseline.

use std::cell::Cell;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use anyhow::Result;

use super::record::Sinks;
use crate::drive::{self, CheckSpec, Context, Event, RepeatStrategy, Session};
use crate::judge::rules::Rules;
use crate::judge::{self, Assessment, Policy, Review};
use crate::model::baseline::{BaselineFile, BaselineMode};
use crate::model::checks::{LoopCheck, RunCheck, TestCheck};
use crate::model::error::MeasureError;
use crate::model::failure::TestFailure;
use crate::model::harness::Harness;
use crate::model::launch::Launch;
use crate::model::measurement::Body;
use crate::model::note::Note;
use crate::model::rules::RuleUsage;
use crate::model::settings::Settings;
use crate::os::interrupt;
use crate::os::parallel::lock;
use crate::plan::baselines;

pub struct Checker<'a> {
    pub session: Session<'a>,
    pub rules: &'a Rules,
    pub sinks: &'a Sinks,
    pub baselines: BaselineMode,
    /// Whether to find out which rules match nothing.
    pub tries_every_rule: bool,
    /// The rules that the checks have needed so far.
    pub used: Mutex<RuleUsage>,
}

/// One measurement of a check, judged.
struct Attempt {
    assessment: Assessment,
    /// How the test failed, unless it had shown a leak by then.
    failure: Option<TestFailure>,
    /// How long it waited for its turn.
    waited: Duration,
}

impl Checker<'_> {
    /// Only the first attempt at the test tells `notify` of its events.
    pub fn test(&self, test: &TestCheck, notify: &dyn Fn(Event)) -> Result<Assessment> {
        interrupt::check()?;
        let (start, waited) = (Instant::now(), Cell::new(Duration::ZERO));
        let elapsed = || start.elapsed().saturating_sub(waited.get());
        let notify = Cell::new(notify);
        let attempt = |strategy: &RepeatStrategy| {
            let attempt = self.attempt(CheckSpec::Test(test, strategy), notify.replace(&|_| {}))?;
            waited.set(waited.get() + attempt.waited);
            Ok(attempt)
        };
        let (mut assessment, strategy) = self.find_strategy(test, attempt)?;
        if let Some(file) = &test.baseline {
            let has_time = || test.settings.repeat && elapsed() < test.settings.time;
            self.review(&mut assessment, file, &test.settings, has_time, || attempt(&strategy))?;
        }
        if let Some(error) = self.missing_types(&test.binary.launch) {
            assessment.invalidate(error);
        }
        if assessment.has_baseline() && test.binary.baselines_lack_debug_info {
            assessment.note(Note::BaselineWithoutDebugInfo);
        }
        assessment.record_run(Some(test.rerun.clone()), elapsed());
        Ok(assessment)
    }

    pub fn repro_loop(&self, check: &LoopCheck, notify: &dyn Fn(Event)) -> Result<Assessment> {
        let start = Instant::now();
        let attempt = || self.attempt(CheckSpec::Loop(check), notify);
        let mut assessment = attempt()?.assessment;
        if let Some(file) = &check.baseline {
            let has_time = || start.elapsed() < check.settings.time;
            self.review(&mut assessment, file, &check.settings, has_time, attempt)?;
        }
        if let Some(error) = check.launches.iter().find_map(|launch| self.missing_types(launch)) {
            assessment.invalidate(error);
        }
        assessment.record_run(check.rerun.clone(), start.elapsed());
        Ok(assessment)
    }

    pub fn run(&self, check: &RunCheck, notify: &dyn Fn(Event)) -> Result<Assessment> {
        let start = Instant::now();
        let mut assessment = self.attempt(CheckSpec::Run(check), notify)?.assessment;
        if let Some(error) = self.missing_types(&check.launch) {
            assessment.invalidate(error);
        }
        assessment.record_run(None, start.elapsed());
        Ok(assessment)
    }

    fn attempt(&self, check: CheckSpec, notify: &dyn Fn(Event)) -> Result<Attempt> {
        let (name, settings, has_baseline, harness) = match check {
            CheckSpec::Test(test, _) => {
                (&test.name, &test.settings, test.baseline.is_some(), Some(test.binary.harness))
            }
            CheckSpec::Loop(check) => {
                (&check.name, &check.settings, check.baseline.is_some(), None)
            }
            CheckSpec::Run(run) => (&run.name, &run.settings, false, None),
        };
        let policy = Policy {
            rules: self.rules,
            settings,
            has_baseline,
            memory: self.session.memory,
            tries_every_rule: self.tries_every_rule,
            used_before: lock(&self.used).clone(),
        };
        let mut context =
            Context::new(&self.session, &policy, self.sinks.for_check(name, harness), notify);
        if let (CheckSpec::Test(test, _), Some(Harness::Doctest)) = (check, harness) {
            context.doctest = Some(&test.test_name);
        }
        let measurement = drive::measure(check, &context)?;
        let assessment = judge::check(&measurement, &policy, &context);
        lock(&self.used).add(&assessment.used);
        let failure = match &measurement.body {
            Body::Test(test) if !assessment.has_leaked() => test.failure().cloned(),
            _ => None,
        };
        Ok(Attempt { assessment, failure, waited: context.waited() })
    }

    /// Tries the ways to repeat a test until one works or none is left.
    fn find_strategy(
        &self,
        test: &TestCheck,
        attempt: impl Fn(&RepeatStrategy) -> Result<Attempt>,
    ) -> Result<(Assessment, RepeatStrategy)> {
        let mut strategy = RepeatStrategy::first(test);
        let mut best = attempt(&strategy)?;
        while let Some(next) = best
            .failure
            .as_ref()
            .and_then(|failure| strategy.after(failure, test, self.session.symbols))
        {
            (best, strategy) = (attempt(&next)?, next);
        }
        // A flag may guard what is set up once, and then its reset is what leaks.
        for variable in strategy.own.clone() {
            if strategy.own.len() > 1 && best.assessment.is_growing() {
                let fewer = strategy.without(&variable);
                let other = attempt(&fewer)?;
                if other.failure.is_none() {
                    (best, strategy) = (other, fewer);
                }
            }
        }
        Ok((best.assessment, strategy))
    }

    /// Holds a check to its baseline, or writes that. A change is measured again while there is time.
    fn review(
        &self,
        assessment: &mut Assessment,
        file: &BaselineFile,
        settings: &Settings,
        has_time: impl Fn() -> bool,
        attempt: impl Fn() -> Result<Attempt>,
    ) -> Result<()> {
        if !assessment.has_baseline_figures() {
            return Ok(());
        }
        let stored = match baselines::read(file, self.baselines) {
            Ok(stored) => stored,
            Err(error) => {
                assessment.add_baseline_error(error);
                return Ok(());
            }
        };
        let mut review = Review::new(assessment, file, stored, self.baselines, settings.tolerance);
        while review.wants_another_process() && has_time() {
            let again = attempt()?.assessment;
            if !again.has_baseline_figures() {
                break;
            }
            review.add_process(again);
        }
        let written = baselines::write(file, self.baselines, review.state(), review.updated());
        review.conclude(assessment, written);
        Ok(())
    }

    /// Finds debug info that was looked for in vain. The sites that it describes have no type, so a
    /// budget for a type would hold whatever the program does.
    fn missing_types(&self, launch: &Launch) -> Option<MeasureError> {
        let (budget, symbols) = (self.rules.budget_for_inferred_type()?, self.session.symbols);
        let binary = symbols.binary(&launch.path().canonicalize().ok()?)?;
        Some(MeasureError::SplitDebugInfoMissing {
            file: symbols.missing_unit(&binary.module)?,
            budget,
        })
    }
}
