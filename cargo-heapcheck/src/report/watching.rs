//! Says how a watch stands while it goes on.

use std::time::Duration;

use humantime::format_duration;

use super::details::Details;
use super::frames::{self, Extent};
use super::schema::{Check, Process};
use super::{holders, leaks, plot};
use crate::model::units::size;

const MOST_FRAMES: usize = 12;

/// A line of source that grows.
pub struct Row {
    pub place: String,
    pub types: String,
    pub rate: String,
    pub live: String,
    pub plot: String,
    /// Who holds its blocks, once a scan has shown that.
    pub holder: Option<String>,
    pub stack: Vec<String>,
}

/// Returns the lines that grow, the fastest first.
pub fn rows(check: &Check, details: Details) -> Vec<Row> {
    let row = |leak: leaks::Leak| {
        let group = &leak[0].group;
        let site = group.retainer();
        let holder = match site.reachable {
            Some(false) => Some("nothing: its blocks are lost".to_owned()),
            _ => holders::paths(site, details.verbose).into_iter().next(),
        };
        let stack = frames::stack_lines(&site.stack, Extent::Relevant, MOST_FRAMES);
        Row {
            place: plain(&frames::name(group.lead)),
            types: plain(&group.type_names()),
            rate: check.period().size(group.growth().bytes),
            live: size(group.live().bytes as f64),
            plot: plot::bars(&group.series()),
            holder: holder.as_deref().map(plain),
            stack: stack.iter().map(|line| plain(line)).collect(),
        }
    };
    leaks::growing([check].into_iter()).into_iter().map(row).collect()
}

/// Returns a text without colours, in which nothing can steer a terminal.
pub fn plain(text: &str) -> String {
    super::style::inert(&anstream::adapter::strip_str(text).to_string())
}

/// Returns what a process has live and resident.
pub fn sizes(process: &Process) -> String {
    let live = size(process.live.unwrap_or_default().bytes as f64);
    match process.resident.as_ref().and_then(|resident| resident.series.last()) {
        Some(&resident) => format!("{live} live, {} resident", size(resident as f64)),
        None => format!("{live} live"),
    }
}

pub fn elapsed(time: Duration) -> String {
    format_duration(Duration::from_secs(time.as_secs())).to_string()
}

/// Returns the one line that is printed now and then where there is no terminal.
pub fn line(check: &Check, time: Duration, details: Details) -> String {
    let processes =
        check.processes.iter().map(|process| format!("{} has {}", process.name, sizes(process)));
    let rows = rows(check, details);
    let growth = match &rows[..] {
        [] => "no line grows".to_owned(),
        [only] => format!("{} grows by {}", only.place, only.rate),
        [first, ..] => format!("{} lines grow, {} by {}", rows.len(), first.place, first.rate),
    };
    format!("{}: {}; {growth}", elapsed(time), Vec::from_iter(processes).join("; "))
}
