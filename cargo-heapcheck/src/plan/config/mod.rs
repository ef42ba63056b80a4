//! Reads `heapcheck.toml`.

mod loops;
mod resources;
mod rules;
#[cfg(test)]
mod schema_tests;
mod values;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::Result;
use serde::Deserialize;
use toml::Spanned;
use wildmatch::WildMatch;

pub use self::loops::LoopEntry;
use self::values::{Count, Percentage, Skip, Time};
use super::source::Source;
use crate::judge::rules::Rules;
use crate::model::budget::{Budget, Budgets};
use crate::model::settings::Denial;
use crate::model::units::{Bytes, Figure};

pub const FILE_NAME: &str = "heapcheck.toml";

/// For editors. Tests hold it to the types here.
pub const SCHEMA: &str = include_str!("../../../heapcheck.schema.json");

#[derive(Default)]
pub struct Config {
    pub defaults: Layer,
    pub tests: Vec<TestEntry>,
    pub loops: Vec<LoopEntry>,
    pub rules: Rules,
    /// Where the file is, or would be.
    pub folder: PathBuf,
}

/// Settings that override those before them.
#[derive(Default)]
pub struct Layer {
    pub entry: Entry,
    pub budgets: Budgets,
}

pub struct TestEntry {
    pattern: WildMatch,
    package: Option<String>,
    /// `file:line`.
    pub place: String,
    pub layer: Layer,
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
#[serde(default, deny_unknown_fields)]
struct File {
    defaults: Entry,
    test: Vec<Spanned<Entry>>,
    r#type: Vec<Spanned<rules::Type>>,
    allow: Vec<Spanned<rules::Allow>>,
    resource: Vec<resources::Resource>,
    import: rules::Import,
    r#loop: BTreeMap<Spanned<String>, loops::Loop>,
}

trait BudgetKeys {
    /// Each figure's limit, and the offset at which it is written.
    fn limits(&self) -> [(Figure, Option<(u64, usize)>); 5];

    fn budgets(&self, source: &Source) -> Budgets {
        let budget = |(figure, limit): (Figure, Option<(u64, usize)>)| {
            limit.map(|(limit, offset)| (figure, Budget { limit, set_at: source.place(offset) }))
        };
        self.limits().into_iter().filter_map(budget).collect()
    }
}

/// Adds the budget keys to a table. `#[serde(flatten)]` would lose their places, and let unknown
/// keys pass.
macro_rules! with_budgets {
    ($(#[$attribute:meta])* $visibility:vis struct $name:ident { $($fields:tt)* }) => {
        $(#[$attribute])*
        $visibility struct $name {
            $($fields)*
            growth: Option<Spanned<Bytes>>,
            live: Option<Spanned<Bytes>>,
            peak: Option<Spanned<Bytes>>,
            allocated: Option<Spanned<Bytes>>,
            allocations: Option<Spanned<Count>>,
        }

        impl BudgetKeys for $name {
            fn limits(&self) -> [($crate::model::units::Figure, Option<(u64, usize)>); 5] {
                use $crate::model::units::Figure::{Allocated, Allocations, Growth, Live, Peak};
                let size = |key: &Option<Spanned<Bytes>>| {
                    key.as_ref().map(|key| (key.get_ref().0, key.span().start))
                };
                let count = self.allocations.as_ref().map(|key| (key.get_ref().0, key.span().start));
                [
                    (Growth, size(&self.growth)),
                    (Live, size(&self.live)),
                    (Peak, size(&self.peak)),
                    (Allocated, size(&self.allocated)),
                    (Allocations, count),
                ]
            }
        }
    };
}
use with_budgets;

with_budgets! {
    /// The keys of `[defaults]` and of a `[[test]]`.
    #[derive(Default, Deserialize)]
    #[serde(deny_unknown_fields, rename_all = "kebab-case", expecting = "a table of settings")]
    pub struct Entry {
        r#match: Option<Spanned<String>>,
        package: Option<Spanned<String>>,
        pub time: Option<Time>,
        pub timeout: Option<Time>,
        pub max_iterations: Option<std::num::NonZeroU32>,
        pub deny: Option<Vec<Denial>>,
        pub serial: Option<bool>,
        pub repeat: Option<bool>,
        pub skip: Option<Skip>,
        pub allow: Option<Spanned<String>>,
        pub baseline: Option<bool>,
        pub tolerance: Option<Percentage>,
    }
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

    fn parse(source: &Source) -> Result<Self> {
        let file: File = toml::from_str(&source.text).map_err(|error| {
            source.error(error.span().unwrap_or_default().start, &with_suggestion(error.message()))
        })?;
        if let Some(key) = [&file.defaults.r#match, &file.defaults.package, &file.defaults.allow]
            .into_iter()
            .flatten()
            .next()
        {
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
            if let Some(reason) = entry.allow.as_ref().filter(|it| it.get_ref().trim().is_empty()) {
                return Err(source.error(
                    reason.span().start,
                    "the reason is empty\nsay why the test is meant to grow",
                ));
            }
            Ok(TestEntry {
                place: source.place(pattern.as_ref().map_or(start, |pattern| pattern.span().start)),
                pattern: pattern
                    .map_or(Ok(WildMatch::new("*")), |pattern| glob(source, &pattern))?,
                package: package.map(Spanned::into_inner),
                layer: Layer::of(entry, source),
            })
        };
        let mut rules = rules::read(source, &file.r#type, &file.allow, &file.import)?;
        rules.resources = resources::read(source, &file.resource, &file.import.resources)?;
        Ok(Self {
            rules,
            loops: file
                .r#loop
                .into_iter()
                .map(|(name, keys)| loops::read(source, name, keys))
                .collect::<Result<_>>()?,
            folder: PathBuf::new(),
            defaults: Layer::of(file.defaults, source),
            tests: file.test.into_iter().map(test).collect::<Result<_>>()?,
        })
    }
}

impl Layer {
    fn of(entry: Entry, source: &Source) -> Self {
        Self { budgets: entry.budgets(source), entry }
    }
}

/// Where there may be no Cargo project: the nearest folder, from this one up, that has the file.
pub fn nearest_folder() -> PathBuf {
    let here = std::env::current_dir().unwrap_or_default();
    let has = |folder: &Path, name| folder.join(name).symlink_metadata().is_ok();
    // A file above the repository is somebody else's.
    let top = here.ancestors().position(|folder| has(folder, ".git") || has(folder, "Cargo.lock"));
    let mut folders = here.ancestors().take(top.unwrap_or(0) + 1);
    folders.find(|folder| has(folder, FILE_NAME)).unwrap_or(&here).to_owned()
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
    match message.trim().strip_suffix(", expected a sequence") {
        Some("invalid type: map") => return "there can be several of these\nwrite the header with two brackets, as in [[test]]".to_owned(),
        Some(_) => return "this must be a list\nput it in brackets, as in [\"a\", \"b\"]".to_owned(),
        None => {}
    }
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

#[cfg(test)]
pub mod tests {
    use super::*;
    use crate::fuzz::mutants;
    use crate::judge::rules::{BlockFacts, Matcher};
    use crate::model::error::UsageError;
    use crate::model::stack::tests::stack;

    pub fn parse(text: &str) -> Result<Config> {
        Config::parse(&Source::new(FILE_NAME.into(), text.to_owned()))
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
            "[defaults]\npeek = 1",
            "[defaults]\nallocations = \"2 MiB\"",
            "[defaults]\ntolerance = 5",
            "[[type]]\nname = \"Row\"",
            "[[type]]\nname = \"Row\"\nstack = [\"a\", \"..\"]",
            "[[type]]\nname = \"Row\"\nstack = [\"^app::.*\"]",
            "[[type]]\nname = \"Row\"\nstack = [\"app::[a\"]",
            "[[allow]]\nstack = [\"...\"]\nreason = \"old\"",
            "[[allow]]\ntype = \"Row\"",
            "[[allow]]\nreason = \"old\"",
            "[import]\ntypes = [\"absent.dat\"]",
            "[import]\ntypes = \"types.dat\"",
            "[test]\nmatch = \"a\"",
            "[loop.a]\nwarmup = 1",
            "[loop.a]\nstep = \"true\"",
            "[loop.a]\nstep = \"true\"\n[[loop.a.process]]\nrun = \"a\"\nbin = \"b\"",
            "[loop.a]\nstep = \"true\"\nprocess = [{ run = \"a\" }, { run = \"a\" }]",
            "[loop.a]\nstep = \"true\"\nprocess = [{ run = \"a\", ready.output = \"(\" }]",
            "[loop.a]\nstep = \"true\"\nprocess = [{ run = \"a\", ready.port = 70000 }]",
            "[loop.a]\nsettle = { queit = \"1s\" }",
            "[[resource]]\nname = \"a\"\nacquire = { function = \"f\", handle = \"return\" }",
            "[[resource]]\nname = \"a\"\nacquire = { function = \"f\", handle = \"rax\" }\nrelease = [{ function = \"g\", handle = \"arg0\" }]",
            "[[resource]]\nname = \"a\"\nacquire = { function = \"malloc\", handle = \"return\" }\nrelease = { function = \"free\", handle = \"arg0\" }",
            "[[resource]]\nname = \"a\"\nacquire = { funtcion = \"f\" }",
            "[[resource]]\nname = \"fds\"\ngrowth = \"1 B\"",
            "[import]\nresources = [\"gtk\"]",
        ];
        let errors: Vec<String> =
            files.iter().map(|text| parse(text).err().unwrap().to_string()).collect();
        insta::assert_snapshot!(errors.join("\n\n"));
    }

    #[test]
    fn a_mistake_far_along_a_line_is_placed_too() {
        let error = parse(&format!("{}a = 1", " ".repeat(70_000))).err().unwrap();
        assert!(error.to_string().contains("heapcheck.toml:1:70001"));
    }

    #[test]
    fn a_damaged_file_is_refused_with_a_place_or_can_be_applied() {
        let samples = [
            "[defaults]\ngrowth = '1 B'\ntime = '2 s'\ntolerance = '5%'\ndeny = ['lost']\nmax-iterations = 9",
            "[[test]]\nmatch = 'a::*'\npackage = 'app'\nallocations = 5\nskip = 'slow'",
            "[[type]]\nname = 'Vec<app::Row>'\nstack = ['app::open', '...', '<A as B>::c*']\nlive = 1",
            "[[allow]]\ntype = 'Box<*>'\nstack = ['app::*']\nreason = 'old'",
            "[loop.a]\nstep = 'b'\nenv.A = 'b'\nidle.cpu = '1%'\nprocess = [{ run = 'A=b \"c d\" e', ready.port = 80 }]",
            "[loop.a]\nstep = 'b'\n[[loop.a.process]]\nbin = 'c'\nargs = ['d']\nready.output = '^(?<E>.)$'",
            "[[resource]]\nname = 'a'\nacquire = { function = 'f', handle = '*arg1', stack-words = 2 }\n\
         release = [{ function = 'g', handle = 'arg0', success = 0 }]",
        ];
        samples.iter().for_each(|sample| drop(parse(sample).unwrap()));
        let stack = stack(&["app::open@a.rs:1", "<A as B>::c@a.rs:2"]);
        mutants(&samples, |text| match parse(text) {
            Ok(Config { rules, .. }) => {
                assert!(
                    !Matcher::new(&rules)
                        .classify(&stack, &BlockFacts::default())
                        .type_name
                        .name
                        .is_empty()
                )
            }
            Err(error) => {
                assert!(
                    error.is::<UsageError>() && error.to_string().contains("--> heapcheck.toml:")
                )
            }
        });
    }
}
