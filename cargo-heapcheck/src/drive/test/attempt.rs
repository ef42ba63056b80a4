//! One attempt at measuring a test: as a whole, or by its calls of the library's `iterate`.

use std::sync::atomic::Ordering::Relaxed;

use anyhow::Result;

use super::process::TestProcess;
use super::repeater::Repeater;
use super::strategy::RepeatStrategy;
use crate::drive::session::Context;
use crate::drive::tracker::{Subject, Tracker};
use crate::model::budget::Budget;
use crate::model::checks::TestCheck;
use crate::model::error::MeasureError;
use crate::model::failure::{Ending, TestFailure};
use crate::model::measurement::{
    Body, Measurement, Repeated, Repetition, TestMeasurement, Unmeasured,
};
use crate::model::note::Note;
use crate::model::units::Figure;
use crate::model::verdict::Kind;
use crate::observe::ledger;
use crate::os::interrupt;

pub fn measure(
    test: &TestCheck,
    strategy: &RepeatStrategy,
    context: &Context,
) -> Result<Measurement> {
    context.acquire(&context.session.slots);
    let measurement = start_and_repeat(test, strategy, context);
    context.session.slot_for_large.release();
    measurement
}

fn start_and_repeat(
    test: &TestCheck,
    strategy: &RepeatStrategy,
    context: &Context,
) -> Result<Measurement> {
    let measurement =
        |body, notes| Measurement { name: test.name.clone(), kind: Kind::Test, body, notes };
    let mut process = match TestProcess::start(test, strategy.threading, context) {
        Ok(process) => process,
        Err(error) => return Ok(measurement(Body::Unmeasured(error.into()), Vec::new())),
    };
    let repeated = repeat(test, strategy, &mut process, context);
    interrupt::check()?;
    // What a process has printed explains an error only if it never came to be traced.
    let output = if process.traced.is_none() { process.output.tail().ok() } else { None };
    // Stacks are named later, when a library that the test has loaded may be gone.
    context.session.symbols.open(&context.calls);
    let ended = process.stop()?;
    let body = match repeated {
        Ok(mut repeated) => {
            for repetition in repeated.repetitions_mut() {
                repetition.process.exit = ended.exit;
            }
            Body::Test(TestMeasurement {
                binary_name: test.binary.name.clone(),
                test_name: test.test_name.clone(),
                harness: test.binary.harness,
                repeated,
                children: ended.children,
                needs_new_threads: strategy.needs_new_threads(test),
                reset_statics: strategy.own_names(),
            })
        }
        Err(error) => Body::Unmeasured(Unmeasured { error, output }),
    };
    let mut notes = Vec::new();
    if strategy.replaces_logger() {
        notes.push(Note::LoggerReplaced);
    }
    if !ended.unmeasured.is_empty() {
        notes.push(Note::ChildrenNotJudged(Vec::from_iter(ended.unmeasured)));
    }
    Ok(measurement(body, notes))
}

fn repeat<'a>(
    test: &TestCheck,
    strategy: &RepeatStrategy,
    process: &mut TestProcess<'a>,
    context: &'a Context<'a>,
) -> Result<Repeated, MeasureError> {
    let subject = Subject {
        name: test.binary.name.clone(),
        pid: process.pid(),
        role: None,
        budgets: test.settings.budgets.clone(),
        harness: Some(test.binary.harness),
    };
    let tracker = Tracker::new(subject, context);
    let whole = Repeater::new(test, process, tracker, strategy.resets(), context).run()?;
    if process.last_ending != Ending::SectionBegins || whole.judged > 0 {
        return Ok(Repeated::Whole(Box::new(whole)));
    }

    let (mut sections, mut is_last_unfinished) = (Vec::new(), false);
    while process.last_ending == Ending::SectionBegins {
        sections.push(repeat_section(test, sections.len(), process, context)?);
        is_last_unfinished = process.last_ending != Ending::SectionIterated;
        if let Ending::SectionIterated | Ending::SectionAbandoned = process.last_ending {
            process.leave_section(test.settings.timeout)?;
        }
    }
    let overlaps = process.require_traced()?.heap.ledger.header().section.overlaps.load(Relaxed);
    let failure =
        TestFailure { ending: process.last_ending, iteration: 1, output: process.output.tail()? };
    let has_passed = failure.is_clean_exit()
        || failure.ending.is_pass(test.binary.harness, &process.output.all()?);
    let failure = (!has_passed).then_some(failure);
    Ok(Repeated::Sections { sections, overlaps, failure, is_last_unfinished })
}

/// Repeats the call of `iterate` at whose start the process waits. `index` counts those calls.
fn repeat_section<'a>(
    test: &TestCheck,
    index: usize,
    process: &mut TestProcess<'a>,
    context: &'a Context<'a>,
) -> Result<Repetition, MeasureError> {
    let traced = process.require_traced()?;
    traced.heap.start_afresh()?;
    let section = &traced.heap.ledger.header().section;
    let place = format!("{}:{}", ledger::path(&section.file).display(), section.line.load(Relaxed));
    let mut budgets = test.settings.budgets.clone();
    for (figure, limit) in Figure::ALL.into_iter().zip(&section.limits) {
        let limit = limit.load(Relaxed);
        if limit != u64::MAX {
            budgets.insert(figure, Budget { limit, set_at: place.clone() });
        }
    }
    let subject = Subject {
        name: format!("iterate at {place}"),
        pid: traced.pid,
        role: (index > 0).then(|| format!("iterate {}", index + 1)),
        budgets,
        harness: Some(test.binary.harness),
    };
    let tracker = Tracker::new(subject, context);
    let repetition = Repeater::new(test, process, tracker, Vec::new(), context).run()?;
    if let Ending::Returned(_) = process.last_ending {
        return Err(MeasureError::SectionOnAnotherThread { section: repetition.process.name });
    }
    Ok(repetition)
}
