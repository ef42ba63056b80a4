//! Writes a recording in the formats of other tools.

mod pprof;
mod trace_malloc;

use std::io::Write;
use std::path::Path;

use anyhow::Result;

use super::file::RecordingReader;
use super::filter::Filter;
use super::page;
use super::select::{Selection, with_selection};
use super::svg::{self, Placement};
use super::views::View;
use super::views::stack_tree::StackTree;
use crate::model::error::usage;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum ExportFormat {
    /// Every view, in one file that needs no server
    Html,
    /// One graph or the flame graph, chosen with --view
    Svg,
    /// A heap profile for `pprof`
    Pprof,
    /// Folded stacks, for flame graph tools
    Folded,
    /// The live blocks, as Mozilla's trace-malloc dumps them
    #[value(alias = "dump")]
    TraceMalloc,
}

impl ExportFormat {
    /// Returns the format that a file's extension stands for.
    pub fn from_extension(path: &Path) -> Option<Self> {
        Some(match path.extension()?.to_str()?.to_ascii_lowercase().as_str() {
            "html" | "htm" => Self::Html,
            "svg" => Self::Svg,
            "gz" | "pb" | "pprof" | "prof" => Self::Pprof,
            "folded" => Self::Folded,
            _ => return None,
        })
    }
}

/// A request to write a recording in some format.
pub struct Export<'a> {
    pub recording: &'a RecordingReader,
    pub format: ExportFormat,
    /// The graph to draw, for SVG.
    pub view: Option<View>,
    /// Whether the contents of the blocks are written too, for trace-malloc.
    pub with_contents: bool,
    pub filter: &'a Filter,
}

impl Export<'_> {
    /// Writes the export, and returns the notes on it that a user should see.
    pub fn write(&self, out: &mut dyn Write) -> Result<Vec<String>> {
        self.validate()?;
        let mut notes = self.write_format(out)?;
        // Not every format has a place for this.
        notes.extend(self.filter.description().map(|text| format!("this export is {text}")));
        Ok(notes)
    }

    fn write_format(&self, out: &mut dyn Write) -> Result<Vec<String>> {
        match self.format {
            ExportFormat::Html => {
                out.write_all(page::render_all(self.recording, self.filter)?.as_bytes())?;
                Ok(Vec::new())
            }
            ExportFormat::Svg => {
                let view = self.view.unwrap_or(View::Footprint);
                let drawing = svg::draw(self.recording, view, self.filter, Placement::OwnFile)?;
                out.write_all(drawing.svg.as_bytes())?;
                Ok(drawing.table.notes)
            }
            ExportFormat::Pprof => self.write_selection(|selection| pprof::write(selection, out)),
            ExportFormat::Folded => self.write_selection(|selection| write_folded(selection, out)),
            ExportFormat::TraceMalloc => self.write_selection(|selection| {
                trace_malloc::write(selection, self.with_contents, out)
            }),
        }
    }

    fn validate(&self) -> Result<()> {
        if self.view.is_some() && self.format != ExportFormat::Svg {
            return Err(usage("--view is for `--format svg`\nhelp: leave it out"));
        }
        if self.with_contents && self.format != ExportFormat::TraceMalloc {
            return Err(usage("--contents is for `--format trace-malloc`\nhelp: leave it out"));
        }
        if self.with_contents && !self.recording.has_contents {
            return Err(usage(
                "this recording has no block contents\nhelp: make one with --record-contents",
            ));
        }
        Ok(())
    }

    fn write_selection(&self, write: impl FnOnce(&Selection) -> Result<()>) -> Result<Vec<String>> {
        let ((), notes) = with_selection(self.recording, self.filter, write)?;
        Ok(notes)
    }
}

fn write_folded(selection: &Selection, out: &mut dyn Write) -> Result<()> {
    for line in StackTree::from_root(selection)?.folded_lines() {
        writeln!(out, "{line}")?;
    }
    Ok(())
}
