//! Adds up what is selected, from the stored sums where they suffice and otherwise from every row.

use anyhow::Result;

use super::allocations::Scope;
use super::moment::MomentParts;
use super::selection::{RecordedSite, Selection};
use crate::model::units::{count, duration};
use crate::recording::allocation::{ShortAllocations, Totals};
use crate::recording::filter::Coverage;
use crate::recording::schema::SiteRowId;

impl Selection<'_> {
    /// Goes through the blocks that are live at a moment. `visit` gets a site, a size, and a number
    /// of blocks that have them.
    pub fn for_each_size(
        &self,
        parts: &MomentParts,
        mut visit: impl FnMut(SiteRowId, u64, u64) -> Result<()>,
    ) -> Result<()> {
        if parts.values().any(|part| part.snapshot.is_none()) {
            self.note_short_left_out()?;
        } else if self.can_use_sums_of(parts) {
            return self.for_each_stored_size(parts, visit);
        }
        let scope = Scope { moment: Some(parts), ..Scope::default() };
        self.for_each_allocation(scope, |allocation, _| visit(allocation.site, allocation.size, 1))
    }

    /// Tells whether the filter's times leave out none of the blocks of a moment.
    pub fn can_use_sums_of(&self, parts: &MomentParts) -> bool {
        let is_in_window =
            parts.values().all(|part| self.filter.live_window().contains(&part.time));
        (is_in_window || !self.recording.has_rows())
            && !self.filter.without_live_window().depends_on_times()
    }

    fn for_each_stored_size(
        &self,
        parts: &MomentParts,
        mut visit: impl FnMut(SiteRowId, u64, u64) -> Result<()>,
    ) -> Result<()> {
        let query = "SELECT site, size, blocks FROM snapshot_sizes WHERE snapshot = ?";
        for part in parts.values() {
            self.recording.for_each_row(query, [part.snapshot], |row| {
                let (site, size, blocks) = row.try_into()?;
                let size = self.filter.aligned(size);
                if self.site(site)?.is_selected && self.filter.sizes().contains(&size) {
                    visit(site, size, blocks)?;
                }
                Ok(())
            })?;
        }
        Ok(())
    }

    /// Returns the number and the bytes of each site's blocks at a moment.
    pub fn live_by_site(&self, parts: &MomentParts) -> Result<Vec<(&RecordedSite, Totals)>> {
        let mut sums = vec![Totals::default(); self.sites.len()];
        self.for_each_size(parts, |site, size, blocks| {
            sums[site as usize - 1].add(Totals::of_blocks(size, blocks));
            Ok(())
        })?;
        Ok(self.with_sites(sums))
    }

    /// Returns the number and the bytes of all selected blocks in a snapshot.
    pub fn live_total(&self, snapshot: &str) -> Result<Totals> {
        let sites = self.live_by_site(&self.snapshot_parts(snapshot)?)?;
        Ok(sites.into_iter().map(|(_, totals)| totals).sum())
    }

    /// Pairs the sums with their sites, and leaves out those that are empty or not selected.
    fn with_sites(&self, sums: Vec<Totals>) -> Vec<(&RecordedSite, Totals)> {
        self.sites
            .iter()
            .zip(sums)
            .filter(|(site, sum)| site.is_selected && sum.allocations > 0)
            .collect()
    }

    /// Returns the totals of each site's allocations, the short ones included.
    pub fn totals_by_site(&self) -> Result<Vec<(&RecordedSite, Totals)>> {
        if self.filter.selects_whole_sites() {
            return Ok(self.with_sites(self.sites.iter().map(|site| site.totals).collect()));
        }
        let mut sums = vec![Totals::default(); self.sites.len()];
        self.for_each_selected(Scope::default(), |allocation, _| {
            sums[allocation.site as usize - 1].add(Totals::of(allocation));
            Ok(())
        })?;
        let mut left_out = 0u64;
        for (site, short) in self.short_allocations()? {
            match self.filter.coverage(&short) {
                Coverage::All => sums[site as usize - 1].add(self.aligned_totals(&short)),
                Coverage::Nothing => {}
                Coverage::Unknown => left_out = left_out.saturating_add(short.totals.allocations),
            }
        }
        self.note_left_out(left_out);
        Ok(self.with_sites(sums))
    }

    /// Applies `--align` to short allocations that all have the same aligned size.
    fn aligned_totals(&self, short: &ShortAllocations) -> Totals {
        let totals = short.totals;
        if self.filter.align.is_none() {
            return totals;
        }
        let bytes = self.filter.aligned(short.largest).saturating_mul(totals.allocations);
        let weight = totals.weight * bytes as f64 / totals.bytes.max(1) as f64;
        Totals { bytes, weight, ..totals }
    }

    fn short_allocations(&self) -> Result<Vec<(SiteRowId, ShortAllocations)>> {
        let mut selected = Vec::new();
        self.recording.for_each_row("SELECT * FROM short_allocations", [], |row| {
            let site = row.get(0)?;
            let short = ShortAllocations {
                totals: Totals {
                    allocations: row.get(1)?,
                    bytes: row.get(2)?,
                    weight: row.get(3)?,
                    longest: row.get(4)?,
                },
                heaviest: row.get(5)?,
                smallest: row.get(6)?,
                largest: row.get(7)?,
                first_allocated: row.get(8)?,
                last_freed: row.get(9)?,
            };
            if self.site(site)?.is_selected {
                selected.push((site, short));
            }
            Ok(())
        })?;
        Ok(selected)
    }

    /// Notes how many short allocations may be missing from a view that reads only single rows.
    pub fn note_short_left_out(&self) -> Result<()> {
        let mut left_out = 0u64;
        for (_, short) in self.short_allocations()? {
            if self.filter.coverage(&short) != Coverage::Nothing {
                left_out = left_out.saturating_add(short.totals.allocations);
            }
        }
        self.note_left_out(left_out);
        Ok(())
    }

    fn note_left_out(&self, allocations: u64) {
        if allocations > 0 && self.recording.has_rows() {
            let allocations = count(allocations as usize, "allocation");
            let threshold = duration(self.recording.threshold);
            self.note(&format!("this leaves out up to {allocations} shorter than {threshold}, which are recorded only as sums; --record-threshold sets that"));
        }
    }
}
