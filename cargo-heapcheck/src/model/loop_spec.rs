//! What a loop consists of, whether it comes from `heapcheck.toml` or from flags.

use std::collections::BTreeMap;
use std::time::Duration;

use regex::Regex;

use super::budget::Budgets;
use super::units::Iteration;

pub const DEFAULT_WARMUP: Iteration = 10;
pub const DEFAULT_ITERATIONS: Iteration = 200;
pub const PORT_VARIABLE: &str = "HEAPCHECK_PORT";

pub type Variables = BTreeMap<String, String>;

#[derive(Clone)]
pub struct LoopSpec {
    pub step: String,
    pub warmup: Iteration,
    pub iterations: Iteration,
    pub env: Variables,
    pub settle: Settle,
    pub idle: Option<IdleBudgets>,
    /// In the order of starting.
    pub processes: Vec<ProcessSpec>,
}

/// For each process, after the last step.
#[derive(Clone)]
pub struct IdleBudgets {
    pub time: Duration,
    /// In cores. The other two are per second.
    pub cpu: Option<f64>,
    pub wakeups: Option<f64>,
    pub syscalls: Option<f64>,
}

/// What is not given adapts to the processes.
#[derive(Clone, Default)]
pub struct Settle {
    pub quiet: Option<Duration>,
    pub max: Option<Duration>,
    pub until: Option<String>,
}

#[derive(Clone)]
pub struct ProcessSpec {
    pub name: String,
    pub start: Start,
    pub env: Variables,
    pub ready: Ready,
    pub budgets: Budgets,
}

#[derive(Clone)]
pub enum Start {
    Shell(String),
    Target(CargoTarget, Vec<String>),
}

#[derive(Clone)]
pub struct CargoTarget {
    /// `--bin` or `--example`.
    pub flag: &'static str,
    pub name: String,
    pub package: Option<String>,
}

/// All that is given must hold.
#[derive(Clone, Default)]
pub struct Ready {
    pub output: Option<Regex>,
    pub command: Option<String>,
    pub port: Option<ReadyPort>,
    pub timeout: Option<Duration>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReadyPort {
    /// The loop's own.
    Given,
    Fixed(u16),
}

impl LoopSpec {
    pub fn has_fixed_port(&self) -> bool {
        self.processes.iter().any(|process| matches!(process.ready.port, Some(ReadyPort::Fixed(_))))
    }

    /// The first process that is told the port will listen on it, unless its `ready` says otherwise.
    pub fn with_obvious_readiness(mut self) -> Self {
        let is_told = |process: &&mut ProcessSpec| match &process.start {
            Start::Shell(command) => command.contains(PORT_VARIABLE),
            Start::Target(_, arguments) => {
                arguments.iter().any(|word| word.contains(PORT_VARIABLE))
            }
        };
        if let Some(ProcessSpec { ready, .. }) = self.processes.iter_mut().find(is_told)
            && ready.output.is_none()
            && ready.command.is_none()
        {
            ready.port.get_or_insert(ReadyPort::Given);
        }
        self
    }
}

impl Start {
    /// The program's name, as far as it can be told.
    pub fn name(&self) -> String {
        match self {
            Self::Target(target, _) => target.name.clone(),
            Self::Shell(command) => {
                let words = shlex::split(command).unwrap_or_default();
                let program = words
                    .iter()
                    .find(|word| !word.contains('=') && !["exec", "env"].contains(&word.as_str()));
                program.and_then(|path| path.rsplit('/').next()).unwrap_or("process").to_owned()
            }
        }
    }
}

/// Replaces `$NAME` and `${NAME}` in one argument, where `NAME` is among the variables.
pub fn expand(argument: &str, variables: &Variables) -> String {
    let mut pieces = argument.split('$');
    let mut expanded = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let end =
            piece.find(|it: char| !it.is_ascii_alphanumeric() && it != '_').unwrap_or(piece.len());
        let (name, rest) = piece
            .strip_prefix('{')
            .and_then(|it| it.split_once('}'))
            .unwrap_or(piece.split_at(end));
        expanded.extend(variables.get(name).map_or(["$", piece], |value| [value, rest]));
    }
    expanded
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_known_variables_are_expanded_and_only_once() {
        let variables = [("PORT".to_owned(), "$PORT 1".to_owned())].into();
        assert_eq!(expand("a:$PORT/${PORT}x$PORTS$", &variables), "a:$PORT 1/$PORT 1x$PORTS$");
    }

    #[test]
    fn a_command_is_named_for_its_program() {
        assert_eq!(Start::Shell("A='b c' exec /usr/bin/twm -f x".to_owned()).name(), "twm");
    }
}
