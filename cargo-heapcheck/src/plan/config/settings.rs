//! Reads `[defaults]` and `[[test]]`.

use std::num::NonZeroU32;

use anyhow::Result;
use serde::Deserialize;
use wildmatch::WildMatch;

use super::budgets::with_budgets;
use super::layer::Layer;
use super::located::Located;
use super::values::{BlockCount, Percentage, Skip, Time};
use crate::model::settings::Denial;
use crate::model::units::Bytes;
use crate::plan::source::Source;

/// A `[[test]]` entry: the tests that it is for, and their settings.
pub struct TestEntry {
    pattern: WildMatch,
    package: Option<String>,
    /// Where it stands, as `file:line`.
    pub place: String,
    pub layer: Layer,
}

impl TestEntry {
    /// Returns whether the entry is for this test. `name` is the test's own; `full_name` has its
    /// binary's id in front.
    pub fn matches(&self, package: &str, name: &str, full_name: &str) -> bool {
        let subject = if self.pattern.pattern_chars().contains(&' ') { full_name } else { name };
        self.package().is_none_or(|wanted| wanted == package) && self.pattern.matches(subject)
    }

    pub fn package(&self) -> Option<&str> {
        self.package.as_deref()
    }
}

// `[defaults]` is parsed with these keys too, so that an error can say where `match`, `package` and
// `allow` belong.
with_budgets! {
    /// Settings for some tests.
    #[derive(Default, Deserialize)]
    #[cfg_attr(test, derive(schemars::JsonSchema), schemars(inline))]
    #[cfg_attr(test, schemars(extend("anyOf" = [{ "required": ["match"] }, { "required": ["package"] }])))]
    #[serde(deny_unknown_fields, rename_all = "kebab-case", expecting = "a table of settings")]
    pub struct SettingsKeys {
        /// The test's whole name, with `*` for any text and `?` for one character. With a space in
        /// it, the check's name.
        r#match: Option<Located<String>>,
        /// The package's name.
        package: Option<Located<String>>,
        /// The most that a growing check may spend on further iterations.
        #[cfg_attr(test, schemars(extend("default" = "30s")))]
        time: Option<Time>,
        /// One iteration that takes longer is a hang.
        #[cfg_attr(test, schemars(extend("default" = "10min")))]
        timeout: Option<Time>,
        /// There is no pass before this many iterations.
        min_iterations: Option<NonZeroU32>,
        /// The most iterations of one check.
        #[cfg_attr(test, schemars(extend("default" = 65536)))]
        max_iterations: Option<NonZeroU32>,
        /// What else fails: causes of an inconclusive check, and lost blocks in a single run.
        #[cfg_attr(test, schemars(extend("default" = [])))]
        deny: Option<Vec<Denial>>,
        /// Check it with nothing else running.
        #[cfg_attr(test, schemars(extend("default" = false)))]
        serial: Option<bool>,
        /// If `false`, run the test exactly once. Its growth is then unknown.
        #[cfg_attr(test, schemars(extend("default" = true)))]
        repeat: Option<bool>,
        /// The reason not to run it. `false` undoes an earlier entry.
        skip: Option<Skip>,
        /// The reason why it leaks on purpose. All its growth is then accepted.
        #[cfg_attr(test, schemars(extend("pattern" = r"\S")))]
        allow: Option<Located<String>>,
        /// Compare each site with a committed file, which `cargo heapcheck accept` writes.
        #[cfg_attr(test, schemars(extend("default" = false)))]
        baseline: Option<bool>,
        /// How far a figure may move from its baseline.
        #[cfg_attr(test, schemars(extend("default" = "5%")))]
        tolerance: Option<Percentage>,
    }
}

impl SettingsKeys {
    fn into_layer(self, source: &Source) -> Layer {
        Layer {
            budgets: self.budgets(source),
            time: self.time,
            timeout: self.timeout,
            min_iterations: self.min_iterations,
            max_iterations: self.max_iterations,
            deny: self.deny,
            serial: self.serial,
            repeat: self.repeat,
            skip: self.skip,
            allow: self.allow.map(|reason| reason.value),
            baseline: self.baseline,
            tolerance: self.tolerance,
        }
    }
}

pub fn read_defaults(source: &Source, keys: SettingsKeys) -> Result<Layer> {
    let only_for_tests = [&keys.r#match, &keys.package, &keys.allow];
    if let Some(key) = only_for_tests.into_iter().find_map(Option::as_ref) {
        let message = "[defaults] applies to every test\nmove this to a [[test]] entry";
        return Err(source.error(key.offset, message));
    }
    Ok(keys.into_layer(source))
}

pub fn read_test(source: &Source, entry: Located<SettingsKeys>) -> Result<TestEntry> {
    let Located { value: mut keys, offset } = entry;
    if keys.r#match.is_none() && keys.package.is_none() {
        let message = "this entry does not say which tests it is for\n\
                       add `match = \"NAME\"`, in which `*` stands for anything";
        return Err(source.error(offset, message));
    }
    if let Some(reason) = &keys.allow
        && reason.value.trim().is_empty()
    {
        let message = "the reason is empty\nsay why the test is meant to grow";
        return Err(source.error(reason.offset, message));
    }
    let pattern = keys.r#match.take().unwrap_or_else(|| Located { value: "*".to_owned(), offset });
    Ok(TestEntry {
        place: source.place(pattern.offset),
        pattern: glob(source, &pattern)?,
        package: keys.package.take().map(|package| package.value),
        layer: keys.into_layer(source),
    })
}

/// Compiles a pattern for test names. No test's name has the characters of a richer pattern
/// language, so those are a mistake.
fn glob(source: &Source, pattern: &Located<String>) -> Result<WildMatch> {
    let text = &pattern.value;
    let fault = match text.chars().find(|character| "[]{}()|^$\\+".contains(*character)) {
        Some(character) => format!("`{character}` has no meaning in a pattern"),
        None if text.trim().is_empty() => "the pattern is empty".to_owned(),
        None => return Ok(WildMatch::new(text)),
    };
    let help = "`*` stands for any text and `?` for one character; for alternatives, write an entry for each";
    Err(source.error(pattern.offset, &format!("{fault}\n{help}")))
}
