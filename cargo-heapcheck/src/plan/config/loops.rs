//! Reads `[loop.NAME]`.

use std::collections::BTreeMap;
use std::num::{NonZeroU16, NonZeroU32};
use std::time::Duration;

use anyhow::Result;
use serde::Deserialize;
use serde::de::{self, Deserializer};
use toml::Spanned;

use super::values::{Count, Percentage, Skip, Time};
use super::{BudgetKeys, Entry, Layer, with_budgets};
use crate::model::loop_spec::{
    self, CargoTarget, IdleBudgets, LoopSpec, ProcessSpec, Ready, ReadyPort, Settle, Start,
    Variables,
};
use crate::model::settings::Denial;
use crate::model::units::{Bytes, Iteration};
use crate::plan::source::Source;
use crate::plan::variables;

pub struct LoopEntry {
    pub name: String,
    pub spec: LoopSpec,
    pub layer: Layer,
}

type Environment = BTreeMap<Spanned<String>, String>;

with_budgets! {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields, rename_all = "kebab-case", expecting = "a loop")]
    pub struct Loop {
        step: Option<String>,
        warmup: Option<Iteration>,
        iterations: Option<NonZeroU32>,
        #[serde(default)]
        env: Environment,
        #[serde(default)]
        settle: SettleKeys,
        idle: Option<IdleKeys>,
        #[serde(default)]
        process: Vec<Spanned<Process>>,
        time: Option<Time>,
        timeout: Option<Time>,
        max_iterations: Option<NonZeroU32>,
        deny: Option<Vec<Denial>>,
        serial: Option<bool>,
        skip: Option<Skip>,
        baseline: Option<bool>,
        tolerance: Option<Percentage>,
    }
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table such as { quiet = \"30ms\", max = \"2s\" }")]
struct SettleKeys {
    quiet: Option<Time>,
    max: Option<Time>,
    until: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table such as { cpu = \"1%\", wakeups = 10 }")]
struct IdleKeys {
    time: Option<Time>,
    cpu: Option<Percentage>,
    wakeups: Option<u32>,
    syscalls: Option<u32>,
}

impl IdleKeys {
    const DEFAULT_TIME: Duration = Duration::from_secs(2);
    const LEAST_TIME: Duration = Duration::from_millis(100);

    fn budgets(self) -> Result<IdleBudgets, &'static str> {
        let time = self.time.map_or(Self::DEFAULT_TIME, |it| it.0);
        let (cpu, wakeups, syscalls) =
            (self.cpu.map(|it| it.0), self.wakeups.map(f64::from), self.syscalls.map(f64::from));
        match cpu.or(wakeups).or(syscalls) {
            None => Err("this loop's `idle` has no budget\nadd `cpu`, `wakeups` or `syscalls`"),
            _ if time < Self::LEAST_TIME => {
                Err("this loop's `idle.time` is too short to measure\nwrite \"100ms\" or more")
            }
            _ => Ok(IdleBudgets { time, cpu, wakeups, syscalls }),
        }
    }
}

with_budgets! {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields, expecting = "a process")]
    struct Process {
        name: Option<String>,
        run: Option<String>,
        bin: Option<String>,
        example: Option<String>,
        package: Option<String>,
        args: Option<Vec<String>>,
        #[serde(default)]
        env: Environment,
        #[serde(default)]
        ready: ReadyKeys,
    }
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table such as { port = true }")]
struct ReadyKeys {
    output: Option<Spanned<String>>,
    command: Option<String>,
    port: Option<ReadyPort>,
    timeout: Option<Time>,
}

impl<'de> Deserialize<'de> for ReadyPort {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let port = match toml::Value::deserialize(deserializer)? {
            toml::Value::Boolean(true) => Some(Self::Given),
            other => other.try_into::<NonZeroU16>().ok().map(|number| Self::Fixed(number.get())),
        };
        port.ok_or_else(|| {
            de::Error::custom("`port` is a number from 1 to 65535, or `true` for HEAPCHECK_PORT")
        })
    }
}

pub fn read(source: &Source, name: Spanned<String>, keys: Loop) -> Result<LoopEntry> {
    let (start, name, budgets) = (name.span().start, name.into_inner(), keys.budgets(source));
    let Some(step) = keys.step.filter(|step| !step.trim().is_empty()) else {
        return Err(source.error(start, "this loop has no step\nadd `step = \"COMMAND\"`"));
    };
    if keys.process.is_empty() {
        return Err(source.error(start, &format!("this loop has no process to watch\nadd a [[loop.{name}.process]] entry with `run = \"COMMAND\"`")));
    }
    let mut processes: Vec<ProcessSpec> = Vec::new();
    for entry in keys.process {
        let (start, declared) = (entry.span().start, process(source, entry)?);
        if processes.iter().any(|earlier| earlier.name == declared.name) {
            return Err(source.error(
                start,
                &format!(
                    "an earlier process is also called `{}`\ngive this one another `name`",
                    declared.name
                ),
            ));
        }
        processes.push(declared);
    }
    let SettleKeys { quiet, max, until } = keys.settle;
    let spec = LoopSpec {
        step,
        warmup: keys.warmup.unwrap_or(loop_spec::DEFAULT_WARMUP),
        iterations: keys.iterations.map_or(loop_spec::DEFAULT_ITERATIONS, NonZeroU32::get),
        env: variables(source, keys.env)?,
        settle: Settle { quiet: quiet.map(|it| it.0), max: max.map(|it| it.0), until },
        idle: keys
            .idle
            .map(IdleKeys::budgets)
            .transpose()
            .map_err(|fault| source.error(start, fault))?,
        processes,
    };
    let Loop { time, timeout, max_iterations, deny, serial, skip, baseline, tolerance, .. } = keys;
    let entry = Entry {
        time,
        timeout,
        max_iterations,
        deny,
        serial,
        skip,
        baseline,
        tolerance,
        ..Entry::default()
    };
    Ok(LoopEntry { name, spec: spec.with_obvious_readiness(), layer: Layer { entry, budgets } })
}

fn process(source: &Source, entry: Spanned<Process>) -> Result<ProcessSpec> {
    let (place, budgets, keys) =
        (entry.span().start, entry.get_ref().budgets(source), entry.into_inner());
    let is_for_cargo = keys.args.is_some() || keys.package.is_some();
    let target = |flag, name| {
        Start::Target(
            CargoTarget { flag, name, package: keys.package },
            keys.args.unwrap_or_default(),
        )
    };
    let start = match (keys.run, keys.bin, keys.example) {
        (Some(_), None, None) if is_for_cargo => {
            return Err(source.error(place, "`args` and `package` go with `bin` or `example`\nwrite the arguments in `run`"));
        }
        (Some(command), None, None) if !command.trim().is_empty() => Start::Shell(command),
        (None, Some(name), None) => target("--bin", name),
        (None, None, Some(name)) => target("--example", name),
        _ => return Err(source.error(place, "this process does not say what to start\ngive exactly one of `run`, `bin` and `example`")),
    };
    let ReadyKeys { output, command, port, timeout } = keys.ready;
    let pattern = |text: Spanned<String>| {
        variables::output_pattern(text.get_ref()).map_err(|it| source.error(text.span().start, &it))
    };
    let ready = Ready {
        output: output.map(pattern).transpose()?,
        command,
        port,
        timeout: timeout.map(|it| it.0),
    };
    let name = keys.name.filter(|name| !name.trim().is_empty()).unwrap_or_else(|| start.name());
    Ok(ProcessSpec { name, start, env: variables(source, keys.env)?, ready, budgets })
}

fn variables(source: &Source, environment: Environment) -> Result<Variables> {
    let variable = |(name, value): (Spanned<String>, String)| {
        variables::require_variable_name(name.get_ref())
            .map_err(|it| source.error(name.span().start, &it))?;
        Ok((name.into_inner(), value))
    };
    environment.into_iter().map(variable).collect()
}
