//! Finds the moment whose live blocks a view shows.

use std::collections::BTreeMap;
use std::fmt;

use anyhow::Result;

use super::selection::Selection;
use crate::model::error::usage;
use crate::model::snapshot::LAST_SNAPSHOT;
use crate::model::units::duration;
use crate::recording::schema::{END_SNAPSHOT, Time};

/// The number of snapshots that the error for an unknown name lists.
const MAX_SUGGESTED_NAMES: usize = 12;

#[derive(Clone, PartialEq, Eq)]
pub enum Moment {
    Snapshot(String),
    Time(Time),
}

impl Moment {
    pub fn named(name: &str) -> Self {
        Self::Snapshot(name.to_owned())
    }
}

impl fmt::Display for Moment {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Snapshot(name) if name == END_SNAPSHOT => out.write_str("at the end"),
            Self::Snapshot(name) => write!(out, "in the snapshot `{name}`"),
            Self::Time(time) => write!(out, "at {}", duration(*time)),
        }
    }
}

/// One process's part of a moment.
pub struct MomentPart {
    /// The id of its row in the table `snapshots`, if it has one.
    pub snapshot: Option<u32>,
    pub time: Time,
}

/// The parts of one moment, by the ids of their processes.
pub type MomentParts = BTreeMap<u32, MomentPart>;

impl Selection<'_> {
    /// Returns the filter's snapshot, or else the end of its live window, or else the latest moment.
    pub fn moment(&self) -> Result<Moment> {
        Ok(match (&self.filter.snapshot, self.filter.live_to) {
            (Some(name), _) => Moment::named(name),
            (None, Some(time)) => self.moment_at(time)?,
            _ if !self.filter.has_live_window() && self.has_snapshot(LAST_SNAPSHOT)? => {
                Moment::named(LAST_SNAPSHOT)
            }
            _ => Moment::named(END_SNAPSHOT),
        })
    }

    /// Returns the moment at a time. In the recording of a watch, that is the nearest snapshot.
    pub fn moment_at(&self, time: Time) -> Result<Moment> {
        let time = time.min(self.processes.keys().map(|&id| self.end_of(id)).max().unwrap_or(0));
        if self.recording.has_rows() {
            return Ok(Moment::Time(time));
        }
        let query = "SELECT process, name FROM snapshots ORDER BY abs(time - ?)";
        let snapshots: Vec<(u32, String)> = self.recording.rows(query, [time])?;
        let nearest = snapshots.iter().find(|(process, _)| self.processes.contains_key(process));
        Ok(Moment::named(nearest.map_or(END_SNAPSHOT, |(_, name)| name)))
    }

    pub fn has_snapshot(&self, name: &str) -> Result<bool> {
        Ok(!self.snapshot_parts(name)?.is_empty())
    }

    /// Returns the selected processes' parts of a snapshot.
    pub fn snapshot_parts(&self, name: &str) -> Result<MomentParts> {
        let query = "SELECT process, id, time FROM snapshots WHERE name = ?";
        let mut parts = MomentParts::new();
        for (process, snapshot, time) in self.recording.rows(query, [name])? {
            if self.processes.contains_key(&process) {
                parts.insert(process, MomentPart { snapshot, time });
            }
        }
        Ok(parts)
    }

    /// Returns the selected processes' parts of a moment. An unknown snapshot is a usage error.
    pub fn parts(&self, moment: &Moment) -> Result<MomentParts> {
        let name = match *moment {
            Moment::Snapshot(ref name) => name,
            Moment::Time(time) => {
                let running = self.processes.keys().filter(|&&id| time <= self.end_of(id));
                return Ok(running.map(|&id| (id, MomentPart { snapshot: None, time })).collect());
            }
        };
        let parts = self.snapshot_parts(name)?;
        if !parts.is_empty() || name == END_SNAPSHOT {
            return Ok(parts);
        }
        let query = "SELECT name FROM snapshots GROUP BY name ORDER BY min(time) LIMIT ?";
        let known: Vec<(String,)> = self.recording.rows(query, [MAX_SUGGESTED_NAMES])?;
        let known: Vec<String> = known.iter().map(|(name,)| format!("`{name}`")).collect();
        let among = if self.filter.process.is_some() { " of that process" } else { "" };
        Err(usage(format!(
            "there is no snapshot `{name}`{among}\nhelp: the snapshots are {}",
            known.join(", ")
        )))
    }
}
