//! What a loop runs on: its processes, its port and its folder, and the commands that it runs
//! untraced. Dropping it stops everything, in reverse order.

use std::ffi::OsString;
use std::process::ExitStatus;
use std::rc::Rc;
use std::time::{Duration, Instant};

use tempfile::TempDir;

use super::server::Server;
use super::{Mishap, ready};
use crate::drive::bench::Bench;
use crate::observe::ledger::LedgerSink;
use crate::os::child::Child;
use crate::os::interrupt::{self, TICK};
use crate::os::port::Port;
use crate::os::supervisor::{Program, Supervisor};
use crate::plan::launch::Launch;
use crate::plan::loop_spec::{self, PORT_VARIABLE, Start, Variables};
use crate::plan::loops::Loop;

pub struct Stage<'a> {
    pub plan: &'a Loop,
    pub servers: Vec<Server<'a>>,
    /// What every command is told.
    pub variables: Variables,
    /// Runs the steps, and the commands for readiness and settling.
    commands: Supervisor,
    _commands_process: Child,
    pub port: Port,
    feed: Option<Rc<dyn LedgerSink>>,
    _folder: TempDir,
}

impl<'a> Stage<'a> {
    pub fn new(plan: &'a Loop, bench: &Bench) -> Result<Self, Mishap> {
        let (port, folder) = (Port::reserve()?, bench.scratch.new_folder()?);
        let mut variables = plan.spec.env.clone();
        variables.insert(PORT_VARIABLE.to_owned(), port.number.to_string());
        variables.insert("HEAPCHECK_TMP".to_owned(), folder.path().display().to_string());
        let (commands, mut supervisor) = Supervisor::new(bench.scratch.watchdog.line())?;
        let process = Child::spawn(&mut supervisor)?;
        let mut stage = Self {
            plan,
            servers: Vec::new(),
            variables,
            commands,
            _commands_process: process,
            port,
            feed: (bench.sink_for_check)(&plan.name, None),
            _folder: folder,
        };
        stage.set_iteration(0);
        Ok(stage)
    }

    /// Its length never changes, so that a name made from it costs the same every time.
    pub fn set_iteration(&mut self, number: u64) {
        let last = u64::from(self.plan.spec.warmup) + u64::from(self.plan.settings.max_iterations);
        let width = last.to_string().len().max(6);
        self.variables.insert("HEAPCHECK_ITERATION".to_owned(), format!("{number:0width$}"));
    }

    /// Starts each process once the one before is ready.
    pub fn start(&mut self, bench: &'a Bench) -> Result<(), Mishap> {
        for (declared, launch) in self.plan.spec.processes.iter().zip(&self.plan.launches) {
            ready::require_free_port(declared)?;
            let variables: Variables =
                self.variables.clone().into_iter().chain(declared.env.clone()).collect();
            let arguments = match &declared.start {
                Start::Shell(command) => vec!["-c".to_owned(), command.clone()],
                Start::Target(_, arguments) => {
                    arguments.iter().map(|it| loop_spec::expand(it, &variables)).collect()
                }
            };
            let program = self.program(launch, &arguments, &variables);
            let earlier = self.servers.last().map_or(&self.commands, |server| &server.supervisor);
            self.servers.push(Server::start(
                declared,
                program,
                earlier,
                self.plan.baseline.is_some(),
                self.feed.clone(),
                bench,
            )?);
            ready::wait(self)?;
        }
        Ok(())
    }

    fn program(&self, launch: &Launch, arguments: &[String], variables: &Variables) -> Program {
        let variables = variables.iter().map(|(name, value)| (name.into(), value.into()));
        Program {
            words: [launch.executable()]
                .into_iter()
                .chain(arguments.iter().map(OsString::from))
                .collect(),
            folder: self.plan.folder.clone().into(),
            environment: launch.environment().iter().cloned().chain(variables).collect(),
        }
    }

    /// Runs a command to its end, or gives `None` after `limit`.
    pub fn run(&mut self, command: &str, limit: Duration) -> Result<Option<ExitStatus>, Mishap> {
        self.commands.output.clear()?;
        let program = self.program(
            &Launch::here("sh".into()),
            &["-c".to_owned(), command.to_owned()],
            &self.variables,
        );
        let pid = self.commands.start(program)?.map_err(|cause| {
            Mishap::new(
                format!("cannot start `sh`: {cause}"),
                "check that it is on PATH, and that the loop's folder exists",
            )
        })?;
        let start = Instant::now();
        loop {
            let has_events = self.tend()?;
            if let Some(status) =
                self.commands.status(pid, if has_events { TICK / 50 } else { TICK / 2 })?
            {
                return Ok(Some(status));
            } else if start.elapsed() >= limit {
                return Ok(None);
            }
            self.commands.output.shed()?;
        }
    }

    /// The end of what the last command printed.
    pub fn output(&self) -> Option<String> {
        self.commands.output.tail().ok()
    }

    /// Keeps up with the processes, fails if one has died, and tells whether any had events.
    pub fn tend(&mut self) -> Result<bool, Mishap> {
        interrupt::check()?;
        self.servers
            .iter_mut()
            .try_fold(false, |has_events, server| Ok(server.tend()? || has_events))
    }

    /// Numbers that change when any process allocates or starts.
    pub fn activity(&mut self) -> Result<Vec<u64>, Mishap> {
        self.servers.iter_mut().map(Server::activity).collect()
    }

    /// Adds one of all its processes to the recording, if there is one.
    pub fn snapshot(&self, name: &str) {
        self.feed.as_ref().inspect(|feed| feed.snapshot(name));
    }

    pub fn stop(&mut self) {
        self.commands.stop();
        self.servers.iter_mut().rev().for_each(Server::stop);
    }
}

impl Drop for Stage<'_> {
    fn drop(&mut self) {
        self.stop();
    }
}
