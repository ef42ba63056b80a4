//! Says what a process's resident memory consists of, and how to get free pages back.

use super::details::Details;
use super::frames::site_line;
use super::paragraph::Paragraph;
use super::plot;
use super::schema::{Check, Finding};
use super::style::Severity;
use crate::model::allocators::Allocator;
use crate::model::finding::FindingKind;
use crate::model::resident::{Parts, ResidentReport};
use crate::model::units::{count, size};

const MOST_SITES: usize = 3;

/// Returns the parts as a list: "48 MiB kept by glibc, 2 MiB of files, …", largest first.
pub fn parts(resident: &ResidentReport) -> String {
    let Parts { live, allocator, mapped, stacks, files, .. } = resident.parts;
    let keeper =
        format!("kept by {}", resident.allocator_name.map_or("the allocator", Allocator::name));
    let mut parts = [
        (live, "live"),
        (allocator, keeper.as_str()),
        (mapped, "mapped"),
        (stacks, "of stacks"),
        (files, "of files"),
    ];
    parts.sort_by_key(|&(bytes, _)| u64::MAX - bytes);
    let shown = parts.iter().filter(|(bytes, _)| *bytes > 0);
    Vec::from_iter(shown.map(|(bytes, what)| format!("{} {what}", size(*bytes as f64)))).join(", ")
}

/// Returns what a finding's process has resident, if the finding is about that.
pub fn of_finding<'a>(check: &'a Check, finding: &Finding) -> Option<&'a ResidentReport> {
    check.processes.get(finding.process?)?.resident.as_ref()
}

/// Returns a paragraph for each process whose live blocks do not explain its resident memory.
pub fn paragraphs(check: &Check, details: Details) -> Vec<Paragraph> {
    let findings = check.findings.iter().filter(|finding| finding.kind == FindingKind::Resident);
    findings
        .filter_map(|finding| Some(paragraph(check, finding, of_finding(check, finding)?, details)))
        .collect()
}

fn paragraph(
    check: &Check,
    finding: &Finding,
    resident: &ResidentReport,
    details: Details,
) -> Paragraph {
    let style = Severity::Warning.style();
    let mut paragraph = Paragraph::new(style, Severity::Warning.name(), &finding.message);
    paragraph.text_field("parts", [&parts(resident)]);
    let in_words = |bytes: i64| size(bytes as f64);
    paragraph.field("resident", plot::captioned(style, &resident.series, check, in_words));
    let pins = check.sites_of(finding).take(details.limit(MOST_SITES)).map(|(site, pinned)| {
        let blocks = count(site.live.blocks as usize, "block");
        site_line(&format!("{} by {blocks}", size(pinned)), site, details.extent())
    });
    paragraph.field("pinned", pins);
    let Parts { allocator, mapped, stacks, files, .. } = resident.parts;
    if allocator >= mapped.max(stacks).max(files) {
        paragraph.advise("help", remedy(resident.allocator_name));
    }
    paragraph
        .advise("help", "this is no leak of blocks; to make it fail, set a budget for `resident`");
    paragraph.closing(&[check]);
    paragraph
}

fn remedy(allocator: Option<Allocator>) -> &'static str {
    match allocator {
        Some(Allocator::Glibc) => {
            "glibc keeps the free pages below a live block; `malloc_trim(0)` gives them back, and MALLOC_ARENA_MAX=2 leaves it fewer heaps"
        }
        Some(Allocator::Jemalloc) => {
            "jemalloc gives free pages back over 10 s, and only while it is called; set `background_thread:true` or a lower `dirty_decay_ms` in its `malloc_conf`"
        }
        Some(Allocator::Mimalloc) => {
            "mimalloc gives free pages back after a delay, and only while it is called; call `mi_collect(true)`, or set MIMALLOC_PURGE_DELAY=0"
        }
        Some(Allocator::Tcmalloc) => {
            "tcmalloc gives free pages back slowly; call `MallocExtension_ReleaseFreeMemory()`, or raise its release rate"
        }
        Some(Allocator::Snmalloc) | None => {
            "the allocator keeps free pages for reuse; a smaller peak, or making long-lived values before a burst, leaves it fewer"
        }
    }
}
