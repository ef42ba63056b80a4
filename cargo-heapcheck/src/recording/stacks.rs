//! A recording's stacks, and the paths of functions that trees and flame graphs are made of.

use anyhow::{Result, ensure};
use rustc_hash::FxHashMap;
use serde::Serialize;

use super::file::{Damage, Recording};
use crate::model::stack::{Frame, Origin};
use crate::report::style::inert;

#[derive(Clone, Debug, Serialize)]
pub struct Location {
    #[serde(flatten)]
    pub frame: Frame,
    /// The text of its line.
    pub source: Option<String>,
    #[serde(skip)]
    pub offset: u64,
}

impl Location {
    pub fn is_shown(&self, all_frames: bool) -> bool {
        all_frames || !(self.frame.is_runtime() || self.frame.is_allocator())
    }
}

/// Rows count from 1, and 0 is none.
pub struct Locations(Vec<Location>);

impl Locations {
    pub fn read(recording: &Recording) -> Result<Self> {
        let mut locations = Vec::new();
        let query = "SELECT id, function, file, line, module, origin, source, offset FROM locations ORDER BY id";
        recording.each(query, [], |row| {
            let (id, function, file, line, module, origin, source, offset): (
                usize,
                Option<_>,
                _,
                _,
                _,
                String,
                _,
                i64,
            ) = row.try_into()?;
            ensure!(id == locations.len() + 1, Damage("locations"));
            let origin =
                Origin::ALL.into_iter().find(|it| it.name() == origin).unwrap_or(Origin::Library);
            let (address, offset) = (function.is_none().then_some(offset as u64), offset as u64);
            locations.push(Location {
                frame: Frame { function, file, line, module, address, origin, detail: None },
                source,
                offset,
            });
            Ok(())
        })?;
        Ok(Self(locations))
    }

    pub fn get(&self, id: u32) -> Option<&Location> {
        self.0.get((id as usize).checked_sub(1)?)
    }

    pub fn all(&self) -> &[Location] {
        &self.0
    }

    /// One stack, innermost first, without reading all [`Frames`].
    pub fn stack(&self, recording: &Recording, mut frame: u32) -> Result<Vec<Location>> {
        let (mut stack, mut step) = (
            Vec::new(),
            recording
                .file
                .prepare_cached("SELECT coalesce(caller, 0), location FROM frames WHERE id = ?")?,
        );
        while frame != 0 {
            let (caller, location) = step.query_row([frame], |row| <(u32, u32)>::try_from(row))?;
            stack.push(
                self.get(location).filter(|_| caller < frame).ok_or(Damage("locations"))?.clone(),
            );
            frame = caller;
        }
        Ok(stack)
    }
}

/// Each frame's caller and location. The first stands for none.
pub struct Frames(Vec<(u32, u32)>);

impl Frames {
    pub fn read(recording: &Recording, locations: &Locations) -> Result<Self> {
        let mut frames = vec![(0, 0)];
        recording.each(
            "SELECT id, coalesce(caller, 0), location FROM frames ORDER BY id",
            [],
            |row| {
                let (id, caller, location): (u32, u32, u32) = row.try_into()?;
                ensure!(
                    id as usize == frames.len() && caller < id && locations.get(location).is_some(),
                    Damage("frames")
                );
                frames.push((caller, location));
                Ok(())
            },
        )?;
        Ok(Self(frames))
    }

    /// The rows of a stack's locations, innermost first.
    pub fn locations(&self, frame: u32) -> impl Iterator<Item = u32> {
        let get = |frame: u32| self.0.get(frame as usize).filter(|_| frame != 0);
        std::iter::successors(get(frame), move |&&(caller, _)| get(caller))
            .map(|&(_, location)| location)
    }

    /// For each frame, whether it or a caller mentions the text.
    pub fn mentioning(&self, locations: &Locations, text: &str) -> Vec<bool> {
        let is_line = text.rsplit_once(':').is_some_and(|(_, line)| line.parse::<u32>().is_ok());
        let mentions = |Location { frame, .. }: &Location| {
            let texts = [
                Some(frame.name().to_owned()),
                Some(frame.plain_name()),
                frame.place(),
                frame.module.as_deref().map(str::to_owned),
            ];
            texts
                .iter()
                .flatten()
                .any(|it| if is_line { it.ends_with(text) } else { it.contains(text) })
        };
        let (own, mut found) = (Vec::from_iter(locations.all().iter().map(mentions)), vec![false]);
        for &(caller, location) in &self.0[1..] {
            found.push(found[caller as usize] || own[location as usize - 1]);
        }
        found
    }
}

/// Stacks as lists of functions, which are numbered.
pub struct Paths<'a> {
    frames: &'a Frames,
    /// For each location, its function, and whether that is shown.
    functions: Vec<(u32, bool)>,
    /// Each function's name, and one of its locations.
    pub names: Vec<(String, &'a Location)>,
}

impl<'a> Paths<'a> {
    pub fn new(frames: &'a Frames, locations: &'a Locations, all_frames: bool) -> Self {
        let (mut numbers, mut names) = (FxHashMap::default(), Vec::new());
        let function = |location: &'a Location| {
            // A semicolon divides the frames of a folded stack.
            let name = inert(&location.frame.plain_name()).replace(';', ",");
            let number = *numbers.entry(name).or_insert_with_key(|name| {
                names.push((name.clone(), location));
                names.len() as u32 - 1
            });
            (number, location.is_shown(all_frames))
        };
        let functions = locations.all().iter().map(function).collect();
        Self { frames, functions, names }
    }

    /// Innermost first. A function that calls itself, or its own closure, is in it once. A stack that is
    /// all the runtime's has only its innermost.
    pub fn of(&self, frame: u32) -> Vec<u32> {
        let functions =
            || self.frames.locations(frame).map(|location| self.functions[location as usize - 1]);
        let mut path = Vec::from_iter(functions().filter(|it| it.1).map(|it| it.0));
        if path.is_empty() {
            path.extend(functions().map(|it| it.0).next());
        }
        path.dedup();
        path
    }

    pub fn name(&self, function: u32) -> &str {
        &self.names[function as usize].0
    }
}
