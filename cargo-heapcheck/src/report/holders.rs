//! The lines that say who holds a leak's blocks.

use super::frames;
use super::leaks::Line;
use super::paragraph::Paragraph;
use super::style::{FAINT, STRONG, inert, paint};
use crate::model::process_report::{CycleMember, Site};
use crate::model::units::{count, size};

const ARROW: &str = " → ";
const MOST_LINES: usize = 10;

/// From the root to the site's own type.
pub fn path(held_by: &[String], site: &Site) -> String {
    let Some((root, blocks)) = held_by.split_first() else { return String::new() };
    let own = Some(&site.type_name).filter(|&own| blocks.last() != Some(own));
    let blocks = blocks.iter().chain(own).map(|name| format!("{ARROW}{}", inert(name)));
    paint(STRONG, root) + &String::from_iter(blocks)
}

pub fn describe(paragraph: &mut Paragraph, line: &Line, verbose: bool) {
    let dragged = line.dragged();
    let most = if verbose { usize::MAX } else { MOST_LINES };
    let hidden = dragged.len().checked_sub(most).filter(|&hidden| hidden > 0);
    let rest =
        hidden.map(|hidden| paint(FAINT, &format!("({} with -v)", count(hidden, "more line"))));
    let part = |part: &Line| {
        let amount = match part.sites[0].growth {
            Some(_) => part.growth().bytes,
            None => part.live().bytes as f64,
        };
        frames::site_line(&size(amount), part.sites[0])
    };
    paragraph.field("with", dragged.iter().take(most).map(part).chain(rest));

    let site = line.heaviest();
    let paths = [&site.held_by].into_iter().chain(&site.also_held_by).filter(|it| !it.is_empty());
    paragraph.field("held by", paths.map(|held_by| path(held_by, site)));
    match line.sites.iter().map(|site| &site.cycle).find(|cycle| !cycle.is_empty()) {
        Some(cycle) => {
            let advice =
                "and back; these keep each other alive, so make one reference weak, or clear it";
            let members =
                cycle.iter().take(most).enumerate().map(|(index, it)| member(it, index > 0));
            paragraph.field("cycle", members.chain([format!("{}{advice}", ARROW.trim_start())]));
        }
        None if site.reachable == Some(false) => {
            paragraph.field(
                "lost",
                ["nothing points to it any more, so it can never be freed".to_owned()],
            );
        }
        None => {}
    }
}

fn member(CycleMember { type_name, frame }: &CycleMember, has_arrow: bool) -> String {
    let place = frame.as_ref().map(|frame| format!(" from {}", frames::frame_line(frame)));
    let arrow = if has_arrow { ARROW.trim_start() } else { "" };
    format!("{arrow}{}{}", inert(type_name), place.unwrap_or_default())
}
