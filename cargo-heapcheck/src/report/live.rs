//! What the processes of a run left live. Lost blocks have paragraphs of their own.

use std::fmt::Write;

use super::leaks::{self, Line};
use super::paragraph::note;
use super::schema::{Check, Process};
use super::style::{MARGIN, STRONG, status};
use super::{frames, holders};
use crate::model::process_report::Site;
use crate::model::units::{Amount, count, size};

const MOST_FRAMES: usize = 6;
const MOST_LINES: usize = 5;
const MOST_PROCESSES: usize = 8;

pub fn paragraphs(check: &Check, verbose: bool) -> Vec<String> {
    let mut measured: Vec<&Process> =
        check.processes.iter().filter(|process| process.live.is_some()).collect();
    let hidden = if verbose { 0 } else { measured.len().saturating_sub(MOST_PROCESSES) };
    if hidden > 0 {
        measured[1..].sort_by_key(|process| std::cmp::Reverse(process.live));
        measured.truncate(MOST_PROCESSES);
    }
    let rest = (hidden > 0)
        .then(|| note(&format!("-v shows {} with less", count(hidden, "more process"))));
    measured.into_iter().map(|it| process(it, verbose)).chain(rest).collect()
}

fn process(process: &Process, verbose: bool) -> String {
    let end = process.exit.map(|status| format!(", exit {status}")).unwrap_or_default();
    let lost =
        process.lost.filter(|lost| lost.blocks > 0).map(|lost| format!(", of which {lost} lost"));
    let subject = format!(
        "{} (pid {}{end}): {} live{}",
        process.name,
        process.pid,
        process.live.unwrap_or_default(),
        lost.unwrap_or_default()
    );
    let mut text = status(MARGIN, "Process", &subject) + "\n";
    let lines = leaks::lines(
        process.sites.iter().filter(|site| site.live.blocks > 0 && !leaks::is_lost(site)),
    );
    let (shown, rest) =
        lines.split_at(if verbose { lines.len() } else { lines.len().min(MOST_LINES) });
    for line in shown {
        let types = Vec::from_iter(line.types().iter().map(|site| site.type_name.as_str()));
        let mut blocks =
            format!("in {} of {}", count(line.live().blocks as usize, "block"), types.join(", "));
        if line.sites.len() > 1 {
            blocks += &format!(", from {}", count(line.sites.len(), "stack"));
        }
        if line.sites.iter().all(|site| site.allowed.is_some()) {
            blocks += " (allowed)";
        }
        let _ = writeln!(text, "{}", status(STRONG, &size(line.live().bytes as f64), &blocks));
        if let site @ Site { held_by, .. } = line.heaviest()
            && !held_by.is_empty()
        {
            let _ = writeln!(text, "{:15}held by {}", "", holders::path(held_by, site));
        }
        for frame in frames::stack_lines(&line.sites[0].stack, verbose, MOST_FRAMES) {
            let _ = writeln!(text, "{:15}{frame}", "");
        }
    }
    if !rest.is_empty() {
        let live: Amount = rest.iter().map(Line::live).sum();
        let (blocks, lines) =
            (count(live.blocks as usize, "block"), count(rest.len(), "more line"));
        let subject = format!("in {blocks} at {lines}, which -v shows");
        let _ = writeln!(text, "{}", status(STRONG, &size(live.bytes as f64), &subject));
    }
    text
}
