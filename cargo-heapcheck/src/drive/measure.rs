//! The one way from a check to its measurement.

use anyhow::Result;

use super::session::Context;
use super::test::RepeatStrategy;
use super::watch::{self, Viewer};
use super::{loops, run, test};
use crate::model::checks::{LoopCheck, RunCheck, TestCheck, WatchCheck};
use crate::model::measurement::Measurement;

#[derive(Clone, Copy)]
pub enum CheckSpec<'a> {
    Test(&'a TestCheck, &'a RepeatStrategy),
    Loop(&'a LoopCheck),
    Run(&'a RunCheck),
    Watch(&'a WatchCheck, &'a dyn Viewer),
}

/// Measures a check once.
///
/// What keeps this one check from being measured is part of the measurement. An error is for what
/// ends the whole command, such as an interruption.
pub fn measure(check: CheckSpec, context: &Context) -> Result<Measurement> {
    match check {
        CheckSpec::Test(check, strategy) => test::measure(check, strategy, context),
        CheckSpec::Loop(check) => loops::measure(check, context),
        CheckSpec::Run(check) => run::measure(check, context),
        CheckSpec::Watch(check, viewer) => watch::measure(check, viewer, context),
    }
}
