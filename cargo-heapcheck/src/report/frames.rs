//! Writes stacks and types as lines of text.

use anstyle::Style;

use super::style::{FAINT, STRONG, inert, paint};
use crate::model::idle::Counted;
use crate::model::names;
use crate::model::process_report::Site;
use crate::model::stack::{Frame, Origin, Stack};
use crate::model::std_internals;
use crate::model::units::count;

/// About this many frames of a leak's stack are shown.
pub const MOST_FRAMES: usize = 6;

/// A type whose name is longer is shortened.
const WIDEST_TYPE: usize = 72;

/// About this many frames are shown of a stack that a probe has counted.
pub const MOST_PROBED_FRAMES: usize = 8;

/// How much of a stack is shown.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Extent {
    Whole,
    /// A limited number of the frames outside the allocator, the runtime and the harness.
    Relevant,
}

/// Returns what a headline calls the code with this leading frame.
pub fn name(lead: Option<&Frame>) -> String {
    match lead {
        Some(lead) => {
            short_place(lead).filter(|_| lead.line.is_some()).unwrap_or_else(|| lead.location())
        }
        None => "unknown code".to_owned(),
    }
}

/// Returns a site's type, with a remark if it is approximate.
pub fn type_name(site: &Site, extent: Extent) -> String {
    let doubt = if site.type_is_approximate { " (approximate in optimised code)" } else { "" };
    let name = match extent {
        Extent::Relevant if site.type_name.chars().count() > WIDEST_TYPE => {
            names::within(&names::without_modules(&site.type_name), WIDEST_TYPE)
        }
        _ => site.type_name.clone(),
    };
    inert(&name) + &paint(FAINT, doubt)
}

/// Returns a line such as "8 B of String in app::parse at src/lib.rs:5".
pub fn site_line(amount: &str, site: &Site, extent: Extent) -> String {
    amount_line(amount, &type_name(site, extent), site.stack.lead())
}

/// Returns the same for types that are already painted.
pub fn amount_line(amount: &str, types: &str, lead: Option<&Frame>) -> String {
    format!(
        "{} of {types} in {}",
        paint(STRONG, amount),
        lead.map_or_else(|| name(None), frame_line)
    )
}

/// Returns a line for every frame, or for about `most` of the relevant ones.
pub fn stack_lines(stack: &Stack, extent: Extent, most: usize) -> Vec<String> {
    if extent == Extent::Whole {
        return stack.0.iter().map(frame_line).collect();
    }
    let (mut frames, lead) = (stack.frames_of_task(), stack.lead());
    if frames.len() > most.saturating_add(1) {
        frames = without_plumbing(&frames, lead);
    }
    abridged(&frames, lead, most)
}

/// Leaves out the frames of executors and middleware, apart from the one through which other code
/// has called those that are innermost.
fn without_plumbing<'a>(frames: &[&'a Frame], lead: Option<&Frame>) -> Vec<&'a Frame> {
    let is_kept = |frame: &&Frame| Some(*frame) == lead || !frame.is_plumbing();
    let first = frames.iter().position(is_kept).unwrap_or(0);
    let called = frames[..first].last().copied();
    called.into_iter().chain(frames.iter().copied().filter(is_kept)).collect()
}

/// Returns lines for about `most` frames, the leading one among them, and counts those left out.
fn abridged(frames: &[&Frame], lead: Option<&Frame>, most: usize) -> Vec<String> {
    let lead_at = frames.iter().position(|&frame| Some(frame) == lead).unwrap_or(0);
    let is_shown = |index: usize| {
        if frames.len() <= most.saturating_add(1) {
            true
        } else if lead_at < most - 2 {
            index < most
        } else {
            index < most / 2 || (lead_at - 2..lead_at + most / 2 - 2).contains(&index)
        }
    };
    let indices: Vec<usize> = (0..frames.len()).collect();
    let mut lines = Vec::new();
    for chunk in indices.chunk_by(|&inner, &outer| !is_shown(inner) && !is_shown(outer)) {
        if is_shown(chunk[0]) {
            lines.push(frame_line(frames[chunk[0]]));
        } else {
            lines.push(paint(FAINT, &format!("({})", count(chunk.len(), "more frame"))));
        }
    }
    lines
}

/// Returns a frame's `file:line`. A path in a dependency or in std starts at the crate's folder.
pub fn short_place(frame: &Frame) -> Option<String> {
    let place = frame.place()?;
    // The next folder is the registry's name.
    let below = |folder| Some(place.split_once(folder)?.1.split_once('/')?.1);
    let short = match below("/registry/src/") {
        None if frame.is_runtime() => std_internals::below_rust_source(&place),
        in_registry => in_registry,
    };
    Some(short.unwrap_or(&place).to_owned())
}

/// Returns a frame's function with its place, or else with its module.
pub fn frame_line(frame: &Frame) -> String {
    let place = match (short_place(frame), &frame.module) {
        (Some(place), _) => format!(" at {place}"),
        (None, Some(module)) if frame.function.is_some() => format!(" in {module}"),
        (None, _) => String::new(),
    };
    let style = if frame.origin == Origin::User { STRONG } else { Style::new() };
    paint(style, &frame.to_string()) + &paint(FAINT, &place)
}

/// Returns the lines for a stack that a probe has counted, below its count and its share of
/// `total`. The innermost frame is shown even if it is the runtime's.
pub fn counted(counted: &Counted, total: u64, unit: &str, extent: Extent) -> Vec<String> {
    let stack = &counted.stack;
    let share = counted.count as f64 * 100.0 / total.max(1) as f64;
    let heading = format!("{share:.1} %, {}", count(counted.count as usize, unit));
    let mut lines = vec![paint(STRONG, &heading)];
    if extent == Extent::Relevant
        && let Some(innermost) = stack.0.first()
        && stack.relevant_frames().first() != Some(&innermost)
    {
        lines.push(format!("  {}", frame_line(innermost)));
    }
    for line in stack_lines(stack, extent, MOST_PROBED_FRAMES) {
        lines.push(format!("  {line}"));
    }
    lines
}
