//! Describes a loop, whether it comes from `heapcheck.toml` or from flags.

use std::collections::BTreeMap;
use std::time::Duration;

use regex::Regex;

use super::budget::Budgets;
use super::units::Iteration;

pub const DEFAULT_WARMUP: Iteration = 10;
pub const DEFAULT_ITERATIONS: Iteration = 200;
/// The variable that holds the free port which heapcheck picks for each loop.
pub const PORT_VARIABLE: &str = "HEAPCHECK_PORT";

/// Environment variables, by name.
pub type Variables = BTreeMap<String, String>;

/// The processes that a loop watches, and the step that it repeats against them.
#[derive(Clone, Debug)]
pub struct LoopSpec {
    /// The shell command to repeat.
    pub step: String,
    /// How many steps run before any is judged.
    pub warmup: Iteration,
    /// How many steps always follow the warm-up.
    pub iterations: Iteration,
    pub env: Variables,
    pub settle: Settle,
    pub idle: Option<IdleBudgets>,
    /// The processes, in the order in which they start.
    pub processes: Vec<ProcessSpec>,
}

/// The limits on what each process may do after the last step.
#[derive(Clone, Debug)]
pub struct IdleBudgets {
    /// How long the processes are watched.
    pub time: Duration,
    /// The most CPU time, as a fraction of one core.
    pub cpu: Option<f64>,
    /// The most wake-ups per second.
    pub wakeups: Option<f64>,
    /// The most system calls per second.
    pub syscalls: Option<f64>,
}

/// How to wait for the processes to finish the work of a step. A time that is not given adapts to
/// the processes.
#[derive(Clone, Debug, Default)]
pub struct Settle {
    /// How long nothing must allocate or start.
    pub quiet: Option<Duration>,
    /// The longest wait, after which the sample is taken regardless.
    pub max: Option<Duration>,
    /// A shell command that must succeed first.
    pub until: Option<String>,
}

/// A process that a loop starts and traces.
#[derive(Clone, Debug)]
pub struct ProcessSpec {
    pub name: String,
    pub start: Start,
    pub env: Variables,
    pub ready: Ready,
    pub budgets: Budgets,
}

/// What a process runs.
#[derive(Clone, Debug)]
pub enum Start {
    /// A shell command.
    Shell(String),
    /// A program of the workspace, and its arguments.
    Target(CargoTarget, Vec<String>),
}

/// A binary or an example of the workspace.
#[derive(Clone, Debug)]
pub struct CargoTarget {
    /// The flag that selects it: `--bin` or `--example`.
    pub flag: &'static str,
    pub name: String,
    pub package: Option<String>,
}

/// The conditions under which a process is ready. All that are given must hold.
#[derive(Clone, Debug, Default)]
pub struct Ready {
    pub output: Option<Regex>,
    pub command: Option<String>,
    pub port: Option<ReadyPort>,
    pub timeout: Option<Duration>,
}

/// The port that must accept connections before a process is ready.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReadyPort {
    /// The port that heapcheck gives to the loop in [`PORT_VARIABLE`].
    Given,
    Fixed(u16),
}

impl LoopSpec {
    pub fn has_fixed_port(&self) -> bool {
        self.processes.iter().any(|process| matches!(process.ready.port, Some(ReadyPort::Fixed(_))))
    }

    /// Returns whether cargo must build one of its programs.
    pub fn has_cargo_target(&self) -> bool {
        self.processes.iter().any(|process| matches!(process.start, Start::Target(..)))
    }

    /// Makes the loop wait for the first process that is told the port to listen on it, unless that
    /// process has a condition of its own.
    pub fn with_default_readiness(mut self) -> Self {
        if let Some(ProcessSpec { ready, .. }) =
            self.processes.iter_mut().find(|process| process.start.mentions_port())
            && ready.output.is_none()
            && ready.command.is_none()
        {
            ready.port.get_or_insert(ReadyPort::Given);
        }
        self
    }
}

impl Start {
    fn mentions_port(&self) -> bool {
        match self {
            Self::Shell(command) => command.contains(PORT_VARIABLE),
            Self::Target(_, arguments) => arguments.iter().any(|word| word.contains(PORT_VARIABLE)),
        }
    }

    /// Returns the program's name, as far as it can be told.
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
        let (name, rest) = split_variable_name(piece);
        match variables.get(name) {
            Some(value) => expanded.extend([value, rest]),
            None => expanded.extend(["$", piece]),
        }
    }
    expanded
}

/// Splits the text after a `$` into the variable's name and what follows it.
fn split_variable_name(text: &str) -> (&str, &str) {
    if let Some(braced) = text.strip_prefix('{')
        && let Some(name_and_rest) = braced.split_once('}')
    {
        return name_and_rest;
    }
    let end = text.find(|character: char| !character.is_ascii_alphanumeric() && character != '_');
    text.split_at(end.unwrap_or(text.len()))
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
