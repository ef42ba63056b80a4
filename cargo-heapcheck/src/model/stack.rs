//! Symbolised stacks, and which of their frames a reader wants to see.

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::names;
use super::std_internals::{self, TEST_BOUNDARIES};

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Frame {
    pub function: Option<Arc<str>>,
    /// Relative to the workspace's root, where it lies below that.
    pub file: Option<Arc<str>>,
    pub line: Option<u32>,
    pub module: Option<Arc<str>>,
    /// The call's address in the module's own terms, given where there is no name.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub address: Option<u64>,
    pub origin: Origin,
    #[serde(skip)]
    pub detail: Option<Arc<Detail>>,
}

/// What types and other tools' suppressions need to know of a frame. Reports leave it out.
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
        ["user", "library", "runtime"][self as usize]
    }
}

impl Frame {
    pub fn name(&self) -> &str {
        self.function.as_deref().unwrap_or_default()
    }

    /// The name without type arguments and closures, and without an address.
    pub fn plain_name(&self) -> String {
        match &self.function {
            Some(function) => names::plain_function(function),
            None => self.module.as_deref().unwrap_or("generated code").to_owned(),
        }
    }

    /// The place or, without one, the name. It is the same whichever binary the line is in.
    pub fn location(&self) -> String {
        self.place().filter(|_| self.line.is_some()).unwrap_or_else(|| format!("`{self}`"))
    }

    pub fn is_runtime(&self) -> bool {
        self.origin == Origin::Runtime
    }

    pub fn is_inlined(&self) -> bool {
        self.detail.as_ref().is_some_and(|detail| detail.is_inlined)
    }

    /// Line tables alone give an inlined Rust function its last name only.
    pub fn lacks_path(&self) -> bool {
        self.is_inlined()
            && self.file.as_ref().is_some_and(|file| file.ends_with(".rs"))
            && !names::arguments(self.name()).0.contains("::")
    }

    /// `file:line`, as far as they are known.
    pub fn place(&self) -> Option<String> {
        let file = self.file.as_deref()?;
        Some(self.line.map_or_else(|| file.to_owned(), |line| format!("{file}:{line}")))
    }

    /// A global allocator's own frames may be in the user's files, yet they keep nothing.
    pub fn is_allocator(&self) -> bool {
        let name = self.name();
        std_internals::is_allocator_shim(name)
            || name.trim_start_matches('<').starts_with("heapcheck::traced::")
            || name.contains("GlobalAlloc>::")
            || name.contains("GlobalAlloc for ")
    }

    /// C programs call `malloc` through `xmalloc`, `zcalloc`, `g_malloc0` and the like.
    fn wraps_malloc(&self) -> bool {
        let name = self.name().to_ascii_lowercase();
        let name =
            ["_usable", "_n", "0"].iter().fold(&*name, |name, end| name.trim_end_matches(end));
        let prefixes = ["malloc", "calloc", "realloc", "_alloc", "strdup"]
            .iter()
            .filter_map(|end| name.strip_suffix(end));
        prefixes.into_iter().any(|prefix| prefix.len() <= 4 && !prefix.contains(':'))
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

/// Innermost frame first, with inlined frames.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Stack(pub Vec<Frame>);

impl Stack {
    /// The frames outside the allocator.
    pub fn callers(&self) -> &[Frame] {
        let outside =
            &self.0[self.0.iter().rposition(Frame::is_allocator).map_or(0, |last| last + 1)..];
        &outside[outside.iter().position(|frame| !frame.wraps_malloc()).unwrap_or(0)..]
    }

    /// The frames without the allocator, the runtime and the harness; all, if that leaves none.
    pub fn relevant_frames(&self) -> Vec<&Frame> {
        let is_harness =
            |frame: &Frame| TEST_BOUNDARIES.iter().any(|name| frame.name().starts_with(name));
        let callers = self.callers().split(is_harness).next().unwrap_or_default();
        // libtest wraps each test in a closure that has the place of the `#[test]` function.
        let is_wrapper = |index: usize| {
            index > 0
                && callers[index]
                    .name()
                    .strip_prefix(callers[index - 1].name())
                    .is_some_and(is_closure_suffix)
                && callers
                    .get(index + 1)
                    .is_some_and(|caller| caller.name().ends_with("::call_once"))
        };
        let wanted = (0..callers.len())
            .filter(|&index| callers[index].origin != Origin::Runtime && !is_wrapper(index));
        let frames: Vec<&Frame> = wanted.map(|index| &callers[index]).collect();
        if frames.is_empty() { self.0.iter().collect() } else { frames }
    }

    /// The frame to lead with: the innermost of the user's own, else the innermost that matters.
    pub fn lead(&self) -> Option<&Frame> {
        let frames = self.relevant_frames();
        frames.iter().find(|frame| frame.origin == Origin::User).or(frames.first()).copied()
    }
}

fn is_closure_suffix(suffix: &str) -> bool {
    suffix == "::{{closure}}"
        || (suffix.starts_with("::{closure#") && suffix.matches("::").count() == 1)
}

#[cfg(test)]
pub mod tests {
    use super::*;

    /// Frames written as `function@file:line`. The file tells the origin.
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
