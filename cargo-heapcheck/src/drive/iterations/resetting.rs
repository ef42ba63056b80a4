//! Resets the statics that keep a test from running again.

use super::Repetition;
use crate::check::Obstacle;
use crate::drive::manner::{self, Reset};
use crate::observe::statics::Resetter;

#[derive(Default)]
pub struct Resets {
    wanted: Vec<Reset>,
    resetter: Option<Resetter>,
    /// How many sites the history had at the last look at what the statics hold.
    sites: usize,
}

impl Repetition<'_> {
    pub fn resetting(self, wanted: &[Reset]) -> Self {
        Self { resets: Resets { wanted: wanted.to_vec(), ..Resets::default() }, ..self }
    }

    /// Where that cannot be done the test fails again, and a note says why.
    pub(super) fn reset_statics(&mut self) -> Result<(), Obstacle> {
        if self.resets.wanted.is_empty() || self.gauge.history.iterations == 0 {
            return Ok(());
        }
        if self.gauge.history.sites.len() != self.resets.sites {
            self.scan()?;
            self.forget_bookkeeping();
            self.resets.sites = self.gauge.history.sites.len();
        }
        if let Some(cause) = self.gauge.unscanned.clone().or_else(|| self.write_statics().err()) {
            self.notes.push(format!("its statics could not be reset: {cause}"));
            self.resets.wanted.clear();
        }
        Ok(())
    }

    /// A reset would make lost blocks of what the static holds.
    fn forget_bookkeeping(&mut self) {
        let Some(reach) = self.gauge.reach.clone() else { return };
        for (&site, paths) in &reach.paths {
            let holds = |it: &Reset| paths.iter().any(|path| *path.root == it.variable.name);
            self.resets.wanted.retain(|it| it.is_bookkeeping || !holds(it));
            if self.resets.wanted.iter().any(holds) {
                self.gauge.forget(site);
            }
        }
    }

    fn write_statics(&mut self) -> Result<(), String> {
        let (symbols, resets) = (self.bench.symbols, &mut self.resets);
        let resetter = match &mut resets.resetter {
            Some(resetter) => resetter,
            none => {
                let binary = manner::binary(self.test, symbols).ok_or("its file is gone")?;
                let own = resets.wanted.iter().filter(|it| !it.is_bookkeeping);
                let names = own.filter_map(|it| it.variable.name.rsplit(':').next());
                let names = Vec::from_iter(names.map(|name| format!("`{name}`"))).join(", ");
                if !names.is_empty() {
                    self.notes.push(format!(
                        "these statics of the test were reset before each iteration: {names}"
                    ));
                }
                let opened = Resetter::open(self.process.pid(), &binary, symbols);
                none.insert(opened.map_err(|error| error.to_string())?)
            }
        };
        let written = resets.wanted.iter().try_for_each(|it| resetter.reset(&it.variable));
        written.map_err(|error| error.to_string())
    }
}
