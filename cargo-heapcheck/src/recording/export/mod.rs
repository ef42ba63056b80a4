//! A recording in other tools' formats.

mod dump;
mod pprof;
pub mod svg;

use std::io::Write;
use std::path::Path;

use anyhow::Result;

use super::file::Recording;
use super::filter::Filter;
use super::page;
use super::views::trees::Forest;
use super::views::{View, with_selection};
use crate::model::error::usage;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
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

impl Format {
    pub fn of_name(path: &Path) -> Option<Self> {
        Some(match path.extension()?.to_str()?.to_ascii_lowercase().as_str() {
            "html" | "htm" => Self::Html,
            "svg" => Self::Svg,
            "gz" | "pb" | "pprof" | "prof" => Self::Pprof,
            "folded" => Self::Folded,
            _ => return None,
        })
    }
}

pub struct Export<'a> {
    pub recording: &'a Recording,
    pub format: Format,
    pub view: Option<View>,
    pub has_contents: bool,
    pub filter: &'a Filter,
}

impl Export<'_> {
    /// Gives the notes on what it has written.
    pub fn write(&self, out: &mut dyn Write) -> Result<Vec<String>> {
        let Self { recording, format, view, has_contents, filter } = *self;
        if view.is_some() && format != Format::Svg {
            return Err(usage("--view is for `--format svg`\nhelp: leave it out"));
        } else if has_contents && format != Format::TraceMalloc {
            return Err(usage("--contents is for `--format trace-malloc`\nhelp: leave it out"));
        } else if has_contents && !recording.has_contents {
            return Err(usage(
                "this recording has no block contents\nhelp: make one with --record-contents",
            ));
        }
        let written = match format {
            Format::Html => {
                ((out.write_all(page::whole(recording, filter)?.as_bytes())?), Vec::new())
            }
            Format::Svg => {
                let (image, table) = svg::of(
                    recording,
                    view.unwrap_or(View::Footprint),
                    filter,
                    svg::Setting::Alone,
                )?;
                (out.write_all(image.as_bytes())?, table.notes)
            }
            Format::Pprof => with_selection(recording, filter, |it| pprof::write(it, out))?,
            Format::TraceMalloc => {
                with_selection(recording, filter, |it| dump::write(it, has_contents, out))?
            }
            Format::Folded => with_selection(recording, filter, |it| {
                Ok(Forest::from_root(it)?.folded().try_for_each(|line| writeln!(out, "{line}"))?)
            })?,
        };
        Ok(written.1)
    }
}
