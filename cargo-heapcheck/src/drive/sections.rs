//! Checks a test that calls the library's `iterate`. The test runs once, and each call, a section,
//! is repeated and judged apart.

use std::sync::atomic::Ordering::Relaxed;

use super::bench::Bench;
use super::failure::Failure;
use super::gauge::{Gauge, Terms};
use super::iterations::{Conclusion, Repetition};
use super::test::{self, Checked};
use super::test_process::{Ending, TestProcess};
use super::wording;
use crate::model::budget::{Budget, Budgets};
use crate::model::error::MeasureError;
use crate::model::units::{Figure, count, grouped};
use crate::observe::ledger;
use crate::plan::tests::Test;
use crate::report::schema::{Cause, Check, Kind, Verdict};

/// The process waits at the start of its first section. Also gives how the test failed, if it did.
pub fn check(
    test: &Test,
    bench: &Bench,
    process: &mut TestProcess,
    terms: Terms,
) -> Result<(Checked, Option<Failure>), MeasureError> {
    let mut whole =
        Checked::new(Check::new(&test.full_name, Kind::Test, Verdict::Pass, "does not grow"));
    whole.has_sections = true;
    let mut when = String::new();
    while let Ending::SectionBegins = process.last_ending {
        when = check_one(test, bench, process, terms, &mut whole)?;
        if let Ending::SectionIterated | Ending::SectionAbandoned = process.last_ending {
            process.leave_section(test.settings.timeout)?;
        }
    }
    let overlaps =
        process.heap.as_ref().map_or(0, |heap| heap.ledger.header().section.overlaps.load(Relaxed));
    if overlaps > 0 {
        let reason = format!(
            "{} of `iterate` began during another, and so had no verdict",
            count(overlaps as usize, "call")
        );
        if whole.check.verdict == Verdict::Pass {
            (whole.check.verdict, whole.check.cause) =
                (Verdict::Inconclusive, Some(Cause::CannotRepeat));
            (whole.check.reason, whole.check.help) =
                (reason, Some("make the calls one after the other".to_owned()));
        } else {
            whole.check.notes.push(reason);
        }
    }
    let failure = Failure::of(process.last_ending, test.harness, 1, process.output.tail()?);
    let Some(failure) = failure.filter(|failure| !failure.is_clean_exit()) else {
        return Ok((whole, None));
    };
    let reason = format!("the test {} {when}", failure.what_happened());
    whole.measured = None;
    if whole.check.verdict == Verdict::Fail {
        whole.check.notes.push(reason);
    } else {
        let help = "`cargo test` runs the closure three times; here it must hold for as many as a verdict takes";
        (whole.check.verdict, whole.check.cause) = (Verdict::Error, None);
        (whole.check.reason, whole.check.help) = (reason, Some(help.to_owned()));
    }
    whole.check.output = Some(failure.output.clone());
    Ok((whole, Some(failure)))
}

/// Adds a section to the check, and says where that left the test.
fn check_one(
    test: &Test,
    bench: &Bench,
    process: &mut TestProcess,
    terms: Terms,
    whole: &mut Checked,
) -> Result<String, MeasureError> {
    let heap = process
        .heap
        .as_mut()
        .ok_or_else(|| MeasureError::Untraced { program: test.binary.target.name.clone() })?;
    heap.start_afresh()?;
    let section = &heap.ledger.header().section;
    let place = format!("{}:{}", ledger::path(&section.file).display(), section.line.load(Relaxed));
    let limits = Figure::ALL
        .into_iter()
        .zip(&section.limits)
        .map(|(figure, limit)| (figure, limit.load(Relaxed)));
    let in_code = limits
        .filter(|&(_, limit)| limit != u64::MAX)
        .map(|(figure, limit)| (figure, Budget { limit, set_at: place.clone() }));
    let budgets: Budgets = terms.budgets.clone().into_iter().chain(in_code).collect();

    let index = whole.check.processes.len();
    let mut gauge = Gauge::new(Terms { budgets: &budgets, ..terms }, process.stacks.clone());
    gauge.role = (index > 0).then(|| format!("iterate {}", index + 1));
    let mut repetition = Repetition::new(test, bench, process, gauge);
    let conclusion = repetition.conclude()?;
    if let Ending::Returned(_) = repetition.process.last_ending {
        let reason =
            format!("the test ended while `iterate at {place}` was running on another thread");
        return Err(MeasureError::new(reason, "have the test wait for that thread or task"));
    }
    let Checked { check: mut part, measured, .. } =
        test::describe(test, bench, &mut repetition, &conclusion, index);
    part.name = format!("iterate at {place}");
    let (name, done) = (format!("`{}`", part.name), part.iterations.unwrap_or(0));
    if let (Conclusion::Failed(failure, _), Verdict::Error) = (&conclusion, part.verdict) {
        // The test may have expected the panic. If not, its own end says so.
        (part.verdict, part.cause, part.help) =
            (Verdict::Inconclusive, Some(Cause::CannotRepeat), None);
        part.reason = format!(
            "cannot repeat: it {} in iteration {}",
            failure.what_happened(),
            failure.iteration
        );
    }
    let has_accepted_growth = part.sites().any(|site| site.growth.is_some());
    for mut process in part.processes.drain(..) {
        process.name.clone_from(&part.name);
        whole.check.processes.push(process);
    }
    whole.check.log.append(&mut part.log);
    whole.check.iterations = whole.check.iterations.max(Some(done));
    wording::absorb(&mut whole.check, part, has_accepted_growth);
    match measured {
        Some(measured) if index == 0 => whole.measured = Some(measured),
        Some(measured) => {
            if let Some(all) = &mut whole.measured {
                all.join(measured);
            }
        }
        None => whole.measured = None,
    }
    Ok(match process.last_ending {
        Ending::SectionIterated => format!("after {name}"),
        _ => format!("in iteration {} of {name}", grouped(i64::from(done) + 1)),
    })
}
