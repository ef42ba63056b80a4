//! How a test is repeated, and what to try next when it fails like that.

use super::process::Threading;
use super::statics;
use crate::model::checks::TestCheck;
use crate::model::failure::{Ending, TestFailure};
use crate::model::harness::Harness;
use crate::model::{loggers, names};
use crate::observe::binary::Binary;
use crate::observe::statics::Static;
use crate::observe::symbols::Symbols;

/// In these insta notes the assertions that it has seen, to number them or to refuse a second.
const INSTA: [&str; 2] =
    ["insta::runtime::TEST_NAME_COUNTERS", "insta::runtime::INLINE_DUPLICATES"];

#[derive(Clone)]
pub struct RepeatStrategy {
    pub(super) threading: Threading,
    /// The statics of insta that are reset before each iteration.
    insta: Vec<Static>,
    /// The flags of `log` and `tracing` that are, so that the test can set its logger again.
    logger: Vec<Static>,
    /// The test's own statics that are.
    pub own: Vec<Static>,
}

impl RepeatStrategy {
    pub fn first(test: &TestCheck) -> Self {
        // A test that must not run twice gets no second try, so its only one is as `cargo test` has it.
        let threading =
            if test.settings.repeat { Threading::OneThread } else { Threading::NewThreads };
        Self { threading, insta: Vec::new(), logger: Vec::new(), own: Vec::new() }
    }

    /// Returns the next strategy to try, if one might mend the failure. Each changes a little more
    /// than the one before.
    pub fn after(
        &self,
        failure: &TestFailure,
        test: &TestCheck,
        symbols: &Symbols,
    ) -> Option<Self> {
        if !test.settings.repeat
            || matches!(failure.ending, Ending::TimedOut(_))
            || failure.is_clean_exit()
        {
            return None;
        }
        if failure.iteration > 1
            && let Some(binary) = statics::binary(test, symbols)
        {
            if self.logger.is_empty() && loggers::says_already_set(&failure.output) {
                let find =
                    |flag| Static::find(&binary, names::last_segment(flag), |name| name == flag);
                let logger = Vec::from_iter(loggers::FLAGS.into_iter().flat_map(find));
                if !logger.is_empty() {
                    return Some(Self { logger, ..self.clone() });
                }
            }
            let insta = Static::find(&binary, "insta", |name| INSTA.contains(&name));
            if insta != self.insta {
                return Some(Self { insta, ..self.clone() });
            }
            let own = own_statics(&binary, &test.test_name);
            if own != self.own {
                return Some(Self { own, ..self.clone() });
            }
        }
        let can_change_threads =
            self.threading == Threading::OneThread && test.binary.harness == Harness::Libtest;
        can_change_threads.then(|| Self { threading: Threading::NewThreads, ..self.clone() })
    }

    /// Returns the same strategy without the reset of one of the test's own statics.
    pub fn without(&self, spared: &Static) -> Self {
        let own = self.own.iter().filter(|variable| *variable != spared);
        Self { own: own.cloned().collect(), ..self.clone() }
    }

    pub(super) fn resets(&self) -> Vec<Static> {
        [&self.insta[..], &self.logger, &self.own].concat()
    }

    pub(super) fn replaces_logger(&self) -> bool {
        !self.logger.is_empty()
    }

    pub(super) fn needs_new_threads(&self, test: &TestCheck) -> bool {
        self.threading != Self::first(test).threading
    }

    /// Returns the names of the test's own statics, without their paths.
    pub(super) fn own_names(&self) -> Vec<String> {
        let names = self.own.iter().filter_map(|variable| variable.name.rsplit(':').next());
        names.map(str::to_owned).collect()
    }
}

/// Finds the counters and flags that are declared within a test's function.
///
/// Such a static is made for one run of the test, and no other code can count on its value. A
/// larger one may own a thread or a file.
fn own_statics(binary: &Binary, test: &str) -> Vec<Static> {
    let is_within = |name: &str| {
        let rest = name.split_once("::").and_then(|(_, path)| path.strip_prefix(test));
        rest.is_some_and(|rest| rest.starts_with("::"))
    };
    let own = Static::find(binary, test.rsplit(':').next().unwrap_or(test), is_within);
    own.into_iter().filter(Static::is_counter).collect()
}
