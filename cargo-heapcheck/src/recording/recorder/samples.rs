//! Writes a probe's stacks to a recording.

use anyhow::Result;
use rustc_hash::FxHashMap;

use super::RecordingWriter;
use super::catalogue::Catalogue;
use crate::model::units::count;
use crate::observe::sites::Call;
use crate::observe::symbols::Symbols;

impl RecordingWriter {
    /// Each stack is innermost first, and has its count. Says what the file holds, and where.
    pub fn record_samples<'a>(
        self,
        symbols: &Symbols,
        unit: &str,
        stacks: impl Iterator<Item = (&'a [Call], u64)>,
    ) -> Result<String> {
        let (mut catalogue, mut known, mut total) =
            (Catalogue::new(symbols), FxHashMap::default(), 0);
        for (calls, number) in stacks {
            let mut caller = None;
            for call in calls.iter().rev() {
                let index = match known.get(&(caller, call)) {
                    Some(&index) => index,
                    None => catalogue.add_call(&self.file, caller, call)?,
                };
                known.insert((caller, call), index);
                caller = Some(index);
            }
            let row = (caller.and_then(|it| catalogue.frame(it)), format!("{unit}s"), number);
            self.file.prepare_cached("INSERT INTO samples VALUES (?, ?, ?)")?.execute(row)?;
            total += number;
        }
        self.finish(&count(total as usize, unit))
    }
}
