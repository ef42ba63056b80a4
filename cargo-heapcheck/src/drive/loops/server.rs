//! One declared process of a loop, with all that descends from it: that it lives, and is traced.

use std::collections::BTreeSet;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::ExitStatus;
use std::rc::Rc;
use std::time::{Duration, Instant};

use heapcheck_tracer::ledger::Reader;

use super::Mishap;
use super::roles::{self, Roles};
use crate::drive::bench::Bench;
use crate::drive::family::{Family, Image};
use crate::drive::gauge::Terms;
use crate::drive::inbox::Inbox;
use crate::model::exit::{describe_end, exit_code};
use crate::observe::ledger::LedgerSink;
use crate::observe::symbols::module_name;
use crate::observe::{allocator, executable, runtime};
use crate::os::interrupt::TICK;
use crate::os::process::{self, Identity};
use crate::os::supervisor::{Program, Supervisor};
use crate::plan::loop_spec::ProcessSpec;

/// A program has this long from its `exec` to hand in its ledger.
const LOADING: Duration = Duration::from_secs(3);

/// These wait for the real thing.
const WRAPPERS: [&str; 6] = ["sh", "dash", "bash", "busybox", "sleep", "timeout"];

pub fn is_wrapper(program: &Path) -> bool {
    WRAPPERS.contains(&&*module_name(program))
}

pub type Work<'a> = fn(&mut Roles<'a>, Vec<&mut Image>) -> Result<(), Mishap>;

pub struct Server<'a> {
    name: &'a str,
    terms: Terms<'a>,
    pub supervisor: Supervisor,
    /// Its first process is the supervisor.
    family: Family,
    /// The pid of what the supervisor started.
    launcher: u32,
    /// The programs that were running when it became ready, by their arrival. `None` until then.
    at_ready: Option<BTreeSet<usize>>,
    /// `None` until warm-up is over: a launcher may yet hand over to a daemon.
    pub roles: Option<Roles<'a>>,
}

impl<'a> Server<'a> {
    pub fn start(
        declared: &'a ProcessSpec,
        mut program: Program,
        earlier: &Supervisor,
        has_baseline: bool,
        feed: Option<Rc<dyn LedgerSink>>,
        bench: &'a Bench,
    ) -> Result<Self, Mishap> {
        let (name, budgets) = (&declared.name, &declared.budgets);
        let terms = Terms {
            symbols: bench.symbols,
            rules: bench.rules,
            budgets,
            has_baseline,
            allowed: None,
            harness: None,
        };
        let inbox = Inbox::open(bench.scratch, terms.orders(), feed)?;
        let preloaded = program.environment.iter().rfind(|(name, _)| name == "LD_PRELOAD");
        let preload = inbox.preload(preloaded.map(|(_, value)| value));
        program.environment.push(("LD_PRELOAD".into(), preload.into()));
        let (mut supervisor, mut command) = Supervisor::new(earlier.line())?;
        let family = Family::start(&mut command, inbox, None)?;
        drop(command);
        let launcher = supervisor.start(program)?.map_err(|cause| {
            Mishap::new(
                format!("cannot start `{name}`: {cause}"),
                "check that its program and the loop's folder exist",
            )
        })?;
        Ok(Self { name, terms, supervisor, family, launcher, at_ready: None, roles: None })
    }

    pub fn note_ready(&mut self) -> Result<(), Mishap> {
        self.look()?;
        let programs = self.family.running().filter(|image| !image.heap.ledger.is_fork());
        self.at_ready = Some(programs.map(|image| image.arrival).collect());
        Ok(())
    }

    /// Tells whether there were events.
    pub fn tend(&mut self) -> Result<bool, Mishap> {
        self.family.tend()?;
        for mut image in self.family.take_ended() {
            self.note_end(&mut image)?;
        }
        if self.roles.is_none()
            && self.supervisor.status(self.launcher, Duration::ZERO)?.is_some()
            && self.descendants().is_empty()
        {
            return Err(self.death(self.name, self.launcher, None));
        }
        if self.at_ready.is_some() {
            self.supervisor.output.shed()?;
        }
        let mut has_events = false;
        for image in self.family.running().filter(|_| self.terms.need_events()) {
            has_events |= match self.roles.as_mut().filter(|roles| roles.is_sampling) {
                Some(roles) => roles.follow(image)?,
                None => image.heap.skip_events(),
            };
        }
        Ok(has_events)
    }

    /// The same, and it notices at once who has ended.
    pub fn look(&mut self) -> Result<(), Mishap> {
        self.family.sweep()?;
        self.family.forget_launches();
        self.tend().map(drop)
    }

    fn note_end(&mut self, image: &mut Image) -> Result<(), Mishap> {
        let (pid, exit) = (image.pid, image.heap.ledger.exit());
        let is_vital = match &mut self.roles {
            Some(roles) => {
                roles.note_end(image)?;
                roles.main == pid
            }
            None if image.was_replaced => false,
            // A daemon is a fork, and does not show which allocator its launcher chose.
            None if exit == Some(0) => {
                allocator::inspect(&mut image.heap, self.terms.symbols)?;
                false
            }
            None => self.at_ready.as_ref().is_some_and(|ready| ready.contains(&image.arrival)),
        };
        if is_vital && !image.was_replaced { Err(self.death(self.name, pid, exit)) } else { Ok(()) }
    }

    pub fn death(&mut self, name: &str, pid: u32, exit: Option<i32>) -> Mishap {
        let status = self.status(pid, exit, TICK * 5);
        let end =
            status.map(describe_end).or(exit.map(|code| format!("exited with status {code}")));
        let when = if self.at_ready.is_none() { " before it was ready" } else { "" };
        let reason = format!("`{name}` {}{when}", end.as_deref().unwrap_or("was killed"));
        let help = "it must keep running to the end of the loop; its output may say why it did not";
        Mishap { output: self.supervisor.output.tail().ok(), ..Mishap::new(reason, help) }
    }

    fn descendants(&self) -> Vec<Identity> {
        process::descendants(self.family.first.pid())
    }

    /// A number that changes when any of its processes allocates or starts.
    pub fn activity(&mut self) -> Result<u64, Mishap> {
        let mut sum = self.family.arrivals as u64;
        for image in self.family.running() {
            sum = sum.wrapping_add(image.heap.allocation_count()?);
        }
        Ok(sum)
    }

    /// Each of its processes, with the name of its role.
    pub fn members(&self) -> Vec<(String, u32)> {
        let all = self.descendants();
        let main = all.iter().find(|it| !is_wrapper(&it.program())).or(all.first());
        let program = main.map(|it| it.program()).unwrap_or_default();
        let name =
            |it: &Identity| roles::name(self.name, &program, &it.program(), Some(it) == main);
        all.iter().map(|process| (name(process), process.pid)).collect()
    }

    pub fn is_busy(&mut self) -> bool {
        self.family.running().any(|image| process::is_busy(image.pid))
    }

    /// The processes that have no ledger, or only that of the program which they have replaced.
    fn untraced(&mut self) -> Vec<(Identity, PathBuf)> {
        let descendants = self.descendants();
        let program = |process: Identity| match self
            .family
            .running()
            .find(|image| image.pid == process.pid)
        {
            Some(image) => {
                let _ = image.heap.ledger.catch_up();
                image
                    .heap
                    .ledger
                    .launches()
                    .into_iter()
                    .find(|(pid, _)| *pid == process.pid)
                    .map(|(_, path)| (process, path))
            }
            None => Some((process, process.program())),
        };
        descendants.into_iter().filter_map(program).collect()
    }

    /// An untraced process has counters that look perfectly flat.
    pub fn require_traced(&mut self) -> Result<(), Mishap> {
        let (start, mut suspects) = (Instant::now(), self.untraced());
        while let Some((process, program)) = suspects.first() {
            let path = Some(process.program())
                .filter(|path| path.is_file())
                .or_else(|| executable::locate(program.as_os_str()));
            path.map_or(Ok(()), |path| executable::inspect(&path))?;
            if start.elapsed() >= LOADING {
                return Err(crate::model::error::MeasureError::Untraced {
                    program: module_name(program),
                }
                .into());
            }
            std::thread::sleep(TICK);
            self.look()?;
            let still = self.untraced();
            suspects.retain(|suspect| still.contains(suspect));
        }
        Ok(())
    }

    /// Decides which process is the declared one, and gives what its verdict will not cover.
    pub fn assign_roles(&mut self) -> Result<Vec<String>, Mishap> {
        self.look()?;
        self.require_traced()?;
        let (mut caveats, stacks) = (BTreeSet::new(), self.family.stacks.clone());
        for Image { heap, pid, .. } in self.family.running() {
            allocator::inspect(heap, self.terms.symbols)?;
            caveats.extend(
                runtime::find(*pid, &heap.ledger.program())
                    .map(|it| format!("`{}` {it:?}", self.name)),
            );
        }
        match self
            .family
            .running()
            .min_by_key(|it| (is_wrapper(&it.heap.ledger.program()), it.order))
        {
            Some(main) => self.roles = Some(Roles::new(self.name, main, self.terms, stacks)),
            None => return Err(self.death(self.name, self.launcher, None)),
        }
        Ok(Vec::from_iter(caveats))
    }

    /// Works on its roles, with the processes that are running.
    pub fn measure(&mut self, work: Work<'a>) -> Result<(), Mishap> {
        self.roles.as_mut().map_or(Ok(()), |roles| work(roles, self.family.running().collect()))
    }

    pub fn stop(&mut self) {
        self.family.running().for_each(|image| image.heap.ledger.decline_events(Reader::Judge));
        self.supervisor.stop();
    }

    /// Known after [`Server::stop`], unless the process's own parent has reaped it.
    pub fn exit(&mut self, pid: u32) -> Option<i32> {
        let said = self
            .family
            .running()
            .find(|image| image.pid == pid)
            .and_then(|it| it.heap.ledger.exit());
        self.status(pid, said, Duration::ZERO).map(exit_code).or(said)
    }

    /// `said` is what the process passed to `exit`. If it was killed, the shell that reaped it tells how.
    fn status(&mut self, pid: u32, said: Option<i32>, patience: Duration) -> Option<ExitStatus> {
        let is_own = self.roles.as_ref().is_some_and(|roles| roles.main == pid);
        self.supervisor.status(pid, patience).ok().flatten().or_else(|| {
            let shell = self
                .supervisor
                .status(self.launcher, patience)
                .ok()?
                .filter(|_| is_own && said.is_none())?;
            Some(ExitStatus::from_raw(
                exit_code(shell).checked_sub(128).filter(|signal| (1..64).contains(signal))?,
            ))
        })
    }
}
