//! Goes through the selected allocations, one row at a time.

use std::collections::BTreeMap;

use anyhow::Result;

use super::{Moment, Selection};
use crate::recording::life::{Life, State, seconds};

/// A condition that leaves so few rows that their earlier states are looked up one by one.
pub const ONLY_NOTABLE: &str = "id IN notable";

/// Which allocations to go through, before the filter has its say.
#[derive(Clone, Copy, Default)]
pub struct Scope<'a> {
    /// In SQL, over the columns of `allocations`.
    pub condition: &'a str,
    /// By process.
    pub snapshot: Option<&'a BTreeMap<u32, Moment>>,
}

impl Selection<'_> {
    /// Gives each allocation that is recorded singly, with its earlier states. In a snapshot or a
    /// live window, its site, address and size are those that it had then.
    pub fn each_life(
        &self,
        scope: Scope,
        mut visit: impl FnMut(&Life, &[State]) -> Result<()>,
    ) -> Result<()> {
        let mut states = self
            .recording
            .file
            .prepare("SELECT * FROM earlier_states ORDER BY allocation, since")?;
        let state = |row: &rusqlite::Row| {
            let (id, since, until, site, address, size): (u64, _, _, _, _, _) = row.try_into()?;
            Ok((id, State { since, until, site, address, size }))
        };
        let (mut states, mut earlier) = (states.query_map([], state)?.peekable(), Vec::new());
        let query =
            format!("SELECT * FROM allocations WHERE {} ORDER BY id", self.condition(scope));
        self.recording.each(&query, [], |row| {
            let (id, site, address, size, allocated, lifespan, is_freed, weight, reallocations) =
                row.try_into()?;
            let life = Life {
                id,
                site,
                address,
                size,
                allocated,
                lifespan,
                is_freed,
                weight,
                reallocations,
            };
            earlier.clear();
            if reallocations > 0 && scope.condition.starts_with(ONLY_NOTABLE) {
                let query = "SELECT * FROM earlier_states WHERE allocation = ? ORDER BY since";
                self.recording.each(query, [id], |row| {
                    earlier.push(state(row)?.1);
                    Ok(())
                })?;
            } else if reallocations > 0 {
                while let Some(next) =
                    states.next_if(|next| !matches!(next, Ok((of, _)) if *of > id))
                {
                    earlier.extend(Some(next?).filter(|(of, _)| *of == id).map(|(_, state)| state));
                }
            }
            self.admit(life, &earlier, scope)?.map_or(Ok(()), |life| visit(&life, &earlier))
        })
    }

    /// What SQLite can rule out faster than a row is fetched.
    fn condition(&self, scope: Scope) -> String {
        let (filter, number) = (self.filter, |value: &u64| (*value).min(i64::MAX as u64));
        let mut terms =
            vec![if scope.condition.is_empty() { "1" } else { scope.condition }.to_owned()];
        let mut bound = |term: &str, value: Option<u64>| {
            terms.extend(value.map(|it| format!("{term} {}", number(&it))))
        };
        let times =
            || scope.snapshot.into_iter().flat_map(|it| it.values().map(|moment| moment.time));
        bound("lifespan >=", filter.min_lifespan);
        bound("lifespan <=", filter.max_lifespan);
        bound("allocated >=", filter.allocated_from);
        bound(
            "allocated <=",
            [filter.allocated_to, filter.live_to, times().max()].into_iter().flatten().min(),
        );
        bound("NOT is_freed OR allocated + lifespan >=", filter.live_from.max(times().min()));
        bound(
            "reallocations OR size >=",
            filter.min_size.map(|it| it.0).filter(|_| filter.align.is_none()),
        );
        bound("reallocations OR size <=", filter.max_size.map(|it| it.0));
        format!("({})", terms.join(") AND ("))
    }

    #[inline]
    fn admit(&self, mut life: Life, earlier: &[State], scope: Scope) -> Result<Option<Life>> {
        let mut time = self.filter.live_to;
        if let Some(snapshot) = scope.snapshot {
            time = snapshot.get(&self.site(life.site)?.process).map(|moment| moment.time);
            if !time
                .is_some_and(|time| life.allocated <= time && (time < life.end() || !life.is_freed))
            {
                return Ok(None);
            }
        }
        if let Some(state) = time.and_then(|time| earlier.iter().find(|state| time < state.until)) {
            (life.site, life.address, life.size) = (state.site, state.address, state.size);
        }
        let aligned = self.filter.aligned(life.size);
        life.weight += (aligned - life.size) as f64 * seconds(life.lifespan);
        life.size = aligned;
        Ok((self.site(life.site)?.is_selected && self.filter.admits(&life)).then_some(life))
    }

    /// As [`Self::each_life`], within the filter's snapshot if it names one.
    pub fn each_selected(
        &self,
        condition: &str,
        visit: impl FnMut(&Life, &[State]) -> Result<()>,
    ) -> Result<()> {
        let snapshot = self.snapshot(self.filter.snapshot.as_deref())?;
        self.each_life(Scope { condition, snapshot: snapshot.as_ref() }, visit)
    }
}
