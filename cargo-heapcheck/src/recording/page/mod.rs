//! The views as HTML: one at a time for the server, and all in one file for `export`.

mod address;
mod section;

use anyhow::Result;
use clap::ValueEnum;
use minijinja::{Environment, context};
use serde::Serialize;

pub use self::address::Address;
use self::address::Page;
use self::section::Section;
use super::file::Recording;
use super::filter::Filter;
use super::sql;
use super::views::{View, diff};
use crate::model::snapshot::FIRST_SNAPSHOT;

pub const STYLE: &str = include_str!("page.css");
pub const SCRIPT: &str = include_str!("page.js");

const MOST_SQL_ROWS: usize = 1000;

/// A page is for reading. The commands give longer lists.
const LONGEST_LIST: usize = 2000;

#[derive(Serialize)]
struct Tab {
    name: String,
    href: String,
    is_current: bool,
}

fn render(context: minijinja::Value) -> Result<String> {
    let mut templates = Environment::new();
    templates.add_template("page.html", include_str!("page.html"))?;
    templates.add_template("section.html", include_str!("section.html"))?;
    templates.add_template("filters.html", include_str!("filters.html"))?;
    Ok(templates.get_template("page.html")?.render(context)?)
}

fn snapshot_names(recording: &Recording) -> Result<Vec<String>> {
    let names = recording
        .all("SELECT name FROM snapshots GROUP BY name ORDER BY max(time) LIMIT 500", [])?;
    Ok(names.into_iter().map(|(name,)| name).collect())
}

/// Without names it is from a loop's first snapshot, or else the earliest, to the usual one.
fn diff(
    recording: &Recording,
    names: [Option<&str>; 2],
    filter: &Filter,
) -> Result<super::table::Table> {
    let known = snapshot_names(recording)?;
    let first = known.iter().find(|name| *name == FIRST_SNAPSHOT).or(known.first());
    diff::table(
        [(recording, names[0].or(first.map(String::as_str))), (recording, names[1])],
        filter,
    )
}

/// The page at an address. What goes wrong is shown on it, and given too.
pub fn at(
    open: impl Fn() -> Result<Recording>,
    address: &Address,
    explain: impl Fn(&anyhow::Error) -> String,
) -> Result<(String, Option<anyhow::Error>)> {
    let recording = open()?;
    let snapshots = snapshot_names(&recording)?;
    let section = address.filter().and_then(|mut filter| {
        filter.limit =
            filter.limit.map(|limit| limit.min(LONGEST_LIST.try_into().unwrap_or(limit)));
        let table = match (address.page, address.get("query")) {
            (Page::View(View::Block), _) if address.get("of").is_none() => return Ok(None),
            (Page::View(view), _) => {
                return Section::of_view(&recording, view, &filter, Some(address)).map(Some);
            }
            (Page::Diff, _) => diff(&recording, [address.get("from"), address.get("to")], &filter)?,
            (Page::Sql, Some(query)) => sql::query(open()?, query, MOST_SQL_ROWS)?,
            (Page::Sql, None) => return Ok(None),
        };
        Ok(Some(Section::of_table(&address.page.name(), &table, Some(address))))
    });
    let tab = |page: Page| Tab {
        name: page.name(),
        href: address.of_page(page),
        is_current: page == address.page,
    };
    let page = render(context! {
        title => file_name(&recording),
        command => recording.command.as_str(),
        page => address.page.name(),
        tabs => serialised(Vec::from_iter(Page::all().map(tab))),
        values => serialised(address.values()),
        path => address.path(),
        path_links => address.path_links(),
        snapshots,
        sections => serialised(Vec::from_iter(section.iter().flatten())),
        error => section.as_ref().err().map(explain),
    })?;
    Ok((page, section.err()))
}

/// Every view that needs no argument, with the style sheet inside.
pub fn whole(recording: &Recording, filter: &Filter) -> Result<String> {
    let views = View::value_variants().iter().filter(|&&view| view != View::Block);
    let mut sections: Vec<Section> = views
        .map(|&view| Section::of_view(recording, view, filter, None))
        .collect::<Result<_>>()?;
    if snapshot_names(recording)?.len() > 1 {
        sections.push(Section::of_table("diff", &diff(recording, [None; 2], filter)?, None));
    }
    let tab = |it: &Section| Tab {
        name: it.name.clone(),
        href: format!("#{}", it.name),
        is_current: false,
    };
    render(context! {
        title => file_name(recording),
        command => recording.command.as_str(),
        tabs => serialised(Vec::from_iter(sections.iter().map(tab))),
        sections => serialised(&sections),
        style => STYLE,
    })
}

fn serialised(value: impl Serialize) -> minijinja::Value {
    minijinja::Value::from(minijinja::value::Serde(value))
}

fn file_name(recording: &Recording) -> String {
    recording.path.file_name().unwrap_or_default().display().to_string()
}
