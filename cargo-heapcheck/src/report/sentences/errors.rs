//! Says what kept a check from being measured, and the way out.

use heapcheck_tracer::ledger::TraceFailure;
use heapcheck_tracer::protocol::LIBRARY_VERSION;
use humantime::format_duration;

use super::phrases;
use crate::model::error::{BaselineFault, MeasureError, RuleEntry, Unattachable, Unready};
use crate::model::exit::describe_end;
use crate::model::failure::Ending;
use crate::model::platform::TARGET;
use crate::model::std_internals::{OLDEST_REPEATABLE_MAIN, OLDEST_RUST};
use crate::model::units::{count, grouped};

const UPDATE: &str = "update cargo-heapcheck, or check with a toolchain that its README names";
const SYSTEM: &str =
    "the system refused this; check its limits and free memory, or lower --test-threads";
const UNSUPPORTED: &str = "is for an unsupported platform: heapcheck traces Linux programs with glibc, for this machine's processor";
const SHORTER: &str = "check a shorter run, or a smaller input";
const STEP: &str = "it must succeed every time, and the processes must be ready for it";

/// An error in words.
pub struct Explanation {
    pub reason: String,
    /// The way out.
    pub help: String,
}

fn say(reason: impl Into<String>, help: impl Into<String>) -> Explanation {
    Explanation { reason: reason.into(), help: help.into() }
}

/// Each arm is one error: first what happened, then what to do about it.
pub fn explain(error: &MeasureError) -> Explanation {
    use MeasureError as Error;
    match error {
        Error::System { cause } => say(cause, SYSTEM),
        Error::Interrupted => say("interrupted", SYSTEM),
        Error::WatchTooShort => say(
            "the watch was over before it had two samples",
            "watch for longer, or lower --every; `run` shows what a short program leaves",
        ),
        Error::CannotAttach { pid, why } => {
            let (cause, help) = unattachable(why);
            say(format!("cannot attach to process {pid}: {cause}"), help)
        }

        Error::UnsupportedTarget { triple } => {
            say(format!("`--target {triple}` {UNSUPPORTED}"), format!("build for {TARGET}"))
        }
        Error::BuildFailed { complaint } => {
            say(format!("the build failed{complaint}"), "fix the build; cargo's messages are above")
        }
        Error::LaunchUnknown { complaint } => say(
            format!("cargo did not say how to start it{complaint}"),
            "check that `cargo test` works with the same flags",
        ),
        Error::ListingFailed { cause } => say(
            format!("cannot list its tests: {cause}"),
            "check that `cargo test -- --list` works",
        ),

        Error::UnsupportedProgram { program, loader } => {
            let loader = loader.as_ref().map(|loader| format!(", which uses {loader},"));
            let reason = format!("`{program}`{} {UNSUPPORTED}", loader.unwrap_or_default());
            say(reason, format!("build for {TARGET}"))
        }
        Error::ChangesPrivileges { program } => say(
            format!(
                "`{program}` is setuid, setgid or has file capabilities, so the loader refuses to preload the tracer"
            ),
            "check a plain copy of it (`cp` drops these bits), as a user with the rights that it needs",
        ),
        Error::StaticallyLinked { program } => say(
            format!("`{program}` is statically linked, so the tracer cannot be preloaded into it"),
            format!("link it dynamically: build for {TARGET}, without `-static` or `+crt-static`"),
        ),
        Error::Sanitized { program, sanitizer } => say(
            format!("`{program}` is built with {sanitizer}, which replaces malloc"),
            "build it without the sanitizer (`-Zsanitizer`, `-fsanitize`)",
        ),
        Error::BypassesMalloc { program } => say(
            format!(
                "`{program}` has an allocator of its own that bypasses malloc, so its blocks cannot be seen"
            ),
            format!("{UNOPTIMISED}, or {WRAP_ALLOCATOR}"),
        ),
        Error::StrippedAllocator { program, allocator } => say(
            format!(
                "`{program}` has {} built in, and no symbols by which to find its functions",
                allocator.name()
            ),
            "build it with `strip = \"debuginfo\"` or less, or put its separate debug file beside it",
        ),
        Error::UnpatchableAllocator { program, function } => say(
            format!(
                "the allocator of `{program}` cannot be measured, because `{function}` has no room for a jump at its start"
            ),
            format!("compile it with `-fpatchable-function-entry=5`, or {WRAP_ALLOCATOR}"),
        ),
        Error::ResidentUnknown { program } => say(
            format!("`{program}` has a budget for `resident`, which could not be measured"),
            "that takes a process which exits normally, and whose memory heapcheck is allowed to read",
        ),
        Error::RecyclingAllocator { program } => say(
            format!(
                "`{program}` has a global allocator that reuses freed blocks without calling malloc, so a leak could hide in its free lists"
            ),
            format!("{UNOPTIMISED}, or {WRAP_ALLOCATOR}"),
        ),
        Error::Untraced { program } => say(
            format!(
                "`{program}` was not traced: it never loaded the tracer, or could not reach heapcheck"
            ),
            "it must be dynamically linked to glibc 2.28 or later, find its libraries, and be allowed to use Unix sockets and memfd_create",
        ),
        Error::UntracedForks { count: forks } => say(
            format!("{} could not be traced", count(*forks, "forked process")),
            "a forked process needs two free descriptors, and must be able to reach heapcheck's scratch folder",
        ),

        Error::LibraryVersion { needed } => say(
            format!(
                "its heapcheck library needs version {needed} of the tracer's interface, and this command has version {LIBRARY_VERSION}"
            ),
            if *needed > LIBRARY_VERSION.into() {
                "upgrade the command: `cargo install --locked cargo-heapcheck`"
            } else {
                "upgrade the `heapcheck` dependency in Cargo.toml"
            },
        ),
        Error::TracerFailed(failure) => tracer_failure(*failure),
        Error::DamagedLedger => say(
            "the program has overwritten the tracer's ledger",
            "it writes through a stray pointer; look for that with valgrind or AddressSanitizer",
        ),
        Error::TooManyStacks { program } => say(
            format!(
                "`{program}` has live blocks from more than a million stacks, too many to list"
            ),
            SHORTER,
        ),

        Error::NoDebugInfo(RuleEntry { name, place }) => say(
            format!(
                "it has no debug info to tell types by, which the budget for `{name}` ({place}) needs"
            ),
            "set `debug = \"limited\"` or more in the Cargo profile, and let neither `strip` nor RUSTFLAGS take it away",
        ),
        Error::NoTypes(RuleEntry { name, place }) => say(
            format!(
                "its debug info gives the type of no block, which the budget for `{name}` ({place}) needs"
            ),
            "set `debug = \"limited\"` or more and remap no paths of std, or give that entry a `stack`",
        ),
        Error::SplitDebugInfoMissing { file, budget: RuleEntry { name, place } } => say(
            format!(
                "its split debug info lacks {}, which the budget for `{name}` ({place}) needs",
                file.display()
            ),
            "build it afresh after `cargo clean`, or take `split-debuginfo` out of the Cargo profile",
        ),
        Error::NoSymbols => say(
            "its binary has no symbols, so its figures cannot be told from libtest's",
            "budgets and baselines need them; take `strip` out of the Cargo profile",
        ),
        Error::FunctionNotFound { function, resource: RuleEntry { name, place } } => say(
            format!(
                "`{function}` was never found in a shared library, so `{name}` ({place}) was not measured"
            ),
            "check its spelling with `nm -D`; if these checks need not load its library, set `optional = true`",
        ),

        Error::PanicAbortTests { program } => say(
            format!(
                "`{program}` is built with `-Zpanic-abort-tests`, which runs each test in a process of its own, where it cannot be repeated"
            ),
            "build it without that flag",
        ),
        Error::RustTooOld { minor_version } => say(
            format!(
                "the project is on Rust 1.{minor_version}, and checking tests needs 1.{OLDEST_RUST} or later"
            ),
            "check it with a newer toolchain, as in `cargo +stable heapcheck`",
        ),
        Error::UnknownLibtest => {
            say("libtest did not start the test in the way that heapcheck knows", UPDATE)
        }
        Error::DoctestsIgnoreRunner => {
            say("rustdoc has run the doctests itself", "`--doc` needs Rust 1.89 or later")
        }
        Error::MainCannotRunTwice => say(
            "this version of Rust's standard library does not let `main` run twice",
            format!(
                "before Rust 1.{OLDEST_REPEATABLE_MAIN}, a test needs libtest's harness and its symbols, and no link-time optimisation; for a later Rust, update cargo-heapcheck"
            ),
        ),
        Error::FirstIterationFailed(failure) => say(
            format!("the test {} in its first iteration", phrases::what_happened(failure)),
            first_iteration_help(failure.ending),
        ),
        Error::SectionOnAnotherThread { section } => say(
            format!("the test ended while `{section}` was running on another thread"),
            "have the test wait for that thread or task",
        ),
        Error::FailedWithSections { failure, section, iteration } => {
            let when = match iteration {
                Some(iteration) => format!("in iteration {} of", grouped((*iteration).into())),
                None => "after".to_owned(),
            };
            say(
                format!("the test {} {when} `{section}`", phrases::what_happened(failure)),
                "`cargo test` runs the closure three times; here it must hold for as many as a verdict takes",
            )
        }

        Error::CannotStartProcess { process, cause } => say(
            format!("cannot start `{process}`: {cause}"),
            "check that its program and the loop's folder exist",
        ),
        Error::CannotStartShell { cause } => say(
            format!("cannot start `sh`: {cause}"),
            "check that it is on PATH, and that the loop's folder exists",
        ),
        Error::PortInUse { process, port } => say(
            format!("port {port} is in use before `{process}` has started"),
            "stop what listens there, or have the process listen on $HEAPCHECK_PORT and set `port = true`",
        ),
        Error::NotReady { process, limit, lack } => say(
            format!(
                "`{process}` was not ready within {}: {}",
                format_duration(*limit),
                unready(lack)
            ),
            "check its `ready` condition; if it is only slow, raise `ready.timeout`",
        ),
        Error::ProcessDied { process, status, was_ready } => {
            let end = status.map_or_else(|| "was killed".to_owned(), describe_end);
            let when = if *was_ready { "" } else { " before it was ready" };
            say(
                format!("`{process}` {end}{when}"),
                "it must keep running to the end of the loop; its output may say why it did not",
            )
        }
        Error::StepFailed { status, step } => say(
            format!("the step {} in iteration {}", describe_end(*status), grouped(*step as i64)),
            STEP,
        ),
        Error::StepTimedOut { limit, step } => say(
            format!(
                "the step did not end within {} in iteration {}",
                format_duration(*limit),
                grouped(*step as i64)
            ),
            "if it is slow and not hung, raise `timeout`",
        ),
        Error::SettleCommandBroken { command } => say(
            format!("the command of `settle.until` cannot be run, or hangs: {command}"),
            "try it in a shell",
        ),
        Error::IdleUnmeasured { cause } => say(
            format!("the idle budgets could not be measured: {cause}"),
            "without `syscalls`, they need no `ptrace`",
        ),
        Error::CannotCountSyscalls => say(
            "the idle budget for `syscalls` needs the `probe` feature, which this heapcheck was built without",
            "install it with its default features, or take `syscalls` out of the idle budgets",
        ),

        Error::CannotStartProgram { path, cause } => say(
            format!("cannot start `{}`: {cause}", path.display()),
            "check its path and that it is executable; a file in this folder needs `./` before its name",
        ),
        Error::ProgramFailed { program, status } => say(
            format!("`{program}` {}", describe_end(*status)),
            "the figures are those at that moment; make it succeed to get a pass",
        ),
        Error::RunInterrupted => say(
            "the run was interrupted",
            "the figures are those at the moment when each process ended",
        ),
        Error::Unscanned(processes) => say(
            phrases::unscanned_processes(processes),
            "`lost` is denied, so a pass needs a scan of every process",
        ),

        Error::Baseline { file, accept, fault } => baseline_fault(file, accept, fault),
    }
}

const UNOPTIMISED: &str = "any global allocator is measured in a build with symbols and `opt-level = 0`, so check such a build";
const WRAP_ALLOCATOR: &str = "wrap it, with the `heapcheck` crate as a dependency:\n#[global_allocator]\nstatic ALLOCATOR: heapcheck::Traced<YourAllocator> = heapcheck::Traced::new(YourAllocator);";

fn tracer_failure(failure: TraceFailure) -> Explanation {
    let (what, help) = match failure {
        TraceFailure::Memory => (
            "the system refused it memory",
            "raise the process's limits (`ulimit -v`), or free some memory",
        ),
        TraceFailure::Pages => (
            "its ledger is full",
            "raise the limit on file sizes (`ulimit -f`), or check a shorter run",
        ),
        TraceFailure::Sites => ("the process has more than 8 million distinct stacks", SHORTER),
        TraceFailure::Modules => ("the process has loaded more than 65,535 libraries", SHORTER),
        TraceFailure::Address => {
            ("a block lies above the usual address space", "use an allocator that stays below that")
        }
        TraceFailure::Unread => (
            "heapcheck took none of its events for two minutes",
            "check again, on a machine that is less busy",
        ),
        TraceFailure::Spacing => {
            return say(
                "the program's `operator new` returns blocks too close together to tell apart",
                "make it align every block to at least 8 bytes",
            );
        }
        TraceFailure::Jump => {
            return say(
                "a thread jumped out of an allocation, so its later blocks were not recorded",
                "block the signal whose handler jumps while the program allocates, or avoid the exception from `new`",
            );
        }
        TraceFailure::Unpatched => {
            return say(
                "a process has loaded code whose allocator could not be measured",
                "a program or library with jemalloc, mimalloc, snmalloc or tcmalloc needs its symbols; the process must also be able to reach heapcheck's scratch folder, and to write to its own code",
            );
        }
        TraceFailure::UnseenRelease => {
            return say(
                "the program's allocator has reused a block that it was never seen to free",
                "free each block with the allocator that made it, and link a C allocator without link-time optimisation",
            );
        }
        TraceFailure::Kernel => {
            ("the kernel lacks MADV_WIPEONFORK", "use Linux 4.14 or later, without emulation")
        }
    };
    say(format!("the tracer ran out of room: {what}"), help)
}

fn unattachable(why: &Unattachable) -> (String, &'static str) {
    const START: &str = "let heapcheck start the program, with `watch -- CMD`";
    let (cause, help) = match why {
        Unattachable::Forbidden { cause } => {
            (cause.as_str(), "attaching takes the rights of a debugger")
        }
        Unattachable::Unsupported => (
            "it does not run on glibc 2.35 or later, or that library's file cannot be read",
            "link it dynamically against such a glibc",
        ),
        Unattachable::Seccomp => (
            "it has a seccomp filter of its own, which might kill it for the tracer's system calls",
            "add --ignore-seccomp if the filter allows `memfd_create`, `socket`, `connect`, `mmap`, `mprotect`, `mremap` and `madvise`, as Docker's default does",
        ),
        Unattachable::ShadowStack => {
            ("it has a shadow stack, which allows no injected call", START)
        }
        Unattachable::Stopped => ("it is stopped", "let it go on, with `fg` or SIGCONT"),
        Unattachable::Traced => (
            "another `cargo heapcheck` is tracing it",
            "end that one, or take a `snapshot` if it is recording",
        ),
        Unattachable::NoFolder { cause } => {
            let help = "give it a /tmp that is writable and allows execution";
            return (format!("it sees no folder to put the tracer in ({cause})"), help);
        }
        Unattachable::NoSafeMoment => (
            "no thread was outside the C library, the allocator and signal handlers for long enough",
            "try again, or let heapcheck start the program, with `watch -- CMD`",
        ),
        Unattachable::NotLoaded => (
            "it has not loaded the tracer; it may be out of descriptors, or `MemoryDenyWriteExecute`, SELinux or AppArmor may forbid that",
            START,
        ),
        Unattachable::ChangedCode => {
            ("another tool has changed the code of its allocator", "remove that tool's probes")
        }
    };
    (cause.to_owned(), help)
}

fn first_iteration_help(ending: Ending) -> &'static str {
    match ending {
        Ending::TimedOut(_) => {
            "if it is slow and not hung, raise `timeout` in heapcheck.toml; to leave it out, set `skip`"
        }
        Ending::Returned(0) => {
            "a test must leave standard output open, because libtest's summary is the proof that it ran"
        }
        _ => {
            "make it pass under `cargo test` when run alone; in heapcheck.toml, `serial = true` keeps other tests away and `skip` leaves it out"
        }
    }
}

fn unready(lack: &Unready) -> String {
    match lack {
        Unready::Output { pattern } => format!("its output does not match `{pattern}`"),
        Unready::Port(port) => format!("nothing listens on port {port}"),
        Unready::Command { command, status: Some(status) } => {
            format!("`{command}` {}", describe_end(*status))
        }
        Unready::Command { command, status: None } => format!("`{command}` did not end"),
    }
}

fn baseline_fault(file: &str, accept: &str, fault: &BaselineFault) -> Explanation {
    let repair = format!("repair it by hand, or write it afresh with `{accept}`");
    match fault {
        BaselineFault::Unreadable { cause } => say(cause, "restore the file from version control"),
        BaselineFault::Unwritable { cause, is_disk_full } => say(
            format!("cannot write {file}: {cause}"),
            if *is_disk_full { "free some space" } else { "make its folder writable" },
        ),
        BaselineFault::Newer { version, supported } => say(
            format!(
                "{file} is in a newer format (version {version}) than this heapcheck reads ({supported})"
            ),
            "update cargo-heapcheck",
        ),
        BaselineFault::Conflict { line } => {
            say(format!("{file}:{line} has a merge-conflict marker"), repair)
        }
        BaselineFault::Malformed { line, cause } => {
            say(format!("{file}:{line} is not a valid baseline: {cause}"), repair)
        }
    }
}
