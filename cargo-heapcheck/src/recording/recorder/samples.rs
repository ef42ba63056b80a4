//! Writes a probe's stacks to a recording.

use std::collections::hash_map::Entry;

use anyhow::{Context, Result};
use rustc_hash::FxHashMap;

use super::stack_writer::StackWriter;
use super::writer::PendingRecording;
use crate::model::units::count;
use crate::observe::sites::Call;
use crate::observe::symbols::Symbols;

impl PendingRecording {
    /// Writes stacks with their counts, finishes the file, and returns its summary. The calls of a
    /// stack are innermost first, and `unit` names what was counted, in the singular.
    pub fn write_samples<'a>(
        self,
        symbols: &Symbols,
        unit: &str,
        stacks: impl Iterator<Item = (&'a [Call], u64)>,
    ) -> Result<String> {
        let failure = format!("cannot write the recording {}", self.path.display());
        let writer = self.begin().context(failure)?;
        let mut stack_writer = StackWriter::new(symbols);
        let mut call_indices = FxHashMap::default();
        let mut total = 0;
        for (calls, samples) in stacks {
            let mut caller = None;
            for call in calls.iter().rev() {
                let index = match call_indices.entry((caller, call)) {
                    Entry::Occupied(known) => *known.get(),
                    Entry::Vacant(new) => {
                        *new.insert(stack_writer.add_call(&writer.connection, caller, call)?)
                    }
                };
                caller = Some(index);
            }
            let frame = caller.and_then(|innermost| stack_writer.frame_id(innermost));
            writer.execute(
                "INSERT INTO samples VALUES (?, ?, ?)",
                (frame, format!("{unit}s"), samples),
            )?;
            total += samples;
        }
        writer.finish(&count(total as usize, unit))
    }
}
