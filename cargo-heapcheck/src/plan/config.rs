//! Reads `heapcheck.toml`.

use std::fmt;
use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use serde::Deserialize;
use serde::de::{self, Deserializer, Visitor};
use toml::Spanned;
use wildmatch::WildMatch;

use super::source::Source;
use crate::check::Cause;
use crate::quantity::{Bytes, parse_duration};

pub const FILE_NAME: &str = "heapcheck.toml";

#[derive(Default)]
pub struct Config {
    pub defaults: Entry,
    pub tests: Vec<TestEntry>,
}

pub struct TestEntry {
    pattern: WildMatch,
    package: Option<String>,
    /// `file:line`.
    pub place: String,
    pub entry: Entry,
}

impl TestEntry {
    /// `name` is the test's own; `full_name` has its binary's id in front.
    pub fn matches(&self, package: &str, name: &str, full_name: &str) -> bool {
        let subject = if self.pattern.pattern_chars().contains(&' ') { full_name } else { name };
        self.package.as_deref().is_none_or(|wanted| wanted == package)
            && self.pattern.matches(subject)
    }

    pub fn package(&self) -> Option<&str> {
        self.package.as_deref()
    }
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    #[serde(default)]
    defaults: Entry,
    #[serde(default)]
    test: Vec<Spanned<Entry>>,
}

/// The keys of `[defaults]` and of a `[[test]]`.
#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case", expecting = "a table of settings")]
pub struct Entry {
    r#match: Option<Spanned<String>>,
    package: Option<Spanned<String>>,
    pub growth: Option<Bytes>,
    pub time: Option<Time>,
    pub timeout: Option<Time>,
    pub max_iterations: Option<std::num::NonZeroU32>,
    pub deny: Option<Vec<Cause>>,
    pub serial: Option<bool>,
    pub repeat: Option<bool>,
    pub skip: Option<Skip>,
}

impl Config {
    /// Reads the file that was asked for, or else the one in `root` if there is one.
    pub fn find(asked: Option<&Path>, root: &Path) -> Result<Self> {
        let usual = root.join(FILE_NAME);
        match asked {
            None if usual.symlink_metadata().is_err() => Ok(Self::default()),
            path => Self::parse(&Source::read(path.unwrap_or(&usual))?),
        }
    }

    fn parse(source: &Source) -> Result<Self> {
        let file: File = toml::from_str(&source.text).map_err(|error| {
            source.error(error.span().unwrap_or_default().start, &with_suggestion(error.message()))
        })?;
        if let Some(key) = file.defaults.r#match.as_ref().or(file.defaults.package.as_ref()) {
            return Err(source.error(
                key.span().start,
                "[defaults] applies to every test\nmove this to a [[test]] entry",
            ));
        }
        let test = |entry: Spanned<Entry>| {
            let (start, mut entry) = (entry.span().start, entry.into_inner());
            let (pattern, package) = (entry.r#match.take(), entry.package.take());
            if pattern.is_none() && package.is_none() {
                return Err(source.error(start, "this entry does not say which tests it is for\nadd `match = \"NAME\"`, in which `*` stands for anything"));
            }
            Ok(TestEntry {
                place: source.place(pattern.as_ref().map_or(start, |pattern| pattern.span().start)),
                pattern: pattern
                    .map_or(Ok(WildMatch::new("*")), |pattern| glob(source, &pattern))?,
                package: package.map(Spanned::into_inner),
                entry,
            })
        };
        Ok(Self {
            defaults: file.defaults,
            tests: file.test.into_iter().map(test).collect::<Result<_>>()?,
        })
    }
}

/// No test's name has the characters of a richer pattern language, so those are a mistake.
fn glob(source: &Source, pattern: &Spanned<String>) -> Result<WildMatch> {
    let text = pattern.get_ref();
    let fault = match text.chars().find(|character| "[]{}()|^$\\+".contains(*character)) {
        Some(character) => format!("`{character}` has no meaning in a pattern"),
        None if text.trim().is_empty() => "the pattern is empty".to_owned(),
        None => return Ok(WildMatch::new(text)),
    };
    Err(source.error(pattern.span().start, &format!("{fault}\n`*` stands for any text and `?` for one character; for alternatives, write an entry for each")))
}

/// Turns serde's "unknown field `x`, expected one of `a`, `b`" into a message and a suggestion.
fn with_suggestion(message: &str) -> String {
    let Some((unknown, expected)) =
        message.split_once(", expected ").filter(|_| message.starts_with("unknown "))
    else {
        return message.trim().replace('\n', "; ");
    };
    let given = unknown.split('`').nth(1).unwrap_or_default().to_lowercase();
    let similarity = |name: &str| strsim::jaro_winkler(name, &given);
    let nearest = expected
        .split('`')
        .skip(1)
        .step_by(2)
        .max_by(|a, b| similarity(a).total_cmp(&similarity(b)));
    let unknown =
        unknown.replace("unknown field", "unknown key").replace("unknown variant", "unknown value");
    match nearest.filter(|name| similarity(name) > 0.7) {
        Some(name) => format!("{unknown}\ndid you mean `{name}`?"),
        None => format!("{unknown}\nexpected {expected}"),
    }
}

impl<'de> Deserialize<'de> for Bytes {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Size;

        impl Visitor<'_> for Size {
            type Value = Bytes;

            fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
                out.write_str("a size, such as 64 or \"2 MiB\"")
            }

            fn visit_i64<E: de::Error>(self, number: i64) -> Result<Bytes, E> {
                number.try_into().map(Bytes).map_err(|_| E::custom("a size cannot be negative"))
            }

            fn visit_str<E: de::Error>(self, text: &str) -> Result<Bytes, E> {
                text.parse().map_err(E::custom)
            }
        }

        deserializer.deserialize_any(Size)
    }
}

#[derive(Clone, Copy)]
pub struct Time(pub Duration);

impl<'de> Deserialize<'de> for Time {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let value = toml::Value::deserialize(deserializer)?;
        let text = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
        parse_duration(&text).map(Self).map_err(de::Error::custom)
    }
}

/// The reason to skip, or `None` for `skip = false`, which undoes an earlier entry.
pub struct Skip(pub Option<String>);

impl<'de> Deserialize<'de> for Skip {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match toml::Value::deserialize(deserializer)? {
            toml::Value::String(reason) if !reason.trim().is_empty() => Ok(Self(Some(reason))),
            toml::Value::Boolean(false) => Ok(Self(None)),
            _ => {
                Err(de::Error::custom("`skip` takes the reason, as in `skip = \"binds port 80\"`"))
            }
        }
    }
}

#[cfg(test)]
pub mod tests {
    use super::*;

    pub fn parse(text: &str) -> Result<Config> {
        Config::parse(&Source { path: FILE_NAME.into(), text: text.to_owned() })
    }

    #[test]
    fn mistakes_are_shown_where_they_are() {
        let files = [
            "[defaults]\ngrwoth = 0",
            "[default]",
            "[defaults]\ncolour = 1",
            "[defaults]\ngrowth = \"64 bites\"",
            "[defaults]\ngrowth = -1",
            "[defaults]\ntime = 30",
            "[defaults]\ndeny = [\"to-slow\"]",
            "[defaults]\nmatch = \"*\"",
            "[[test]]\nserial = true",
            "[[test]]\nmatch = \"a|b\"",
            "[[test]]\nmatch = \"a\"\nskip = true",
            "[[test]]\nmatch = \"a",
        ];
        let errors: Vec<String> =
            files.iter().map(|text| parse(text).err().unwrap().to_string()).collect();
        insta::assert_snapshot!(errors.join("\n\n"));
    }
}
