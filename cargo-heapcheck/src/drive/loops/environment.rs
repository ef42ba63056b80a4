//! What a loop runs on: its processes, its port and its folder, and the commands that it runs
//! untraced. Dropping it stops everything, in reverse order.

use std::ffi::OsString;
use std::process::ExitStatus;
use std::time::{Duration, Instant};

use tempfile::TempDir;

use super::server::Server;
use crate::drive::session::Context;
use crate::model::checks::LoopCheck;
use crate::model::error::MeasureError;
use crate::model::launch::Launch;
use crate::model::loop_spec::{self, PORT_VARIABLE, ProcessSpec, Start, Variables};
use crate::model::measurement::Unmeasured;
use crate::os::child::Child;
use crate::os::interrupt::{self, TICK};
use crate::os::launch;
use crate::os::port::Port;
use crate::os::supervisor::{Program, Supervisor};

pub struct LoopEnvironment<'a> {
    pub check: &'a LoopCheck,
    pub context: &'a Context<'a>,
    pub servers: Vec<Server<'a>>,
    /// The environment variables that every command gets.
    pub variables: Variables,
    /// It runs the steps, and the commands for readiness and settling.
    commands: Supervisor,
    _commands_process: Child,
    pub port: Port,
    _folder: TempDir,
}

impl<'a> LoopEnvironment<'a> {
    pub fn new(check: &'a LoopCheck, context: &'a Context<'a>) -> Result<Self, Unmeasured> {
        let (port, folder) = (Port::reserve()?, context.session.scratch.new_folder()?);
        let mut variables = check.spec.env.clone();
        variables.insert(PORT_VARIABLE.to_owned(), port.number.to_string());
        variables.insert("HEAPCHECK_TMP".to_owned(), folder.path().display().to_string());
        let (commands, mut supervisor) =
            Supervisor::new(context.session.scratch.watchdog.connection())?;
        let process = Child::spawn(&mut supervisor)?;
        let mut environment = Self {
            check,
            servers: Vec::new(),
            variables,
            commands,
            _commands_process: process,
            port,
            context,
            _folder: folder,
        };
        environment.set_iteration(0);
        Ok(environment)
    }

    /// Tells the commands the number of the step. Its length never changes, so that a name made from
    /// it costs the same every time.
    pub fn set_iteration(&mut self, number: u64) {
        let last =
            u64::from(self.check.spec.warmup) + u64::from(self.check.settings.max_iterations);
        let width = last.to_string().len().max(6);
        self.variables.insert("HEAPCHECK_ITERATION".to_owned(), format!("{number:0width$}"));
    }

    /// Starts one of the loop's processes, after all that have been started.
    pub fn start(
        &mut self,
        declared: &'a ProcessSpec,
        launch: &Launch,
    ) -> Result<(), MeasureError> {
        let mut variables = self.variables.clone();
        variables.extend(declared.env.clone());
        let arguments = match &declared.start {
            Start::Shell(command) => vec!["-c".to_owned(), command.clone()],
            Start::Target(_, arguments) => {
                arguments.iter().map(|word| loop_spec::expand(word, &variables)).collect()
            }
        };
        let program = self.program(launch, &arguments, &variables);
        let earlier = self.servers.last().map_or(&self.commands, |server| &server.supervisor);
        self.servers.push(Server::start(declared, program, earlier, self.context)?);
        Ok(())
    }

    fn program(&self, launch: &Launch, arguments: &[String], variables: &Variables) -> Program {
        let variables = variables.iter().map(|(name, value)| (name.into(), value.into()));
        Program {
            words: [launch.executable()]
                .into_iter()
                .chain(arguments.iter().map(OsString::from))
                .collect(),
            folder: self.check.folder.clone().into(),
            environment: launch.environment.iter().cloned().chain(variables).collect(),
        }
    }

    /// Runs a command to its end, or returns `None` after `limit`.
    pub fn run(
        &mut self,
        command: &str,
        limit: Duration,
    ) -> Result<Option<ExitStatus>, Unmeasured> {
        self.commands.output.clear()?;
        let program = self.program(
            &launch::here("sh".into()),
            &["-c".to_owned(), command.to_owned()],
            &self.variables,
        );
        let pid = self
            .commands
            .start(program)?
            .map_err(|cause| MeasureError::CannotStartShell { cause })?;
        let start = Instant::now();
        loop {
            let has_events = self.poll()?;
            if let Some(status) =
                self.commands.status(pid, if has_events { TICK / 50 } else { TICK / 2 })?
            {
                return Ok(Some(status));
            } else if start.elapsed() >= limit {
                return Ok(None);
            }
            self.commands.output.trim_to_tail()?;
        }
    }

    /// Returns the end of what the last command printed.
    pub fn output(&self) -> Option<String> {
        self.commands.output.tail().ok()
    }

    /// Keeps up with the processes, fails if one has died, and tells whether any had events.
    pub fn poll(&mut self) -> Result<bool, Unmeasured> {
        interrupt::check()?;
        self.servers
            .iter_mut()
            .try_fold(false, |has_events, server| Ok(server.poll()? || has_events))
    }

    /// Returns numbers that change when any process allocates or starts.
    pub fn activity(&mut self) -> Result<Vec<u64>, MeasureError> {
        self.servers.iter_mut().map(Server::activity).collect()
    }

    /// Adds a snapshot of all its processes to the recording, if there is one.
    pub fn snapshot(&self, name: &str) {
        if let Some(sink) = &self.context.sink {
            sink.snapshot(name);
        }
    }

    pub fn stop(&mut self) {
        self.commands.stop();
        self.servers.iter_mut().rev().for_each(Server::stop);
    }
}

impl Drop for LoopEnvironment<'_> {
    fn drop(&mut self) {
        self.stop();
    }
}
