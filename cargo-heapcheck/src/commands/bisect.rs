//! `cargo heapcheck bisect` finds the first commit at which a check is worse than at a good one.

use std::collections::{BTreeSet, HashSet};
use std::path::PathBuf;

use anyhow::{Result, bail};

use super::checker::Reference;
use super::cli::BisectOptions;
use super::revisions::{Revision, Revisions};
use super::stdout::to_standard_output;
use super::suite::{self, Suite};
use crate::judge::base::Base;
use crate::model::base::short;
use crate::model::error::usage;
use crate::model::finding::FindingKind;
use crate::model::status::Status;
use crate::model::verdict::Verdict;
use crate::plan::checkout::Checkout;
use crate::plan::filter::TestFilter;
use crate::plan::git::Repository;
use crate::plan::selection::{Plan, Selection};
use crate::report;
use crate::report::json::Report;
use crate::report::outputs::Outputs;
use crate::report::schema::Check;
use crate::report::terminal::Terminal;

pub fn perform(options: &BisectOptions, terminal: &Terminal) -> Result<Status> {
    let (good, options) = (options.good.as_deref().unwrap_or_default(), &options.checks);
    let execution = &options.execution;
    if execution.base.is_some()
        || execution.partition.is_some()
        || execution.record.record.is_some()
        || !execution.runs_checks()
        || options.targets.doc
    {
        return Err(usage(
            "bisect takes none of --base, --partition, --record, --list, --no-run and --doc",
        ));
    }
    let outputs = Outputs::create(options.output.paths())?;
    let (cargo, selection) = (options.build.cargo(&options.output.appearance), options.selection());
    let suite = Suite::without_tests(&cargo, &options.limits, execution, terminal)?;
    let loops = suite.config.loops.iter().filter(|entry| selection.has_loop(&entry.name)).collect();
    let revisions = Revisions {
        suite: &suite,
        cargo: &cargo,
        overrides: &options.limits.overrides(),
        tests: Some(&selection),
        loops,
    };
    let repository = Repository::around(suite.root())?;
    let (named, head) = (repository.commit(good)?, repository.commit("HEAD")?);
    let good = repository.merge_base(good)?;
    if good == head && named != head {
        return Err(usage(format!(
            "{} is newer than HEAD\nhelp: check out a commit that is worse, and name an older one that is good",
            short(&named)
        )));
    }

    let names = selected_at(&revisions, &revisions.checkout(&repository)?, &head, &selection)?;
    let base = revisions.base_at(&repository, good, &names)?;
    let search = Search {
        revisions: &revisions,
        repository: &repository,
        checkout: revisions.checkout(&repository)?,
        base,
    };
    let selected = HashSet::<&str>::from_iter(names.checks().map(|check| check.name()));
    let Some(at_head) = search.check(&head, |name| selected.contains(name))? else {
        bail!("HEAD does not build\nhelp: check out a commit that does");
    };
    if at_head.worse().is_empty() {
        let (status, among) = if at_head.has_error() {
            (Status::Unmeasured, ", as far as the checks could be measured")
        } else {
            (Status::Clean, "")
        };
        let status = outputs.conclude(
            &Report::new(at_head.checks, suite.start.elapsed()),
            &at_head.root,
            terminal,
            status,
        )?;
        terminal.status(
            "Found",
            &format!("nothing that is worse than at {}{among}", short(&search.base.commit)),
        );
        return Ok(status);
    }

    let (mut first, mut skipped) = search.narrow(at_head)?;
    while let Some(earlier) = search.before_rename(&first)? {
        (first, skipped) = search.narrow(earlier)?;
    }
    search.checkout.switch_to(&first.commit)?;
    let has_only_new_checks = search.has_only_new_checks(&first);
    let status = outputs.conclude(
        &Report::new(first.checks, suite.start.elapsed()),
        &first.root,
        terminal,
        Status::Failed,
    )?;
    for commit in &skipped {
        terminal.warning(&format!(
            "{} ({}) could not be measured, and may be the cause instead",
            short(commit),
            repository.subject(commit)?
        ));
    }
    if has_only_new_checks {
        terminal.warning(&format!(
            "what leaks is a check that {} lacks; if the commit below only adds that, the cause is older",
            short(&search.base.commit)
        ));
    }
    terminal.status(
        "Found",
        &format!("{} {}", short(&first.commit), repository.subject(&first.commit)?),
    );
    to_standard_output(std::io::stdout(), |out| Ok(writeln!(out, "{}", first.commit)?))?;
    Ok(status)
}

/// Returns the plan of the checks that the filters select at a commit.
fn selected_at(
    revisions: &Revisions,
    checkout: &Checkout,
    commit: &str,
    selection: &Selection,
) -> Result<Plan> {
    let mut plan = match revisions.build(checkout, commit)? {
        Ok(revision) => revision.plan,
        Err(cause) => bail!("HEAD does not build: {cause}\nhelp: check out a commit that does"),
    };
    let names = Vec::from_iter(plan.tests.iter().map(|test| test.test_name.clone()));
    let filter =
        TestFilter::new(&selection.filter, &Vec::from_iter(names.iter().map(String::as_str)));
    plan.tests.retain(|test| filter.selects(&test.test_name, &test.name, test.is_ignored));
    if plan.is_empty() {
        return Err(usage(
            "no check was selected at HEAD\nhelp: `cargo heapcheck --list` shows the names",
        ));
    }
    Ok(plan)
}

struct Search<'a> {
    revisions: &'a Revisions<'a>,
    repository: &'a Repository,
    checkout: Checkout<'a>,
    base: Base,
}

/// The checks at one commit, compared with the good one.
struct Checked {
    commit: String,
    root: PathBuf,
    checks: Vec<Check>,
    /// The name of every check at the commit, wanted or not.
    known: HashSet<String>,
}

impl Checked {
    /// Returns the names of the checks that are worse. A new one is if it leaks.
    fn worse(&self) -> BTreeSet<String> {
        let kinds = [FindingKind::Regression, FindingKind::Growth, FindingKind::Resource];
        let worse =
            self.checks.iter().filter(|check| kinds.iter().any(|&kind| check.has_finding(kind)));
        worse.map(|check| check.name.clone()).collect()
    }

    fn has_error(&self) -> bool {
        self.checks.iter().any(|check| check.verdict == Verdict::Error)
    }
}

impl Search<'_> {
    /// Runs the wanted checks at a commit. Returns `None` if it does not build.
    fn check(&self, commit: &str, is_wanted: impl Fn(&str) -> bool) -> Result<Option<Checked>> {
        let Ok(Revision { mut plan, root }) = self.revisions.build(&self.checkout, commit)? else {
            return Ok(None);
        };
        plan.retain(is_wanted);
        let suite = self.revisions.suite;
        suite.terminal.status("Checking", &suite::extent(&plan));
        let mut checks =
            suite.for_each_check(&plan, &root, Reference::Base(&self.base), |checker, check| {
                Ok(report::check(checker.check(check, &|_| {})?.conclude(&check.settings().deny)))
            })?;
        checks.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(Some(Checked { commit: commit.to_owned(), root, checks, known: plan.known }))
    }

    /// Whether the good commit lacks every check that is worse.
    fn has_only_new_checks(&self, checked: &Checked) -> bool {
        checked.worse().is_disjoint(&self.base.known)
    }

    /// If a commit has brought in the checks that are worse, and has taken away others that were
    /// worse already, returns those at its parent.
    fn before_rename(&self, first: &Checked) -> Result<Option<Checked>> {
        if !self.has_only_new_checks(first) {
            return Ok(None);
        }
        let Ok(parent) = self.repository.commit(&format!("{}^", first.commit)) else {
            return Ok(None);
        };
        if parent == self.base.commit {
            return Ok(None);
        }
        let earlier = self.check(&parent, |name| !first.known.contains(name))?;
        Ok(earlier.filter(|earlier| {
            !earlier.worse().is_empty()
                && !first.worse().iter().any(|name| earlier.known.contains(name))
        }))
    }

    /// Returns the first commit that is worse, and those just before it that could not be measured.
    fn narrow(&self, mut bad: Checked) -> Result<(Checked, Vec<String>)> {
        let (worse, terminal) = (bad.worse(), self.revisions.suite.terminal);
        let (mut good, mut skipped) = (vec![self.base.commit.clone()], BTreeSet::new());
        loop {
            let mut candidates = self.repository.candidates(&bad.commit, &good)?;
            candidates.retain(|commit| *commit != bad.commit);
            let Some(commit) = candidates.iter().find(|commit| !skipped.contains(*commit)) else {
                return Ok((bad, candidates));
            };
            match self.check(commit, |name| worse.contains(name))? {
                Some(checked) if !checked.worse().is_empty() => {
                    terminal.status("Worse", short(commit));
                    bad = checked;
                }
                Some(checked) if !checked.has_error() => {
                    terminal.status("Good", short(commit));
                    good.push(checked.commit);
                }
                _ => {
                    terminal.status(
                        "Skipped",
                        &format!("{}, which does not build or whose tests fail", short(commit)),
                    );
                    skipped.insert(commit.clone());
                }
            }
        }
    }
}
