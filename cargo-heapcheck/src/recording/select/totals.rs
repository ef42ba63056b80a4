//! Adds up what is selected: from the sums where they can answer, and else from every row.

use anyhow::Result;

use super::{Scope, Selection, Site};
use crate::model::units::{count, duration};
use crate::recording::life::{Short, SiteRow, Totals};

impl Selection<'_> {
    /// Gives the blocks of a snapshot, or else of the live window: a site, a size, and how many.
    pub fn each_size(
        &self,
        snapshot: Option<&str>,
        mut visit: impl FnMut(SiteRow, u64, u64) -> Result<()>,
    ) -> Result<()> {
        let snapshot = self.snapshot(snapshot)?;
        let Some(moments) = snapshot.as_ref().filter(|_| !self.filter.is_about_lives()) else {
            if snapshot.is_none() {
                self.note_short_left_out()?;
            }
            let scope = Scope { snapshot: snapshot.as_ref(), ..Scope::default() };
            return self.each_life(scope, |life, _| visit(life.site, life.size, 1));
        };
        moments.values().try_for_each(|moment| {
            self.recording.each(
                "SELECT site, size, blocks FROM snapshot_sizes WHERE snapshot = ?",
                [moment.snapshot],
                |row| {
                    let (site, size, blocks) = row.try_into()?;
                    let size = self.filter.aligned(size);
                    if self.site(site)?.is_selected && self.filter.sizes().contains(&size) {
                        visit(site, size, blocks)
                    } else {
                        Ok(())
                    }
                },
            )
        })
    }

    /// For each site that has a block in the view's moment, their number and bytes.
    pub fn live_by_site(&self, snapshot: Option<&str>) -> Result<Vec<(&Site, Totals)>> {
        let mut sums = vec![Totals::default(); self.sites.len()];
        self.each_size(snapshot, |site, size, blocks| {
            sums[site as usize - 1].add(Totals {
                allocations: blocks,
                bytes: size.saturating_mul(blocks),
                ..Totals::default()
            });
            Ok(())
        })?;
        Ok(self.with_sites(sums))
    }

    fn with_sites(&self, sums: Vec<Totals>) -> Vec<(&Site, Totals)> {
        self.sites
            .iter()
            .zip(sums)
            .filter(|(site, sum)| site.is_selected && sum.allocations > 0)
            .collect()
    }

    /// For each site, the totals of its allocations, the short ones included.
    pub fn totals_by_site(&self) -> Result<Vec<(&Site, Totals)>> {
        if self.filter.is_about_sites_alone() {
            return Ok(self.with_sites(self.sites.iter().map(|site| site.totals).collect()));
        }
        let (mut sums, mut doubtful) = (vec![Totals::default(); self.sites.len()], 0u64);
        self.each_selected("", |life, _| {
            sums[life.site as usize - 1].add(Totals::of(life));
            Ok(())
        })?;
        for (site, short) in self.shorts()? {
            let mut totals = short.totals;
            if self.filter.align.is_some() {
                let bytes = self.filter.aligned(short.largest).saturating_mul(totals.allocations);
                (totals.weight, totals.bytes) =
                    (totals.weight * bytes as f64 / totals.bytes.max(1) as f64, bytes);
            }
            match self.filter.admits_short(&short) {
                Some(true) => sums[site as usize - 1].add(totals),
                Some(false) => {}
                None => doubtful = doubtful.saturating_add(totals.allocations),
            }
        }
        self.note_left_out(doubtful);
        Ok(self.with_sites(sums))
    }

    fn shorts(&self) -> Result<Vec<(SiteRow, Short)>> {
        let mut shorts = Vec::new();
        self.recording.each("SELECT * FROM short_allocations", [], |row| {
            let (
                site,
                allocations,
                bytes,
                weight,
                longest,
                heaviest,
                smallest,
                largest,
                first_allocated,
                last_freed,
            ) = row.try_into()?;
            let totals = Totals { allocations, bytes, weight, longest };
            let short = Short { totals, heaviest, smallest, largest, first_allocated, last_freed };
            shorts.extend(self.site(site)?.is_selected.then_some((site, short)));
            Ok(())
        })?;
        Ok(shorts)
    }

    /// For a view that has only the allocations which are recorded singly.
    pub fn note_short_left_out(&self) -> Result<()> {
        let possible = self
            .shorts()?
            .into_iter()
            .filter(|(_, short)| self.filter.admits_short(short) != Some(false));
        self.note_left_out(
            possible.fold(0, |sum, (_, short)| sum.saturating_add(short.totals.allocations)),
        );
        Ok(())
    }

    fn note_left_out(&self, allocations: u64) {
        if allocations > 0 {
            let (allocations, threshold) =
                (count(allocations as usize, "allocation"), duration(self.recording.threshold));
            self.note(&format!("this leaves out up to {allocations} shorter than {threshold}, which are recorded only as sums; --record-threshold sets that"));
        }
    }
}
