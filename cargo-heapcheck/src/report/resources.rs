//! The paragraphs for resources that leak.

use std::collections::BTreeMap;

use anstyle::Style;

use super::details::{Details, MOST_FRAMES};
use super::paragraph::Paragraph;
use super::schema::{Check, Finding, Process};
use super::schema::{Resource, ResourceSite};
use super::style::{BAD, DOUBT, FAINT, inert, padded, paint};
use super::{frames, leaks, plot};
use crate::model::resource_report::{Labelled, LoggedEvent};
use crate::model::stack::Frame;
use crate::model::units::{count, decimal, duration, grouped};
use crate::model::verdict::{Cause, Kind};
use crate::report::sentences::phrases::amount;

const MOST_LINES: usize = 8;
const MOST_EVENTS: usize = 24;

/// The sites of one resource that have the same leading frame.
pub struct Line<'a> {
    pub check: &'a Check,
    /// `None` if it was still growing.
    pub finding: Option<&'a Finding>,
    process: &'a Process,
    resource: &'a Resource,
    sites: Vec<&'a ResourceSite>,
}

impl Line<'_> {
    pub fn lead(&self) -> Option<&Frame> {
        self.sites[0].stack.lead()
    }

    pub fn headline(&self) -> String {
        let (name, kind) = (frames::name(self.lead()), &self.resource.name);
        match (self.sites.iter().map(|site| site.growth).sum(), self.finding) {
            (0.0, _) => format!(
                "{name} holds {}",
                amount(kind, self.sites.iter().map(|site| site.live as f64).sum())
            ),
            (growth, Some(_)) => format!("{name} leaks {} per iteration", amount(kind, growth)),
            (growth, None) => {
                format!("{name} has so far kept {} per iteration", amount(kind, growth))
            }
        }
    }
}

pub fn lines(check: &Check) -> Vec<Line<'_>> {
    let mut lines = Vec::new();
    for (index, process) in check.processes.iter().enumerate() {
        for resource in &process.resources {
            let is_its = |finding: &&Finding| {
                finding
                    .resource
                    .as_ref()
                    .is_some_and(|it| it.process == index && it.name == resource.name)
            };
            let finding = check.findings.iter().find(is_its);
            let has_leak = resource.sites.iter().any(ResourceSite::leaks);
            let is_shown =
                |site: &&ResourceSite| if has_leak { site.leaks() } else { finding.is_some() };
            let (mut own, mut places) = (Vec::<Line>::new(), BTreeMap::new());
            for site in resource
                .sites
                .iter()
                .filter(is_shown)
                .filter(|_| finding.is_some() || check.cause == Some(Cause::StillGrowing))
            {
                let place =
                    *places.entry(site.stack.lead().map(Frame::location)).or_insert(own.len());
                own.extend((place == own.len()).then(|| Line {
                    check,
                    finding,
                    process,
                    resource,
                    sites: Vec::new(),
                }));
                own[place].sites.push(site);
            }
            lines.extend(own.into_iter().take(MOST_LINES));
        }
    }
    lines
}

/// Those that fail, or else those in doubt. A line is shown once, with all checks that have it.
pub fn paragraphs(details: Details, checks: &[Check], have_failed: bool) -> Vec<String> {
    let (mut groups, mut places) = (Vec::<Vec<Line>>::new(), BTreeMap::new());
    for line in checks.iter().flat_map(lines).filter(|line| line.finding.is_some() == have_failed) {
        let place = *places
            .entry((line.lead().map(Frame::location), &line.resource.name))
            .or_insert(groups.len());
        groups.resize_with(places.len(), Vec::new);
        groups[place].push(line);
    }
    let (style, level) = if have_failed { (BAD, "error") } else { (DOUBT, "warning") };
    groups.iter().map(|lines| paragraph(details, style, level, lines)).collect()
}

fn paragraph(details: Details, style: Style, level: &str, lines: &[Line]) -> String {
    let line @ Line { check, finding, process, resource, sites } = &lines[0];
    let mut paragraph = Paragraph::new(style, level, &line.headline());
    paragraph.frame(style, line.lead(), details.root);
    paragraph.text_field("process", (check.kind == Kind::Loop).then_some(&process.name));
    paragraph.text_field("effect", finding.iter().flat_map(|finding| &finding.effects));
    paragraph.field("such as", sites[0].examples.iter().map(|example| inert(example)));
    paragraph.field(
        "for",
        sites.iter().flat_map(|site| &site.labels).map(|it| labelled(it, &decimal(it.growth))),
    );
    let series = plot::sum(sites.iter().map(|site| &site.series));
    paragraph.field("live", plot::course(style, &series, check.iterations, grouped));
    paragraph.field("stack", frames::stack_lines(&sites[0].stack, details.verbose, MOST_FRAMES));
    if line.lead().is_none() {
        paragraph.field("note", ["they were made by a direct system call, or inside the C library, so there is no stack".to_owned()]);
    }
    paragraph.field("log", log(check, &resource.name, details.verbose));
    paragraph.text_field(
        "budget",
        finding
            .filter(|it| it.breach.as_ref().is_some_and(|it| it.limit > 0.0))
            .map(|it| &it.message),
    );
    paragraph.closing(&Vec::from_iter(lines.iter().map(|line| line.check)));
    if let Some(entry) =
        leaks::allow_entry(&sites[0].stack).filter(|_| finding.is_some() && sites[0].leaks())
    {
        paragraph.allow("grow", &entry);
    }
    paragraph.text
}

/// "client 14, CreatePixmap: 1 per iteration".
pub fn labelled(
    Labelled { owner, operation, owners, owners_gone, .. }: &Labelled,
    growth: &str,
) -> String {
    let owner = owner.as_ref().map(|it| {
        if *owners > 1 {
            format!("{it} and {}", count(*owners as usize - 1, "other owner"))
        } else {
            it.clone()
        }
    });
    let names = Vec::from_iter(owner.into_iter().chain(operation.clone())).join(", ");
    let outliving = match (owners_gone, owners) {
        (0, _) => String::new(),
        (_, 1) => ", outliving its owner".to_owned(),
        (gone, _) => format!(", outliving {}", count(*gone as usize, "owner")),
    };
    inert(&format!("{names}: {growth} per iteration{outliving}"))
}

/// Of the leaking kind, and what programs have said themselves. With -v, of every kind.
fn log(check: &Check, kind: &str, verbose: bool) -> Vec<String> {
    let is_wanted = |event: &&LoggedEvent| {
        verbose || event.resource.as_ref().is_none_or(|it| it == kind) || event.owner.is_some()
    };
    let events = Vec::from_iter(check.log.iter().filter(is_wanted));
    // One line alone shows no order.
    if events.len() < 2 {
        return Vec::new();
    }
    let most = if verbose { usize::MAX } else { MOST_EVENTS };
    let first = events
        .iter()
        .position(|it| it.is_unreleased)
        .unwrap_or(0)
        .saturating_sub(most / 2)
        .min(events.len().saturating_sub(most));
    let width = events.iter().map(|event| event.process.chars().count()).max().unwrap_or(0);
    let line = |event: &&LoggedEvent| {
        let process = if check.kind == Kind::Loop {
            padded(&event.process, width + 1)
        } else {
            String::new()
        };
        let handle =
            event.handle.map(|it| if it < 1 << 16 { it.to_string() } else { format!("{it:#x}") });
        let words = [
            event.resource.clone(),
            handle,
            event.owner.clone(),
            event.operation.clone(),
            event.frame.as_ref().map(|it| format!("in {}", it.location())),
        ];
        let words = Vec::from_iter(words.into_iter().flatten()).join(" ");
        let text = inert(&format!("{:>9} {process}{} {words}", duration(event.time), event.event));
        if event.is_unreleased { format!("{text} {}", paint(BAD, "← no release")) } else { text }
    };
    let hidden = events.len().checked_sub(most).filter(|&hidden| hidden > 0);
    let rest =
        hidden.map(|hidden| paint(FAINT, &format!("({} with -v)", count(hidden, "more event"))));
    events[first..].iter().take(most).map(line).chain(rest).collect()
}
