//! One measurement of a loop, from the start of its processes to their end.

use anyhow::Result;

use super::environment::LoopEnvironment;
use super::runner::LoopRunner;
use super::{idle, startup};
use crate::drive::session::Context;
use crate::model::checks::LoopCheck;
use crate::model::measurement::{Body, LoopMeasurement, Measurement, Unmeasured};
use crate::model::note::Note;
use crate::model::verdict::Kind;
use crate::os::interrupt;

pub fn measure(check: &LoopCheck, context: &Context) -> Result<Measurement> {
    let measured = run(check, context);
    interrupt::check()?;
    let (body, notes) = match measured {
        Ok((measured, notes)) => (Body::Loop(measured), notes),
        Err(unmeasured) => (Body::Unmeasured(unmeasured), Vec::new()),
    };
    Ok(Measurement { name: check.name.clone(), kind: Kind::Loop, body, notes })
}

fn run(check: &LoopCheck, context: &Context) -> Result<(LoopMeasurement, Vec<Note>), Unmeasured> {
    let mut environment = LoopEnvironment::new(check, context)?;
    startup::start_all(&mut environment)?;
    let mut runner = LoopRunner::new(&mut environment);
    let judged = runner.run()?;
    let (iterations, mut notes) = (runner.iterations, runner.notes);
    let idle = match &check.spec.idle {
        Some(budgets) => {
            Some((budgets.clone(), idle::measure(&mut environment, budgets, &mut notes)?))
        }
        None => None,
    };
    // A server may delete a library that it has loaded when it stops.
    context.session.symbols.open(&context.calls);
    environment.stop();
    let roles = environment.servers.iter_mut().flat_map(|server| server.finish()).collect();
    Ok((LoopMeasurement { roles, iterations, judged, idle, watched: None }, notes))
}
