//! The ways in which an iteration of a test can end, and what it means when the test has not passed.

use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::Duration;

use signal_hook::consts::SIGKILL;

use super::harness::Harness;
use super::stack::Frame;
use super::std_internals::{self, Scarce};
use super::units::Iteration;

/// The kernel kills for memory without saying why. A test that has gained less was not the cause.
const LEAST_GAIN_TO_BE_KILLED: i64 = 16 << 20;

/// What a test process did when it last stopped running.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    /// `main` returned this status. The process waits for a reply.
    Returned(i32),
    /// A call of the library's `iterate` has begun. The process waits for a reply.
    SectionBegins,
    /// That call has ended an iteration. The process waits for a reply.
    SectionIterated,
    /// That call was left in the middle of an iteration. The process waits for a reply.
    SectionAbandoned,
    /// The test has called `exit(0)` in its first iteration. The process waits to be scanned.
    WaitsAtExit,
    /// libtest has passed a `#[should_panic]` test, whose panic was not that of its first iteration.
    PanickedElsewhere,
    /// The test has passed, having done far less than in its first iteration.
    SkippedBody,
    Exited(ExitStatus),
    TimedOut(Duration),
}

impl Ending {
    /// Whether the test ran and passed, having printed `output`.
    ///
    /// An ignored test or a wrong name would look clean, so libtest must say that the test ran.
    /// Other harnesses print what they like, but they have listed the name themselves.
    pub fn is_pass(self, harness: Harness, output: &str) -> bool {
        match self {
            Self::Returned(0) => {
                !harness.is_like_libtest() || std_internals::says_test_passed(output)
            }
            Self::SectionIterated => true,
            _ => false,
        }
    }
}

/// An iteration in which a test did not pass.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FailedIteration {
    pub ending: Ending,
    pub iteration: Iteration,
    /// Whether libtest reported the test as failed.
    pub is_reported: bool,
}

/// The user's line that has led to a panic, and the function that it calls, if that is known.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FailedCall {
    pub line: Frame,
    pub function: Option<String>,
}

/// A failed iteration, with the end of what the test printed in it.
#[derive(Clone, Debug)]
pub struct TestFailure {
    pub ending: Ending,
    pub iteration: Iteration,
    pub output: String,
}

impl TestFailure {
    pub fn summary(&self) -> FailedIteration {
        let is_reported = std_internals::says_test_failed(&self.output);
        FailedIteration { ending: self.ending, iteration: self.iteration, is_reported }
    }

    /// Whether the test called `process::exit(0)`, which passes under `cargo test` and leaves
    /// nothing to repeat.
    pub fn is_clean_exit(&self) -> bool {
        matches!(self.ending, Ending::Exited(status) if status.success())
    }

    /// Returns what the process had used up, if that is why a repeat failed. It had `gained` so
    /// many bytes by then.
    pub fn exhausted(&self, gained: i64) -> Option<Scarce> {
        let is_killed =
            matches!(self.ending, Ending::Exited(status) if status.signal() == Some(SIGKILL));
        match self.iteration {
            1 => None,
            _ if is_killed && gained >= LEAST_GAIN_TO_BE_KILLED => Some(Scarce::Memory),
            _ => std_internals::says_exhausted(&self.output),
        }
    }

    /// Whether it is std that refuses to run `main` again, whatever the test does.
    pub fn is_refused_by_std(&self) -> bool {
        self.iteration > 1
            && !matches!(self.ending, Ending::Returned(_))
            && std_internals::says_main_was_refused(&self.output)
    }
}
