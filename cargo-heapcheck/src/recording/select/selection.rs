//! Finds the processes, sites and snapshots that a filter selects.

use std::cell::{OnceCell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;

use anyhow::{Result, ensure};
use rustc_hash::FxHashSet;

use crate::model::error::usage;
use crate::model::table::Location;
use crate::recording::allocation::Totals;
use crate::recording::file::{self, MissingRow, RecordingReader};
use crate::recording::filter::Filter;
use crate::recording::schema::{ProcessRow, SiteRowId, Time};
use crate::recording::stacks::{Frames, Locations};

/// A row of the table `sites`.
pub struct RecordedSite {
    pub id: SiteRowId,
    pub process: u32,
    /// The id of the innermost frame of its stack.
    pub frame: u32,
    /// The id of the innermost location that is in the user's own code.
    lead: u32,
    pub type_name: Rc<str>,
    pub(super) totals: Totals,
    pub is_selected: bool,
}

/// A recording as seen through a filter.
pub struct Selection<'a> {
    pub recording: &'a RecordingReader,
    pub filter: &'a Filter,
    /// The selected processes, by their ids.
    pub processes: BTreeMap<u32, ProcessRow>,
    /// All sites, selected or not, in the order of their ids.
    pub(super) sites: Vec<RecordedSite>,
    pub locations: Locations,
    frames: OnceCell<Frames>,
    notes: RefCell<Vec<String>>,
}

/// Calls `read` with what the filter selects. Returns its result, and the notes that were added.
pub fn with_selection<T>(
    recording: &RecordingReader,
    filter: &Filter,
    read: impl FnOnce(&Selection) -> Result<T>,
) -> Result<(T, Vec<String>)> {
    let explain = |error| file::explain_damage(error, &recording.path);
    let selection = Selection::new(recording, filter).map_err(explain)?;
    let result = read(&selection).map_err(explain)?;
    Ok((result, selection.notes.into_inner()))
}

impl<'a> Selection<'a> {
    fn new(recording: &'a RecordingReader, filter: &'a Filter) -> Result<Self> {
        if let Some(contradiction) = filter.contradiction() {
            return Err(usage(format!("{contradiction}\nhelp: swap them, or leave one out")));
        }
        let mut selection = Self {
            recording,
            filter,
            processes: BTreeMap::new(),
            sites: Vec::new(),
            locations: Locations::read(recording)?,
            frames: OnceCell::new(),
            notes: RefCell::default(),
        };
        if !recording.is_complete {
            selection.note("the recording is still being made, or its command was killed: `end` is what was live last, and `lifespans`, `weights` and the lists of single blocks may lack some of that");
        }
        selection.processes = selection.read_processes()?;
        selection.sites = selection.read_sites()?;
        Ok(selection)
    }

    /// Adds a caveat for the reader of the figures, unless it has been added before.
    pub fn note(&self, note: &str) {
        let mut notes = self.notes.borrow_mut();
        if notes.iter().all(|known| known != note) {
            notes.push(note.to_owned());
        }
    }

    fn read_processes(&self) -> Result<BTreeMap<u32, ProcessRow>> {
        let wanted = self.filter.process.as_deref();
        let query = "SELECT id, check_name, name, pid, started, ended, exit, fault FROM processes";
        let mut processes = BTreeMap::new();
        for (id, check, name, pid, started, ended, exit, fault) in self.recording.rows(query, [])? {
            let process = ProcessRow { id, check, name, pid, started, ended, exit, fault };
            if wanted.is_some_and(|wanted| !is_named(&process, wanted)) {
                continue;
            }
            if let Some(fault) = &process.fault {
                self.note(&format!(
                    "the record of `{}` (pid {pid}) is incomplete: {fault}",
                    process.name
                ));
            }
            processes.insert(id, process);
        }
        if let Some(wanted) = wanted
            && processes.is_empty()
        {
            return Err(usage(format!(
                "no process is `{wanted}`\nhelp: the view `processes` lists them"
            )));
        }
        Ok(processes)
    }

    /// Returns a function that tells whether `--stack` selects the stack that ends in a frame.
    pub(super) fn stack_filter(&self) -> Result<impl Fn(u32) -> bool + use<>> {
        let matches_by_frame = match &self.filter.stack {
            Some(text) => Some(self.frames()?.mentioning(&self.locations, text)),
            None => None,
        };
        Ok(move |frame: u32| match &matches_by_frame {
            Some(matches) => matches.get(frame as usize).copied().unwrap_or(false),
            None => true,
        })
    }

    fn read_sites(&self) -> Result<Vec<RecordedSite>> {
        let is_wanted_stack = self.stack_filter()?;
        let mut sites = Vec::new();
        let mut type_names = FxHashSet::<Rc<str>>::default();
        let query = "SELECT id, process, coalesce(frame, 0), coalesce(lead, 0), allocations, bytes, weight, longest, type FROM sites ORDER BY id";
        self.recording.for_each_row(query, [], |row| {
            let (id, process, frame, lead, allocations, bytes, weight, longest): (
                SiteRowId,
                _,
                _,
                _,
                _,
                _,
                _,
                _,
            ) = row.try_into()?;
            ensure!(id as usize == sites.len() + 1, MissingRow("sites"));
            let name = row.get_ref(8)?.as_str().unwrap_or_default();
            let type_name = type_names.get(name).cloned().unwrap_or_else(|| name.into());
            type_names.insert(type_name.clone());
            let is_selected = self.processes.contains_key(&process) && is_wanted_stack(frame);
            let totals = Totals { allocations, bytes, weight, longest };
            sites.push(RecordedSite { id, process, frame, lead, type_name, totals, is_selected });
            Ok(())
        })?;
        if let Some(wanted) = self.filter.type_name.as_deref() {
            // A whole name selects that type alone, and not also the containers of it.
            let is_whole = type_names.contains(wanted);
            let is_wanted =
                |name: &str| if is_whole { name == wanted } else { name.contains(wanted) };
            if !type_names.iter().any(|name| is_wanted(name)) {
                self.note(&format!("no type has `{wanted}` in its name; without this filter, the view `types` lists them"));
            }
            for site in &mut sites {
                site.is_selected &= is_wanted(&site.type_name);
            }
        }
        Ok(sites)
    }

    /// Returns all frames. They are read at the first call, since most views need none.
    pub fn frames(&self) -> Result<&Frames> {
        if let Some(frames) = self.frames.get() {
            return Ok(frames);
        }
        let frames = Frames::read(self.recording, &self.locations)?;
        Ok(self.frames.get_or_init(|| frames))
    }

    /// Returns all sites, selected or not.
    pub fn sites(&self) -> &[RecordedSite] {
        &self.sites
    }

    #[inline]
    pub fn site(&self, id: SiteRowId) -> Result<&RecordedSite> {
        Ok(self.sites.get((id as usize).wrapping_sub(1)).ok_or(MissingRow("sites"))?)
    }

    /// Returns the innermost location of a site's stack that is in the user's own code.
    pub fn lead(&self, site: &RecordedSite) -> Option<&Location> {
        self.locations.get(site.lead)
    }

    /// Returns a site's stack, innermost frame first. The runtime's frames are left out, unless
    /// they are asked for or there are no others.
    pub fn stack(&self, site: &RecordedSite) -> Result<Vec<Location>> {
        let mut stack = self.locations.stack(self.recording, site.frame)?;
        let is_shown = |location: &Location| location.is_shown(self.filter.all_frames);
        if stack.iter().any(is_shown) {
            stack.retain(is_shown);
        }
        Ok(stack)
    }

    /// Returns the time up to which a process is recorded.
    pub fn end_of(&self, process: u32) -> Time {
        self.processes.get(&process).and_then(|row| row.ended).unwrap_or(self.recording.duration)
    }
}

/// Tells whether the value of `--process` is the process's pid, or a part of its name or its check.
fn is_named(process: &ProcessRow, wanted: &str) -> bool {
    match wanted.parse::<u32>() {
        Ok(pid) => pid == process.pid,
        Err(_) => process.name.contains(wanted) || process.check.contains(wanted),
    }
}
