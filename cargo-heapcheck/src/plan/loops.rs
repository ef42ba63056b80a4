//! Selects loops, and builds the programs that they start.

use anyhow::Result;

use super::baselines;
use super::cargo::Cargo;
use super::config::{Config, LoopEntry};
use super::program;
use super::selection::Plan;
use super::settings::{self, Overrides};
use crate::model::checks::{LoopCheck, NotRun, Skip};
use crate::model::error::MeasureError;
use crate::model::launch::Launch;
use crate::model::loop_spec::{LoopSpec, Start};
use crate::model::partition::{self, Partition};
use crate::model::settings::{MOST_ITERATIONS, Settings};
use crate::model::verdict::Kind;
use crate::os::launch;

/// Turns loops into checks.
pub struct LoopPlanner<'a> {
    pub cargo: &'a Cargo,
    pub config: &'a Config,
    pub overrides: &'a Overrides,
    pub partition: Option<Partition>,
}

impl LoopPlanner<'_> {
    /// Adds to the plan those of `entries` that are in the partition.
    pub fn add(&self, plan: &mut Plan, entries: &[&LoopEntry]) -> Result<()> {
        let names = entries.iter().map(|entry| entry.name.as_str());
        plan.fingerprint =
            partition::fingerprint([plan.fingerprint.as_str()].into_iter().chain(names));
        for (entry, position) in entries.iter().zip(plan.selected as u64..) {
            if self.partition.is_some_and(|partition| !partition.has(&entry.name, position)) {
                continue;
            }
            let settings = settings::for_loop(self.config, self.overrides, &entry.layer);
            if let Some(reason) = settings.skip {
                let skip = Skip::Configured(reason);
                plan.not_run.push(NotRun::skipped(&entry.name, Kind::Loop, skip));
                continue;
            }
            match self.launches(&entry.spec)? {
                Ok(launches) => plan.loops.push(self.check(entry, settings, launches)),
                Err(error) => plan.not_run.push(NotRun::error(&entry.name, Kind::Loop, error)),
            }
        }
        plan.known.extend(self.config.loops.iter().map(|entry| entry.name.clone()));
        plan.selected += entries.len();
        Ok(())
    }

    /// Builds the loop's programs, and returns how to start each process. The inner error is that
    /// of the first program that cannot be measured; the outer one ends the command.
    fn launches(&self, spec: &LoopSpec) -> Result<Result<Vec<Launch>, MeasureError>> {
        let mut launches = Vec::new();
        for process in &spec.processes {
            launches.push(match &process.start {
                Start::Shell(_) => Ok(launch::here("sh".into())),
                Start::Target(target, _) => program::build(self.cargo, self.config, target)?,
            });
        }
        Ok(launches.into_iter().collect())
    }

    fn check(&self, entry: &LoopEntry, mut settings: Settings, launches: Vec<Launch>) -> LoopCheck {
        let mut spec = entry.spec.clone();
        for process in &mut spec.processes {
            let own_budgets = std::mem::replace(&mut process.budgets, settings.budgets.clone());
            process.budgets.extend(own_budgets);
        }
        // The default limit gives way to the iterations that the loop asks for.
        let layers = [&self.config.defaults, &entry.layer];
        if self.overrides.max_iterations.is_none()
            && layers.iter().all(|layer| layer.max_iterations.is_none())
        {
            settings.max_iterations =
                spec.iterations.clamp(settings.max_iterations, MOST_ITERATIONS);
        }
        settings.serial |= spec.has_fixed_port();
        let mut check = LoopCheck {
            name: entry.name.clone(),
            spec,
            launches,
            folder: ".".into(),
            rerun: None,
            baseline: None,
            settings,
        };
        if self.config.loops.iter().any(|declared| std::ptr::eq(declared, entry)) {
            self.complete_declared(&mut check);
        }
        check
    }

    /// Adds what only a loop of `heapcheck.toml` has: its folder, a command to run it again, and
    /// perhaps a baseline.
    fn complete_declared(&self, check: &mut LoopCheck) {
        check.folder.clone_from(&self.config.folder);
        let mut words = self.cargo.build_flags();
        words.extend_from_slice(&self.overrides.flags);
        words.push(check.name.clone());
        let Ok(arguments) = shlex::try_join(words.iter().map(String::as_str)) else { return };
        check.rerun = Some(format!("cargo heapcheck loop {arguments}"));
        if check.settings.baseline {
            let accept = format!("cargo heapcheck accept --exact {arguments}");
            let cargo = check.spec.has_cargo_target().then_some(self.cargo);
            check.baseline = Some(baselines::of_loop(&check.folder, &check.name, cargo, accept));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::units::Iteration;
    use crate::plan::config::tests::parse;

    /// Returns the limit of a loop that asks for 100,000 iterations.
    fn limit(defaults: &str, own: &str, flag: Option<Iteration>) -> Iteration {
        let text = format!(
            "[defaults]\n{defaults}\n[loop.a]\nstep = 'true'\niterations = 100000\n{own}
             [[loop.a.process]]\nrun = 'server'"
        );
        let config = &parse(&text).unwrap();
        let overrides = &Overrides { max_iterations: flag, ..Overrides::default() };
        let planner = LoopPlanner { cargo: &Cargo::default(), config, overrides, partition: None };
        let mut plan = Plan::default();
        planner.add(&mut plan, &[&config.loops[0]]).unwrap();
        plan.loops[0].settings.max_iterations
    }

    #[test]
    fn a_limit_that_is_given_holds_even_if_it_equals_the_default() {
        let default = Settings::default().max_iterations;
        let key = &format!("max-iterations = {default}");
        assert_eq!(limit("", "", None), 100_000);
        assert_eq!(limit("", "", Some(default)), default);
        assert_eq!(limit(key, "", None), default);
        assert_eq!(limit("", key, None), default);
    }
}
