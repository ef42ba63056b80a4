//! Waits until the process that was started last is ready.

use std::time::{Duration, Instant};

use regex::Regex;

use super::Mishap;
use super::settle::Settler;
use super::stage::Stage;
use crate::model::exit::describe_end;
use crate::os::interrupt::TICK;
use crate::os::port;
use crate::plan::loop_spec::{ProcessSpec, ReadyPort};

const DEFAULT_LIMIT: Duration = Duration::from_secs(30);

/// A line that has no end yet may be half written. After this long it is a prompt.
const UNFINISHED_LINE: Duration = Duration::from_millis(200);

/// Another program on that port would answer the steps, and ours would look clean.
pub fn require_free_port(declared: &ProcessSpec) -> Result<(), Mishap> {
    match declared.ready.port {
        Some(ReadyPort::Fixed(number)) if port::is_taken(number) => Err(Mishap::new(
            format!("port {number} is in use before `{}` has started", declared.name),
            "stop what listens there, or have the process listen on $HEAPCHECK_PORT and set `port = true`",
        )),
        _ => Ok(()),
    }
}

pub fn wait(stage: &mut Stage) -> Result<(), Mishap> {
    let (index, start) = (stage.servers.len() - 1, Instant::now());
    let ProcessSpec { name, ready, .. } = &stage.plan.spec.processes[index];
    let limit = ready.timeout.unwrap_or(DEFAULT_LIMIT.min(stage.plan.settings.timeout));
    let pause = |stage: &mut Stage, lack: String, more: Option<String>| {
        stage.tend()?;
        if start.elapsed() < limit {
            std::thread::sleep(TICK.max(start.elapsed() / 50));
            return Ok(());
        }
        let mut mishap = Mishap::new(
            format!("`{name}` was not ready within {}: {lack}", humantime::format_duration(limit)),
            "check its `ready` condition; if it is only slow, raise `ready.timeout`",
        );
        mishap.output =
            Some(stage.servers[index].supervisor.output.tail()? + &more.unwrap_or_default());
        Err(mishap)
    };
    if let Some(pattern) = &ready.output {
        let mut seen = (String::new(), Instant::now());
        while !has_printed(stage, pattern, &mut seen)? {
            pause(stage, format!("its output does not match `{pattern}`"), None)?;
        }
    }
    if let Some(wanted) = ready.port {
        let number = if let ReadyPort::Fixed(number) = wanted { number } else { stage.port.number };
        while !port::accepts(number) {
            pause(stage, format!("nothing listens on port {number}"), None)?;
        }
    }
    while let Some(command) = &ready.command {
        let end = match stage
            .run(command, limit.saturating_sub(start.elapsed()).max(Duration::from_secs(1)))?
        {
            Some(status) if status.success() => break,
            Some(status) => describe_end(status),
            None => "did not end".to_owned(),
        };
        pause(stage, format!("`{command}` {end}"), stage.output())?;
    }
    if ready.output.is_none() && ready.port.is_none() && ready.command.is_none() {
        Settler::at_start().wait_for_quiet(stage, false)?;
    }
    stage.servers[index].note_ready()
}

/// On a match, its named groups become variables. `seen` is the output, and when it last changed.
fn has_printed(
    stage: &mut Stage,
    pattern: &Regex,
    seen: &mut (String, Instant),
) -> Result<bool, Mishap> {
    let output = stage.servers[stage.servers.len() - 1].supervisor.output.all()?;
    if output != seen.0 {
        *seen = (output, Instant::now());
    }
    let end =
        if seen.1.elapsed() >= UNFINISHED_LINE { Some(seen.0.len()) } else { seen.0.rfind('\n') };
    let Some(groups) = end.and_then(|end| pattern.captures(&seen.0[..end])) else {
        return Ok(false);
    };
    for name in pattern.capture_names().flatten() {
        let value = groups.name(name).map_or("", |group| group.as_str());
        stage.variables.insert(name.to_owned(), value.replace('\0', ""));
    }
    Ok(true)
}
