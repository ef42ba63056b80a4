//! A page's address, which has all that the page depends on.

use std::collections::BTreeMap;

use anyhow::Result;
use clap::{Args, FromArgMatches, ValueEnum};

use crate::model::error::usage;
use crate::recording::filter::Filter;
use crate::recording::table::Link;
use crate::recording::views::View;

/// Settings that belong to one page, and are no filters.
const OWN: [&str; 4] = ["of", "from", "to", "query"];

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
}

pub struct Address {
    pub(super) page: Page,
    settings: Vec<(String, String)>,
}

impl Address {
    /// `None` if there is no such page.
    pub fn parse(path: &str, query: &str) -> Option<Self> {
        let name = path.strip_prefix('/')?;
        let page = Page::all().find(|page| name.is_empty() || page.name() == name)?;
        let settings = form_urlencoded::parse(query.as_bytes()).into_owned();
        Some(Self {
            page,
            settings: settings.filter(|(_, value)| !value.trim().is_empty()).collect(),
        })
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.settings.iter().rfind(|(own, _)| own == name).map(|(_, value)| value.as_str())
    }

    pub fn values(&self) -> BTreeMap<&str, &str> {
        self.settings.iter().map(|(name, value)| (name.as_str(), value.as_str())).collect()
    }

    pub fn path(&self) -> Vec<String> {
        self.settings
            .iter()
            .filter(|(name, _)| name == "path")
            .map(|(_, value)| value.clone())
            .collect()
    }

    /// For the top of a tree and each level of its path, the address that goes back there.
    pub fn path_links(&self) -> Vec<String> {
        let path = self.path();
        let back = |length: usize| {
            self.moved(self.page, path[..length].iter().map(|it| ("path", it.as_str())).collect())
        };
        (0..=path.len()).map(back).collect()
    }

    /// The flags' own parser reads them, so the two cannot differ.
    pub fn filter(&self) -> Result<Filter> {
        let filters = self.settings.iter().filter(|(name, _)| !OWN.contains(&name.as_str()));
        let flags = filters.map(|(name, value)| {
            if name == "all-frames" { format!("--{name}") } else { format!("--{name}={value}") }
        });
        let command = clap::Command::new("")
            .no_binary_name(true)
            .disable_help_flag(true)
            .args_override_self(true);
        let matches = Filter::augment_args(command).try_get_matches_from(flags);
        matches.and_then(|it| Filter::from_arg_matches(&it)).map_err(|error| {
            let text = error.render().to_string();
            usage(
                text.lines()
                    .next()
                    .unwrap_or_default()
                    .trim_start_matches("error: ")
                    .replace("'--", "'"),
            )
        })
    }

    /// With the same filters.
    pub(super) fn of_page(&self, page: Page) -> String {
        self.moved(page, Vec::new())
    }

    pub fn of_link(&self, link: &Link) -> String {
        let page = if link.view == View::Tree && self.page == Page::View(View::Flame) {
            self.page
        } else {
            Page::View(link.view)
        };
        self.moved(
            page,
            link.settings.iter().map(|(name, value)| (*name, value.as_str())).collect(),
        )
    }

    fn moved(&self, page: Page, new: Vec<(&str, &str)>) -> String {
        let is_kept = |name: &str| {
            name != "path" && !OWN.contains(&name) && new.iter().all(|(other, _)| *other != name)
        };
        let kept = self.settings.iter().filter(|(name, _)| is_kept(name));
        let query = form_urlencoded::Serializer::new(String::new())
            .extend_pairs(kept)
            .extend_pairs(&new)
            .finish();
        format!("/{}{}{query}", page.name(), if query.is_empty() { "" } else { "?" })
    }
}
