//! Starts a loop's processes, each once the one before is ready.

use std::time::{Duration, Instant};

use regex::Regex;

use super::environment::LoopEnvironment;
use super::settle::{Pace, Settler};
use crate::model::error::{MeasureError, Unready};
use crate::model::loop_spec::{ProcessSpec, ReadyPort};
use crate::model::measurement::Unmeasured;
use crate::os::interrupt::TICK;
use crate::os::port;

const DEFAULT_LIMIT: Duration = Duration::from_secs(30);

/// A line that has no end yet may be half written. After this long it is a prompt.
const UNFINISHED_LINE: Duration = Duration::from_millis(200);

pub fn start_all(environment: &mut LoopEnvironment) -> Result<(), Unmeasured> {
    let check = environment.check;
    for (index, (declared, launch)) in check.spec.processes.iter().zip(&check.launches).enumerate()
    {
        // Another program on that port would answer the steps, and ours would look clean.
        if let Some(ReadyPort::Fixed(port)) = declared.ready.port
            && port::is_taken(port)
        {
            return Err(MeasureError::PortInUse { process: declared.name.clone(), port }.into());
        }
        environment.start(declared, launch)?;
        let limit = declared.ready.timeout.unwrap_or(DEFAULT_LIMIT.min(check.settings.timeout));
        Startup { environment, declared, index, start: Instant::now(), limit }.wait()?;
    }
    Ok(())
}

/// The wait for one process to be ready.
struct Startup<'s, 'a> {
    environment: &'s mut LoopEnvironment<'a>,
    declared: &'s ProcessSpec,
    /// The process's place among the loop's.
    index: usize,
    start: Instant,
    limit: Duration,
}

impl Startup<'_, '_> {
    fn wait(&mut self) -> Result<(), Unmeasured> {
        let ready = &self.declared.ready;
        if let Some(pattern) = &ready.output {
            self.wait_for_output(pattern)?;
        }
        if let Some(wanted) = ready.port {
            let port = match wanted {
                ReadyPort::Fixed(port) => port,
                ReadyPort::Given => self.environment.port.number,
            };
            while !port::accepts(port) {
                self.pause(Unready::Port(port), None)?;
            }
        }
        if let Some(command) = &ready.command {
            self.wait_for_command(command)?;
        }
        if ready.output.is_none() && ready.port.is_none() && ready.command.is_none() {
            Settler::at_start().wait_for_quiet(self.environment, Pace::Full)?;
        }
        self.environment.servers[self.index].note_ready()
    }

    /// Sleeps before the next try, or fails with what is lacking if the time is up.
    fn pause(&mut self, lack: Unready, more_output: Option<String>) -> Result<(), Unmeasured> {
        self.environment.poll()?;
        if self.start.elapsed() < self.limit {
            std::thread::sleep(TICK.max(self.start.elapsed() / 50));
            return Ok(());
        }
        let output = self.environment.servers[self.index].supervisor.output.tail()?;
        Err(Unmeasured {
            error: MeasureError::NotReady {
                process: self.declared.name.clone(),
                limit: self.limit,
                lack,
            },
            output: Some(output + &more_output.unwrap_or_default()),
        })
    }

    fn wait_for_command(&mut self, command: &str) -> Result<(), Unmeasured> {
        loop {
            let left = self.limit.saturating_sub(self.start.elapsed()).max(Duration::from_secs(1));
            let status = self.environment.run(command, left)?;
            if status.is_some_and(|status| status.success()) {
                return Ok(());
            }
            self.pause(
                Unready::Command { command: command.to_owned(), status },
                self.environment.output(),
            )?;
        }
    }

    /// Waits for the process to print a match. The pattern's named groups become variables.
    fn wait_for_output(&mut self, pattern: &Regex) -> Result<(), Unmeasured> {
        let (mut seen, mut changed) = (String::new(), Instant::now());
        loop {
            let output = self.environment.servers[self.index].supervisor.output.all()?;
            if output != seen {
                (seen, changed) = (output, Instant::now());
            }
            let end = if changed.elapsed() >= UNFINISHED_LINE {
                Some(seen.len())
            } else {
                seen.rfind('\n')
            };
            if let Some(groups) = end.and_then(|end| pattern.captures(&seen[..end])) {
                for name in pattern.capture_names().flatten() {
                    let value = groups.name(name).map_or("", |group| group.as_str());
                    self.environment.variables.insert(name.to_owned(), value.replace('\0', ""));
                }
                return Ok(());
            }
            self.pause(Unready::Output { pattern: pattern.to_string() }, None)?;
        }
    }
}
