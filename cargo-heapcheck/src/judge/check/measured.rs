//! The one way from a measurement to a verdict.

use super::{loops, run, test, untyped};
use crate::judge::assessment::Assessment;
use crate::judge::policy::Policy;
use crate::model::measurement::{Body, Measurement};
use crate::model::stacks::Stacks;

/// Judges a check's growth, its resources and its budgets.
pub fn check(measurement: &Measurement, policy: &Policy, stacks: &dyn Stacks) -> Assessment {
    let Measurement { name, kind, body, notes } = measurement;
    let mut assessment = match body {
        Body::Unmeasured(unmeasured) => {
            let mut assessment = Assessment::error(name, *kind, unmeasured.error.clone());
            assessment.details.output.clone_from(&unmeasured.output);
            assessment.details.notes.clone_from(notes);
            assessment
        }
        Body::Test(measured) => test::assess(name, measured, notes, policy, stacks),
        Body::Loop(measured) => loops::assess(name, measured, notes, policy, stacks),
        Body::Run(measured) => run::assess(name, measured, notes, policy, stacks),
    };
    if let Some(error) = untyped::error(body, policy.rules, stacks) {
        assessment.invalidate(error);
    }
    assessment
}
