//! Writes the paragraphs for what the processes of a run left live, apart from their lost blocks.

use std::cmp::Reverse;

use super::details::Details;
use super::leaks::{self, SiteGroup};
use super::paragraph::{Paragraph, note};
use super::schema::{Check, Process};
use super::style::{MARGIN, STRONG, status};
use super::{frames, holders, resident};
use crate::model::process_report::{BeforeShutdown, Site};
use crate::model::units::{Amount, count, size};

const MOST_FRAMES: usize = 6;
const MOST_GROUPS: usize = 5;
const MOST_PROCESSES: usize = 8;

/// The indentation of the lines below a group's figures.
const INDENT: usize = 15;

/// Returns a paragraph for the first process, and for each of those that hold most.
pub fn paragraphs(check: &Check, details: Details) -> Vec<Paragraph> {
    let mut measured: Vec<&Process> =
        check.processes.iter().filter(|process| process.live.is_some()).collect();
    let hidden = measured.len().saturating_sub(details.limit(MOST_PROCESSES));
    if hidden > 0 {
        let earlier =
            |process: &Process| process.before_shutdown.as_ref().map(|before| before.live);
        measured[1..].sort_by_key(|process| Reverse(process.live.max(earlier(process))));
        measured.truncate(MOST_PROCESSES);
    }
    let mut paragraphs: Vec<Paragraph> =
        measured.into_iter().map(|process| paragraph(process, details)).collect();
    if hidden > 0 {
        paragraphs.push(note(&format!("-v shows {} with less", count(hidden, "more process"))));
    }
    paragraphs
}

fn paragraph(process: &Process, details: Details) -> Paragraph {
    let mut lines = vec![heading(process)];
    lines.extend(process.resident.iter().map(|resident| {
        let total = size(resident.parts.total as f64);
        status(MARGIN, "Resident", &format!("{total}: {}", resident::parts(resident)))
    }));
    // The blocks that are lost at the end have paragraphs of their own.
    let reachable = process.sites.iter().filter(|site| !site.is_lost());
    // A shutdown that has dropped little has hidden nothing.
    let at_end = process.live.unwrap_or_default().bytes;
    let has_more = |before: &&BeforeShutdown| before.live.bytes > at_end + at_end / 10;
    match process.before_shutdown.as_ref().filter(has_more) {
        Some(before) => {
            if details.verbose {
                lines.extend(site_lines(reachable, details));
            }
            let subject = format!("{} live when it was told to stop", before.live);
            lines.push(status(MARGIN, "Earlier", &subject));
            lines.extend(site_lines(&before.sites, details));
        }
        None => match &process.before_shutdown {
            // A process that its signal has killed could be scanned only before.
            Some(before) if process.lost.is_none() => {
                lines.extend(site_lines(&before.sites, details))
            }
            _ => lines.extend(site_lines(reachable, details)),
        },
    }
    Paragraph::plain(lines.join("\n") + "\n")
}

fn site_lines<'a>(sites: impl IntoIterator<Item = &'a Site>, details: Details) -> Vec<String> {
    let groups = leaks::groups(sites.into_iter().filter(|site| site.live.blocks > 0));
    let (shown, hidden) = groups.split_at(groups.len().min(details.limit(MOST_GROUPS)));
    let mut lines = Vec::from_iter(shown.iter().flat_map(|group| group_lines(group, details)));
    if !hidden.is_empty() {
        let live: Amount = hidden.iter().map(SiteGroup::live).sum();
        let blocks = count(live.blocks as usize, "block");
        let subject =
            format!("in {blocks} at {}, which -v shows", count(hidden.len(), "more line"));
        lines.push(status(STRONG, &size(live.bytes as f64), &subject));
    }
    lines
}

fn heading(process: &Process) -> String {
    let exit = process.exit.map(|status| format!(", exit {status}")).unwrap_or_default();
    let live = process.live.unwrap_or_default();
    let mut subject = format!("{} (pid {}{exit}): {live} live", process.name, process.pid);
    if let Some(lost) = process.lost.filter(|lost| lost.blocks > 0) {
        subject += &format!(", of which {lost} lost");
    }
    status(MARGIN, "Process", &subject)
}

fn group_lines(group: &SiteGroup, details: Details) -> Vec<String> {
    let live = group.live();
    let mut subject =
        format!("in {} of {}", count(live.blocks as usize, "block"), group.type_names());
    if group.sites.len() > 1 {
        subject += &format!(", from {}", count(group.sites.len(), "stack"));
    }
    if group.sites.iter().all(|site| site.allowed.is_some()) {
        subject += " (allowed)";
    }
    let mut lines = vec![status(STRONG, &size(live.bytes as f64), &subject)];
    if group.heaviest().is_lost() {
        lines.push(format!("{:INDENT$}lost", ""));
    } else if let Some(path) = holders::paths(group.heaviest(), details.verbose).first() {
        lines.push(format!("{:INDENT$}held by {path}", ""));
    }
    for frame in frames::stack_lines(&group.sites[0].stack, details.extent(), MOST_FRAMES) {
        lines.push(format!("{:INDENT$}{frame}", ""));
    }
    lines
}
