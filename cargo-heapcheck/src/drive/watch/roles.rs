//! Divides the processes of a watch into roles, as a loop does, and gives each role a tracker.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use crate::drive::loops::roles;
use crate::drive::process_tree::TracedProcess;
use crate::drive::session::Context;
use crate::drive::tracker::{self, Tracker};
use crate::model::error::MeasureError;
use crate::model::history::History;
use crate::observe::symbols::module_name;
use crate::os::process;

/// A further process that ends sooner than this serves one request, and is not judged.
const LASTING: Duration = Duration::from_secs(1);

pub struct Roles<'a> {
    context: &'a Context<'a>,
    pub all: Vec<Tracker<'a>>,
    /// The arrival and the program of the first process that is not a shell.
    main: Option<(usize, PathBuf)>,
    /// When each process without a role was first seen, by its arrival.
    newcomers: BTreeMap<usize, Instant>,
}

impl<'a> Roles<'a> {
    pub fn new(context: &'a Context<'a>) -> Self {
        Self { context, all: Vec::new(), main: None, newcomers: BTreeMap::new() }
    }

    pub fn is_main(&self, process: &TracedProcess) -> bool {
        self.main.as_ref().is_some_and(|(arrival, _)| *arrival == process.arrival)
    }

    fn has(&self, process: &TracedProcess) -> bool {
        self.all.iter().any(|tracker| tracker.has_member(process))
    }

    /// Gives a role to each process that has lasted. They have had `samples` samples without one.
    pub fn admit(&mut self, running: &mut [&mut TracedProcess], samples: u32) {
        running.sort_by_key(|process| process.order);
        let has_program = running.iter().any(|process| !process.is_wrapper());
        for process in running.iter().filter(|process| !has_program || !process.is_wrapper()) {
            let is_first =
                self.main.is_none() && (has_program || process.heap.ledger.is_attached());
            if self.has(process) {
                continue;
            }
            let seen = *self.newcomers.entry(process.arrival).or_insert_with(Instant::now);
            if !is_first && seen.elapsed() < LASTING {
                continue;
            }
            self.newcomers.remove(&process.arrival);
            let program = process.heap.ledger.program();
            let program = PathBuf::from(program.to_string_lossy().trim_end_matches(" (deleted)"));
            if is_first {
                self.main = Some((process.arrival, program.clone()));
            }
            let name = match &self.main {
                Some((_, main)) if is_first => name_of_main(process.pid, main),
                Some((_, main)) => roles::name(&module_name(main), main, &program, false),
                None => module_name(&program),
            };
            self.tracker_named(name, process.pid, samples).add_member(process);
        }
    }

    fn tracker_named(&mut self, name: String, pid: u32, samples: u32) -> &mut Tracker<'a> {
        let known = self.all.iter().position(|tracker| tracker.measurement.name == name);
        let index = known.unwrap_or_else(|| {
            let budgets = self.context.policy.settings.budgets.clone();
            let subject =
                tracker::Subject { role: Some(name.clone()), name, pid, budgets, harness: None };
            let mut tracker = Tracker::new(subject, self.context);
            tracker.measurement.observed.history = History::after(samples);
            self.all.push(tracker);
            self.all.len() - 1
        });
        &mut self.all[index]
    }

    /// Takes a process that has ended out of its role.
    pub fn remove(&mut self, process: &mut TracedProcess) -> Result<(), MeasureError> {
        self.newcomers.remove(&process.arrival);
        // A launcher has handed over. The workers of a server keep their role.
        if self.is_main(process) && self.all.len() == 1 {
            self.main = None;
        }
        if let Some(tracker) = self.all.iter_mut().find(|tracker| tracker.has_member(process)) {
            tracker.measurement.exit = process.heap.ledger.exit();
            tracker.remove_member(process, false)?;
        }
        Ok(())
    }

    /// Does `work` for each role, with its processes that are running.
    pub fn each(
        &mut self,
        mut running: Vec<&mut TracedProcess>,
        mut work: impl FnMut(&mut Tracker<'a>, &mut [&mut TracedProcess]) -> Result<(), MeasureError>,
    ) -> Result<(), MeasureError> {
        for tracker in &mut self.all {
            let mut members =
                Vec::from_iter(running.extract_if(.., |process| tracker.has_member(process)));
            work(tracker, &mut members)?;
        }
        Ok(())
    }
}

/// Returns the name that a program was started by, which may be that of a link to its file.
fn name_of_main(pid: u32, program: &Path) -> String {
    let file = module_name(program);
    // The kernel cuts its name for a process short.
    process::name(pid).filter(|name| !file.starts_with(name)).unwrap_or(file)
}
