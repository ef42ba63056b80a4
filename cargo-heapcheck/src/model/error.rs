//! The errors of the command: those that keep one check from being measured, and those that end it.

use std::fmt;
use std::path::PathBuf;
use std::process::ExitStatus;
use std::time::Duration;

use heapcheck_tracer::ledger::TraceFailure;

use super::allocators::Allocator;
use super::failure::FailedIteration;
use super::units::Iteration;

/// What keeps a check from being measured. `report::sentences` has the words and the way out.
///
/// A `program` is the name of a file. A `process` is the name that a loop gives it. A `cause` is
/// the message of the system or of another tool.
#[derive(Clone, Debug, PartialEq)]
pub enum MeasureError {
    /// A system call has failed.
    System {
        cause: String,
    },
    Interrupted,

    WatchTooShort,
    CannotAttach {
        pid: u32,
        why: Unattachable,
    },

    // Building and listing.
    UnsupportedTarget {
        triple: String,
    },
    /// `complaint` is what follows the word "error" in cargo's first error.
    BuildFailed {
        complaint: String,
    },
    LaunchUnknown {
        complaint: String,
    },
    ListingFailed {
        cause: String,
    },

    // Programs that cannot be traced.
    UnsupportedProgram {
        program: String,
        loader: Option<String>,
    },
    ChangesPrivileges {
        program: String,
    },
    StaticallyLinked {
        program: String,
    },
    Sanitized {
        program: String,
        sanitizer: &'static str,
    },
    /// It has an allocator that is not a well-known one, in a build with optimisation.
    BypassesMalloc {
        program: String,
    },
    StrippedAllocator {
        program: String,
        allocator: Allocator,
    },
    /// It has a budget for resident memory, which could not be measured.
    ResidentUnknown {
        program: String,
    },
    /// A function of its allocator has no room for a jump.
    UnpatchableAllocator {
        program: String,
        function: String,
    },
    /// Its global allocator keeps freed blocks, and hands them out again.
    RecyclingAllocator {
        program: String,
    },
    /// It handed in no ledger, for no reason that its file shows.
    Untraced {
        program: String,
    },
    UntracedForks {
        count: usize,
    },

    // The ledger.
    LibraryVersion {
        needed: u64,
    },
    TracerFailed(TraceFailure),
    DamagedLedger,
    TooManyStacks {
        program: String,
    },

    // Rules that cannot be applied.
    NoDebugInfo(RuleEntry),
    NoTypes(RuleEntry),
    SplitDebugInfoMissing {
        file: PathBuf,
        budget: RuleEntry,
    },
    NoSymbols,
    FunctionNotFound {
        function: String,
        resource: RuleEntry,
    },

    // Tests.
    PanicAbortTests {
        program: String,
    },
    RustTooOld {
        minor_version: u32,
    },
    UnknownLibtest,
    /// rustdoc has run the doctests itself.
    DoctestsIgnoreRunner,
    MainCannotRunTwice,
    FirstIterationFailed(FailedIteration),
    SectionOnAnotherThread {
        section: String,
    },
    /// The test failed in this iteration of a call of `iterate`, or after that call.
    FailedWithSections {
        failure: FailedIteration,
        section: String,
        iteration: Option<Iteration>,
    },

    // Loops.
    CannotStartProcess {
        process: String,
        cause: String,
    },
    CannotStartShell {
        cause: String,
    },
    PortInUse {
        process: String,
        port: u16,
    },
    NotReady {
        process: String,
        limit: Duration,
        lack: Unready,
    },
    ProcessDied {
        process: String,
        status: Option<ExitStatus>,
        was_ready: bool,
    },
    StepFailed {
        status: ExitStatus,
        step: u64,
    },
    StepTimedOut {
        limit: Duration,
        step: u64,
    },
    SettleCommandBroken {
        command: String,
    },
    IdleUnmeasured {
        cause: String,
    },
    /// The command was built without the `probe` feature.
    CannotCountSyscalls,

    // Runs.
    CannotStartProgram {
        path: PathBuf,
        cause: String,
    },
    ProgramFailed {
        program: String,
        status: ExitStatus,
    },
    RunInterrupted,
    /// Lost blocks are denied, and a process was not scanned for them.
    Unscanned(UnscannedProcesses),

    /// `accept` is the shell command that writes the file afresh.
    Baseline {
        file: String,
        accept: String,
        fault: BaselineFault,
    },
}

/// An entry of `heapcheck.toml`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RuleEntry {
    pub name: String,
    /// Where it stands, as `file:line`.
    pub place: String,
}

/// The condition that a process of a loop has not met.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Unready {
    Output {
        pattern: String,
    },
    Port(u16),
    /// There is no status if the command did not end.
    Command {
        command: String,
        status: Option<ExitStatus>,
    },
}

/// What is wrong with a baseline's file.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum BaselineFault {
    Unreadable { cause: String },
    Unwritable { cause: String, is_disk_full: bool },
    Newer { version: i64, supported: i64 },
    Conflict { line: usize },
    Malformed { line: usize, cause: String },
}

/// Why a process's heap was not scanned, or its memory not written.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum AccessFailure {
    /// The system's settings forbid it, as far as they can be told.
    Forbidden {
        settings: String,
    },
    System {
        cause: String,
    },
    DidNotWaitAtExit,
    DidNotExitNormally,
}

/// The first process of a run that was not scanned, and how many others were not.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct UnscannedProcesses {
    pub program: String,
    pub pid: u32,
    pub others: usize,
    pub failure: AccessFailure,
}

impl From<anyhow::Error> for MeasureError {
    fn from(error: anyhow::Error) -> Self {
        Self::System { cause: format!("{error:#}") }
    }
}

impl From<std::io::Error> for MeasureError {
    fn from(error: std::io::Error) -> Self {
        anyhow::Error::from(error).into()
    }
}

impl From<Interrupted> for MeasureError {
    fn from(_: Interrupted) -> Self {
        Self::Interrupted
    }
}

/// The command has been sent a signal that asks it to stop.
#[derive(Clone, Copy, Debug)]
pub struct Interrupted {
    pub signal: i32,
}

impl fmt::Display for Interrupted {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("interrupted")
    }
}

impl std::error::Error for Interrupted {}

/// The command line or the configuration is wrong. Any other error means "could not measure".
#[derive(Debug)]
pub struct UsageError(pub String);

impl fmt::Display for UsageError {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(&self.0)
    }
}

impl std::error::Error for UsageError {}

pub fn usage(message: impl Into<String>) -> anyhow::Error {
    UsageError(message.into()).into()
}

/// Why a running process cannot be watched.
#[derive(Clone, Debug, PartialEq)]
pub enum Unattachable {
    /// The `cause` names the setting, and the way out.
    Forbidden {
        cause: String,
    },
    Unsupported,
    Seccomp,
    ShadowStack,
    Stopped,
    /// Another command traces it.
    Traced,
    NoFolder {
        cause: String,
    },
    NoSafeMoment,
    NotLoaded,
    /// Its allocator's code is not that of the file.
    ChangedCode,
}
