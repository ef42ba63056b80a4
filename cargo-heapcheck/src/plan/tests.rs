//! Selects among the tests of the built binaries.

use std::sync::Arc;

use anyhow::Result;

use super::baselines;
use super::binaries::Built;
use super::cargo::Cargo;
use super::config::{Config, TestEntry};
use super::debug_info::MissingDebugInfo;
use super::filter::{IgnoredTests, TestFilter};
use super::listing::{self, ListedTest, Listing};
use super::selection::{Plan, Selection};
use super::settings::{self, Overrides};
use super::workspace::{Target, Workspace};
use crate::model::checks::{NotRun, Skip, TestBinary, TestCheck};
use crate::model::error::MeasureError;
use crate::model::harness::Harness;
use crate::model::partition;
use crate::model::rules::UnusedRule;
use crate::model::verdict::Kind;
use crate::os::parallel;

/// Turns the tests of the built binaries into checks.
pub struct TestPlanner<'a> {
    pub cargo: &'a Cargo,
    pub config: &'a Config,
    pub overrides: &'a Overrides,
    pub selection: &'a Selection,
    pub workspace: &'a Workspace,
    pub built: &'a Built,
}

/// A test that a binary has listed, before the filters are applied.
struct Candidate<'a> {
    check: TestCheck,
    package: &'a str,
    /// What keeps it from being measured.
    error: Option<MeasureError>,
}

impl<'a> TestPlanner<'a> {
    /// Lists the tests, of `threads` binaries at a time, and returns the plan of the selected ones.
    pub fn plan(&self, threads: usize) -> Result<Plan> {
        let mut plan = Plan { not_run: self.built.errors(), ..Plan::default() };
        let candidates = self.list(&mut plan, threads)?;
        if self.selection.is_unfiltered() && !plan.not_run.iter().any(NotRun::is_error) {
            plan.unused = self.unused_entries(&candidates);
            plan.is_whole = self.is_every_package_built()
                && self.selection.filter.ignored != IgnoredTests::Only;
        }
        plan.known = candidates.iter().map(|test| test.check.name.clone()).collect();
        self.select(&mut plan, candidates);
        Ok(plan)
    }

    /// Returns the tests of all binaries. A binary that lists none is noted in the plan.
    fn list(&self, plan: &mut Plan, threads: usize) -> Result<Vec<Candidate<'a>>> {
        let listings = parallel::map(&self.built.binaries, threads, listing::list)?;
        let mut candidates = Vec::new();
        for (binary, listing) in self.built.binaries.iter().zip(listings) {
            let target = &binary.target;
            let id = target.id();
            match listing {
                Listing::Failed(error) => plan.not_run.push(NotRun::error(&id, Kind::Test, error)),
                Listing::Skipped(skip) => {
                    if self.selection.filter.patterns.is_empty() {
                        plan.not_run.push(NotRun::skipped(&id, Kind::Test, skip));
                    }
                }
                Listing::Tests { tests, harness, untraceable } => {
                    let missing = MissingDebugInfo::of(&binary.launch, self.config);
                    let error = untraceable.or(missing.for_budget);
                    let test_binary = Arc::new(TestBinary {
                        id,
                        name: target.name.clone(),
                        launch: binary.launch.clone(),
                        harness,
                        baselines_lack_debug_info: missing.for_baselines,
                    });
                    for test in tests {
                        candidates.push(Candidate {
                            check: self.check(test, target, Arc::clone(&test_binary)),
                            package: &target.package,
                            error: error.clone(),
                        });
                    }
                }
            }
        }
        Ok(candidates)
    }

    fn check(&self, test: ListedTest, target: &Target, binary: Arc<TestBinary>) -> TestCheck {
        let name = format!("{} {}", binary.id, test.name);
        let mut settings =
            settings::for_test(self.config, self.overrides, &target.package, &test.name, &name);
        // A doctest is named by its line, which any edit above it changes.
        if binary.harness == Harness::Doctest {
            (settings.repeat, settings.baseline) = (false, false);
        }
        let arguments = self.rerun_arguments(&test, target);
        let baseline = settings.baseline.then(|| {
            let accept = format!("cargo heapcheck accept {arguments}");
            baselines::of_test(target, &test.name, self.cargo, self.workspace, accept)
        });
        TestCheck {
            name,
            test_name: test.name,
            binary,
            is_ignored: test.is_ignored,
            settings,
            rerun: format!("cargo heapcheck test {arguments}"),
            baseline,
        }
    }

    /// Returns the arguments, quoted for a shell, that check this test alone in the same way.
    fn rerun_arguments(&self, test: &ListedTest, target: &Target) -> String {
        let mut words = self.cargo.build_flags();
        if !self.workspace.has_one_package() {
            words.extend(["-p".to_owned(), target.package.clone()]);
        }
        words.extend(target.flags());
        words.extend_from_slice(&self.overrides.flags);
        if test.is_ignored {
            words.push("--ignored".to_owned());
        }
        words.extend(["--exact".to_owned(), test.name.clone()]);
        shlex::try_join(words.iter().map(String::as_str)).unwrap_or_default()
    }

    /// Adds to the plan the tests that the filters and the partition select.
    fn select(&self, plan: &mut Plan, mut candidates: Vec<Candidate>) {
        let names: Vec<&str> =
            candidates.iter().map(|test| test.check.test_name.as_str()).collect();
        let filter = TestFilter::new(&self.selection.filter, &names);
        candidates.retain(|Candidate { check, .. }| {
            filter.selects(&check.test_name, &check.name, check.is_ignored)
        });
        plan.selected = candidates.len();
        plan.fingerprint = self.fingerprint(&candidates);
        for (Candidate { check, error, .. }, position) in candidates.into_iter().zip(0..) {
            if let Some(partition) = self.selection.partition
                && !partition.has(&check.test_name, position)
            {
                continue;
            }
            if let Some(skip) = self.reason_to_skip(&check) {
                plan.not_run.push(NotRun::skipped(&check.name, Kind::Test, skip));
            } else if let Some(error) = error {
                plan.not_run.push(NotRun::error(&check.name, Kind::Test, error));
            } else {
                plan.tests.push(check);
            }
        }
    }

    /// Returns a hash of the build and of the selected tests.
    fn fingerprint(&self, selected: &[Candidate]) -> String {
        let features = self.cargo.feature_changes.concat();
        let names = selected.iter().map(|test| test.check.name.as_str());
        partition::fingerprint([self.cargo.profile_name(), &features].into_iter().chain(names))
    }

    fn reason_to_skip(&self, check: &TestCheck) -> Option<Skip> {
        if let Some(reason) = &check.settings.skip {
            Some(Skip::Configured(reason.clone()))
        } else if check.is_ignored && self.selection.filter.ignored == IgnoredTests::Skip {
            Some(Skip::Ignored)
        } else {
            None
        }
    }

    /// Returns the `[[test]]` entries that are known to match no test.
    fn unused_entries(&self, candidates: &[Candidate]) -> Vec<UnusedRule> {
        let mut unused = Vec::new();
        for entry in &self.config.tests {
            let is_used = candidates
                .iter()
                .any(|test| entry.matches(test.package, &test.check.test_name, &test.check.name));
            if !is_used && self.has_built_all_for(entry) {
                unused.push(UnusedRule::Test { place: entry.place.clone() });
            }
        }
        unused
    }

    /// Returns whether every package that the entry may be for was built. Cargo's default
    /// selection need not be the whole workspace.
    fn has_built_all_for(&self, entry: &TestEntry) -> bool {
        match entry.package() {
            Some(package) => self.built.has(package) || !self.workspace.has_package(package),
            None => self.is_every_package_built(),
        }
    }

    fn is_every_package_built(&self) -> bool {
        self.workspace.packages().all(|package| self.built.has(package))
    }
}
