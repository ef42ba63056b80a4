//! `cargo heapcheck test` checks tests. The bare command checks loops too.

use std::time::Instant;

use anyhow::Result;

use super::cli::TestOptions;
use super::revisions::Revisions;
use super::suite::{self, Suite};
use crate::model::error::usage;
use crate::model::status::Status;
use crate::plan::binaries::{self, Built};
use crate::plan::cargo::Cargo;
use crate::plan::config::LoopEntry;
use crate::plan::doctests;
use crate::plan::filter::IgnoredTests;
use crate::plan::loops::LoopPlanner;
use crate::plan::selection::{Plan, Selection};
use crate::plan::settings::Overrides;
use crate::plan::source;
use crate::plan::tests::TestPlanner;
use crate::plan::threads;
use crate::plan::workspace::Workspace;
use crate::report::outputs::Outputs;
use crate::report::sentences::warnings;
use crate::report::terminal::Terminal;

/// The kinds of check that a command covers.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Scope {
    Tests,
    TestsAndLoops,
}

pub fn perform(options: &TestOptions, scope: Scope, terminal: &Terminal) -> Result<Status> {
    if options.targets.doc && options.execution.base.is_some() {
        return Err(usage(
            "a doctest is named by its line, so it cannot be found at another revision\nhelp: leave out --doc or --base",
        ));
    }
    let outputs = Outputs::create_if(options.execution.runs_checks(), options.output.paths())?;
    let project = Project::build(options, scope, terminal)?;
    if options.execution.no_run {
        return project.finish_building(terminal);
    }
    let plan = project.plan(terminal)?;
    if options.execution.list {
        return Ok(suite::list(&plan, terminal));
    }
    let filter = &project.selection.filter;
    if let Some(workspace) = &project.suite.workspace
        && project.selection.target_flags.is_empty()
        && !filter.has_patterns()
        && let left_out @ 1.. = doctests::count(&project.built, workspace)
    {
        terminal.note(&warnings::doctests_left_out(left_out));
    }
    let help = if !filter.has_patterns() && filter.ignored != IgnoredTests::Only {
        "the selected targets have no tests; try --workspace, --all-features or --doc"
    } else {
        "no test matches the filters; `cargo heapcheck --list` shows the names"
    };
    let base = project.revisions().base_for(&plan)?;
    project.suite.check_and_report(
        plan,
        base.as_ref(),
        outputs,
        &format!("no check was selected\nhelp: {help}"),
    )
}

/// A suite with its tests built.
pub struct Project<'a> {
    scope: Scope,
    selection: Selection,
    overrides: Overrides,
    pub cargo: Cargo,
    pub suite: Suite<'a>,
    pub built: Built,
}

impl<'a> Project<'a> {
    /// Reads the configuration and builds the selected tests. Only loops can do without a workspace.
    pub fn build(options: &'a TestOptions, scope: Scope, terminal: &'a Terminal) -> Result<Self> {
        let TestOptions { limits, execution, .. } = options;
        let cargo = options.build.cargo(&options.output.appearance);
        let selection = options.selection();
        let mut suite = Suite::without_tests(&cargo, limits, execution, terminal)?;
        if suite.workspace.is_none() && (scope == Scope::Tests || suite.config.loops.is_empty()) {
            suite = Suite::new(Some(Workspace::find(&cargo)?), limits, execution, terminal)?;
        }
        let built = match &suite.workspace {
            Some(workspace) if options.targets.doc => {
                terminal.status("Building", "the doctests");
                doctests::build(&cargo, workspace, &selection)?
            }
            Some(workspace) => binaries::build(&cargo, workspace, &selection)?,
            None => Built::default(),
        };
        suite.thread_limit = threads::limit(execution.test_threads, &built)?;
        suite.shows_output = options.harness.no_capture || options.harness.show_output;
        // The reported time leaves out the build.
        suite.start = Instant::now();
        let shows_figures = options.output.appearance.verbose > 0 && !options.targets.doc;
        let overrides = Overrides { shows_figures, ..limits.overrides() };
        Ok(Self { scope, selection, overrides, cargo, suite, built })
    }

    /// Returns the plan of the selected tests and loops, and warns of entries that match no test.
    pub fn plan(&self, terminal: &Terminal) -> Result<Plan> {
        let Self { cargo, selection, overrides, built, .. } = self;
        let config = &self.suite.config;
        let mut plan = match &self.suite.workspace {
            Some(workspace) => {
                let planner = TestPlanner { cargo, config, overrides, selection, workspace, built };
                planner.plan(self.suite.threads())?
            }
            None => Plan { is_whole: selection.is_unfiltered(), ..Plan::default() },
        };
        for rule in &plan.unused {
            terminal.warning(&warnings::unused_rule(rule));
        }
        self.add_loops(&mut plan)?;
        Ok(plan)
    }

    /// Builds the programs of the selected loops too, and starts no binary. Returns whether all
    /// was built, as an exit status.
    pub fn finish_building(&self, terminal: &Terminal) -> Result<Status> {
        for binary in &self.built.binaries {
            let path = source::shown(&binary.launch.path());
            terminal.status("Executable", &format!("{} ({})", binary.target.id(), path.display()));
        }
        let mut plan = Plan { not_run: self.built.errors(), ..Plan::default() };
        self.add_loops(&mut plan)?;
        Ok(suite::show_not_run(&plan, terminal))
    }

    fn revisions(&self) -> Revisions<'_> {
        let Self { suite, cargo, overrides, selection, .. } = self;
        Revisions { suite, cargo, overrides, tests: Some(selection), loops: self.loops() }
    }

    fn loops(&self) -> Vec<&LoopEntry> {
        let declared =
            self.suite.config.loops.iter().filter(|_| self.scope == Scope::TestsAndLoops);
        declared.filter(|entry| self.selection.has_loop(&entry.name)).collect()
    }

    fn add_loops(&self, plan: &mut Plan) -> Result<()> {
        let Self { cargo, selection, overrides, .. } = self;
        let config = &self.suite.config;
        let loops = self.loops();
        plan.is_whole &= loops.len() == config.loops.len();
        let planner = LoopPlanner { cargo, config, overrides, partition: selection.partition };
        planner.add(plan, &loops)
    }
}
