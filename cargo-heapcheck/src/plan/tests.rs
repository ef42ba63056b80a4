//! Selects among the tests of the built binaries.

use std::collections::HashSet;

use anyhow::Result;

use super::baselines::{self, BaselineFile};
use super::binaries::{Binary, Built};
use super::config::Config;
use super::listing::{Listing, list};
use super::loops::Loop;
use super::settings::Settings;
use super::workspace::Workspace;
use crate::commands::cli::{Filter, TestOptions};
use crate::model::error::MeasureError;
use crate::model::harness::Harness;
use crate::model::partition;
use crate::os::parallel;
use crate::report::schema::{Check, Kind, Verdict};

pub struct Test<'a> {
    pub binary: &'a Binary,
    /// As libtest knows it.
    pub name: String,
    /// The check's name: the binary's id, a space, and `name`.
    pub full_name: String,
    pub ignored: bool,
    pub harness: Harness,
    pub settings: Settings,
    /// The arguments that select it alone, quoted for a shell.
    pub selection: String,
    pub baseline: Option<BaselineFile>,
}

#[derive(Default)]
pub struct Plan<'a> {
    pub tests: Vec<Test<'a>>,
    pub loops: Vec<Loop>,
    /// Checks whose verdict is known without running them.
    pub settled: Vec<Check>,
    pub warnings: Vec<String>,
    /// Whether every test of the workspace was listed and selected.
    pub is_whole: bool,
    /// The name of every test that was listed, selected or not.
    pub known: HashSet<String>,
    /// How many the filters select, in all partitions.
    pub selected: usize,
    /// The same for every partition of one selection.
    pub fingerprint: String,
}

impl Plan<'_> {
    pub fn is_empty(&self) -> bool {
        self.tests.is_empty() && self.loops.is_empty()
    }
}

pub fn plan<'a>(
    built: &'a Built,
    workspace: &Workspace,
    config: &Config,
    options: &TestOptions,
    threads: usize,
) -> Result<Plan<'a>> {
    let mut plan = Plan::default();
    plan.settled.extend(
        built.failures.iter().map(|(id, error)| Check::error(id, Kind::Test, error.clone())),
    );
    let mut found: Vec<(Test, Option<MeasureError>)> = Vec::new();
    for (binary, listing) in
        built.binaries.iter().zip(parallel::map(&built.binaries, threads, list)?)
    {
        let id = binary.target.id();
        match listing {
            Listing::Failed(error) => plan.settled.push(Check::error(&id, Kind::Test, error)),
            Listing::Unlisted(reason) if options.filter.patterns.is_empty() => {
                plan.settled.push(Check::new(&id, Kind::Test, Verdict::Skipped, reason));
            }
            Listing::Unlisted(_) => {}
            Listing::Tests(tests, harness, error) => {
                let error = error.or_else(|| unknown_types(binary, config));
                found.extend(tests.into_iter().map(|(name, ignored)| {
                    let full_name = format!("{id} {name}");
                    let settings = Settings::for_test(
                        config,
                        &options.limits,
                        &binary.target.package,
                        &name,
                        &full_name,
                    );
                    let selection = selection(binary, &name, ignored, workspace, options);
                    let baseline = settings.baseline.then(|| {
                        baselines::of_test(&binary.target, &name, &options.build, workspace)
                    });
                    let test = Test {
                        binary,
                        name,
                        full_name,
                        ignored,
                        harness,
                        settings,
                        selection,
                        baseline,
                    };
                    (test, error.clone())
                }))
            }
        }
    }
    if is_unfiltered(options) && plan.settled.iter().all(|check| check.verdict != Verdict::Error) {
        plan.warnings = unused_entries(config, workspace, built, &found);
        plan.is_whole =
            workspace.packages().all(|package| built.has(package)) && !options.filter.ignored;
    }
    plan.known = found.iter().map(|(test, _)| test.full_name.clone()).collect();
    let selector = Selector::new(&options.filter, found.iter().map(|(test, _)| test.name.as_str()));
    found.retain(|(test, _)| selector.selects(&test.name, &test.full_name, test.ignored));
    plan.selected = found.len();
    let build = [options.build.profile_name().to_owned(), options.build.feature_flags().concat()];
    let names = build.iter().chain(found.iter().map(|(test, _)| &test.full_name));
    plan.fingerprint = partition::fingerprint(names.map(String::as_str));
    if let Some(share) = options.schedule.partition {
        let mut dealt = 0..;
        found.retain(|(test, _)| share.has(&test.name, dealt.next().unwrap_or_default()));
    }
    for (test, error) in found {
        let is_left_out =
            test.ignored && !options.filter.ignored && !options.filter.include_ignored;
        let skip = test.settings.skip.as_deref().or(is_left_out.then_some("ignored"));
        match (skip, error) {
            (Some(reason), _) => {
                plan.settled.push(Check::new(&test.full_name, Kind::Test, Verdict::Skipped, reason))
            }
            (None, Some(error)) => {
                plan.settled.push(Check::error(&test.full_name, Kind::Test, error))
            }
            (None, None) => plan.tests.push(test),
        }
    }
    Ok(plan)
}

pub fn is_unfiltered(options: &TestOptions) -> bool {
    let TestOptions { filter, packages, targets, .. } = options;
    filter.patterns.is_empty()
        && filter.skip.is_empty()
        && packages.package.is_empty()
        && packages.exclude.is_empty()
        && options.schedule.partition.is_none()
        && (targets.all_targets || targets.flags().is_empty())
}

fn unused_entries(
    config: &Config,
    workspace: &Workspace,
    built: &Built,
    found: &[(Test, Option<MeasureError>)],
) -> Vec<String> {
    // Cargo's default selection need not be the whole workspace.
    let is_built = |package: &str| built.has(package);
    let could_match = |package: Option<&str>| match package {
        Some(package) => is_built(package) || workspace.packages().all(|member| member != package),
        None => workspace.packages().all(is_built),
    };
    let unused = config.tests.iter().filter(|entry| {
        could_match(entry.package())
            && !found.iter().any(|(test, _)| {
                entry.matches(&test.binary.target.package, &test.name, &test.full_name)
            })
    });
    unused.map(|entry| format!("the [[test]] entry at {} matches no test", entry.place)).collect()
}

impl Filter {
    pub fn fits(&self, pattern: &str, name: &str) -> bool {
        if self.exact { name == pattern } else { name.contains(pattern) }
    }
}

/// Every site would be a `void*`, and such a budget would hold whatever the test does.
fn unknown_types(binary: &Binary, config: &Config) -> Option<MeasureError> {
    let entry =
        config.rules.budget_for_inferred_type().filter(|_| !binary.target.has_debug_info)?;
    Some(MeasureError::new(
        format!(
            "it has no debug info to tell types by, which the budget for `{}` ({}) needs",
            entry.name, entry.place
        ),
        "set `debug = \"limited\"` or more in the Cargo profile",
    ))
}

/// A filter is tried on tests' own names, as in `cargo test`. One that matches none of those is
/// tried on the checks' names, which begin with the binary's id.
struct Selector<'a> {
    filter: &'a Filter,
    on_full_names: HashSet<&'a str>,
}

impl<'a> Selector<'a> {
    fn new<'n>(filter: &'a Filter, names: impl Iterator<Item = &'n str> + Clone) -> Self {
        let patterns = filter.patterns.iter().chain(&filter.skip).map(String::as_str);
        let on_full_names = patterns
            .filter(|pattern| !names.clone().any(|name| filter.fits(pattern, name)))
            .collect();
        Self { filter, on_full_names }
    }

    fn selects(&self, name: &str, full_name: &str, ignored: bool) -> bool {
        let fits = |pattern: &String| {
            self.filter.fits(
                pattern,
                if self.on_full_names.contains(pattern.as_str()) { full_name } else { name },
            )
        };
        (self.filter.patterns.is_empty() || self.filter.patterns.iter().any(fits))
            && !self.filter.skip.iter().any(fits)
            && (ignored || !self.filter.ignored)
    }
}

fn selection(
    binary: &Binary,
    name: &str,
    ignored: bool,
    workspace: &Workspace,
    options: &TestOptions,
) -> String {
    let mut words = options.build.manifest_flags();
    words.extend(options.build.compilation_flags());
    if !workspace.has_one_package() {
        words.extend(["-p".to_owned(), binary.target.package.clone()]);
    }
    words.extend(binary.target.flags());
    words.extend(options.limits.flags());
    words.extend(ignored.then(|| "--ignored".to_owned()));
    words.extend(["--exact".to_owned(), name.to_owned()]);
    shlex::try_join(words.iter().map(String::as_str)).unwrap_or_default()
}

#[cfg(test)]
mod selection {
    use super::*;

    fn selected(filter: Filter) -> Vec<&'static str> {
        let all = ["leaky::api leaks", "leaky::api fixed", "leaky parser::leaks_twice"];
        let name = |full_name: &'static str| full_name.split_once(' ').unwrap().1;
        let selector = Selector::new(&filter, all.into_iter().map(name));
        all.into_iter()
            .filter(|full_name| selector.selects(name(full_name), full_name, false))
            .collect()
    }

    fn filter(pattern: &str) -> Filter {
        Filter { patterns: vec![pattern.to_owned()], ..Filter::default() }
    }

    #[test]
    fn a_filter_is_for_test_names_first_and_binaries_second() {
        assert_eq!(selected(filter("leak")), ["leaky::api leaks", "leaky parser::leaks_twice"]);
        assert_eq!(selected(filter("api")), ["leaky::api leaks", "leaky::api fixed"]);
        assert_eq!(
            selected(Filter { skip: vec!["twice".into()], ..filter("leak") }),
            ["leaky::api leaks"]
        );
    }

    #[test]
    fn an_exact_filter_is_either_whole_name() {
        for name in ["leaks", "leaky::api leaks"] {
            assert_eq!(selected(Filter { exact: true, ..filter(name) }), ["leaky::api leaks"]);
        }
    }
}
