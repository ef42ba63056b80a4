//! Measures a loop's processes at rest, after the last step.

use std::time::Duration;

use super::environment::LoopEnvironment;
use crate::judge::progress;
use crate::model::error::MeasureError;
use crate::model::idle::{Idle, IdleProbe};
use crate::model::loop_spec::IdleBudgets;
use crate::model::measurement::Unmeasured;
use crate::model::note::Note;
use crate::observe::idle;
use crate::os::interrupt::TICK;

/// The most processes of one loop that are probed. Its workers are likely to be alike.
const MOST_DIAGNOSED: usize = 3;
const LONGEST_DIAGNOSIS: Duration = Duration::from_secs(2);

/// Measures each process, and finds out what the first few that break a budget are busy with.
pub fn measure(
    environment: &mut LoopEnvironment,
    budgets: &IdleBudgets,
    notes: &mut Vec<Note>,
) -> Result<Vec<Idle>, Unmeasured> {
    let probe = environment.context.session.idle_probe;
    let processes = environment.servers.iter().flat_map(|server| server.members()).collect();
    let mut measured = while_polling(environment, || idle::measure(processes, budgets.time))??;
    // Counting calls costs CPU time and wake-ups, so it has a window of its own.
    if budgets.syscalls.is_some() {
        let probe = probe.ok_or(MeasureError::CannotCountSyscalls)?;
        count_syscalls(environment, probe, &mut measured, budgets.time)?;
    }
    let busy = measured.iter_mut().filter(|idle| progress::needs_diagnosis(idle, budgets));
    for idle in busy.take(MOST_DIAGNOSED) {
        let Some(probe) = probe else {
            notes.push(Note::CannotProbe);
            break;
        };
        match while_polling(environment, || {
            probe.diagnose(idle.pid, budgets.time.min(LONGEST_DIAGNOSIS))
        })? {
            Ok(diagnosis) => idle.diagnosis = Some(diagnosis),
            Err(error) => notes.push(Note::NotProbed {
                process: idle.process.clone(),
                cause: format!("{error:#}"),
            }),
        }
    }
    Ok(measured)
}

fn count_syscalls(
    environment: &mut LoopEnvironment,
    probe: &dyn IdleProbe,
    measured: &mut [Idle],
    time: Duration,
) -> Result<(), Unmeasured> {
    let pids = Vec::from_iter(measured.iter().map(|idle| idle.pid));
    let counts = while_polling(environment, || probe.count_syscalls(&pids, time))?;
    let counts =
        counts.map_err(|error| MeasureError::IdleUnmeasured { cause: format!("{error:#}") })?;
    for idle in measured {
        let calls = counts.by_process.get(&idle.pid).copied().unwrap_or(0);
        idle.syscalls = Some(calls as f64 / counts.elapsed.as_secs_f64());
    }
    Ok(())
}

/// Does `work` on a thread of its own, whose end makes the kernel let go of whatever it still traces.
fn while_polling<T: Send>(
    environment: &mut LoopEnvironment,
    work: impl FnOnce() -> T + Send,
) -> Result<T, Unmeasured> {
    std::thread::scope(|scope| {
        let worker = scope.spawn(work);
        while !worker.is_finished() {
            environment.poll()?;
            std::thread::sleep(TICK);
        }
        environment.poll()?;
        Ok(worker.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
    })
}
