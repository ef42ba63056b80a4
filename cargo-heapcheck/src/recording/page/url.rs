//! Parses and builds the URLs of the pages. A URL holds everything that its page depends on.

use std::collections::BTreeMap;

use anyhow::Result;
use clap::{Args, FromArgMatches, ValueEnum};
use serde::Serialize;

use crate::model::error::usage;
use crate::model::table::Link;
use crate::recording::filter::Filter;
use crate::recording::views::View;

/// The parameters that belong to a single page. All others are filters.
const PAGE_PARAMETERS: [&str; 6] = ["of", "allocated", "pid", "from", "to", "query"];

/// One of the pages that the server has.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Page {
    View(View),
    Diff,
    Sql,
}

impl Page {
    pub fn all() -> impl Iterator<Item = Self> {
        View::value_variants().iter().map(|&view| Self::View(view)).chain([Self::Diff, Self::Sql])
    }

    pub fn name(self) -> String {
        match self {
            Self::View(view) => view.name(),
            Self::Diff => "diff".to_owned(),
            Self::Sql => "sql".to_owned(),
        }
    }

    /// Tells whether a filter has no effect on this page, and is only kept for the others.
    fn ignores(self, filter: &str) -> bool {
        match self {
            Self::Sql => true,
            Self::Diff | Self::View(View::Peak) => filter == "snapshot",
            Self::View(View::Resident) => {
                !["process", "live-from", "live-to", "graph-from", "graph-to"].contains(&filter)
            }
            Self::View(_) => false,
        }
    }

    fn has_tree_from_root(self) -> bool {
        matches!(self, Self::View(View::Tree | View::Flame))
    }
}

/// A filter in a page's URL, and the link that removes it.
#[derive(Serialize)]
pub struct SetFilter<'a> {
    name: &'a str,
    value: &'a str,
    is_ignored: bool,
    removal: String,
}

/// A page, and the parameters of its query string that have a value.
pub struct PageUrl {
    pub(super) page: Page,
    parameters: Vec<(String, String)>,
}

impl PageUrl {
    /// Parses a URL's path and query. Returns `None` if there is no such page.
    pub fn parse(path: &str, query: &str) -> Option<Self> {
        let name = path.strip_prefix('/')?;
        let page = Page::all().find(|page| name.is_empty() || page.name() == name)?;
        let pairs = form_urlencoded::parse(query.as_bytes()).into_owned();
        let parameters = pairs.filter(|(_, value)| !value.trim().is_empty()).collect();
        Some(Self { page, parameters })
    }

    /// Returns the last value of a parameter.
    pub fn get(&self, wanted: &str) -> Option<&str> {
        self.parameters.iter().rfind(|(name, _)| name == wanted).map(|(_, value)| value.as_str())
    }

    pub fn values(&self) -> BTreeMap<&str, &str> {
        self.parameters.iter().map(|(name, value)| (name.as_str(), value.as_str())).collect()
    }

    /// Returns the functions that lead to the top of the tree that is shown.
    pub fn tree_path(&self) -> Vec<String> {
        let path = self.parameters.iter().filter(|(name, _)| name == "path");
        path.map(|(_, function)| function.clone()).collect()
    }

    /// Returns a link to the whole tree, and one to each level of [`Self::tree_path`].
    pub fn breadcrumbs(&self) -> Vec<String> {
        let mut parameters = Vec::new();
        let mut links = vec![self.href(&self.page.name(), &[])];
        for function in self.tree_path() {
            parameters.push(("path", function));
            links.push(self.href(&self.page.name(), &parameters));
        }
        links
    }

    /// Returns the filters that are set, apart from the tree's path.
    pub fn set_filters(&self) -> Vec<SetFilter<'_>> {
        let filters = self.values().into_iter().filter(|(name, _)| follows_the_user(name));
        let with_removal = |(name, value)| {
            let others = self.parameters.iter().filter(|(other, _)| other != name);
            let removal =
                address(&self.page.name(), others.map(|(name, value)| (&**name, &**value)));
            SetFilter { name, value, is_ignored: self.page.ignores(name), removal }
        };
        filters.map(with_removal).collect()
    }

    /// Parses the filters. The parser is that of the flags, so the two cannot differ.
    pub fn filter(&self) -> Result<Filter> {
        let mut flags = Vec::new();
        for (name, value) in &self.parameters {
            match name.as_str() {
                "all-frames" => flags.push(format!("--{name}")),
                // These single out one block.
                "allocated" => {
                    flags.extend(["from", "to"].map(|end| format!("--{name}-{end}={value}")))
                }
                "pid" => flags.push(format!("--process={value}")),
                name if PAGE_PARAMETERS.contains(&name) || self.page.ignores(name) => {}
                _ => flags.push(format!("--{name}={value}")),
            }
        }
        let command = clap::Command::new("")
            .no_binary_name(true)
            .disable_help_flag(true)
            .args_override_self(true);
        Filter::augment_args(command)
            .try_get_matches_from(flags)
            .and_then(|matches| Filter::from_arg_matches(&matches))
            .map_err(|error| usage(parameter_error(&error)))
    }

    /// Returns a link to another page with the same filters.
    pub(super) fn href_of_page(&self, page: Page) -> String {
        let has_same_tree = self.page.has_tree_from_root() && page.has_tree_from_root();
        let path = self.tree_path().into_iter().filter(|_| has_same_tree);
        self.href(&page.name(), &Vec::from_iter(path.map(|function| ("path", function))))
    }

    /// Returns the target of a row's link. A link to the tree leads from the flame graph to itself.
    pub fn href_of_link(&self, link: &Link) -> String {
        if self.page == Page::View(View::Flame) && link.view == View::Tree.name() {
            self.href(&self.page.name(), &link.parameters)
        } else {
            self.href(&link.view, &link.parameters)
        }
    }

    /// Builds a link that sets the `new` parameters and keeps the other filters, except `path`.
    fn href(&self, page_name: &str, new: &[(&str, String)]) -> String {
        let is_kept = |name: &str| {
            follows_the_user(name) && new.iter().all(|(replaced, _)| *replaced != name)
        };
        let old = self.parameters.iter().map(|(name, value)| (&**name, &**value));
        let new = new.iter().map(|(name, value)| (*name, &**value));
        address(page_name, old.filter(|(name, _)| is_kept(name)).chain(new))
    }
}

/// Tells whether a parameter is kept from one page to the next.
fn follows_the_user(name: &str) -> bool {
    name != "path" && !PAGE_PARAMETERS.contains(&name)
}

fn address<'a>(page_name: &str, parameters: impl Iterator<Item = (&'a str, &'a str)>) -> String {
    let query = form_urlencoded::Serializer::new(String::new()).extend_pairs(parameters).finish();
    if query.is_empty() { format!("/{page_name}") } else { format!("/{page_name}?{query}") }
}

/// Rewords clap's error about a flag as one about a parameter.
fn parameter_error(error: &clap::Error) -> String {
    let text = error.render().to_string();
    let first_line = text.lines().next().unwrap_or_default();
    first_line.trim_start_matches("error: ").replace("'--", "'")
}
