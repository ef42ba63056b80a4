//! Writes stacks to a recording: each place in the code once, and the frames as a tree.

use std::path::Path;
use std::sync::Arc;

use rusqlite::{Connection, Result, params};
use rustc_hash::FxHashMap;

use crate::model::stack::{Frame, Stack};
use crate::observe::sites::Call;
use crate::observe::symbols::Symbols;

const LONGEST_SOURCE_LINE: usize = 300;

/// A call's frames, innermost first, each with its row in `locations`.
type Located = Arc<[(Frame, u32)]>;

pub struct Catalogue<'a> {
    symbols: &'a Symbols,
    locations: FxHashMap<Call, Located>,
    location_count: u32,
    /// For each call of a stack that was added: its caller, its frames, and the innermost one's row.
    calls: Vec<(Option<usize>, Located, Option<u32>)>,
    frame_count: u32,
    sources: FxHashMap<Arc<str>, Vec<String>>,
}

impl<'a> Catalogue<'a> {
    pub fn new(symbols: &'a Symbols) -> Self {
        let (locations, calls, sources) = Default::default();
        Self { symbols, locations, location_count: 0, calls, frame_count: 0, sources }
    }

    /// Gives the call's index, for those that it makes.
    pub fn add_call(
        &mut self,
        file: &Connection,
        caller: Option<usize>,
        call: &Call,
    ) -> Result<usize> {
        let located = self.locate(file, call)?;
        let mut frame = caller.and_then(|caller| self.frame(caller));
        let mut insert = file.prepare_cached("INSERT INTO frames VALUES (?, ?, ?)")?;
        for (_, location) in located.iter().rev() {
            self.frame_count += 1;
            insert.execute(params![self.frame_count, frame, location])?;
            frame = Some(self.frame_count);
        }
        self.calls.push((caller, located, frame));
        Ok(self.calls.len() - 1)
    }

    /// The row of the innermost frame of the stack that ends in this call.
    pub fn frame(&self, call: usize) -> Option<u32> {
        self.calls[call].2
    }

    /// Innermost first.
    fn located(&self, call: usize) -> impl Iterator<Item = &(Frame, u32)> {
        let calls = std::iter::successors(Some(&self.calls[call]), |(caller, ..)| {
            Some(&self.calls[(*caller)?])
        });
        calls.flat_map(|(_, located, _)| located.iter())
    }

    pub fn stack(&self, call: usize) -> Stack {
        Stack(self.located(call).map(|(frame, _)| frame.clone()).collect())
    }

    /// The row in `locations` of the leading frame of that stack.
    pub fn lead(&self, call: usize, stack: &Stack) -> Option<u32> {
        let lead = stack.lead()?;
        Some(self.located(call).nth(stack.0.iter().position(|frame| std::ptr::eq(frame, lead))?)?.1)
    }

    fn locate(&mut self, file: &Connection, call: &Call) -> Result<Located> {
        if let Some(located) = self.locations.get(call) {
            return Ok(Arc::clone(located));
        }
        let mut insert =
            file.prepare_cached("INSERT INTO locations VALUES (?, ?, ?, ?, ?, ?, ?, ?)")?;
        let mut located = Vec::new();
        for frame in self.symbols.stack(std::slice::from_ref(call)).0 {
            self.location_count += 1;
            let Frame { function, file, line, module, origin, .. } = &frame;
            let (id, source, offset) =
                (self.location_count, self.source(&frame), call.address as i64);
            insert.execute(params![
                id,
                function,
                file,
                line,
                source,
                module,
                offset,
                origin.name()
            ])?;
            located.push((frame, id));
        }
        Ok(Arc::clone(self.locations.entry(call.clone()).or_insert(located.into())))
    }

    fn source(&mut self, frame: &Frame) -> Option<String> {
        let file = frame.file.as_ref().filter(|_| !frame.is_runtime())?;
        let lines = self
            .sources
            .entry(Arc::clone(file))
            .or_insert_with(|| read_lines(&self.symbols.root().join(&**file)));
        lines.get((frame.line? as usize).checked_sub(1)?).cloned()
    }
}

fn read_lines(path: &Path) -> Vec<String> {
    let bytes = path.is_file().then(|| std::fs::read(path).ok()).flatten().unwrap_or_default();
    let line = |line: &str| {
        line.trim_start_matches('\u{feff}').trim().chars().take(LONGEST_SOURCE_LINE).collect()
    };
    String::from_utf8_lossy(&bytes).lines().map(line).collect()
}
