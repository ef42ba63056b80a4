//! Checks one test: its growth, its budgets and its baseline.

use std::time::Instant;

use anyhow::Result;

use super::account::{Account, Measured};
use super::baseline::Comparer;
use super::bench::Bench;
use super::failure::Failure;
use super::gauge::{Gauge, Terms};
use super::iterations::{Conclusion, Repetition};
use super::manner::{self, Manner};
use super::proofs::Signature;
use super::test_process::TestProcess;
use super::wording::{self, Wording};
use super::{resources, sections};
use crate::judge::growth::{Evidence, GrowthVerdict};
use crate::judge::parts::GrowthByGroup;
use crate::model::error::MeasureError;
use crate::observe::sites::CallTree;
use crate::os::interrupt;
use crate::plan::tests::Test;
use crate::report::schema::{Cause, Check, Finding, FindingKind, Kind, Process, Verdict};

pub struct Checked {
    pub(super) check: Check,
    /// Its growing sites, if it ran out of time and another check's proof of them would settle it.
    pub awaiting: Vec<Signature>,
    /// What such a proof would fail it with.
    if_proved: Vec<Finding>,
    pub(super) has_sections: bool,
    pub(super) measured: Option<Measured>,
}

impl Checked {
    pub(super) fn new(check: Check) -> Self {
        Self {
            check,
            awaiting: Vec::new(),
            if_proved: Vec::new(),
            has_sections: false,
            measured: None,
        }
    }

    fn error(test: &Test, error: MeasureError) -> Self {
        Self::new(Check::error(&test.full_name, Kind::Test, error))
    }

    fn has_leaked(&self) -> bool {
        [FindingKind::Growth, FindingKind::Resource].iter().any(|&it| self.check.has_finding(it))
    }

    fn is_growing(&self) -> bool {
        self.has_leaked() || self.check.cause == Some(Cause::StillGrowing)
    }

    /// The final word, once every other test has been checked.
    pub fn finish(mut self, test: &Test, bench: &Bench) -> Check {
        if let Some(witness) = bench.proofs.witness(&self.awaiting, Evidence::UntilTheEnd) {
            wording::witnessed(&mut self.check, self.if_proved, &witness);
        }
        wording::deny(&mut self.check, &test.settings.deny);
        self.check
    }
}

pub fn check(test: &Test, bench: &Bench) -> Result<Checked> {
    interrupt::check()?;
    let start = Instant::now();
    let (mut checked, manner) = measure(test, bench)?;
    if let (Some(file), Some(measured)) = (&test.baseline, checked.measured.take()) {
        let accept = format!("cargo heapcheck accept {}", test.selection);
        let comparer =
            Comparer { file, mode: bench.baselines, tolerance: test.settings.tolerance, accept };
        comparer.settle(&mut checked.check, measured, || {
            let may_run_again = test.settings.repeat && start.elapsed() < test.settings.time;
            let again = may_run_again.then(|| attempt(test, bench, &manner)).transpose()?;
            Ok(again.and_then(|(checked, _)| Some(checked.measured?.profile)))
        })?;
    }
    if let Some(error) =
        missing_types(test, bench).filter(|_| checked.check.verdict != Verdict::Fail)
    {
        checked = Checked::error(test, error);
    }
    if checked.check.baseline.is_some() && !test.binary.target.has_debug_info {
        checked.check.notes.push("without debug info its baseline has no types, and no functions that were inlined; set `debug` in the Cargo profile".to_owned());
    }
    checked.check.rerun = Some(format!("cargo heapcheck test {}", test.selection));
    checked.check.seconds = start.elapsed().as_secs_f64();
    Ok(checked)
}

/// Its sites would be `void*`, and a budget for a type would hold whatever the test does.
fn missing_types(test: &Test, bench: &Bench) -> Option<MeasureError> {
    let entry = bench.rules.budget_for_inferred_type()?;
    let file = bench.symbols.missing_unit(&manner::binary(test, bench.symbols)?.module)?;
    Some(MeasureError::new(
        format!(
            "its split debug info lacks {}, which the budget for `{}` ({}) needs",
            file.display(),
            entry.name,
            entry.place
        ),
        "build it afresh after `cargo clean`, or take `split-debuginfo` out of the Cargo profile",
    ))
}

fn measure(test: &Test, bench: &Bench) -> Result<(Checked, Manner)> {
    let mut manner = Manner::first(test);
    let mut checked = loop {
        let (checked, failure) = attempt(test, bench, &manner)?;
        match failure.and_then(|it| manner.after(&it, test, bench.symbols)) {
            Some(next) => manner = next,
            None => break checked,
        }
    };
    // A flag may guard what is set up once, and then its reset is what leaks.
    for variable in manner.own.clone() {
        if manner.own.len() > 1 && checked.is_growing() {
            let fewer = manner.without(&variable);
            if let (other, None) = attempt(test, bench, &fewer)? {
                (checked, manner) = (other, fewer);
            }
        }
    }
    let notes = manner.notes(test, &checked);
    checked.check.notes.extend(notes);
    Ok((checked, manner))
}

/// Also gives how the test failed, unless it had shown growth by then.
fn attempt(test: &Test, bench: &Bench, manner: &Manner) -> Result<(Checked, Option<Failure>)> {
    bench.slots.acquire();
    let terms = Terms {
        symbols: bench.symbols,
        rules: bench.rules,
        budgets: &test.settings.budgets,
        has_baseline: test.baseline.is_some(),
        allowed: test.settings.allow.as_deref(),
        harness: Some(test.harness),
    };
    let gauge = Gauge::new(terms, CallTree::default());
    let mut process = match TestProcess::start(test, manner.threading, bench, &gauge) {
        Ok(process) => process,
        Err(cause) => return Ok((Checked::error(test, cause.into()), None)),
    };
    let mut repetition =
        Repetition::new(test, bench, &mut process, gauge).resetting(manner.resets());
    let outcome = repetition.conclude().and_then(|conclusion| match conclusion {
        Conclusion::HasSections => sections::check(test, bench, repetition.process, terms),
        conclusion => {
            let checked = describe(test, bench, &mut repetition, &conclusion, 0);
            let Conclusion::Failed(failure, _) = conclusion else { return Ok((checked, None)) };
            Ok((checked, Some(failure)))
        }
    });
    interrupt::check()?;
    let (mut checked, failure) = outcome.unwrap_or_else(|error| {
        let mut checked = Checked::error(test, error);
        checked.check.output = process.heap.is_none().then(|| process.output.tail().ok()).flatten();
        (checked, None)
    });
    let failure = failure.filter(|_| !checked.has_leaked());
    let (exit, children) = process.stop()?;
    checked.check.processes.iter_mut().for_each(|process| process.exit = exit);
    if !children.is_empty() {
        checked.check.notes.push(format!(
            "the processes that it starts were not judged: {}",
            Vec::from_iter(children).join(", ")
        ));
    }
    Ok((checked, failure))
}

/// `index` is the place that its process will have in the check.
pub(super) fn describe(
    test: &Test,
    bench: &Bench,
    repetition: &mut Repetition,
    conclusion: &Conclusion,
    index: usize,
) -> Checked {
    let ruling = match conclusion {
        Conclusion::Judged(ruling, _) | Conclusion::Witnessed(ruling, _) => Some(ruling),
        Conclusion::Failed(_, Some(ruling)) if ruling.has_leak() => Some(ruling),
        Conclusion::Failed(..) | Conclusion::RanOnce | Conclusion::HasSections => None,
    };
    let awaiting = share_proofs(test, bench, repetition, conclusion);
    let (judged, iterations) = (repetition.judged, repetition.gauge.history.iterations);
    let process = Process {
        name: test.binary.target.name.clone(),
        pid: repetition.process.pid(),
        ..Process::default()
    };
    let (budgets, unscanned) =
        (repetition.gauge.terms.budgets, wording::unscanned(&repetition.gauge));
    let mut account = Account::new(&mut repetition.gauge, process, index);
    ruling.inspect(|ruling| account.list_growth(ruling, iterations));
    let leaks_blocks = ruling.is_some_and(|it| matches!(it.overall(), GrowthVerdict::Leak(..)));
    let findings = ruling.map(|ruling| account.growth_findings(ruling)).unwrap_or_default();
    let of_resources = account.list_resources(ruling.unwrap_or(&GrowthByGroup::default()));
    let check = Check::new(&test.full_name, Kind::Test, Verdict::Pass, "");
    let mut wording =
        Wording { settings: &test.settings, budgets, check, judged, iterations, findings };
    match conclusion {
        Conclusion::RanOnce | Conclusion::HasSections => wording.inconclusive(
            Cause::CannotRepeat,
            "ran once, since it has `repeat = false`, so its growth is unknown".to_owned(),
        ),
        Conclusion::Witnessed(_, witness) => {
            wording::witnessed(&mut wording.check, std::mem::take(&mut wording.findings), witness)
        }
        Conclusion::Judged(ruling, deadline) => wording.ruling(ruling, *deadline),
        Conclusion::Failed(failure, _) => {
            if !leaks_blocks {
                wording.findings.clear();
            }
            wording.failure(failure, ruling.is_some())
        }
    }
    if wording.check.verdict != Verdict::Error {
        wording.resources(ruling.unwrap_or(&GrowthByGroup::default()), of_resources);
    }
    let (mut check, samples) = (wording.check, &repetition.samples);
    if judged <= 1 && check.verdict != Verdict::Pass {
        account.process.growth = None;
    }
    let is_single_run = check.cause == Some(Cause::CannotRepeat);
    if let Some(reach) = repetition.first_reach.as_ref().filter(|_| is_single_run) {
        check.findings.extend(account.list_lost(reach));
    }
    if is_single_run || !account.process.sites.is_empty() {
        check.notes.extend(unscanned);
    }
    let mut measured = None;
    if !samples.is_empty() && check.verdict != Verdict::Error {
        // The figures of a leak are no baseline.
        measured = (test.baseline.is_some() && check.verdict != Verdict::Fail)
            .then(|| account.measured(samples));
        if !repetition.is_warm {
            let what = if test.baseline.is_some() { "budgets and baseline" } else { "budgets" };
            check.reason += &format!("; it is held to its {what} on one run");
            check.notes.push("the figures are those of its first run, warm-up included".to_owned());
        }
        account.hold_to_budgets(samples).into_iter().for_each(|finding| check.fail(finding));
    }
    check.iterations = Some(iterations);
    check.notes.append(&mut repetition.notes);
    check.notes.extend(resources::outliving_note(&account.process));
    check.processes.push(account.process);
    if ruling.is_some_and(GrowthByGroup::has_growing_resource) {
        resources::add_to_log(&repetition.gauge, &test.binary.target.name, &mut check);
        resources::conclude_log(&mut check);
    }
    Checked { check, awaiting, if_proved: wording.findings, has_sections: false, measured }
}

/// Adds what the test has proved, and gives the sites for which it awaits another's proof.
fn share_proofs(
    test: &Test,
    bench: &Bench,
    repetition: &Repetition,
    conclusion: &Conclusion,
) -> Vec<Signature> {
    let Conclusion::Judged(ruling, _) = conclusion else { return Vec::new() };
    match ruling.overall() {
        GrowthVerdict::Leak(growth, evidence) if evidence != Evidence::Lost => {
            bench.proofs.add(repetition.signatures(&growth), evidence, &test.full_name);
            Vec::new()
        }
        GrowthVerdict::Undecided(growth, _) if growth.awaits_proof => {
            repetition.signatures(&growth)
        }
        _ => Vec::new(),
    }
}
