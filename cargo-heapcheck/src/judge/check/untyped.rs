//! Notices a check in which no type is inferred, where a budget for a type could never be broken.

use crate::judge::infer;
use crate::judge::rules::Rules;
use crate::model::error::MeasureError;
use crate::model::measurement::{Body, ProcessMeasurement};
use crate::model::stack::{Origin, Stack};
use crate::model::stacks::Stacks;

/// Returns the error, if the user's code fills std's containers and no site at all has a type.
pub fn error(body: &Body, rules: &Rules, stacks: &dyn Stacks) -> Option<MeasureError> {
    let budget = rules.budget_for_inferred_type()?;
    let mut has_containers = false;
    for process in processes(body) {
        let sampled = process.samples.iter().flat_map(|sample| sample.sites());
        for site in process.observed.history.sites.keys().copied().chain(sampled) {
            let stack = stacks.stack(site);
            if infer::infer(&stack).is_some() {
                return None;
            }
            has_containers |= is_users_container(&stack);
        }
    }
    has_containers.then_some(MeasureError::NoTypes(budget))
}

fn processes(body: &Body) -> Vec<&ProcessMeasurement> {
    match body {
        Body::Unmeasured(_) => Vec::new(),
        Body::Test(test) => test.repeated.repetitions().iter().map(|one| &one.process).collect(),
        Body::Loop(repro) => repro.roles.iter().map(|role| &role.process).collect(),
        Body::Run(run) => run.processes.iter().map(|ended| &ended.process).collect(),
    }
}

/// Goes by the names of the functions alone, since inference goes by their files.
fn is_users_container(stack: &Stack) -> bool {
    let mut in_alloc = stack.0.iter().skip_while(|frame| !frame.name().contains("alloc::raw_vec"));
    let caller = in_alloc.find(|frame| !frame.name().contains("alloc::"));
    caller.is_some_and(|frame| frame.origin == Origin::User && frame.file.is_some())
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;
    use crate::judge::check::tests::given::{SESSIONS, decided, process, test};
    use crate::judge::rules::{Imports, TypeEntry};
    use crate::model::measurement::Deadline;
    use crate::model::stack::tests::stack;
    use crate::model::units::Figure;

    #[test]
    fn a_budget_is_an_error_only_if_containers_are_used_and_none_is_named() {
        let measured = process("app", 16, 8).with_budget(Figure::Live, 1);
        let (name, budgets) = ("Vec<*>".to_owned(), measured.budgets.clone());
        let entry = TypeEntry { name, stack: Vec::new(), budgets, place: String::new() };
        let rules = Rules::new(vec![entry], Vec::new(), Imports::default());
        let body = test(decided(measured, Deadline::Ahead)).body;
        let fails = |frames: &[&str]| {
            let stack = stack(&[frames, &["app::log_in@src/lib.rs:21"]].concat());
            error(&body, &rules, &BTreeMap::from([(SESSIONS, stack)])).is_some()
        };
        let grow = "alloc::raw_vec::finish_grow@std/elsewhere/vector.rs:1";
        assert!(fails(&[grow]));
        assert!(!fails(&[]));
        assert!(!fails(&[grow, "std::env::var@std/env.rs:1"]));
    }
}
