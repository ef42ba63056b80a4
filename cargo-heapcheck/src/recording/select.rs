//! Reads what a filter selects: from the sums where they can answer, and else from every row.

use std::cell::{OnceCell, RefCell};
use std::collections::BTreeMap;

use anyhow::{Result, ensure};

use super::file::{Damage, Recording};
use super::filter::Filter;
use super::life::{Life, Short, SiteRow, State, Time, Totals, seconds};
use super::stacks::{Frames, Location, Locations};
use super::{END_SNAPSHOT, LAST_SNAPSHOT};
use crate::quantity::{count, duration};
use crate::status::usage;

/// A condition that leaves so few rows that their earlier states are looked up one by one.
pub const ONLY_NOTABLE: &str = "id IN notable";

const MOST_NAMES_SHOWN: usize = 12;

pub struct Process {
    pub check: String,
    pub name: String,
    pub pid: u32,
    pub started: Time,
    pub ended: Option<Time>,
    pub exit: Option<i32>,
}

pub struct Site {
    pub process: u32,
    pub frame: u32,
    lead: u32,
    pub type_name: std::rc::Rc<str>,
    totals: Totals,
    pub is_selected: bool,
}

/// One process's part of a snapshot.
pub struct Moment {
    pub snapshot: u32,
    pub time: Time,
}

/// Which allocations to go through, before the filter has its say.
#[derive(Clone, Copy, Default)]
pub struct Scope<'a> {
    /// In SQL, over the columns of `allocations`.
    pub condition: &'a str,
    /// By process.
    pub snapshot: Option<&'a BTreeMap<u32, Moment>>,
}

pub struct Selection<'a> {
    pub recording: &'a Recording,
    pub filter: &'a Filter,
    /// Those that are selected, by their rows.
    pub processes: BTreeMap<u32, Process>,
    sites: Vec<Site>,
    pub locations: Locations,
    frames: OnceCell<Frames>,
    /// What a reader should know of the figures.
    pub notes: RefCell<Vec<String>>,
}

impl<'a> Selection<'a> {
    pub fn new(recording: &'a Recording, filter: &'a Filter) -> Result<Self> {
        if let Some(contradiction) = filter.contradiction() {
            return Err(usage(format!("{contradiction}\nhelp: swap them, or leave one out")));
        }
        let (processes, sites, frames, notes) = Default::default();
        let mut selection = Self {
            recording,
            filter,
            processes,
            sites,
            locations: Locations::read(recording)?,
            frames,
            notes,
        };
        if !recording.is_complete {
            selection.note("the recording is still being made, or its command was killed: of the blocks that were live last, it has only sums, as `end`");
        }
        selection.read_processes()?;
        selection.read_sites()?;
        Ok(selection)
    }

    pub fn note(&self, note: &str) {
        let mut notes = self.notes.borrow_mut();
        if notes.iter().all(|known| known != note) {
            notes.push(note.to_owned());
        }
    }

    fn read_processes(&mut self) -> Result<()> {
        let query = "SELECT id, check_name, name, pid, started, ended, exit, fault FROM processes";
        for (id, check, name, pid, started, ended, exit, fault) in
            self.recording.all::<(_, String, String, u32, _, _, _, Option<String>)>(query, [])?
        {
            let is_wanted = |wanted: &str| {
                wanted.parse().map_or_else(
                    |_| name.contains(wanted) || check.contains(wanted),
                    |it: u32| it == pid,
                )
            };
            if self.filter.process.as_deref().is_none_or(is_wanted) {
                fault.inspect(|fault| {
                    self.note(&format!("the record of `{name}` (pid {pid}) is incomplete: {fault}"))
                });
                self.processes.insert(id, Process { check, name, pid, started, ended, exit });
            }
        }
        match &self.filter.process {
            Some(wanted) if self.processes.is_empty() => Err(usage(format!(
                "no process is `{wanted}`\nhelp: the view `processes` lists them"
            ))),
            _ => Ok(()),
        }
    }

    fn read_sites(&mut self) -> Result<()> {
        let mentions = match &self.filter.stack {
            Some(text) => Some(self.frames()?.mentioning(&self.locations, text)),
            None => None,
        };
        let (mut sites, mut names) =
            (Vec::new(), rustc_hash::FxHashSet::<std::rc::Rc<str>>::default());
        let query = "SELECT id, process, coalesce(frame, 0), coalesce(lead, 0), allocations, bytes, weight, longest, type FROM sites ORDER BY id";
        self.recording.each(query, [], |row| {
            let (id, process, frame, lead, allocations, bytes, weight, longest): (
                usize,
                u32,
                u32,
                _,
                _,
                _,
                _,
                _,
            ) = row.try_into()?;
            ensure!(id == sites.len() + 1, Damage("sites"));
            let name = row.get_ref(8)?.as_str().unwrap_or_default();
            let type_name = names.get(name).cloned().unwrap_or_else(|| name.into());
            names.insert(type_name.clone());
            let is_selected = self.processes.contains_key(&process)
                && mentions.as_ref().is_none_or(|it| it.get(frame as usize) == Some(&true))
                && self.filter.type_name.as_deref().is_none_or(|wanted| wanted == name);
            sites.push(Site {
                process,
                frame,
                lead,
                type_name,
                totals: Totals { allocations, bytes, weight, longest },
                is_selected,
            });
            Ok(())
        })?;
        self.sites = sites;
        Ok(())
    }

    pub fn frames(&self) -> Result<&Frames> {
        if self.frames.get().is_none() {
            let _ = self.frames.set(Frames::read(self.recording, &self.locations)?);
        }
        Ok(self.frames.get().ok_or(Damage("frames"))?)
    }

    #[inline]
    pub fn site(&self, row: SiteRow) -> Result<&Site> {
        Ok(self.sites.get((row as usize).wrapping_sub(1)).ok_or(Damage("sites"))?)
    }

    pub fn lead(&self, site: &Site) -> Option<&Location> {
        self.locations.get(site.lead)
    }

    /// Innermost first, and without the runtime's frames unless they are asked for.
    pub fn stack(&self, site: &Site) -> Result<Vec<Location>> {
        let mut stack = self.locations.stack(self.recording, site.frame)?;
        let is_shown = |it: &Location| it.is_shown(self.filter.all_frames);
        if stack.iter().any(is_shown) {
            stack.retain(is_shown);
        }
        Ok(stack)
    }

    /// The snapshot that views of one moment show. With a live window they show that, and none.
    pub fn snapshot_name(&self) -> Result<Option<&str>> {
        Ok(match &self.filter.snapshot {
            Some(name) => Some(name),
            None if self.filter.has_live_window() => None,
            None if self.moments(LAST_SNAPSHOT)?.is_empty() => Some(END_SNAPSHOT),
            None => Some(LAST_SNAPSHOT),
        })
    }

    pub fn moments(&self, name: &str) -> Result<BTreeMap<u32, Moment>> {
        let rows: std::vec::IntoIter<(u32, u32, Time)> = self
            .recording
            .all("SELECT process, id, time FROM snapshots WHERE name = ?", [name])?
            .into_iter();
        let selected = rows.filter(|(process, ..)| self.processes.contains_key(process));
        Ok(selected.map(|(process, snapshot, time)| (process, Moment { snapshot, time })).collect())
    }

    pub fn snapshot(&self, name: Option<&str>) -> Result<Option<BTreeMap<u32, Moment>>> {
        let Some(name) = name else { return Ok(None) };
        let moments = self.moments(name)?;
        if moments.is_empty() && name != END_SNAPSHOT {
            let names: Vec<(String,)> = self.recording.all(
                "SELECT name FROM snapshots GROUP BY name ORDER BY min(time) LIMIT ?",
                [MOST_NAMES_SHOWN],
            )?;
            let names = Vec::from_iter(names.iter().map(|(name,)| format!("`{name}`")));
            let among = if self.filter.process.is_some() { " of that process" } else { "" };
            return Err(usage(format!(
                "there is no snapshot `{name}`{among}\nhelp: the snapshots are {}",
                names.join(", ")
            )));
        }
        Ok(Some(moments))
    }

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

    /// The same, within the filter's snapshot if it names one.
    pub fn each_selected(
        &self,
        condition: &str,
        visit: impl FnMut(&Life, &[State]) -> Result<()>,
    ) -> Result<()> {
        let snapshot = self.snapshot(self.filter.snapshot.as_deref())?;
        self.each_life(Scope { condition, snapshot: snapshot.as_ref() }, visit)
    }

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
