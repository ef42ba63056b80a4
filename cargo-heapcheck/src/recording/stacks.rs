//! Reads a recording's stacks, and reduces them to the paths of functions that trees are made of.

use anyhow::{Result, ensure};
use rustc_hash::FxHashMap;

use super::file::{MissingRow, RecordingReader};
use crate::model::stack::{Frame, Origin};
use crate::model::table::Location;
use crate::report::style::inert;

/// The id that the queries give in place of a NULL frame. Real ids begin at 1.
const NO_FRAME: u32 = 0;

/// All rows of the table `locations`.
pub struct Locations(Vec<Location>);

impl Locations {
    pub fn read(recording: &RecordingReader) -> Result<Self> {
        let mut locations = Vec::new();
        let query = "SELECT id, function, file, line, module, origin, source, offset FROM locations ORDER BY id";
        recording.for_each_row(query, [], |row| {
            let id: usize = row.get(0)?;
            let location = read_location(row)?;
            ensure!(id == locations.len() + 1, MissingRow("locations"));
            locations.push(location);
            Ok(())
        })?;
        Ok(Self(locations))
    }

    pub fn get(&self, id: u32) -> Option<&Location> {
        self.0.get((id as usize).checked_sub(1)?)
    }

    /// Returns all locations in the order of their ids, which begin at 1.
    pub fn all(&self) -> &[Location] {
        &self.0
    }

    /// Looks up one stack, innermost frame first, without reading all [`Frames`].
    pub fn stack(&self, recording: &RecordingReader, mut frame: u32) -> Result<Vec<Location>> {
        let query = "SELECT coalesce(caller, 0), location FROM frames WHERE id = ?";
        let mut statement = recording.connection.prepare_cached(query)?;
        let mut stack = Vec::new();
        while frame != NO_FRAME {
            let (caller, location): (u32, u32) =
                statement.query_row([frame], |row| row.try_into())?;
            ensure!(caller < frame, MissingRow("locations"));
            stack.push(self.get(location).ok_or(MissingRow("locations"))?.clone());
            frame = caller;
        }
        Ok(stack)
    }
}

fn read_location(row: &rusqlite::Row) -> Result<Location> {
    let function: Option<_> = row.get(1)?;
    let origin_name: String = row.get(5)?;
    let origin = Origin::ALL.into_iter().find(|origin| origin.name() == origin_name);
    let offset = row.get::<_, i64>(7)? as u64;
    let frame = Frame {
        address: if function.is_none() { Some(offset) } else { None },
        function,
        file: row.get(2)?,
        line: row.get(3)?,
        module: row.get(4)?,
        origin: origin.unwrap_or(Origin::Library),
        detail: None,
    };
    Ok(Location { frame, source: row.get(6)?, offset })
}

#[derive(Clone, Copy)]
struct FrameRow {
    caller: u32,
    location: u32,
}

/// All rows of the table `frames`, indexed by their ids. The entry at [`NO_FRAME`] is unused.
pub struct Frames(Vec<FrameRow>);

impl Frames {
    pub fn read(recording: &RecordingReader, locations: &Locations) -> Result<Self> {
        let mut frames = vec![FrameRow { caller: NO_FRAME, location: 0 }];
        let query = "SELECT id, coalesce(caller, 0), location FROM frames ORDER BY id";
        recording.for_each_row(query, [], |row| {
            let (id, caller, location): (u32, u32, u32) = row.try_into()?;
            let is_valid =
                id as usize == frames.len() && caller < id && locations.get(location).is_some();
            ensure!(is_valid, MissingRow("frames"));
            frames.push(FrameRow { caller, location });
            Ok(())
        })?;
        Ok(Self(frames))
    }

    fn get(&self, id: u32) -> Option<FrameRow> {
        if id == NO_FRAME { None } else { self.0.get(id as usize).copied() }
    }

    /// Returns the ids of the locations of the stack that ends in `frame`, innermost first.
    pub fn locations(&self, frame: u32) -> impl Iterator<Item = u32> {
        std::iter::successors(self.get(frame), |row| self.get(row.caller)).map(|row| row.location)
    }

    /// Tells for each frame's id whether that frame or one of its callers mentions the text.
    pub fn mentioning(&self, locations: &Locations, text: &str) -> Vec<bool> {
        let by_location: Vec<bool> =
            locations.all().iter().map(|location| mentions(&location.frame, text)).collect();
        let mut by_frame = vec![false];
        for row in &self.0[1..] {
            by_frame.push(by_frame[row.caller as usize] || by_location[row.location as usize - 1]);
        }
        by_frame
    }
}

/// Tells whether the text is in a frame's function, file or module.
fn mentions(frame: &Frame, text: &str) -> bool {
    // `main.rs:1` must not match `main.rs:12`.
    let ends_with_line = text.rsplit_once(':').is_some_and(|(_, line)| line.parse::<u32>().is_ok());
    let is_match =
        |name: &str| if ends_with_line { name.ends_with(text) } else { name.contains(text) };
    is_match(frame.name())
        || is_match(&frame.plain_name())
        || frame.place().as_deref().is_some_and(is_match)
        || frame.module.as_deref().is_some_and(is_match)
}

/// The number that [`FunctionPaths`] gives to a function.
pub type FunctionId = u32;

struct FunctionName {
    text: String,
    /// Whether the text is the name of a symbol. Otherwise it is that of the module.
    is_symbol: bool,
}

#[derive(Clone, Copy)]
struct LocatedFunction {
    id: FunctionId,
    is_shown: bool,
}

/// Turns stacks into lists of numbered functions.
pub struct FunctionPaths<'a> {
    frames: &'a Frames,
    by_location: Vec<LocatedFunction>,
    names: Vec<FunctionName>,
}

impl<'a> FunctionPaths<'a> {
    pub fn new(frames: &'a Frames, locations: &Locations, all_frames: bool) -> Self {
        let mut ids = FxHashMap::default();
        let mut names = Vec::new();
        let mut by_location = Vec::with_capacity(locations.all().len());
        for location in locations.all() {
            // A semicolon divides the frames of a folded stack.
            let name = inert(&location.frame.plain_name()).replace(';', ",");
            let id = *ids.entry(name).or_insert_with_key(|name| {
                names.push(FunctionName {
                    text: name.clone(),
                    is_symbol: location.frame.function.is_some(),
                });
                names.len() as FunctionId - 1
            });
            by_location.push(LocatedFunction { id, is_shown: location.is_shown(all_frames) });
        }
        Self { frames, by_location, names }
    }

    /// Returns the functions of the stack that ends in `frame`, innermost first.
    ///
    /// A function that calls itself, or its own closure, is listed once. Of a stack that is wholly
    /// the runtime's, only the innermost function is listed.
    pub fn path(&self, frame: u32) -> Vec<FunctionId> {
        let functions =
            || self.frames.locations(frame).map(|location| self.by_location[location as usize - 1]);
        let mut path: Vec<FunctionId> =
            functions().filter(|function| function.is_shown).map(|function| function.id).collect();
        if path.is_empty()
            && let Some(innermost) = functions().next()
        {
            path.push(innermost.id);
        }
        path.dedup();
        path
    }

    pub fn name(&self, function: FunctionId) -> &str {
        &self.names[function as usize].text
    }

    /// Tells whether the function is known by its own name, and not only by that of its module.
    pub fn has_symbol(&self, function: FunctionId) -> bool {
        self.names[function as usize].is_symbol
    }
}
