//! Writes the fields of a paragraph that say what holds a leak's blocks, and what they retain.

use super::details::Details;
use super::frames;
use super::leaks::SiteGroup;
use super::paragraph::Paragraph;
use super::style::{FAINT, STRONG, inert, paint};
use crate::model::process_report::{CycleMember, Site};
use crate::model::units::{count, size};

const ARROW: &str = "→";
const MOST_LINES: usize = 10;

/// Returns the path from a root to the site's own type, or nothing if `held_by` is empty.
pub fn path(held_by: &[String], site: &Site) -> String {
    let Some((root, blocks)) = held_by.split_first() else { return String::new() };
    let mut text = paint(STRONG, root);
    for name in blocks {
        text += &format!(" {ARROW} {}", inert(name));
    }
    if blocks.last() != Some(&site.type_name) {
        text += &format!(" {ARROW} {}", inert(&site.type_name));
    }
    text
}

/// Adds what a group retains, and the paths or the cycle that keep its blocks alive.
pub fn describe(paragraph: &mut Paragraph, group: &SiteGroup, details: Details) {
    let most = details.limit(MOST_LINES);
    paragraph.field("with", retained_lines(group, most));

    let site = group.heaviest();
    let paths = [&site.held_by].into_iter().chain(&site.also_held_by);
    let paths = paths.filter(|held_by| !held_by.is_empty());
    paragraph.field("held by", paths.map(|held_by| path(held_by, site)));

    let mut cycles = group.sites.iter().map(|site| &site.cycle);
    if let Some(cycle) = cycles.find(|cycle| !cycle.is_empty()) {
        paragraph.field("cycle", cycle_lines(cycle, most));
    } else if site.reachable == Some(false) {
        let text = "nothing points to it any more, so it can never be freed";
        paragraph.field("lost", [text.to_owned()]);
    }
}

fn retained_lines(group: &SiteGroup, most: usize) -> Vec<String> {
    let retained = group.retained();
    let mut lines = Vec::new();
    for part in retained.iter().take(most) {
        let bytes = match part.sites[0].growth {
            Some(_) => part.growth().bytes,
            None => part.live().bytes as f64,
        };
        lines.push(frames::site_line(&size(bytes), part.sites[0]));
    }
    if retained.len() > most {
        let hidden = count(retained.len() - most, "more line");
        lines.push(paint(FAINT, &format!("({hidden} with -v)")));
    }
    lines
}

fn cycle_lines(cycle: &[CycleMember], most: usize) -> Vec<String> {
    let mut lines = Vec::new();
    for member in cycle.iter().take(most) {
        let mut line = if lines.is_empty() { String::new() } else { format!("{ARROW} ") };
        line += &inert(&member.type_name);
        if let Some(frame) = &member.frame {
            line += &format!(" from {}", frames::frame_line(frame));
        }
        lines.push(line);
    }
    let advice = "these keep each other alive, so make one reference weak, or clear it";
    lines.push(format!("{ARROW} and back; {advice}"));
    lines
}
