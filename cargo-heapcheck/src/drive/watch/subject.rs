//! The processes of a watch. Only those that the command has started are ever stopped.

use std::io::IsTerminal;
use std::path::Path;
use std::process::Stdio;
use std::time::{Duration, Instant};

use heapcheck_tracer::protocol::TracerOptions;
use rustix::process::Signal;

use crate::drive::attach::Attachment;
use crate::drive::exit;
use crate::drive::listener::LedgerListener;
use crate::drive::process_tree::{Containment, ProcessTree, TracedProcess};
use crate::drive::session::Context;
use crate::model::checks::WatchedProgram;
use crate::model::error::MeasureError;
use crate::observe::executable;
use crate::os::capture::Capture;
use crate::os::interrupt::TICK;

/// How long a program may take to shut down.
const BEFORE_KILLING: Duration = Duration::from_secs(5);

pub enum Subject<'a> {
    Started { tree: Box<ProcessTree>, output: Option<Capture> },
    Attached(Box<Attachment<'a>>),
}

impl<'a> Subject<'a> {
    pub fn open(
        program: &WatchedProgram,
        captures_output: bool,
        context: &Context<'a>,
    ) -> Result<Self, MeasureError> {
        let (launch, arguments) = match program {
            &WatchedProgram::Running { pid, ignores_seccomp } => {
                return Ok(Self::Attached(Box::new(Attachment::to(
                    pid,
                    ignores_seccomp,
                    context,
                )?)));
            }
            WatchedProgram::Started { launch, arguments } => (launch, arguments),
        };
        if let Some(path) = executable::locate(&launch.program) {
            executable::inspect(&path)?;
        }
        let options =
            TracerOptions { wait_at_exit: true, resources: true, ..TracerOptions::default() };
        let listener = LedgerListener::open(context, options)?;
        let mut command = launch.command();
        command.args(arguments).env("LD_PRELOAD", listener.preload(launch.variable("LD_PRELOAD")));
        // In a group of its own it gets no Ctrl-C before its scan, and may not read the terminal.
        if std::io::stdin().is_terminal() {
            command.stdin(Stdio::null());
        }
        let output = captures_output.then(Capture::new).transpose()?;
        if let Some(output) = &output {
            command.stdout(output.stdio()?).stderr(output.stdio()?);
        }
        let tree =
            ProcessTree::start(&mut command, listener, Containment::Group).map_err(|error| {
                let path = Path::new(&launch.program).into();
                MeasureError::CannotStartProgram { path, cause: error.to_string() }
            })?;
        Ok(Self::Started { tree: Box::new(tree), output })
    }

    pub fn pid(&self) -> u32 {
        match self {
            Self::Started { tree, .. } => tree.first.pid(),
            Self::Attached(attachment) => attachment.process.pid,
        }
    }

    pub fn running(&mut self) -> Vec<&mut TracedProcess> {
        match self {
            Self::Started { tree, .. } => tree.running().collect(),
            Self::Attached(attachment) => vec![&mut attachment.process],
        }
    }

    /// Takes in new processes, and returns those that have ended.
    pub fn poll(&mut self) -> Result<Vec<TracedProcess>, MeasureError> {
        let Self::Started { tree, .. } = self else { return Ok(Vec::new()) };
        tree.poll()?;
        tree.forget_launches();
        Ok(tree.take_ended())
    }

    pub fn has_ended(&mut self) -> Result<bool, MeasureError> {
        Ok(match self {
            Self::Started { tree, .. } => tree.has_ended()?,
            Self::Attached(attachment) => attachment.has_ended(),
        })
    }

    /// Sleeps for up to `limit`. A process that waits at its exit must be noticed soon.
    pub fn pause(&mut self, limit: Duration) {
        match self {
            Self::Started { tree, .. } => tree.pause_for(limit.min(TICK)),
            Self::Attached(_) => std::thread::sleep(limit.min(TICK * 5)),
        }
    }

    /// Returns the end of what a program has printed, if that is captured.
    pub fn output(&self) -> String {
        let Self::Started { output: Some(output), .. } = self else { return String::new() };
        output.trim_to_tail().and_then(|()| output.tail()).unwrap_or_default()
    }

    /// Ends a program that was started, or leaves a process that was not. Tells whether that is done.
    pub fn release(&mut self, signal: Option<Signal>) -> Result<bool, MeasureError> {
        let tree = match self {
            Self::Started { tree, .. } => tree,
            Self::Attached(attachment) => return Ok(attachment.detach()),
        };
        if let Some(signal) = signal {
            tree.signal(signal);
        }
        let start = Instant::now();
        while !tree.has_ended()? && start.elapsed() < BEFORE_KILLING {
            tree.poll()?;
            for process in tree.running().filter(|process| exit::is_waiting(process)) {
                exit::resume_exit(process.heap.ledger.header());
            }
            tree.pause();
        }
        tree.kill();
        Ok(true)
    }
}
