//! Builds and measures the selected checks at other revisions, in a checkout of their own.

use std::collections::{BTreeSet, HashSet};
use std::path::PathBuf;

use anyhow::{Result, anyhow};

use super::checker::Reference;
use super::suite::{self, Suite};
use crate::judge::base::Base;
use crate::model::base::short;
use crate::model::error::{MeasureError, UsageError};
use crate::plan::binaries;
use crate::plan::cargo::Cargo;
use crate::plan::checkout::Checkout;
use crate::plan::config::LoopEntry;
use crate::plan::git::Repository;
use crate::plan::kept_base::KeptBase;
use crate::plan::loops::LoopPlanner;
use crate::plan::selection::{Plan, Selection};
use crate::plan::settings::Overrides;
use crate::plan::tests::TestPlanner;
use crate::plan::workspace::Workspace;
use crate::report::sentences::errors;

/// What a command has selected. The working tree's `heapcheck.toml` holds for every revision.
pub struct Revisions<'a> {
    pub suite: &'a Suite<'a>,
    pub cargo: &'a Cargo,
    pub overrides: &'a Overrides,
    /// The tests, unless the command checks only loops.
    pub tests: Option<&'a Selection>,
    pub loops: Vec<&'a LoopEntry>,
}

/// All checks of one revision in the selected targets, built.
pub struct Revision {
    pub plan: Plan,
    /// Where its relative source paths start.
    pub root: PathBuf,
}

impl Revisions<'_> {
    /// Returns the base for `--base`, if that is given. It has records of the checks in `plan`.
    pub fn base_for(&self, plan: &Plan) -> Result<Option<Base>> {
        let Some(revision) = &self.suite.execution.base else { return Ok(None) };
        let repository = Repository::around(self.suite.root())?;
        self.base_at(&repository, repository.merge_base(revision)?, plan).map(Some)
    }

    /// Measures what a commit has of the checks in `plan`, as far as their figures have not been kept.
    pub fn base_at(&self, repository: &Repository, commit: String, plan: &Plan) -> Result<Base> {
        let kept = self.kept_base(&commit)?;
        let mut base = match kept.as_ref().and_then(KeptBase::read) {
            Some(base) if missing(&base, plan).is_empty() => return Ok(base),
            Some(base) => base,
            None => Base { commit, ..Base::default() },
        };
        let checkout = self.checkout(repository)?;
        let Revision { plan: mut own, root } = self.build(&checkout, &base.commit)?.map_err(|cause| {
            anyhow!(
                "the base {} does not build: {cause}\nhelp: rebase onto a commit that builds, or leave out --base to check the working tree alone",
                short(&base.commit)
            )
        })?;
        base.known.extend(own.checks().map(|check| check.name().to_owned()));
        let missing = missing(&base, plan);
        own.retain(|name| missing.contains(name));
        if !own.is_empty() {
            self.suite.terminal.status(
                "Measuring",
                &format!("{} at {}", suite::extent(&own), short(&base.commit)),
            );
        }
        let records = self.suite.for_each_check(
            &own,
            &root,
            Reference::Base(&Base::default()),
            |checker, check| {
                Ok(checker.record(check)?.map(|record| (check.name().to_owned(), record)))
            },
        )?;
        base.records.extend(records.into_iter().flatten());
        if let Some(Err(error)) = kept.map(|kept| kept.write(&base)) {
            self.suite.terminal.warning(&format!("the base's figures are not kept: {error:#}"));
        }
        Ok(base)
    }

    pub fn checkout<'r>(&self, repository: &'r Repository) -> Result<Checkout<'r>> {
        Checkout::new(repository, self.cargo, self.suite.workspace.as_ref())
    }

    /// A project without a target folder keeps nothing.
    fn kept_base(&self, commit: &str) -> Result<Option<KeptBase>> {
        let Some(workspace) = &self.suite.workspace else { return Ok(None) };
        let mut settings = vec![self.suite.config.text.clone()];
        settings.extend_from_slice(&self.overrides.flags);
        if let Some(tests) = self.tests {
            settings.extend(tests.package_flags.iter().chain(&tests.target_flags).cloned());
            settings.push((tests.filter.ignored as u8).to_string());
        }
        settings.extend(self.loops.iter().map(|entry| format!("{} {:?}", entry.name, entry.spec)));
        KeptBase::new(commit, self.cargo, workspace, settings).map(Some)
    }

    /// Switches a checkout to a commit, and builds it. The inner error says why it does not build.
    pub fn build(&self, checkout: &Checkout, commit: &str) -> Result<Result<Revision, String>> {
        self.suite.terminal.status("Building", short(commit));
        checkout.switch_to(commit)?;
        let plan = match self.plan(checkout) {
            Err(error) if error.is::<UsageError>() => {
                return Ok(Err(error.to_string().lines().next().unwrap_or_default().to_owned()));
            }
            planned => planned?,
        };
        let mut failures = plan.not_run.iter().filter_map(|check| check.why.as_ref().err());
        Ok(match failures.find(|error| matches!(error, MeasureError::BuildFailed { .. })) {
            Some(error) => Err(errors::explain(error).reason),
            None => Ok(Revision { plan, root: checkout.place_of(self.suite.root()) }),
        })
    }

    fn plan(&self, checkout: &Checkout) -> Result<Plan> {
        let (config, overrides, mut plan) = (&self.suite.config, self.overrides, Plan::default());
        let cargo = &match &self.suite.workspace {
            Some(workspace) => match checkout.cargo(self.cargo, workspace)? {
                Some(cargo) => cargo,
                None => return Ok(plan),
            },
            None => self.cargo.clone(),
        };
        if let Some(tests) = self.tests.filter(|_| self.suite.workspace.is_some()) {
            let workspace = &Workspace::find(cargo)?;
            if let Some(selection) = &tests.of_all_in(workspace) {
                let built = &binaries::build(cargo, workspace, selection)?;
                plan = TestPlanner { cargo, config, overrides, selection, workspace, built }
                    .plan(self.suite.threads())?;
            }
        }
        for &entry in &self.loops {
            match (LoopPlanner { cargo, config, overrides, partition: None })
                .add(&mut plan, &[entry])
            {
                // The revision does not have the loop's program yet.
                Err(error) if error.is::<UsageError>() => {}
                added => added?,
            }
        }
        for check in &mut plan.loops {
            check.folder = checkout.place_of(&check.folder);
        }
        Ok(plan)
    }
}

/// Returns the checks of a base that a plan needs records of, and that have none. If the plan has a
/// new check, those include the ones that are gone, of which it may be one under a new name.
fn missing(base: &Base, plan: &Plan) -> BTreeSet<String> {
    let planned: HashSet<&str> = plan.checks().map(|check| check.name()).collect();
    let has_new = planned.iter().any(|name| !base.known.contains(*name));
    let is_needed = |name: &&String| {
        planned.contains(name.as_str()) || (has_new && !plan.known.contains(*name))
    };
    base.known
        .iter()
        .filter(is_needed)
        .filter(|name| !base.records.contains_key(*name))
        .cloned()
        .collect()
}
