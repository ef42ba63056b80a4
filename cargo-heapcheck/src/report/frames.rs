//! Stacks and types, as lines of text.

use anstyle::Style;

use super::style::{FAINT, STRONG, inert, paint};
use crate::model::idle::Counted;
use crate::model::process_report::Site;
use crate::model::stack::{Frame, Origin, Stack};
use crate::model::units::count;

pub fn name(lead: Option<&Frame>) -> String {
    lead.map_or_else(|| "unknown code".to_owned(), Frame::location)
}

pub fn type_name(site: &Site) -> String {
    let doubt = if site.type_is_approximate { " (approximate in optimised code)" } else { "" };
    inert(&site.type_name) + &paint(FAINT, doubt)
}

pub fn site_line(amount: &str, site: &Site) -> String {
    let frame = site.stack.lead().map_or_else(|| name(None), frame_line);
    format!("{} of {} in {frame}", paint(STRONG, amount), type_name(site))
}

/// Every frame, or about `most` of those that matter.
pub fn stack_lines(stack: &Stack, is_whole: bool, most: usize) -> Vec<String> {
    if is_whole {
        stack.0.iter().map(frame_line).collect()
    } else {
        frame_lines(&stack.relevant_frames(), stack.lead(), most)
    }
}

/// Up to about `most` frames. The leading one is always among them.
fn frame_lines(frames: &[&Frame], lead: Option<&Frame>, most: usize) -> Vec<String> {
    let lead_at = frames.iter().position(|&frame| Some(frame) == lead).unwrap_or(0);
    let is_shown = |index: usize| {
        frames.len() <= most.saturating_add(1)
            || if lead_at < most - 2 {
                index < most
            } else {
                index < most / 2 || (lead_at - 2..lead_at + most / 2 - 2).contains(&index)
            }
    };
    let indices: Vec<usize> = (0..frames.len()).collect();
    let runs = indices.chunk_by(|&a, &b| !is_shown(a) && !is_shown(b));
    runs.map(|run| {
        if is_shown(run[0]) {
            frame_line(frames[run[0]])
        } else {
            paint(FAINT, &format!("({})", count(run.len(), "more frame")))
        }
    })
    .collect()
}

/// Of a dependency's path, the part from the crate's own folder on says enough.
pub fn short_place(frame: &Frame) -> Option<String> {
    let place = frame.place()?;
    let after = |folder| place.split_once(folder)?.1.split_once('/');
    let within =
        after("/registry/src/").or_else(|| after("/rustc/").filter(|_| frame.is_runtime()));
    Some(within.map_or(&*place, |(_, within_registry)| within_registry).to_owned())
}

pub fn frame_line(frame: &Frame) -> String {
    let module = frame
        .module
        .as_ref()
        .filter(|_| frame.function.is_some())
        .map(|module| format!(" in {module}"));
    let place =
        short_place(frame).map(|place| format!(" at {place}")).or(module).unwrap_or_default();
    paint(if frame.origin == Origin::User { STRONG } else { Style::new() }, &frame.to_string())
        + &paint(FAINT, &place)
}

pub const MOST_PROBED: usize = 8;

/// A stack below its count and its share. Its innermost frame is shown even if it is the runtime's.
pub fn counted(
    Counted { count: number, stack }: &Counted,
    total: u64,
    unit: &str,
    is_whole: bool,
) -> Vec<String> {
    let share = *number as f64 * 100.0 / total.max(1) as f64;
    let heading = paint(STRONG, &format!("{share:.1} %, {}", count(*number as usize, unit)));
    let innermost =
        stack.0.first().filter(|&it| !is_whole && stack.relevant_frames().first() != Some(&it));
    let lines =
        innermost.map(frame_line).into_iter().chain(stack_lines(stack, is_whole, MOST_PROBED));
    [heading].into_iter().chain(lines.map(|line| format!("  {line}"))).collect()
}
