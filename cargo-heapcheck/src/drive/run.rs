//! Runs any program once, and measures what is live when each of its processes ends.

use std::ffi::OsString;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::Result;
use rustix::process::Signal;

use super::family::{Family, Image};
use super::inbox::Inbox;
use super::scratch::Scratch;
use crate::check::{Check, Kind, Obstacle, Process, Site, Verdict};
use crate::observe::heap::Heap;
use crate::observe::symbols::{Symbols, module_name};
use crate::observe::{allocator, executable};
use crate::plan::launch::Launch;
use crate::quantity::{Amount, count};
use crate::system::child::{describe_end, exit_code};
use crate::system::interrupt;
use crate::system::orphans::Orphans;

/// A terminal sends Ctrl-C to the program too. If it is still there after this, it gets ours.
const BEFORE_FORWARDING: Duration = Duration::from_millis(500);
const BEFORE_KILLING: Duration = Duration::from_secs(3);

/// A wait for stragglers that takes longer than this is announced.
const NOTICEABLE: Duration = Duration::from_secs(1);

pub struct Run<'a> {
    pub name: String,
    pub launch: Launch,
    pub arguments: &'a [OsString],
    /// How long to wait for processes that outlive the first.
    pub time: Duration,
}

/// Runs it. `waiting` is told the processes that keep the run from ending.
pub fn check(
    run: &Run,
    scratch: &Scratch,
    symbols: &Symbols,
    waiting: impl Fn(&str),
) -> Result<Check> {
    let (start, program) = (Instant::now(), Path::new(&run.launch.program));
    if let Some(obstacle) =
        executable::locate(&run.launch.program).and_then(|path| executable::inspect(&path).err())
    {
        return Ok(Check::error(&run.name, Kind::Run, obstacle));
    }
    let inbox = Inbox::open(scratch)?;
    let mut command = run.launch.command();
    command.args(run.arguments).env("LD_PRELOAD", inbox.preload(run.launch.variable("LD_PRELOAD")));
    let family = match Family::start(&mut command, inbox, Some(Orphans::adopt()?)) {
        Ok(family) => family,
        Err(error) => {
            let obstacle = Obstacle::new(
                format!("cannot start `{}`: {error}", program.display()),
                "check its path and that it is executable; a file in this folder needs `./` before its name",
            );
            return Ok(Check::error(&run.name, Kind::Run, obstacle));
        }
    };
    let mut watch = Watch {
        family,
        symbols,
        allocators: allocator::Inspector::default(),
        processes: Vec::new(),
        obstacles: Vec::new(),
        notes: Vec::new(),
    };
    watch.until(|family| Ok(family.first.status().is_some() || interrupt::check().is_err()))?;
    watch.await_stragglers(run.time, waiting)?;
    watch.stop()?;
    Ok(Check {
        seconds: start.elapsed().as_secs_f64(),
        ..watch.conclude(&run.name, &module_name(program))
    })
}

struct Watch<'a> {
    family: Family,
    symbols: &'a Symbols,
    allocators: allocator::Inspector,
    /// Each with its place in the order of starting.
    processes: Vec<(usize, Process)>,
    obstacles: Vec<Obstacle>,
    notes: Vec<String>,
}

impl Watch<'_> {
    fn until(&mut self, mut is_done: impl FnMut(&mut Family) -> Result<bool>) -> Result<()> {
        while !is_done(&mut self.family)? {
            self.family.tend()?;
            self.measure_ended();
            self.family.pause();
        }
        Ok(())
    }

    fn until_all_end(&mut self, limit: Duration, heeds_interrupt: bool) -> Result<bool> {
        let start = Instant::now();
        let gives_up =
            || start.elapsed() >= limit || (heeds_interrupt && interrupt::check().is_err());
        self.until(|family| Ok(family.has_ended()? || gives_up()))?;
        self.family.has_ended()
    }

    fn stragglers(&mut self) -> String {
        let names = self
            .family
            .processes()
            .into_iter()
            .map(|process| format!("{} (pid {})", process.name(), process.pid));
        Vec::from_iter(names.take(5)).join(", ")
    }

    fn await_stragglers(&mut self, time: Duration, waiting: impl Fn(&str)) -> Result<()> {
        if self.until_all_end(time.min(NOTICEABLE), true)? || interrupt::check().is_err() {
            return Ok(());
        }
        waiting(&format!("up to {} for {}", humantime::format_duration(time), self.stragglers()));
        if !self.until_all_end(time.saturating_sub(NOTICEABLE), true)? {
            let stragglers = self.stragglers();
            self.notes
                .push(format!("these outlived the first process and were stopped: {stragglers}"));
        }
        Ok(())
    }

    fn stop(&mut self) -> Result<()> {
        let interruption = interrupt::check()
            .err()
            .and_then(|interrupted| Signal::from_named_raw(interrupted.signal));
        if !self.until_all_end(interruption.map_or(Duration::ZERO, |_| BEFORE_FORWARDING), false)? {
            self.family.signal(interruption.unwrap_or(Signal::TERM));
            self.until_all_end(BEFORE_KILLING, false)?;
        }
        self.family.kill();
        self.measure_ended();
        Ok(())
    }

    fn measure_ended(&mut self) {
        for Image { pid, order, ledger, .. } in self.family.take_ended() {
            let mut process = Process {
                name: module_name(&ledger.program()),
                pid,
                exit: ledger.exit(),
                growth: None,
                live: None,
                sites: Vec::new(),
            };
            match self.sites(&mut Heap::new(ledger)) {
                Ok(sites) => {
                    (process.live, process.sites) =
                        (Some(sites.iter().map(|site| site.live).sum()), sites)
                }
                Err(obstacle) => self.obstacles.push(obstacle),
            }
            self.processes.push((order, process));
        }
    }

    fn sites(&mut self, heap: &mut Heap) -> Result<Vec<Site>, Obstacle> {
        let live = heap.live()?;
        self.allocators.inspect(heap, self.symbols)?;
        let site = |(site, live)| Site {
            growth: None,
            live,
            series: Vec::new(),
            stack: self.symbols.stack(&heap.calls(site)),
        };
        let mut sites: Vec<Site> = live.into_iter().map(site).collect();
        sites.sort_by(|a, b| b.live.cmp(&a.live).then_with(|| a.stack.cmp(&b.stack)));
        Ok(sites)
    }

    fn account_for_untraced(&mut self) {
        for (pid, program) in self.family.untraced_launches() {
            // What the process held before it executed that program is gone.
            self.processes.retain(|(_, process)| process.pid != pid);
            let name = module_name(&program);
            match executable::locate(program.as_os_str()).map(|path| executable::inspect(&path)) {
                Some(Ok(())) => self.notes.push(format!("`{name}` (pid {pid}) was not measured: it ended before it was traced, or another tracer took it over")),
                Some(Err(obstacle)) => self.obstacles.push(obstacle),
                None => self.obstacles.push(executable::untraced(&name)),
            }
        }
        if self.family.untraced_forks > 0 {
            self.obstacles.push(Obstacle::new(
                format!("{} could not be traced", count(self.family.untraced_forks, "forked process")),
                "a forked process needs two free descriptors, and must be able to reach heapcheck's scratch folder",
            ));
        }
    }

    fn conclude(mut self, name: &str, program: &str) -> Check {
        self.account_for_untraced();
        let (pid, status) = (self.family.first.pid(), self.family.first.status());
        self.processes.sort_by_key(|(order, process)| (process.pid != pid, *order));
        let mut processes: Vec<Process> =
            self.processes.into_iter().map(|(_, process)| process).collect();
        if processes.first().is_none_or(|first| first.pid != pid) {
            processes.insert(
                0,
                Process {
                    name: program.to_owned(),
                    pid,
                    exit: None,
                    growth: None,
                    live: None,
                    sites: Vec::new(),
                },
            );
            self.obstacles.push(executable::untraced(program));
        }
        for process in &mut processes {
            process.exit = self.family.status_of(process.pid).map(exit_code).or(process.exit);
        }
        if let Some(status) =
            status.filter(|status| !status.success() && interrupt::check().is_ok())
        {
            self.obstacles.push(Obstacle::new(
                format!("`{program}` {}", describe_end(status)),
                "the figures are those at that moment; make it succeed to get a pass",
            ));
        }
        if interrupt::check().is_err() {
            self.obstacles.push(Obstacle::new(
                "the run was interrupted",
                "the figures are those at the moment when each process ended",
            ));
        }
        let live: Amount = processes.iter().filter_map(|process| process.live).sum();
        let check = match self.obstacles.into_iter().next() {
            Some(obstacle) => Check::error(name, Kind::Run, obstacle),
            None => Check::new(
                name,
                Kind::Run,
                Verdict::Pass,
                format!("{live} live at the end of {}", count(processes.len(), "process")),
            ),
        };
        Check { iterations: Some(1), processes, notes: self.notes, ..check }
    }
}
