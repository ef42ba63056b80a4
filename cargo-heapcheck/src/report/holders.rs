//! Writes the fields of a paragraph that say what holds a leak's blocks, and what they retain.

use super::details::Details;
use super::frames;
use super::leaks::SiteGroup;
use super::paragraph::Paragraph;
use super::style::{FAINT, STRONG, inert, paint};
use crate::model::names::{self, OMITTED};
use crate::model::process_report::{CycleMember, Site, Tasks};
use crate::model::stack::Frame;
use crate::model::units::{Period, count, size};

const ARROW: &str = "→";
const MOST_RETAINED: usize = 3;
const MOST_TASKS: usize = 3;
const MOST_IN_CYCLE: usize = 10;

/// With its label and its remark, a path of so many characters fills two lines of 80 columns.
const WIDEST_PATH: usize = 130;

/// Returns a line for each path to a site: in short, or with `verbose` by all its types.
pub fn paths(site: &Site, verbose: bool) -> Vec<String> {
    // A report from an earlier release has no short paths.
    let mut lines = if verbose || site.held_in_short.is_empty() {
        let all = [&site.held_by].into_iter().chain(&site.also_held_by);
        let ending =
            |path: &Vec<String>| (path.last() != Some(&site.type_name)).then_some(&site.type_name);
        let whole = all.filter(|path| !path.is_empty()).map(|path| path.iter().chain(ending(path)));
        Vec::from_iter(whole.map(|path| joined(&Vec::from_iter(path.cloned()))))
    } else {
        Vec::from_iter(site.held_in_short.iter().map(|path| joined(&fitted(path))))
    };
    if let Some(first) = lines.first_mut().filter(|_| site.holder_is_approximate) {
        *first += &paint(FAINT, " (approximate)");
    }
    lines
}

fn joined(steps: &[String]) -> String {
    let Some((root, rest)) = steps.split_first() else { return String::new() };
    let rest = rest.iter().map(|step| format!(" {ARROW} {}", inert(step)));
    paint(STRONG, root) + &String::from_iter(rest)
}

/// Cuts long steps, and then drops those after the first until the path fits.
fn fitted(path: &[String]) -> Vec<String> {
    let mut steps =
        Vec::from_iter(path.iter().map(|step| names::within(step, WIDEST_PATH / 2 - 5)));
    let width = |steps: &[String]| steps.join(" > ").chars().count();
    while width(&steps) > WIDEST_PATH && steps.len() > 2 {
        let end = if steps[1] == OMITTED { 3 } else { 2 };
        steps.splice(1..end, [OMITTED.to_owned()]);
    }
    steps.dedup();
    steps
}

/// Returns a line such as "2 tasks of `Audit::begin`, spawned at a.rs:18, all waiting at a.rs:19"
/// for each kind of task in a group.
pub fn task_lines(group: &SiteGroup, verbose: bool) -> Vec<String> {
    let file_and_line = |frame: &Frame| match frames::short_place(frame) {
        Some(place) => inert(place.rsplit('/').next().unwrap_or(&place)),
        None => inert(&frame.location()),
    };
    let line = |tasks: &Tasks| {
        let function =
            inert(&names::within(&names::without_modules(&tasks.function), WIDEST_PATH / 2));
        let mut line = format!("{} of `{function}`", count(tasks.count as usize, "task"));
        if let Some(lead) = group.lead {
            line += &format!(", spawned at {}", file_and_line(lead));
        }
        let all = if tasks.count == 1 { "" } else { "all " };
        if let Some(frame) = &tasks.waiting_at {
            line += &format!(", {all}waiting at {}", file_and_line(frame));
        } else if tasks.are_finished {
            line += &format!(", {all}finished and never joined");
        }
        line
    };
    let most = if verbose { usize::MAX } else { MOST_TASKS };
    with_rest_counted(group.tasks().iter().map(line).collect(), most)
}

/// Adds what a group retains, and the paths or the cycle that keep its blocks alive.
pub fn describe(paragraph: &mut Paragraph, group: &SiteGroup, per: Period, details: Details) {
    paragraph.field(
        "with",
        with_rest_counted(retained_lines(group, per, details), details.limit(MOST_RETAINED)),
    );
    let site = group.retainer();
    let mut cycles = group.sites.iter().map(|site| &site.cycle);
    if let Some(cycle) = cycles.find(|cycle| !cycle.is_empty()) {
        paragraph.field("cycle", cycle_lines(cycle, details.limit(MOST_IN_CYCLE)));
    } else if site.reachable == Some(false) {
        let text = "nothing points to it any more, so it can never be freed";
        paragraph.field("lost", [text.to_owned()]);
    } else if has_only_waiting_tasks(site) && !details.verbose {
        // The path is the executor's own, and the fix is at the `.await`.
        paragraph.field("held by", ["the runtime, which keeps a task until it ends".to_owned()]);
    } else {
        paragraph.field("held by", paths(site, details.verbose));
        if details.verbose {
            paragraph.field("through", site.held_through.iter().map(|step| inert(step)));
        }
    }
}

fn has_only_waiting_tasks(site: &Site) -> bool {
    !site.tasks.is_empty() && site.tasks.iter().all(|tasks| tasks.waiting_at.is_some())
}

fn retained_lines(group: &SiteGroup, per: Period, details: Details) -> Vec<String> {
    let mut lines = Vec::new();
    for part in group.retained() {
        let amount = match part.sites[0].growth {
            // Beside a rate per hour, a bare size reads as a total.
            Some(_) if per.0.is_some() => per.size(part.growth().bytes),
            Some(_) => size(part.growth().bytes),
            None => size(part.live().bytes as f64),
        };
        let mut types = Vec::from_iter(part.types().into_iter().map(|site| site.type_name.clone()));
        if !details.verbose {
            types = types
                .iter()
                .map(|name| names::within(&names::without_modules(name), WIDEST_PATH / 3))
                .collect();
        }
        lines.push(frames::amount_line(&amount, &inert(&types.join(" and ")), part.lead));
    }
    lines
}

fn with_rest_counted(mut lines: Vec<String>, most: usize) -> Vec<String> {
    if lines.len() > most.saturating_add(1) {
        let hidden = count(lines.split_off(most).len(), "more line");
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
        if let Some(field) = &member.field {
            line += &format!(", through {}", paint(STRONG, &names::without_modules(field)));
        }
        lines.push(line);
    }
    let advice = "these keep each other alive, so make one reference weak, or clear it";
    lines.push(format!("{ARROW} and back; {advice}"));
    lines
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_path_keeps_its_root_and_its_end_within_two_lines() {
        let mut path = Vec::from_iter((0..20).map(|step| format!("Layer{step}.inner")));
        path.push(format!("HashMap<u64, {}u8{}>", "Vec<".repeat(40), ">".repeat(40)));
        let steps = fitted(&path);
        assert!(steps.join(" → ").chars().count() <= WIDEST_PATH);
        assert_eq!(steps[..2], ["Layer0.inner", "…"]);
        assert_eq!(steps[steps.len() - 2], "Layer19.inner");
        assert!(steps[steps.len() - 1].starts_with("HashMap<u64, Vec<"));
    }
}
