//! Holds a loop's processes to their idle budgets, after the last step.

use std::time::Duration;

use super::Mishap;
use super::stage::Stage;
use crate::model::idle::Idle;
use crate::model::idle::IdleProbe;
use crate::model::units::decimal;
use crate::observe::symbols::Symbols;
use crate::os::interrupt::TICK;
use crate::plan::loop_spec::IdleBudgets;
use crate::report::schema::{Check, Finding, FindingKind};

/// Of one loop's processes. Its workers are likely to be alike.
const MOST_DIAGNOSED: usize = 3;
const LONGEST_DIAGNOSIS: Duration = Duration::from_secs(2);

#[cfg(feature = "probe")]
fn prober(symbols: &Symbols) -> anyhow::Result<Box<dyn IdleProbe + '_>> {
    Ok(Box::new(crate::probe::idle::Prober { symbols }))
}

#[cfg(not(feature = "probe"))]
fn prober(_: &Symbols) -> anyhow::Result<Box<dyn IdleProbe + '_>> {
    anyhow::bail!("this build of heapcheck lacks the feature `probe`")
}

pub fn hold(
    stage: &mut Stage,
    budgets: &IdleBudgets,
    symbols: &Symbols,
    check: &mut Check,
) -> Result<(), Mishap> {
    let processes = stage.servers.iter().flat_map(|server| server.members()).collect();
    let counts_calls = budgets.syscalls.is_some();
    let mut measured = while_tending(stage, || {
        let mut measured = crate::observe::idle::measure(processes, budgets.time)?;
        if counts_calls {
            let counts = prober(symbols)?
                .count_syscalls(&Vec::from_iter(measured.iter().map(|it| it.pid)), budgets.time)?;
            for idle in &mut measured {
                idle.syscalls = Some(
                    *counts.by_process.get(&idle.pid).unwrap_or(&0) as f64
                        / counts.elapsed.as_secs_f64(),
                );
            }
        }
        anyhow::Ok(measured)
    })?
    .map_err(|error| {
        Mishap::new(
            format!("the idle budgets could not be measured: {error:#}"),
            "without `syscalls`, they need no `ptrace`",
        )
    })?;
    let breaking = measured.iter_mut().filter_map(|idle| Some((breaches(idle, budgets)?, idle)));
    for (index, (message, idle)) in breaking.enumerate() {
        check.fail(Finding::new(FindingKind::Idle, message));
        if index < MOST_DIAGNOSED {
            match while_tending(stage, || {
                prober(symbols)?.diagnose(idle.pid, budgets.time.min(LONGEST_DIAGNOSIS))
            })? {
                Ok(diagnosis) => idle.diagnosis = Some(diagnosis),
                Err(error) => {
                    check.notes.push(format!("`{}` could not be probed: {error:#}", idle.process))
                }
            }
        }
    }
    check.idle = measured;
    Ok(())
}

/// A thread of its own also makes the kernel let go of whatever it still traces.
fn while_tending<T: Send>(stage: &mut Stage, work: impl FnOnce() -> T + Send) -> Result<T, Mishap> {
    std::thread::scope(|scope| {
        let worker = scope.spawn(work);
        while !worker.is_finished() {
            stage.tend()?;
            std::thread::sleep(TICK);
        }
        stage.tend()?;
        Ok(worker.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
    })
}

fn breaches(idle: &Idle, budgets: &IdleBudgets) -> Option<String> {
    let percent = |share: f64| share * 100.0;
    let figures = [
        ("uses", Some(percent(idle.cpu)), budgets.cpu.map(percent), " %", " of a core"),
        ("wakes", Some(idle.wakeups), budgets.wakeups, "", " times a second"),
        ("makes", idle.syscalls, budgets.syscalls, "", " system calls a second"),
    ];
    let over =
        Vec::from_iter(figures.into_iter().filter_map(|(verb, measured, limit, unit, words)| {
            let (measured, limit) =
                measured.zip(limit).filter(|(measured, limit)| measured > limit)?;
            Some(format!(
                "{verb} {}{unit}{words} (budget: {}{unit})",
                decimal(measured),
                decimal(limit)
            ))
        }));
    (!over.is_empty()).then(|| format!("{} it {}", idle.heading(), over.join(", and ")))
}
