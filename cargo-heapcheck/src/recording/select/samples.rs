//! The stacks of a probe's recording, which has those in place of allocations.

use anyhow::Result;

use super::Selection;

pub struct Samples {
    /// What the probe has counted, in the plural.
    pub unit: String,
    /// Each selected stack's frame, and its count.
    pub counts: Vec<(u32, u64)>,
}

impl Selection<'_> {
    /// `None` for the recording of a heap.
    pub fn samples(&self) -> Result<Option<Samples>> {
        let rows: Vec<(u32, String, u64)> =
            self.recording.all("SELECT coalesce(frame, 0), unit, count FROM samples", [])?;
        let Some((_, unit, _)) = rows.first() else { return Ok(None) };
        let is_wanted = self.stack_filter()?;
        let counts = rows.iter().filter(|it| is_wanted(it.0)).map(|it| (it.0, it.2)).collect();
        Ok(Some(Samples { unit: unit.clone(), counts }))
    }
}
