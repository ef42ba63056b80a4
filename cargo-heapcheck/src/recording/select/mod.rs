//! The processes, sites and snapshots of a recording that a filter selects.

mod lives;
mod samples;
mod totals;

use std::cell::{OnceCell, RefCell};
use std::collections::BTreeMap;

use anyhow::{Result, ensure};

pub use self::lives::{ONLY_NOTABLE, Scope};
pub use self::samples::Samples;
use super::END_SNAPSHOT;
use super::file::{Damage, Recording};
use super::filter::Filter;
use super::life::{SiteRow, Time, Totals};
use super::process::Process;
use super::stacks::{Frames, Location, Locations};
use crate::model::error::usage;
use crate::model::snapshot::LAST_SNAPSHOT;

const MOST_NAMES_SHOWN: usize = 12;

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
                fault.as_ref().inspect(|fault| {
                    self.note(&format!("the record of `{name}` (pid {pid}) is incomplete: {fault}"))
                });
                self.processes
                    .insert(id, Process { id, check, name, pid, started, ended, exit, fault });
            }
        }
        match &self.filter.process {
            Some(wanted) if self.processes.is_empty() => Err(usage(format!(
                "no process is `{wanted}`\nhelp: the view `processes` lists them"
            ))),
            _ => Ok(()),
        }
    }

    /// Tells whether `--stack` selects the stack that ends in a frame.
    fn stack_filter(&self) -> Result<impl Fn(u32) -> bool + use<>> {
        let mentions = match &self.filter.stack {
            Some(text) => Some(self.frames()?.mentioning(&self.locations, text)),
            None => None,
        };
        Ok(move |frame: u32| {
            mentions.as_ref().is_none_or(|it| it.get(frame as usize) == Some(&true))
        })
    }

    fn read_sites(&mut self) -> Result<()> {
        let is_wanted = self.stack_filter()?;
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
                && is_wanted(frame)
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
        let rows: Vec<(u32, u32, Time)> =
            self.recording.all("SELECT process, id, time FROM snapshots WHERE name = ?", [name])?;
        let selected =
            rows.into_iter().filter(|(process, ..)| self.processes.contains_key(process));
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
}
