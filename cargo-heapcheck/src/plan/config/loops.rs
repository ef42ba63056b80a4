//! Reads `[loop.NAME]`.

use std::collections::BTreeMap;
use std::num::NonZeroU32;
use std::time::Duration;

use anyhow::Result;
use serde::Deserialize;

use super::budgets::with_budgets;
use super::layer::Layer;
use super::located::Located;
use super::values::{BlockCount, Percentage, Skip, Time};
use crate::model::budget::Budgets;
use crate::model::loop_spec::{
    self, CargoTarget, IdleBudgets, LoopSpec, ProcessSpec, Ready, ReadyPort, Settle, Start,
    Variables,
};
use crate::model::settings::Denial;
use crate::model::units::{Bytes, Figure, Iteration};
use crate::plan::source::Source;
use crate::plan::variables;

/// A loop, with its name and its own settings.
pub struct LoopEntry {
    pub name: String,
    pub spec: LoopSpec,
    pub layer: Layer,
}

type Environment = BTreeMap<Located<String>, String>;

with_budgets! {
    /// Processes to watch, and a step to repeat against them.
    #[derive(Deserialize)]
    #[cfg_attr(test, derive(schemars::JsonSchema), schemars(rename = "loop"))]
    #[cfg_attr(test, schemars(extend("required" = ["step", "process"])))]
    #[serde(deny_unknown_fields, rename_all = "kebab-case", expecting = "a loop")]
    pub struct LoopKeys {
        /// The shell command to repeat. It is not traced.
        step: Option<String>,
        /// Steps that are not judged.
        #[cfg_attr(test, schemars(extend("default" = loop_spec::DEFAULT_WARMUP)))]
        warmup: Option<Iteration>,
        /// Steps that always follow the warm-up. More do while the verdict is open.
        #[cfg_attr(test, schemars(extend("default" = loop_spec::DEFAULT_ITERATIONS)))]
        iterations: Option<NonZeroU32>,
        /// Environment variables. A process's own override the loop's.
        #[serde(default)]
        env: Environment,
        #[serde(default)]
        settle: SettleKeys,
        idle: Option<IdleKeys>,
        /// The most resident memory that each process may have after the last step.
        resident: Option<Located<Bytes>>,
        /// The processes, which are started in order and stopped in reverse.
        #[serde(default)]
        #[cfg_attr(test, schemars(length(min = 1)))]
        process: Vec<Located<ProcessKeys>>,
        /// The most that a growing check may spend on further iterations.
        #[cfg_attr(test, schemars(extend("default" = "30s")))]
        time: Option<Time>,
        /// One iteration that takes longer is a hang.
        #[cfg_attr(test, schemars(extend("default" = "10min")))]
        timeout: Option<Time>,
        /// There is no pass before this many iterations.
        min_iterations: Option<NonZeroU32>,
        /// The most iterations of one check.
        #[cfg_attr(test, schemars(extend("default" = 65536)))]
        max_iterations: Option<NonZeroU32>,
        /// What else fails: causes of an inconclusive check, and lost blocks in a single run.
        #[cfg_attr(test, schemars(extend("default" = [])))]
        deny: Option<Vec<Denial>>,
        /// Check it with nothing else running.
        #[cfg_attr(test, schemars(extend("default" = false)))]
        serial: Option<bool>,
        /// The reason not to run it. `false` undoes an earlier entry.
        skip: Option<Skip>,
        /// Compare each site with a committed file, which `cargo heapcheck accept` writes.
        #[cfg_attr(test, schemars(extend("default" = false)))]
        baseline: Option<bool>,
        /// How far a figure may move from its baseline.
        #[cfg_attr(test, schemars(extend("default" = "5%")))]
        tolerance: Option<Percentage>,
    }
}

/// How each sample waits for the processes to clean up.
#[derive(Default, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema), schemars(rename = "settle"))]
#[serde(deny_unknown_fields, expecting = "a table such as { quiet = \"30ms\", max = \"2s\" }")]
struct SettleKeys {
    /// How long nothing must allocate or start.
    #[cfg_attr(test, schemars(extend("default" = "30ms")))]
    quiet: Option<Time>,
    /// After this long, the sample is taken regardless.
    #[cfg_attr(test, schemars(extend("default" = "2s")))]
    max: Option<Time>,
    /// A shell command that must succeed first.
    until: Option<String>,
}

/// Budgets for each process at rest, after the last step.
#[derive(Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema), schemars(rename = "idle"))]
#[serde(deny_unknown_fields, expecting = "a table such as { cpu = \"1%\", wakeups = 10 }")]
struct IdleKeys {
    /// How long to watch; 100 ms at least.
    #[cfg_attr(test, schemars(extend("default" = "2s")))]
    time: Option<Time>,
    /// The greatest share of one core.
    cpu: Option<Percentage>,
    /// The most wake-ups per second.
    wakeups: Option<u32>,
    /// The most system calls per second.
    syscalls: Option<u32>,
}

impl IdleKeys {
    const DEFAULT_TIME: Duration = Duration::from_secs(2);
    const LEAST_TIME: Duration = Duration::from_millis(100);

    fn budgets(self) -> Result<IdleBudgets, &'static str> {
        if self.cpu.is_none() && self.wakeups.is_none() && self.syscalls.is_none() {
            return Err("this loop's `idle` has no budget\nadd `cpu`, `wakeups` or `syscalls`");
        }
        let time = self.time.map_or(Self::DEFAULT_TIME, |time| time.0);
        if time < Self::LEAST_TIME {
            return Err("this loop's `idle.time` is too short to measure\nwrite \"100ms\" or more");
        }
        Ok(IdleBudgets {
            time,
            cpu: self.cpu.map(|cpu| cpu.0),
            wakeups: self.wakeups.map(f64::from),
            syscalls: self.syscalls.map(f64::from),
        })
    }
}

with_budgets! {
    /// A process to start and trace. Its budgets override the loop's.
    #[derive(Deserialize)]
    #[cfg_attr(test, derive(schemars::JsonSchema), schemars(rename = "process"))]
    #[cfg_attr(test, schemars(extend("oneOf" = [
        { "required": ["run"] }, { "required": ["bin"] }, { "required": ["example"] }
    ])))]
    #[serde(deny_unknown_fields, expecting = "a process")]
    struct ProcessKeys {
        /// Its name in reports; by default the program's.
        name: Option<String>,
        /// The shell command that starts it.
        run: Option<String>,
        /// In place of `run`: a binary of the workspace, which is built first.
        bin: Option<String>,
        /// In place of `run`: an example of the workspace, which is built first.
        example: Option<String>,
        /// The package that has the `bin` or `example`.
        package: Option<String>,
        /// Arguments for the `bin` or `example`. `$NAME` is replaced if it is one of the loop's
        /// variables.
        args: Option<Vec<String>>,
        /// Environment variables. A process's own override the loop's.
        #[serde(default)]
        env: Environment,
        #[serde(default)]
        ready: ReadyKeys,
        /// The most resident memory that it may have after the last step.
        resident: Option<Located<Bytes>>,
    }
}

/// What shows that the process is ready.
#[derive(Default, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema), schemars(rename = "ready"))]
#[serde(deny_unknown_fields, expecting = "a table such as { port = true }")]
struct ReadyKeys {
    /// A regular expression for its output. Named groups become environment variables.
    output: Option<Located<String>>,
    /// A shell command that is repeated until it succeeds.
    command: Option<String>,
    /// A loopback port that must accept connections: a number, or `true` for HEAPCHECK_PORT.
    port: Option<ReadyPort>,
    /// How long all of that may take.
    #[cfg_attr(test, schemars(extend("default" = "30s")))]
    timeout: Option<Time>,
}

pub fn read(source: &Source, name: Located<String>, keys: LoopKeys) -> Result<LoopEntry> {
    let Located { value: name, offset } = name;
    let budgets = with_resident(keys.budgets(source), keys.resident.as_ref(), source);
    let Some(step) = keys.step.filter(|step| !step.trim().is_empty()) else {
        return Err(source.error(offset, "this loop has no step\nadd `step = \"COMMAND\"`"));
    };
    if keys.process.is_empty() {
        let help = format!("add a [[loop.{name}.process]] entry with `run = \"COMMAND\"`");
        return Err(source.error(offset, &format!("this loop has no process to watch\n{help}")));
    }
    let processes = read_processes(source, keys.process)?;
    let env = read_variables(source, keys.env)?;
    let idle = match keys.idle {
        Some(idle) => Some(idle.budgets().map_err(|fault| source.error(offset, fault))?),
        None => None,
    };
    let SettleKeys { quiet, max, until } = keys.settle;
    let spec = LoopSpec {
        step,
        warmup: keys.warmup.unwrap_or(loop_spec::DEFAULT_WARMUP),
        iterations: keys.iterations.map_or(loop_spec::DEFAULT_ITERATIONS, NonZeroU32::get),
        env,
        settle: Settle { quiet: quiet.map(|time| time.0), max: max.map(|time| time.0), until },
        idle,
        processes,
    };
    let layer = Layer {
        budgets,
        time: keys.time,
        timeout: keys.timeout,
        min_iterations: keys.min_iterations,
        max_iterations: keys.max_iterations,
        deny: keys.deny,
        serial: keys.serial,
        skip: keys.skip,
        baseline: keys.baseline,
        tolerance: keys.tolerance,
        ..Layer::default()
    };
    Ok(LoopEntry { name, spec: spec.with_default_readiness(), layer })
}

fn with_resident(mut budgets: Budgets, size: Option<&Located<Bytes>>, source: &Source) -> Budgets {
    budgets.extend(size.map(|size| (Figure::Resident, size.budget(size.value.0, source))));
    budgets
}

/// Reads the processes of a loop, whose names must differ.
fn read_processes(source: &Source, entries: Vec<Located<ProcessKeys>>) -> Result<Vec<ProcessSpec>> {
    let mut processes: Vec<ProcessSpec> = Vec::new();
    for entry in entries {
        let offset = entry.offset;
        let process = read_process(source, entry)?;
        let name = &process.name;
        if processes.iter().any(|earlier| earlier.name == *name) {
            let message =
                format!("an earlier process is also called `{name}`\ngive this one another `name`");
            return Err(source.error(offset, &message));
        }
        processes.push(process);
    }
    Ok(processes)
}

fn read_process(source: &Source, entry: Located<ProcessKeys>) -> Result<ProcessSpec> {
    let Located { value: keys, offset } = entry;
    let budgets = with_resident(keys.budgets(source), keys.resident.as_ref(), source);
    let start = keys.start().map_err(|fault| source.error(offset, fault))?;
    let ready = read_ready(source, keys.ready)?;
    let name = keys.name.filter(|name| !name.trim().is_empty()).unwrap_or_else(|| start.name());
    Ok(ProcessSpec { name, start, env: read_variables(source, keys.env)?, ready, budgets })
}

impl ProcessKeys {
    /// Returns what the process runs, or what is wrong with the keys that say so.
    fn start(&self) -> Result<Start, &'static str> {
        let target = |flag, name: &String| {
            let target = CargoTarget { flag, name: name.clone(), package: self.package.clone() };
            Start::Target(target, self.args.clone().unwrap_or_default())
        };
        match (&self.run, &self.bin, &self.example) {
            (Some(_), None, None) if self.args.is_some() || self.package.is_some() => {
                Err("`args` and `package` go with `bin` or `example`\nwrite the arguments in `run`")
            }
            (Some(command), None, None) if !command.trim().is_empty() => {
                Ok(Start::Shell(command.clone()))
            }
            (None, Some(name), None) => Ok(target("--bin", name)),
            (None, None, Some(name)) => Ok(target("--example", name)),
            _ => Err("this process does not say what to start\n\
                      give exactly one of `run`, `bin` and `example`"),
        }
    }
}

fn read_ready(source: &Source, keys: ReadyKeys) -> Result<Ready> {
    let compile = |text: Located<String>| {
        variables::output_pattern(&text.value).map_err(|fault| source.error(text.offset, &fault))
    };
    Ok(Ready {
        output: keys.output.map(compile).transpose()?,
        command: keys.command,
        port: keys.port,
        timeout: keys.timeout.map(|time| time.0),
    })
}

fn read_variables(source: &Source, environment: Environment) -> Result<Variables> {
    let mut valid = Variables::new();
    for (name, value) in environment {
        variables::require_variable_name(&name.value)
            .map_err(|fault| source.error(name.offset, &fault))?;
        valid.insert(name.value, value);
    }
    Ok(valid)
}
