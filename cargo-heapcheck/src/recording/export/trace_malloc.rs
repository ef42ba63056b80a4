//! Writes the live blocks in the text format of Mozilla's trace-malloc.

use std::io::{self, Write};

use anyhow::Result;
use rusqlite::OptionalExtension;
use rustc_hash::FxHashMap;

use crate::model::table::Location;
use crate::model::units::count;
use crate::recording::allocation::Allocation;
use crate::recording::select::{Scope, Selection};
use crate::report::style::inert;

pub fn write(selection: &Selection, with_contents: bool, out: &mut dyn Write) -> Result<()> {
    let parts = selection.parts(&selection.moment()?)?;
    let frames = selection.frames()?;
    let query = "SELECT bytes FROM contents WHERE snapshot = ? AND address = ?";
    let mut contents = selection.recording.connection.prepare(query)?;
    let mut lines_by_location = FxHashMap::<u32, String>::default();
    let mut without_contents = 0;

    let scope = Scope { moment: Some(&parts), ..Scope::default() };
    selection.for_each_allocation(scope, |&Allocation { site, address, size, .. }, _| {
        let site = selection.site(site)?;
        writeln!(out, "0x{address:08X} <{}> ({size})", inert(&site.type_name))?;
        if with_contents {
            let snapshot_id = parts.get(&site.process).and_then(|part| part.snapshot);
            let bytes: Option<Vec<u8>> =
                contents.query_row((snapshot_id, address), |row| row.get(0)).optional()?;
            match bytes {
                Some(bytes) => write_words(out, &bytes)?,
                None => without_contents += 1,
            }
        }
        for id in frames.locations(site.frame) {
            let line = lines_by_location
                .entry(id)
                .or_insert_with(|| selection.locations.get(id).map(frame_line).unwrap_or_default());
            writeln!(out, "{line}")?;
        }
        Ok(writeln!(out)?)
    })?;
    if without_contents > 0 {
        let blocks = count(without_contents, "block");
        selection.note(&format!("the contents of {blocks} were not recorded: they are read at a snapshot, and at a normal exit"));
    }
    Ok(())
}

/// Writes the bytes as little-endian words, one to a line.
fn write_words(out: &mut dyn Write, bytes: &[u8]) -> io::Result<()> {
    for chunk in bytes.chunks(8) {
        let mut word = [0; 8];
        word[..chunk.len()].copy_from_slice(chunk);
        writeln!(out, "\t0x{:016X}", u64::from_le_bytes(word))?;
    }
    Ok(())
}

fn frame_line(Location { frame, offset, .. }: &Location) -> String {
    let function = frame.function.as_deref().unwrap_or("???");
    let module = frame.module.as_deref().unwrap_or("???");
    inert(&format!("{function}[{module} +0x{offset:X}]"))
}
