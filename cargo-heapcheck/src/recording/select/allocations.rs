//! Goes through the selected allocations, one row at a time.

use anyhow::Result;
use rusqlite::Row;

use super::moment::{Moment, MomentParts};
use super::selection::Selection;
use crate::recording::allocation::{Allocation, BlockState};
use crate::recording::schema::seconds;

/// Restricts the allocations that are read, in addition to the filter.
#[derive(Clone, Copy, Default)]
pub struct Scope<'a> {
    /// Whether only those in the table `notable` are read.
    pub only_notable: bool,
    /// An SQL condition on the columns of `allocations`.
    pub condition: Option<&'a str>,
    /// The moment at which they must be live.
    pub moment: Option<&'a MomentParts>,
}

impl Selection<'_> {
    /// Says why a view of single allocations is empty, if the recording is that of a watch.
    pub fn note_missing_rows(&self) {
        if !self.recording.has_rows() {
            self.note("this needs single allocations, and a watch records only snapshots and sums; `overview` and `diff` show what it has kept");
        }
    }

    /// Calls `visit` with each selected allocation that has a row, and with its earlier states.
    ///
    /// At a moment or in a live window, an allocation has the site, address and size that it had then.
    pub fn for_each_allocation(
        &self,
        scope: Scope,
        mut visit: impl FnMut(&Allocation, &[BlockState]) -> Result<()>,
    ) -> Result<()> {
        self.note_missing_rows();
        let states_query = "SELECT * FROM earlier_states ORDER BY allocation, since";
        let mut statement = self.recording.connection.prepare(states_query)?;
        let mut all_states = statement.query_map([], read_state)?.peekable();
        let mut earlier = Vec::new();
        let query =
            format!("SELECT * FROM allocations WHERE {} ORDER BY id", self.sql_condition(scope));
        self.recording.for_each_row(&query, [], |row| {
            let allocation = read_allocation(row)?;
            earlier.clear();
            if allocation.reallocations > 0 && scope.only_notable {
                // These are so few that a look-up for each beats a pass over all states.
                self.look_up_states(allocation.id, &mut earlier)?;
            } else if allocation.reallocations > 0 {
                // Both queries are in the order of the allocations' ids.
                while let Some(next) =
                    all_states.next_if(|next| !matches!(next, Ok((id, _)) if *id > allocation.id))
                {
                    let (id, state) = next?;
                    if id == allocation.id {
                        earlier.push(state);
                    }
                }
            }
            match self.apply_filter(allocation, &earlier, scope)? {
                Some(allocation) => visit(&allocation, &earlier),
                None => Ok(()),
            }
        })
    }

    /// Does as [`Self::for_each_allocation`], within the filter's snapshot if it names one.
    pub fn for_each_selected(
        &self,
        scope: Scope,
        visit: impl FnMut(&Allocation, &[BlockState]) -> Result<()>,
    ) -> Result<()> {
        let named = self.filter.snapshot.as_deref().map(Moment::named);
        let parts = named.map(|moment| self.parts(&moment)).transpose()?;
        self.for_each_allocation(Scope { moment: parts.as_ref(), ..scope }, visit)
    }

    fn look_up_states(&self, allocation: u64, states: &mut Vec<BlockState>) -> Result<()> {
        let query = "SELECT * FROM earlier_states WHERE allocation = ? ORDER BY since";
        self.recording.for_each_row(query, [allocation], |row| {
            let (_, state) = read_state(row)?;
            states.push(state);
            Ok(())
        })
    }

    /// Returns a condition that rules out rows in SQLite, which is faster than fetching them.
    fn sql_condition(&self, scope: Scope) -> String {
        let filter = self.filter;
        let moment_times = || scope.moment.into_iter().flatten().map(|(_, part)| part.time);
        let latest_start =
            [filter.allocated_to, filter.live_to, moment_times().max()].into_iter().flatten().min();
        let earliest_end = filter.live_from.max(moment_times().min());
        // Aligning can raise a smaller size to the least one.
        let min_size = if filter.align.is_none() { filter.min_size } else { None };
        let bounds = [
            ("NOT is_freed OR lifespan >=", filter.min_lifespan),
            ("lifespan <=", filter.max_lifespan),
            ("allocated >=", filter.allocated_from),
            ("allocated <=", latest_start),
            ("NOT is_freed OR allocated + lifespan >=", earliest_end),
            ("reallocations OR size >=", min_size.map(|size| size.0)),
            ("reallocations OR size <=", filter.max_size.map(|size| size.0)),
        ];

        let mut terms = vec![scope.condition.unwrap_or("1").to_owned()];
        if scope.only_notable {
            terms.push("id IN notable".to_owned());
        }
        for (comparison, bound) in bounds {
            if let Some(bound) = bound {
                terms.push(format!("{comparison} {}", bound.min(i64::MAX as u64)));
            }
        }
        format!("({})", terms.join(") AND ("))
    }

    /// Returns the allocation as the filter sees it, or `None` if it is not selected.
    #[inline]
    fn apply_filter(
        &self,
        mut allocation: Allocation,
        earlier: &[BlockState],
        scope: Scope,
    ) -> Result<Option<Allocation>> {
        if !allocation.is_freed && !self.recording.is_complete {
            // The row of a block that is still live was written some time ago.
            let now = self.end_of(self.site(allocation.site)?.process);
            let since = now.saturating_sub(allocation.end());
            allocation.lifespan += since;
            allocation.weight += allocation.size as f64 * seconds(since);
        }
        let mut seen_at = self.filter.live_to;
        if let Some(parts) = scope.moment {
            let Some(part) = parts.get(&self.site(allocation.site)?.process) else {
                return Ok(None);
            };
            let is_live = allocation.allocated <= part.time
                && (part.time < allocation.end() || !allocation.is_freed);
            if !is_live {
                return Ok(None);
            }
            seen_at = Some(part.time);
        }
        if let Some(time) = seen_at
            && let Some(state) = earlier.iter().find(|state| time < state.until)
        {
            allocation.site = state.site;
            allocation.address = state.address;
            allocation.size = state.size;
        }
        let aligned = self.filter.aligned(allocation.size);
        allocation.weight += (aligned - allocation.size) as f64 * seconds(allocation.lifespan);
        allocation.size = aligned;
        let is_selected =
            self.site(allocation.site)?.is_selected && self.filter.matches(&allocation);
        Ok(is_selected.then_some(allocation))
    }
}

#[inline]
fn read_allocation(row: &Row) -> rusqlite::Result<Allocation> {
    let (id, site, address, size, allocated, lifespan, is_freed, weight, reallocations) =
        row.try_into()?;
    Ok(Allocation { id, site, address, size, allocated, lifespan, is_freed, weight, reallocations })
}

/// Reads a row of `earlier_states`, and returns it with the id of its allocation.
fn read_state(row: &Row) -> rusqlite::Result<(u64, BlockState)> {
    let (allocation, since, until, site, address, size) = row.try_into()?;
    Ok((allocation, BlockState { since, until, site, address, size }))
}
