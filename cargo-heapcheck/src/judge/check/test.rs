//! Judges a test: as a whole, or by its calls of the library's `iterate`.

use super::process::{self, Effort};
use super::sites::Listing;
use super::{budgets, resources, warnings};
use crate::judge::assessment::Assessment;
use crate::judge::growth::Growth;
use crate::judge::parts::GrowthByGroup;
use crate::judge::policy::Policy;
use crate::model::error::MeasureError;
use crate::model::failure::TestFailure;
use crate::model::finding::{Finding, Problem, Scope};
use crate::model::harness::Harness;
use crate::model::measurement::{
    Child, ProcessMeasurement, Repeated, Repetition, StopReason, TestMeasurement,
};
use crate::model::note::Note;
use crate::model::reason::{Help, Qualifier, Reason};
use crate::model::stacks::Stacks;
use crate::model::verdict::{Cause, Kind, Verdict};

struct Judge<'a> {
    test: &'a TestMeasurement,
    policy: &'a Policy<'a>,
    stacks: &'a dyn Stacks,
}

pub fn assess(
    name: &str,
    test: &TestMeasurement,
    notes: &[Note],
    policy: &Policy,
    stacks: &dyn Stacks,
) -> Assessment {
    let judge = Judge { test, policy, stacks };
    let mut assessment = match &test.repeated {
        Repeated::Whole(repetition) => judge.repetition(name, repetition, 0),
        Repeated::Sections { sections, overlaps, failure, is_last_unfinished } => {
            let mut whole = judge.sections(name, sections);
            if *overlaps > 0 {
                let reason = Reason::OverlappingSections(*overlaps);
                whole.add_doubt(Cause::CannotRepeat, reason, Some(Help::CallSectionsInTurn));
            }
            if let (Some(failure), Some(last)) = (failure, sections.last()) {
                fail_with_sections(&mut whole, failure, last, *is_last_unfinished);
            }
            whole
        }
    };
    judge.add_children(&mut assessment);
    assessment.details.notes.extend_from_slice(notes);
    if test.needs_new_threads && !judge.has_sections() && assessment.is(Verdict::Pass) {
        assessment.note(Note::NeedsNewThreads);
    }
    if !test.reset_statics.is_empty()
        && (assessment.is(Verdict::Pass) || assessment.is(Verdict::Fail))
    {
        assessment.note(Note::StaticsReset(test.reset_statics.clone()));
    }
    assessment
}

fn fail_with_sections(
    whole: &mut Assessment,
    failure: &TestFailure,
    last: &Repetition,
    is_unfinished: bool,
) {
    let error = MeasureError::FailedWithSections {
        failure: failure.summary(),
        section: last.process.name.clone(),
        iteration: is_unfinished.then_some(last.process.observed.history.iterations + 1),
    };
    whole.add_error(error, |error| Note::Outranked(Reason::Error(error)));
    whole.figures = None;
    whole.details.output = Some(failure.output.clone());
}

impl Judge<'_> {
    fn has_sections(&self) -> bool {
        matches!(self.test.repeated, Repeated::Sections { .. })
    }

    fn is_doctest(&self) -> bool {
        self.test.harness == Harness::Doctest
    }

    /// Adds the growth of the children that have lasted, and what the one run of the others shows.
    fn add_children(&self, whole: &mut Assessment) {
        if whole.is(Verdict::Error) {
            return;
        }
        let mut lasting = Vec::new();
        for repetition in self.test.repeated.repetitions() {
            let effort = Effort { judged: repetition.judged, iterations: repetition.judged };
            for child in &repetition.children {
                lasting.push(child.pid);
                self.add_process(whole, child, |whole, listing| {
                    let growth = process::growth(listing).unwrap_or_default();
                    process::judge_part(whole, listing, growth, effort);
                });
            }
        }
        for Child { process, suspects } in &self.test.children {
            let Some(reach) = &process.observed.reach else { continue };
            if !lasting.contains(&process.pid) {
                self.add_process(whole, process, |whole, listing| {
                    let mut findings = listing.list_lost(&reach.losses);
                    findings.extend(warnings::findings(listing, suspects, ""));
                    let scope = Some(Scope::Part(process.name.clone()));
                    for finding in findings {
                        whole.add_finding(Finding { scope: scope.clone(), ..finding });
                    }
                });
            }
        }
    }

    fn add_process(
        &self,
        whole: &mut Assessment,
        process: &ProcessMeasurement,
        judge: impl FnOnce(&mut Assessment, &mut Listing),
    ) {
        let index = whole.details.processes.len();
        let mut listing = Listing::new(process, index, self.policy, self.stacks);
        judge(whole, &mut listing);
        let (report, used) = listing.finish();
        whole.details.processes.push(report);
        whole.used.add(&used);
    }

    fn sections(&self, name: &str, sections: &[Repetition]) -> Assessment {
        let mut whole = Assessment::pass(name, Kind::Test, Reason::NoGrowth);
        for (index, section) in sections.iter().enumerate() {
            let mut part = self.repetition(&section.process.name, section, index);
            // The baseline is of all sections, so each must have its figures.
            whole.figures = match (whole.figures.take(), part.figures.take()) {
                (_, own) if index == 0 => own,
                (Some(earlier), Some(own)) => Some(earlier.join(own)),
                _ => None,
            };
            whole.details.iterations = whole.details.iterations.max(part.details.iterations);
            let mut sites = part.details.processes.iter().flat_map(|process| &process.sites);
            let has_accepted_growth = sites.any(|site| site.growth.is_some());
            whole.absorb(part, has_accepted_growth);
        }
        whole
    }

    /// Judges a test or a section. `index` is the place that its process has in the check.
    fn repetition(&self, name: &str, repetition: &Repetition, index: usize) -> Assessment {
        let measured = &repetition.process;
        let iterations = measured.observed.history.iterations;
        let effort = Effort { judged: repetition.judged, iterations };
        let mut listing = Listing::new(measured, index, self.policy, self.stacks);
        let growth = relevant_growth(&mut listing, &repetition.stop);
        if let Some(growth) = &growth {
            listing.list_growth(growth);
        }
        let growth = growth.unwrap_or_default();

        let mut assessment = Assessment::pass(name, Kind::Test, Reason::NoGrowth);
        match &repetition.stop {
            StopReason::Decided => {
                process::judge_blocks(&mut assessment, &listing, &growth, effort);
            }
            StopReason::RanOnce if self.is_doctest() => {
                assessment.set_reason(Reason::DoctestRan { has_warning: false });
            }
            StopReason::RanOnce => assessment.add_doubt(Cause::CannotRepeat, Reason::RanOnce, None),
            StopReason::Failed(failure) => {
                self.judge_failure(&mut assessment, &listing, &growth, failure, repetition)
            }
        }
        process::judge_resources(&mut assessment, &mut listing, &growth, effort);
        if effort.judged <= 1 && (self.is_doctest() || !assessment.is(Verdict::Pass)) {
            listing.report.growth = None;
        }

        let is_single_run = assessment.cause() == Some(Cause::CannotRepeat) || self.is_doctest();
        if is_single_run && let Some(losses) = &repetition.first_losses {
            for finding in listing.list_lost(losses) {
                assessment.add_finding(finding);
            }
        }
        if is_single_run || assessment.is(Verdict::Pass) {
            for finding in
                warnings::findings(&mut listing, &repetition.suspects, &self.test.test_name)
            {
                assessment.add_finding(finding);
            }
        }
        if let Some(failure) = &measured.unscanned
            && (is_single_run || !listing.report.sites.is_empty())
        {
            assessment.note(Note::Unscanned { role: None, failure: failure.clone() });
        }
        if !measured.samples.is_empty() && !assessment.is(Verdict::Error) {
            self.judge_samples(&mut assessment, &mut listing, &growth, repetition.is_warm);
        }

        let details = &mut assessment.details;
        details.iterations = Some(iterations);
        details.notes.extend_from_slice(&repetition.notes);
        details.notes.extend(resources::outliving_note(&listing));
        if growth.has_growing_resource() {
            resources::add_to_log(&listing, &self.test.binary_name, details);
            resources::order_log(&mut details.log);
        }
        let (report, used) = listing.finish();
        details.processes.push(report);
        assessment.used = used;
        assessment
    }

    /// Decides what it means that an iteration has failed.
    fn judge_failure(
        &self,
        assessment: &mut Assessment,
        listing: &Listing,
        growth: &GrowthByGroup,
        failure: &TestFailure,
        repetition: &Repetition,
    ) {
        let summary = failure.summary();
        assessment.details.output = Some(failure.output.clone());
        let error = if self.has_sections() {
            // The test may expect the panic. If it does not, its own end says so.
            None
        } else if failure.is_refused_by_std() {
            Some(MeasureError::MainCannotRunTwice)
        } else if failure.iteration == 1 && !failure.is_clean_exit() {
            Some(MeasureError::FirstIterationFailed(summary))
        } else {
            None
        };
        if let Some(error) = error {
            assessment.add_error(error, Note::Error);
        } else if growth.has_leak() {
            if growth.overall().is_leak() {
                assessment.add_leaks(process::growth_findings(listing, growth));
            }
            assessment.note(Note::GrewUntil(summary));
        } else if let Some(what) = failure.exhausted(listing.process.observed.history.gained()) {
            assessment.add_finding(Finding::new(Problem::Exhausted { what, failure: summary }));
        } else {
            let reason =
                Reason::CannotRepeat(summary, repetition.failed_call.clone().map(Box::new));
            assessment.add_doubt(Cause::CannotRepeat, reason, None);
        }
    }

    fn judge_samples(
        &self,
        assessment: &mut Assessment,
        listing: &mut Listing,
        growth: &GrowthByGroup,
        is_warm: bool,
    ) {
        let growing = if is_warm { growth.established() } else { Growth::default() };
        let samples = budgets::samples_with_growth(listing, &growing);
        let has_baseline = self.policy.has_baseline;
        // The figures of a leak are no baseline.
        if has_baseline && !assessment.is(Verdict::Fail) {
            assessment.figures = Some(budgets::baseline_figures(listing, &samples));
        }
        if !is_warm && self.policy.holds_figures(&listing.process.budgets) {
            assessment.qualify(Qualifier::HeldOnOneRun { has_baseline });
            assessment.note(Note::FiguresOfFirstRun);
        }
        for finding in budgets::findings(listing, &samples) {
            assessment.add_finding(finding);
        }
    }
}

/// Returns the growth that bears on the verdict of a test that has stopped for this reason.
fn relevant_growth(listing: &mut Listing, stop: &StopReason) -> Option<GrowthByGroup> {
    let mut growth = process::growth(listing)?;
    match stop {
        // A resource can leak while the verdict on blocks is open.
        StopReason::Decided if growth.is_open() => growth.parts.clear(),
        StopReason::Failed(_) if !growth.has_leak() => return None,
        _ => {}
    }
    Some(growth)
}
