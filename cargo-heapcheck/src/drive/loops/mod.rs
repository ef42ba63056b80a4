//! Checks one loop: starts its processes, repeats its step, and judges each process.

mod idle;
mod ready;
mod roles;
mod rounds;
mod server;
mod settle;
mod stage;

use std::time::Instant;

use anyhow::Result;

use self::roles::Roles;
use self::rounds::{Conclusion, Rounds};
use self::stage::Stage;
use super::account::{Account, Measured};
use super::baseline::Comparer;
use super::bench::Bench;
use super::resources;
use super::wording::{self, Wording};
use crate::judge::growth::Deadline;
use crate::judge::parts::GrowthByGroup;
use crate::model::error::MeasureError;
use crate::os::interrupt;
use crate::plan::loops::Loop;
use crate::report::schema::{Check, Finding, Kind, Process, Verdict};

/// What ends a loop without a verdict.
pub struct Mishap {
    error: MeasureError,
    /// What the step or the process printed.
    output: Option<String>,
}

impl Mishap {
    fn new(reason: impl Into<String>, help: &str) -> Self {
        MeasureError::new(reason, help).into()
    }
}

impl<E: Into<MeasureError>> From<E> for Mishap {
    fn from(cause: E) -> Self {
        Self { error: cause.into(), output: None }
    }
}

/// `progress` is told of each step.
pub fn check(plan: &Loop, bench: &Bench, progress: &dyn Fn()) -> Result<Check> {
    let start = Instant::now();
    let (mut check, measured) = attempt(plan, bench, progress)?;
    if let (Some(file), Some(measured), Some(selection)) =
        (&plan.baseline, measured, &plan.selection)
    {
        let accept = format!("cargo heapcheck accept --exact {selection}");
        let comparer =
            Comparer { file, mode: bench.baselines, tolerance: plan.settings.tolerance, accept };
        comparer.settle(&mut check, measured, || {
            let again =
                (start.elapsed() < plan.settings.time).then(|| attempt(plan, bench, progress));
            Ok(again.transpose()?.and_then(|(_, measured)| Some(measured?.profile)))
        })?;
    }
    wording::deny(&mut check, &plan.settings.deny);
    check.rerun =
        plan.selection.as_ref().map(|selection| format!("cargo heapcheck loop {selection}"));
    check.seconds = start.elapsed().as_secs_f64();
    Ok(check)
}

fn attempt(plan: &Loop, bench: &Bench, progress: &dyn Fn()) -> Result<(Check, Option<Measured>)> {
    let result = perform(plan, bench, progress);
    interrupt::check()?;
    Ok(result.unwrap_or_else(|Mishap { error, output }| {
        (Check { output, ..Check::error(&plan.name, Kind::Loop, error) }, None)
    }))
}

fn perform(
    plan: &Loop,
    bench: &Bench,
    progress: &dyn Fn(),
) -> Result<(Check, Option<Measured>), Mishap> {
    let mut stage = Stage::new(plan, bench)?;
    stage.start(bench)?;
    let mut rounds = Rounds::new(&mut stage, progress);
    let conclusion = rounds.conclude()?;
    if bench.tries_every_rule {
        rounds.each(Roles::try_unused_types)?;
    }
    let (mut check, measured) = describe(plan, &mut rounds, &conclusion);
    check.notes.append(&mut rounds.notes);
    if let Some(budgets) = &plan.spec.idle {
        idle::hold(&mut stage, budgets, bench.symbols, &mut check)?;
    }
    stage.stop();
    for process in &mut check.processes {
        process.exit = stage.servers.iter_mut().find_map(|server| server.exit(process.pid));
    }
    Ok((check, measured))
}

fn describe(
    plan: &Loop,
    rounds: &mut Rounds,
    conclusion: &Conclusion,
) -> (Check, Option<Measured>) {
    let (iterations, judged) = (rounds.iterations, conclusion.judged);
    let mut check = Check {
        iterations: Some(iterations),
        ..Check::new(&plan.name, Kind::Loop, Verdict::Pass, "no process grows")
    };
    let (mut breaches, mut measured) = (Vec::new(), None::<Measured>);
    for role in rounds.roles().filter(|role| role.is_worth_showing()) {
        let name = &role.name;
        let mut ruling = conclusion.rulings.get(name).cloned().unwrap_or_default();
        // Another process's leak can end the loop while this one's verdict is open.
        let is_open = ruling.is_open();
        if is_open {
            ruling.parts.clear();
            check.notes.push(format!("`{name}` had no verdict yet"));
        }
        let growing = ruling.established();
        role.samples.iter_mut().for_each(|sample| role.gauge.allow_for_growth(sample, &growing));

        let process = Process { name: name.clone(), pid: role.pid, ..Process::default() };
        let budgets = role.gauge.terms.budgets;
        check
            .notes
            .extend(wording::unscanned(&role.gauge).map(|note| format!("in `{name}`, {note}")));
        let mut account = Account::new(&mut role.gauge, process, check.processes.len());
        account.list_growth(&ruling, iterations + 1);
        account.plot();
        let own = Check::new(name, Kind::Loop, Verdict::Pass, "");
        let findings = account.growth_findings(&ruling);
        let mut wording =
            Wording { settings: &plan.settings, budgets, check: own, judged, iterations, findings };
        wording.ruling(&ruling, conclusion.deadline);
        wording.resources(&ruling, account.list_resources(&ruling));
        wording.check.notes.extend(resources::outliving_note(&account.process));
        wording::absorb(&mut check, wording.check, !ruling.accepted().sites.is_empty());
        account.process.growth.take_if(|_| is_open);
        if !role.samples.is_empty() && conclusion.deadline != Deadline::Exhausted {
            let named = |finding: Finding| Finding {
                message: format!("in `{name}`, {}", finding.message),
                ..finding
            };
            breaches.extend(account.hold_to_budgets(&role.samples).into_iter().map(named));
            if plan.baseline.is_some() {
                measured.get_or_insert_default().join(account.measured(&role.samples));
            }
        }
        check.processes.push(account.process);
        if conclusion.rulings.values().any(GrowthByGroup::has_growing_resource) {
            resources::add_to_log(&role.gauge, name, &mut check);
        }
    }
    resources::conclude_log(&mut check);
    resources::link_causes(&mut check);
    // The figures of a leak are no baseline.
    let measured = measured.filter(|_| check.verdict != Verdict::Fail);
    breaches.into_iter().for_each(|finding| check.fail(finding));
    (check, measured)
}
