//! Resets the statics that keep a test from running again.

use super::Repetition;
use crate::drive::manner;
use crate::model::error::MeasureError;
use crate::observe::statics::{Resetter, Static};

#[derive(Default)]
pub struct Resets {
    wanted: Vec<Static>,
    resetter: Option<Resetter>,
    /// How many sites the history had at the last look at what the statics hold.
    sites: Option<usize>,
}

impl Repetition<'_> {
    pub fn resetting(self, wanted: Vec<Static>) -> Self {
        Self { resets: Resets { wanted, ..Resets::default() }, ..self }
    }

    /// Where that cannot be done the test fails again, and a note says why.
    pub(super) fn reset_statics(&mut self) -> Result<(), MeasureError> {
        if self.resets.wanted.is_empty() || self.gauge.history.iterations == 0 {
            return Ok(());
        }
        if self.resets.sites != Some(self.gauge.history.sites.len()) {
            self.resets.sites = Some(self.gauge.history.sites.len());
            self.scan()?;
            self.spare_holders();
        }
        if let Some(cause) = self.gauge.unscanned.clone().or_else(|| self.write_statics().err()) {
            self.notes.push(format!("its statics could not be reset: {cause}"));
            self.resets.wanted.clear();
        }
        Ok(())
    }

    /// A reset would make lost blocks of what a static points to, which matters if those count.
    fn spare_holders(&mut self) {
        let paths = self.gauge.reach.iter().flat_map(|reach| &reach.paths);
        for (_, paths) in paths.filter(|&(&site, _)| self.gauge.is_counted(site)) {
            for path in paths.iter().filter(|path| path.through.is_empty()) {
                self.resets.wanted.retain(|it| *path.root != it.name);
            }
        }
    }

    fn write_statics(&mut self) -> Result<(), String> {
        let (symbols, resets) = (self.bench.symbols, &mut self.resets);
        let resetter = match &mut resets.resetter {
            Some(resetter) => resetter,
            none => {
                let binary = manner::binary(self.test, symbols).ok_or("its file is gone")?;
                let opened = Resetter::open(self.process.pid(), &binary, symbols);
                none.insert(opened.map_err(|error| error.to_string())?)
            }
        };
        resets.wanted.iter().try_for_each(|it| resetter.reset(it)).map_err(|it| it.to_string())
    }
}
