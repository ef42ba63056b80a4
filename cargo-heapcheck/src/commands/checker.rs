//! Takes one check from its plan to its assessment: measures it, judges it, tries it again in
//! another way where that may help, and holds it to its baseline or its base.

use std::cell::Cell;
use std::collections::BTreeSet;
use std::slice;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use anyhow::Result;

use super::record::Sinks;
use crate::drive::{self, CheckSpec, Context, Event, RepeatStrategy, Session};
use crate::judge::base::{Base, Record, Regression};
use crate::judge::rules::Rules;
use crate::judge::{self, Assessment, PROCESSES, Policy, Review};
use crate::model::base;
use crate::model::baseline::{BaselineFile, BaselineMode};
use crate::model::checks::{Planned, RunCheck, TestCheck, WatchCheck, WatchedProgram};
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
    pub reference: Reference<'a>,
    /// Whether to find out which rules match nothing.
    pub tries_every_rule: bool,
    /// The rules that the checks have needed so far.
    pub used: Mutex<RuleUsage>,
}

/// What the figures of checks are compared with.
#[derive(Clone, Copy)]
pub enum Reference<'a> {
    /// The committed files of the checks that have one.
    Baselines(BaselineMode),
    /// Another revision, in place of those.
    Base(&'a Base),
}

/// The functions whose leaks are allowed, in a measurement that is for a comparison of revisions.
type OldLeaks<'a> = Option<&'a BTreeSet<String>>;

/// One measurement of a check, judged.
struct Attempt {
    assessment: Assessment,
    /// How the test failed, unless it had shown a leak by then.
    failure: Option<TestFailure>,
    /// How long it waited for its turn.
    waited: Duration,
}

impl Checker<'_> {
    /// Only the first attempt at a test tells `notify` of its events.
    pub fn check(&self, check: Planned, notify: &dyn Fn(Event)) -> Result<Assessment> {
        interrupt::check()?;
        let mut runs = Runs::new(self, check, notify);
        let (file, rerun, launches) = match check {
            Planned::Test(test) => {
                (&test.baseline, Some(test.rerun.clone()), slice::from_ref(&test.binary.launch))
            }
            Planned::Loop(check) => (&check.baseline, check.rerun.clone(), &check.launches[..]),
        };
        let mut assessment = match self.reference {
            Reference::Base(base) => runs.against_base(base)?,
            Reference::Baselines(mode) => runs.against_baseline(file.as_ref(), mode)?,
        };
        if let Some(error) = launches.iter().find_map(|launch| self.missing_types(launch)) {
            assessment.invalidate(error);
        }
        if assessment.has_baseline()
            && matches!(check, Planned::Test(test) if test.binary.baselines_lack_debug_info)
        {
            assessment.note(Note::BaselineWithoutDebugInfo);
        }
        let base = match self.reference {
            Reference::Base(base) => format!(" --base {}", base::short(&base.commit)),
            Reference::Baselines(_) => String::new(),
        };
        assessment.record_run(rerun.map(|command| command + &base), runs.elapsed());
        Ok(assessment)
    }

    /// Measures a check of a base revision. Returns `None` if it has no figures there.
    pub fn record(&self, check: Planned) -> Result<Option<Record>> {
        interrupt::check()?;
        let mut runs = Runs::new(self, check, &|_| {});
        let mut all = vec![runs.next(Some(&BTreeSet::new()))?];
        // A leak has no figures until it is allowed.
        let old_leaks =
            if all[0].is_growing() { all.remove(0).leaking_functions() } else { BTreeSet::new() };
        while all.is_empty()
            || (all.len() < PROCESSES && all[0].has_baseline_figures() && runs.has_time())
        {
            all.push(runs.next(Some(&old_leaks))?);
        }
        Ok(Record::of(all))
    }

    /// Measures a run or a watch.
    pub fn once(&self, check: CheckSpec, notify: &dyn Fn(Event)) -> Result<Assessment> {
        let start = Instant::now();
        let mut assessment = self.attempt(check, None, notify)?.assessment;
        if let CheckSpec::Run(RunCheck { launch, .. })
        | CheckSpec::Watch(
            WatchCheck { program: WatchedProgram::Started { launch, .. }, .. },
            _,
        ) = check
            && let Some(error) = self.missing_types(launch)
        {
            assessment.invalidate(error);
        }
        assessment.record_run(None, start.elapsed());
        Ok(assessment)
    }

    fn attempt(
        &self,
        check: CheckSpec,
        old_leaks: OldLeaks,
        notify: &dyn Fn(Event),
    ) -> Result<Attempt> {
        let (name, settings, has_baseline, harness) = match check {
            CheckSpec::Test(test, _) => {
                (&test.name, &test.settings, test.baseline.is_some(), Some(test.binary.harness))
            }
            CheckSpec::Loop(check) => {
                (&check.name, &check.settings, check.baseline.is_some(), None)
            }
            CheckSpec::Run(run) => (&run.name, &run.settings, false, None),
            CheckSpec::Watch(watch, _) => (&watch.name, &watch.settings, false, None),
        };
        let policy = Policy {
            rules: self.rules,
            settings: &Settings {
                old_leaks: old_leaks.cloned().unwrap_or_default(),
                ..settings.clone()
            },
            has_baseline: has_baseline
                || (old_leaks.is_some() && harness != Some(Harness::Doctest)),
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

/// The measurements of one check, each in a process of its own.
struct Runs<'a> {
    checker: &'a Checker<'a>,
    check: Planned<'a>,
    notify: Cell<&'a dyn Fn(Event)>,
    /// The way to repeat a test, once that has been found.
    strategy: Option<RepeatStrategy>,
    start: Instant,
    /// How long they have waited for their turns.
    waited: Cell<Duration>,
}

impl<'a> Runs<'a> {
    fn new(checker: &'a Checker<'a>, check: Planned<'a>, notify: &'a dyn Fn(Event)) -> Self {
        Self {
            checker,
            check,
            notify: Cell::new(notify),
            strategy: None,
            start: Instant::now(),
            waited: Cell::default(),
        }
    }

    fn elapsed(&self) -> Duration {
        self.start.elapsed().saturating_sub(self.waited.get())
    }

    fn has_time(&self) -> bool {
        let settings = self.check.settings();
        (settings.repeat || matches!(self.check, Planned::Loop(_)))
            && self.elapsed() < settings.time
    }

    fn next(&mut self, old_leaks: OldLeaks) -> Result<Assessment> {
        let test = match self.check {
            Planned::Test(test) => test,
            Planned::Loop(check) => {
                return Ok(self
                    .checker
                    .attempt(CheckSpec::Loop(check), old_leaks, self.notify.get())?
                    .assessment);
            }
        };
        let attempt = |strategy: &RepeatStrategy| {
            let attempt = self.checker.attempt(
                CheckSpec::Test(test, strategy),
                old_leaks,
                self.notify.replace(&|_| {}),
            )?;
            self.waited.set(self.waited.get() + attempt.waited);
            Ok(attempt)
        };
        if let Some(strategy) = &self.strategy {
            return Ok(attempt(strategy)?.assessment);
        }
        let (assessment, strategy) = self.checker.find_strategy(test, attempt)?;
        self.strategy = Some(strategy);
        Ok(assessment)
    }

    /// Returns one more measurement, if there is time for it and it has figures.
    fn again(&mut self, old_leaks: OldLeaks) -> Result<Option<Assessment>> {
        let again = self.has_time().then(|| self.next(old_leaks)).transpose()?;
        Ok(again.filter(Assessment::has_baseline_figures))
    }

    /// Holds the check to its baseline, if it has one, or writes that.
    fn against_baseline(
        &mut self,
        file: Option<&BaselineFile>,
        mode: BaselineMode,
    ) -> Result<Assessment> {
        let mut assessment = self.next(None)?;
        let Some(file) = file.filter(|_| assessment.has_baseline_figures()) else {
            return Ok(assessment);
        };
        let stored = match baselines::read(file, mode) {
            Ok(stored) => stored,
            Err(error) => {
                assessment.add_baseline_error(error);
                return Ok(assessment);
            }
        };
        let mut review =
            Review::new(&mut assessment, file, stored, mode, self.check.settings().tolerance);
        while review.wants_another_process()
            && let Some(again) = self.again(None)?
        {
            review.add_process(again);
        }
        let written = baselines::write(file, mode, review.state(), review.updated());
        review.conclude(&mut assessment, written);
        Ok(assessment)
    }

    fn against_base(&mut self, base: &Base) -> Result<Assessment> {
        let (tolerance, mut old_leaks) =
            (self.check.settings().tolerance, base.leaking_functions());
        let mut assessment = self.next(Some(&old_leaks))?;
        let renamed = base.renamed_leaks(&assessment, tolerance);
        if assessment.is_growing() && !renamed.is_subset(&old_leaks) {
            old_leaks.extend(renamed);
            assessment = self.next(Some(&old_leaks))?;
        }
        let mut regression = Regression::new(&mut assessment, base, tolerance);
        while regression.wants_another_process()
            && let Some(again) = self.again(Some(&old_leaks))?
        {
            regression.add_process(again);
        }
        regression.conclude(&mut assessment);
        Ok(assessment)
    }
}
