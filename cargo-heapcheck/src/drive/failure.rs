//! Reads what it means when an iteration does not end with the test having passed.

use super::test_process::Ending;
use crate::model::error::MeasureError;
use crate::model::exit::describe_end;
use crate::model::harness::Harness;
use crate::model::units::Iteration;

const PASSED: &str = "test result: ok. 1 passed;";

#[derive(Clone, Debug)]
pub struct Failure {
    pub ending: Ending,
    pub iteration: Iteration,
    pub output: String,
}

impl Failure {
    /// `None` if the test ran and passed. An ignored test, or a wrong name, would look clean.
    /// Other harnesses print what they like, but have listed the name themselves.
    pub fn of(
        ending: Ending,
        harness: Harness,
        iteration: Iteration,
        output: String,
    ) -> Option<Self> {
        let has_passed = match ending {
            Ending::Returned(0) => harness == Harness::Other || output.contains(PASSED),
            Ending::SectionIterated => true,
            _ => false,
        };
        (!has_passed).then_some(Self { ending, iteration, output })
    }

    /// Whether it might go away if the test were repeated in another manner.
    pub fn may_be_mended(&self) -> bool {
        !matches!(self.ending, Ending::TimedOut(_)) && !self.is_clean_exit()
    }

    /// `process::exit(0)` passes under `cargo test`, and leaves nothing to repeat.
    pub fn is_clean_exit(&self) -> bool {
        matches!(self.ending, Ending::Exited(status) if status.success())
    }

    /// What the process had used up, if that is why it failed.
    pub fn exhausted(&self) -> Option<&'static str> {
        let signs = [
            ("Too many open files", "file descriptors"),
            ("memory allocation of", "memory"),
            ("Cannot allocate memory", "memory"),
            ("failed to spawn thread", "threads"),
        ];
        signs
            .into_iter()
            .find(|(sign, _)| self.iteration > 1 && self.output.contains(sign))
            .map(|(_, what)| what)
    }

    /// Whether it is std that refuses to run `main` again, whatever the test does.
    pub fn toolchain_obstacle(&self) -> Option<MeasureError> {
        let has_started = self.output.contains("running 1 test");
        let is_refused = self.output.contains("fatal runtime error") && !has_started
            || self.output.contains("called re-entrantly");
        (self.iteration > 1 && is_refused && !matches!(self.ending, Ending::Returned(_))).then(
            || {
                MeasureError::new(
                    "this version of Rust's standard library does not let `main` run twice",
                    "update cargo-heapcheck, or check with a toolchain that its README names",
                )
            },
        )
    }

    /// "failed", "was killed by SIGSEGV", "did not end within 10s".
    pub fn what_happened(&self) -> String {
        match self.ending {
            Ending::TimedOut(limit) => {
                format!("did not end within {}", humantime::format_duration(limit))
            }
            _ if self.output.contains("test result: FAILED") => "failed".to_owned(),
            Ending::Returned(0) => "was not reported by libtest as having run".to_owned(),
            Ending::Returned(status) => format!("exited with status {status}"),
            Ending::Exited(status) => describe_end(status),
            Ending::SectionBegins | Ending::SectionIterated => "began to call `iterate`".to_owned(),
            Ending::Leaving => "called `exit`".to_owned(),
            Ending::SectionAbandoned => "was left unfinished".to_owned(),
        }
    }

    /// For the first iteration.
    pub fn error(&self) -> MeasureError {
        let help = match self.ending {
            Ending::TimedOut(_) => {
                "if it is slow and not hung, raise `timeout` in heapcheck.toml; to leave it out, set `skip`"
            }
            Ending::Returned(0) => {
                "a test must leave standard output open, because libtest's summary is the proof that it ran"
            }
            _ => {
                "make it pass under `cargo test` when run alone; in heapcheck.toml, `serial = true` keeps other tests away and `skip` leaves it out"
            }
        };
        MeasureError::new(format!("the test {} in its first iteration", self.what_happened()), help)
    }
}
