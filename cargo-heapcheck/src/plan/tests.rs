//! Selects among the tests of the built binaries.

use std::collections::HashSet;
use std::sync::Arc;

use anyhow::Result;

use super::binaries::{Binary, Built};
use super::config::Config;
use super::listing::{Listing, list};
use super::selection::Plan;
use super::workspace::Workspace;
use super::{baselines, settings};
use crate::commands::cli::{Filter, TestOptions};
use crate::model::checks::{NotRun, Skip, TestBinary, TestCheck};
use crate::model::error::MeasureError;
use crate::model::partition;
use crate::model::rules::UnusedRule;
use crate::model::verdict::Kind;
use crate::os::parallel;

/// A test that a binary has listed.
struct Found<'a> {
    check: TestCheck,
    package: &'a str,
    /// What keeps it from being measured.
    error: Option<MeasureError>,
}

pub fn plan(
    built: &Built,
    workspace: &Workspace,
    config: &Config,
    options: &TestOptions,
    threads: usize,
) -> Result<Plan> {
    let mut plan = Plan::default();
    for (id, error) in &built.failures {
        plan.not_run.push(NotRun::error(id, Kind::Test, error.clone()));
    }
    let mut found = Vec::new();
    for (binary, listing) in
        built.binaries.iter().zip(parallel::map(&built.binaries, threads, list)?)
    {
        let id = binary.target.id();
        match listing {
            Listing::Failed(error) => plan.not_run.push(NotRun::error(&id, Kind::Test, error)),
            Listing::Skipped(skip) if options.filter.patterns.is_empty() => {
                plan.not_run.push(NotRun::skipped(&id, Kind::Test, skip));
            }
            Listing::Skipped(_) => {}
            Listing::Tests(tests, harness, error) => {
                let (target, launch) = (&binary.target, binary.launch.clone());
                let error = error.or_else(|| unknown_types(binary, config));
                let (name, has_debug_info) = (target.name.clone(), target.has_debug_info);
                let shared = Arc::new(TestBinary { id, name, launch, harness, has_debug_info });
                for (test_name, is_ignored) in tests {
                    let name = format!("{} {test_name}", shared.id);
                    let settings = settings::for_test(
                        config,
                        &options.limits,
                        &target.package,
                        &test_name,
                        &name,
                    );
                    let selection = selection(binary, &test_name, is_ignored, workspace, options);
                    let baseline = settings.baseline.then(|| {
                        let accept = format!("cargo heapcheck accept {selection}");
                        baselines::of_test(target, &test_name, &options.build, workspace, accept)
                    });
                    let (binary, rerun) =
                        (Arc::clone(&shared), format!("cargo heapcheck test {selection}"));
                    let check = TestCheck {
                        name,
                        test_name,
                        binary,
                        is_ignored,
                        settings,
                        rerun,
                        baseline,
                    };
                    found.push(Found { check, package: &target.package, error: error.clone() });
                }
            }
        }
    }
    if is_unfiltered(options) && !plan.not_run.iter().any(NotRun::is_error) {
        plan.unused = unused_entries(config, workspace, built, &found);
        plan.is_whole =
            workspace.packages().all(|package| built.has(package)) && !options.filter.ignored;
    }
    plan.known = found.iter().map(|test| test.check.name.clone()).collect();
    select(&mut plan, found, options);
    Ok(plan)
}

/// Adds to the plan the tests that the filters and the partition select.
fn select(plan: &mut Plan, mut found: Vec<Found>, options: &TestOptions) {
    let filter = &options.filter;
    let selector = Selector::new(filter, found.iter().map(|test| test.check.test_name.as_str()));
    found.retain(|Found { check, .. }| {
        selector.selects(&check.test_name, &check.name, check.is_ignored)
    });
    plan.selected = found.len();
    let build = [options.build.profile_name().to_owned(), options.build.feature_flags().concat()];
    let names = build.iter().chain(found.iter().map(|test| &test.check.name));
    plan.fingerprint = partition::fingerprint(names.map(String::as_str));
    for (Found { check, error, .. }, position) in found.into_iter().zip(0..) {
        if options.schedule.partition.is_some_and(|share| !share.has(&check.test_name, position)) {
            continue;
        }
        if let Some(reason) = &check.settings.skip {
            plan.not_run.push(NotRun::skipped(
                &check.name,
                Kind::Test,
                Skip::Configured(reason.clone()),
            ));
        } else if check.is_ignored && !filter.ignored && !filter.include_ignored {
            plan.not_run.push(NotRun::skipped(&check.name, Kind::Test, Skip::Ignored));
        } else if let Some(error) = error {
            plan.not_run.push(NotRun::error(&check.name, Kind::Test, error));
        } else {
            plan.tests.push(check);
        }
    }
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
    found: &[Found],
) -> Vec<UnusedRule> {
    // Cargo's default selection need not be the whole workspace.
    let is_built = |package: &str| built.has(package);
    let could_match = |package: Option<&str>| match package {
        Some(package) => is_built(package) || workspace.packages().all(|member| member != package),
        None => workspace.packages().all(is_built),
    };
    let unused = config.tests.iter().filter(|entry| {
        could_match(entry.package())
            && !found
                .iter()
                .any(|test| entry.matches(test.package, &test.check.test_name, &test.check.name))
    });
    unused.map(|entry| UnusedRule::Test { place: entry.place.clone() }).collect()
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
    Some(MeasureError::NoDebugInfo(entry))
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
