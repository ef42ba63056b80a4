//! Defines symbolised stacks, and picks the frames that a reader wants to see.

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::std_internals::{self, TEST_BOUNDARIES};
use super::{executors, names};

/// What the functions of a doctest are called in a report: this, and the item that it documents.
pub const DOCTEST_PREFIX: &str = "doctest::";

/// One function of a stack, which may have been inlined into the next.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Frame {
    pub function: Option<Arc<str>>,
    /// The source file, relative to the workspace's root where it lies below that.
    pub file: Option<Arc<str>>,
    pub line: Option<u32>,
    /// The file name of the executable or library, or `None` for generated code.
    pub module: Option<Arc<str>>,
    /// The call's link-time address, which is given only where there is no name.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub address: Option<u64>,
    pub origin: Origin,
    #[serde(skip)]
    pub detail: Option<Arc<Detail>>,
}

/// What type inference and other tools' suppressions need to know of a frame. Reports leave it out.
#[derive(Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Detail {
    /// The function's name, mangled.
    pub symbol: String,
    /// Its name in the debug info, which has the type arguments: `push<app::Token, Global>`.
    pub instance: String,
    /// The module's whole path.
    pub object: String,
    pub is_inlined: bool,
    pub is_optimised: bool,
}

/// Whose code a frame is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Origin {
    /// Source that the user can edit.
    User,
    /// A dependency, or code with no debug info to tell.
    Library,
    /// Rust's and C++'s standard libraries, libtest, and the C runtime.
    Runtime,
}

impl Origin {
    pub const ALL: [Self; 3] = [Self::User, Self::Library, Self::Runtime];

    pub fn name(self) -> &'static str {
        match self {
            Self::User => "user",
            Self::Library => "library",
            Self::Runtime => "runtime",
        }
    }
}

impl Frame {
    /// Returns the function's name, which is empty if it is unknown.
    pub fn name(&self) -> &str {
        self.function.as_deref().unwrap_or_default()
    }

    /// Returns the function's name without type arguments and closures or, failing that, the
    /// module's.
    pub fn plain_name(&self) -> String {
        match &self.function {
            Some(function) => names::plain_function(function),
            None => self.module.as_deref().unwrap_or("generated code").to_owned(),
        }
    }

    /// Returns `file:line` or, without a line, the name in backticks. It is the same whichever
    /// binary the line is in.
    pub fn location(&self) -> String {
        match (&self.file, self.line) {
            (Some(file), Some(line)) => format!("{file}:{line}"),
            _ => format!("`{self}`"),
        }
    }

    pub fn is_runtime(&self) -> bool {
        self.origin == Origin::Runtime
    }

    /// Whether it is a dependency's that only runs or wraps other code: an executor, or middleware.
    pub fn is_plumbing(&self) -> bool {
        let is_by_name = || {
            self.plain_name()
                .split_once("::")
                .is_some_and(|(package, _)| executors::is_plumbing(package))
        };
        self.origin == Origin::Library
            && (self.file.as_deref().is_some_and(executors::has_macros) || is_by_name())
    }

    /// Whether it is of the test with this path below its crate, or of a helper among the tests.
    pub fn is_test_code(&self, test: &str) -> bool {
        let function = self.plain_name();
        let is_among_tests = |name: &str| matches!(name.rsplit('_').next(), Some("test" | "tests"));
        let file = self.file.as_deref().unwrap_or_default();
        self.origin == Origin::User
            && (function.starts_with(DOCTEST_PREFIX)
                || function.split_once("::").is_some_and(|(_, path)| {
                    path.strip_prefix(test)
                        .is_some_and(|rest| rest.is_empty() || rest.starts_with("::"))
                })
                || function.split("::").skip(1).any(is_among_tests)
                || file
                    .split("/src/")
                    .last()
                    .unwrap_or(file)
                    .split('/')
                    .any(|folder| folder == "tests"))
    }

    /// Whether it is one of an executor's functions for tasks, which `is_wanted` accepts by name.
    fn is_for_tasks(&self, is_wanted: fn(&str) -> bool) -> bool {
        // Most frames are ruled out without taking their names apart.
        self.origin == Origin::Library
            && self.name().contains("task::")
            && is_wanted(&self.plain_name())
    }

    pub fn is_inlined(&self) -> bool {
        self.detail.as_ref().is_some_and(|detail| detail.is_inlined)
    }

    /// Whether this is an inlined Rust function with only its last name, as line tables alone give
    /// it.
    pub fn lacks_path(&self) -> bool {
        self.is_inlined()
            && self.file.as_ref().is_some_and(|file| file.ends_with(".rs"))
            && !names::arguments(self.name()).0.contains("::")
    }

    /// Returns `file:line`, or only the file if the line is unknown.
    pub fn place(&self) -> Option<String> {
        let file = self.file.as_deref()?;
        Some(self.line.map_or_else(|| file.to_owned(), |line| format!("{file}:{line}")))
    }

    /// Whether the frame is part of a global allocator. Such a frame may be in the user's files,
    /// yet it keeps nothing.
    pub fn is_allocator(&self) -> bool {
        let name = self.name();
        std_internals::is_allocator_shim(name)
            || name.trim_start_matches('<').starts_with("heapcheck::traced::")
            || name.contains("GlobalAlloc>::")
            || name.contains("GlobalAlloc for ")
    }

    /// Whether the function is a C program's wrapper of `malloc`, such as `xmalloc`, `zcalloc` or
    /// `g_malloc0`.
    fn wraps_malloc(&self) -> bool {
        let lowercase = self.name().to_ascii_lowercase();
        let name =
            lowercase.trim_end_matches("_usable").trim_end_matches("_n").trim_end_matches('0');
        ["malloc", "calloc", "realloc", "_alloc", "strdup"]
            .iter()
            .filter_map(|function| name.strip_suffix(function))
            .any(|prefix| prefix.len() <= 4 && !prefix.contains(':'))
    }
}

impl fmt::Display for Frame {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match (&self.function, &self.module) {
            (Some(function), _) => out.write_str(function),
            (None, Some(module)) => write!(out, "{module}+{:#x}", self.address.unwrap_or_default()),
            (None, None) => out.write_str("generated code"),
        }
    }
}

/// The frames of a stack, innermost first, including inlined ones.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Stack(pub Vec<Frame>);

impl Stack {
    /// Returns the frames outside the allocator.
    pub fn callers(&self) -> &[Frame] {
        let after_allocator =
            self.0.iter().rposition(Frame::is_allocator).map_or(0, |last| last + 1);
        let outside = &self.0[after_allocator..];
        let after_wrappers = outside.iter().position(|frame| !frame.wraps_malloc()).unwrap_or(0);
        &outside[after_wrappers..]
    }

    /// Returns the frames outside the allocator, the runtime and the harness, or all frames if that
    /// leaves none.
    pub fn relevant_frames(&self) -> Vec<&Frame> {
        let is_harness =
            |frame: &Frame| TEST_BOUNDARIES.iter().any(|name| frame.name().starts_with(name));
        let callers = self.callers().split(is_harness).next().unwrap_or_default();
        let mut frames = Vec::new();
        for (index, frame) in callers.iter().enumerate() {
            if !frame.is_runtime() && !is_test_wrapper(callers, index) {
                frames.push(frame);
            }
        }
        if frames.is_empty() { self.0.iter().collect() } else { frames }
    }

    /// Returns the relevant frames of the innermost async task, or all if the stack is in none.
    pub fn frames_of_task(&self) -> Vec<&Frame> {
        let mut frames = self.relevant_frames();
        if let Some(poll) =
            frames.iter().position(|frame| frame.is_for_tasks(executors::polls_task))
        {
            frames.truncate(poll + 1);
        }
        frames
    }

    /// Whether the size of its blocks may depend on the checkout's path, or on the environment.
    pub fn depends_on_machine(&self) -> bool {
        let mut innermost = self.callers().iter().take_while(|frame| frame.is_runtime());
        innermost.any(|frame| std_internals::depends_on_machine(frame.name()))
    }

    /// Whether the user's code asks for its blocks, through std or a `clone`, and not by waiting for
    /// another thread.
    pub fn is_own_request(&self) -> bool {
        let Some(own) = self.callers().iter().position(|frame| frame.origin == Origin::User) else {
            return false;
        };
        let inner = &self.callers()[..own];
        let is_clone = inner.last().is_some_and(|frame| frame.name().ends_with("Clone>::clone"));
        let is_plain = |frame: &Frame| frame.is_runtime() && !std_internals::may_wait(frame.name());
        is_clone || inner.iter().all(is_plain)
    }

    /// Whether its blocks are tasks.
    pub fn allocates_task(&self) -> bool {
        let frames = self.frames_of_task().into_iter();
        frames
            .take_while(|frame| frame.is_plumbing())
            .any(|frame| frame.is_for_tasks(executors::allocates_task))
    }

    /// Whether it is within a task that has been spawned.
    pub fn is_in_task(&self) -> bool {
        self.0.iter().any(|frame| frame.is_for_tasks(executors::polls_task))
    }

    /// Returns the innermost frame of the user's own, or else the innermost relevant one.
    pub fn own_frame(&self) -> Option<&Frame> {
        let frames = self.relevant_frames();
        frames.iter().find(|frame| frame.origin == Origin::User).or(frames.first()).copied()
    }

    /// Returns the frame to show first, which is the one that a fix is likely to be near.
    ///
    /// That is the innermost of the user's own within the task. For the block of a task itself, it
    /// is the line that spawns it, whoever's that is.
    pub fn lead(&self) -> Option<&Frame> {
        let frames = self.frames_of_task();
        let own = frames.iter().position(|frame| frame.origin == Origin::User);
        let inner = &frames[..own.unwrap_or(frames.len())];
        let is_task = inner.iter().any(|frame| frame.is_for_tasks(executors::allocates_task));
        let only_spawns = |frame: &Frame| {
            is_task && names::last_segment(&frame.plain_name()).starts_with("spawn")
        };
        let is_cause = |frame: &&&Frame| !frame.is_plumbing() && !only_spawns(frame);
        let cause = if is_task || own.is_none() { inner.iter().find(is_cause) } else { None };
        cause.or(own.map(|own| &frames[own])).or(frames.first()).copied()
    }
}

/// Whether the frame at `index` is the closure that libtest wraps around a test.
fn is_test_wrapper(frames: &[Frame], index: usize) -> bool {
    let (Some(callee), Some(caller)) = (frames[..index].last(), frames.get(index + 1)) else {
        return false;
    };
    std_internals::is_test_wrapper(frames[index].name(), callee.name(), caller.name())
}

#[cfg(test)]
pub mod tests {
    use super::*;

    /// Makes a stack from frames written as `function@file:line`. The file tells the origin.
    pub fn stack(frames: &[&str]) -> Stack {
        let frame = |text: &&str| {
            let (function, place) = text.split_once('@').unwrap();
            let (file, line) = place.split_once(':').unwrap();
            let origin = match file.split('/').next().unwrap() {
                "std" => Origin::Runtime,
                "dependency" => Origin::Library,
                _ => Origin::User,
            };
            let (function, file, module) =
                (Some(function.into()), Some(file.into()), Some("app".into()));
            let line = line.parse().ok();
            Frame { function, file, line, module, address: None, origin, detail: None }
        };
        Stack(frames.iter().map(frame).collect())
    }

    fn lead_among(frames: &[&str]) -> String {
        let frame = |name: &&str| Frame {
            origin: if name.starts_with("app::") { Origin::User } else { Origin::Library },
            ..stack(&[&format!("{name}@src/lib.rs:1")]).0.remove(0)
        };
        Stack(frames.iter().map(frame).collect()).lead().unwrap().name().to_owned()
    }

    #[test]
    fn a_task_leads_with_the_line_that_spawns_it() {
        let spawn = ["tokio::runtime::task::raw::RawTask::new", "tokio::task::spawn::spawn"];
        assert_eq!(
            lead_among(&[spawn[0], spawn[1], "pool::Pool::new", "app::test"]),
            "pool::Pool::new"
        );
        assert_eq!(lead_among(&[spawn[0], spawn[1], "rt::spawn_named", "app::test"]), "app::test");
    }

    #[test]
    fn what_runs_the_executor_does_not_lead_what_a_task_allocates() {
        let outer =
            ["tokio::runtime::task::raw::poll", "tokio::runtime::Runtime::block_on", "app::test"];
        let lead = |inner: &[&str]| lead_among(&[inner, &outer].concat());
        assert_eq!(lead(&["futures_util::stream::push", "rpc::ws::serve"]), "rpc::ws::serve");
        assert_eq!(lead(&["json::parse", "app::handler", "rpc::ws::serve"]), "app::handler");
    }

    #[test]
    fn leads_with_the_caller_of_a_c_programs_own_malloc() {
        let lead = |names: &[&str]| stack(names).lead().unwrap().name().to_owned();
        assert_eq!(
            lead(&["ztrymalloc_usable@a.c:1", "zmalloc@a.c:2", "dict_add@a.c:3"]),
            "dict_add"
        );
        assert_eq!(lead(&["table_realloc@a.c:1", "xmalloc@a.c:2"]), "table_realloc");
    }

    #[test]
    fn leads_with_the_users_line_outside_their_own_allocator() {
        let stack = stack(&[
            "<app::Counting as core::alloc::global::GlobalAlloc>::alloc@src/counting.rs:9",
            "__rustc::__rust_alloc@src/counting.rs:20",
            "alloc::vec::Vec<T>::push@std/vec.rs:1",
            "lru::put@dependency/lib.rs:5",
            "app::login@src/lib.rs:17",
            "app::login::{{closure}}@src/lib.rs:16",
            "core::ops::function::FnOnce::call_once@std/function.rs:250",
            "test::__rust_begin_short_backtrace@std/test.rs:1",
            "app::main@src/lib.rs:1",
        ]);
        let names: Vec<&str> = stack.relevant_frames().iter().map(|frame| frame.name()).collect();
        assert_eq!(names, ["lru::put", "app::login"]);
        assert_eq!(stack.lead().unwrap().place().unwrap(), "src/lib.rs:17");
    }
}
