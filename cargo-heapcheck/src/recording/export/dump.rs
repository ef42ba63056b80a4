//! trace-malloc's text dump of the live blocks.

use std::collections::hash_map::Entry;
use std::io::Write;

use anyhow::Result;
use rusqlite::OptionalExtension;
use rustc_hash::FxHashMap;

use crate::recording::life::Life;
use crate::recording::select::{Scope, Selection};
use crate::recording::stacks::Location;
use crate::report::style::inert;

pub fn write(selection: &Selection, has_contents: bool, out: &mut dyn Write) -> Result<()> {
    let (snapshot, frames) = (selection.snapshot(selection.snapshot_name()?)?, selection.frames()?);
    let mut contents = selection
        .recording
        .file
        .prepare("SELECT bytes FROM contents WHERE snapshot = ? AND address = ?")?;
    let (mut lines, mut lacking) = (FxHashMap::<u32, String>::default(), 0);
    selection.each_life(
        Scope { snapshot: snapshot.as_ref(), ..Scope::default() },
        |&Life { site, address, size, .. }, _| {
            let site = selection.site(site)?;
            writeln!(out, "0x{address:08X} <{}> ({size})", inert(&site.type_name))?;
            if has_contents {
                let id = snapshot
                    .as_ref()
                    .and_then(|it| it.get(&site.process))
                    .map(|moment| moment.snapshot);
                let bytes: Option<Vec<u8>> =
                    contents.query_row((id, address), |row| row.get(0)).optional()?;
                lacking += usize::from(bytes.is_none());
                for word in bytes.unwrap_or_default().chunks(8) {
                    writeln!(
                        out,
                        "\t0x{:016X}",
                        word.iter().rfold(0u64, |sum, &byte| sum << 8 | u64::from(byte))
                    )?;
                }
            }
            for location in frames.locations(site.frame) {
                let line = match lines.entry(location) {
                    Entry::Occupied(line) => line.into_mut(),
                    Entry::Vacant(line) => line.insert(
                        selection.locations.get(location).map(frame_line).unwrap_or_default(),
                    ),
                };
                writeln!(out, "{line}")?;
            }
            Ok(writeln!(out)?)
        },
    )?;
    if lacking > 0 {
        selection.note(&format!("the contents of {} were not recorded: they are read at a snapshot, and at a normal exit", crate::model::units::count(lacking, "block")));
    }
    Ok(())
}

fn frame_line(Location { frame, offset, .. }: &Location) -> String {
    let (function, module) =
        (frame.function.as_deref().unwrap_or("???"), frame.module.as_deref().unwrap_or("???"));
    inert(&format!("{function}[{module} +0x{offset:X}]"))
}
