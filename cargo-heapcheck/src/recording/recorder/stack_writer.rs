//! Writes stacks to a recording, with each place in the code once and the frames as a tree.

use std::path::Path;
use std::sync::Arc;

use rusqlite::{Connection, Result};
use rustc_hash::FxHashMap;

use crate::model::stack::{Frame, Stack};
use crate::observe::sites::Call;
use crate::observe::symbols::Symbols;

const MAX_SOURCE_LINE_CHARS: usize = 300;

/// A frame, and the id of its row in `locations`.
struct WrittenLocation {
    frame: Frame,
    id: u32,
}

/// A node of the tree of calls.
struct WrittenCall {
    /// The index of the call that this one was made in.
    caller: Option<usize>,
    /// The call's frames, innermost first. There are several if functions were inlined.
    locations: Arc<[WrittenLocation]>,
    /// The id of the innermost one's row in `frames`.
    frame_id: Option<u32>,
}

/// Symbolises calls, and fills the tables `locations` and `frames`.
pub struct StackWriter<'a> {
    symbols: &'a Symbols,
    locations: FxHashMap<Call, Arc<[WrittenLocation]>>,
    location_count: u32,
    calls: Vec<WrittenCall>,
    frame_count: u32,
    /// The lines of the source files that have been read, by their paths.
    sources: FxHashMap<Arc<str>, Vec<String>>,
}

impl<'a> StackWriter<'a> {
    pub fn new(symbols: &'a Symbols) -> Self {
        Self {
            symbols,
            locations: FxHashMap::default(),
            location_count: 0,
            calls: Vec::new(),
            frame_count: 0,
            sources: FxHashMap::default(),
        }
    }

    /// Writes the frames of a call below those of its caller, and returns the call's index.
    pub fn add_call(
        &mut self,
        connection: &Connection,
        caller: Option<usize>,
        call: &Call,
    ) -> Result<usize> {
        let locations = self.locations_of(connection, call)?;
        let mut frame_id = caller.and_then(|caller| self.frame_id(caller));
        let mut insert = connection.prepare_cached("INSERT INTO frames VALUES (?, ?, ?)")?;
        for location in locations.iter().rev() {
            self.frame_count += 1;
            insert.execute((self.frame_count, frame_id, location.id))?;
            frame_id = Some(self.frame_count);
        }
        self.calls.push(WrittenCall { caller, locations, frame_id });
        Ok(self.calls.len() - 1)
    }

    /// Returns the id of the innermost frame of the stack that ends in this call.
    pub fn frame_id(&self, call: usize) -> Option<u32> {
        self.calls[call].frame_id
    }

    /// Returns the locations of the stack that ends in this call, innermost first.
    fn stack_locations(&self, call: usize) -> impl Iterator<Item = &WrittenLocation> {
        let calls =
            std::iter::successors(Some(&self.calls[call]), |call| Some(&self.calls[call.caller?]));
        calls.flat_map(|call| call.locations.iter())
    }

    /// Returns the stack that ends in this call.
    pub fn stack(&self, call: usize) -> Stack {
        Stack(self.stack_locations(call).map(|location| location.frame.clone()).collect())
    }

    /// Returns the id of the location of the leading frame. `stack` must be that of the call.
    pub fn lead_location(&self, call: usize, stack: &Stack) -> Option<u32> {
        let lead = stack.lead()?;
        let depth = stack.0.iter().position(|frame| std::ptr::eq(frame, lead))?;
        Some(self.stack_locations(call).nth(depth)?.id)
    }

    /// Returns the locations of a call, and writes them if the call is new.
    fn locations_of(
        &mut self,
        connection: &Connection,
        call: &Call,
    ) -> Result<Arc<[WrittenLocation]>> {
        if let Some(known) = self.locations.get(call) {
            return Ok(Arc::clone(known));
        }
        let mut insert =
            connection.prepare_cached("INSERT INTO locations VALUES (?, ?, ?, ?, ?, ?, ?, ?)")?;
        let mut written = Vec::new();
        for frame in self.symbols.stack(std::slice::from_ref(call)).0 {
            self.location_count += 1;
            let id = self.location_count;
            let source = self.source_line(&frame);
            let Frame { function, file, line, module, origin, .. } = &frame;
            let offset = call.address as i64;
            insert.execute((id, function, file, line, source, module, offset, origin.name()))?;
            written.push(WrittenLocation { frame, id });
        }
        let written = Arc::from(written);
        self.locations.insert(call.clone(), Arc::clone(&written));
        Ok(written)
    }

    fn source_line(&mut self, frame: &Frame) -> Option<String> {
        if frame.is_runtime() {
            return None;
        }
        let file = frame.file.as_ref()?;
        let lines = self
            .sources
            .entry(Arc::clone(file))
            .or_insert_with(|| read_lines(&self.symbols.root().join(&**file)));
        lines.get((frame.line? as usize).checked_sub(1)?).cloned()
    }
}

/// Returns the trimmed lines of a source file, or none if it is not a regular, readable file.
fn read_lines(path: &Path) -> Vec<String> {
    if !path.is_file() {
        return Vec::new();
    }
    let bytes = std::fs::read(path).unwrap_or_default();
    let trim = |line: &str| {
        line.trim_start_matches('\u{feff}').trim().chars().take(MAX_SOURCE_LINE_CHARS).collect()
    };
    String::from_utf8_lossy(&bytes).lines().map(trim).collect()
}
