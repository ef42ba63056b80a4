//! Renders the views as HTML: one at a time for the server, and all in one file for `export`.

mod section;
mod url;

use std::num::NonZeroUsize;

use anyhow::Result;
use clap::ValueEnum;
use minijinja::{Environment, context};
use serde::Serialize;

use self::section::Section;
use self::url::Page;
pub use self::url::PageUrl;
use super::file::RecordingReader;
use super::filter::Filter;
use super::sql;
use super::views::View;
use super::views::diff::{self, Side};
use crate::model::snapshot::FIRST_SNAPSHOT;
use crate::model::table::Table;

pub const STYLE: &str = include_str!("page.css");
pub const SCRIPT: &str = include_str!("page.js");

const MAX_SQL_ROWS: usize = 1000;

/// The longest list that a page shows. The subcommands have no such limit.
const MAX_LIMIT: NonZeroUsize = NonZeroUsize::new(2000).unwrap();

#[derive(Serialize)]
struct Tab {
    name: String,
    href: String,
    is_current: bool,
}

/// A page that is ready to be sent.
pub struct RenderedPage {
    pub html: String,
    /// The error that the page shows in place of its view.
    pub error: Option<anyhow::Error>,
}

/// Renders the page at a URL. If its view fails, the page shows what `explain` makes of the error.
pub fn render_one(
    open: impl Fn() -> Result<RecordingReader>,
    url: &PageUrl,
    explain: impl Fn(&anyhow::Error) -> String,
) -> Result<RenderedPage> {
    let recording = open()?;
    let snapshots = snapshot_names(&recording)?;
    let (sections, error) = match sections_at(url, &recording, open) {
        Ok(sections) => (sections, None),
        Err(error) => (Vec::new(), Some(error)),
    };
    let tabs: Vec<Tab> = Page::all()
        .map(|page| Tab {
            name: page.name(),
            href: url.href_of_page(page),
            is_current: page == url.page,
        })
        .collect();
    let html = render(context! {
        title => recording.file_name(),
        command => recording.command.as_str(),
        page => url.page.name(),
        tabs => serialised(tabs),
        values => serialised(url.values()),
        filters => serialised(url.set_filters()),
        types => type_names(&recording)?,
        path => url.tree_path(),
        path_links => url.breadcrumbs(),
        snapshots,
        sections => serialised(sections),
        error => error.as_ref().map(explain),
    })?;
    Ok(RenderedPage { html, error })
}

/// Makes the sections of a page. It has none if its form has yet to be filled in.
fn sections_at(
    url: &PageUrl,
    recording: &RecordingReader,
    open: impl Fn() -> Result<RecordingReader>,
) -> Result<Vec<Section>> {
    let mut filter = url.filter()?;
    filter.limit = filter.limit.map(|limit| limit.min(MAX_LIMIT));
    let table = match url.page {
        Page::View(View::Block) if url.get("of").is_none() => return Ok(Vec::new()),
        Page::View(view) => {
            let mut sections = vec![Section::of_view(recording, view, &filter, Some(url))?];
            if view == View::Overview {
                // A snapshot is the table's moment, and the graphs show the time around it.
                let filter = Filter { snapshot: None, ..filter };
                for graph in [View::Footprint, View::Resident] {
                    sections.push(Section::of_view(recording, graph, &filter, Some(url))?);
                }
            }
            return Ok(sections);
        }
        Page::Diff => diff_table(recording, url.get("from"), url.get("to"), &filter)?,
        Page::Sql => {
            let Some(query) = url.get("query") else { return Ok(Vec::new()) };
            sql::query(open()?, query, MAX_SQL_ROWS)?
        }
    };
    Ok(vec![Section::of_table(&url.page.name(), &table, Some(url))])
}

/// Renders every view that needs no argument into one page, with the style sheet inside.
pub fn render_all(recording: &RecordingReader, filter: &Filter) -> Result<String> {
    let mut sections = Vec::new();
    for &view in View::value_variants() {
        // A path begins at the root, and this tree at the allocator.
        let path = if view == View::Uncategorized { Vec::new() } else { filter.path.clone() };
        if view != View::Block {
            sections.push(Section::of_view(
                recording,
                view,
                &Filter { path, ..filter.clone() },
                None,
            )?);
        }
    }
    if snapshot_names(recording)?.len() > 1 {
        sections.push(Section::of_table("diff", &diff_table(recording, None, None, filter)?, None));
    }
    let tabs: Vec<Tab> = sections
        .iter()
        .map(|section| Tab {
            name: section.name.clone(),
            href: format!("#{}", section.name),
            is_current: false,
        })
        .collect();
    render(context! {
        title => recording.file_name(),
        command => recording.command.as_str(),
        tabs => serialised(tabs),
        sections => serialised(sections),
        filtered => filter.description(),
        style => STYLE,
    })
}

/// Compares two moments. Without a live window, `from` defaults to a loop's first snapshot or else to
/// the earliest, and `to` to the latest.
fn diff_table(
    recording: &RecordingReader,
    from: Option<&str>,
    to: Option<&str>,
    filter: &Filter,
) -> Result<Table> {
    let names = snapshot_names(recording)?;
    let first = names.iter().find(|name| *name == FIRST_SNAPSHOT).or(names.first());
    let first = first.filter(|_| !filter.has_live_window());
    let before = Side { recording, snapshot: from.or(first.map(String::as_str)) };
    diff::table(
        before,
        Side { recording, snapshot: to },
        &Filter { snapshot: None, ..filter.clone() },
    )
}

/// Returns the types that the field for them offers.
fn type_names(recording: &RecordingReader) -> Result<Vec<String>> {
    let query = "SELECT type FROM sites GROUP BY type ORDER BY total(weight) DESC LIMIT 200";
    Ok(recording.rows(query, [])?.into_iter().map(|(name,)| name).collect())
}

fn snapshot_names(recording: &RecordingReader) -> Result<Vec<String>> {
    let query = "SELECT name FROM snapshots GROUP BY name ORDER BY max(time) LIMIT 500";
    Ok(recording.rows(query, [])?.into_iter().map(|(name,)| name).collect())
}

fn render(context: minijinja::Value) -> Result<String> {
    let mut templates = Environment::new();
    templates.add_template("page.html", include_str!("page.html"))?;
    templates.add_template("section.html", include_str!("section.html"))?;
    templates.add_template("filters.html", include_str!("filters.html"))?;
    Ok(templates.get_template("page.html")?.render(context)?)
}

fn serialised(value: impl Serialize) -> minijinja::Value {
    minijinja::Value::from(minijinja::value::Serde(value))
}
