//! Finds `heapcheck.toml`, and reads it as a whole.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::Result;
use serde::Deserialize;

use super::layer::Layer;
use super::located::Located;
use super::loops::{self, LoopEntry, LoopKeys};
use super::resources::{self, ResourceKeys};
use super::rules::{self, AllowKeys, ImportKeys, TypeKeys};
use super::settings::{self, SettingsKeys, TestEntry};
use super::suggestion;
use crate::judge::rules::Rules;
use crate::plan::source::Source;

pub const FILE_NAME: &str = "heapcheck.toml";

/// The file's JSON schema, for editors. A test generates it from the types that parse the file.
pub const SCHEMA: &str = include_str!("../../../heapcheck.schema.json");

/// The validated contents of `heapcheck.toml`.
#[derive(Default)]
pub struct Config {
    pub defaults: Layer,
    pub tests: Vec<TestEntry>,
    pub loops: Vec<LoopEntry>,
    pub rules: Rules,
    /// The folder where the file is, or would be.
    pub folder: PathBuf,
    /// The file as it is written.
    pub text: String,
}

/// Settings for `cargo heapcheck`.
#[derive(Default, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema), schemars(title = "heapcheck.toml"))]
#[serde(default, deny_unknown_fields)]
pub struct FileKeys {
    /// What holds for every check, unless an entry says otherwise.
    defaults: SettingsKeys,
    /// Settings for some tests. Every matching entry applies, and later ones override earlier ones.
    test: Vec<Located<SettingsKeys>>,
    /// Names for blocks, and budgets for types.
    r#type: Vec<Located<TypeKeys>>,
    /// Growth that is known and accepted.
    allow: Vec<Located<AllowKeys>>,
    /// What is counted besides blocks.
    resource: Vec<ResourceKeys>,
    import: ImportKeys,
    /// Loops, by name.
    r#loop: BTreeMap<Located<String>, LoopKeys>,
}

impl Config {
    /// Reads the file that was asked for, or else the one in `root` if there is one.
    pub fn find(asked: Option<&Path>, root: &Path) -> Result<Self> {
        let usual = root.join(FILE_NAME);
        let path = std::path::absolute(asked.unwrap_or(&usual))?;
        let is_absent = asked.is_none() && usual.symlink_metadata().is_err();
        let config = if is_absent { Self::default() } else { Self::parse(&Source::read(&path)?)? };
        Ok(Self { folder: path.parent().unwrap_or(root).to_owned(), ..config })
    }

    pub(super) fn parse(source: &Source) -> Result<Self> {
        let file: FileKeys = toml::from_str(&source.text).map_err(|error| {
            let offset = error.span().unwrap_or_default().start;
            source.error(offset, &suggestion::explain(error.message()))
        })?;
        let defaults = settings::read_defaults(source, file.defaults)?;
        let mut rules = rules::read(source, &file.r#type, &file.allow, &file.import)?;
        rules.resources = resources::read(source, &file.resource, &file.import.resources)?;
        let mut config = Self { defaults, rules, text: source.text.clone(), ..Self::default() };
        for (name, keys) in file.r#loop {
            config.loops.push(loops::read(source, name, keys)?);
        }
        for entry in file.test {
            config.tests.push(settings::read_test(source, entry)?);
        }
        Ok(config)
    }
}

/// Returns the nearest folder that has the file, from the working directory up, or else the working
/// directory. It serves where there may be no Cargo project.
pub fn nearest_folder() -> PathBuf {
    let here = std::env::current_dir().unwrap_or_default();
    let has = |folder: &Path, name| folder.join(name).symlink_metadata().is_ok();
    // A file above the repository is somebody else's.
    let top = here.ancestors().position(|folder| has(folder, ".git") || has(folder, "Cargo.lock"));
    let mut folders = here.ancestors().take(top.unwrap_or(0) + 1);
    folders.find(|folder| has(folder, FILE_NAME)).unwrap_or(&here).to_owned()
}
