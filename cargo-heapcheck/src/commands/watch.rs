//! `cargo heapcheck watch`.

use std::cell::{Cell, RefCell};
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::Result;

use super::cli::WatchOptions;
use super::program::Program;
use crate::drive::{CheckSpec, Request, Viewer};
use crate::judge::progress::Policy;
use crate::model::checks::{WatchCheck, WatchedProgram};
use crate::model::error::usage;
use crate::model::measurement::Measurement;
use crate::model::stacks::Stacks;
use crate::model::status::Status;
use crate::model::units::duration;
use crate::model::verdict::Kind;
use crate::os::process::{self, Identity};
use crate::report::details::Details;
#[cfg(feature = "live-table")]
use crate::report::live_table::{Key, LiveTable};
use crate::report::terminal::Terminal;
use crate::report::watching;
use crate::{judge, report};

/// Where there is no terminal, a line is printed at most this often, and ever less often.
const BETWEEN_LINES: Duration = Duration::from_secs(10);
const BETWEEN_TABLES: Duration = Duration::from_secs(1);

pub fn perform(options: &WatchOptions, terminal: &Terminal) -> Result<Status> {
    let common = &options.program;
    if common.record.record_threshold.is_some() || common.record.record_contents {
        return Err(usage(
            "a watch records only snapshots and sums\nhelp: leave out --record-threshold and --record-contents, or use `run`",
        ));
    }
    if options.every.is_some_and(|every| every.is_zero()) {
        return Err(usage(
            "--every must be longer than 0\nhelp: leave it out for ten samples a second",
        ));
    }
    let program = Program::open(common, terminal)?;
    let (name, watched) = match options.pid {
        Some(pid) => {
            let name = running(pid)?;
            (name, Ok(WatchedProgram::Running { pid, ignores_seccomp: options.ignore_seccomp }))
        }
        None => {
            let (name, launch, arguments) = program.launch()?;
            (name, launch.map(|launch| WatchedProgram::Started { launch, arguments }))
        }
    };
    let root = program.root.clone();
    let viewer = Display::new(terminal, &root, common.output.appearance.quiet);
    let settings = program.settings();
    let check = watched.map(|program| WatchCheck {
        name: name.clone(),
        program,
        duration: options.duration,
        every: options.every,
        settings,
    });
    let check = check.as_ref().map(|check| CheckSpec::Watch(check, &viewer));
    program.check(&name, Kind::Watch, check)
}

/// Returns the name of the process that has an id.
fn running(pid: u32) -> Result<String> {
    let owner = process::status_field(pid, "Tgid").filter(|owner| *owner != pid.to_string());
    match (Identity::of(pid), owner) {
        (_, Some(owner)) => {
            Err(usage(format!("{pid} is a thread\nhelp: give the id of its process, {owner}")))
        }
        (Some(_), None) if pid == std::process::id() => {
            Err(usage("that is heapcheck's own process"))
        }
        (Some(process), None) => Ok(format!("{} (pid {pid})", process.name())),
        (None, None) => Err(usage(format!(
            "there is no process {pid}\nhelp: `pgrep NAME` finds a program's id; a container's processes have other ids outside it"
        ))),
    }
}

/// Shows a watch as a table on a terminal, and otherwise as a line now and then.
struct Display<'a> {
    terminal: &'a Terminal,
    details: Details<'a>,
    start: Cell<Instant>,
    has_terminal: bool,
    #[cfg(feature = "live-table")]
    table: RefCell<Option<LiveTable>>,
    /// What the program has printed last, while the table had the terminal.
    output: RefCell<String>,
}

impl<'a> Display<'a> {
    fn new(terminal: &'a Terminal, root: &'a Path, is_quiet: bool) -> Self {
        #[cfg(feature = "live-table")]
        let is_possible = LiveTable::is_possible();
        #[cfg(not(feature = "live-table"))]
        let is_possible = false;
        Self {
            terminal,
            details: Details { root, verbose: false },
            start: Cell::new(Instant::now()),
            has_terminal: is_possible && !is_quiet,
            #[cfg(feature = "live-table")]
            table: RefCell::default(),
            output: RefCell::default(),
        }
    }
}

impl Viewer for Display<'_> {
    fn needs_terminal(&self) -> bool {
        self.has_terminal
    }

    fn begin(&self, pid: u32, pause: Option<Duration>) {
        self.start.set(Instant::now());
        let paused = pause.map(|pause| {
            format!(", which attaching has paused for {}", duration(pause.as_nanos() as u64))
        });
        self.terminal.status(
            "Watching",
            &format!("process {pid}{}; Ctrl-C gives the verdict", paused.unwrap_or_default()),
        );
        #[cfg(feature = "live-table")]
        if self.has_terminal {
            match LiveTable::open(format!("Watching process {pid}")) {
                Ok(table) => *self.table.borrow_mut() = Some(table),
                Err(error) => {
                    self.terminal.warning(&format!("cannot show the live table: {error}"))
                }
            }
        }
    }

    fn interval(&self, elapsed: Duration) -> Duration {
        if self.has_terminal { BETWEEN_TABLES } else { BETWEEN_LINES.max(elapsed / 10) }
    }

    fn show(&self, measurement: &Measurement, policy: &Policy, stacks: &dyn Stacks, output: &str) {
        let time = self.start.get().elapsed();
        if !self.has_terminal && time < BETWEEN_LINES {
            return;
        }
        let check = report::check(judge::check(measurement, policy, stacks).conclude(&[]));
        output.clone_into(&mut self.output.borrow_mut());
        #[cfg(feature = "live-table")]
        if let Some(table) = &mut *self.table.borrow_mut() {
            return table.show(&check, time, watching::rows(&check, self.details), output);
        }
        self.terminal.status("After", &watching::line(&check, time, self.details));
    }

    fn request(&self) -> Option<Request> {
        #[cfg(feature = "live-table")]
        if let Some(table) = &mut *self.table.borrow_mut() {
            return table.key().map(|key| match key {
                Key::Holder => Request::Scan,
                Key::Finish => Request::Stop,
            });
        }
        None
    }

    fn end(&self) {
        #[cfg(feature = "live-table")]
        self.table.take();
        self.terminal.test_output("the end of its output", &self.output.take());
    }
}
