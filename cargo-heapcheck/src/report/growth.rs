//! Writes the paragraphs for blocks that grow or are lost.

use std::collections::HashMap;

use super::details::Details;
use super::leaks::{Leak, Occurrence, SiteGroup};
use super::paragraph::{Paragraph, note};
use super::schema::{Check, Finding};
use super::style::{FAINT, Severity, paint};
use super::{allow, frames, holders, plot, resources};
use crate::model::finding::FindingKind;
use crate::model::process_report::Site;
use crate::model::units::{Period, count, size};
use crate::model::verdict::{Kind, Verdict};

const MOST_LEAKS_PER_CHECK: usize = 8;

/// Returns a paragraph for each check's heaviest leaks, and for each leak that checks share.
pub fn paragraphs(leaks: &[Leak], severity: Severity, details: Details) -> Vec<Paragraph> {
    let mut paragraphs = Vec::new();
    let mut hidden = 0;
    let mut leaks_by_check: HashMap<&str, usize> = HashMap::new();
    for leak in leaks {
        let so_far = leaks_by_check.entry(&leak[0].check.name).or_default();
        *so_far += 1;
        if *so_far <= details.limit(MOST_LEAKS_PER_CHECK) || leak.len() > 1 {
            paragraphs.push(paragraph(leak, severity, details));
        } else {
            hidden += 1;
        }
    }
    if hidden > 0 {
        paragraphs.push(note(&format!("-v shows {} with less", count(hidden, "more line"))));
    }
    paragraphs
}

fn paragraph(leak: &Leak, severity: Severity, details: Details) -> Paragraph {
    let Occurrence { check, group } = &leak[0];
    let (style, site) = (severity.style(), group.retainer());
    let mut paragraph = Paragraph::new(style, severity.name(), &group.headline(check));
    paragraph.frame(style, group.lead, details.root);
    add_process(&mut paragraph, check, site);
    add_blocks(&mut paragraph, group, check.period(), details);
    paragraph.text_field("cause", &cause(check, site));
    let labels = group.heaviest().labels.iter();
    paragraph.field(
        "for",
        labels.map(|part| resources::labelled(part, &check.period().size(part.growth))),
    );
    let bytes = |value| size(value as f64);
    paragraph.field("live", plot::captioned(style, &group.series(), check, bytes));
    add_stack(&mut paragraph, group, details);
    advise_on_debug_info(&mut paragraph, group, check);
    add_budgets(&mut paragraph, check, site);
    paragraph.closing(&Vec::from_iter(leak.iter().map(|occurrence| occurrence.check)));
    if check.verdict == Verdict::Fail
        && let Some(entries) = allow::for_group(group, check)
    {
        paragraph.allow(if site.growth.is_some() { "grow" } else { "stay" }, &entries);
    }
    paragraph
}

/// Adds what a group's blocks are, and who holds them.
pub fn add_blocks(paragraph: &mut Paragraph, group: &SiteGroup, per: Period, details: Details) {
    let types = group.types().into_iter().filter(|site| site.tasks.is_empty() || details.verbose);
    paragraph.field("type", types.map(|site| type_line(site, details)));
    paragraph.field("tasks", holders::task_lines(group, details.verbose));
    holders::describe(paragraph, group, per, details);
}

/// Returns a site's type and, for a container with spare capacity, how much of it is in use.
fn type_line(site: &Site, details: Details) -> String {
    let mut line = frames::type_name(site, details.extent());
    if let Some(used) =
        site.used.filter(|&used| site.retainer.is_none() && (used as i64) < site.live.bytes)
    {
        let (used, live) = (size(used as f64), size(site.live.bytes as f64));
        line += &paint(FAINT, &format!(", which uses {used} of its {live}"));
    }
    line
}

/// Names the process or the section that has the site, if the check can have several.
pub fn add_process(paragraph: &mut Paragraph, check: &Check, site: &Site) {
    let is_site = |other: &Site| std::ptr::eq(other, site);
    let process = check.processes.iter().find(|process| process.sites.iter().any(is_site));
    let Some(process) = process else { return };
    // The sections of a test have its pid, and its children have others.
    let sections = check.processes.iter().filter(|other| other.pid == check.processes[0].pid);
    if check.kind == Kind::Test && process.pid == check.processes[0].pid {
        paragraph.text_field("within", (sections.count() > 1).then_some(&process.name));
    } else if check.kind.has_servers() || check.processes.len() > 1 {
        paragraph.text_field("process", [&process.name]);
    }
}

fn findings_about<'a>(check: &'a Check, site: &'a Site) -> impl Iterator<Item = &'a Finding> {
    let is_about = move |finding: &&Finding| {
        check.sites_of(finding).any(|(other, _)| std::ptr::eq(other, site))
    };
    check.findings.iter().filter(is_about)
}

/// Names the leak of resources that makes the site grow, if there is one.
fn cause(check: &Check, site: &Site) -> Option<String> {
    let resource = findings_about(check, site).find_map(|finding| finding.caused_by.as_ref())?;
    let process = check.processes.get(resource.process)?;
    Some(format!("it goes in step with the leak of `{}` in `{}`", resource.name, process.name))
}

pub fn add_stack(paragraph: &mut Paragraph, group: &SiteGroup, details: Details) {
    let stack = &group.retainer().stack;
    let mut lines = frames::stack_lines(stack, details.extent(), frames::MOST_FRAMES);
    if group.own_sites() > 1 {
        let stacks = count(group.own_sites(), "stack");
        let remark = format!("(the heaviest of {stacks} through this line; --report has all)");
        lines.push(paint(FAINT, &remark));
    }
    paragraph.field("stack", lines);
}

fn advise_on_debug_info(paragraph: &mut Paragraph, group: &SiteGroup, check: &Check) {
    let missing = if group.lead.is_some_and(|lead| lead.file.is_none()) {
        "there is no debug info to give the line; install it or build with it"
    } else if check.processes.iter().any(|process| process.lacks_types) {
        "the debug info has no types, so holders are approximate; build with all of it"
    } else {
        return;
    };
    paragraph
        .advise("note", &format!("{missing} (in a Cargo profile: `debug = true` and no `strip`)"));
}

fn add_budgets(paragraph: &mut Paragraph, check: &Check, site: &Site) {
    for finding in findings_about(check, site) {
        if finding.kind == FindingKind::Growth
            && let Some(breach) = &finding.breach
        {
            let (limit, measured) =
                (check.period().size(breach.limit), size(check.period().scale(breach.measured)));
            let text = format!("{limit} ({}), against {measured} in all", breach.set_at);
            paragraph.text_field("budget", [&text]);
        }
    }
}
