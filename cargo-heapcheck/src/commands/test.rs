//! `cargo heapcheck test`, and the bare command, which checks loops too.

use anyhow::Result;

use super::suite::{self, Suite};
use crate::commands::cli::TestOptions;
use crate::model::status::Status;
use crate::plan::binaries::{self, Built};
use crate::plan::cargo::Cargo;
use crate::plan::config::LoopEntry;
use crate::plan::loops::Planner;
use crate::plan::selection::Plan;
use crate::plan::tests;
use crate::plan::workspace::Workspace;
use crate::report::outputs::Outputs;
use crate::report::sentences::warnings;
use crate::report::terminal::Terminal;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Scope {
    Tests,
    TestsAndLoops,
}

pub fn perform(options: &TestOptions, scope: Scope, terminal: &Terminal) -> Result<Status> {
    let outputs = Outputs::create_unless_listing(&options.output, options.schedule.list)?;
    let project = Project::build(options, scope, terminal)?;
    let plan = project.plan(terminal)?;
    if options.schedule.list {
        return Ok(suite::list(&plan, terminal));
    }
    let filter = &options.filter;
    let help = if filter.patterns.is_empty() && filter.skip.is_empty() && !filter.ignored {
        "the selected targets have no tests (doctests are not checked); try --workspace or --all-features"
    } else {
        "no test matches the filters; `cargo heapcheck --list` shows the names"
    };
    project.suite.check_and_report(plan, outputs, &format!("no check was selected\nhelp: {help}"))
}

/// A suite with its tests built.
pub struct Project<'a> {
    options: &'a TestOptions,
    scope: Scope,
    cargo: Cargo<'a>,
    pub suite: Suite<'a>,
    pub built: Built,
}

impl<'a> Project<'a> {
    pub fn build(options: &'a TestOptions, scope: Scope, terminal: &'a Terminal) -> Result<Self> {
        let cargo = Cargo { build: &options.build, output: &options.output.appearance };
        let (limits, schedule) = (&options.limits, &options.schedule);
        let mut suite = Suite::without_tests(cargo, limits, schedule, terminal)?;
        if suite.workspace.is_none() && (scope == Scope::Tests || suite.config.loops.is_empty()) {
            suite = Suite::new(Some(Workspace::find(cargo)?), limits, schedule, terminal)?;
        }
        let built =
            suite.workspace.as_ref().map(|it| binaries::build(cargo, it, options)).transpose()?;
        suite.start = std::time::Instant::now();
        Ok(Self { options, scope, cargo, suite, built: built.unwrap_or_default() })
    }

    pub fn plan(&self, terminal: &Terminal) -> Result<Plan> {
        let (options, config) = (self.options, &self.suite.config);
        let mut plan = match &self.suite.workspace {
            Some(workspace) => {
                tests::plan(&self.built, workspace, config, options, self.suite.threads)?
            }
            None => Plan { is_whole: tests::is_unfiltered(options), ..Plan::default() },
        };
        for rule in &plan.unused {
            terminal.warning(&warnings::unused_rule(rule));
        }
        let loops = Vec::from_iter(config.loops.iter().filter(|entry| self.selects(entry)));
        plan.is_whole &= loops.len() == config.loops.len();
        let planner = Planner {
            cargo: self.cargo,
            config,
            limits: &options.limits,
            partition: options.schedule.partition,
        };
        planner.add(&mut plan, &loops)?;
        Ok(plan)
    }

    /// A loop belongs to no package or target, so choosing among those leaves it out.
    fn selects(&self, entry: &LoopEntry) -> bool {
        let TestOptions { filter, packages, targets, .. } = self.options;
        let fits = |pattern: &String| filter.fits(pattern, &entry.name);
        self.scope == Scope::TestsAndLoops
            && packages.package.is_empty()
            && (targets.all_targets || targets.flags().is_empty())
            && !filter.ignored
            && (filter.patterns.is_empty() || filter.patterns.iter().any(fits))
            && !filter.skip.iter().any(fits)
    }
}
