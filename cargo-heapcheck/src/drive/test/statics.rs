//! Resets the statics that keep a test from running again.

use std::sync::Arc;

use crate::drive::tracker::Tracker;
use crate::model::checks::TestCheck;
use crate::model::error::AccessFailure;
use crate::model::loggers;
use crate::model::reach::Path;
use crate::observe::binary::Binary;
use crate::observe::statics::{Resetter, Static};
use crate::observe::symbols::Symbols;

/// Returns the file of a test's binary, if it is still there.
pub fn binary(test: &TestCheck, symbols: &Symbols) -> Option<Arc<Binary>> {
    symbols.binary(&test.binary.launch.path().canonicalize().ok()?)
}

/// Leaves what the global logger holds out of growth. A program sets one, which is never freed, and
/// only the resets make that happen again.
pub fn forget_logger(tracker: &mut Tracker) {
    let Some(reach) = tracker.observed().reach.clone() else { return };
    let is_loggers = |path: &Path| {
        loggers::HOLDERS.contains(&&*path.root)
            && path.pointers.iter().all(|pointer| pointer.kind.can_retain())
    };
    for (&site, _) in reach.paths.iter().filter(|(_, paths)| is_loggers(&paths[0])) {
        tracker.forget(site);
    }
}

pub struct Resets {
    wanted: Vec<Static>,
    resetter: Option<Resetter>,
    /// How many sites the history had at the last look at what the statics hold.
    sites: Option<usize>,
}

impl Resets {
    pub fn new(wanted: Vec<Static>) -> Self {
        Self { wanted, resetter: None, sites: None }
    }

    pub fn is_empty(&self) -> bool {
        self.wanted.is_empty()
    }

    /// Whether the test has new sites, whose blocks the statics may hold.
    pub fn needs_scan(&self, tracker: &Tracker) -> bool {
        self.sites != Some(tracker.history().sites.len())
    }

    /// Leaves out the statics that point to counted blocks, of which a reset would make lost ones.
    pub fn spare_holders(&mut self, tracker: &mut Tracker) {
        self.sites = Some(tracker.history().sites.len());
        let Some(reach) = tracker.observed().reach.clone() else { return };
        for (_, paths) in reach.paths.iter().filter(|&(&site, _)| tracker.is_counted(site)) {
            for path in paths.iter().filter(|path| path.through.is_empty()) {
                self.wanted.retain(|variable| *path.root != variable.name);
            }
        }
    }

    /// Whether the test sets a new global logger in each iteration.
    pub fn replace_logger(&self) -> bool {
        self.wanted.iter().any(|variable| loggers::FLAGS.contains(&variable.name.as_str()))
    }

    /// Puts back what the statics held at the start. After a failure it does not try again.
    pub fn write(
        &mut self,
        test: &TestCheck,
        tracker: &Tracker,
        symbols: &Symbols,
    ) -> Result<(), AccessFailure> {
        let written = match &tracker.measurement.unscanned {
            Some(failure) => Err(failure.clone()),
            None => self
                .write_all(test, tracker.measurement.pid, symbols)
                .map_err(|error| AccessFailure::System { cause: error.to_string() }),
        };
        if written.is_err() {
            self.wanted.clear();
        }
        written
    }

    fn write_all(&mut self, test: &TestCheck, pid: u32, symbols: &Symbols) -> std::io::Result<()> {
        let resetter = match &mut self.resetter {
            Some(resetter) => resetter,
            none => {
                let binary = binary(test, symbols)
                    .ok_or_else(|| std::io::Error::other("its file is gone"))?;
                none.insert(Resetter::open(pid, &binary, symbols)?)
            }
        };
        self.wanted.iter().try_for_each(|variable| resetter.reset(variable))
    }
}
