//! Divides the processes under one declared name into roles, so that workers may come and go: the
//! process itself, its forks, and each other program. Each role has a tracker.

use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::drive::process_tree::{TracedProcess, is_wrapper};
use crate::drive::session::Context;
use crate::drive::tracker::{Subject, Tracker};
use crate::model::error::MeasureError;
use crate::model::history::History;
use crate::model::loop_spec::ProcessSpec;
use crate::model::sample::Sample;
use crate::model::units::Iteration;
use crate::observe::symbols::module_name;

/// A process that is there for this many iterations is not one that serves a single step.
const LASTING: Iteration = 3;

/// Names the role of a process that runs `program`, under a declared one that runs `main`.
pub fn name(declared: &str, main: &Path, program: &Path, is_main: bool) -> String {
    if is_main {
        declared.to_owned()
    } else if program == main {
        format!("{declared}/worker")
    } else {
        format!("{declared}/{}", module_name(program))
    }
}

/// A lasting process that did not exit with status 0.
#[derive(Clone, Copy)]
pub struct Crash {
    pub pid: u32,
    pub exit: Option<i32>,
}

pub struct Role<'a> {
    pub tracker: Tracker<'a>,
    pub is_wrapper: bool,
    pub crashes: Vec<Crash>,
    /// How many of its processes ended cleanly while they were still gaining.
    pub ended_while_gaining: usize,
    members_at_first: usize,
}

impl Role<'_> {
    pub fn name(&self) -> &str {
        &self.tracker.measurement.name
    }

    /// Returns the latest crash, if no process has taken that one's place.
    pub fn unreplaced_crash(&self) -> Option<Crash> {
        self.crashes.last().copied().filter(|_| self.tracker.member_count() < self.members_at_first)
    }

    /// Ends an iteration for the role's processes that are running.
    pub fn end_iteration(
        &mut self,
        members: &mut [&mut TracedProcess],
        is_sampling: bool,
    ) -> Result<(), MeasureError> {
        self.tracker.end_iteration(members.iter_mut().map(|process| &mut **process))?;
        self.tracker.sample_resident(Duration::ZERO, members.iter().map(|process| process.pid));
        if self.tracker.history().iterations == 1 {
            self.members_at_first = self.tracker.member_count();
        }
        if is_sampling {
            for process in members.iter_mut() {
                self.tracker.take_events(process, false)?;
            }
            let sample = self.tracker.sample(members.iter_mut().map(|process| &mut **process))?;
            self.tracker.measurement.samples.push(sample);
        }
        Ok(())
    }
}

pub struct Roles<'a> {
    declared: &'a ProcessSpec,
    context: &'a Context<'a>,
    /// The pid of the declared process itself.
    pub main: u32,
    program: PathBuf,
    /// The role of the declared process comes first.
    pub all: Vec<Role<'a>>,
    /// Whether the figures of each iteration are taken.
    pub is_sampling: bool,
}

impl<'a> Roles<'a> {
    pub fn new(declared: &'a ProcessSpec, main: &TracedProcess, context: &'a Context<'a>) -> Self {
        let program = main.heap.ledger.program();
        let mut roles = Self {
            declared,
            context,
            main: main.pid,
            program,
            all: Vec::new(),
            is_sampling: false,
        };
        roles.assign(main);
        roles
    }

    fn find(&self, process: &TracedProcess) -> Option<usize> {
        self.all.iter().position(|role| role.tracker.has_member(process))
    }

    /// Returns the role of a process, which it gets now if it has none yet.
    pub fn assign(&mut self, process: &TracedProcess) -> &mut Role<'a> {
        let index = self.find(process).unwrap_or_else(|| {
            let (program, is_main) = (process.heap.ledger.program(), process.pid == self.main);
            let name = name(&self.declared.name, &self.program, &program, is_main);
            let known = self.all.iter().position(|role| role.name() == name);
            known.unwrap_or_else(|| {
                self.add_role(name, process.pid, !is_main && is_wrapper(&program))
            })
        });
        self.all[index].tracker.add_member(process);
        &mut self.all[index]
    }

    fn add_role(&mut self, name: String, pid: u32, is_wrapper: bool) -> usize {
        let budgets = self.declared.budgets.clone();
        let subject = Subject { role: Some(name.clone()), name, pid, budgets, harness: None };
        let mut tracker = Tracker::new(subject, self.context);
        // It has held nothing in the iterations that it has missed.
        if let Some(first) = self.all.first().map(|first| &first.tracker.measurement) {
            tracker.measurement.observed.history =
                History::after(first.observed.history.iterations);
            tracker.measurement.samples = vec![Sample::default(); first.samples.len()];
        }
        self.all.push(Role {
            tracker,
            is_wrapper,
            crashes: Vec::new(),
            ended_while_gaining: 0,
            members_at_first: 0,
        });
        self.all.len() - 1
    }

    /// Takes a process that has ended out of its role.
    pub fn remove(&mut self, process: &mut TracedProcess) -> Result<(), MeasureError> {
        let is_sampling = self.is_sampling;
        if !is_sampling && self.find(process).is_none() {
            return Ok(());
        }
        let (role, exit) = (self.assign(process), process.heap.ledger.exit());
        let member = role.tracker.remove_member(process, is_sampling)?;
        if member.iterations >= LASTING && exit != Some(0) && !process.was_replaced {
            role.crashes.push(Crash { pid: process.pid, exit });
        } else if member.gains >= LASTING {
            role.ended_while_gaining += 1;
        }
        Ok(())
    }
}
