//! Writes the paragraphs for resources that leak.

use std::collections::BTreeMap;

use super::details::Details;
use super::paragraph::Paragraph;
use super::schema::{Check, Finding, Process, Resource, ResourceSite};
use super::sentences::phrases::amount;
use super::style::{BAD, FAINT, Severity, inert, padded, paint};
use super::{allow, frames, plot};
use crate::model::resource_report::{Labelled, LoggedEvent};
use crate::model::stack::Frame;
use crate::model::units::{Period, count, decimal, duration, grouped, size};
use crate::model::verdict::{Cause, Kind};

const MOST_GROUPS: usize = 8;
const MOST_EVENTS: usize = 24;

/// A handle from this value on is likely to be an address, and is written in hexadecimal.
const LEAST_ADDRESS: u64 = 1 << 16;

/// The sites of one kind of resource, in one process, that have the same leading frame.
pub struct ResourceGroup<'a> {
    check: &'a Check,
    /// The finding about this resource. There is none if the check ended while it was growing.
    finding: Option<&'a Finding>,
    process: &'a Process,
    resource: &'a Resource,
    sites: Vec<&'a ResourceSite>,
}

impl ResourceGroup<'_> {
    pub fn lead(&self) -> Option<&Frame> {
        self.sites[0].stack.lead()
    }

    pub fn headline(&self) -> String {
        let (name, kind) = (frames::name(self.lead()), &self.resource.name);
        let growth: f64 = self.sites.iter().map(|site| site.growth).sum();
        let per = self.check.period();
        if growth == 0.0 {
            let live = self.sites.iter().map(|site| site.live as f64).sum();
            format!("{name} holds {}", amount(kind, live))
        } else if self.finding.is_some() {
            format!("{name} leaks {} {per}", amount(kind, per.scale(growth)))
        } else {
            format!("{name} has so far kept {} {per}", amount(kind, per.scale(growth)))
        }
    }

    fn severity(&self) -> Severity {
        if self.finding.is_some() { Severity::Error } else { Severity::Warning }
    }
}

/// Returns the groups of each resource that has failed the check, or was still growing at its end.
pub fn groups(check: &Check) -> Vec<ResourceGroup<'_>> {
    let mut groups = Vec::new();
    for (index, process) in check.processes.iter().enumerate() {
        for resource in &process.resources {
            let finding = check.findings.iter().find(|finding| {
                let named = finding.resource.as_ref();
                named.is_some_and(|named| named.process == index && named.name == resource.name)
            });
            let has_leak = resource.sites.iter().any(ResourceSite::leaks);
            let is_in_doubt = has_leak && check.cause == Some(Cause::StillGrowing);
            if finding.is_none() && !is_in_doubt {
                continue;
            }
            // If no site leaks, the finding is about how many are live, and every site has a part.
            let shown = resource.sites.iter().filter(|site| !has_leak || site.leaks());
            let by_lead = group_in_order(shown, |site| site.stack.lead().map(Frame::location));
            for sites in by_lead.into_iter().take(MOST_GROUPS) {
                groups.push(ResourceGroup { check, finding, process, resource, sites });
            }
        }
    }
    groups
}

/// Groups the items that have the same key, in the order in which the keys first appear.
fn group_in_order<T, Key: Ord>(
    items: impl Iterator<Item = T>,
    key: impl Fn(&T) -> Key,
) -> Vec<Vec<T>> {
    let mut groups: Vec<Vec<T>> = Vec::new();
    let mut positions = BTreeMap::new();
    for item in items {
        let position = *positions.entry(key(&item)).or_insert(groups.len());
        if position == groups.len() {
            groups.push(Vec::new());
        }
        groups[position].push(item);
    }
    groups
}

/// Returns the paragraphs of this severity: one for each line of source, with all its checks.
pub fn paragraphs(checks: &[Check], severity: Severity, details: Details) -> Vec<Paragraph> {
    let wanted = checks.iter().flat_map(groups).filter(|group| group.severity() == severity);
    let leaks = group_in_order(wanted, |group| {
        (group.lead().map(Frame::location), group.resource.name.clone())
    });
    leaks.iter().map(|groups| paragraph(groups, details)).collect()
}

fn paragraph(groups: &[ResourceGroup], details: Details) -> Paragraph {
    let group = &groups[0];
    let ResourceGroup { check, finding, process, resource, sites } = group;
    let (severity, stack, per) = (group.severity(), &sites[0].stack, check.period());
    let mut paragraph = Paragraph::new(severity.style(), severity.name(), &group.headline());
    paragraph.frame(severity.style(), group.lead(), details.root);
    if check.kind.has_servers() {
        paragraph.text_field("process", [&process.name]);
    }
    paragraph.text_field("effect", finding.iter().flat_map(|finding| &finding.effects));
    paragraph.field("such as", sites[0].examples.iter().map(|example| inert(example)));
    paragraph.field("bytes", mapped_bytes(sites, per));
    let labels = sites.iter().flat_map(|site| &site.labels);
    paragraph.field(
        "for",
        labels.map(|part| labelled(part, &format!("{} {per}", decimal(per.scale(part.growth))))),
    );
    let series = plot::sum(sites.iter().map(|site| &site.series));
    paragraph.field("live", plot::captioned(severity.style(), &series, check, grouped));
    paragraph.field("stack", frames::stack_lines(stack, details.extent(), frames::MOST_FRAMES));
    if group.lead().is_none() {
        let text =
            "they were made by a direct system call, or inside the C library, so there is no stack";
        paragraph.field("note", [text.to_owned()]);
    }
    paragraph.field("log", log(check, &resource.name, details));
    if let Some(finding) = finding
        && finding.breach.as_ref().is_some_and(|breach| breach.limit > 0.0)
    {
        paragraph.text_field("budget", [&finding.message]);
    }
    paragraph.closing(&Vec::from_iter(groups.iter().map(|group| group.check)));
    if finding.is_some()
        && sites[0].leaks()
        && let Some(entry) = allow::for_stack(stack)
    {
        paragraph.allow("grow", &entry);
    }
    paragraph
}

/// Says how many bytes some sites' mappings have, and gain per iteration.
fn mapped_bytes(sites: &[&ResourceSite], per: Period) -> Option<String> {
    let (mut live, mut growth) = (0.0, 0.0);
    for site in sites {
        let bytes = site.bytes? as f64;
        live += bytes;
        growth += site.growth * bytes / site.live.max(1) as f64;
    }
    Some(format!("{} mapped, and {} more {per}", size(live), size(per.scale(growth))))
}

/// Returns a line for the growth under one label: "client 14, CreatePixmap: 1 per iteration".
pub fn labelled(part: &Labelled, growth: &str) -> String {
    let mut names = Vec::new();
    match &part.owner {
        Some(owner) if part.owners > 1 => {
            names.push(format!("{owner} and {}", count(part.owners as usize - 1, "other owner")));
        }
        Some(owner) => names.push(owner.clone()),
        None => {}
    }
    names.extend(part.operation.clone());
    let outliving = match (part.owners_gone, part.owners) {
        (0, _) => String::new(),
        (_, 1) => ", outliving its owner".to_owned(),
        (gone, _) => format!(", outliving {}", count(gone as usize, "owner")),
    };
    inert(&format!("{}: {growth}{outliving}", names.join(", ")))
}

/// Returns the lines of the log around its first unreleased resource. Without `-v`, those are the
/// events of this kind of resource, and the events of owners.
fn log(check: &Check, kind: &str, details: Details) -> Vec<String> {
    let is_wanted = |event: &&LoggedEvent| {
        details.verbose
            || event.resource.as_ref().is_none_or(|resource| resource == kind)
            || event.owner.is_some()
    };
    let events = Vec::from_iter(check.log.iter().filter(is_wanted));
    // One line alone shows no order.
    if events.len() < 2 {
        return Vec::new();
    }
    let most = details.limit(MOST_EVENTS);
    let hidden = events.len().saturating_sub(most);
    let unreleased = events.iter().position(|event| event.is_unreleased).unwrap_or(0);
    let first = unreleased.saturating_sub(most / 2).min(hidden);
    let width = events.iter().map(|event| event.process.chars().count()).max().unwrap_or(0);
    let mut lines = Vec::new();
    for event in events[first..].iter().take(most) {
        let process = match check.kind {
            Kind::Loop | Kind::Watch => padded(&event.process, width + 1),
            Kind::Test | Kind::Run => String::new(),
        };
        lines.push(event_line(event, &process));
    }
    if hidden > 0 {
        lines.push(paint(FAINT, &format!("({} with -v)", count(hidden, "more event"))));
    }
    lines
}

fn event_line(event: &LoggedEvent, process: &str) -> String {
    let handle = event.handle.map(|handle| {
        if handle < LEAST_ADDRESS { handle.to_string() } else { format!("{handle:#x}") }
    });
    let caller = event.frame.as_ref().map(|frame| format!("in {}", frame.location()));
    let words =
        [event.resource.clone(), handle, event.owner.clone(), event.operation.clone(), caller];
    let words = Vec::from_iter(words.into_iter().flatten()).join(" ");
    let text = inert(&format!("{:>9} {process}{} {words}", duration(event.time), event.event));
    if event.is_unreleased { format!("{text} {}", paint(BAD, "← no release")) } else { text }
}
