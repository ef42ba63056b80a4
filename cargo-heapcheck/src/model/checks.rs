//! The checks that a plan consists of: all that is needed to run one.

use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use super::baseline::BaselineFile;
use super::error::MeasureError;
use super::harness::Harness;
use super::launch::Launch;
use super::loop_spec::LoopSpec;
use super::settings::Settings;
use super::verdict::Kind;

/// A built binary that has tests.
pub struct TestBinary {
    /// Its name among the workspace's binaries, such as `app::api`.
    pub id: String,
    /// The name of its Cargo target.
    pub name: String,
    pub launch: Launch,
    pub harness: Harness,
    /// Whether its tests may have baselines, and it has no debug info for them.
    pub baselines_lack_debug_info: bool,
}

pub struct TestCheck {
    /// The check's name: the binary's id, a space, and the test's name.
    pub name: String,
    /// The test's name as its harness knows it.
    pub test_name: String,
    pub binary: Arc<TestBinary>,
    pub is_ignored: bool,
    pub settings: Settings,
    /// The shell command that runs this check alone.
    pub rerun: String,
    pub baseline: Option<BaselineFile>,
}

pub struct LoopCheck {
    pub name: String,
    /// Each process in it has the loop's budgets under its own.
    pub spec: LoopSpec,
    /// For each process, its program and its environment. The program of a shell command is `sh`.
    pub launches: Vec<Launch>,
    pub folder: PathBuf,
    pub settings: Settings,
    /// The shell command that runs this check alone. A loop that flags describe has none.
    pub rerun: Option<String>,
    pub baseline: Option<BaselineFile>,
}

impl LoopCheck {
    /// Returns the number of steps that always run.
    pub fn steps(&self) -> u64 {
        u64::from(self.spec.warmup)
            + u64::from(self.spec.iterations.min(self.settings.max_iterations))
    }
}

/// A check that is repeated.
#[derive(Clone, Copy)]
pub enum Planned<'a> {
    Test(&'a TestCheck),
    Loop(&'a LoopCheck),
}

impl<'a> Planned<'a> {
    pub fn name(self) -> &'a str {
        match self {
            Self::Test(test) => &test.name,
            Self::Loop(check) => &check.name,
        }
    }

    pub fn settings(self) -> &'a Settings {
        match self {
            Self::Test(test) => &test.settings,
            Self::Loop(check) => &check.settings,
        }
    }
}

pub struct RunCheck {
    pub name: String,
    pub launch: Launch,
    pub arguments: Vec<OsString>,
    /// Its `time` is how long to wait for processes that outlive the first.
    pub settings: Settings,
}

pub struct WatchCheck {
    pub name: String,
    pub program: WatchedProgram,
    /// When it ends, unless the user or the program ends it before.
    pub duration: Option<Duration>,
    /// The time between its first samples, if the user has set that.
    pub every: Option<Duration>,
    pub settings: Settings,
}

pub enum WatchedProgram {
    Started { launch: Launch, arguments: Vec<OsString> },
    Running { pid: u32, ignores_seccomp: bool },
}

/// A check that is not going to be run.
pub struct NotRun {
    pub name: String,
    pub kind: Kind,
    pub why: Result<Skip, MeasureError>,
}

impl NotRun {
    pub fn skipped(name: &str, kind: Kind, skip: Skip) -> Self {
        Self { name: name.to_owned(), kind, why: Ok(skip) }
    }

    pub fn error(name: &str, kind: Kind, error: MeasureError) -> Self {
        Self { name: name.to_owned(), kind, why: Err(error) }
    }

    pub fn is_error(&self) -> bool {
        self.why.is_err()
    }
}

/// Why a check is skipped.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Skip {
    /// The test has `#[ignore]`.
    Ignored,
    /// `heapcheck.toml` skips it, for this reason.
    Configured(String),
    /// Its binary has a harness of its own, which lists no tests or fails to with this message.
    Unlisted { cause: Option<String> },
}
