//! One declared process of a loop, with all that descends from it: that it lives, and is traced.

use std::collections::BTreeSet;
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::ExitStatus;
use std::time::{Duration, Instant};

use heapcheck_tracer::ledger::Reader;
use heapcheck_tracer::protocol::TracerOptions;

use super::roles::{self, Role, Roles};
use crate::drive::listener::LedgerListener;
use crate::drive::process_tree::{Containment, ProcessTree, TracedProcess, is_wrapper};
use crate::drive::session::Context;
use crate::model::error::MeasureError;
use crate::model::exit::exit_code;
use crate::model::loop_spec::ProcessSpec;
use crate::model::measurement::{RoleMeasurement, Unmeasured};
use crate::model::note::Note;
use crate::observe::symbols::module_name;
use crate::observe::{allocator, executable, runtime};
use crate::os::interrupt::TICK;
use crate::os::process::{self, Identity};
use crate::os::supervisor::{Program, Supervisor};

/// A program has this long from its `exec` to hand in its ledger.
const LOADING: Duration = Duration::from_secs(3);

pub struct Server<'a> {
    declared: &'a ProcessSpec,
    context: &'a Context<'a>,
    pub supervisor: Supervisor,
    /// Its first process is the supervisor.
    tree: ProcessTree,
    /// The pid of what the supervisor started.
    launcher: u32,
    /// The programs that were running when it became ready, by their arrival. `None` until then.
    at_ready: Option<BTreeSet<usize>>,
    /// `None` until the warm-up is over, since a launcher may yet hand over to a daemon.
    pub roles: Option<Roles<'a>>,
}

impl<'a> Server<'a> {
    /// Starts it. It is stopped before the processes of the `earlier` supervisor are.
    pub fn start(
        declared: &'a ProcessSpec,
        mut program: Program,
        earlier: &Supervisor,
        context: &'a Context<'a>,
    ) -> Result<Self, MeasureError> {
        let events = context.policy.needs_events(&declared.budgets);
        let options = TracerOptions { events, resources: true, ..TracerOptions::default() };
        let listener = LedgerListener::open(context, options)?;
        let preloaded = program.environment.iter().rfind(|(name, _)| name == "LD_PRELOAD");
        let preload = listener.preload(preloaded.map(|(_, value)| value));
        program.environment.push(("LD_PRELOAD".into(), preload.into()));
        let (mut supervisor, mut command) = Supervisor::new(earlier.connection())?;
        let tree = ProcessTree::start(&mut command, listener, Containment::Supervisor)?;
        drop(command);
        let launcher = supervisor.start(program)?.map_err(|cause| {
            MeasureError::CannotStartProcess { process: declared.name.clone(), cause }
        })?;
        Ok(Self { declared, context, supervisor, tree, launcher, at_ready: None, roles: None })
    }

    pub fn note_ready(&mut self) -> Result<(), Unmeasured> {
        self.reap()?;
        let programs = self.tree.running().filter(|process| !process.heap.ledger.is_fork());
        self.at_ready = Some(programs.map(|process| process.arrival).collect());
        Ok(())
    }

    /// Keeps up with its processes, fails if it has died, and tells whether any had events.
    pub fn poll(&mut self) -> Result<bool, Unmeasured> {
        self.tree.poll()?;
        for mut process in self.tree.take_ended() {
            self.note_end(&mut process)?;
        }
        if self.roles.is_none()
            && self.supervisor.status(self.launcher, Duration::ZERO)?.is_some()
            && self.descendants().is_empty()
        {
            return Err(self.death(&self.declared.name, self.launcher, None));
        }
        if self.at_ready.is_some() {
            self.supervisor.output.trim_to_tail()?;
        }
        let mut has_events = false;
        if self.context.policy.needs_events(&self.declared.budgets) {
            for process in self.tree.running() {
                has_events |= match self.roles.as_mut().filter(|roles| roles.is_sampling) {
                    Some(roles) => roles.assign(process).tracker.take_events(process, false)?,
                    None => process.heap.skip_events(),
                };
            }
        }
        Ok(has_events)
    }

    /// Polls, and notices at once which processes have ended.
    pub fn reap(&mut self) -> Result<(), Unmeasured> {
        self.tree.reap()?;
        self.tree.forget_launches();
        self.poll().map(drop)
    }

    fn note_end(&mut self, process: &mut TracedProcess) -> Result<(), Unmeasured> {
        let (pid, exit) = (process.pid, process.heap.ledger.exit());
        let is_vital = match &mut self.roles {
            Some(roles) => {
                roles.remove(process)?;
                roles.main == pid
            }
            None if process.was_replaced => false,
            // A daemon is a fork, and does not show which allocator its launcher chose.
            None if exit == Some(0) => {
                allocator::inspect(&mut process.heap, self.context.session.symbols)?;
                false
            }
            None => self.at_ready.as_ref().is_some_and(|ready| ready.contains(&process.arrival)),
        };
        if is_vital && !process.was_replaced {
            Err(self.death(&self.declared.name, pid, exit))
        } else {
            Ok(())
        }
    }

    /// Returns the error for a process that has ended. `exit` is what it passed to `exit`.
    fn death(&mut self, name: &str, pid: u32, exit: Option<i32>) -> Unmeasured {
        let status =
            self.status(pid, exit, TICK * 5).or(exit.map(|code| ExitStatus::from_raw(code << 8)));
        let was_ready = self.at_ready.is_some();
        let error = MeasureError::ProcessDied { process: name.to_owned(), status, was_ready };
        Unmeasured { error, output: self.supervisor.output.tail().ok() }
    }

    fn descendants(&self) -> Vec<Identity> {
        process::descendants(self.tree.first.pid())
    }

    /// Returns a number that changes when any of its processes allocates or starts.
    pub fn activity(&mut self) -> Result<u64, MeasureError> {
        let mut sum = self.tree.arrivals as u64;
        for process in self.tree.running() {
            sum = sum.wrapping_add(process.heap.allocation_count()?);
        }
        Ok(sum)
    }

    /// Returns the pid of each of its processes, with the name of its role.
    pub fn members(&self) -> Vec<(String, u32)> {
        let all = self.descendants();
        let main = all.iter().find(|process| !is_wrapper(&process.program())).or(all.first());
        let program = main.map(|main| main.program()).unwrap_or_default();
        let role = |process: &Identity| {
            roles::name(&self.declared.name, &program, &process.program(), Some(process) == main)
        };
        all.iter().map(|process| (role(process), process.pid)).collect()
    }

    pub fn is_busy(&mut self) -> bool {
        self.tree.running().any(|traced| process::is_busy(traced.pid))
    }

    /// Returns the processes that have no ledger, or only that of the program which they have
    /// replaced, each with its program.
    fn untraced(&mut self) -> Vec<(Identity, PathBuf)> {
        let mut untraced = Vec::new();
        for process in self.descendants() {
            let Some(traced) = self.tree.running().find(|traced| traced.pid == process.pid) else {
                untraced.push((process, process.program()));
                continue;
            };
            // If this fails, so does reading the blocks, which reports it.
            let _ = traced.heap.ledger.catch_up();
            let launch =
                traced.heap.ledger.launches().into_iter().find(|(pid, _)| *pid == process.pid);
            untraced.extend(launch.map(|(_, program)| (process, program)));
        }
        untraced
    }

    /// Fails if one of its processes is not traced. The counters of such a one look perfectly flat.
    pub fn require_traced(&mut self) -> Result<(), Unmeasured> {
        let (start, mut suspects) = (Instant::now(), self.untraced());
        while let Some((process, program)) = suspects.first() {
            let running = Some(process.program()).filter(|path| path.is_file());
            if let Some(path) = running.or_else(|| executable::locate(program.as_os_str())) {
                executable::inspect(&path)?;
            }
            if start.elapsed() >= LOADING {
                return Err(MeasureError::Untraced { program: module_name(program) }.into());
            }
            std::thread::sleep(TICK);
            self.reap()?;
            let still = self.untraced();
            suspects.retain(|suspect| still.contains(suspect));
        }
        Ok(())
    }

    /// Fails if a worker has crashed and no other has taken its place.
    pub fn require_replaced(&mut self) -> Result<(), Unmeasured> {
        let mut roles = self.roles.iter().flat_map(|roles| &roles.all);
        match roles.find_map(|role| Some((role.name().to_owned(), role.unreplaced_crash()?))) {
            Some((name, crash)) => Err(self.death(&name, crash.pid, crash.exit)),
            None => Ok(()),
        }
    }

    /// Decides which process is the declared one, and returns what its verdict will not cover.
    pub fn assign_roles(&mut self) -> Result<Vec<Note>, Unmeasured> {
        self.reap()?;
        self.require_traced()?;
        let mut runtimes = BTreeSet::new();
        for process in self.tree.running() {
            allocator::inspect(&mut process.heap, self.context.session.symbols)?;
            runtimes.extend(runtime::find(process.pid, &process.heap.ledger.program()));
        }
        let main = self
            .tree
            .running()
            .min_by_key(|process| (is_wrapper(&process.heap.ledger.program()), process.order));
        match main {
            Some(main) => self.roles = Some(Roles::new(self.declared, main, self.context)),
            None => return Err(self.death(&self.declared.name, self.launcher, None)),
        }
        let note = |runtime| Note::ManagedRuntime { process: self.declared.name.clone(), runtime };
        Ok(runtimes.into_iter().map(note).collect())
    }

    /// Does `work` for each role, with its processes that are running.
    pub fn each_role(
        &mut self,
        mut work: impl FnMut(&mut Role<'a>, Vec<&mut TracedProcess>) -> Result<(), MeasureError>,
    ) -> Result<(), MeasureError> {
        for role in self.roles.iter_mut().flat_map(|roles| &mut roles.all) {
            let members =
                self.tree.running().filter(|process| role.tracker.has_member(process)).collect();
            work(role, members)?;
        }
        Ok(())
    }

    /// Takes the figures of each iteration from now on.
    pub fn begin_sampling(&mut self) -> Result<(), MeasureError> {
        for process in self.tree.running() {
            process.heap.skip_events();
            process.heap.new_allocations()?;
        }
        if let Some(roles) = &mut self.roles {
            roles.is_sampling = true;
        }
        Ok(())
    }

    /// Gives each new process its role, and measures all roles.
    pub fn end_iteration(&mut self) -> Result<(), MeasureError> {
        let Some(roles) = &mut self.roles else { return Ok(()) };
        for process in self.tree.running() {
            roles.assign(process);
        }
        let is_sampling = roles.is_sampling;
        self.each_role(|role, mut members| role.end_iteration(&mut members, is_sampling))
    }

    pub fn stop(&mut self) {
        for process in self.tree.running() {
            process.heap.ledger.decline_events(Reader::Judge);
        }
        self.supervisor.stop();
    }

    /// Returns what was measured of each role, after [`Server::stop`].
    pub fn finish(&mut self) -> Vec<RoleMeasurement> {
        let roles = self.roles.as_mut().map(|roles| std::mem::take(&mut roles.all));
        let mut measured = Vec::new();
        for Role { tracker, is_wrapper, .. } in roles.into_iter().flatten() {
            let mut process = tracker.finish();
            process.exit = self.exit(process.pid);
            measured.push(RoleMeasurement { process, is_wrapper });
        }
        measured
    }

    /// Returns how a process ended, unless its own parent has reaped it.
    fn exit(&mut self, pid: u32) -> Option<i32> {
        let traced = self.tree.running().find(|process| process.pid == pid);
        let said = traced.and_then(|process| process.heap.ledger.exit());
        self.status(pid, said, Duration::ZERO).map(exit_code).or(said)
    }

    /// Returns the status of a process that passed `said` to `exit`, waiting for up to `patience`.
    fn status(&mut self, pid: u32, said: Option<i32>, patience: Duration) -> Option<ExitStatus> {
        if let Ok(Some(status)) = self.supervisor.status(pid, patience) {
            return Some(status);
        }
        // If the declared process was killed, the shell that reaped it tells by which signal.
        let shell = self.supervisor.status(self.launcher, patience).ok()??;
        let is_main = self.roles.as_ref().is_some_and(|roles| roles.main == pid);
        let signal = exit_code(shell) - 128;
        (is_main && said.is_none() && (1..64).contains(&signal))
            .then(|| ExitStatus::from_raw(signal))
    }
}
