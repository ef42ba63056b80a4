//! Reads the stacks of a probe's recording, which has samples in place of allocations.

use anyhow::Result;

use super::selection::Selection;

/// The selected stacks of a probe's recording.
pub struct Samples {
    /// The name of what the probe has counted, in the plural.
    pub unit: String,
    /// The innermost frame of each stack, and the stack's count.
    pub counts: Vec<(u32, u64)>,
}

impl Selection<'_> {
    /// Returns the selected samples, or `None` if this is the recording of a heap.
    pub fn samples(&self) -> Result<Option<Samples>> {
        let query = "SELECT coalesce(frame, 0), unit, count FROM samples";
        let rows: Vec<(u32, String, u64)> = self.recording.rows(query, [])?;
        let Some((_, unit, _)) = rows.first() else { return Ok(None) };
        let is_wanted_stack = self.stack_filter()?;
        let mut counts = Vec::new();
        for &(frame, _, count) in &rows {
            if is_wanted_stack(frame) {
                counts.push((frame, count));
            }
        }
        Ok(Some(Samples { unit: unit.clone(), counts }))
    }
}
